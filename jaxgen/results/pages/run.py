"""The report of a run. `result` is a `Fit` or a `Solution`, whose modules import this one."""

from collections.abc import Iterator, Sequence
from typing import Any

from jaxgen.errors import counted
from jaxgen.results.pages.page import Page, render
from jaxgen.results.pages.parts.blocks import PageSection
from jaxgen.results.pages.parts.wording import in_series
from jaxgen.results.pages.questions import (
    correlations,
    curves,
    diagnostics,
    genome,
    herds,
    means,
    mixtures,
    outliers,
    parameters,
    ranking,
    response,
    trend,
)
from jaxgen.results.pages.questions.reported_run import ReportedRun
from jaxgen.results.pages.questions.verdict import verdict


def report(result: Any) -> str:
    """The HTML of the whole report."""
    run = ReportedRun(result)
    sections = [
        parameters.heritability(run),
        ranking.best_animals(run),
        ranking.movers(run.table("movers"), run.words),
        trend.genetic_trend(run),
        response.selection_response(run),
        correlations.correlations(run),
        curves.genetic_curves(run),
        genome.genes(run),
        genome.genotype_quality(run),
        mixtures.higher_group(run),
        means.class_means(run),
        diagnostics.significance(run),
        herds.herd_variances(run),
        herds.herd_effects(run),
        outliers.outlying_records(run),
        diagnostics.model_fit(run),
        parameters.other_estimates(run),
        diagnostics.making_of_run(run),
    ]
    return render(_page(run, sections))


def headline(result: Any) -> Page:
    """What a notebook shows: the verdict and the parameters."""
    run = ReportedRun(result)
    return _page(run, [parameters.heritability(run), parameters.other_estimates(run)])


def _page(run: ReportedRun, sections: Sequence[PageSection]) -> Page:
    kind = "Genetic evaluation" if run.breeding_values else "Analysis"
    return Page(kind, in_series(list(run.traits), 8), list(_facts(run)), verdict(run), sections)


def _facts(run: ReportedRun) -> Iterator[str]:
    yield counted(run.tables["records"]["count"].sum(), "record")
    if run.breeding_values:
        yield counted(len(run.tables["animals"]), "animal")
    yield f"jaxgen {'fit' if run.is_fit else 'solve'}"
