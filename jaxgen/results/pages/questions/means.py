"""How do the classes of each factor differ? Least-squares means and their contrasts."""

import math
from collections.abc import Iterator
from itertools import islice

import pandas as pd

from jaxgen.results.pages.parts.blocks import (
    Answer,
    Block,
    Cell,
    Figures,
    Folded,
    Note,
    PageSection,
    PageTable,
    estimate_cells,
    whiskers,
)
from jaxgen.results.pages.parts.wording import Estimated, p_value
from jaxgen.results.pages.questions.reported_run import ReportedRun

_MOST_FACTORS = 12
_MOST_OPEN_ROWS = 30  # of all the factors together
_MOST_CONTRASTS = 45  # of a factor, which is all those of ten classes
_NOT_ESTIMABLE = [Figures("not estimable"), Figures("")]
_LEGEND = (
    "A least-squares mean is what a class would average if it had the same mix of the other fixed effects as every "
    "class. Two classes can differ clearly even where their intervals overlap, so judge by their difference."
)


def class_means(run: ReportedRun) -> PageSection:
    means = run.table("means")
    if not len(means):
        return PageSection("Means", "", [])
    by_factor = means.groupby(["trait", "factor"], sort=False)
    contrasts = dict(iter(run.tables["contrasts"].groupby(["trait", "factor"], sort=False)))

    sentences = []
    tables: list[Block] = []
    differences: list[Block] = []
    open_rows = 0
    for (trait, factor), rows in islice(by_factor, _MOST_FACTORS):
        title = f"Means of {trait} by {factor}" + (f", on {run.scale(trait)}" if run.scale(trait) else "")
        if open_rows + len(rows) <= _MOST_OPEN_ROWS and len(rows) <= _MOST_OPEN_ROWS // 2:
            open_rows += len(rows)
            tables.append(_means_table(run, rows, title))
        else:
            tables.append(Folded(title, [_means_table(run, rows, "")]))
        pairs = contrasts.get((trait, factor))
        if pairs is not None and pairs["mean"].notna().any():
            sentences.append(_largest_difference(run, pairs))
            differences.append(_contrasts_table(pairs))

    blocks = [Answer(sentences), *sorted(tables, key=lambda block: isinstance(block, Folded))]
    blocks.append(Folded("The differences between classes", differences))
    legend = _LEGEND
    if len(by_factor) > _MOST_FACTORS:
        legend += f" These are the first {_MOST_FACTORS} factors, and means.csv has all."
    return PageSection("Means", "How do the classes differ?", [*blocks, Note(legend)])


def _estimates(rows: pd.DataFrame, columns: tuple[str, str, str] = ("mean", "low", "high")) -> list[Estimated]:
    return [Estimated(*figures) for figures in rows[list(columns)].to_numpy(float)]


def _cells(estimate: Estimated) -> list[Cell]:
    return list(_NOT_ESTIMABLE) if math.isnan(estimate.value) else estimate_cells(estimate)


def _largest_difference(run: ReportedRun, pairs: pd.DataFrame) -> str:
    pair = pairs.loc[pairs["mean"].abs().idxmax()]
    higher, lower, difference = pair["level"], pair["versus"], Estimated(pair["mean"], pair["low"], pair["high"])
    if difference.value < 0:
        higher, lower, difference = lower, higher, difference.negated()
    text = f"For {pair['trait']}, {pair['factor']} {higher} is higher than {lower} by {difference}"
    if run.scale(pair["trait"]):
        text += f" on {run.scale(pair['trait'])}"
    if pairs["mean"].count() > 1:
        return f"{text}. That is the largest of {pairs['mean'].count():,} differences."
    return f"{text}, which could be chance." if difference.has_interval and not difference.excludes(0) else f"{text}."


def _means_table(run: ReportedRun, rows: pd.DataFrame, caption: str) -> PageTable:
    means = _estimates(rows)
    headings = [rows["factor"].iloc[0], "Mean", "95% interval", "", "Records"]
    cells: list[list[Cell]] = [
        [level, *_cells(mean), whisker, Figures(f"{records:,.0f}")]
        for level, mean, whisker, records in zip(rows["level"], means, whiskers(means), rows["records"], strict=True)
    ]
    if rows["expected"].notna().any():
        categories = run.categories(rows["trait"].iloc[0])
        headings.append(f"Chance of “{categories[-1]}”" if categories else "Expected count")
        for row, expected in zip(cells, _estimates(rows, ("expected", "expected_low", "expected_high")), strict=True):
            row.append(Figures("" if math.isnan(expected.value) else str(expected)))
    if (rows["note"] != "").any():
        headings.append("Note")
        for row, note in zip(cells, rows["note"], strict=True):
            row.append(note.removeprefix("not estimable: "))
    return PageTable(headings, cells, caption, "means.csv")


def _contrasts_table(pairs: pd.DataFrame) -> PageTable:
    caption = f"{pairs['trait'].iloc[0]} by {pairs['factor'].iloc[0]}"
    if len(pairs) > _MOST_CONTRASTS:
        caption += f": the {_MOST_CONTRASTS} largest of the {len(pairs)} differences in contrasts.csv"
        pairs = pairs.loc[pairs["mean"].abs().nlargest(_MOST_CONTRASTS).index]
    differences = _estimates(pairs)

    def rows() -> Iterator[list[Cell]]:
        by_pair = zip(pairs[["level", "versus", "p_value"]].values, differences, whiskers(differences, 0), strict=True)
        for (level, versus, probability), difference, whisker in by_pair:
            yield [f"{level} less {versus}", *_cells(difference), whisker, Figures(p_value(probability))]

    headings = ["Classes", "Difference", "95% interval", "Against 0", "p-value, not adjusted"]
    return PageTable(headings, rows(), caption, "contrasts.csv")
