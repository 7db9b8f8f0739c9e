"""The coordinates in which Hamiltonian Monte Carlo moves a trait's few parameters, and its density in them.

A point is a displacement from the current position. Each coordinate is a translation in a fixed parameterisation, such
as the log of a term's scale with its standardised effects held. So it is sound to move the origin in every cycle.
"""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxgen.distributions.multipliers import MultiplierPrior, scaling_prior
from jaxgen.families.state import TraitState
from jaxgen.linalg.arrays import Data
from jaxgen.model.joint import Design
from jaxgen.model.location_priors import Widening
from jaxgen.model.position import Position
from jaxgen.moves.traits.directions import Displacement, EffectDirections, EffectsAlongDirections
from jaxgen.moves.traits.steps import DistinctRows
from jaxgen.parameters.values import ParameterValues


class Point(NamedTuple):
    """A displacement of all that a trait's Hamiltonian step moves. Parts that the trait lacks are empty.

    The family's `parameters` move by their transforms, and the standardised log δ stay as they are while α moves.
    """

    effects: Displacement
    parameters: ParameterValues
    residual: Float[Data, " one"]  # the log residual SD
    scalings: Float[Data, "scaling two"]  # the mean of a factor's standardised log δ, and the log of their spread


class EvaluatedPoint(NamedTuple):
    """The position at a point, and the terms that add up to the log density there.

    `by_row` is the log likelihood of one record of each distinct row. `by_level` holds the log priors and Jacobians of
    the variance multipliers, and `other_terms` the sum of all other log priors and Jacobians.
    """

    position: Position
    by_row: Float[Array, " distinct"]
    by_level: list[Float[Array, " level"]]
    other_terms: Float[Array, ""]


class Reparameterisation:
    """Coordinates in which whatever widens the errors carries a scale with it, so that the likelihood changes little.

    An ordinal trait's effects and thresholds grow with the errors' width, and a continuous trait's residual SD shrinks.
    Without a `widening`, nothing follows the width.
    """

    def __init__(
        self,
        directions: EffectDirections,
        widening: Widening | None,
        distinct: DistinctRows,
        position: Position,
        design: Design,
    ) -> None:
        self._effects = EffectsAlongDirections(directions, distinct, position, design)
        self._widening = widening
        self._trait = distinct.trait
        self._counts = distinct.counts
        self._start = position.traits[distinct.trait]
        self._design = design
        self._family = self._effects.likelihood.family

    def at(self, point: Point) -> EvaluatedPoint:
        density = self._family.parameters
        growing_steps, other_steps = self._split(point.parameters)
        parameters, log_jacobian = density.moved(self._start.parameters, other_steps)
        unknowns, by_level = self._with_multipliers(point, parameters)

        zero = jnp.zeros((), point.residual.dtype)
        old_log_width = self._widening(self._start) if self._widening else zero
        log_width = self._widening(unknowns) if self._widening else zero
        growth = log_width - old_log_width if self._family.is_liability else zero
        unit = jnp.exp(log_width) if self._family.is_liability else zero + 1

        position, likelihood, log_density_of_effects = self._effects.at(point.effects, growth, unit)
        growing_steps = ParameterValues(**{key: step + growth for key, step in growing_steps.items()})
        parameters, log_jacobian_of_growing = density.moved(parameters, growing_steps)
        unknowns = unknowns._replace(parameters=parameters)
        other_terms = log_jacobian + (log_density_of_effects + log_jacobian_of_growing + density.log_prior(parameters))

        if len(point.residual):
            log_scale = point.residual[0] - (log_width - old_log_width)
            position, log_prior = self._design.with_residual_sd(position, self._trait, log_scale)
            other_terms += log_prior
            likelihood = likelihood._replace(inverse_scale=likelihood.inverse_scale * jnp.exp(-log_scale))

        position = position.with_trait_state(self._trait, unknowns)
        other_terms += self._design.log_location_prior(position, self._trait)
        other_terms += self._family.log_pooled_prior(likelihood.fitted, self._counts)
        return EvaluatedPoint(position, likelihood.log_likelihood(unknowns), by_level, other_terms)

    def _split(self, steps: ParameterValues) -> tuple[ParameterValues, ParameterValues]:
        """The steps of the parameters that grow with the errors' width, as thresholds do, and those of the others."""
        transforms = self._family.parameters.transforms
        growing = {key: step for key, step in steps.items() if transforms[key].follows_error_width}
        others = {key: step for key, step in steps.items() if key not in growing}
        return ParameterValues(**growing), ParameterValues(**others)

    def _with_multipliers(self, point: Point, parameters: ParameterValues) -> tuple[TraitState, list[Array]]:
        """The trait's unknowns at new parameters, and the log priors and Jacobians of its multipliers, by level.

        Scalings and weights follow the parameters of their priors, so that their standardised logs stay as they are.
        """
        start = self._start
        scalings = []
        by_level = []
        for logs, old_log_excess, log_excess, (shift, log_spread) in zip(
            start.scalings, start.parameters.log_excess, parameters.log_excess, point.scalings, strict=True
        ):
            standardised = _standardised(logs, scaling_prior(old_log_excess))
            standardised += shift + jnp.expm1(log_spread) * (standardised - standardised.mean())
            logs, log_prior = _restored(standardised, scaling_prior(log_excess))
            scalings.append(logs)
            by_level.append(log_prior + log_spread * (1 - 1 / len(logs)))
        unknowns = start._replace(parameters=parameters, scalings=tuple(scalings))

        family = self._family
        if family.tails and family.estimates_nu and not family.is_alone and start.inflation is not None:
            standardised = _standardised(start.inflation, family.tails.mixing(start.nu))
            inflation, log_prior = _restored(standardised, family.tails.mixing(unknowns.nu))
            unknowns = unknowns._replace(inflation=inflation)
            by_level.append(log_prior)
        return unknowns, by_level


def _standardised(logs: Array, prior: MultiplierPrior) -> Array:
    return (logs - prior.centre) / prior.spread


def _restored(standardised: Array, prior: MultiplierPrior) -> tuple[Array, Array]:
    """The log multipliers that have these standardised values, and the log density of those values."""
    logs = prior.centre + prior.spread * standardised
    return logs, prior.log_density(logs) + jnp.log(prior.spread)
