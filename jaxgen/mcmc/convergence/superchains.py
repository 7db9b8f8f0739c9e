"""R-hat and Monte Carlo errors for many short chains (Margossian et al. 2024).

The chains of a superchain share a start. If they are short, what is left of that start moves them all alike, and no
single chain can show it. So errors come from the spread of the chains' means and of the superchains' means, and not
from autocorrelations. Draws are arrays of (quantity, chain, draw), and chain k belongs to superchain k % 8.
"""

import numpy as np

from jaxgen.mcmc.schedule import SUPERCHAINS

# The superchains are few, so an error over their spread follows Student's t. This is that distribution's variance.
_ALLOWANCE = (SUPERCHAINS - 1) / (SUPERCHAINS - 3)


def variance_of_mean(if_independent: np.ndarray, between_superchains: np.ndarray) -> np.ndarray:
    """From what it would be for independent chains, and from the variance of the superchains' means."""
    excess = np.maximum(between_superchains / SUPERCHAINS - if_independent, 0)
    return if_independent + _ALLOWANCE * excess


def effective_size(draws: np.ndarray) -> np.ndarray:
    means = draws.mean(axis=2)
    independent = means.var(axis=1, ddof=1) / means.shape[1]
    between = _by_superchain(means).mean(axis=1).var(axis=1, ddof=1)
    size = draws[0].size
    with np.errstate(divide="ignore", invalid="ignore"):
        found = draws.var(axis=(1, 2), ddof=1) / variance_of_mean(independent, between)
    return np.where(np.ptp(draws, axis=(1, 2)) > 0, np.minimum(found, size * np.log10(size)), np.nan)


def nested_rhat(draws: np.ndarray) -> np.ndarray:
    """It asks that the superchains agree. Their single chains need not."""
    means, variances = _by_superchain(draws.mean(axis=2)), _by_superchain(draws.var(axis=2, ddof=1))
    within = (means.var(axis=1, ddof=1) + variances.mean(axis=1)).mean(axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        rhat = np.sqrt(1 + means.mean(axis=1).var(axis=1, ddof=1) / within)
    return np.where(np.ptp(draws, axis=(1, 2)) > 0, rhat, np.nan)


def _by_superchain(by_chain: np.ndarray) -> np.ndarray:
    """As (quantity, member, superchain), without the few chains that would make them unequal."""
    members = by_chain.shape[1] // SUPERCHAINS
    return by_chain[:, : members * SUPERCHAINS].reshape(len(by_chain), members, SUPERCHAINS)
