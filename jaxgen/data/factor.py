"""The factorisation of a sparse positive definite matrix, in float64 on the host."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from jaxgen.data.compiled import compiled_when_large


class Factorisation:
    """C = P′ L D L′ P. Raises `LinAlgError` unless C is positive definite."""

    def __init__(self, matrix: sparse.sparray) -> None:
        try:
            self._lu = splu(
                sparse.csc_array(matrix), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}
            )
        except RuntimeError as error:
            raise np.linalg.LinAlgError(str(error)) from None
        self._pivots, self._place = self._lu.U.diagonal(), self._lu.perm_c
        if (self._pivots[self._place] <= 1e-12 * matrix.diagonal()).any() or (self._lu.perm_r != self._place).any():
            raise np.linalg.LinAlgError("the matrix is not positive definite")
        self._pattern = sparse.coo_array(matrix).coords

    @property
    def log_determinant(self) -> float:
        return float(np.log(self._pivots).sum())

    def solve(self, right: np.ndarray) -> np.ndarray:
        return self._lu.solve(right)

    def draw(self, normal: np.ndarray) -> np.ndarray:
        """Columns from N(0, C⁻¹), given standard normal ones."""
        return self.solve((self._lu.L @ (np.sqrt(self._pivots)[:, None] * normal))[self._place])

    def selected_inverse(self) -> sparse.csr_array:
        """The entries of C⁻¹ wherever C or its factor has one, by Takahashi's recurrence."""
        size, given = len(self._place), sparse.coo_array(self._lu.L)
        rows, columns = np.concatenate([given.coords, np.sort(self._place[np.array(self._pattern)], axis=0)[::-1]], 1)
        values = np.pad(given.data, (0, len(rows) - given.nnz))
        lower = sparse.csc_array((values, (rows, columns)), (size, size))
        starts, rows, values = _filled(lower.data, lower.indices.astype(np.int64), lower.indptr.astype(np.int64))
        inverse = sparse.csc_array((_takahashi(values, rows, starts, self._pivots), rows, starts), (size, size)).tocoo()
        order, off = np.argsort(self._place), inverse.row != inverse.col
        a, b = order[inverse.row], order[inverse.col]
        return sparse.csr_array((np.r_[inverse.data, inverse.data[off]], (np.r_[a, b[off]], np.r_[b, a[off]])))


@compiled_when_large
def _filled(values: np.ndarray, rows: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A factor's columns with the entries that cancelled to 0 put back, since the recurrence reads them."""
    size = len(starts) - 1
    child, sibling, seen = np.full(size, -1), np.full(size, -1), np.full(size, -1)
    ends, kept, dense = np.zeros(size + 1, np.int64), np.zeros(len(rows) + size, np.int64), np.zeros(size)
    filled = np.zeros(len(kept))
    for column in range(size):
        if len(kept) < ends[column] + size:
            kept, filled = np.concatenate((kept, kept)), np.concatenate((filled, filled))
        end = ends[column]
        for at in range(starts[column], starts[column + 1]):
            kept[end], seen[rows[at]], dense[rows[at]] = rows[at], column, values[at]
            end += 1
        earlier = child[column]
        while earlier >= 0:
            for row in kept[ends[earlier] + 1 : ends[earlier + 1]]:
                if seen[row] != column:
                    kept[end], seen[row], dense[row] = row, column, 0.0
                    end += 1
            earlier = sibling[earlier]
        kept[ends[column] : end].sort()
        filled[ends[column] : end], ends[column + 1] = dense[kept[ends[column] : end]], end
        if end > ends[column] + 1:
            parent = kept[ends[column] + 1]
            sibling[column], child[parent] = child[parent], column
    return ends, kept[: ends[size]], filled[: ends[size]]


@compiled_when_large
def _takahashi(values: np.ndarray, rows: np.ndarray, starts: np.ndarray, pivots: np.ndarray) -> np.ndarray:
    """Each column of the inverse from the later ones. A column's first entry is its diagonal."""
    inverse, weight, total = np.zeros(len(values)), np.zeros(len(pivots)), np.zeros(len(pivots))
    for column in range(len(pivots) - 1, -1, -1):
        first, end = starts[column] + 1, starts[column + 1]
        for at in range(first, end):
            weight[rows[at]], total[rows[at]] = values[at], 0.0
        for at in range(first, end):
            own = inverse[starts[rows[at]]] * values[at]
            for other in range(starts[rows[at]] + 1, starts[rows[at] + 1]):
                own += inverse[other] * weight[rows[other]]
                total[rows[other]] += inverse[other] * values[at]
            total[rows[at]] += own
        diagonal = 1 / pivots[column]
        for at in range(first, end):
            inverse[at], weight[rows[at]] = -total[rows[at]], 0.0
            diagonal -= values[at] * inverse[at]
        inverse[first - 1] = diagonal
    return inverse
