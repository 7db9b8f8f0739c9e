"""Single-step genomic relationships (Aguilar et al. 2010), for a pedigree small enough to hold them densely."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import sparse

from jaxgen.linalg.arrays import Data, add_at, take
from jaxgen.model.precision import Precision
from jaxgen.relationships.interface import Related, Restriction, SparseRelationship
from jaxgen.relationships.pedigree.relationship import PedigreeRelationship
from jaxgen.spec.model import GENETIC


class SingleStepPrecision(Precision):
    """H⁻¹ is A⁻¹, plus the `correction` G⁻¹ − A₂₂⁻¹ among the genotyped levels."""

    pedigree: Precision
    genotyped: Data
    correction: Data

    @property
    def size(self):
        return self.pedigree.size

    def times(self, effects):
        of_genotyped = jnp.matmul(take(effects, self.genotyped), self.correction, precision="highest")
        return add_at(self.pedigree.times(effects), self.genotyped, of_genotyped)

    def times_on_host(self, profiles):
        return profiles @ self.as_sparse()

    def diagonal(self):
        return self.as_sparse().diagonal()

    def as_sparse(self):
        chosen = sparse.eye_array(self.size, format="csr")[self.genotyped]
        return self.pedigree.as_sparse() + chosen.T @ sparse.csr_array(self.correction) @ chosen


def _single_step_precision(pedigree, genomic):
    genotyped = pd.Index(pedigree.labels[pedigree.held]).get_indexer(genomic.index)
    a22 = np.linalg.inv(pedigree.precision.as_sparse().toarray())[np.ix_(genotyped, genotyped)]
    return SingleStepPrecision(pedigree.precision, genotyped, np.linalg.inv(genomic) - np.linalg.inv(a22))


class SingleStep(SparseRelationship):
    """A test sets `genomic`, the matrix G by animal."""

    genomic: pd.DataFrame

    def __init__(self, pedigree, everyone):
        self.labels = pedigree.labels
        self.completion = pedigree.completion
        self.precision = _single_step_precision(pedigree, self.genomic)
        self._matrix = np.linalg.inv(self.precision.as_sparse().toarray())
        of_everyone = np.linalg.inv(_single_step_precision(everyone, self.genomic).as_sparse().toarray())
        self._variances = np.diag(of_everyone)[np.argsort(everyone.held)]

    @classmethod
    def applies_to(cls, request):
        return request.matrix == GENETIC

    @classmethod
    def build(cls, request):
        ids = request.animals.population.pedigree.ids
        ((pedigree, cells),) = PedigreeRelationship.by_source(request, also_kept=ids.get_indexer(cls.genomic.index))
        ((everyone, _),) = PedigreeRelationship.by_source(request, also_kept=np.arange(len(ids)))
        return [Related(cls(pedigree, everyone), cells)]

    def draw(self, rng, count):
        return rng.standard_normal((count, len(self._matrix))) @ np.linalg.cholesky(self._matrix).T

    def variances(self):
        return self._variances

    def restricted_to(self, levels):
        return Restriction(levels, len(self._matrix), lambda left, right: left @ self._matrix @ right.T)

    def fingerprint(self):
        return {"the genotypes": [self.genomic.to_numpy()]}
