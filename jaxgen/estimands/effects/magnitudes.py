"""Fixed effects whose squares float32 cannot hold, such as the coefficients of a date's powers.

The sampler averages these in units of their own size.
"""

import numpy as np
from scipy import sparse

from jaxgen.estimands.effects.report import ReportedEffects

_SMALLEST = 1e-13
_LARGEST = 1e15


def within_float32(to_effects: sparse.csr_array, contrasts: sparse.csr_array) -> sparse.csr_array:
    """A matrix with the same rows as the contrasts, in those rows' units."""
    scaled = to_effects.copy()
    scaled.data /= np.repeat(_units(contrasts), np.diff(to_effects.indptr))
    return scaled


def in_users_units(
    effects: tuple[ReportedEffects, ReportedEffects, ReportedEffects], contrasts: sparse.csr_array
) -> tuple[ReportedEffects, ReportedEffects, ReportedEffects]:
    """The sampler's means, SDs and Monte Carlo errors."""
    units = _units(contrasts)
    mean, sd, error = (moment._replace(fixed=moment.fixed * units) for moment in effects)
    return mean, sd, error


def _units(contrasts: sparse.csr_array) -> np.ndarray:
    sizes = abs(contrasts).sum(axis=1)
    return np.where((sizes > _LARGEST) | ((sizes > 0) & (sizes < _SMALLEST)), sizes, 1)
