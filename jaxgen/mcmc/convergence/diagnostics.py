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

_TAIL_PROBABILITIES = (0.05, 0.95)
_HUGE = 1e300  # stands in for an infinite draw, which ranks serve as well as any other


class Diagnostics(NamedTuple):
    """Each field has an entry for each quantity. A quantity that never changes has NaN in all three."""

    ess_bulk: np.ndarray
    ess_tail: np.ndarray
    rhat: np.ndarray


def diagnose(draws: np.ndarray) -> Diagnostics:
    draws = np.minimum(np.asarray(draws, float), _HUGE)
    lower, upper = np.quantile(draws, _TAIL_PROBABILITIES, axis=(1, 2), keepdims=True)
    if _has_superchains(draws):
        ess = superchains.effective_size
        rhat = superchains.nested_rhat
    else:
        ess = _ess
        rhat = _rhat
        draws = _split_in_halves(draws)

    scores = _normal_scores(draws)
    median = np.median(draws, axis=(1, 2), keepdims=True)
    folded_scores = _normal_scores(np.abs(draws - median))  # they show chains that differ in spread
    ess_of_lower = ess((draws <= lower).astype(float))
    ess_of_upper = ess((draws <= upper).astype(float))
    return Diagnostics(
        ess_bulk=ess(scores),
        ess_tail=np.fmin(ess_of_lower, ess_of_upper),
        rhat=np.fmax(rhat(scores), rhat(folded_scores)),
    )


def standard_error(draws: np.ndarray) -> np.ndarray:
    """The Monte Carlo error of each quantity's mean."""
    ess = superchains.effective_size(draws) if _has_superchains(draws) else _ess(_split_in_halves(draws))
    return np.nan_to_num(draws.std(axis=(1, 2), ddof=1) / np.sqrt(ess))


def _has_superchains(draws: np.ndarray) -> bool:
    chains = draws.shape[1]
    return superchain_count(chains) < chains


def _split_in_halves(draws: np.ndarray) -> np.ndarray:
    """Count each half of a chain as a chain, so that a trend shows as disagreement."""
    half = draws.shape[2] // 2
    return np.concatenate([draws[..., :half], draws[..., -half:]], axis=1)


def _normal_scores(draws: np.ndarray) -> np.ndarray:
    """Replace each draw by the normal quantile of its rank in all chains. Tied draws share their mean rank."""
    pooled = draws.reshape(len(draws), -1)
    draw_count = pooled.shape[1]
    scores = np.empty(pooled.shape)
    by_double_rank = _scores_by_double_rank(draw_count)
    for quantity, values in enumerate(pooled):
        order = np.argsort(values)
        # Each run of equal values has a last rank, counted from 1, and a length.
        last_ranks = np.append(np.flatnonzero(np.diff(values[order])) + 1, draw_count)
        ties = np.diff(last_ranks, prepend=0)
        double_ranks = 2 * last_ranks - ties + 1
        scores[quantity][order] = np.repeat(by_double_rank[double_ranks], ties)
    return scores.reshape(draws.shape)


@lru_cache(maxsize=2)
def _scores_by_double_rank(draw_count: int) -> np.ndarray:
    """Blom's normal scores, indexed by twice the rank, since the mean rank of a tie may end in a half."""
    ranks = np.arange(2 * draw_count + 1) / 2
    return special.ndtri((ranks - 3 / 8) / (draw_count + 1 / 4))


def _variances(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The variance within chains, and the estimate of the total variance that also counts their disagreement."""
    length = draws.shape[2]
    within = draws.var(axis=2, ddof=1).mean(axis=1)
    between = draws.mean(axis=2).var(axis=1, ddof=1)
    total = within * (length - 1) / length + between
    return within, superchains.nan_if_constant(draws, total)


def _rhat(draws: np.ndarray) -> np.ndarray:
    within, total = _variances(draws)
    with np.errstate(divide="ignore"):
        return np.sqrt(total / within)


def _ess(draws: np.ndarray) -> np.ndarray:
    """The number n of draws over their autocorrelation time. It is at most n log₁₀ n."""
    _, chains, length = draws.shape
    within, total = _variances(draws)
    autocorrelations = 1 - (within[:, None] - _autocovariances(draws)) / total[:, None]
    autocorrelations[:, 0] = 1
    draw_count = chains * length
    time = np.maximum(_autocorrelation_time(autocorrelations), 1 / np.log10(draw_count))
    return np.where(np.isnan(total), np.nan, draw_count / time)


def _autocovariances(draws: np.ndarray) -> np.ndarray:
    """The mean over the chains of their autocovariances, as (quantity, lag)."""
    length = draws.shape[2]
    padded_length = fft.next_fast_len(2 * length, real=True)
    spectrum = fft.rfft(draws - draws.mean(axis=2, keepdims=True), padded_length)
    mean_power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    return fft.irfft(mean_power, padded_length)[:, :length] / length


def _autocorrelation_time(autocorrelations: np.ndarray) -> np.ndarray:
    """Estimate 1 + 2 Σ ρ by Geyer's initial monotone sequence.

    The lags are summed in pairs, which count up to the first that is not positive, and may not rise. The even lag of
    the next pair counts too, if it is positive.
    """
    quantities, length = autocorrelations.shape
    pair_count = max(1, (length - 1) // 2)
    paired = autocorrelations[:, : 2 * pair_count].reshape(quantities, pair_count, 2)
    pair_sums = paired.sum(axis=2)

    leading_positive_pairs = np.cumprod(pair_sums > 0, axis=1).sum(axis=1, keepdims=True)
    pairs_used = np.minimum(leading_positive_pairs, pair_count - 1)
    is_used = np.arange(pair_count) < pairs_used
    monotone_sums = np.minimum.accumulate(pair_sums, axis=1)
    total = (monotone_sums * is_used).sum(axis=1)
    next_even_lag = np.take_along_axis(paired[:, :, 0], pairs_used, axis=1)[:, 0]
    return 2 * total - 1 + np.maximum(next_even_lag, 0)
