"""The draw of a pedigree's effects with its non-parents integrated out, as in the reduced animal model."""

from __future__ import annotations

from typing import Self

import equinox as eqx
import numpy as np
from scipy import sparse

from jaxgen.distributions.noise import Noise
from jaxgen.linalg import blocks
from jaxgen.linalg.arrays import add_at, weighted_sums
from jaxgen.model.terms import Effects, RandomTerm
from jaxgen.model.working_likelihood import WorkingLikelihood
from jaxgen.moves.overrelaxation import gaussian_step, with_standard_prior
from jaxgen.moves.terms.steps import Step
from jaxgen.moves.tiles.gauss_seidel import GaussSeidel
from jaxgen.moves.tiles.tiling import Tiling
from jaxgen.relationships.pedigree.inheritance import Inheritance
from jaxgen.runtime.cores import concurrently
from jaxgen.runtime.hardware import unfused

_FEWEST_NON_PARENTS = 0.05  # of the cells: integrating out fewer is not worth a pass over them all


class SweepOverParents(Step[WorkingLikelihood]):
    """Draw z from its Gaussian full conditional, in two blocks (after Quaas and Pollak 1980).

    First each non-parent's Mendelian deviation is overrelaxed. Then the other animals are, tile by tile, under the
    density that has the non-parents integrated out, while these follow their conditional means.

    A non-parent here has no offspring and one cell, which reaches it through `link`. `non_parents` gives its
    inheritance by cell, with a Mendelian deviation of 0 in every other cell.
    """

    non_parents: Inheritance
    link: int = eqx.field(static=True)
    others: GaussSeidel

    @classmethod
    def plan(cls, term: RandomTerm, inheritance: Inheritance, left_out: np.ndarray | None = None) -> Self | None:
        """None if there are too few non-parents. They are taken from one link, so that no two share a cell.

        Any animals that are `left_out` keep their values.
        """
        levels = np.array(term.levels)
        mentions = np.concatenate([levels.ravel(), inheritance.parents.ravel()])
        times_mentioned = np.bincount(mentions + 1, minlength=inheritance.size + 1)
        is_mentioned_once = (times_mentioned[levels + 1] == 1) & (levels >= 0)
        if left_out is not None:
            is_mentioned_once &= np.isin(levels, left_out, invert=True)
        link = int(is_mentioned_once.sum(axis=1).argmax())
        is_non_parent = is_mentioned_once[link]
        if is_non_parent.mean() < _FEWEST_NON_PARENTS:
            return None

        animal = levels[link]
        non_parents = Inheritance(
            np.where(is_non_parent, inheritance.parents[:, animal], -1),
            inheritance.shares[:, animal] * is_non_parent,
            inheritance.deviation[animal] * is_non_parent,
        )
        is_other = np.ones(inheritance.size, bool)
        is_other[animal[is_non_parent]] = False
        del levels, mentions, times_mentioned, animal  # before the tiling, which needs much memory
        others = np.flatnonzero(is_other).astype(np.int32)
        inverse, incidences = concurrently(
            lambda: inheritance.among(others).as_sparse(),
            lambda: _incidences(term, non_parents, link, others),
        )
        tiling = Tiling.plan(others, inverse, incidences)
        del inverse, incidences
        return cls(non_parents, link, GaussSeidel.plan(tiling, term.grouping.size, left_out))

    def __call__(self, noise: Noise, term: RandomTerm, effects: Effects, likelihood: WorkingLikelihood) -> Effects:
        z, root = effects
        non_parents = self.non_parents
        loadings = term.loadings(root)
        mendelian_loading = loadings[self.link][..., None] * non_parents.deviation
        linked_before = term.linked(z)
        parent_average = non_parents.expected(z)
        mendelian = (linked_before[self.link] - parent_average) / (non_parents.deviation + (non_parents.deviation == 0))

        reduced = unfused(likelihood.integrating(mendelian_loading, mendelian))
        conditional = with_standard_prior(likelihood.projected(mendelian_loading), mendelian)
        mendelian_step = gaussian_step(noise.normal(mendelian.shape), conditional)

        z = self.others.draw(noise, z, reduced, loadings)
        inherited_change = non_parents.expected(z) - parent_average
        cell_change = blocks.times(loadings[self.link], inherited_change)
        for loading, after, before in zip(loadings, term.linked(z), linked_before, strict=True):
            cell_change += blocks.times(loading, after - before)
        mendelian_step -= blocks.times(blocks.transposed(mendelian_loading), blocks.times(reduced.weights, cell_change))

        change = inherited_change + non_parents.deviation * mendelian_step
        return Effects(add_at(z, term.levels[self.link], change), root)


def _incidences(term: RandomTerm, non_parents: Inheritance, link: int, others: np.ndarray) -> list[sparse.csr_array]:
    """For each link, each cell's share of each of the other animals. A non-parent's parents stand in for it."""
    place = np.full(term.precision.size + 1, -1, np.int32)
    place[others] = np.arange(len(others))
    incidences = []
    for each_link, animal in enumerate(term.levels):
        places = [place[animal]]
        shares = [places[0] >= 0]
        if each_link == link:
            places += list(place[non_parents.parents])
            shares += list(non_parents.shares)
        incidence = weighted_sums(places, shares, len(others))
        incidence.sum_duplicates()  # a selfed animal's parent has one edge
        incidences.append(incidence)
    return incidences
