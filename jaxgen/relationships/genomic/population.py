"""The animals of a genomic model: which of them are genotyped, and how a pedigree relates them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from jaxgen.io.genotypes.checks.quality import CheckedGenotypes, check_genotypes
from jaxgen.io.genotypes.genotypes import Genotypes
from jaxgen.io.genotypes.reading import read_genotypes
from jaxgen.io.pedigree.metafounders import Metafounders, read_metafounder_groups, with_given_gamma
from jaxgen.io.pedigree.pedigree import Pedigree
from jaxgen.io.text.numbering import indices_among
from jaxgen.linalg.ordering import sums_by_code
from jaxgen.relationships.dense.records import SeparableRecords
from jaxgen.relationships.genomic.coding import MarkerCoding, PedigreeMeans
from jaxgen.relationships.genomic.metafounders import single_step_times, with_estimated_gamma
from jaxgen.relationships.pedigree.inheritance import Inheritance
from jaxgen.relationships.pedigree.metafounders import MetafounderRelationship
from jaxgen.relationships.pedigree.products import PedigreeProducts
from jaxgen.relationships.pedigree.relationship import PedigreeRelationship
from jaxgen.relationships.request import Animals, Cells, Request
from jaxgen.spec.groups import Groups


@dataclass(frozen=True)
class GenotypedPopulation:
    """`inheritance` relates the animals that a chain holds. The `checked` genotypes are those of the `genotyped` ones.

    Without a `pedigree`, the `animals` are those of the genotype files, and all are founders. One whose genotype is
    dropped in quality control stays, and is related to no other.
    """

    request: Request
    checked: CheckedGenotypes
    labels: pd.Index
    inheritance: Inheritance
    genotyped: np.ndarray
    cells: Cells
    pedigree: PedigreeRelationship | None = None
    animals: Animals | None = None
    metafounders: Metafounders | None = None

    @classmethod
    def read(cls, request: Request) -> Self:
        return cls._without_pedigree(request) if request.model.pedigree is None else cls._with_pedigree(request)

    @classmethod
    def _without_pedigree(cls, request: Request) -> Self:
        model = request.model
        assert model.genotypes is not None
        checked = check_genotypes(read_genotypes(model.genotypes), model.genomic, pedigree=None)
        listed = checked.genotypes.animals_in_files()
        animals = Animals.among(listed, model, request.records, population=None)
        founders = Inheritance.of_founders(len(listed))
        genotyped = indices_among(checked.genotypes.ids, listed.ids)
        return cls(request, checked, listed.ids, founders, genotyped, animals.cells(request), animals=animals)

    @classmethod
    def _with_pedigree(cls, request: Request) -> Self:
        """Genotyped animals are never pruned. Given the held animals, the pruned ones follow the pedigree alone."""
        model = request.model
        population = request.animals.population
        assert population is not None and model.genotypes is not None
        checked = check_genotypes(read_genotypes(model.genotypes), model.genomic, population.pedigree)
        genotyped_animals = indices_among(checked.genotypes.ids, population.pedigree.ids)
        pedigree: PedigreeRelationship
        metafounders = None
        if model.groups is None:
            ((pedigree, cells),) = PedigreeRelationship.by_source(request, also_kept=genotyped_animals)
        else:
            metafounders = _metafounders(population.pedigree, model.groups, checked.genotypes, genotyped_animals)
            pedigree, cells = MetafounderRelationship.of(request, metafounders, also_kept=genotyped_animals)
        level_of_animal = np.full(pedigree.size, -1)
        level_of_animal[pedigree.held] = np.arange(len(pedigree.held))
        genotyped = level_of_animal[genotyped_animals]
        return cls(
            request, checked, pedigree.labels, pedigree.precision, genotyped, cells, pedigree, None, metafounders
        )

    def coding(self, polygenic: float) -> MarkerCoding:
        if self.metafounders is not None:
            return MarkerCoding.about_half(self.checked.genotypes, polygenic, self.metafounders.founder_variance)
        tuned_to = self.pedigree_means() if self.request.model.is_tuned else None
        return MarkerCoding.of(self.checked.genotypes, polygenic, tuned_to)

    def pedigree_means(self) -> PedigreeMeans:
        ancestors = self.inheritance.with_ancestors(self.genotyped)
        average = np.isin(ancestors, self.genotyped)[None] / len(self.genotyped)
        overall = PedigreeProducts(self.inheritance.among(ancestors)).between(average, average).item()
        return PedigreeMeans(overall, self.pedigree_variances()[self.reported_genotyped].mean())

    @property
    def reported_genotyped(self) -> np.ndarray:
        """The genotyped animals' places among all animals, pruned or not."""
        return self.genotyped if self.pedigree is None else self.pedigree.held[self.genotyped]

    def pedigree_variances(self) -> np.ndarray:
        """The diagonal of A, for all animals."""
        return np.ones(len(self.labels)) if self.pedigree is None else self.pedigree.variances()

    def covariances_with_groups(self, coding: MarkerCoding, weights: np.ndarray) -> np.ndarray:
        """H times these weights on the metafounders, for all animals."""
        assert self.pedigree is not None
        vector = np.pad(weights, (self.pedigree.size - len(weights), 0))
        unpruned = self.pedigree.unpruned()
        return single_step_times(unpruned, self.reported_genotyped, self.checked.genotypes, coding, vector)

    def information_by_genotyped(self) -> np.ndarray:
        """Roughly how much their records say about the genotyped animals."""
        by_cell = self.request.information_by_cell(self.cells)
        by_link = [sums_by_code(levels, by_cell, self.inheritance.size) for levels in self.cells.levels]
        return np.sum(by_link, axis=0)[self.genotyped]

    def separable_records(self, animals: np.ndarray) -> SeparableRecords:
        """What the records say about these held animals."""
        place = np.full(self.inheritance.size + 1, -1)
        place[animals] = np.arange(len(animals))
        places = [place[levels] for levels in self.cells.levels]
        return SeparableRecords.plan(places, len(animals), self.request.information_by_cell(self.cells))


def _metafounders(pedigree: Pedigree, keys: Groups, genotypes: Genotypes, genotyped: np.ndarray) -> Metafounders:
    groups = read_metafounder_groups(pedigree, keys)
    if keys.gamma is None:
        return with_estimated_gamma(pedigree, groups, genotypes, genotyped)
    return with_given_gamma(groups, keys)
