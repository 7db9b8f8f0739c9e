"""Rank-normalised R-hat and effective sample sizes (Vehtari et al. 2021), for many quantities at once.

The figures are ArviZ's. A run asks for them many times, so they are vectorised here and need no compilation. Draws
are arrays of (quantity, chain, draw). Where chains form superchains, R-hat is the nested one (Margossian et al. 2024).
"""

from typing import NamedTuple

import numpy as np
from scipy import fft, special

from jaxgen.sampler.schedule import teams


class Diagnostics(NamedTuple):
    """By quantity. A quantity that never changes has NaN throughout."""

    ess_bulk: np.ndarray
    ess_tail: np.ndarray
    rhat: np.ndarray


def diagnose(draws: np.ndarray) -> Diagnostics:
    draws = np.minimum(np.asarray(draws, float), 1e300)  # ranks serve an infinite value as well as any other
    low, high = np.quantile(draws, [0.05, 0.95], axis=(1, 2), keepdims=True)
    halves = _split(draws)
    scores = _normal_scores(halves)
    folded = _normal_scores(np.abs(halves - np.median(halves, axis=(1, 2), keepdims=True)))
    tail = np.fmin(_ess(1.0 * (halves <= low)), _ess(1.0 * (halves <= high)))
    rhat = _rhat if teams(draws.shape[1]) == draws.shape[1] else _nested_rhat
    return Diagnostics(_ess(scores), tail, np.fmax(rhat(scores), rhat(folded)))


def standard_error(draws: np.ndarray) -> np.ndarray:
    """The Monte Carlo error of each quantity's mean."""
    return np.nan_to_num(draws.std(axis=(1, 2), ddof=1) / np.sqrt(_ess(_split(draws))))


def _split(draws: np.ndarray) -> np.ndarray:
    half = draws.shape[2] // 2
    return np.concatenate([draws[..., :half], draws[..., -half:]], axis=1)


def _normal_scores(draws: np.ndarray) -> np.ndarray:
    flat = draws.reshape(len(draws), -1)
    size, scores = flat.shape[1], np.empty(flat.shape)
    by_double_rank = special.ndtri((np.arange(2 * size + 1) / 2 - 3 / 8) / (size + 1 / 4))
    for row, values in zip(scores, flat, strict=True):
        order = np.argsort(values)
        ends = np.append(np.flatnonzero(np.diff(values[order])) + 1, size)
        ties = np.diff(ends, prepend=0)
        row[order] = np.repeat(by_double_rank[2 * ends - ties + 1], ties)
    return scores.reshape(draws.shape)


def _variances(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Within chains, and the estimate of the whole that also counts their disagreement."""
    within, length = draws.var(axis=2, ddof=1).mean(axis=1), draws.shape[2]
    whole = within * (length - 1) / length + draws.mean(axis=2).var(axis=1, ddof=1)
    return within, np.where(np.ptp(draws, axis=(1, 2)) > 0, whole, np.nan)


def _rhat(draws: np.ndarray) -> np.ndarray:
    within, whole = _variances(draws)
    with np.errstate(divide="ignore"):
        return np.sqrt(whole / within)


def _nested_rhat(halves: np.ndarray) -> np.ndarray:
    """It asks that superchains agree, each of which had one start. Their single chains need not."""
    draws = np.concatenate(np.split(halves, 2, axis=1), axis=2)
    count = teams(draws.shape[1])
    nested = draws[:, : draws.shape[1] // count * count].reshape(len(draws), -1, count, draws.shape[2])
    means = nested.mean(axis=3)
    within = (means.var(axis=1, ddof=1) + nested.var(axis=3, ddof=1).mean(axis=1)).mean(axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        rhat = np.sqrt(1 + means.mean(axis=1).var(axis=1, ddof=1) / within)
    return np.where(np.ptp(draws, axis=(1, 2)) > 0, rhat, np.nan)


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
