"""SciPy's sparse LU factorisation, SuperLU, as it must be called for a symmetric positive definite matrix.

It is imported only when it is needed, because that is slow and most models do without it.
"""

from typing import Any

import numpy as np
from scipy import sparse

# Eliminate in order of minimum degree, with every pivot on the diagonal.
_SYMMETRIC = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}


def factorise(matrix: sparse.csc_array) -> Any:
    from scipy.sparse.linalg import splu

    return splu(matrix, **_SYMMETRIC)


def minimum_degree_places(matrix: sparse.csc_array) -> np.ndarray:
    """Each unknown's place in SuperLU's order of elimination, which an incomplete factorisation gives cheaply."""
    from scipy.sparse.linalg import spilu

    return spilu(matrix, drop_tol=1, fill_factor=1, **_SYMMETRIC).perm_c
