"""The coordinates in which Hamiltonian Monte Carlo moves a trait's few parameters, and its density in them.

A point is a displacement from the current position. Each coordinate is a translation in a fixed parameterisation, such
as the log of a term's scale with its standardised effects held, so centring the chart anew each cycle is sound.
"""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxgen.distributions.multipliers import MultiplierPrior, scaling_prior
from jaxgen.families.state import TraitState
from jaxgen.linalg.arrays import Data
from jaxgen.model.covariances.priors import rescaled
from jaxgen.model.joint import Design
from jaxgen.model.location_priors import Widening
from jaxgen.model.position import Position
from jaxgen.moves.traits.directions import Displacement, EffectDirections, EffectsAlongDirections
from jaxgen.moves.traits.latent import DistinctRows
from jaxgen.parameters.values import ParameterValues


class Point(NamedTuple):
    """Parts that a trait lacks are empty.

    The family's `parameters` move by their transforms, and the standardised log δ stay as they are while α moves.
    """

    effects: Displacement
    parameters: ParameterValues
    residual: Float[Data, " one"]  # the log residual SD
    scalings: Float[Data, "scaling two"]  # their mean, and the log of their spread


class Moved(NamedTuple):
    """The log density at a point is the sum of all its `records`, times their counts, its `levels` and the `rest`."""

    position: Position
    records: Float[Array, " distinct"]
    levels: list[Float[Array, " level"]]
    rest: Float[Array, ""]


class Reparameterisation:
    """Whatever widens the errors carries a scale with it, so that the records notice little.

    An ordinal trait's effects and thresholds grow with the width, and a continuous trait's residual SD shrinks.
    """

    def __init__(
        self,
        directions: EffectDirections,
        widening: Widening | None,
        distinct: DistinctRows,
        position: Position,
        design: Design,
    ) -> None:
        self._location, self._widening = EffectsAlongDirections(directions, distinct, position, design), widening
        self._trait, self._before, self._design = distinct.trait, position.traits[distinct.trait], design
        self._family = self._location.given.family
        self._counts = distinct.counts

    def at(self, point: Point) -> Moved:
        density = self._family.parameters
        steps = point.parameters
        growing = [key for key in steps if density.transforms[key].follows_error_width]
        other_steps = ParameterValues(**{key: step for key, step in steps.items() if key not in growing})
        parameters, log_jacobian = density.moved(self._before.parameters, other_steps)
        own, levels = self._multipliers(point, self._before, parameters)
        zero = jnp.zeros((), point.residual.dtype)
        was, width = (self._widening(self._before), self._widening(own)) if self._widening else (zero, zero)
        growth = (width - was, jnp.exp(width)) if self._family.is_liability else (zero, zero + 1)

        position, given, log_location = self._location.at(point.effects, *growth)
        growing_steps = ParameterValues(**{key: steps[key] + growth[0] for key in growing})
        parameters, log_gaps = density.moved(parameters, growing_steps)
        own = own._replace(parameters=parameters)
        rest = log_jacobian + (log_location + log_gaps + density.log_prior(parameters))
        if len(point.residual):
            log_scale, row = point.residual[0] - (width - was), np.arange(len(position.traits)) == self._trait
            root, log_prior = rescaled(position.residual_root, log_scale * row, self._design.residuals.prior)
            position, rest = position._replace(residual_root=root), rest + log_prior
            given = given._replace(inverse_scale=given.inverse_scale * jnp.exp(-log_scale))
        position = position.with_trait_state(self._trait, own)
        rest += self._design.log_location_prior(position, self._trait)
        rest += self._family.log_pooled_prior(given.fitted, self._counts)
        return Moved(position, given.log_likelihood(own), levels, rest)

    def _multipliers(
        self, point: Point, own: TraitState, parameters: ParameterValues
    ) -> tuple[TraitState, list[Array]]:
        """Scalings and weights follow their priors' parameters. Returns their log priors and Jacobians, by level."""
        family, scalings, levels = self._family, [], []
        for values, before, after, (shift, log_spread) in zip(
            own.scalings, own.parameters.log_excess, parameters.log_excess, point.scalings, strict=True
        ):
            standard = _standardised(values, scaling_prior(before))
            standard += shift + jnp.expm1(log_spread) * (standard - standard.mean())
            values, log_prior = _restored(standard, scaling_prior(after))
            scalings.append(values)
            levels.append(log_prior + log_spread * (1 - 1 / len(values)))
        moved = own._replace(parameters=parameters, scalings=tuple(scalings))
        if family.tails and family.estimates_nu and not family.alone and own.inflation is not None:
            standard = _standardised(own.inflation, family.tails.mixing(own.nu))
            inflation, log_prior = _restored(standard, family.tails.mixing(moved.nu))
            return moved._replace(inflation=inflation), [*levels, log_prior]
        return moved, levels


def _standardised(values: Array, prior: MultiplierPrior) -> Array:
    return (values - prior.centre) / prior.spread


def _restored(standard: Array, prior: MultiplierPrior) -> tuple[Array, Array]:
    values = prior.centre + prior.spread * standard
    return values, prior.log_density(values) + jnp.log(prior.spread)
