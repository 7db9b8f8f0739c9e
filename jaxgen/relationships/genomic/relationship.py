"""What GBLUP and single-step share: G takes the place of a pedigree's relationships among the genotyped animals."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import equinox as eqx
import numpy as np
import pandas as pd

from jaxgen.errors import InputError
from jaxgen.io.genotypes.checks.quality import CheckedGenotypes, describe
from jaxgen.model.terms import RandomTerm
from jaxgen.model.working_likelihood import LogVarianceLikelihood, WorkingLikelihood
from jaxgen.moves.terms.log_variances import MetropolisByTile
from jaxgen.moves.terms.related import GibbsByTile
from jaxgen.moves.terms.steps import Step
from jaxgen.relationships.genomic.block import DrawGenotyped, SweepThenGenotyped
from jaxgen.relationships.genomic.matrix import blended, marker_relationships, tuned
from jaxgen.relationships.genomic.precision import SingleStepPrecision
from jaxgen.relationships.genomic.update import GenomicUpdate, GenotypedColumns, pedigree_block
from jaxgen.relationships.interface import Relationship, Restriction
from jaxgen.relationships.pedigree.inheritance import Inheritance
from jaxgen.relationships.pedigree.non_parents import SweepOverParents
from jaxgen.relationships.request import Cells, Request

MAX_GENOTYPED = 6_000

# Effects on log variances move one animal at a time, which G allows only if part of each effect is free of the markers.
_LEAST_POLYGENIC_FOR_VARIANCES = 0.01
_PERMANENT_OVER_RESIDUAL = 0.4  # a typical ratio of these variances, which affects only the speed of mixing


class GenomicRelationship(Relationship):
    """H, from the `pedigree` of the held levels and the `checked` genotypes of the levels that are `genotyped`."""

    precision: SingleStepPrecision

    def __init__(
        self, request: Request, cells: Cells, pedigree: Inheritance, checked: CheckedGenotypes, genotyped: np.ndarray
    ) -> None:
        if len(genotyped) > MAX_GENOTYPED:
            raise InputError(
                f"{checked.genotypes.name} has {len(genotyped):,} genotyped animals, and jaxgen takes "
                f"{MAX_GENOTYPED:,}. Keep those that matter most, such as the sires and the candidates."
            )
        self._checked = checked
        self._polygenic = request.model.polygenic
        self._is_tuned = request.model.is_tuned
        self._information_by_cell = _information_by_cell(request, cells)

        among_genotyped = pedigree_block(pedigree, genotyped)
        genomic = marker_relationships(checked.genotypes)
        if self._is_tuned:
            genomic = tuned(genomic, among_genotyped)
        self._update = GenomicUpdate(blended(genomic, among_genotyped, self._polygenic), among_genotyped)
        self.precision = SingleStepPrecision.of(pedigree, genotyped, self._update.correction())

    @cached_property
    def _relatives(self) -> GenotypedColumns:
        return GenotypedColumns(self.precision.pedigree, self.precision.genotyped)

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        mendelian = rng.standard_normal((self.precision.size, count))
        by_pedigree = self._relatives.products.from_mendelian_deviations(mendelian).T
        return self._update.redrawn(by_pedigree, self._relatives, rng)

    def restricted_to(self, levels: np.ndarray) -> Restriction:
        pedigree = self.precision.pedigree
        genotyped = np.asarray(self.precision.genotyped)
        needed = pedigree.with_ancestors(np.append(levels, genotyped))
        relatives = GenotypedColumns(pedigree.among(needed), np.searchsorted(needed, genotyped))
        return Restriction(np.searchsorted(needed, levels), len(needed), self._update.products(relatives))

    def fingerprint(self) -> dict[str, list[Any]]:
        genotypes = self._checked.genotypes
        return {"the genotypes": [genotypes.ids, genotypes.packed]}

    def plan_draw(self, term: RandomTerm) -> Step[WorkingLikelihood]:
        pedigree = self.precision.pedigree
        genotyped = self.precision.genotyped
        draw_genotyped = DrawGenotyped.plan(term, self.precision, self._information_by_cell)
        if len(genotyped) == pedigree.size:
            return draw_genotyped
        by_pedigree = eqx.tree_at(lambda term: term.precision, term, pedigree)
        sweep = SweepOverParents.plan(by_pedigree, pedigree, genotyped) or GibbsByTile.plan(by_pedigree, genotyped)
        return SweepThenGenotyped(sweep, draw_genotyped)

    def plan_log_variance_draw(self, term: RandomTerm) -> Step[LogVarianceLikelihood]:
        if self._polygenic < _LEAST_POLYGENIC_FOR_VARIANCES:
            raise InputError(
                f"Genetic effects in 'variance' need 'polygenic' to be at least {_LEAST_POLYGENIC_FOR_VARIANCES}. "
                "Set polygenic = 0.05 under [genomic]."
            )
        return MetropolisByTile.plan(term)

    def describe(self) -> Iterator[str]:
        yield from describe(self._checked)
        tuning = "tuned to the pedigree's relationships" if self._is_tuned else "not tuned"
        yield f"G is {tuning}, and leaves {self._polygenic:g} of the genetic variance to a polygenic part"

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"genotype_checks": self._checked.findings}


def _information_by_cell(request: Request, cells: Cells) -> np.ndarray:
    """Roughly how much each cell's records say about its animals. With a permanent environment, more add less."""
    records = request.records
    weights = records.count * records.weight.max(axis=0)
    information = np.bincount(cells.of_row + 1, weights, cells.levels.shape[1] + 1)[1:]
    animal_columns = {term.group for term in request.terms if term.role == "animal"}
    has_permanent_environment = any(
        not term.is_genetic and term.group in animal_columns for term in request.model.random_terms
    )
    if has_permanent_environment:
        return information / (1 + _PERMANENT_OVER_RESIDUAL * information / weights[weights > 0].mean())
    return information
