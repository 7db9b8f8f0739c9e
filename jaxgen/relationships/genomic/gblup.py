"""GBLUP: genotypes without a pedigree. The animals are those of the genotype files."""

from __future__ import annotations

import numpy as np
import pandas as pd

from jaxgen.io.genotypes.checks.quality import check_genotypes
from jaxgen.io.genotypes.reading import read_genotypes
from jaxgen.io.tables.levels import ListedLevels
from jaxgen.io.text.labels import as_labels
from jaxgen.io.text.numbering import indices_among
from jaxgen.records.links import links_among
from jaxgen.relationships.genomic.relationship import GenomicRelationship
from jaxgen.relationships.interface import Related
from jaxgen.relationships.pedigree.inheritance import Inheritance
from jaxgen.relationships.request import Animals, Cells, Request
from jaxgen.spec.model import GENETIC


class GenomicBlup(GenomicRelationship):
    """An animal whose genotype is dropped in quality control stays, and is related to no other."""

    @classmethod
    def applies_to(cls, request: Request) -> bool:
        return request.matrix == GENETIC and bool(request.model.genotypes) and request.model.pedigree is None

    @classmethod
    def build(cls, request: Request) -> list[Related]:
        model = request.model
        assert model.genotypes is not None
        checked = check_genotypes(read_genotypes(model.genotypes), model.genomic, pedigree=None)
        genotypes = checked.genotypes
        ids = as_labels(pd.unique(np.concatenate([column.labels for column in genotypes.id_columns])))
        animals = ListedLevels(genotypes.name, ids, how_to_add="give a 'pedigree', so that it needs no genotype")
        by_link = links_among(model.trait, request.records, animals)
        cells = Cells.of([by_link[link] for link in request.links])

        relationship = cls(
            request, cells, Inheritance.of_founders(len(ids)), checked, indices_among(genotypes.ids, ids)
        )
        relationship.labels = ids
        return [Related(relationship, cells, Animals(None, by_link))]

    def variances(self) -> np.ndarray:
        variances = np.ones(self.size)
        variances[self.precision.genotyped] = self._update.genomic_diagonal()
        return variances
