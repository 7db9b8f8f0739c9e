"""Where a mixture's chains start. From a poor start they can linger for long on a false plateau."""

from typing import NamedTuple, Self

import numpy as np

_ENOUGH_RECORDS, _ROUNDS = 4000, 60
_PLACES = (0.02, 0.15, 0.5, 0.85, 0.98)  # the quantiles at which a new component is tried
_LEAST_SHARE, _LEAST_GAP = 0.01, 0.3


class Clusters(NamedTuple):
    """A normal mixture with one variance and rising means."""

    log_likelihood: float
    shares: np.ndarray
    means: np.ndarray
    variance: float

    @classmethod
    def find(cls, values: np.ndarray, count: int) -> Self:
        """By EM, adding one component at a time wherever it does most good."""
        values = np.quantile(values, (np.arange(size := min(len(values), _ENOUGH_RECORDS)) + 0.5) / size)
        best = cls(0, np.ones(1), values.mean(keepdims=True), values.var())
        for _ in range(count - 1):
            tried = (np.append(best.means, place) for place in np.quantile(values, _PLACES))
            starts = [cls(0, np.append(0.9 * best.shares, 0.1), means, best.variance / 2) for means in tried]
            best = max((start.fitted(values) for start in starts), key=lambda own: own.log_likelihood)
        order = np.argsort(best.means)
        shares, gaps = np.maximum(best.shares[order], _LEAST_SHARE), np.diff(best.means[order])
        means = best.means.min() + np.cumsum([0, *np.maximum(gaps, _LEAST_GAP * best.variance**0.5)])
        return best._replace(shares=shares / shares.sum(), means=means)

    def fitted(self, values: np.ndarray) -> Self:
        _, shares, means, variance = self
        for _ in range(_ROUNDS):
            joint = shares[:, None] * np.exp(-0.5 * (values - means[:, None]) ** 2 / variance) / variance**0.5 + 1e-300
            weights = joint / joint.sum(axis=0)
            shares, means = weights.mean(axis=1), weights @ values / weights.sum(axis=1)
            variance = max((weights * (values - means[:, None]) ** 2).sum() / len(values), 1e-3 * values.var())
        return type(self)(np.log(joint.sum(axis=0)).sum(), shares, means, variance)
