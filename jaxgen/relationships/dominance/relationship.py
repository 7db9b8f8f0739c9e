"""The dominance relationship matrix D, and the choice of its form."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from jaxgen.errors import InputError
from jaxgen.io.genotypes.checks.quality import check_genotypes
from jaxgen.io.genotypes.genotypes import Genotypes
from jaxgen.io.genotypes.reading import read_genotypes
from jaxgen.io.pedigree.pedigree import UNKNOWN, Pedigree
from jaxgen.io.tables.levels import ListedLevels
from jaxgen.io.text.numbering import indices_among
from jaxgen.linalg.ordering import renumbered
from jaxgen.model.terms import RandomTerm
from jaxgen.model.working_likelihood import LogVarianceLikelihood, WorkingLikelihood
from jaxgen.moves.terms.steps import Step
from jaxgen.moves.tiles.gauss_seidel import GaussSeidel
from jaxgen.moves.tiles.tiling import Tiling
from jaxgen.records.links import require_animals
from jaxgen.records.lookup import look_up
from jaxgen.relationships.dense.levels import DenseLevels
from jaxgen.relationships.dense.records import SeparableRecords
from jaxgen.relationships.dense.relationship import DenseRelationship, WhitenedRelationship
from jaxgen.relationships.dense.whitening import DenseWhitening, WhitenedPrecision
from jaxgen.relationships.dominance.families import (
    OUTBRED_VARIANCE,
    Families,
    Subclasses,
    family_covariances,
    recurrent_families,
)
from jaxgen.relationships.dominance.markers import marker_dominance, single_step
from jaxgen.relationships.dominance.precision import WithinFamilies
from jaxgen.relationships.dominance.steps import DrawFamiliesThenAnimals
from jaxgen.relationships.interface import Related, RelationshipBuilder
from jaxgen.relationships.request import Cells, Request
from jaxgen.spec.formula import INDEPENDENT
from jaxgen.spec.trait import LOGVAR

MOST_DENSE_FAMILIES = 3_000
MOST_ANIMALS_WITH_MARKERS = 6_000

_LEAST_POLYGENIC = 1e-6  # gives an inverse to the markers' matrix of clones, or of more animals than markers
_FEWEST_WITH_FULL_SIBS = 0.1  # of the recorded animals


class DominanceChoice(RelationshipBuilder):
    @classmethod
    def applies_to(cls, request: Request) -> bool:
        return request.terms[0].role == "dominance"

    @classmethod
    def build(cls, request: Request) -> list[Related]:
        pedigree = _pedigree(request)
        model = request.model
        if not model.genotypes:
            assert pedigree is not None
            relationship: Dominance = PedigreeDominance(request, pedigree)
        else:
            checked = check_genotypes(read_genotypes(model.genotypes), model.genomic, pedigree)
            relationship = MarkerDominance(request, pedigree, checked.genotypes)
        return [Related(relationship, relationship.cells)]


def _pedigree(request: Request) -> Pedigree | None:
    """The model's, if it has one. A model in which D cannot be made is refused."""
    model = request.model
    population = request.animals.population
    if any(component.part == LOGVAR for component in request.components):
        raise InputError("dominance() cannot act on a residual variance. Write (1 | id) in 'variance'.")
    if len({term.group for term in request.terms}) > 1:
        raise InputError("All dominance() terms share one matrix, so they must name the same column of animals.")
    if model.has_genetic_matrix or not (population or model.genotypes):
        raise InputError(
            "dominance() needs a pedigree or genotypes, and no matrix under [covariance.genetic]. Or else give its own "
            "matrix, as 'relationships' or 'inverse' under [covariance.dominance]."
        )
    if population and population.pedigree.second_role != "dam":
        raise InputError(f"dominance() needs dams, and {population.pedigree.name} has grandsires. Remove the term.")
    return population.pedigree if population else None


class Dominance(WhitenedRelationship):
    """What the forms share. The recorded animals are the first levels, in the order of the `cells`."""

    def __init__(self, request: Request, among: Pedigree | ListedLevels) -> None:
        self.request = request
        column = request.records.table[request.terms[0].group]
        animal_of_row = np.where(request.rows, look_up(column, request.rows, among), UNKNOWN)
        require_animals(column, request.rows, among)
        cell_of_row, self._recorded = renumbered(animal_of_row)
        self.cells = Cells(cell_of_row, np.arange(len(self._recorded))[None])

    def _with_recorded_first(self, others: np.ndarray) -> np.ndarray:
        return np.append(self._recorded, np.setdiff1d(others, self._recorded))

    def plan_log_variance_draw(self, term: RandomTerm) -> Step[LogVarianceLikelihood]:
        raise AssertionError("`build` refuses effects on log variances")


