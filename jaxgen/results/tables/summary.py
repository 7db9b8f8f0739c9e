"""Summaries of draws: of the parameters, and of the predictive checks."""

import numpy as np
import pandas as pd

from jaxgen.estimands.parameters.heritability import NamedValues
from jaxgen.mcmc.convergence.diagnostics import diagnose, standard_error


def summary_table(parameters: NamedValues) -> pd.DataFrame:
    """A known parameter has no ESS and no R-hat."""
    columns = ["parameter", "mean", "sd", "q2.5", "median", "q97.5", "mode", "mcse", "ess_bulk", "ess_tail", "rhat"]
    rows = [(name, *_moments(draws), *np.ravel(diagnose(draws[None]))) for name, draws in parameters.items()]
    return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(columns[1:], float))


def _moments(draws: np.ndarray) -> tuple[float, ...]:
    if draws.min() == draws.max():
        return draws.min(), 0, *[draws.min()] * 4, 0
    if np.isfinite(draws).all():
        quantiles = np.quantile(draws, [0.025, 0.5, 0.975])
        return draws.mean(), draws.std(ddof=1), *quantiles, _mode(draws.ravel()), *standard_error(draws[None])
    quantiles = np.quantile(draws, [0.025, 0.5, 0.975], method="nearest")
    return np.inf, np.inf, *quantiles, _mode(draws[np.isfinite(draws)]), np.inf


def _mode(draws: np.ndarray) -> float:
    """The peak of a kernel density estimate, reflected at the ends so that a mode on a boundary is found."""
    low, quartile, median, upper_quartile, high = np.quantile(draws, [0, 0.25, 0.5, 0.75, 1])
    spread = min(draws.std(), (upper_quartile - quartile) / 1.34)
    if spread <= 1e-9 * abs(median):
        return median
    counts, edges = np.histogram(draws, 512, (max(low, median - 8 * spread), min(high, median + 8 * spread)))
    bandwidth = spread * len(draws) ** (-1 / 7) / (edges[1] - edges[0])
    kernel = np.exp(-0.5 * (np.arange(-256, 257) / bandwidth) ** 2)
    peak = np.convolve(np.pad(counts, 256, mode="symmetric"), kernel, mode="valid").argmax()
    return (edges[peak] + edges[peak + 1]) / 2


def checks_table(names: list[str], draws: np.ndarray) -> pd.DataFrame:
    """From draws of (chain, draw, check, real or replicated). `mean` to `q97.5` describe their difference."""
    real, replicated = draws.reshape(draws.shape[0] * draws.shape[1], len(names), 2).T.astype(float)
    gap = real - replicated
    columns = {"check": np.array(names, object), "observed": real.mean(axis=1), "replicated": replicated.mean(axis=1)}
    columns |= {"mean": gap.mean(axis=1), "sd": gap.std(axis=1, ddof=1)}
    columns |= dict(zip(("q2.5", "q97.5"), np.quantile(gap, [0.025, 0.975], axis=1), strict=True))
    return pd.DataFrame(columns | {"p_value": (gap <= 0).mean(axis=1)})
