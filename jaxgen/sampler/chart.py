"""The coordinates in which Hamiltonian Monte Carlo moves a trait's few parameters, and its density in them.

A point is a displacement from the current position. Each coordinate is a translation in a fixed parameterisation, such
as the log of a term's scale with its standardised effects held, so centring the chart anew each cycle is sound.
"""

from __future__ import annotations

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxgen.model import blocks
from jaxgen.model.arrays import Data, take
from jaxgen.model.family import Shape, Unknowns
from jaxgen.model.joint import Design, Position
from jaxgen.model.mixing import Mixing, scaling_prior
from jaxgen.model.priors import Prior
from jaxgen.model.terms import Effects
from jaxgen.sampler.traits import Distinct
from jaxgen.spec.model import MAX_NU


class Point(NamedTuple):
    """Parts that a trait lacks are empty."""

    dense: Float[Data, " column"]
    absorber: Float[Data, " two"]  # the mean of its levels, and the log of their spread
    terms: Float[Data, " term"]  # the log scale of each random term
    residual: Float[Data, " one"]  # the log residual SD
    gaps: Float[Data, " threshold"]  # between thresholds, as logs
    nu: Float[Data, " one"]  # the logit of its prior's distribution function
    variance: Float[Data, " column"]
    alpha: Float[Data, " scaling"]  # log(α − 1), with the standardised log δ held
    scalings: Float[Data, "scaling two"]  # their mean, and the log of their spread


class Atlas(eqx.Module):
    """Where a trait's effects lie: its dense coefficients, its absorbing factor's feature, and its scalable terms."""

    first_column: int = eqx.field(static=True)
    absorber: tuple[int, int] | None = eqx.field(static=True)
    terms: tuple[int, ...] = eqx.field(static=True)
    average_variance: Float[Data, " column"]  # the mean row of the variance model


class Moved(NamedTuple):
    """The log density at a point is the sum of all its `records`, times their counts, its `levels` and the `rest`."""

    position: Position
    records: Float[Array, " distinct"]
    levels: list[Float[Array, " level"]]
    rest: Float[Array, ""]


