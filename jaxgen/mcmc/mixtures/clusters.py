"""The local maxima of a plain mixture's likelihood, by EM from many starts.

The records are taken as independent and binned, so that the search costs the same for any number of them.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import special

_BINS = 128  # of equal width, cut again at as many quantiles
_PLACES = (0.002, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98, 0.998)  # the quantiles at which a new component is tried
_WIDTHS = (1 / 16, 1 / 2, 4)  # its variance over the others', where it may have one of its own
_NEW_SHARE = 0.1
_ROUNDS = 80
_MOST_GROWN, _MOST_FOUND = 3, 6  # maxima that get another component, and maxima that are returned
_SAME = 0.1  # maxima whose shares, means and log variances all differ by less are one
_LEAST_SPREAD = 1e-6  # a variance, in units of the records'
_TINY = 1e-12


class Histogram(NamedTuple):
    """Each bin's number of records, their mean, and their variance about it."""

    counts: np.ndarray
    means: np.ndarray
    spreads: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, counts: np.ndarray, step: float) -> Self:
        """Records that are rounded to a `step` are spread over it, or a component could shrink onto one value."""
        evenly = np.linspace(0, 1, _BINS)
        edges = np.union1d(np.quantile(values, evenly), values.min() + evenly * np.ptp(values))
        _, bins = np.unique(np.searchsorted(edges, values), return_inverse=True)
        totals = np.bincount(bins, counts)
        means = np.bincount(bins, counts * values) / totals
        spreads = np.bincount(bins, counts * (values - means[bins]) ** 2) / totals
        return cls(totals, means, spreads + max(step**2 / 12, _LEAST_SPREAD))

    def quantile(self, share: float) -> float:
        return self.means[np.searchsorted(np.cumsum(self.counts), share * self.counts.sum())]


class Clusters(NamedTuple):
    """A mixture's parameters, with the components last. Several mixtures may be stacked before that."""

    shares: np.ndarray
    means: np.ndarray
    variances: np.ndarray

    @property
    def shifts(self) -> np.ndarray:
        return self.means[..., 1:] - self.means[..., :1]

    @property
    def cuts(self) -> np.ndarray:
        return special.ndtri(np.cumsum(self.shares, axis=-1)[..., :-1].clip(_TINY, 1 - _TINY))

    @property
    def log_ratios(self) -> np.ndarray:
        return np.log(self.variances[..., 1:] / self.variances[..., :1])

    def in_order(self, order: np.ndarray) -> "Clusters":
        return Clusters(self.shares[order], self.means[order], self.variances[order])

    def is_near(self, other: "Clusters") -> bool:
        gaps = self.shares - other.shares, self.means - other.means, np.log(self.variances / other.variances)
        return bool(np.abs(gaps).max() < _SAME)


@dataclass(frozen=True)
class PlainMixture:
    """Components are Student's t on `nu` degrees of freedom, and have one variance unless `variances_differ`."""

    histogram: Histogram
    nu: float
    variances_differ: bool

    def log_likelihood(self, clusters: Clusters) -> np.ndarray:
        """Up to a constant."""
        log_joint = self._log_joint(clusters, self._squares(clusters.means))
        return np.logaddexp.reduce(log_joint, axis=-2) @ self.histogram.counts

    def maxima(self, components: int) -> tuple[list[Clusters], Clusters]:
        """The highest ones, with rising means, and the best fit of one component fewer."""
        counts, means, spreads = self.histogram
        mean = np.average(means, weights=counts)
        variance = np.average((means - mean) ** 2 + spreads, weights=counts)
        found = self._climbed([Clusters(np.ones(1), np.array([mean]), np.array([variance]))])
        for _ in range(components - 1):
            fewer = found[:_MOST_GROWN]
            found = self._climbed([start for clusters in fewer for start in self._with_one_more(clusters)])
        return found[:_MOST_FOUND], fewer[0]

    def _with_one_more(self, clusters: Clusters) -> list[Clusters]:
        shares = np.append((1 - _NEW_SHARE) * clusters.shares, _NEW_SHARE)
        variance = clusters.shares @ clusters.variances
        return [
            Clusters(
                shares,
                np.append(clusters.means, self.histogram.quantile(place)),
                np.append(clusters.variances / 2, width * variance),
            )
            for place in _PLACES
            for width in (_WIDTHS if self.variances_differ else (1 / 2,))
        ]

    def _climbed(self, starts: list[Clusters]) -> list[Clusters]:
        """The distinct maxima that EM reaches, from the highest."""
        stacked = Clusters(*map(np.array, zip(*starts, strict=True)))
        for _ in range(_ROUNDS):
            stacked = self._em_step(stacked)
        distinct: list[Clusters] = []
        for at in np.argsort(-self.log_likelihood(stacked), kind="stable"):
            clusters = Clusters(*(field[at] for field in stacked))
            clusters = clusters.in_order(np.argsort(clusters.means))
            if not any(clusters.is_near(higher) for higher in distinct):
                distinct.append(clusters)
        return distinct

    def _em_step(self, clusters: Clusters) -> Clusters:
        squares = self._squares(clusters.means)
        members = special.softmax(self._log_joint(clusters, squares), axis=-2) * self.histogram.counts + _TINY
        weights = members * (self.nu + 1) / (self.nu + squares / clusters.variances[..., None])
        sizes = members.sum(axis=-1)
        means = weights @ self.histogram.means / weights.sum(axis=-1)
        sums_of_squares = (weights * self._squares(means)).sum(axis=-1)

        records = sizes.sum(axis=-1, keepdims=True)
        pooled = sums_of_squares.sum(axis=-1, keepdims=True) / records
        # One more record with the pooled variance keeps a component from shrinking onto a few.
        variances = (sums_of_squares + pooled) / (sizes + 1) if self.variances_differ else pooled
        return Clusters(sizes / records, means, np.broadcast_to(variances, means.shape))

    def _squares(self, means: np.ndarray) -> np.ndarray:
        """The mean squared deviation of each bin's records from each component."""
        return (self.histogram.means - means[..., None]) ** 2 + self.histogram.spreads

    def _log_joint(self, clusters: Clusters, squares: np.ndarray) -> np.ndarray:
        heights = np.log(clusters.shares) - np.log(clusters.variances) / 2
        return heights[..., None] - (self.nu + 1) / 2 * np.log1p(squares / (self.nu * clusters.variances[..., None]))
