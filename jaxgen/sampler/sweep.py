"""The draw of related effects: parents tile by tile, with the animals that have no offspring integrated out."""

from __future__ import annotations

from typing import Self

import numpy as np

from jaxgen.hardware import unfused
from jaxgen.model import blocks
from jaxgen.model.arrays import add_at
from jaxgen.model.evidence import Evidence
from jaxgen.model.structures import Inheritance
from jaxgen.model.terms import Effects, RandomTerm
from jaxgen.sampler.gauss_seidel import GaussSeidel
from jaxgen.sampler.move import gaussian_step, with_standard_prior
from jaxgen.sampler.noise import Noise
from jaxgen.sampler.random_terms import Step
from jaxgen.sampler.tiles import Leaves, Tiling

_FEWEST_LEAVES = 0.05  # of the cells: integrating out fewer is not worth a pass over them all


class Sweep(Step[Evidence]):
    """Overrelax each leaf's Mendelian deviation, then each other animal while the leaves follow their means."""

    leaves: Leaves | None
    others: GaussSeidel

    @classmethod
    def plan(cls, term: RandomTerm) -> Self:
        structure = term.structure
        leaves = _find_leaves(np.array(term.levels), structure) if isinstance(structure, Inheritance) else None
        return cls(leaves, GaussSeidel.plan(Tiling.plan(term, leaves), term.grouping.size))

    def __call__(self, noise: Noise, term: RandomTerm, effects: Effects, evidence: Evidence) -> Effects:
        z, root = effects
        loadings = term.loadings(root)
        if self.leaves is None:
            return Effects(self.others.drawn(noise, z, evidence, loadings), root)

        leaves, link = self.leaves.inheritance, self.leaves.link
        loading = loadings[link][..., None] * leaves.deviation
        before, expected = term.linked(z), leaves.expected(z)
        mendelian = (before[link] - expected) / (leaves.deviation + (leaves.deviation == 0))
        reduced = unfused(evidence.integrating(loading, mendelian))
        conditional = with_standard_prior(evidence.about(loading), mendelian)
        mendelian_step = gaussian_step(noise.normal(mendelian.shape), conditional)

        z = self.others.drawn(noise, z, reduced, loadings)
        inherited = leaves.expected(z) - expected
        change = blocks.times(loadings[link], inherited)
        for of_link, new, old in zip(loadings, term.linked(z), before, strict=True):
            change += blocks.times(of_link, new - old)
        mendelian_step -= blocks.times(blocks.transposed(loading), blocks.times(reduced.precision, change))
        return Effects(add_at(z, term.levels[link], inherited + leaves.deviation * mendelian_step), root)


def _find_leaves(levels: np.ndarray, inheritance: Inheritance) -> Leaves | None:
    """Leaves are taken from the link that has most of them, so that no two share a cell."""
    uses = np.bincount(
        np.concatenate([levels.ravel(), inheritance.parents.ravel()]) + 1, minlength=inheritance.size + 1
    )
    alone = (uses[levels + 1] == 1) & (levels >= 0)
    link = int(alone.sum(axis=1).argmax())
    level, is_leaf = levels[link], alone[link]
    if is_leaf.mean() < _FEWEST_LEAVES:
        return None
    own = Inheritance(
        np.where(is_leaf, inheritance.parents[:, level], -1),
        inheritance.shares[:, level] * is_leaf,
        inheritance.deviation[level] * is_leaf,
    )
    return Leaves(own, link)
