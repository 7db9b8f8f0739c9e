"""Is the population changing? The mean breeding value of each year or generation."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import pandas as pd

from jaxgen.errors import counted
from jaxgen.results.pages.parts.blocks import (
    Answer,
    Figures,
    Folded,
    Note,
    PageSection,
    PageTable,
    estimate_cells,
)
from jaxgen.results.pages.parts.charts import MOST_PANELS, Charts, Panel
from jaxgen.results.pages.parts.marks import GREY, Band, Bars, ErrorBars, LargeDots, Line, Mark, ThinLine, series_colour
from jaxgen.results.pages.parts.thinning import evenly
from jaxgen.results.pages.parts.wording import Estimated, decimals_for, in_series, number, with_decimals
from jaxgen.results.pages.questions.reported_run import ReportedRun, groups_of
from jaxgen.results.tables.summary import Z_95

_MOST_COHORTS = 300  # in a plot
_MOST_DOTS = 40
_MOST_GROUPS = 6
_MOST_SENTENCES = 3
# A cohort is too small to show the trend if it has fewer animals than both of these.
_FEW_ANIMALS = 30
_SHARE_OF_LARGEST = 0.1


def genetic_trend(run: ReportedRun) -> PageSection:
    trends = _trends(run)
    if not trends:
        return PageSection("Trend", "", [])
    step = _step(run)
    overall = {component: _of_all_animals(cohorts) for component, cohorts in trends.items()}
    first = next(iter(overall.values()))
    sentences = [_change(run, *each) for each in islice(overall.items(), _MOST_SENTENCES)]
    charts = Charts([*islice(_panels(run, trends), MOST_PANELS - 1), _counts_panel(first, step)])
    table = Folded("The trend in figures", [_table(run, *each) for each in overall.items()])
    return PageSection(
        "Trend", "Is the population changing?", [Answer(sentences), charts, Note(_note(run, first)), table]
    )


def trend_panels(run: ReportedRun) -> Iterator[Panel]:
    return _panels(run, _trends(run))


def _step(run: ReportedRun) -> str:
    return run.publish["by"] if len(run.tables["trend"]) else "generation"


def _trends(run: ReportedRun) -> dict[str, pd.DataFrame]:
    """Each component's rows of trend.csv, or else the same by generation."""
    components = [component for component in run.breeding_values if not run.is_restated(component)][:MOST_PANELS]
    if len(run.tables["trend"]):
        published = groups_of(run.tables["trend"], "component")
        return {component: published[component] for component in components}
    generations = run.tables["animals"]["generation"].to_numpy()
    if not components or not np.ptp(generations):
        return {}
    return {component: _by_generation(run.breeding_values[component], generations) for component in components}


def _by_generation(breeding_values: pd.DataFrame, generations: np.ndarray) -> pd.DataFrame:
    """The SDs take the animals' errors to be independent."""
    counts = np.bincount(generations)
    levels = np.flatnonzero(counts)
    totals = np.bincount(generations, breeding_values["mean"])[levels]
    error_variances = np.bincount(generations, breeding_values["sd"] ** 2)[levels]
    animals = counts[levels]
    columns = {"animals": animals, "mean": totals / animals, "sd": np.sqrt(error_variances) / animals}
    return pd.DataFrame({"level": levels.astype(str)} | columns)


def _of_all_animals(cohorts: pd.DataFrame) -> pd.DataFrame:
    return cohorts[cohorts["group"] == ""] if "group" in cohorts else cohorts


def _is_small(cohorts: pd.DataFrame) -> np.ndarray:
    animals = cohorts["animals"].to_numpy()
    return animals < min(_FEW_ANIMALS, _SHARE_OF_LARGEST * animals.max())


def _change(run: ReportedRun, component: str, cohorts: pd.DataFrame) -> str:
    large = cohorts[~_is_small(cohorts)]
    first, last = large.iloc[0], large.iloc[-1]
    when = "generation {}" if _step(run) == "generation" else "{}"
    decimals = max(decimals_for(large[["mean", "sd"]].iloc[[0, -1]].abs().max(axis=None), 2), 0)
    start, end = (f"{with_decimals(each['mean'], decimals)} in {when.format(each['level'])}" for each in (first, last))
    subject = f"For {run.words.value(component)}, the mean breeding value"
    if len(large) == 1:
        return f"{subject} is {start}."
    change = last["mean"] - first["mean"]
    if abs(change) <= Z_95 * np.hypot(first["sd"], last["sd"]):
        return f"{subject} went from {start} to {end}, which is within the errors of those means."
    return f"{subject} {'rose' if change > 0 else 'fell'} from {start} to {end}{_rate(run, first, last)}."


