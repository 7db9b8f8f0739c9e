"""Moves that pass effects from one term to another.

They change fitted values little or not at all, so they travel along the ridges on which confounded terms would
otherwise hold each other back. Each is a generalised Gibbs step over a group of translations (Liu and Sabatti 2000).
"""

from __future__ import annotations

from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxgen.distributions.noise import Noise
from jaxgen.linalg import blocks
from jaxgen.linalg.arrays import Data, pick, sum_by, take
from jaxgen.model.fixed_terms import Columns
from jaxgen.model.joint import Design
from jaxgen.model.position import Position
from jaxgen.model.precision import Precision
from jaxgen.model.terms import Effects
from jaxgen.model.working_likelihood import WorkingLikelihood
from jaxgen.moves.effects.fixed import FixedDirections, Regressors, step_factor
from jaxgen.moves.move import Move, State
from jaxgen.moves.overrelaxation import gaussian_step


class ShiftAgainstColumns(Move):
    """Adds multiples t of some profiles to a random term's effects, and takes as much from fixed effects.

    A profile is a value for each level, such as 1 for every animal, which the intercept mimics. With the profiles in
    P and the fixed effects that mimic them in M, t is overrelaxed under the Gaussian (Liu and Sabatti 2000)

        p(t) ∝ p(u + Pt, b − Mt | all else)

    `products` is P′A⁻¹P. `leftover` is the change in fitted values that the fixed effects cannot mimic, as with the
    genes of an unknown-parent group. Without any, the records play no part. If A changes with its parameters,
    `all_profiles` holds P, from which the products with A⁻¹ are found afresh.
    """

    term: int = eqx.field(static=True)
    profiles: Columns
    inverse_times_profiles: Columns  # A⁻¹P
    products: Float[Data, "profile profile"]
    directions: FixedDirections
    leftover: Regressors | None
    all_profiles: Float[Data, "profile level"] | None

    @classmethod
    def plan(
        cls,
        term: int,
        profiles: list[np.ndarray],
        mimics: np.ndarray,
        leftover: Columns | None,
        design: Design,
        follows_parameters: bool = False,
    ) -> Self:
        """`profiles` holds each component's. `mimics` has a column of fixed effects for every profile, in order."""
        precision = design.random[term].precision
        inverse_times_profiles = [precision.times_on_host(of_component) for of_component in profiles]
        regressors = None if leftover is None else Regressors.plan(leftover, design)
        products = np.concatenate(profiles) @ np.concatenate(inverse_times_profiles).T
        return cls(
            term=term,
            profiles=Columns.of(profiles),
            inverse_times_profiles=Columns.of(inverse_times_profiles),
            products=products,
            directions=FixedDirections.plan(-mimics, design),
            leftover=regressors,
            all_profiles=np.concatenate(profiles) if follows_parameters else None,
        )

    def apply(self, noise: Noise, state: State, design: Design) -> State:
        effects = state.position.random[self.term]
        inverse_root = blocks.inverse_root(effects.root)
        precision = design.precision(self.term, state.position)
        conditional = self._prior_of_shifts(precision, effects.standardised, inverse_root)
        if self.leftover is not None:
            conditional += self.leftover.working_likelihood(state, design)
        step, fixed = self.directions.step(noise, conditional, state.position, design)

        residual = state.residual if self.leftover is None else self.leftover.residual_after(step, state, design)
        effects = _shifted(effects, inverse_root, self.profiles.fitted(step))
        return State(state.position.with_effects(self.term, effects)._replace(fixed=fixed), residual)

    def _prior_of_shifts(
        self, inverse: Precision, z: Float[Array, "component level"], inverse_root: Float[Array, "component component"]
    ) -> WorkingLikelihood:
        """The precision and gradient that the random term's N(0, A ⊗ G) gives t."""
        components = tuple(self.profiles.traits.tolist())
        inverse_covariance = blocks.square(inverse_root.T)
        among_components = pick(pick(inverse_covariance, components), components, axis=1)
        weighted = blocks.times(inverse_root.T, z)
        if self.all_profiles is None:
            return WorkingLikelihood(among_components * self.products, -self.inverse_times_profiles.collect(weighted))
        products = inverse.quadratic_form(self.all_profiles)
        return WorkingLikelihood(among_components * products, -self.profiles.collect(inverse.times(weighted)))


class ShiftNested(Move):
    """Raises each level k of an outer term by tₖ, and lowers the levels of an independent term within it by as much.

    Fitted values stay as they are, so each tₖ is overrelaxed under the Gaussian that the two terms' priors give it
    (Liu and Sabatti 2000):

        p(tₖ) ∝ p(outerₖ + tₖ) ∏ p(innerᵢ − tₖ),    over the inner levels i within k

    The outer term is a large fixed factor or another independent term. The two lists of components correspond.
    `outer_level` is the one that each inner level lies within, and `inner_counts` says how many each outer level holds.
    """

    inner: int = eqx.field(static=True)
    outer: int = eqx.field(static=True)
    outer_is_fixed: bool = eqx.field(static=True)
    inner_components: tuple[int, ...] = eqx.field(static=True)
    outer_components: tuple[int, ...] = eqx.field(static=True)
    outer_level: Int[Data, " inner_level"]
    inner_counts: Float[Data, " outer_level"]

    def apply(self, noise: Noise, state: State, design: Design) -> State:
        inner = state.position.random[self.inner]
        lowering = -_loading(inner, self.inner_components)
        precision = blocks.square(lowering.T)[..., None] * self.inner_counts
        gradient = -blocks.times(lowering.T, sum_by(self.outer_level, inner.standardised, len(self.inner_counts)))
        inner_prior = WorkingLikelihood(precision, gradient)

        if self.outer_is_fixed:
            step, position = self._raise_factor(noise, inner_prior, state.position, design)
        else:
            step, position = self._raise_random_term(noise, inner_prior, state.position)
        inner = _shifted(inner, lowering, take(step, self.outer_level))
        return State(position.with_effects(self.inner, inner), state.residual)

    def _raise_factor(
        self, noise: Noise, inner_prior: WorkingLikelihood, position: Position, design: Design
    ) -> tuple[Float[Array, "shifted outer_level"], Position]:
        factor = design.factors[self.outer]
        selection = np.eye(len(factor.free), dtype=inner_prior.score.dtype)[list(self.outer_components)]
        is_shifted = selection.sum(axis=0) > 0
        conditional = inner_prior.projected(selection)
        step, fixed = step_factor(noise, factor, conditional, factor.free & is_shifted[:, None], position.fixed)
        return pick(step, self.outer_components), position._replace(fixed=fixed)

    def _raise_random_term(
        self, noise: Noise, inner_prior: WorkingLikelihood, position: Position
    ) -> tuple[Float[Array, "shifted outer_level"], Position]:
        outer = position.random[self.outer]
        raising = _loading(outer, self.outer_components)
        precision = inner_prior.weights + blocks.square(raising.T)[..., None]
        gradient = inner_prior.score - blocks.times(raising.T, outer.standardised)
        step = gaussian_step(noise.normal(gradient.shape), WorkingLikelihood(precision, gradient))
        return step, position.with_effects(self.outer, _shifted(outer, raising, step))


def _loading(effects: Effects, components: tuple[int, ...]) -> Float[Array, "component shifted"]:
    """The change in z for a unit change in each of these components of u."""
    return jnp.asarray(blocks.inverse_root(effects.root))[:, np.array(components)]


def _shifted(effects: Effects, loading: Array, step: Array) -> Effects:
    return Effects(effects.standardised + blocks.times(loading, step), effects.root)
