"""The move of a random term: its effects and their covariance matrix, on one collection of the evidence."""

from __future__ import annotations

import abc

import equinox as eqx
from jaxtyping import Array, Int

from jaxgen.model import blocks
from jaxgen.model.arrays import Data, gather_rows, take
from jaxgen.model.evidence import Evidence
from jaxgen.model.joint import Design
from jaxgen.model.terms import Effects, RandomTerm
from jaxgen.sampler.move import Move, State, gaussian_step, with_standard_prior
from jaxgen.sampler.noise import Noise


class Step(eqx.Module):
    """A transition of one term's effects, given the evidence of its cells."""

    @abc.abstractmethod
    def __call__(self, noise: Noise, term: RandomTerm, effects: Effects, evidence: Evidence) -> Effects: ...


class DrawIndependent(Step):
    """Draw all levels of an independent term at once."""

    def __call__(self, noise: Noise, term: RandomTerm, effects: Effects, evidence: Evidence) -> Effects:
        (loading,), z = term.loadings(effects.root), effects.standardised
        step = gaussian_step(noise.normal(z.shape), with_standard_prior(evidence.about(loading), z))
        return Effects(z + step, effects.root)


class Twin(eqx.Module):
    """An independent term with one level for each cell of another, like the permanent environment of an animal.

    The two are confounded, so the twin is integrated out of the other's steps and then follows its conditional mean.
    """

    term: int = eqx.field(static=True)
    features: tuple[int, ...] = eqx.field(static=True)  # of each component, among the other term's
    level_of_cell: Int[Data, " cell"]
    cell_of_level: Int[Data, " level"]


class DrawTerm(Move):
    """Take `steps` in turn on one random term."""

    term: int = eqx.field(static=True)
    steps: tuple[Step, ...]
    twin: Twin | None = None

    def apply(self, noise: Noise, state: State, design: Design) -> State:
        term, position = design.random[self.term], state.position
        evidence = term.grouping.collect(state.evidence(design))
        if twin := self.twin:
            z, root = position.random[twin.term]
            loading = gather_rows(root, twin.features, len(evidence.gradient))
            evidence = evidence.integrating(loading, take(z, twin.level_of_cell))

        effects, change = self._take_steps(noise, term, position.random[self.term], evidence)
        position = position.with_effects(self.term, effects)

        if twin:
            follow = -blocks.times(loading.T, blocks.times(evidence.precision, change))
            position = position.with_effects(twin.term, Effects(z + take(follow, twin.cell_of_level), root))
            change += blocks.times(loading, follow)
        return State(position, state.residual - term.grouping.spread(change, len(state.residual)))

    def _take_steps(
        self, noise: Noise, term: RandomTerm, effects: Effects, evidence: Evidence
    ) -> tuple[Effects, Array]:
        """The new effects, and the change in the cells' fitted values."""
        before, current = term.cell_values(effects), evidence
        for step in self.steps:
            effects = step(noise, term, effects, current)
            change = term.cell_values(effects) - before
            current = evidence.after(change)
        return effects, change
