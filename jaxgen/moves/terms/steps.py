"""The move of a random term: its effects and their covariance matrix, on one collection of the evidence."""

from __future__ import annotations

import abc
from dataclasses import replace
from typing import Any, Generic, TypeVar

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Int

from jaxgen.distributions.noise import Noise
from jaxgen.linalg import blocks
from jaxgen.linalg.arrays import Data, gather_rows, take, take_or_zero
from jaxgen.model.joint import Design
from jaxgen.model.terms import Effects, RandomTerm
from jaxgen.model.working_likelihood import LogVarianceLikelihood, WorkingLikelihood
from jaxgen.moves.collecting import Collector
from jaxgen.moves.move import Move, State, gaussian_step, with_standard_prior

Likelihood = TypeVar("Likelihood", WorkingLikelihood, LogVarianceLikelihood)


class Step(eqx.Module, Generic[Likelihood]):
    """A transition of one term's effects, given the likelihood of its cells."""

    @abc.abstractmethod
    def __call__(self, noise: Noise, term: RandomTerm, effects: Effects, working_likelihood: Likelihood) -> Effects: ...


class DrawIndependent(Step[WorkingLikelihood]):
    """Draw all levels of an independent term at once."""

    def __call__(
        self, noise: Noise, term: RandomTerm, effects: Effects, working_likelihood: WorkingLikelihood
    ) -> Effects:
        (loading,), z = term.loadings(effects.root), effects.standardised
        step = gaussian_step(noise.normal(z.shape), with_standard_prior(working_likelihood.about(loading), z))
        return Effects(z + step, effects.root)


class Within(Step[Any]):
    """Take a step of a restricted term in just those directions of z that leave its other components as they are."""

    step: Step

    def __call__(self, noise: Noise, term: RandomTerm, effects: Effects, working_likelihood: Any) -> Effects:
        (z, root), own = effects, np.flatnonzero(np.array(term.features) >= 0)
        directions = blocks.inverse_root(root)[:, own].T
        axes = blocks.solve_lower(blocks.cholesky(blocks.square(directions)), directions)
        before = blocks.times(axes, z)
        after = self.step(noise, term, Effects(before, blocks.product(root, axes.T)), working_likelihood).standardised
        return Effects(z + blocks.times(axes.T, after - before), root)


class AbsorbedPermanentEnvironment(eqx.Module):
    """An independent term with one level for each cell of another, like the permanent environment of an animal.

    The two are confounded, so the twin is integrated out of the other's steps and then follows its conditional mean.
    """

    term: int = eqx.field(static=True)
    features: tuple[int, ...] = eqx.field(static=True)  # of each component, among the other term's
    level_of_cell: Int[Data, " cell"]
    cell_of_level: Int[Data, " level"]  # −1 for an animal without the other term's breed


class DrawTerm(Move):
    """Take some `rounds` of `steps` on one random term, or on the `part` of it that acts on means."""

    term: int = eqx.field(static=True)
    steps: tuple[Step, ...]
    rounds: int = eqx.field(static=True)
    part: RandomTerm | None
    permanent: AbsorbedPermanentEnvironment | None
    collect: Collector

    def apply(self, noise: Noise, state: State, design: Design) -> State:
        term, position = self.part or design.random[self.term], state.position
        term = term.at(position.term_parameters.get(self.term))
        term = replace(term, dependents=design.dependents(self.term, position))
        working_likelihood = self.collect(term.grouping, state, design)
        if permanent := self.permanent:
            z, root = position.random[permanent.term]
            loading = gather_rows(root, permanent.features, len(working_likelihood.score))
            working_likelihood = working_likelihood.integrating(loading, take(z, permanent.level_of_cell))

        effects, change = _take_steps(self, noise, term, position.random[self.term], working_likelihood)
        position = position.with_effects(self.term, effects)

        if permanent:
            follow = -blocks.times(loading.T, blocks.times(working_likelihood.weights, change))
            position = position.with_effects(
                permanent.term, Effects(z + take_or_zero(follow, permanent.cell_of_level), root)
            )
            change += blocks.times(loading, follow)
        return State(position, state.residual - term.grouping.to_rows(change, len(state.residual)))


class DrawLogVarianceTerm(Move):
    """The same for a term, or the `part` of one, that acts on log variances."""

    term: int = eqx.field(static=True)
    steps: tuple[Step, ...]
    rounds: int = eqx.field(static=True)
    part: RandomTerm | None

    def apply(self, noise: Noise, state: State, design: Design) -> State:
        term = self.part or design.random[self.term]
        term = term.at(state.position.term_parameters.get(self.term))
        spread = jax.tree.map(
            term.grouping.total, design.log_variance_likelihood(state.errors, term.grouping.predictors)
        )
        effects, change = _take_steps(self, noise, term, state.position.random[self.term], spread)
        residual = state.residual - term.grouping.to_rows(change, len(state.residual))
        return State(state.position.with_effects(self.term, effects), residual)


def _take_steps(
    move: DrawTerm | DrawLogVarianceTerm,
    noise: Noise,
    term: RandomTerm,
    effects: Effects,
    working_likelihood: Likelihood,
) -> tuple[Effects, Array]:
    """The new effects, and the change in the cells' values."""
    before = term.cell_values(effects)

    def take_round(noise: Noise, carry: tuple[Effects, Array, Likelihood]) -> tuple[Effects, Array, Likelihood]:
        effects, change, current = carry
        for step in move.steps:
            effects = step(noise, term, effects, current)
            change = term.cell_values(effects) - before
            current = working_likelihood.after(change)
        return effects, change, current

    return noise.repeat(move.rounds, take_round, (effects, before, working_likelihood))[:2]
