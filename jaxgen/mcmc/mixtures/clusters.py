"""The local maxima of a plain mixture's likelihood, by EM from many starts.

A plain mixture has no effects, and independent records. They are binned, so that the search costs the same for any
number of them.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import special

_BINS = 128  # of equal width, cut again at as many quantiles
_LEAST_BIN_VARIANCE = 1e-6  # in units of the records' variance

# A new component is tried at each of these quantiles, with each of these variances over the others' mean variance.
_TRIAL_QUANTILES = (0.002, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98, 0.998)
_TRIAL_VARIANCE_RATIOS = (1 / 16, 1 / 2, 4)
_COMMON_VARIANCE_RATIO = 1 / 2  # the other components start at this ratio, and so does a new one that must match them
_TRIAL_PROPORTION = 0.1

_EM_ITERATIONS = 80
_MOST_EXTENDED = 3  # maxima that are given another component
_MOST_RETURNED = 6
_SAME_MAXIMUM = 0.1  # maxima whose proportions, means and log variances all differ by less are one
_TINY = 1e-12


class Histogram(NamedTuple):
    """Each bin's number of records, their mean, and their variance about it."""

    counts: np.ndarray
    means: np.ndarray
    variances: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, counts: np.ndarray, rounding_step: float) -> Self:
        """Bin some records. Rounded ones are spread over their step, or a component could shrink onto one value."""
        grid = np.linspace(0, 1, _BINS)
        edges = np.union1d(np.quantile(values, grid), values.min() + grid * np.ptp(values))
        _, bins = np.unique(np.searchsorted(edges, values), return_inverse=True)
        bin_counts = np.bincount(bins, counts)
        means = np.bincount(bins, counts * values) / bin_counts
        variances = np.bincount(bins, counts * (values - means[bins]) ** 2) / bin_counts
        rounding_variance = rounding_step**2 / 12
        return cls(bin_counts, means, variances + max(rounding_variance, _LEAST_BIN_VARIANCE))

    def quantile(self, probability: float) -> float:
        return self.means[np.searchsorted(np.cumsum(self.counts), probability * self.counts.sum())]


class Clusters(NamedTuple):
    """A mixture's parameters, with the components along the last axis. Several mixtures may be stacked before that.

    `shifts`, `cuts` and `log_ratios` are the same parameters as a chain holds them.
    """

    proportions: np.ndarray
    means: np.ndarray
    variances: np.ndarray

    @property
    def shifts(self) -> np.ndarray:
        """How far each later component's mean lies above the first's."""
        return self.means[..., 1:] - self.means[..., :1]

    @property
    def cuts(self) -> np.ndarray:
        """The points that divide a standard normal liability in the mixture's proportions."""
        below_each_cut = np.cumsum(self.proportions, axis=-1)[..., :-1]
        return special.ndtri(below_each_cut.clip(_TINY, 1 - _TINY))

    @property
    def log_ratios(self) -> np.ndarray:
        """The log of each later component's variance over the first's."""
        return np.log(self.variances[..., 1:] / self.variances[..., :1])

    @property
    def mean_variance(self) -> np.ndarray:
        """The variance within the components of one mixture."""
        return self.proportions @ self.variances

    def in_order(self, order: np.ndarray) -> Clusters:
        return Clusters(self.proportions[order], self.means[order], self.variances[order])

    def is_near(self, other: Clusters) -> bool:
        differences = [
            self.proportions - other.proportions,
            self.means - other.means,
            np.log(self.variances / other.variances),
        ]
        return bool(np.abs(differences).max() < _SAME_MAXIMUM)

    def likeliest_components(self, values: np.ndarray) -> np.ndarray:
        """For each value, the component that it most probably belongs to, if the components are normal."""
        proportions, means, variances = (field[:, None] for field in self)
        twice_log_joint = np.log(proportions**2 / variances) - (values - means) ** 2 / variances
        return twice_log_joint.argmax(axis=0)


