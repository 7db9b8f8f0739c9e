"""R-hat and Monte Carlo errors for many short chains (Margossian et al. 2024).

A superchain is a group of chains that share a start. If they are short, what is left of that start moves them all
alike, and no single chain can show it. So errors come from the spread of the chains' means and of the superchains'
means, and not from autocorrelations.

Draws are arrays of (quantity, chain, draw), and chain k belongs to superchain k % 8.
"""

import numpy as np

from jaxgen.mcmc.schedule import SUPERCHAINS

# The superchains are few, so an error divided by their spread follows Student's t, which has this variance.
_VARIANCE_OF_T = (SUPERCHAINS - 1) / (SUPERCHAINS - 3)


def variance_of_mean(if_independent: np.ndarray, between_superchains: np.ndarray) -> np.ndarray:
    """The Monte Carlo variance of the mean of all the draws.

    `if_independent` is what it would be for independent chains, and `between_superchains` is the variance of the
    superchains' means.
    """
    excess = np.maximum(between_superchains / SUPERCHAINS - if_independent, 0)
    return if_independent + _VARIANCE_OF_T * excess


def effective_size(draws: np.ndarray) -> np.ndarray:
    """Each quantity's posterior variance over the Monte Carlo variance of its mean. It is at most n log₁₀ n."""
    chain_means = draws.mean(axis=2)
    if_independent = chain_means.var(axis=1, ddof=1) / chain_means.shape[1]
    between_superchains = _variance_between_superchains(chain_means)
    with np.errstate(divide="ignore", invalid="ignore"):
        ess = draws.var(axis=(1, 2), ddof=1) / variance_of_mean(if_independent, between_superchains)
    draw_count = draws[0].size
    return nan_if_constant(draws, np.minimum(ess, draw_count * np.log10(draw_count)))


def nested_rhat(draws: np.ndarray) -> np.ndarray:
    """An R-hat that is near 1 if the superchains agree, even though their single chains do not."""
    chain_means = draws.mean(axis=2)
    between_chains = _by_superchain(chain_means).var(axis=1, ddof=1)
    within_chains = _by_superchain(draws.var(axis=2, ddof=1)).mean(axis=1)
    within_superchains = (between_chains + within_chains).mean(axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        rhat = np.sqrt(1 + _variance_between_superchains(chain_means) / within_superchains)
    return nan_if_constant(draws, rhat)


def nan_if_constant(draws: np.ndarray, by_quantity: np.ndarray) -> np.ndarray:
    """A statistic of each quantity, with NaN for those whose draws never change."""
    return np.where(np.ptp(draws, axis=(1, 2)) > 0, by_quantity, np.nan)


def _variance_between_superchains(chain_means: np.ndarray) -> np.ndarray:
    superchain_means = _by_superchain(chain_means).mean(axis=1)
    return superchain_means.var(axis=1, ddof=1)


def _by_superchain(by_chain: np.ndarray) -> np.ndarray:
    """Rearrange as (quantity, member, superchain), without the last few chains if they would make the sizes unequal."""
    members = by_chain.shape[1] // SUPERCHAINS
    return by_chain[:, : members * SUPERCHAINS].reshape(len(by_chain), members, SUPERCHAINS)