def _rate(run: ReportedRun, first: pd.Series, last: pd.Series) -> str:
    """The change in one step, where the cohorts are whole numbers."""
    if not (first["level"].isdecimal() and last["level"].isdecimal()) or int(first["level"]) >= int(last["level"]):
        return ""
    rate = (last["mean"] - first["mean"]) / (int(last["level"]) - int(first["level"]))
    looks_like_year = len(first["level"]) == len("2020")
    step = "year" if looks_like_year else "step"
    if _step(run) == "generation":
        step = "generation"
    return f", or by {number(abs(rate), 2)} a {step}"


def _shown(cohorts: pd.DataFrame) -> pd.DataFrame:
    return cohorts.iloc[evenly(len(cohorts), _MOST_COHORTS)]


def _panels(run: ReportedRun, trends: dict[str, pd.DataFrame]) -> Iterator[Panel]:
    for component, cohorts in trends.items():
        overall = _shown(_of_all_animals(cohorts))
        marks = [*_overall_marks(overall), *_group_marks(cohorts, overall["level"])]
        ticks = dict(enumerate(overall["level"]))
        limits = -0.5, len(overall) - 0.5
        yield Panel(run.words.value(component), marks, _step(run), "mean breeding value", ticks, limits)


def _overall_marks(cohorts: pd.DataFrame) -> Iterator[Mark]:
    """A line with a band through the large cohorts. The small ones stand apart from it, in grey."""
    places = np.arange(len(cohorts))
    means = cohorts["mean"].to_numpy()
    margins = Z_95 * cohorts["sd"].to_numpy()
    small = _is_small(cohorts)
    large = ~small
    yield Band(places[large], means[large], (means - margins)[large], (means + margins)[large])
    yield Line(places[large], means[large])
    if len(cohorts) <= _MOST_DOTS:
        yield LargeDots(places[large], means[large])
    if small.any():
        lows, highs = (means - margins)[small], (means + margins)[small]
        yield ErrorBars(places[small], means[small], lows, highs, colour=GREY, is_aside=True)
        yield LargeDots(places[small], means[small], colour=GREY, label="too few animals", is_aside=True)


def _group_marks(cohorts: pd.DataFrame, levels: pd.Series) -> Iterator[Mark]:
    groups = groups_of(cohorts[cohorts["group"] != ""], "group") if "group" in cohorts else {}
    for index, (name, group) in enumerate(islice(groups.items(), _MOST_GROUPS), 1):
        means = group[~_is_small(group)].set_index("level")["mean"].reindex(levels)
        yield ThinLine(np.arange(len(levels)), means.to_numpy(), colour=series_colour(index), label=name)


def _counts_panel(cohorts: pd.DataFrame, step: str) -> Panel:
    shown = _shown(cohorts)
    edges = np.add.outer(np.arange(len(shown)), [-0.4, 0.4]).ravel()
    counts_and_gaps = np.outer(shown["animals"], [1, 0]).ravel()[:-1]
    bars = Bars(edges, counts_and_gaps, colour=GREY)
    limits = -0.5, len(shown) - 0.5
    return Panel("Animals behind each mean", [bars], step, "animals", dict(enumerate(shown["level"])), limits)


def _note(run: ReportedRun, cohorts: pd.DataFrame) -> str:
    sentences = ["The band is a 95% interval."]
    if _step(run) == "generation":
        sentences.append(
            "It is too narrow where the animals are related, since it takes their errors to be independent. For exact "
            "intervals by year, name the pedigree's column of births as 'by' under [publish]."
        )
    small = cohorts[_is_small(cohorts)]
    if len(cohorts) > _MOST_COHORTS:
        sentences.append(f"Only {_MOST_COHORTS} of the {len(cohorts):,} cohorts are shown, evenly spaced.")
    if len(small):
        named = [f"{level} ({counted(count, 'animal')})" for level, count in small[["level", "animals"]].values]
        sentences.append(f"Too few animals to show a trend, and so left off the line: {_step(run)} {in_series(named)}.")
    return " ".join(sentences)


def _table(run: ReportedRun, component: str, cohorts: pd.DataFrame) -> PageTable:
    rows = (
        [level, Figures(f"{animals:,}"), *estimate_cells(Estimated.normal(mean, sd))]
        for level, animals, mean, sd in _shown(cohorts)[["level", "animals", "mean", "sd"]].values
    )
    return PageTable([_step(run), "Animals", "Mean breeding value", "95% interval"], rows, run.words.value(component))
