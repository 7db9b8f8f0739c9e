"""The page of a sweep. `sweep` is a `Sweep`, whose module imports this one."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from jaxgen.errors import counted
from jaxgen.results.pages.page import Page
from jaxgen.results.pages.parts.blocks import (
    Answer,
    Block,
    Cell,
    Figures,
    Finding,
    Folded,
    Gravity,
    Note,
    PageSection,
    PageTable,
    Verdict,
)
from jaxgen.results.pages.parts.charts import Charts, Panel
from jaxgen.results.pages.parts.marks import Bars
from jaxgen.results.pages.parts.wording import in_series, number, p_value, percent, with_decimals
from jaxgen.results.pages.vocabulary import Vocabulary

_TITLES = ("The study found nothing wrong", "Read this study with care", "Some of this study's fits cannot be used")
_MOST_ERRORS_SHOWN = 3
_MOST_TABLES = 24
_MOST_OPEN_ROWS = 60
_RANK_BINS = 10
_COVERAGE = 0.95
_FALSE_ALARMS = 0.01  # the chance that a right model has a fault of one kind, however many parameters it has
_SMALL_BIAS = 0.5  # of the root mean square error. A prior pulls any estimate a little.
_ROUNDING = 1e-7  # of a true value
_CRITERIA = {"loo": "leave-one-out prediction (loo)", "lpml": "the pseudo-marginal likelihood", "dic": "DIC"}
_FIT = ["scenario", "model"]
_WORDS = Vocabulary()


def sweep_page(sweep: Any) -> Page:
    parameters = _without_known(sweep.parameters)
    parameters = parameters.assign(fault=_faults(parameters))
    sections = [
        _recovery(parameters, sweep.estimates),
        _accuracy(sweep.accuracy),
        _choices(sweep.choices),
        _fits(sweep),
    ]
    facts = [counted(sweep.convergence["scenario"].nunique(), "scenario"), counted(len(sweep.fits), "fit")]
    return Page("Simulation study", sweep.name, facts, Verdict(_findings(sweep, parameters), _TITLES), sections)


def _without_known(parameters: pd.DataFrame) -> pd.DataFrame:
    """A parameter that is held at its true value tests nothing."""
    is_exact = parameters["rmse"].astype(float) <= _ROUNDING * parameters["truth"].astype(float).abs()
    return parameters[~is_exact].reset_index(drop=True)


def _faults(parameters: pd.DataFrame) -> list[str]:
    """For each row of parameters.csv, what is wrong beyond chance, or ''."""
    figures = parameters.drop(columns=[*_FIT, "parameter"]).astype(float)
    level = _FALSE_ALARMS / max(figures["coverage"].count(), 1)
    replicates = figures["replicates"].to_numpy(int)
    covered = (figures["coverage"] * replicates).round().fillna(figures["replicates"])
    limit = -special.stdtrit(replicates - 1, level / 2) * figures["bias_se"]
    is_biased = (figures["bias"].abs() > limit) & (figures["bias"].abs() > _SMALL_BIAS * figures["rmse"])
    found = {
        "intervals miss too often": special.bdtr(covered, replicates, _COVERAGE) < level,
        "biased": is_biased,
        "not calibrated": figures["calibration_p"] < level,
    }
    return [", ".join(name for name, rows in found.items() if rows[row]) for row in figures.index]


def _findings(sweep: Any, parameters: pd.DataFrame) -> Iterator[Finding]:
    totals = sweep.convergence[["fitted", "unconverged", "failed", "waiting"]].sum()
    if totals["fitted"] > totals["unconverged"] or not totals.any():
        yield Finding(Gravity.good, f"{counted(totals['fitted'] - totals['unconverged'], 'fit')} converged.")
    if totals["unconverged"]:
        advice = "They count in every table. Raise 'max_cycles' under [mcmc] if they are many."
        yield Finding(Gravity.bad, f"{counted(totals['unconverged'], 'fit')} did not converge. {advice}")
    if totals["failed"]:
        errors = sweep.fits["error"]
        reasons = " ".join(errors[errors != ""].unique()[:_MOST_ERRORS_SHOWN])
        yield Finding(Gravity.bad, f"{counted(totals['failed'], 'fit')} failed. {reasons}")
    if totals["waiting"]:
        yield Finding(Gravity.care, f"The study is unfinished, with {counted(totals['waiting'], 'fit')} still to run.")
    for (scenario, model), rows in parameters[parameters["fault"] != ""].groupby(_FIT, sort=False):
        faults = [f"{name} ({fault})" for name, fault in rows[["parameter", "fault"]].values]
        yield Finding(Gravity.care, f"In {scenario}, the model {model} misses the truth of {in_series(faults, 3)}.")


def _recovery(parameters: pd.DataFrame, estimates: pd.DataFrame) -> PageSection:
    sentences = []
    blocks: list[Block] = []
    rows_so_far = 0
    by_fit = list(parameters.groupby(_FIT, sort=False))
    for (scenario, model), rows in by_fit[:_MOST_TABLES]:
        if rows["coverage"].notna().any():
            faulty = np.count_nonzero(rows["fault"])
            coverage = percent(rows["coverage"].mean())
            sentences.append(
                f"In {scenario}, the 95% intervals of the model {model} held the truth {coverage} of the time. "
                f"Of {counted(rows['coverage'].count(), 'parameter')}, {faulty or 'none'} missed by more than chance."
            )
        title = f"{scenario}, fitted by {model}: {counted(rows['replicates'].max(), 'replicate')}"
        rows_so_far += len(rows)
        is_open = rows_so_far <= _MOST_OPEN_ROWS
        blocks.append(_parameters_table(rows, title) if is_open else Folded(title, [_parameters_table(rows, "")]))
    if blocks:
        legend = (
            "An estimate is the mean over the replicates of the posterior mean, or of the median for ν and α. Bias is "
            "its distance from the truth, ± its standard error. The typical error is the root mean square. Coverage is "
            "how often the 95% interval held the truth. What is held fixed is left out."
        )
        if len(by_fit) > _MOST_TABLES:
            legend += f" These are the first {_MOST_TABLES} of {len(by_fit):,} tables, and parameters.csv has all."
        blocks = [Answer(sentences), *blocks, Note(legend)]
    ranks = Charts(_rank_panels(estimates))
    if ranks.panels:
        note = Note("Where the truth is drawn from the prior, its rank among a right model's draws is uniform.")
        blocks.append(Folded("The ranks of the true values", [note, ranks]))
    return PageSection("Bias and coverage", "Do the models find the true values?", blocks)


def _parameters_table(parameters: pd.DataFrame, caption: str) -> PageTable:
    has_drawn_truths = bool(parameters["calibration_p"].notna().any())
    has_faults = any(parameters["fault"])
    rows: list[list[Cell]] = []
    for row in parameters.itertuples():
        bias = " ± ".join(filter(None, [number(row.bias, 2), number(row.bias_se, 2)]))
        figures = [number(row.truth), number(row.estimate), bias, number(row.rmse, 2), percent(row.coverage)]
        cells: list[Cell] = [_WORDS.parameter(row.parameter), *map(Figures, figures)]
        if has_drawn_truths:
            cells.append(Figures(p_value(row.calibration_p)))
        if has_faults:
            cells.append(row.fault)
        rows.append(cells)
    headings = ["Parameter", "Truth", "Estimate", "Bias", "Typical error", "Coverage"]
    if has_drawn_truths:
        headings.append("p-value of ranks")
    if has_faults:
        headings.append("Fault")
    return PageTable(headings, rows, caption, "parameters.csv")


def _rank_panels(estimates: pd.DataFrame) -> Iterator[Panel]:
    for (scenario, model), rows in estimates.dropna(subset="truth").groupby(_FIT, sort=False):
        densities, edges = np.histogram(rows["rank"], _RANK_BINS, (0, 1), density=True)
        label = "the truth's rank among the draws, of all parameters"
        yield Panel(f"{scenario}, {model}", [Bars(edges, densities)], label, "density", y_reference=1)


def _accuracy(accuracy: pd.DataFrame) -> PageSection:
    sentences = []
    rows: list[list[Cell]] = []
    for row in accuracy.itertuples():
        name = _WORDS.value(row.component)
        figures = [with_decimals(figure, 2) for figure in (row.accuracy, row.slope, row.reliability)]
        sentences.append(
            f"In {row.scenario}, the values of {row.model} for {name} correlate {figures[0]} with the true ones."
        )
        rows.append([f"{row.scenario}, {row.model}", name, *map(Figures, figures)])
    blocks = [
        Answer(sentences[:4]),
        PageTable(["Scenario and model", "For", "Accuracy", "Slope", "Stated reliability"], rows, file="accuracy.csv"),
        Note(
            "Accuracy is the correlation of true and estimated breeding values, and its square should be near the "
            "reliability that the fits state. The slope of the true values on the estimated ones should be 1."
        ),
    ]
    return PageSection("Accuracy", "How accurate are the breeding values?", blocks if rows else [])


def _choices(choices: pd.DataFrame) -> PageSection:
    sentences = []
    for scenario, rows in choices[choices["criterion"] == "loo"].groupby("scenario", sort=False):
        best = rows.loc[rows["chosen"].idxmax()]
        share = f"{percent(best['chosen'])} of {counted(best['replicates'], 'replicate')}"
        sentences.append(f"In {scenario}, {_CRITERIA['loo']} chose {best['model']} in {share}.")
    cells: list[list[Cell]] = []
    for (scenario, model), rows in choices.groupby(_FIT, sort=False):
        shares = rows.set_index("criterion")["chosen"].reindex(_CRITERIA)
        cells.append([f"{scenario}, {model}", *(Figures(percent(share)) for share in shares)])
    headings = ["Scenario and model", *(f"Chosen by {name}" for name in _CRITERIA.values())]
    blocks = [Answer(sentences), PageTable(headings, cells, file="choices.csv")]
    return PageSection("Model choice", "Which model do the criteria choose?", blocks if cells else [])


def _fits(sweep: Any) -> PageSection:
    states = {
        "fitted": "Fitted",
        "unconverged": "Of those, not converged",
        "failed": "Failed",
        "waiting": "Still to run",
    }
    rows = [
        [f"{scenario}, {model}", *(Figures(f"{count:,}") for count in counts)]
        for scenario, model, *counts in sweep.convergence[[*_FIT, *states]].values
    ]
    table = PageTable(["Scenario and model", *states.values()], rows, file="convergence.csv")
    return PageSection("Fits", "How did the fits go?", [table])
