"""Leave-one-out densities, plain and Pareto-smoothed (Vehtari et al. 2024), from the largest importance ratios.

Records are the last axis throughout, so that each step is one pass over many of them.
"""

import math
from functools import reduce

import numpy as np

from jaxgen.runtime.cores import spans

_SHORTEST_TAIL, _LONGEST_TAIL = 5, 200  # ratios from which a tail is fitted
_FACTORS_AT_ONCE = 8  # so that their product fits float64 wherever each fits float32


def left_out(largest: np.ndarray, others: np.ndarray, draws: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each record's log CPO, log PSIS-LOO density and Pareto k, from the `draws` of some superchains.

    `largest` holds log ratios as (superchain, kept, record), falling along `kept` and padded with −inf.
    `others` is the log
    sum of those that were not kept, as (superchain, record).
    """
    superchains, kept, _ = largest.shape
    # The largest half of what several chains keep is all but surely the largest of all their draws.
    usable = kept - 1 if superchains == 1 else superchains * kept // 2
    tail = min(math.ceil(min(draws / 5, 3 * math.sqrt(draws))), usable, _LONGEST_TAIL)
    log_cpo, log_loo, pareto_k = _densities(_merged(largest), others, draws, tail)
    return log_cpo, log_loo, pareto_k


def _merged(largest: np.ndarray) -> np.ndarray:
    """All the superchains' log ratios, falling."""
    if len(largest) == 1:
        return largest[0]
    by_record = np.concatenate(largest).T.copy()  # NumPy sorts fastest along the last axis
    by_record.sort()
    return by_record.T[::-1]


def _densities(logs: np.ndarray, others: np.ndarray, draws: int, tail: int) -> tuple[np.ndarray, ...]:
    logs = logs.astype(float, order="C")
    most = logs[0]
    ratios = np.exp(logs - most)
    raw = ratios[:tail]
    body = ratios[tail:].sum(axis=0) + np.exp(others - most).sum(axis=0)
    log_cpo = np.log(draws / (body + raw.sum(axis=0))) - most
    if tail < _SHORTEST_TAIL:
        return log_cpo, log_cpo, np.full(len(most), np.inf)

    cutoff = ratios[tail]
    exceeded = (np.arange(tail)[:, None] + 0.5) / tail
    with np.errstate(all="ignore"):
        k, scale = _fit(raw - cutoff)
        quantiles = cutoff + scale / k * np.expm1(-k * np.log(exceeded))
        smooth = np.where(np.isfinite(quantiles), np.minimum(quantiles, 1), raw)
        # Where even the tail's ratios underflow beside the largest, nothing can be fitted or trusted.
        shares = np.where(raw > 0, smooth / raw, 1)
    log_loo = np.log(draws - tail + shares.sum(axis=0)) - np.log(body + smooth.sum(axis=0)) - most
    return log_cpo, log_loo, np.where(np.isfinite(k), k, np.where(raw[-1] > 0.5, 0, np.inf))


def _fit(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The generalised Pareto shape and scale of each falling column, by Zhang and Stephens's (2009) posterior mean.

    With the largest excess as the unit, their grid of rates is θ = 1 − spacing × step, and only the spacing depends on
    the record.
    """
    size = len(excess)
    points = 30 + int(size**0.5)
    steps = np.sqrt(points / (np.arange(points) + 0.5)) - 1
    x = excess / excess[0]
    lower_quartile = x[-int(size / 4 + 0.5)]
    spacing = 1 / (3 * lower_quartile)

    # At each θ, the likeliest shape is the mean of log(1 − θx).
    # Both are near 0 somewhere on the grid. Once they are formed, float32 is ample for weighing it.
    shapes = _log_products(1 - x, spacing * x, steps).astype(np.float32) / size
    minus_rates = (np.outer(steps, spacing) - 1).astype(np.float32)
    log_likelihood = size * (np.log(minus_rates / shapes) - shapes)
    log_likelihood[~np.isfinite(log_likelihood)] = -np.inf
    weights = np.exp(log_likelihood - log_likelihood.max(axis=0))

    rate = 1 - spacing * (steps.astype(np.float32) @ weights / weights.sum(axis=0))
    shape = np.log1p(-rate * x).mean(axis=0)
    return (size * shape + 5) / (size + 10), -shape / rate * excess[0]


def _log_products(intercepts: np.ndarray, slopes: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """For each step, the sum of log(intercept + slope × step) down each column. None of the three is negative.

    The factors multiply out to a polynomial in the step, which then takes one logarithm in place of one for each.
    """
    logs = []
    for some in spans(len(slopes), _FACTORS_AT_ONCE):
        coefficients = np.zeros((len(slopes[some]) + 1, slopes.shape[1]))
        coefficients[0] = 1
        for terms, (intercept, slope) in enumerate(zip(intercepts[some], slopes[some], strict=True), 1):
            raised = slope * coefficients[:terms]
            coefficients[:terms] *= intercept
            coefficients[1 : terms + 1] += raised
        logs.append(np.log(np.vander(steps, len(coefficients), increasing=True) @ coefficients))
    return reduce(np.add, logs)
