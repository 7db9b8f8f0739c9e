"""Pareto-smoothed leave-one-out densities (Vehtari et al. 2024), from each record's largest importance ratios."""

import numpy as np
from scipy import special

FEWEST = 5  # ratios from which a tail is fitted


def smoothed_loo(largest: np.ndarray, others: np.ndarray, draws: int, tail: int) -> tuple[np.ndarray, np.ndarray]:
    """Each record's log leave-one-out density and Pareto k.

    `largest` holds more than `tail` log ratios of each record, and `others` is the log sum of all that it lacks.
    """
    logs = np.sort(largest, axis=1)
    most = logs[:, -1].astype(float)
    ratios = np.exp(logs - most[:, None])
    body = np.exp(others - most) + ratios[:, :-tail].sum(axis=1)
    raw = ratios[:, -tail:]
    cutoff = ratios[:, -tail - 1 : -tail]
    with np.errstate(all="ignore"):
        k, scale = _fit(raw - cutoff)
        fitted = cutoff + scale[:, None] * special.boxcox(1 / (1 - (np.arange(tail) + 0.5) / tail), k[:, None])
        smooth = np.where(np.isfinite(fitted), np.minimum(fitted, 1), raw)
        # Where even the tail's ratios underflow beside the largest, nothing can be fitted or trusted.
        shares = np.where(raw > 0, smooth / raw, 1)
    loo = np.log(draws - tail + shares.sum(axis=1)) - np.log(body + smooth.sum(axis=1)) - most
    return loo, np.where(np.isfinite(k), k, np.where(raw[:, 0] > 0.5, 0, np.inf))


def _fit(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The generalised Pareto shape and scale of each sorted row, by Zhang and Stephens's (2009) posterior mean."""
    size = excess.shape[1]
    points = 30 + int(size**0.5)
    grid = 1 / excess[:, -1:] + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (
        3 * excess[:, [int(size / 4 + 0.5) - 1]]
    )
    # float32 is ample for weighing the grid, and several times faster.
    shapes = np.log(1 - grid.astype(np.float32)[..., None] * excess.astype(np.float32)[:, None]) @ np.full(
        size, 1 / size, np.float32
    )
    weights = special.softmax(
        np.nan_to_num(size * (np.log(-grid / shapes) - shapes - 1), nan=-np.inf, posinf=-np.inf), axis=1
    )
    rate = (grid * weights).sum(axis=1)
    shape = np.log1p(-rate[:, None] * excess).mean(axis=1)
    return (size * shape + 5) / (size + 10), -shape / rate