class PedigreeDominance(Dominance):
    """The animals are those with records and their full sibs. Their families follow, as levels without names."""

    precision: WithinFamilies

    def __init__(self, request: Request, pedigree: Pedigree) -> None:
        super().__init__(request, pedigree)
        numbering = Subclasses(pedigree)
        subclass = numbering.of_animals()
        is_sib = np.isin(subclass, subclass[self._recorded]) & (subclass != UNKNOWN)
        animals = self._with_recorded_first(np.flatnonzero(is_sib))
        self.labels = pedigree.ids[animals]
        subclasses, family = Families.of(subclass[animals])
        self._family_count = len(subclasses)
        if not len(subclasses):
            raise InputError(f"dominance(): {pedigree.name} gives no recorded animal both parents. Remove the term.")

        families: WhitenedPrecision
        if len(subclasses) <= MOST_DENSE_FAMILIES:
            covariances = family_covariances(numbering, subclasses)
            families, self._family_variances = DenseWhitening.of(covariances), covariances.diagonal().copy()
        else:
            families, levels = recurrent_families(numbering, subclasses)
            family = np.append(levels, UNKNOWN).astype(np.int32)[family]
            self._family_variances = np.full(families.size, OUTBRED_VARIANCE)
        self.precision = WithinFamilies(family, np.sqrt(1 - np.append(self._family_variances, 0)[family]), families)
        self._cautions = list(_cautions(request, family[: len(self._recorded)], self.cells.of_row))

    def variances(self) -> np.ndarray:
        return np.append(np.ones(len(self.labels)), self._family_variances)

    def fingerprint(self) -> dict[str, list[Any]]:
        return {}

    def plan_draw(self, term: RandomTerm) -> Step[WorkingLikelihood]:
        precision = self.precision
        families = precision.families
        if isinstance(families, DenseWhitening):
            information = self.request.information_by_cell(self.cells)
            by_animal = np.pad(information, (0, len(self.labels) - len(self._recorded)))
            records = SeparableRecords.plan([precision.family], families.size, by_animal)
            return DrawFamiliesThenAnimals(DenseLevels.plan(families.whitening.T, records))
        tiling = Tiling.plan(np.arange(families.size), families.as_sparse(), [precision.membership()])
        return DrawFamiliesThenAnimals(GaussSeidel.plan(tiling, len(self.labels)))

    def common_profiles(self) -> np.ndarray:
        """All families rise alike, with their animals."""
        return np.append(self.precision.family >= 0, np.ones(self.precision.families.size))[None]

    def describe(self) -> Iterator[str]:
        yield f"dominance from the pedigree: {len(self.labels):,} animals in {self._family_count:,} full-sib families"
        if self._family_count > MOST_DENSE_FAMILIES:
            yield "so many families are related only through their parents and grandparents, and without inbreeding"

    def cautions(self) -> list[str]:
        return self._cautions


def _cautions(request: Request, family_of_cell: np.ndarray, cell_of_row: np.ndarray) -> Iterator[str]:
    """Designs in which only the faint relationships between families tell the dominance variance from another."""
    faint = "Only faint relationships between families then show the dominance variance, so its estimate is unreliable."
    sizes = np.bincount(family_of_cell + 1)
    has_full_sib = (family_of_cell >= 0) & (sizes[family_of_cell + 1] > 1)
    if has_full_sib.mean() < _FEWEST_WITH_FULL_SIBS:
        yield f"{has_full_sib.sum():,} of the {len(has_full_sib):,} recorded animals have a recorded full sib. {faint}"
        return

    rows = np.flatnonzero(np.append(has_full_sib, False)[cell_of_row])
    family = family_of_cell[cell_of_row[rows]]
    for term in dict.fromkeys(term for term in request.model.random_terms if term.role == INDEPENDENT):
        columns = {name: request.records.table[name].codes[rows] for name in term.columns}
        level = pd.DataFrame(columns).groupby(list(columns)).ngroup().to_numpy()
        if len(np.unique([family, level], axis=1).T) == len(np.unique(family)) == level.max() + 1:
            yield f"The levels of (1 | {term.group}) are the full-sib families. {faint}"


class MarkerDominance(Dominance, DenseRelationship):
    """The levels are the animals with records or genotypes, and D is held whole."""

    def __init__(self, request: Request, pedigree: Pedigree | None, genotypes: Genotypes) -> None:
        among: Pedigree | ListedLevels = pedigree or genotypes.animals_in_files()
        super().__init__(request, among)
        self._genotypes = genotypes
        genotyped = indices_among(genotypes.ids, among.ids)
        animals = self._with_recorded_first(genotyped)
        self.labels = among.ids[animals]
        if len(animals) > MOST_ANIMALS_WITH_MARKERS:
            raise InputError(
                f"dominance() takes its matrix from the genotypes, and {len(animals):,} animals have records or "
                f"genotypes; the limit is {MOST_ANIMALS_WITH_MARKERS:,}. Remove the term or 'genotypes', or use fewer."
            )
        by_pedigree = np.eye(len(animals)) if pedigree is None else _by_pedigree(pedigree, animals)
        polygenic = max(request.model.polygenic, _LEAST_POLYGENIC)
        places = indices_among(genotypes.ids, self.labels)
        matrix = single_step(by_pedigree, places, marker_dominance(genotypes), polygenic)
        self._variances = matrix.diagonal().copy()
        self.precision = DenseWhitening.of(matrix)

    def variances(self) -> np.ndarray:
        return self._variances

    def fingerprint(self) -> dict[str, list[Any]]:
        return {"the genotypes": [self._genotypes.ids, self._genotypes.packed]}

    def describe(self) -> Iterator[str]:
        genotyped = len(self._genotypes.ids)
        yield f"dominance from markers: {genotyped:,} genotyped animals, and {self.size - genotyped:,} others"


def _by_pedigree(pedigree: Pedigree, animals: np.ndarray) -> np.ndarray:
    numbering = Subclasses(pedigree)
    subclasses, family = Families.of(numbering.of_animals()[animals])
    matrix = np.pad(family_covariances(numbering, subclasses), (0, 1))[np.ix_(family, family)]
    np.fill_diagonal(matrix, 1)
    return matrix
