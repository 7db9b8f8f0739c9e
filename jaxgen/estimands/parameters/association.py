"""How one variable of the records goes with another: as a function of it, more loosely, or not at all."""

import numpy as np
from scipy import special

from jaxgen.design.fixed.monomials import class_means

_FEW_VALUES = 30
_BINS = 20  # of equal size, for a variable with many values
_ROUNDING = 1e-3  # of the variance: what a function may show among records with the same argument
_SMOOTH = 0.1  # of the squared steps between neighbours that chance would give
_CONSTANT = 1e-9  # of the largest value: an SD that is only rounding
_SIGNIFICANCE = 1e-4  # the probability of taking unrelated variables for associated ones


class Argument:
    """A variable of the records, of which others may be functions. Classes are given by their codes.

    `distinct` holds its values in order, and `codes` each record's place among them.
    """

    def __init__(self, values: np.ndarray) -> None:
        self.distinct, self.codes, counts = np.unique(values, return_inverse=True, return_counts=True)
        values_repeat = len(values) >= 2 * len(counts)
        self.has_few_values = len(counts) <= _FEW_VALUES and values_repeat
        if self.has_few_values:
            self._bins = self.codes
        else:
            records_below = np.cumsum(counts) - counts
            self._bins = (records_below * _BINS // len(values))[self.codes]

    def determines(self, values: np.ndarray) -> bool:
        """Whether the values are a function of the argument.

        If it has many values, the function must also be smooth, or else a cow's weight would determine her herd.
        """
        if not np.ptp(values):
            return True
        means = class_means(self.codes, values, len(self.distinct))
        if np.var(values - means[self.codes]) > _ROUNDING * np.var(values):
            return False
        if self.has_few_values:
            return True
        squared_step_by_chance = 2 * np.var(means)
        return bool(np.mean(np.diff(means) ** 2) < _SMOOTH * squared_step_by_chance)

    def is_associated(self, values: np.ndarray) -> bool:
        """Whether the argument determines the values, or their mean or spread changes along it by more than chance."""
        if not np.ptp(values):
            return False
        deviations = values - values.mean()
        return self.determines(values) or self._means_differ(deviations) or self._means_differ(deviations**2)

    def _means_differ(self, values: np.ndarray) -> bool:
        """Whether a chi-squared test finds that the values' means differ between the argument's bins."""
        counts = np.bincount(self._bins)
        degrees_of_freedom = np.count_nonzero(counts) - 1
        if not degrees_of_freedom or np.std(values) <= _CONSTANT * abs(values).max():
            return False
        bin_means = class_means(self._bins, values, len(counts))
        squares_between_bins = counts @ (bin_means - values.mean()) ** 2
        p_value = special.chdtrc(degrees_of_freedom, squares_between_bins / np.var(values))
        return bool(p_value < _SIGNIFICANCE)
