"""Moves that pass effects from one term to another and leave every fitted value as it is. Only priors resist them."""

from __future__ import annotations

from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxgen.model import blocks
from jaxgen.model.arrays import Data, LinearMap, gather_rows, linear_map, pick, sum_by, take
from jaxgen.model.evidence import Evidence
from jaxgen.model.joint import Design
from jaxgen.model.structures import Structure
from jaxgen.model.terms import Columns, Effects
from jaxgen.sampler.move import Move, State, gaussian_step, restricted_step
from jaxgen.sampler.noise import Noise


class ShiftAgainstColumns(Move):
    """Add profiles to a random term's components, and take the same from fixed effects such as the intercept."""

    term: int = eqx.field(static=True)
    components: tuple[int, ...] = eqx.field(static=True)
    profiles: Columns
    pulls: Columns  # A⁻¹ times each profile
    products: Float[Data, "profile profile"]
    directions: LinearMap

    @classmethod
    def plan(cls, term: int, structure: Structure, profiles: list[np.ndarray], directions: np.ndarray) -> Self:
        """`profiles` are by component. Column k of `directions` gives the fixed effects that mimic the k-th of all."""
        whitening = structure.whitening()
        pulls = [(whitening.T @ (whitening @ block.T)).T for block in profiles]
        components = tuple(k for k, block in enumerate(profiles) for _ in block)
        products = np.concatenate(profiles) @ np.concatenate(pulls).T
        return cls(term, components, Columns(tuple(profiles)), Columns(tuple(pulls)), products, linear_map(directions))

    def apply(self, noise: Noise, state: State, design: Design) -> State:
        z, root = state.position.random[self.term]
        inverse = blocks.inverse_root(root)
        weights = pick(pick(blocks.square(inverse.T), self.components), self.components, 1)
        gradient = -self.pulls.collect(blocks.times(inverse.T, z))
        step = gaussian_step(noise.normal(gradient.shape), Evidence(weights * self.products, gradient))
        position = state.position.with_effects(
            self.term, Effects(z + blocks.times(inverse, self.profiles.fitted(step)), root)
        )
        return State(position._replace(fixed=position.fixed - self.directions @ step), state.residual)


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
        normal = noise.normal(gradient.shape)

        if self.outer_is_fixed:
            factor = design.factors[self.outer]
            step = restricted_step(normal, Evidence(precision, gradient), pick(factor.free, self.outer_components))
            change = gather_rows(step, self.outer_components, len(factor.free))
            position = position._replace(fixed=position.fixed.at[factor.place].add(change.ravel()))
        else:
            outer = position.random[self.outer]
            raised = _loading(outer, self.outer_components)
            precision += blocks.square(raised.T)[..., None]
            step = gaussian_step(normal, Evidence(precision, gradient - blocks.times(raised.T, outer.standardised)))
            position = position.with_effects(self.outer, _moved(outer, raised, step))
        return State(position.with_effects(self.inner, _moved(inner, lowered, take(step, self.within))), state.residual)


def _loading(effects: Effects, components: tuple[int, ...]) -> Float[Array, "component shifted"]:
    """The change in z for a unit change in each of these components of u."""
    return jnp.asarray(blocks.inverse_root(effects.root))[:, np.array(components)]


def _moved(effects: Effects, loading: Array, step: Array) -> Effects:
    return Effects(effects.standardised + blocks.times(loading, step), effects.root)
