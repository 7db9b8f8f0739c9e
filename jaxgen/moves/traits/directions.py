"""The few directions in which Hamiltonian Monte Carlo moves a trait's many effects."""

from __future__ import annotations

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxgen.families.likelihood import ConditionalLikelihood
from jaxgen.linalg import blocks
from jaxgen.linalg.arrays import Data, take
from jaxgen.model.covariances.priors import rescaled
from jaxgen.model.joint import Design
from jaxgen.model.position import Position
from jaxgen.model.terms import Effects
from jaxgen.moves.traits.latent import DistinctRows
from jaxgen.runtime.hardware import unfused


class Displacement(NamedTuple):
    dense: Float[Data, " column"]
    absorber: Float[Data, " two"]  # the mean of its levels, and the log of their spread
    scales: Float[Data, " part"]  # the log scale of each random term in each predictor
    offsets: Float[Data, " offset"]  # the mean of a component that no fixed effect can shift against, in its SDs


class EffectDirections(eqx.Module):
    """Where a trait's effects lie: its dense coefficients, its absorbing factor's feature, and its random parts.

    `scales` are terms and predictors, and `offsets` terms and components. `pulls` is A⁻¹ 1 for the terms of the latter.
    """

    first_column: int = eqx.field(static=True)
    absorber: tuple[int, int] | None = eqx.field(static=True)
    scales: tuple[tuple[int, int], ...] = eqx.field(static=True)
    offsets: tuple[tuple[int, int], ...] = eqx.field(static=True)
    pulls: dict[int, Float[Data, " level"]]


class EffectsAlongDirections:
    """What the directions add to the distinct rows' predictors is worked out once, at the current position."""

    def __init__(
        self, directions: EffectDirections, distinct: DistinctRows, position: Position, design: Design
    ) -> None:
        self._directions, self._trait, self._position, self._design = directions, distinct.trait, position, design
        parts = [
            design.random[at].fitted(position.random[at], design.predictor_count)[predictor]
            for at, predictor in directions.scales
        ]
        if directions.absorber:
            factor, feature = design.factors[directions.absorber[0]], directions.absorber[1]
            self._levels, self._free = factor.effects(position.fixed)[feature], factor.free[feature]
            self._mean = self._levels.sum() / self._free.sum()
            parts.append(take(self._levels, factor.grouping.cell) - self._mean)
        predictors = np.array(
            [predictor for _, predictor in directions.scales] + [self._trait] * bool(directions.absorber)
        )
        self._places = {predictor: np.flatnonzero(predictors == predictor) for predictor in predictors.tolist()}
        stacks = {c: jnp.stack([take(parts[k], distinct.rows) for k in own]) for c, own in self._places.items()}
        sums = {
            at: blocks.inner(position.random[at].standardised, pull[None])[:, 0]
            for at, pull in directions.pulls.items()
        }
        self._columns, given = design.columns.by_trait[self._trait].on(distinct.rows), distinct.given(position, design)
        # The barrier keeps the compiler from computing these again inside each evaluation.
        self.given, self._parts, self._sums = unfused((given, stacks, sums))

    def at(self, step: Displacement, growth: Array, unit: Array) -> tuple[Position, ConditionalLikelihood, Array]:
        """Effects on the mean grow by exp(`growth`) and move in steps of `unit`.

        The last result is the log Jacobian, plus the log prior of the random terms.
        """
        directions, names = (
            self._directions,
            {predictor: name for name, predictor in self.given.family.other_predictors},
        )
        on_mean = np.array(
            [predictor == self._trait for _, predictor in directions.scales] + [True] * bool(directions.absorber), bool
        )
        log_scales = jnp.concatenate([step.scales, step.absorber[1:]]) + growth * on_mean
        position, added, total = self._random(step, log_scales)
        fixed, added[self._trait], log_jacobian = self._fixed(step, growth, unit, log_scales[len(step.scales) :])
        for predictor, places in self._places.items():
            added[predictor] = added.get(predictor, 0) + blocks.combination(
                jnp.expm1(log_scales[places]), self._parts[predictor]
            )
        other_predictors = {
            name: self.given.other_predictors[name] + added.get(predictor, 0) for predictor, name in names.items()
        }
        given = self.given._replace(fitted=self.given.fitted + added[self._trait], other_predictors=other_predictors)
        return position._replace(fixed=fixed), given, total + log_jacobian

    def _fixed(self, step: Displacement, growth: Array, unit: Array, log_spread: Array) -> tuple[Array, Array, Array]:
        directions, design, fixed = self._directions, self._design, self._position.fixed
        place = slice(directions.first_column, directions.first_column + len(step.dense))
        change = jnp.expm1(growth) * fixed[place] + unit * step.dense
        fixed, added, total = fixed.at[place].add(change), self._columns.fitted(change), len(step.dense) * growth
        if directions.absorber:
            shift = jnp.expm1(growth) * self._mean + unit * step.absorber[0]
            change = self._free * (shift + jnp.expm1(log_spread[0]) * (self._levels - self._mean))
            start = design.factors[directions.absorber[0]].start + directions.absorber[1] * len(change)
            fixed, added = fixed.at[start : start + len(change)].add(change), added + shift
            total += growth + (self._free.sum() - 1) * log_spread[0]
        return fixed, added, total

    def _random(self, step: Displacement, log_scales: Array) -> tuple[Position, dict[int, Array], Array]:
        """Also what the offsets add to each predictor."""
        directions, position, added, total = (
            self._directions,
            self._position,
            dict[int, Array](),
            jnp.zeros((), log_scales.dtype),
        )
        for at in sorted({at for at, _ in directions.scales + directions.offsets}):
            term, (z, before) = self._design.random[at], position.random[at]
            root, rows = before, np.array([np.equal(term.predictors, c) & (own == at) for own, c in directions.scales])
            if rows.any():
                root, log_prior = rescaled(before, (rows * log_scales[: len(rows), None]).sum(axis=0), term.prior)
                total += log_prior
            if own := [
                (k, offset) for (other, k), offset in zip(directions.offsets, step.offsets, strict=True) if other == at
            ]:
                inverse, deviations = blocks.inverse_root(before), jnp.linalg.norm(before, axis=1)
                shift = jnp.stack([offset * deviations[k] * inverse[:, k] for k, offset in own]).sum(axis=0)
                z = z + shift[:, None]
                total = total - (shift * (self._sums[at] + shift * directions.pulls[at].sum() / 2)).sum()
                for k, offset in own:
                    added[term.predictors[k]] = added.get(term.predictors[k], 0) + offset * jnp.linalg.norm(root[k])
            position = position.with_effects(at, Effects(z, root))
        return position, added, total
