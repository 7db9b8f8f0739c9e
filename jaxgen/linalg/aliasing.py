"""Which columns of a design the others already span."""

from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

_RIDGE = 1e-11
# Of counts: an aliased level's pivot is the ridge times its relatives, and a sound one's is near 1 or more.
SMALLEST_PIVOT = 1e-4
SMALLEST_SHARE = 1e-8  # of a column's length
_ROUNDING = 1e-13  # of the summed lengths of the columns that add up to another


class Dependence(NamedTuple):
    """Each column is its row of `weights` times the independent columns."""

    is_independent: np.ndarray
    weights: np.ndarray


def find_dependence(columns: np.ndarray, lengths: np.ndarray | None = None) -> Dependence:
    """Which columns, stored as rows, are combinations of earlier ones (Gram-Schmidt, done twice).

    `lengths` are the columns' norms before anything else was projected out of them.
    """
    lengths = np.linalg.norm(columns, axis=1) if lengths is None else lengths
    most = min(columns.shape)
    orthonormal = np.empty((most, columns.shape[1]))
    triangle = np.zeros((most, most))
    weights = np.zeros((len(columns), most))
    is_independent = np.zeros(len(columns), bool)
    rank = 0
    for at, column in enumerate(columns):
        coordinates = np.zeros(rank)
        for _ in range(2):
            step = orthonormal[:rank] @ column
            column = column - step @ orthonormal[:rank]
            coordinates += step
        fitted = linalg.solve_triangular(triangle[:rank, :rank], coordinates) if rank else coordinates
        contributions = abs(fitted) * lengths[is_independent]
        negligible = max(SMALLEST_SHARE * lengths[at], _ROUNDING * contributions.sum())
        left = np.linalg.norm(column)
        if left > negligible and rank < most:
            orthonormal[rank] = column / left
            triangle[:rank, rank] = coordinates
            triangle[rank, rank] = left
            weights[at, rank] = 1
            is_independent[at] = True
            rank += 1
        else:
            weights[at, :rank] = np.where(contributions > negligible, fitted, 0)
    return Dependence(is_independent, weights[:, :rank])


def independent_columns(columns: np.ndarray, lengths: np.ndarray | None = None) -> np.ndarray:
    return find_dependence(columns, lengths).is_independent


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


class LevelRegression:
    """Least squares on an absorber, and on those sparse columns that are independent of it and of each other."""

    def __init__(self, levels: sparse.csr_array, absorber: Absorber) -> None:
        self._absorber = absorber
        self.is_independent = np.zeros(levels.shape[1], bool)
        if not levels.shape[1]:
            return
        reduced = levels.T @ levels - (levels.T @ absorber.indicators) @ (absorber.averaging @ levels)
        self._factor = _factorised(reduced)
        self.is_independent = self._factor.U.diagonal()[self._factor.perm_c] > SMALLEST_PIVOT
        self._levels = levels[:, self.is_independent]
        if self.is_independent.any() and not self.is_independent.all():
            self._factor = _factorised(reduced.tocsr()[self.is_independent][:, self.is_independent])

    def residuals(self, columns: np.ndarray) -> np.ndarray:
        return self._regress(columns)[1]

    def coefficients(self, columns: np.ndarray) -> np.ndarray:
        """On the absorber's levels, and then on the independent ones."""
        on_levels = self._regress(columns)[0]
        rest = columns - (self._levels @ on_levels.T).T if self.is_independent.any() else columns
        return np.hstack([self._absorber.means(rest), on_levels])

    def _regress(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A second round takes out what the ridge left in."""
        coefficients = np.zeros((len(columns), self.is_independent.sum()))
        residuals = self._absorber.centre(columns)
        if coefficients.size:
            for _ in range(2):
                step = self._factor.solve(self._levels.T @ residuals.T)
                coefficients += step.T
                residuals = residuals - self._absorber.centre((self._levels @ step).T)
        return coefficients, residuals


def _factorised(matrix: sparse.csr_array) -> Any:
    from scipy.sparse.linalg import splu  # slow to import, and only several large terms need it

    ridged = (matrix + _RIDGE * sparse.eye_array(matrix.shape[0])).tocsc()
    return splu(ridged, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
