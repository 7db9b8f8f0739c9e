"""Comparing runs: which predicts the records best, and how differently they rank the animals."""

import contextlib
import os
import re
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from jaxgen.errors import InputError, listing
from jaxgen.results.fit import Fit
from jaxgen.results.loading import load
from jaxgen.results.pages.comparison import sections
from jaxgen.results.pages.page import fragment, render
from jaxgen.results.result import Result
from jaxgen.results.storage.files import write_table
from jaxgen.results.storage.folder import REPORT, Folder, check_destination, staged

_IDENTITY = ["row", "trait", "observed", "kind", "count"]
_AGREEMENT = ("correlation", "rank_correlation", "slope")
_FILES = ("criteria.csv", "rankings.csv", REPORT)


class Comparison:
    """Solved runs have no criteria, and are compared by their breeding values alone."""

    LEGEND = (
        "Lower DIC is better; higher lpml and loo are. The differences are from the run with the best loo, and that of "
        "lpml is a log pseudo-Bayes factor. Doubtful records have a Pareto k above 0.7: many make lpml and loo "
        "unreliable."
    )

    def __init__(self, runs: dict[str, Result]) -> None:
        self.runs, self.fits = runs, {name: run for name, run in runs.items() if isinstance(run, Fit)}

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
        """For each two runs and each two genetic components that match, how their breeding values and SDs agree.

        Slopes are those of the second run's on the first's.
        """
        rows = []
        for *names, x, y in self.pairs(min_progeny):
            count = min(top, len(x))
            shared = [len(ends(x["mean"], count).index.intersection(ends(y["mean"], count).index)) for ends in _ENDS]
            means, sds = (_agreement(x[column], y[column]) for column in ("mean", "sd"))
            rows.append((*names, len(x), *means, count, *shared, *sds))
        columns = ["first", "second", "component", "animals", *_AGREEMENT, "top", "shared_highest", "shared_lowest"]
        return pd.DataFrame(rows, columns=[*columns, *(f"sd_{name}" for name in _AGREEMENT)])

    def pairs(self, min_progeny: int) -> Iterator[tuple[str, str, str, pd.DataFrame, pd.DataFrame]]:
        """Two runs, a component, and each run's values of the animals that both have."""
        values = {run: _values(own, min_progeny) for run, own in self.runs.items()}
        for first, second in combinations(values, 2):
            for one, other in _matching(list(values[first]), list(values[second])):
                x, y = values[first][one].align(values[second][other], join="inner", axis=0)
                if len(x) > 2:
                    yield first, second, one if one == other else f"{one} / {other}", x, y

    def doubts(self) -> Iterator[str]:
        return (
            f"{run} did not converge, so its figures cannot be relied on."
            for run, own in self.runs.items()
            if not own.converged
        )

    def save(
        self, folder: Folder, overwrite: bool = False, by_chain: bool = False, top: int = 100, min_progeny: int = 0
    ) -> None:
        """The page, and its tables."""
        check_destination(folder := Path(folder).expanduser(), overwrite, (), _FILES)
        page = render("jaxgen: a comparison of runs", sections(self, by_chain, top, min_progeny))
        with staged(folder, _FILES) as scratch:
            (scratch / REPORT).write_text(page, encoding="utf-8")
            write_table(self.rankings(top, min_progeny), scratch / "rankings.csv")
            with contextlib.suppress(InputError):  # the page says why there are none
                write_table(self.criteria().reset_index(), scratch / "criteria.csv")

    def _repr_html_(self) -> str:
        return fragment(sections(self, False, 100, 0))

    def describe(self, by_chain: bool = False, top: int = 100, min_progeny: int = 0) -> Iterator[str]:
        """Paragraphs of text. The rankings come first, since they stand even where the criteria are refused."""
        yield from self.doubts()
        if len(rankings := self.rankings(top, min_progeny)):
            yield rankings.to_string(index=False, float_format="{:.4f}".format)
        if solved := [run for run in self.runs if run not in self.fits]:
            yield f"The criteria need MCMC, so they leave out {listing(solved)}."
        if len(self.fits) < 2:
            return
        for table in [self.criteria(), *([self.by_chain()] if by_chain else [])]:
            yield table.astype({"doubtful_records": int}).to_string(float_format="{:.1f}".format, na_rep="")
        yield self.LEGEND

    def __repr__(self) -> str:
        try:
            return "\n\n".join(self.describe())
        except InputError as refusal:
            return f"{self.rankings()}\n\n{refusal}"

    def _require_same_records(self) -> None:
        if not self.fits:
            raise InputError("The criteria need MCMC, and these runs were solved. Use 'jaxgen fit'.")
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


def _values(run: Result, min_progeny: int) -> dict[str, pd.DataFrame]:
    animals, values = run.tables["animals"], run.tables["breeding_values"]
    chosen = values[values["id"].isin(animals.loc[animals["progeny"] >= min_progeny, "id"])]
    return {str(name): own.set_index("id")[["mean", "sd"]] for name, own in chosen.groupby("component", sort=False)}


def _matching(first: list[str], second: list[str]) -> list[tuple[str, str]]:
    """The same names, or an effect that is shared by a mixture's components with that of one of them."""
    return [(a, b) for a in first for b in second if a in (b, _of_all_components(b)) or b == _of_all_components(a)]


def _of_all_components(name: str) -> str:
    return re.sub(r"\.\d+(?=\.)", "", name, count=1)


def _agreement(x: pd.Series, y: pd.Series) -> tuple[float, float, float]:
    if not (x.std() > 0 and y.std() > 0):
        return np.nan, np.nan, np.nan
    return x.corr(y), x.rank().corr(y.rank()), x.cov(y) / x.var()


def compare(*runs: Result | str | os.PathLike[str], **named: Result | str | os.PathLike[str]) -> Comparison:
    """Compare fits, solutions or the folders of runs. Keywords name them: `compare(probit=fit, t="runs/t")`."""
    named = {f"run {at + 1}" if isinstance(run, Result) else str(run): run for at, run in enumerate(runs)} | named
    if len(named) < 2:
        raise InputError("A comparison needs two or more different runs.")
    return Comparison({name: run if isinstance(run, Result) else load(run) for name, run in named.items()})
