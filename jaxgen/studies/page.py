"""The page of a sweep. `sweep` is a `Sweep`, whose module imports this one."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from jaxgen.results.pages.page import PageSection

_MOST_ERRORS_SHOWN = 5
_RANK_BINS = 10


def sections(sweep: Any) -> Iterator[PageSection]:
    yield _fits_section(sweep)
    text = "Estimates are posterior means, or medians for ν and α. Coverage is that of 95% intervals."
    yield PageSection("Bias and coverage", [text], _rank_histograms(sweep.estimates), sweep.parameters)
    if len(sweep.accuracy):
        text = "The correlation of true and estimated breeding values, and the regression of the one on the other."
        yield PageSection("Accuracy", [text], table=sweep.accuracy)
    if len(sweep.choices):
        text = "The share of replicates in which each criterion prefers each model."
        yield PageSection("Model choice", [text], table=sweep.choices)


def _fits_section(sweep: Any) -> PageSection:
    """How many fits are in each state, and why any failed."""
    totals = sweep.convergence[["fitted", "unconverged", "failed", "waiting"]].sum()
    paragraphs = [", ".join(f"{count:,} {state}" for state, count in totals.items()) + "."]
    if totals["unconverged"]:
        paragraphs.append("Unconverged fits count in every table. Raise 'max_cycles' under [mcmc] if they are many.")
    errors = sweep.fits["error"]
    paragraphs += errors[errors != ""].unique()[:_MOST_ERRORS_SHOWN].tolist()
    return PageSection("Fits", paragraphs, table=sweep.convergence, verdict="good" if sweep.converged else "bad")


def _rank_histograms(estimates: pd.DataFrame) -> Any:
    """For each scenario and model, a histogram of the true values' ranks among the draws. None if no truth is known."""
    from jaxgen.results.pages.figures import BLUE, GREY, grid  # here, since Matplotlib takes half a second

    by_scenario_and_model = estimates.dropna(subset="truth").groupby(["scenario", "model"], sort=False)
    ranks_by_title = {f"{scenario}, {model}": rows["rank"] for (scenario, model), rows in by_scenario_and_model}
    if not ranks_by_title:
        return None
    figure, panels = grid(list(ranks_by_title), "the truth's rank among the draws, of all parameters", "density")
    for axes, ranks in zip(panels, ranks_by_title.values(), strict=False):
        densities, edges = np.histogram(ranks, _RANK_BINS, (0, 1), density=True)
        axes.stairs(densities, edges, fill=True, color=BLUE)
        axes.axhline(1, color=GREY)
    return figure
