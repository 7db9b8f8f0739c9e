"""Leave-one-out densities, plain and Pareto-smoothed (Vehtari et al. 2024), from the largest importance ratios.

A record's importance ratio in a draw is 1 / p(y | θ), so its CPO is the reciprocal of their mean.
Records are the last axis throughout, so that each step is one pass over many of them.
"""

import math
from functools import reduce

import numpy as np

from jaxgen.runtime.cores import spans

# The numbers of ratios to which a tail may be fitted.
_SHORTEST_TAIL = 5
_LONGEST_TAIL = 200

# The fitted shape is shrunk towards ½, as if by 10 more ratios.
_PRIOR_SHAPE = 0.5
_PRIOR_RATIOS = 10

_FEWEST_GRID_POINTS = 30
_FLAT_TAIL = 0.5  # a tail whose ratios all exceed this share of the largest is harmless, even if it cannot be fitted
_FACTORS_AT_ONCE = 8  # so that their product fits float64 wherever each fits float32


def leave_one_out_densities(
    largest: np.ndarray, others: np.ndarray, draws: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each record's log CPO, log PSIS-LOO density and Pareto k, from some superchains with so many `draws` in all.

    `largest` holds log ratios as (superchain, kept, record), falling along `kept` and padded with −inf.
    `others` is the log of the sum of the ratios that were not kept, as (superchain, record).
    """
    superchains, kept, _ = largest.shape
    tail_length = _tail_length(superchains, kept, draws)

    # Ratios are held relative to each record's largest, which is then 1.
    log_ratios = _pooled(largest).astype(float, order="C")
    log_largest = log_ratios[0]
    ratios = np.exp(log_ratios - log_largest)
    tail = ratios[:tail_length]
    body_sum = ratios[tail_length:].sum(axis=0) + np.exp(others - log_largest).sum(axis=0)
    log_cpo = np.log(draws / (body_sum + tail.sum(axis=0))) - log_largest
    if tail_length < _SHORTEST_TAIL:
        return log_cpo, log_cpo, np.full(len(log_largest), np.inf)

    # LOO = Σ w p(y | θ) / Σ w, for smoothed ratios w. In the body w is the ratio itself, so w p(y | θ) = 1.
    with np.errstate(all="ignore"):
        smoothed, pareto_k = _smoothed_tail(tail, cutoff=ratios[tail_length])
        weighted_densities = np.where(tail > 0, smoothed / tail, 1)
    numerator = draws - tail_length + weighted_densities.sum(axis=0)
    log_loo = np.log(numerator) - np.log(body_sum + smoothed.sum(axis=0)) - log_largest
    return log_cpo, log_loo, pareto_k


def _tail_length(superchains: int, kept: int, draws: int) -> int:
    """The number of ratios to smooth: as many as Vehtari et al. advise, as far as those that were kept allow."""
    advised = math.ceil(min(draws / 5, 3 * math.sqrt(draws)))
    # One chain needs a ratio to spare, as the cutoff.
    # The largest half of what several chains keep is all but surely the largest of all their draws.
    usable = kept - 1 if superchains == 1 else superchains * kept // 2
    return min(advised, usable, _LONGEST_TAIL)


def _pooled(largest: np.ndarray) -> np.ndarray:
    """All the superchains' log ratios in one falling list, as (ratio, record)."""
    if len(largest) == 1:
        return largest[0]
    by_record = np.concatenate(largest).T.copy()  # NumPy sorts fastest along the last axis
    by_record.sort()
    return by_record.T[::-1]


def _smoothed_tail(tail: np.ndarray, cutoff: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The quantiles of a generalised Pareto distribution that replace the ratios above a cutoff, and its shape k.

    No quantile exceeds the largest ratio. Where nothing can be fitted, the ratios stay as they are.
    """
    shape, scale = _fit_generalised_pareto(tail - cutoff)
    upper_probabilities = (np.arange(len(tail))[:, None] + 0.5) / len(tail)
    quantiles = cutoff + scale / shape * np.expm1(-shape * np.log(upper_probabilities))
    smoothed = np.where(np.isfinite(quantiles), np.minimum(quantiles, 1), tail)

    # The fit fails where the ratios are equal, which is harmless. It also fails where even the tail's ratios underflow
    # beside the largest, and then nothing can be trusted.
    shape_without_fit = np.where(tail[-1] > _FLAT_TAIL, 0, np.inf)
    return smoothed, np.where(np.isfinite(shape), shape, shape_without_fit)


def _fit_generalised_pareto(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The generalised Pareto shape and scale of each falling column, by Zhang and Stephens's (2009) posterior mean.

    With the largest excess as the unit, their grid of rates is θ = 1 − spacing × step, and only the spacing depends on
    the record.
    """
    size = len(excess)
    grid_points = _FEWEST_GRID_POINTS + int(size**0.5)
    steps = np.sqrt(grid_points / (np.arange(grid_points) + 0.5)) - 1
    x = excess / excess[0]
    lower_quartile = x[-int(size / 4 + 0.5)]
    spacing = 1 / (3 * lower_quartile)

    # At each θ, the likeliest shape is the mean of log(1 − θx).
    # θ and that shape are both near 0 somewhere on the grid. Once they are formed, float32 is ample for weighing it.
    shapes = _log_products(1 - x, spacing * x, steps).astype(np.float32) / size
    minus_rates = (np.outer(steps, spacing) - 1).astype(np.float32)
    log_likelihood = size * (np.log(minus_rates / shapes) - shapes)
    log_likelihood[~np.isfinite(log_likelihood)] = -np.inf
    weights = np.exp(log_likelihood - log_likelihood.max(axis=0))

    mean_step = steps.astype(np.float32) @ weights / weights.sum(axis=0)
    rate = 1 - spacing * mean_step
    shape = np.log1p(-rate * x).mean(axis=0)
    scale = -shape / rate * excess[0]
    shrunk_shape = (size * shape + _PRIOR_RATIOS * _PRIOR_SHAPE) / (size + _PRIOR_RATIOS)
    return shrunk_shape, scale


def _log_products(intercepts: np.ndarray, slopes: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """For each step, the sum of log(intercept + slope × step) down each column. None of the three is negative.

    The factors multiply out to a polynomial in the step, which then takes one logarithm in place of one for each.
    """
    logs = []
    for factors in spans(len(slopes), _FACTORS_AT_ONCE):
        coefficients = _multiplied_out(intercepts[factors], slopes[factors])
        powers_of_steps = np.vander(steps, len(coefficients), increasing=True)
        logs.append(np.log(powers_of_steps @ coefficients))
    return reduce(np.add, logs)


def _multiplied_out(intercepts: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """The coefficients of 1, s, s², ... in the product of (intercept + slope × s) down each column."""
    coefficients = np.zeros((len(slopes) + 1, slopes.shape[1]))
    coefficients[0] = 1
    for degree, (intercept, slope) in enumerate(zip(intercepts, slopes, strict=True), 1):
        of_next_power = slope * coefficients[:degree]
        coefficients[:degree] *= intercept
        coefficients[1 : degree + 1] += of_next_power
    return coefficients
