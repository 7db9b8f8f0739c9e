"""Comparing runs: which predicts the records best, and how differently they rank the animals."""

import os
from collections.abc import Iterator
from itertools import combinations

import numpy as np
import pandas as pd

from jaxgen.errors import InputError
from jaxgen.results.fit import Fit, load

_IDENTITY = ["row", "trait", "observed", "kind", "count"]
_LEGEND = (
    "Lower DIC is better; higher lpml and loo are. The differences are from the run with the best loo, and that of "
    "lpml is a log pseudo-Bayes factor. Doubtful records have a Pareto k above 0.7: many make lpml and loo unreliable."
)


class Comparison:
    def __init__(self, fits: dict[str, Fit]) -> None:
        self.fits = fits

    def criteria(self) -> pd.DataFrame:
        """A row for each run, best first by PSIS-LOO. DIC is missing where a run's deviance has no closed form."""
        self._require_same_records()
        table = pd.DataFrame([fit.run["criteria"] for fit in self.fits.values()], pd.Index(list(self.fits), name="run"))
        table = table.astype(float).sort_values("loo", ascending=False)
        best = self.fits[table.index[0]].tables["records"]
        for name in "dic", "lpml", "loo":
            table[f"{name}_difference"] = table[name] - table[name].iloc[0]
        gaps = [self.fits[run].tables["records"]["log_loo"] - best["log_loo"] for run in table.index]
        table["loo_difference_se"] = [
            np.sqrt(np.cov(gap, fweights=best["count"], ddof=0) * best["count"].sum()) for gap in gaps
        ]
        return table

    def by_chain(self) -> pd.DataFrame:
        """Each chain's own criteria, whose spread shows their Monte Carlo error."""
        self._require_same_records()
        rows = {
            (run, at + 1): own for run, fit in self.fits.items() for at, own in enumerate(fit.run["criteria_by_chain"])
        }
        return pd.DataFrame.from_dict(rows, orient="index").astype(float).rename_axis(["run", "chain"])

    def rankings(self, top: int = 100, min_progeny: int = 0) -> pd.DataFrame:
        """For each two runs and each genetic component that they share, how their breeding values agree."""
        values, rows = {run: _means(fit, min_progeny) for run, fit in self.fits.items()}, []
        for first, second in combinations(values, 2):
            both = values[first].merge(values[second], on=["component", "id"])
            for component, own in both.groupby("component", sort=False):
                x, y, count = own["mean_x"], own["mean_y"], min(top, len(own))
                if len(own) > 2:
                    shared = [len(ends(x, count).index.intersection(ends(y, count).index)) for ends in _ENDS]
                    rows.append(
                        (first, second, component, len(own), x.corr(y), x.rank().corr(y.rank()), count, *shared)
                    )
        columns = ["first", "second", "component", "animals", "correlation", "rank_correlation"]
        return pd.DataFrame(rows, columns=[*columns, "top", "shared_highest", "shared_lowest"])

    def describe(self, by_chain: bool = False, top: int = 100, min_progeny: int = 0) -> Iterator[str]:
        """Paragraphs of text. The rankings come first, since they stand even where the criteria are refused."""
        for run, fit in self.fits.items():
            if not fit.converged:
                yield f"{run} did not converge, so its figures cannot be relied on."
        if len(rankings := self.rankings(top, min_progeny)):
            yield rankings.to_string(index=False, float_format="{:.4f}".format)
        for table in [self.criteria(), *([self.by_chain()] if by_chain else [])]:
            yield table.astype({"doubtful_records": int}).to_string(float_format="{:.1f}".format, na_rep="")
        yield _LEGEND

    def __repr__(self) -> str:
        try:
            return "\n\n".join(self.describe())
        except InputError as refusal:
            return f"{self.rankings()}\n\n{refusal}"

    def _require_same_records(self) -> None:
        (first, one), *others = ((run, fit.tables["records"][_IDENTITY]) for run, fit in self.fits.items())
        for run, other in others:
            if len(one) != len(other):
                reason = f"{first} has {len(one):,} records and {run} has {len(other):,}"
            elif (differs := _differences(one, other)).any():
                ours, theirs = (" ".join(map(str, table.iloc[differs.argmax()][1:4])) for table in (one, other))
                reason = f"row {one['row'].iloc[differs.argmax()]} is '{ours}' in {first} but '{theirs}' in {run}"
            else:
                continue
            raise InputError(
                f"The criteria cannot be compared: {reason}. Fit the same records, read in the same way: a category's "
                "probability is not a density, and a row that one model drops must be dropped from all."
            )


_ENDS = (pd.Series.nlargest, pd.Series.nsmallest)


def _differences(one: pd.DataFrame, other: pd.DataFrame) -> np.ndarray:
    """A stored run holds nine digits."""
    exact = [name for name in _IDENTITY if name != "observed"]
    differs = (one[exact].to_numpy() != other[exact].to_numpy()).any(axis=1)
    return differs | ~np.isclose(one["observed"], other["observed"], rtol=1e-8, atol=0)


def _means(fit: Fit, min_progeny: int) -> pd.DataFrame:
    animals, values = fit.tables["animals"], fit.tables["breeding_values"]
    return values.loc[
        values["id"].isin(animals.loc[animals["progeny"] >= min_progeny, "id"]), ["component", "id", "mean"]
    ]


def compare(*runs: Fit | str | os.PathLike[str], **named: Fit | str | os.PathLike[str]) -> Comparison:
    """Compare fits, or the folders of runs. Keywords name them: `compare(probit=fit, t="runs/t")`."""
    named = {f"fit {at + 1}" if isinstance(run, Fit) else str(run): run for at, run in enumerate(runs)} | named
    if len(named) < 2:
        raise InputError("A comparison needs two or more different runs.")
    return Comparison({name: run if isinstance(run, Fit) else load(run) for name, run in named.items()})
