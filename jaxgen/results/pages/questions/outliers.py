"""Which records look wrong?"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import special

from jaxgen.errors import counted
from jaxgen.results.pages.parts.blocks import Answer, Folded, Note, PageSection
from jaxgen.results.pages.parts.charts import Charts, Panel
from jaxgen.results.pages.parts.listing import (
    ListedColumn,
    ListedNumbers,
    ListedText,
    Listing,
    View,
    decimals_of,
    most_rows,
    percentages,
)
from jaxgen.results.pages.parts.marks import Bars
from jaxgen.results.pages.parts.thinning import highest, histogram
from jaxgen.results.pages.questions.reported_run import ReportedRun

LISTING_WEIGHT = 2  # against other listings, for the page's room
ROWS_NOTE = "Rows are those of the data, from 1 and without its header."

_COLUMNS = 16  # a record has about seven, but these listings get only a part of a page
_MOST_SENTENCES = 3
_DIGITS = 4  # of a record
_FAR_OUT = 6  # residual SDs, which a normal error passes twice in a thousand million
_CENSORED = {"right": "at least", "left": "at most"}


def doubts(run: ReportedRun) -> Iterator[str]:
    """A sentence on each trait with records that its normal errors of one variance cannot explain."""
    for trait, rows in run.records.items():
        keys = run.traits[trait]
        is_plain = keys["family"] == "gaussian" and keys["tails"] == "normal" and keys["variance"] == "1"
        variance = run.estimates.get(f"var[{trait}.residual]")
        if variance is None or not is_plain or keys["weight"] or keys["mean_of"] or trait in run.record["boxcox"]:
            continue
        count = (rows["residual"].abs() > _FAR_OUT * variance.value**0.5).sum() if variance.value > 0 else 0
        if count:
            yield (
                f"{counted(count, 'record')} of {trait} {'lies' if count == 1 else 'lie'} over {_FAR_OUT} residual SDs "
                'from what the model expects. Check the outliers below, or allow for them with tails = "t".'
            )


def outlying_records(run: ReportedRun) -> PageSection:
    views = []
    sentences = []
    for trait, rows in run.records.items():
        shown = rows.iloc[highest(_surprise(run, trait, rows), most_records(run))]
        columns = list(_outlier_columns(run, trait, shown))
        views.append(View(trait, columns, len(rows), _how_to_read(run, trait, shown)))
        cells = {column.heading: column.cell(0) for column in columns}
        whose = next(
            (f", of {heading.lower()} {cells[heading]}" for heading in ("Animal", "Sire") if cells.get(heading)), ""
        )
        expected = f" where {cells['Expected']} was expected" if "Expected" in cells else ""
        record = f"row {shown['row'].iloc[0]}{whose}: {cells['Record']}{expected}"
        sentences.append(f"The least expected record of {trait} is in {record}.")
    blocks = [
        Answer(sentences[:_MOST_SENTENCES]),
        Listing("record", "Trait", views, "records.csv", "those that were least expected", LISTING_WEIGHT),
        Note(f"Even sound data have a least expected record. Check these against their source. {ROWS_NOTE}"),
    ]
    charts = Charts(residual_panels(run))
    if charts.panels:
        blocks.append(Folded("The spread of all the records", [charts]))
    return PageSection("Outliers", "Which records look wrong?", blocks)


def _surprise(run: ReportedRun, trait: str, rows: pd.DataFrame) -> np.ndarray:
    """What orders the records. A solved run has no predictive densities, and its scores have no residuals."""
    if "log_cpo" in rows:
        return -rows["log_cpo"].to_numpy()
    if rows["kind"].iloc[0] == "category":
        return _beyond_thresholds(run, trait, rows)
    return rows["residual"].abs().to_numpy()


def _beyond_thresholds(run: ReportedRun, trait: str, rows: pd.DataFrame) -> np.ndarray:
    """How far each fitted liability lies outside the thresholds of its score. It is negative between them."""
    estimates = run.of_kinds("threshold")
    later = [estimates[name].value for name in estimates if name.rpartition(".")[0] == f"threshold[{trait}"]
    thresholds = np.array([-np.inf, 0, *later, np.inf])
    scores, fitted = rows["observed"].to_numpy(int), rows["fitted"].to_numpy()
    return np.maximum(thresholds[scores - 1] - fitted, fitted - thresholds[scores])


def record_columns(run: ReportedRun, trait: str, rows: pd.DataFrame) -> Iterator[ListedColumn]:
    """Where each record is, whose it is, and its value as the data have it."""
    yield ListedNumbers("Row", rows["row"].to_numpy(), is_searched=True)
    if "id" in rows and (rows["id"] != "").any():
        has_own_genes = any(
            term.role != "sire" and term.role != "mgs" and term.is_genetic for term in run.formulas[trait].random
        )
        yield ListedText("Animal" if has_own_genes else "Sire", rows["id"], is_searched=True)
    observed = rows["observed"].to_numpy()
    if run.categories(trait):
        yield ListedText("Record", pd.Series(run.categories(trait), dtype=str).take(observed.astype(int) - 1))
    else:
        yield ListedNumbers("Record", observed, decimals_of(observed, _DIGITS))
    if rows["kind"].isin(_CENSORED).any():
        yield ListedText("Censored", rows["kind"].map(_CENSORED).fillna("").astype(str))


def _outlier_columns(run: ReportedRun, trait: str, rows: pd.DataFrame) -> Iterator[ListedColumn]:
    yield from record_columns(run, trait, rows)
    kind = rows["kind"].iloc[0]
    if kind != "category":
        observed = rows["observed"].to_numpy()
        expected = _in_units_of_records(run, trait, rows)
        decimals = decimals_of(np.append(observed, expected), _DIGITS)
        if "extra_zero" in rows and rows["extra_zero"].notna().any():
            yield ListedNumbers("Rate, but for extra zeros", expected, decimals)
        else:
            yield ListedNumbers("Expected", expected, decimals)
            yield ListedNumbers("Difference", observed - expected, decimals)
    if kind in ("category", "count") and "log_cpo" in rows:
        yield percentages("Chance of this record", np.exp(rows["log_cpo"].to_numpy()), decimals=2)
    elif kind == "category":
        yield ListedNumbers("Distance", _beyond_thresholds(run, trait, rows).clip(0), decimals=2)
    if _has_weights(rows):
        yield ListedNumbers("Weight", rows["outlier_weight"].to_numpy(), decimals=2)


def _in_units_of_records(run: ReportedRun, trait: str, rows: pd.DataFrame) -> np.ndarray:
    """The fitted values, which records.csv has on any Box-Cox or log scale."""
    fitted = rows["fitted"].to_numpy()
    if trait in run.record["boxcox"]:
        return special.inv_boxcox(fitted, run.record["boxcox"][trait]["boxcox"])
    return np.exp(fitted) if rows["kind"].iloc[0] == "count" else fitted


def _has_weights(rows: pd.DataFrame) -> bool:
    return bool(np.ptp(rows["outlier_weight"].to_numpy()) > 0)


def _how_to_read(run: ReportedRun, trait: str, rows: pd.DataFrame) -> str:
    sentences = []
    if trait in run.record["boxcox"]:
        sentences.append("All figures are in the records' own units, and not on the Box-Cox scale.")
    if rows["kind"].iloc[0] == "category" and "log_cpo" not in rows:
        sentences.append("The distance is how far the fitted liability would have to move to give the score.")
    if _has_weights(rows):
        sentences.append("The model gives outliers a weight below 1, so that they count for less.")
    return " ".join(sentences)


def residual_panels(run: ReportedRun) -> Iterator[Panel]:
    """Histograms of the weights of heavy-tailed traits, and of the residuals of other continuous ones."""
    for trait, rows in run.records.items():
        if _has_weights(rows):
            yield Panel(
                trait, [records_histogram(rows, "outlier_weight")], "weight: outliers have a low one", "records"
            )
        elif rows["kind"].iloc[0] != "category":
            label = f"residual on {run.scale(trait)}" if run.scale(trait) else "record less what was expected"
            yield Panel(trait, [records_histogram(rows, "residual")], label, "records")


def records_histogram(rows: pd.DataFrame, column: str, limits: tuple[float, float] | None = None) -> Bars:
    return Bars(*histogram(rows[column], limits, rows["count"]))


def most_records(run: ReportedRun) -> int:
    """Of one trait in a listing."""
    return most_rows(_COLUMNS * len(run.records))
