"""How do the genes act along a random regression?"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from jaxgen.results.pages.parts.blocks import Answer, Block, Note, PageSection, PageTable
from jaxgen.results.pages.parts.charts import Charts, Panel
from jaxgen.results.pages.parts.marks import Band, DashedLine, LargeDots, Line, Mark, series_colour
from jaxgen.results.pages.parts.thinning import highest
from jaxgen.results.pages.parts.wording import Estimated, number
from jaxgen.results.pages.questions.correlations import correlation_picture
from jaxgen.results.pages.questions.parameters import is_on_curve
from jaxgen.results.pages.questions.reported_run import ReportedRun, groups_of
from jaxgen.results.pages.vocabulary import kind_and_label

_MOST_CURVES = 4
_ANIMALS_AT_EACH_END = 3


def genetic_curves(run: ReportedRun) -> PageSection:
    along = _along_curves(run)
    heritabilities = [(key, points) for (kind, *key), points in along.items() if kind == "h2"]
    blocks: list[Block] = []
    panels = [*_parameter_panels(run, along), *(_animals_panel(run, curve) for curve in _stored_curves(run))]
    if panels:
        sentences = [_range_of_heritability(trait, column, points) for (trait, column), points in heritabilities]
        pictures = list(islice(_correlations_along(run), _MOST_CURVES))
        blocks = [Answer([*sentences, *(sentence for sentence, _ in pictures)]), Charts(panels)]
        blocks.append(Note("Bands are 95% intervals. An animal's curve is its breeding value at each point."))
        blocks += [picture for _, picture in pictures]
    columns = dict.fromkeys([*(column for _, _, column in along), *(each["column"] for each in _stored_curves(run))])
    return PageSection("Curves", f"How do the genes act along {' and '.join(columns)}?", blocks)


def _stored_curves(run: ReportedRun) -> list[dict[str, Any]]:
    return run.record.get("curves", [])[:_MOST_CURVES]


def _along_curves(run: ReportedRun) -> dict[tuple[str, str, str], dict[float, Estimated]]:
    """By a parameter's kind, its trait and a column: its estimates at that column's points."""
    along: dict[tuple[str, str, str], dict[float, Estimated]] = defaultdict(dict)
    for kind in "h2", "genetic_variance":
        for name, estimate in run.of_kinds(kind).items():
            if is_on_curve(run, name):
                trait, which = run.words.split(kind_and_label(name)[1])
                column, _, point = which.partition("=")
                along[kind, trait, column][float(point)] = estimate
    return along


def _range_of_heritability(trait: str, column: str, points: dict[float, Estimated]) -> str:
    rising = sorted(points, key=lambda point: points[point].value)
    low, high = rising[0], rising[-1]
    return (
        f"Heritability of {trait} ranges from {points[low]} at {column} = {low:g} "
        f"to {points[high]} at {column} = {high:g}."
    )


def _parameter_panels(run: ReportedRun, along: dict[tuple[str, str, str], dict[float, Estimated]]) -> Iterator[Panel]:
    for (kind, trait, column), points in along.items():
        x = np.array(list(points))
        values, lows, highs = np.array([estimate[:3] for estimate in points.values()]).T
        marks = [Band(x, values, lows, highs), Line(x, values), LargeDots(x, values)]
        yield Panel(run.words.parameter(f"{kind}[{trait}]"), marks, column, y_reference=0)


def _animals_panel(run: ReportedRun, curve: dict[str, Any]) -> Panel:
    """The curves of the animals whose means along it are highest and, dashed, lowest."""
    covariates = np.array(list(curve["covariates"].values()))
    coefficients = np.column_stack([run.breeding_values[name]["mean"].to_numpy() for name in curve["covariates"]])
    means = coefficients @ covariates.mean(axis=1)
    marks: list[Mark] = []
    for line, order in (Line, means), (DashedLine, -means):
        for place in highest(order, _ANIMALS_AT_EACH_END):
            animal = run.tables["animals"]["id"].iloc[place]
            values = coefficients[place] @ covariates
            marks.append(line(curve["points"], values, colour=series_colour(len(marks)), label=animal))
    title = f"The highest and lowest animals for {run.words.value(curve['effect'])}"
    return Panel(title, marks, curve["column"], "breeding value", y_reference=0)


def _correlations_along(run: ReportedRun) -> Iterator[tuple[str, PageTable]]:
    """For each curve, a sentence on its ends and a picture of all its points."""
    for component, rows in groups_of(run.table("correlations"), "component").items():
        column = rows["covariate"].iloc[0]
        pairs = dict(_pairs_of_points(rows))
        points = list(dict.fromkeys(point for pair in pairs for point in pair))
        ends = f"at {column} = {points[0]} and at {points[-1]}"
        sentence = f"The genetic correlation of {run.words.value(component)} {ends} is {pairs[points[0], points[-1]]}."
        caption = f"Genetic correlations of {run.words.value(component)} between values of {column}"
        yield sentence, correlation_picture({point: point for point in points}, pairs, caption)


def _pairs_of_points(rows: pd.DataFrame) -> Iterator[tuple[tuple[str, str], Estimated]]:
    for first, second, mean, sd in rows[["first", "second", "mean", "sd"]].values:
        estimate = Estimated.normal(mean, sd, (-1, 1))._replace(is_fixed=sd == 0)
        yield (number(first, 6), number(second, 6)), estimate
