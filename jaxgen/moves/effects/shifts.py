"""Moves that pass effects from one term to another. They change fitted values little or not at all."""

from __future__ import annotations

from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxgen.distributions.noise import Noise
from jaxgen.linalg import blocks
from jaxgen.linalg.arrays import Data, pick, sum_by, take
from jaxgen.model.joint import Design
from jaxgen.model.terms import Columns, Effects
from jaxgen.model.working_likelihood import WorkingLikelihood
from jaxgen.moves.effects.fixed import FixedDirections, Regressors, step_factor
from jaxgen.moves.move import Move, State, gaussian_step


class ShiftAgainstColumns(Move):
    """Add profiles to a random term's components, and take the same from fixed effects such as the intercept.

    `leftover` is what the fixed effects cannot mimic, as of the genes of an unknown-parent group.
    """

    term: int = eqx.field(static=True)
    profiles: Columns
    pulls: Columns  # A⁻¹ times each profile
    products: Float[Data, "profile profile"]
    directions: FixedDirections
    leftover: Regressors | None

    @classmethod
    def plan(
        cls, term: int, profiles: list[np.ndarray], mimics: np.ndarray, left: Columns | None, design: Design
    ) -> Self:
        """`profiles` are by component. Column k of `mimics` gives the fixed effects that mimic the k-th of all."""
        pulls = list(map(design.random[term].precision.times_on_host, profiles))
        leftover = Regressors.plan(left, design) if left else None
        products = np.concatenate(profiles) @ np.concatenate(pulls).T
        return cls(
            term, Columns.of(profiles), Columns.of(pulls), products, FixedDirections.plan(-mimics, design), leftover
        )

    def apply(self, noise: Noise, state: State, design: Design) -> State:
        z, root = state.position.random[self.term]
        inverse, components = blocks.inverse_root(root), tuple(self.profiles.traits.tolist())
        weights = pick(pick(blocks.square(inverse.T), components), components, 1)
        working_likelihood = WorkingLikelihood(weights * self.products, -self.pulls.collect(blocks.times(inverse.T, z)))
        if self.leftover is not None:
            working_likelihood += self.leftover.working_likelihood(state, design)
        step, fixed = self.directions.step(noise, working_likelihood, state.position, design)
        residual = state.residual if self.leftover is None else self.leftover.residual(step, state, design)
        effects = _moved(Effects(z, root), inverse, self.profiles.fitted(step))
        return State(state.position.with_effects(self.term, effects)._replace(fixed=fixed), residual)


class ShiftNested(Move):
    """Raise each level of an outer term, and lower the levels of an independent term that lie within it.

    The outer term is a large fixed factor or another independent term. The two lists of components correspond.
    """

    inner: int = eqx.field(static=True)
    outer: int = eqx.field(static=True)
    outer_is_fixed: bool = eqx.field(static=True)
    inner_components: tuple[int, ...] = eqx.field(static=True)
    outer_components: tuple[int, ...] = eqx.field(static=True)
    within: Int[Data, " inner_level"]
    members: Float[Data, " outer_level"]

    def apply(self, noise: Noise, state: State, design: Design) -> State:
        position, levels = state.position, len(self.members)
        inner = position.random[self.inner]
        lowered = -_loading(inner, self.inner_components)
        precision = blocks.square(lowered.T)[..., None] * self.members
        gradient = -blocks.times(lowered.T, sum_by(self.within, inner.standardised, levels))

        if self.outer_is_fixed:
            factor = design.factors[self.outer]
            select = np.eye(len(factor.free), dtype=gradient.dtype)[list(self.outer_components)]
            working_likelihood = WorkingLikelihood(precision, gradient).about(select)
            free = factor.free & (select.sum(axis=0) > 0)[:, None]
            step, fixed = step_factor(noise, factor, working_likelihood, free, position.fixed)
            step, position = pick(step, self.outer_components), position._replace(fixed=fixed)
        else:
            outer = position.random[self.outer]
            raised = _loading(outer, self.outer_components)
            precision += blocks.square(raised.T)[..., None]
            gradient -= blocks.times(raised.T, outer.standardised)
            step = gaussian_step(noise.normal(gradient.shape), WorkingLikelihood(precision, gradient))
            position = position.with_effects(self.outer, _moved(outer, raised, step))
        return State(position.with_effects(self.inner, _moved(inner, lowered, take(step, self.within))), state.residual)


def _loading(effects: Effects, components: tuple[int, ...]) -> Float[Array, "component shifted"]:
    """The change in z for a unit change in each of these components of u."""
    return jnp.asarray(blocks.inverse_root(effects.root))[:, np.array(components)]


def _moved(effects: Effects, loading: Array, step: Array) -> Effects:
    return Effects(effects.standardised + blocks.times(loading, step), effects.root)
