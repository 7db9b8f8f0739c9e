"""Fitting the replicates of one design and family by one method, and holding the estimates against the truth."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

import jaxgen
from benchmarks.awkward.designs import DESIGNS
from benchmarks.awkward.records import FAMILIES, Replicate, simulate

MERIT = "breeding values"
_MCMC = {"chains": 2, "ess": 100, "max_cycles": 20_000}


def methods(family: str) -> tuple[str, ...]:
    """The methods that take a family. For Gaussian and Box-Cox traits, `laplace` and `em` are REML."""
    by_family = {"gaussian": ("reml",), "boxcox": ("reml",), "mixture": ("mcem",)}
    return ("fit", *by_family.get(family, ("laplace", "em")))


def errors(design: str, family: str, method: str, replicates: int) -> pd.DataFrame:
    """A row for each replicate and parameter. One that was refused has the refusal, and no parameter."""
    layout = DESIGNS[design]()
    rows = []
    for seed in range(replicates):
        rng = np.random.default_rng([seed, *design.encode(), *family.encode()])
        replicate = simulate(layout, FAMILIES[family], rng)
        try:
            rows += [{"replicate": seed} | row for row in _errors_of(replicate, method)]
        except jaxgen.InputError as refusal:
            rows.append({"replicate": seed, "refusal": str(refusal)})
    return pd.DataFrame(rows, columns=["replicate", "parameter", "error", "se", "covered", "converged", "refusal"])


def _errors_of(replicate: Replicate, method: str) -> Iterator[dict[str, Any]]:
    with warnings.catch_warnings(category=jaxgen.ConvergenceWarning, action="ignore"):
        if method == "fit":
            result = jaxgen.fit(replicate.formula, quiet=True, **replicate.keys, **_MCMC)
            summary = result.summary().rename(columns={"mean": "estimate", "sd": "se", "q2.5": "low", "q97.5": "high"})
        else:
            result = jaxgen.solve(replicate.formula, variances=method, quiet=True, **replicate.keys)
            summary = result.intervals()[0].set_index("parameter")

    for name, true in replicate.truth.items():
        estimate = summary.loc[name]
        covered = estimate["low"] <= true <= estimate["high"] if estimate["se"] > 0 else np.nan
        row = {"parameter": name, "error": estimate["estimate"] - true, "se": estimate["se"], "covered": 1.0 * covered}
        yield row | {"converged": result.converged}

    values = result.breeding_values(result.breeding_values()["component"].iloc[0]).set_index("id")
    missed_by = values["mean"] - replicate.merit[values.index]
    yield {"parameter": MERIT, "covered": np.mean(abs(missed_by) <= 1.96 * values["sd"]), "converged": result.converged}


def summarised(errors: pd.DataFrame) -> pd.DataFrame:
    """By parameter: the bias, the root mean square of the reported SEs, and the coverage of 95% intervals.

    A method that gives no standard errors is held to the spread of its estimates.
    """
    by_parameter = errors.dropna(subset="parameter").groupby("parameter", sort=False)
    reported = by_parameter["se"].agg(lambda se: np.sqrt((se**2).mean()))
    table = pd.DataFrame({"bias": by_parameter["error"].mean(), "se": reported.fillna(by_parameter["error"].std())})
    return table.assign(coverage=by_parameter["covered"].mean(), replicates=by_parameter.size())
