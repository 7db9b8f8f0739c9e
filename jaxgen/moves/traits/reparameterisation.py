"""The coordinates in which Hamiltonian Monte Carlo moves a trait's few parameters, and its density in them.

A point is a displacement from the current position. Each coordinate is a translation in a fixed parameterisation, such
as the log of a term's scale with its standardised effects held, so centring the chart anew each cycle is sound.
"""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxgen.distributions.multipliers import MultiplierPrior, scaling_prior
from jaxgen.families.state import Shape, TraitState
from jaxgen.linalg import blocks
from jaxgen.linalg.arrays import Data
from jaxgen.model.covariances.priors import rescaled
from jaxgen.model.joint import Design
from jaxgen.model.location_priors import Widening
from jaxgen.model.position import Position
from jaxgen.moves.traits.directions import Displacement, EffectDirections, EffectsAlongDirections
from jaxgen.moves.traits.latent import DistinctRows
from jaxgen.spec.trait import MAX_NU


class Point(NamedTuple):
    """Parts that a trait lacks are empty.

    In `shape`, thresholds, shifts and later cuts move by the logs of their gaps, ν by the logit of its default prior's
    distribution function, and log(α − 1) with the standardised log δ held.
    """

    effects: Displacement
    shape: Shape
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
        shape, rest = self._shape(point.shape)
        own, levels = self._multipliers(point, self._before, shape)
        zero = jnp.zeros_like(rest)
        was, width = (self._widening(self._before), self._widening(own)) if self._widening else (zero, zero)
        growth = (width - was, jnp.exp(width)) if self._family.is_ordinal else (zero, zero + 1)
        position, given, log_location = self._location.at(point.effects, *growth)
        thresholds, log_gaps = _risen(shape.thresholds, point.shape.thresholds + growth[0])
        own = own._replace(shape=shape._replace(thresholds=thresholds))
        rest += log_location + log_gaps + self._family.log_prior(own.shape)

        if len(point.residual):
            log_scale, row = point.residual[0] - (width - was), np.arange(len(position.traits)) == self._trait
            root, log_prior = rescaled(position.residual_root, log_scale * row, self._design.residuals.prior)
            position, rest = position._replace(residual_root=root), rest + log_prior
            given = given._replace(inverse_scale=given.inverse_scale * jnp.exp(-log_scale))
        position = position.with_unknowns(self._trait, own)
        rest += self._design.log_location_prior(position, self._trait)
        rest += self._family.log_pooled_prior(given.fitted, self._counts)
        return Moved(position, given.log_likelihood(own), levels, rest)

    def _shape(self, step: Shape) -> tuple[Shape, Array]:
        """With the thresholds as they were, and the log Jacobian."""
        before = self._before.shape
        shape, (shifts, total) = jax.tree.map(jnp.add, before, step), _risen(before.shifts, step.shifts)
        shape = shape._replace(thresholds=before.thresholds, log_nu=before.log_nu, shifts=shifts)
        if len(shape.cuts) > 1:
            later, log_gaps = _risen(before.cuts[1:] - before.cuts[0], step.cuts[1:])
            shape, total = shape._replace(cuts=shape.cuts[0] + jnp.pad(later, (1, 0))), total + log_gaps
        if (tails := self._family.tails) is None or not self._family.estimates_nu:
            return shape, total
        low, high = 1 / (1 + MAX_NU), 1 / (1 + tails.least)
        share = jnp.clip((1 / (1 + self._before.nu) - low) / (high - low), 1e-7, 1 - 1e-6)
        logit = jnp.log(share / (1 - share)) + step.log_nu[0]
        nu = 1 / (low + (high - low) * jax.nn.sigmoid(logit)) - 1
        total += jax.nn.log_sigmoid(logit) + jax.nn.log_sigmoid(-logit) + 2 * jnp.log(1 + nu) - jnp.log(nu)
        return shape._replace(log_nu=jnp.log(nu)[None]), total

    def _multipliers(self, point: Point, own: TraitState, shape: Shape) -> tuple[TraitState, list[Array]]:
        """Scalings and weights follow their priors' parameters. Returns their log priors and Jacobians, by level."""
        family, scalings, levels = self._family, [], []
        for values, before, after, (shift, log_spread) in zip(
            own.scalings, own.shape.log_excess, shape.log_excess, point.scalings, strict=True
        ):
            standard = _standardised(values, scaling_prior(before))
            standard += shift + jnp.expm1(log_spread) * (standard - standard.mean())
            values, log_prior = _restored(standard, scaling_prior(after))
            scalings.append(values)
            levels.append(log_prior + log_spread * (1 - 1 / len(values)))
        moved = own._replace(shape=shape, scalings=tuple(scalings))
        if family.tails and family.estimates_nu and not family.alone and own.inflation is not None:
            standard = _standardised(own.inflation, family.tails.mixing(own.nu))
            inflation, log_prior = _restored(standard, family.tails.mixing(moved.nu))
            return moved._replace(inflation=inflation), [*levels, log_prior]
        return moved, levels


def _risen(values: Float[Array, " n"], steps: Float[Array, " n"]) -> tuple[Array, Array]:
    """Values that rise from 0, with the logs of their gaps moved, and the log Jacobian."""
    if not len(values):
        return values, jnp.zeros((), values.dtype)
    gaps = jnp.diff(values, prepend=0) * jnp.exp(steps)
    return blocks.times(np.tri(len(gaps), dtype=gaps.dtype), gaps), jnp.log(gaps).sum()


def _standardised(values: Array, prior: MultiplierPrior) -> Array:
    return (values - prior.centre) / prior.spread


def _restored(standard: Array, prior: MultiplierPrior) -> tuple[Array, Array]:
    values = prior.centre + prior.spread * standard
    return values, prior.log_density(values) + jnp.log(prior.spread)
