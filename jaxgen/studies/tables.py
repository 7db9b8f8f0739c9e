"""What a sweep found, over its replicates."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxgen.results.fit import WITHOUT_MEAN
from jaxgen.results.pages.page import fragment, render
from jaxgen.studies.page import sections
from jaxgen.studies.plan import Job

_KEY = ["scenario", "model"]
_CRITERIA = {"dic": -1, "lpml": 1, "loo": 1}  # the sign that makes higher better


@dataclass(frozen=True, repr=False)
class Sweep:
    """What `jaxgen.sweep` returns: tables by fit (`fits`, `estimates`), and over the replicates (the rest)."""

    name: str
    fits: pd.DataFrame
    estimates: pd.DataFrame
    convergence: pd.DataFrame
    parameters: pd.DataFrame
    accuracy: pd.DataFrame
    choices: pd.DataFrame

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        return {name: own for name, own in vars(self).items() if isinstance(own, pd.DataFrame)}

    @property
    def converged(self) -> bool:
        return not self.convergence[["unconverged", "failed"]].to_numpy().any()

    def report(self) -> str:
        return render(f"jaxgen: the study {self.name}", sections(self))

    def _repr_html_(self) -> str:
        return fragment(sections(self))

    def __repr__(self) -> str:
        tables = (own for own in (self.parameters, self.accuracy, self.choices, self.convergence) if len(own))
        return "\n\n".join(own.to_string(index=False, float_format="{:.3g}".format, na_rep="") for own in tables)


def tabulate(name: str, outcomes: dict[Job, dict[str, Any] | None]) -> Sweep:
    """Unconverged replicates count, since leaving them out would select the easy data sets."""
    done = {job: own for job, own in outcomes.items() if own is not None}

    def rows(part: str, columns: list[str]) -> pd.DataFrame:
        found = [job._asdict() | row for job, own in done.items() for row in own.get(part, ())]
        return pd.DataFrame(found) if found else pd.DataFrame(columns=[*Job._fields, *columns])

    fits = pd.DataFrame(
        [job._asdict() | {"error": ""} | own | own.get("criteria", {}) for job, own in done.items()],
        columns=[*Job._fields, "converged", "cycles", *_CRITERIA, "error", "kinds"],
    ).astype(dict.fromkeys(["converged", "cycles", *_CRITERIA], float))
    states = pd.DataFrame(list(outcomes)).assign(
        fitted=[bool(own) and "error" not in (own or {}) for own in outcomes.values()],
        unconverged=[(own or {}).get("converged") is False for own in outcomes.values()],
        failed=["error" in (own or {}) for own in outcomes.values()],
        waiting=[own is None for own in outcomes.values()],
    )
    estimates = rows("estimates", ["parameter", "truth", "mean", "sd", "q2.5", "median", "q97.5", "rank"])
    accuracy = rows("accuracy", ["component", "accuracy", "slope", "reliability"]).drop(columns="replicate")
    return Sweep(
        name,
        fits.drop(columns="kinds"),
        estimates,
        states.drop(columns="replicate").groupby(_KEY, sort=False).sum().reset_index(),
        _parameters(estimates),
        accuracy.groupby([*_KEY, "component"], sort=False).mean().reset_index(),
        _choices(fits),
    )


def _parameters(estimates: pd.DataFrame) -> pd.DataFrame:
    from scipy import stats  # here, since it takes a quarter of a second

    found = []
    for key, own in estimates.groupby([*_KEY, "parameter"], sort=False):
        estimate, true = own["mean"].mask(own["parameter"].str.match(WITHOUT_MEAN), own["median"]), own["truth"]
        row = dict(zip([*_KEY, "parameter"], key, strict=True)) | {"replicates": len(own), "estimate": estimate.mean()}
        if np.isfinite(true).all() and np.isfinite(estimate).all():
            error, covered = estimate - true, true.between(own["q2.5"], own["q97.5"])
            row |= {
                "truth": true.mean(),
                "bias": error.mean(),
                "bias_se": error.sem(),
                "rmse": (error**2).mean() ** 0.5,
            }
            is_drawn = true.nunique() > 1
            row |= {
                "coverage": covered.mean(),
                "calibration_p": stats.kstest(own["rank"], "uniform").pvalue if is_drawn else np.nan,
            }
        found.append(row)
    columns = ["parameter", "replicates", "truth", "estimate", "bias", "bias_se", "rmse", "coverage", "calibration_p"]
    return pd.DataFrame(found, columns=[*_KEY, *columns])


def _choices(fits: pd.DataFrame) -> pd.DataFrame:
    """Among the models that read the records alike, in the replicates where all of them have the criterion."""
    found, fits = [], fits.dropna(subset="kinds")
    for (scenario, _), own in fits.groupby(["scenario", fits["kinds"].map(str)], sort=False):
        for criterion, sign in _CRITERIA.items():
            scores = sign * own.pivot(index="replicate", columns="model", values=criterion).dropna()
            for model in scores.columns if scores.shape[1] > 1 and len(scores) else ():
                found.append((scenario, model, criterion, len(scores), (scores.idxmax(axis=1) == model).mean()))
    return pd.DataFrame(found, columns=[*_KEY, "criterion", "replicates", "chosen"])