class Chart:
    """Whatever widens the errors carries a scale with it, so that the records notice little.

    An ordinal trait's effects and thresholds grow with the width, and a continuous trait's residual SD shrinks.
    """

    def __init__(self, atlas: Atlas, distinct: Distinct, position: Position, design: Design) -> None:
        self._atlas, self._trait, self._position, self._design = atlas, distinct.trait, position, design
        given, traits = distinct.given(position, design), len(design.response)
        parts = [
            design.random[at].grouping.spread(design.random[at].cell_values(position.random[at]), traits)
            for at in atlas.terms
        ]
        if atlas.absorber:
            factor, feature = design.factors[atlas.absorber[0]], atlas.absorber[1]
            self._levels, self._free = factor.effects(position.fixed)[feature], factor.free[feature]
            self._mean = self._levels.sum() / self._free.sum()
            centred = jnp.broadcast_to(take(self._levels, factor.grouping.cell) - self._mean, design.response.shape)
            parts.append(centred)
        parts = [take(part[self._trait], distinct.rows) for part in parts]
        self._columns = design.columns.by_trait[self._trait].on(distinct.rows)
        stacked = jnp.reshape(jnp.array(parts, given.fitted.dtype), (len(parts), len(given.fitted)))
        # The barrier keeps the compiler from computing these again inside each evaluation.
        self._given, self._parts = jax.lax.optimization_barrier((given, stacked))

    def at(self, point: Point) -> Moved:
        family, before = self._given.family, self._position.traits[self._trait]
        log_nu, rest = self._nu(point, before)
        shape = Shape(
            before.shape.thresholds,
            log_nu,
            before.shape.variance + point.variance,
            before.shape.log_excess + point.alpha,
        )
        own, levels = self._multipliers(point, before, shape)
        widths = self._log_width(before), self._log_width(own)
        growth, zero = widths[1] - widths[0], jnp.zeros_like(rest)
        position, fitted, log_location = self._location(
            point, *((growth, jnp.exp(widths[1])) if family.is_ordinal else (zero, zero + 1))
        )
        given, rest = self._given._replace(fitted=fitted), rest + log_location

        if len(point.gaps):
            log_gaps = jnp.log(jnp.diff(shape.thresholds, prepend=0)) + point.gaps + growth
            shape = shape._replace(thresholds=blocks.times(np.tri(len(log_gaps), dtype=rest.dtype), jnp.exp(log_gaps)))
            own, rest = own._replace(shape=shape), rest + log_gaps.sum()
        if len(point.residual):
            log_scale = point.residual[0] - growth
            root, log_prior = _rescaled(position.residual_root, [self._trait], log_scale, self._design.residuals.prior)
            position, rest = position._replace(residual_root=root), rest + log_prior
            given = given._replace(sharpness=given.sharpness * jnp.exp(-log_scale))
        return Moved(
            position.with_unknowns(self._trait, own), given.log_likelihood(own), levels, rest + family.log_prior(shape)
        )

    def _log_width(self, own: Unknowns) -> Float[Array, ""]:
        """How much the tails and the variance model widen a typical record's errors."""
        tails = self._given.family.tails
        log_variance = sum(
            (values.mean() for values in own.scalings), (self._atlas.average_variance * own.shape.variance).sum()
        )
        return 0.5 * log_variance + (tails.widening / own.nu if tails else 0)

    def _nu(self, point: Point, own: Unknowns) -> tuple[Array, Array]:
        """The new log ν, and its log Jacobian."""
        tails, zero = self._given.family.tails, jnp.zeros((), self._given.fitted.dtype)
        if tails is None or not len(point.nu):
            return own.shape.log_nu, zero
        low, high = 1 / (1 + MAX_NU), 1 / (1 + tails.least)
        share = jnp.clip((1 / (1 + own.nu) - low) / (high - low), 1e-7, 1 - 1e-6)
        logit = jnp.log(share / (1 - share)) + point.nu[0]
        nu = 1 / (low + (high - low) * jax.nn.sigmoid(logit)) - 1
        jacobian = jax.nn.log_sigmoid(logit) + jax.nn.log_sigmoid(-logit) + 2 * jnp.log(1 + nu) - jnp.log(nu)
        return jnp.log(nu)[None], jacobian

    def _location(self, point: Point, growth: Array, unit: Array) -> tuple[Position, Array, Array]:
        """The effects, grown by exp(`growth`) and moved in steps of `unit`; their fit; their log prior and Jacobian."""
        atlas, design, position = self._atlas, self._design, self._position
        place = slice(atlas.first_column, atlas.first_column + len(point.dense))
        change = jnp.expm1(growth) * position.fixed[place] + unit * point.dense
        fixed, fitted = (
            position.fixed.at[place].add(change),
            self._given.fitted + self._columns.fitted(change),
        )
        total = len(point.dense) * growth

        log_scales = jnp.concatenate([point.terms, point.absorber[1:]]) + growth
        for at, log_scale in zip(atlas.terms, log_scales, strict=False):
            term, (z, root) = design.random[at], position.random[at]
            rows = [k for k, feature in enumerate(term.features) if term.grouping.traits[feature] == self._trait]
            root, log_prior = _rescaled(root, rows, log_scale, term.prior)
            position, total = position.with_effects(at, Effects(z, root)), total + log_prior
        if atlas.absorber:
            shift = jnp.expm1(growth) * self._mean + unit * point.absorber[0]
            step = self._free * (shift + jnp.expm1(log_scales[-1]) * (self._levels - self._mean))
            start = design.factors[atlas.absorber[0]].start + atlas.absorber[1] * len(step)
            fixed, fitted = fixed.at[start : start + len(step)].add(step), fitted + shift
            total += growth + (self._free.sum() - 1) * log_scales[-1]
        if design.fixed_prior is not None:
            total += design.fixed_prior.log_density(fixed)
        return position._replace(fixed=fixed), fitted + blocks.combination(jnp.expm1(log_scales), self._parts), total

    def _multipliers(self, point: Point, own: Unknowns, shape: Shape) -> tuple[Unknowns, list[Array]]:
        """Scalings and weights follow their priors' parameters. Returns their log priors and Jacobians, by level."""
        family, scalings, levels = self._given.family, [], []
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


def _rescaled(root: Array, rows: list[int], log_scale: Array, prior: Prior | None) -> tuple[Array, Array]:
    """A root with some standard deviations multiplied, and its log prior as a density on their logs."""
    assert prior is not None
    root = root * jnp.exp(log_scale * np.isin(np.arange(len(root)), rows))[:, None]
    return root, prior.log_density(root) + (len(root) + 1) * len(rows) * log_scale


def _standardised(values: Array, prior: Mixing) -> Array:
    return (values - prior.centre) / prior.spread


def _restored(standard: Array, prior: Mixing) -> tuple[Array, Array]:
    values = prior.centre + prior.spread * standard
    return values, prior.log_density(values) + jnp.log(prior.spread)
