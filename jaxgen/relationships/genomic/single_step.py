"""Single-step: genotypes for some of a pedigree's animals, which also inform the relationships of the others."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from jaxgen.io.genotypes.checks.quality import CheckedGenotypes, check_genotypes
from jaxgen.io.genotypes.reading import read_genotypes
from jaxgen.io.text.numbering import indices_among
from jaxgen.relationships.genomic.relationship import GenomicRelationship
from jaxgen.relationships.interface import Related
from jaxgen.relationships.pedigree.relationship import PedigreeRelationship
from jaxgen.relationships.request import Cells, Request
from jaxgen.spec.model import GENETIC


class SingleStep(GenomicRelationship):
    """Genotyped animals are never pruned. Given the held animals, the pruned ones then follow the pedigree alone."""

    def __init__(
        self, request: Request, cells: Cells, pedigree: PedigreeRelationship, checked: CheckedGenotypes
    ) -> None:
        self._pedigree = pedigree
        self.labels = pedigree.labels
        self.completion = pedigree.completion
        level_of_animal = np.full(pedigree.size, -1)
        level_of_animal[pedigree.held] = np.arange(len(pedigree.held))
        genotyped = level_of_animal[indices_among(checked.genotypes.ids, pedigree.labels)]
        super().__init__(request, cells, pedigree.precision, checked, genotyped)

    @classmethod
    def applies_to(cls, request: Request) -> bool:
        return request.matrix == GENETIC and bool(request.model.genotypes) and request.model.pedigree is not None

    @classmethod
    def build(cls, request: Request) -> list[Related]:
        model = request.model
        population = request.animals.population
        assert population is not None and model.genotypes is not None
        checked = check_genotypes(read_genotypes(model.genotypes), model.genomic, population.pedigree)
        genotyped_animals = indices_among(checked.genotypes.ids, population.pedigree.ids)
        ((pedigree, cells),) = PedigreeRelationship.by_source(request, also_kept=genotyped_animals)
        return [Related(cls(request, cells, pedigree, checked), cells)]

    @cached_property
    def _diagonal(self) -> np.ndarray:
        genotyped_animals = self.held[self.precision.genotyped]
        return self._pedigree.variances() + self._update.diagonal(self._pedigree.unpruned(), genotyped_animals)

    def variances(self) -> np.ndarray:
        return self._diagonal

    def inbreeding(self) -> np.ndarray:
        return self._pedigree.inbreeding()

    def generations(self) -> np.ndarray:
        return self._pedigree.generations()
