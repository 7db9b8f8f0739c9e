"""The genomic relationship with G held whole, which is the fastest form for some thousands of genotyped animals."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from jaxgen.model.terms import RandomTerm
from jaxgen.model.working_likelihood import WorkingLikelihood
from jaxgen.moves.terms.steps import Step
from jaxgen.relationships.dense.collapsed import DrawCollapsed
from jaxgen.relationships.dense.levels import DenseLevels
from jaxgen.relationships.genomic.block import DrawGenotyped, SweepThenGenotyped
from jaxgen.relationships.genomic.effects import IntegratedMarkerEffects
from jaxgen.relationships.genomic.log_variances import DrawGenomicLogVariances
from jaxgen.relationships.genomic.other_animals import plan_other_animals
from jaxgen.relationships.genomic.population import GenotypedPopulation
from jaxgen.relationships.genomic.precision import SingleStepPrecision
from jaxgen.relationships.genomic.relationship import GenomicRelationship
from jaxgen.relationships.genomic.update import GenomicUpdate, GenotypedColumns, pedigree_block
from jaxgen.relationships.interface import Restriction

_LEAST_POLYGENIC = 1e-6  # G alone is singular, since its markers are centred. This much of A₂₂ gives it an inverse.


class DenseGenomic(GenomicRelationship):
    """The levels are the animals, and the markers' effects are integrated out."""

    precision: SingleStepPrecision

    def __init__(self, population: GenotypedPopulation) -> None:
        super().__init__(population, population.coding(max(population.request.model.polygenic, _LEAST_POLYGENIC)))
        among_genotyped = pedigree_block(population.inheritance, population.genotyped)
        self._update = GenomicUpdate(self.coding.matrix(self.genotypes, among_genotyped), among_genotyped)
        self.precision = SingleStepPrecision.of(population.inheritance, population.genotyped, self._update.correction())
        if population.pedigree is not None:
            self.completion = population.pedigree.completion

    @cached_property
    def _relatives(self) -> GenotypedColumns:
        return GenotypedColumns(self.precision.pedigree, self.precision.genotyped)

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        mendelian = rng.standard_normal((self.precision.size, count))
        by_pedigree = self._relatives.products.from_mendelian_deviations(mendelian).T
        return self._update.redrawn(by_pedigree, self._relatives, rng)

    def restricted_to(self, levels: np.ndarray) -> Restriction:
        needed, relatives = GenotypedColumns.among_ancestors(self.precision.pedigree, self.precision.genotyped, levels)
        return Restriction(np.searchsorted(needed, levels), len(needed), self._update.products(relatives))

    @cached_property
    def _diagonal(self) -> np.ndarray:
        population = self.population
        variances = population.pedigree_variances()
        if population.pedigree is not None:
            return variances + self._update.diagonal(population.pedigree.unpruned(), population.reported_genotyped)
        variances[population.genotyped] = self._update.genomic_diagonal()
        return variances

    @property
    def is_dense(self) -> bool:
        return self.population.pedigree is None

    def variances(self) -> np.ndarray:
        return self._diagonal

    def inbreeding(self) -> np.ndarray:
        pedigree = self.population.pedigree
        return super().inbreeding() if pedigree is None else pedigree.inbreeding()

    def group_profiles(self, most: int) -> np.ndarray:
        pedigree = self.population.pedigree
        return super().group_profiles(most) if pedigree is None else pedigree.group_profiles(most)

    def generations(self) -> np.ndarray | None:
        pedigree = self.population.pedigree
        return None if pedigree is None else pedigree.generations()

    def marker_effects(self) -> IntegratedMarkerEffects:
        return IntegratedMarkerEffects(self, self._update)

    @cached_property
    def _draw_genotyped(self) -> DrawGenotyped:
        return DrawGenotyped.plan(self.population, self.precision)

    def plan_draw(self, term: RandomTerm) -> Step[WorkingLikelihood]:
        draw_others = plan_other_animals(term, self.precision.pedigree, self.precision.genotyped)
        return self._draw_genotyped if draw_others is None else SweepThenGenotyped(draw_others, self._draw_genotyped)

    def plan_draw_with_covariance(self, term: RandomTerm) -> Step[WorkingLikelihood] | None:
        if self.is_dense:
            return self._collapsed_draw()
        others = plan_other_animals(term, self.precision.pedigree, self.precision.genotyped)
        return None if others is None else SweepThenGenotyped(others, self._draw_genotyped, draws_covariance=True)

    def _collapsed_draw(self) -> DrawCollapsed:
        """Animals whose genotypes were dropped are unrelated, and are in the basis too."""
        precision_root = np.eye(self.precision.size)
        precision_root[np.ix_(self.precision.genotyped, self.precision.genotyped)] = self.precision.root
        levels = DenseLevels.plan(precision_root, self.population.separable_records(np.arange(self.precision.size)))
        return DrawCollapsed(levels.records, levels.basis)

    def plan_log_variance_draw(self, term: RandomTerm) -> DrawGenomicLogVariances:
        return DrawGenomicLogVariances.plan(term, self.population, self._draw_genotyped)
