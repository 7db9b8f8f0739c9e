"""The page of a sweep."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxgen.results.pages.page import PageSection


def sections(sweep: Any) -> Iterator[PageSection]:
    totals = sweep.convergence[["fitted", "unconverged", "failed", "waiting"]].sum()
    verdict = ", ".join(f"{count:,} {state}" for state, count in totals.items())
    cure = ["Unconverged fits count in every table. Raise 'max_cycles' under [mcmc] if they are many."] * bool(
        totals["unconverged"]
    )
    cure += sweep.fits["error"][sweep.fits["error"] != ""].unique()[:5].tolist()
    yield PageSection(
        "Fits", [f"{verdict}.", *cure], table=sweep.convergence, mood="good" if sweep.converged else "bad"
    )
    text = "Estimates are posterior means, or medians for ν and α. Coverage is that of 95% intervals."
    yield PageSection("Bias and coverage", [text], _errors(sweep), sweep.parameters)
    if len(sweep.accuracy):
        text = "The correlation of true and estimated breeding values, and the regression of the one on the other."
        yield PageSection("Accuracy", [text], table=sweep.accuracy)
    if len(sweep.choices):
        yield PageSection(
            "Model choice", ["The share of replicates in which each criterion prefers each model."], table=sweep.choices
        )


def _errors(sweep: Any) -> Any:
    from jaxgen.results.pages.figures import FAINT, INK, grid  # here, since Matplotlib takes half a second

    groups = dict(iter(sweep.estimates.dropna(subset="truth").groupby(["scenario", "model"], sort=False)))
    if not groups:
        return None
    figure, panels = grid(
        [", ".join(key) for key in groups], "the truth's rank among the draws, of all parameters", "density"
    )
    for axes, own in zip(panels, groups.values(), strict=False):
        axes.stairs(*np.histogram(own["rank"], 10, (0, 1), density=True), fill=True, color=INK)
        axes.axhline(1, color=FAINT)
    return figure
