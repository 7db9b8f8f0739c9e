"""The Cholesky factorisation of a sparse positive definite matrix, in float64 on the host.

The factors of mixed-model equations are sparse at first and then all but full. So the head of the factor goes column
by column, and its tail is one dense block for LAPACK. SciPy's own factorisation is unsymmetric and has no inverse.
"""

from functools import cached_property

import numpy as np
import pandas as pd
from scipy import linalg, sparse
from scipy.sparse.linalg import spilu

from jaxgen.linalg import cholesky_columns

MOST_UNKNOWNS, _MOST_ENTRIES, _LARGEST_TAIL = 300_000, 8e7, 10_000
_ALL_DENSE = 400  # unknowns
_DENSE_ADVANTAGE = 40  # how many of LAPACK's operations cost as much as one of a sparse column's


class TooLarge(Exception):
    """The factor would take minutes or gigabytes."""


class Elimination:
    """An order of elimination for matrices with this pattern, and the places of the entries of their factors' heads."""

    def __init__(self, pattern: sparse.sparray) -> None:
        size = pattern.shape[0]
        if size > MOST_UNKNOWNS:
            raise TooLarge
        self.order, self.starts, self.rows = np.arange(size), np.zeros(1, np.int64), np.zeros(0, np.int32)
        if size > _ALL_DENSE:
            self._plan(sparse.csr_array(abs(pattern) + sparse.eye_array(size)))
        self.head, self.place = len(self.starts) - 1, np.argsort(self.order)
        entries = np.arange(len(self.rows)), self.rows, self.starts
        self.by_row = sparse.csc_array(entries, (size, self.head)).tocsr()  # each entry's place in its column

    def _plan(self, pattern: sparse.csr_array) -> None:
        order = _minimum_degree(pattern)
        lower = sparse.tril(pattern[order][:, order], format="csc")
        starts, rows = cholesky_columns.filled(lower.indices, lower.indptr.astype(np.int64), int(_MOST_ENTRIES))
        if not len(starts):
            raise TooLarge
        counts = np.diff(starts)
        parents = np.where(counts > 1, rows[np.minimum(starts[:-1] + 1, len(rows) - 1)], -1)
        # A column goes to the tail only with all that it updates, so it counts as no shorter than those that update it.
        ranking = np.argsort(cholesky_columns.inherited_maximum(counts, parents), kind="stable")
        costs = (
            np.cumsum(np.append(0.0, counts[ranking] ** 2)) + np.arange(len(order), -1, -1) ** 3 / _DENSE_ADVANTAGE / 3
        )
        if len(order) - (head := int(costs[:-1].argmin())) > _LARGEST_TAIL:
            raise TooLarge
        kept = np.concatenate([np.sort(ranking[:head]), np.sort(ranking[head:])])
        factor = sparse.csc_array((np.ones(len(rows), np.int8), rows, starts))[:, kept[:head]]
        factor = sparse.csc_array((factor.data, np.argsort(kept)[factor.indices], factor.indptr), factor.shape)
        factor.sort_indices()
        self.order = order[kept]
        self.starts = factor.indptr.astype(np.int64)
        self.rows = factor.indices.astype(np.int32)


def _minimum_degree(pattern: sparse.csr_array) -> np.ndarray:
    """SuperLU's order, which an incomplete factorisation gives cheaply.

    Full rows would slow it, and go last. Rows with one pattern, like an animal's several effects, count as one.
    """
    degrees, ones = np.diff(pattern.indptr), sparse.csr_array(pattern > 0, dtype=np.int64)
    marks = ones @ np.random.default_rng(0).integers(2**40, size=len(degrees))
    is_few = degrees <= max(80, 6 * np.median(degrees))
    kinds, distinct = pd.factorize(marks[is_few])
    first = np.flatnonzero(is_few)[np.unique(kinds, return_index=True)[1]]
    own = ones[first][:, first] + len(degrees) * sparse.eye_array(len(first))
    options = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
    places = len(degrees) + degrees
    places[is_few] = spilu(own.tocsc(), drop_tol=1, fill_factor=1, **options).perm_c[kinds] if len(distinct) else 0
    return np.argsort(places, kind="stable")


class Factorisation:
    """C = P′ L L′ P, within the elimination's pattern. Raises `LinAlgError` unless it is positive definite."""

    def __init__(self, elimination: Elimination, matrix: sparse.sparray) -> None:
        self._plan, head, by_row = elimination, elimination.head, elimination.by_row
        entries = sparse.coo_array(matrix)
        rows, cols = (elimination.place[own] for own in entries.coords)
        lower = sparse.csc_array((entries.data[rows >= cols], (rows[rows >= cols], cols[rows >= cols])), matrix.shape)
        self._head, tail = np.zeros(len(elimination.rows)), lower[head:, head:].toarray(order="F")
        given, places = (lower.data, lower.indices, lower.indptr), (by_row.data, by_row.indices, by_row.indptr)
        if not cholesky_columns.factorise(self._head, elimination.rows, elimination.starts, tail.T, *given, *places):
            raise np.linalg.LinAlgError("the matrix is not positive definite")
        self._tail = linalg.cholesky(tail, lower=True, overwrite_a=True, check_finite=False)
        self._pivots = np.concatenate([self._head[elimination.starts[:-1]], self._tail.diagonal()]) ** 2
        if not (self._pivots > 1e-13 * lower.diagonal()).all():
            raise np.linalg.LinAlgError("the matrix is singular")

    @property
    def log_determinant(self) -> float:
        return float(np.log(self._pivots).sum())

    def solve(self, right: np.ndarray) -> np.ndarray:
        """C⁻¹ times each row."""
        plan, found = self._plan, np.ascontiguousarray(right[:, self._plan.order])
        cholesky_columns.substitute(self._head, plan.rows, plan.starts, found, False)
        found[:, plan.head :] = linalg.cho_solve((self._tail, True), found[:, plan.head :].T, check_finite=False).T
        cholesky_columns.substitute(self._head, plan.rows, plan.starts, found, True)
        return found[:, plan.place]

    def coloured(self, normal: np.ndarray) -> np.ndarray:
        """Rows from N(0, C), given standard normal ones."""
        plan = self._plan
        found = normal[:, : plan.head] @ sparse.csr_array(
            (self._head, plan.rows, plan.starts), (plan.head, len(plan.order))
        )
        found[:, plan.head :] += normal[:, plan.head :] @ self._tail.T
        return found[:, plan.place]

    @cached_property
    def _inverse(self) -> tuple[np.ndarray, np.ndarray]:
        """The entries of C⁻¹ wherever the factor has one."""
        tail = linalg.lapack.dpotri(self._tail, lower=True)[0].T
        return cholesky_columns.invert(self._head, self._plan.rows, self._plan.starts, tail), tail

    def inverse_between(self, left: sparse.sparray, right: sparse.sparray) -> np.ndarray:
        """The diagonal of left C⁻¹ right′, where the pattern holds left′ right."""
        both = [sparse.csr_array(own) for own in (left, right)]
        arrays = [part for own in both for part in (own.data, self._plan.place[own.indices], own.indptr)]
        return cholesky_columns.inverse_between(*arrays, *self._inverse, self._plan.rows, self._plan.starts)
