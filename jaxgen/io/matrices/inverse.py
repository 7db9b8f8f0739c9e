"""A user's own relationship matrix, held as its sparse inverse."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from jaxgen.errors import InputError, listing
from jaxgen.io.matrices.entries import read_symmetric
from jaxgen.io.tables.table import Column
from jaxgen.io.text.numbering import places
from jaxgen.linalg.sparse_cholesky import Elimination, Factorisation, TooLarge
from jaxgen.spec.priors import Covariance

MAX_INVERTED = 10_000
_ROUNDING = 1e-12  # of an inverse's diagonal


@dataclass(frozen=True)
class Inverse:
    """One that is too large to factorise is taken on trust."""

    name: str
    ids: pd.Index
    matrix: sparse.csr_array
    factorisation: Factorisation | None

    def __len__(self) -> int:
        return len(self.ids)

    def find(self, column: Column) -> np.ndarray:
        """The level that each label of a column names, or −1."""
        return places(column.labels, self.ids)

    @cached_property
    def variances(self) -> np.ndarray:
        """The diagonal of the relationship matrix itself."""
        eye = sparse.eye_array(len(self))
        return (
            np.full(len(self), np.nan) if self.factorisation is None else self.factorisation.inverse_between(eye, eye)
        )


def read_matrix(section: Covariance) -> Inverse:
    """Its `inverse`, or the inverse of its `relationships`."""
    assert section.matrix is not None
    name, ids, matrix = read_symmetric(section.matrix, section.matrix_key)
    if lacking := ids[matrix.diagonal() <= 0].tolist():
        raise InputError(f"{name}: {listing(lacking, 10)} has no positive entry with itself. Add its diagonal.")
    try:
        if section.relationships:
            matrix = _inverted(name, matrix)
        return Inverse(name, ids, matrix, Factorisation(Elimination(matrix), matrix))
    except TooLarge:
        return Inverse(name, ids, matrix, None)
    except np.linalg.LinAlgError:
        raise InputError(
            f"{name} is not positive definite, as a relationship matrix and its inverse must be. Check its digits, or "
            "add a little, like 0.01, to the diagonal of the relationships."
        ) from None


def _inverted(name: str, relationships: sparse.csr_array) -> sparse.csr_array:
    """Without the entries that are 0 but for rounding, as most are for a pedigree."""
    size = relationships.shape[0]
    if size > MAX_INVERTED:
        raise InputError(f"{name} has {size:,} levels, and {MAX_INVERTED:,} is the most to invert. Give its 'inverse'.")
    root = linalg.cholesky(relationships.toarray(), lower=True, overwrite_a=True)
    if (root.diagonal() ** 2 < 1e-8 * relationships.diagonal()).any():
        raise np.linalg.LinAlgError("the matrix is singular but for rounding")
    lower = linalg.lapack.dpotri(root, lower=True, overwrite_c=True)[0]
    scales = np.sqrt(lower.diagonal())
    lower[abs(lower) < _ROUNDING * np.outer(scales, scales)] = 0
    triangle = sparse.csr_array(lower)
    return (triangle + sparse.tril(triangle, -1).T).tocsr()
