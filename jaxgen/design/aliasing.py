"""Which columns of a fixed design the others already span."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

Projection = Callable[[np.ndarray], np.ndarray]

_RIDGE = 1e-11
_SMALLEST_PIVOT = (
    1e-4  # of counts: an aliased level's is the ridge times its relatives, a sound one's is near 1 or more
)
_SMALLEST_SHARE = 1e-8  # of a column's length


def independent_columns(columns: np.ndarray, lengths: np.ndarray | None = None) -> np.ndarray:
    """Mark each column, stored as a row, that is not a combination of earlier ones (Gram-Schmidt, done twice).

    `lengths` are the columns' norms before anything else was projected out of them.
    """
    lengths = np.linalg.norm(columns, axis=1) if lengths is None else lengths
    basis, keep = np.empty_like(columns), np.zeros(len(columns), bool)
    for at, column in enumerate(columns):
        earlier = basis[: keep.sum()]
        for _ in range(2):
            column = column - (earlier @ column) @ earlier
        if (length := np.linalg.norm(column)) > _SMALLEST_SHARE * lengths[at]:
            basis[len(earlier)], keep[at] = column / length, True
    return keep


class Absorber:
    """One factor with all its levels, or none. Taking its class means out of a column is cheap and exact."""

    def __init__(self, indicators: sparse.csr_array) -> None:
        self.indicators = indicators
        counts = np.maximum(indicators.sum(axis=0), 1)
        shares = indicators.data * (1 / counts)[indicators.indices]
        self.averaging = sparse.csr_array((shares, indicators.indices, indicators.indptr), indicators.shape).T

    def means(self, columns: np.ndarray) -> np.ndarray:
        return (self.averaging @ columns.T).T

    def centre(self, columns: np.ndarray) -> np.ndarray:
        return columns - (self.indicators @ self.means(columns).T).T


def independent_levels(levels: sparse.csr_array, absorber: Absorber) -> tuple[np.ndarray, Projection]:
    """Mark sparse columns that are independent of each other and of the absorber.

    Also returns the function that projects all of them, and the absorber, out of dense columns.
    """
    if not levels.shape[1]:
        return np.zeros(0, bool), absorber.centre
    from scipy.sparse.linalg import SuperLU, splu  # slow to import, and only several large terms need it

    reduced = levels.T @ levels - (levels.T @ absorber.indicators) @ (absorber.averaging @ levels)

    def factorise(matrix: sparse.csr_array) -> SuperLU:
        ridged = (matrix + _RIDGE * sparse.eye_array(matrix.shape[0])).tocsc()
        return splu(ridged, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})

    factor = factorise(reduced)
    keep = factor.U.diagonal()[factor.perm_c] > _SMALLEST_PIVOT
    if not keep.any():
        return keep, absorber.centre
    kept, factor = levels[:, keep], factor if keep.all() else factorise(reduced.tocsr()[keep][:, keep])

    def project_out(columns: np.ndarray) -> np.ndarray:
        rest = absorber.centre(columns)
        for _ in range(2):
            rest = rest - absorber.centre((kept @ factor.solve(kept.T @ rest.T)).T)
        return rest

    return keep, project_out
