"""The draw of related effects: parents tile by tile, with the animals that have no offspring integrated out."""

from __future__ import annotations

from typing import Self

import numpy as np

from jaxgen.distributions.noise import Noise
from jaxgen.linalg import blocks
from jaxgen.linalg.arrays import add_at
from jaxgen.model.terms import Effects, RandomTerm
from jaxgen.model.working_likelihood import WorkingLikelihood
from jaxgen.moves.move import gaussian_step, with_standard_prior
from jaxgen.moves.terms.steps import Step
from jaxgen.moves.tiles.gauss_seidel import GaussSeidel
from jaxgen.moves.tiles.tiling import NonParents, Tiling
from jaxgen.relationships.pedigree.inheritance import Inheritance
from jaxgen.runtime.hardware import unfused

_FEWEST_NON_PARENTS = 0.05  # of the cells: integrating out fewer is not worth a pass over them all


class PedigreeSweep(Step[WorkingLikelihood]):
    """Overrelax each leaf's Mendelian deviation, then each other animal while the leaves follow their means."""

    non_parents: NonParents | None
    others: GaussSeidel

    @classmethod
    def plan(cls, term: RandomTerm) -> Self:
        structure = term.precision
        non_parents = (
            _find_non_parents(np.array(term.levels), structure) if isinstance(structure, Inheritance) else None
        )
        return cls(non_parents, GaussSeidel.plan(Tiling.plan(term, non_parents), term.grouping.size))

    def __call__(
        self, noise: Noise, term: RandomTerm, effects: Effects, working_likelihood: WorkingLikelihood
    ) -> Effects:
        z, root = effects
        loadings = term.loadings(root)
        if self.non_parents is None:
            return Effects(self.others.drawn(noise, z, working_likelihood, loadings), root)

        non_parents, link = self.non_parents.inheritance, self.non_parents.link
        loading = loadings[link][..., None] * non_parents.deviation
        before, expected = term.linked(z), non_parents.expected(z)
        mendelian = (before[link] - expected) / (non_parents.deviation + (non_parents.deviation == 0))
        reduced = unfused(working_likelihood.integrating(loading, mendelian))
        conditional = with_standard_prior(working_likelihood.about(loading), mendelian)
        mendelian_step = gaussian_step(noise.normal(mendelian.shape), conditional)

        z = self.others.drawn(noise, z, reduced, loadings)
        inherited = non_parents.expected(z) - expected
        change = blocks.times(loadings[link], inherited)
        for of_link, new, old in zip(loadings, term.linked(z), before, strict=True):
            change += blocks.times(of_link, new - old)
        mendelian_step -= blocks.times(blocks.transposed(loading), blocks.times(reduced.weights, change))
        return Effects(add_at(z, term.levels[link], inherited + non_parents.deviation * mendelian_step), root)


def _find_non_parents(levels: np.ndarray, inheritance: Inheritance) -> NonParents | None:
    """Leaves are taken from the link that has most of them, so that no two share a cell."""
    uses = np.bincount(
        np.concatenate([levels.ravel(), inheritance.parents.ravel()]) + 1, minlength=inheritance.size + 1
    )
    alone = (uses[levels + 1] == 1) & (levels >= 0)
    link = int(alone.sum(axis=1).argmax())
    level, is_non_parent = levels[link], alone[link]
    if is_non_parent.mean() < _FEWEST_NON_PARENTS:
        return None
    own = Inheritance(
        np.where(is_non_parent, inheritance.parents[:, level], -1),
        inheritance.shares[:, level] * is_non_parent,
        inheritance.deviation[level] * is_non_parent,
    )
    return NonParents(own, link)
