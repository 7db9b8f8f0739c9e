"""The tables of a fit, in the user's units and under the user's labels."""

import numpy as np
import pandas as pd

from jaxgen.design.parameters import Named
from jaxgen.design.problem import Problem
from jaxgen.design.random import GENETIC
from jaxgen.sampler.diagnostics import diagnose, standard_error
from jaxgen.sampler.run import Run


def summary_table(parameters: Named) -> pd.DataFrame:
    """A known parameter has no ESS and no R-hat."""
    rows = []
    for name, draws in parameters.items():
        varies, quantiles = np.ptp(draws) > 0, np.quantile(draws, [0.025, 0.5, 0.975])
        mean, sd, mode = (
            (draws.mean(), draws.std(ddof=1), _mode(draws.ravel())) if varies else (quantiles[1], 0, quantiles[1])
        )
        rows.append((name, mean, sd, *quantiles, mode, *standard_error(draws[None]), *np.ravel(diagnose(draws[None]))))
    columns = ["parameter", "mean", "sd", "q2.5", "median", "q97.5", "mode", "mcse", "ess_bulk", "ess_tail", "rhat"]
    return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(columns[1:], float))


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


def _by_level(problem: Problem, run: Run, at: int) -> pd.DataFrame:
    levels, components = problem.terms[at].levels, problem.reporting.components[at]
    mean, sd, mcse = (moment[:, : len(levels)].ravel() for moment in run.moments.effects(1 + at))
    labels = {
        "component": np.repeat(np.array(components, object), len(levels)),
        "level": np.tile(levels, len(components)),
    }
    return pd.DataFrame(labels | {"mean": mean, "sd": sd, "mcse": mcse})


def breeding_value_table(problem: Problem, run: Run) -> pd.DataFrame:
    columns = ["id", "component", "mean", "sd", "reliability", "mcse"]
    for at, term in enumerate(problem.terms):
        if term.matrix.name == GENETIC and problem.pedigree is not None:
            table = _by_level(problem, run, at).rename(columns={"level": "id"})
            variances = [run.parameters[f"var[{name}]"].mean() for name in problem.reporting.components[at]]
            prior = np.outer(variances, 1 + problem.pedigree.inbreeding[: len(term.levels)]).ravel()
            return table.assign(reliability=np.maximum(1 - table["sd"] ** 2 / prior, 0))[columns]
    return pd.DataFrame(columns=columns).astype(dict.fromkeys(columns[2:], float))


def effect_table(problem: Problem, run: Run) -> pd.DataFrame:
    fixed, (mean, sd, _) = problem.reporting.fixed, run.moments.effects(0)
    tables = [fixed.assign(mean=fixed["offset"] + mean, sd=sd)]
    tables += [_by_level(problem, run, at) for at, term in enumerate(problem.terms) if term.matrix.name != GENETIC]
    return pd.concat([table[["component", "level", "mean", "sd"]] for table in tables], ignore_index=True)


def record_table(problem: Problem, run: Run) -> pd.DataFrame:
    records = problem.records
    row, trait = np.nonzero(records.observed.T)
    observed, unit = records.response[trait, row], records.units[trait]
    residual = run.moments.residual[trait, row] * unit
    return pd.DataFrame(
        {
            "row": records.input_rows[row],
            "trait": np.array([own.name for own in problem.model.trait], object)[trait],
            "observed": observed,
            "fitted": observed - residual,
            "residual": residual,
            "log_cpo": run.moments.log_cpo[trait, row] - np.log(unit),
        }
    )
