"""How one variable of the records goes with another: as a function of it, more loosely, or not at all."""

import numpy as np
from scipy import special

from jaxgen.design.fixed.monomials import class_means

_FEW_VALUES = 30
_BINS = 20
_ROUNDING = 1e-3  # of the variance: what a function may show among records with the same argument
_SMOOTH = 0.1  # of the squared steps between neighbours that chance would give
_CHANCE = 1e-4  # of taking unrelated variables for associated ones


class Argument:
    """A variable, against which others are judged. Classes are given by their codes."""

    def __init__(self, values: np.ndarray) -> None:
        self.distinct, self.codes, counts = np.unique(values, return_inverse=True, return_counts=True)
        self.has_few_values = len(counts) <= _FEW_VALUES and len(values) >= 2 * len(counts)
        below = np.cumsum(counts) - counts
        self._bins = self.codes if self.has_few_values else (below * _BINS // len(values))[self.codes]

    def determines(self, values: np.ndarray) -> bool:
        """Among many values, a function must also be smooth, or else a cow's weight would determine her herd."""
        if not np.ptp(values):
            return True
        means = class_means(self.codes, values, len(self.distinct))
        if np.var(values - means[self.codes]) > _ROUNDING * np.var(values):
            return False
        return self.has_few_values or np.mean(np.diff(means) ** 2) < _SMOOTH * 2 * np.var(means)

    def is_associated(self, values: np.ndarray) -> bool:
        """Whether it determines the values, or their mean or spread changes along it by more than chance."""
        if not np.ptp(values):
            return False
        deviations = values - values.mean()
        return self.determines(values) or self._moves(deviations) or self._moves(deviations**2)

    def _moves(self, values: np.ndarray) -> bool:
        counts = np.bincount(self._bins)
        freedom = np.count_nonzero(counts) - 1
        if not freedom or np.std(values) <= 1e-9 * abs(values).max():
            return False
        between = counts @ (class_means(self._bins, values, len(counts)) - values.mean()) ** 2
        return bool(special.chdtrc(freedom, between / np.var(values)) < _CHANCE)