@dataclass(frozen=True)
class PlainMixture:
    """Components are Student's t on `nu` degrees of freedom, and have one variance unless `variances_differ`."""

    histogram: Histogram
    nu: float
    variances_differ: bool

    def log_likelihood(self, clusters: Clusters) -> np.ndarray:
        """The log likelihood of each stacked mixture, up to a constant."""
        log_joint = self._log_joint(clusters, self._mean_squares(clusters.means))
        return np.logaddexp.reduce(log_joint, axis=-2) @ self.histogram.counts

    def maxima(self, components: int) -> tuple[list[Clusters], Clusters]:
        """The highest maxima with so many components, each with rising means, and the best fit with one fewer.

        Components are added one at a time, to the best few fits so far.
        """
        maxima = self._maxima_from([self._single_component()])
        for _ in range(components - 1):
            smaller_fits = maxima[:_MOST_EXTENDED]
            starts = [start for fit in smaller_fits for start in self._starts_with_another_component(fit)]
            maxima = self._maxima_from(starts)
        return maxima[:_MOST_RETURNED], smaller_fits[0]

    def _single_component(self) -> Clusters:
        bins = self.histogram
        mean = np.average(bins.means, weights=bins.counts)
        variance = np.average((bins.means - mean) ** 2 + bins.variances, weights=bins.counts)
        return Clusters(np.ones(1), np.array([mean]), np.array([variance]))

    def _starts_with_another_component(self, fit: Clusters) -> list[Clusters]:
        proportions = np.append((1 - _TRIAL_PROPORTION) * fit.proportions, _TRIAL_PROPORTION)
        ratios = _TRIAL_VARIANCE_RATIOS if self.variances_differ else (_COMMON_VARIANCE_RATIO,)
        starts = []
        for probability in _TRIAL_QUANTILES:
            means = np.append(fit.means, self.histogram.quantile(probability))
            for ratio in ratios:
                variances = np.append(_COMMON_VARIANCE_RATIO * fit.variances, ratio * fit.mean_variance)
                starts.append(Clusters(proportions, means, variances))
        return starts

    def _maxima_from(self, starts: list[Clusters]) -> list[Clusters]:
        """The distinct maxima that EM reaches from these starts, from the highest."""
        stacked = Clusters(*map(np.array, zip(*starts, strict=True)))
        for _ in range(_EM_ITERATIONS):
            stacked = self._em_step(stacked)

        maxima: list[Clusters] = []
        for start_index in np.argsort(-self.log_likelihood(stacked), kind="stable"):
            maximum = Clusters(*(field[start_index] for field in stacked))
            maximum = maximum.in_order(np.argsort(maximum.means))
            if not any(maximum.is_near(higher) for higher in maxima):
                maxima.append(maximum)
        return maxima

    def _em_step(self, clusters: Clusters) -> Clusters:
        # Expectation: the number of each bin's records in each component, and the sum of their weights under the t.
        mean_squares = self._mean_squares(clusters.means)
        memberships = special.softmax(self._log_joint(clusters, mean_squares), axis=-2)
        expected_counts = memberships * self.histogram.counts + _TINY
        weights = expected_counts * (self.nu + 1) / (self.nu + mean_squares / clusters.variances[..., None])

        # Maximisation.
        sizes = expected_counts.sum(axis=-1)
        records = sizes.sum(axis=-1, keepdims=True)
        means = weights @ self.histogram.means / weights.sum(axis=-1)
        sums_of_squares = (weights * self._mean_squares(means)).sum(axis=-1)
        pooled_variance = sums_of_squares.sum(axis=-1, keepdims=True) / records
        # One more record with the pooled variance keeps a component from shrinking onto a few.
        variances = (sums_of_squares + pooled_variance) / (sizes + 1) if self.variances_differ else pooled_variance
        return Clusters(sizes / records, means, np.broadcast_to(variances, means.shape))

    def _mean_squares(self, means: np.ndarray) -> np.ndarray:
        """The mean squared deviation of each bin's records from each component's mean."""
        return (self.histogram.means - means[..., None]) ** 2 + self.histogram.variances

    def _log_joint(self, clusters: Clusters, mean_squares: np.ndarray) -> np.ndarray:
        """log p(component, record) for each component and bin, up to a constant."""
        log_peaks = np.log(clusters.proportions) - np.log(clusters.variances) / 2
        scaled_squares = mean_squares / (self.nu * clusters.variances[..., None])
        return log_peaks[..., None] - (self.nu + 1) / 2 * np.log1p(scaled_squares)
