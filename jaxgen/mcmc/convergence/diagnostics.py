"""Rank-normalised R-hat and effective sample sizes (Vehtari et al. 2021), for many quantities at once.

For a few chains the figures are ArviZ's, and many chains are judged by their superchains. A run asks for the figures
often, so they are vectorised here and need no compilation. Draws are arrays of (quantity, chain, draw).
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import fft, special

from jaxgen.mcmc.convergence import superchains
from jaxgen.mcmc.schedule import superchain_count


class Diagnostics(NamedTuple):
    """By quantity. A quantity that never changes has NaN throughout."""

    ess_bulk: np.ndarray
    ess_tail: np.ndarray
    rhat: np.ndarray


def diagnose(draws: np.ndarray) -> Diagnostics:
    draws = np.minimum(np.asarray(draws, float), 1e300)  # ranks serve an infinite value as well as any other
    low, high = np.quantile(draws, [0.05, 0.95], axis=(1, 2), keepdims=True)
    if _has_superchains(draws):
        ess, rhat = superchains.effective_size, superchains.nested_rhat
    else:
        ess, rhat, draws = _ess, _rhat, _split(draws)
    scores = _normal_scores(draws)
    folded = _normal_scores(np.abs(draws - np.median(draws, axis=(1, 2), keepdims=True)))
    tail = np.fmin(ess(1.0 * (draws <= low)), ess(1.0 * (draws <= high)))
    return Diagnostics(ess(scores), tail, np.fmax(rhat(scores), rhat(folded)))


def standard_error(draws: np.ndarray) -> np.ndarray:
    """The Monte Carlo error of each quantity's mean."""
    ess = superchains.effective_size(draws) if _has_superchains(draws) else _ess(_split(draws))
    return np.nan_to_num(draws.std(axis=(1, 2), ddof=1) / np.sqrt(ess))


def _has_superchains(draws: np.ndarray) -> bool:
    return superchain_count(draws.shape[1]) < draws.shape[1]


def _split(draws: np.ndarray) -> np.ndarray:
    half = draws.shape[2] // 2
    return np.concatenate([draws[..., :half], draws[..., -half:]], axis=1)


def _normal_scores(draws: np.ndarray) -> np.ndarray:
    flat = draws.reshape(len(draws), -1)
    size, scores = flat.shape[1], np.empty(flat.shape)
    by_double_rank = _scores_by_double_rank(size)
    for row, values in zip(scores, flat, strict=True):
        order = np.argsort(values)
        ends = np.append(np.flatnonzero(np.diff(values[order])) + 1, size)
        ties = np.diff(ends, prepend=0)
        row[order] = np.repeat(by_double_rank[2 * ends - ties + 1], ties)
    return scores.reshape(draws.shape)


@lru_cache(maxsize=2)
def _scores_by_double_rank(size: int) -> np.ndarray:
    return special.ndtri((np.arange(2 * size + 1) / 2 - 3 / 8) / (size + 1 / 4))


def _variances(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Within chains, and the estimate of the whole that also counts their disagreement."""
    within, length = draws.var(axis=2, ddof=1).mean(axis=1), draws.shape[2]
    whole = within * (length - 1) / length + draws.mean(axis=2).var(axis=1, ddof=1)
    return within, np.where(np.ptp(draws, axis=(1, 2)) > 0, whole, np.nan)


def _rhat(draws: np.ndarray) -> np.ndarray:
    within, whole = _variances(draws)
    with np.errstate(divide="ignore"):
        return np.sqrt(whole / within)


def _ess(draws: np.ndarray) -> np.ndarray:
    """By Geyer's initial monotone sequence."""
    _, chains, length = draws.shape
    padded = fft.next_fast_len(2 * length, real=True)
    spectrum = fft.rfft(draws - draws.mean(axis=2, keepdims=True), padded)
    covariance = fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(axis=1), padded)[:, :length] / length
    within, whole = _variances(draws)
    correlation = 1 - (within[:, None] - covariance) / whole[:, None]
    correlation[:, 0] = 1

    count = max(1, (length - 1) // 2)
    even = correlation[:, 0 : 2 * count : 2]
    pairs = correlation[:, : 2 * count].reshape(len(draws), count, 2).sum(axis=2)
    used = np.minimum(np.cumprod(pairs > 0, axis=1).sum(axis=1, keepdims=True), count - 1)
    total = (np.minimum.accumulate(pairs, axis=1) * (np.arange(count) < used)).sum(axis=1)
    time = 2 * total - 1 + np.maximum(np.take_along_axis(even, used, axis=1)[:, 0], 0)
    return np.where(np.isnan(whole), np.nan, chains * length / np.maximum(time, 1 / np.log10(chains * length)))
