"""The page of a comparison. `comparison` is a `Comparison`, whose module imports this one."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from jaxgen.errors import InputError, counted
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
from jaxgen.results.pages.parts.charts import MOST_PANELS, Charts, Panel
from jaxgen.results.pages.parts.listing import (
    ListedColumn,
    ListedNumbers,
    ListedText,
    Listing,
    View,
    decimals_of,
    most_rows,
)
from jaxgen.results.pages.parts.marks import BLUE, GREY, ORANGE, Dots
from jaxgen.results.pages.parts.thinning import by_turns, highest, ranks, visible_points
from jaxgen.results.pages.parts.wording import in_series, number, with_decimals
from jaxgen.results.pages.questions.ranking import movers, title_of_matched
from jaxgen.results.pages.questions.reported_run import ReportedRun
from jaxgen.results.pages.questions.verdict import verdict
from jaxgen.results.pages.vocabulary import Vocabulary

_TITLES = ("These runs can be compared", "Compare these runs with care", "Do not rely on this comparison")
_WEIGHT = 6  # against other listings, for the page's room
_COLUMNS = 7
_GRID = 60, 40  # the columns and rows of cells, each of which shows one of the middle animals
_MOST_AT_EACH_END = 500  # of a plot
_CLEAR_LEAD = 2  # standard errors
_MANY_DOUBTFUL = 0.05  # of the records
_CRITERIA_LEGEND = (
    "The prediction score (loo) is how well a run predicts each record from all the others, on a log scale, so higher "
    "is better. A lead of over two standard errors is clear. Doubtful records are those for which the score is unsure."
)


def comparison_page(comparison: Any, by_chain: bool, top: int, min_progeny: int) -> Page:
    runs = {name: ReportedRun(result) for name, result in comparison.runs.items()}
    words = list(runs.values())[-1].words
    pairs = list(islice(comparison.pairs(min_progeny), MOST_PANELS))
    criteria, doubts = _criteria(comparison)
    sections = [
        _agreement(comparison.rankings(top, min_progeny), pairs, words),
        _prediction(comparison, criteria, by_chain),
        _both_rankings(pairs, words),
        movers(comparison.movers(top, min_progeny), words),
    ]
    facts = [counted(len(runs), "run")]
    if comparison.ids is not None:
        facts.append(f"among {counted(len(comparison.ids), 'chosen animal')}")
    if min_progeny:
        facts.append(f"animals with {min_progeny:,} or more progeny")
    findings = [*_findings_of_runs(runs), *(Finding(Gravity.care, doubt) for doubt in doubts)]
    if not pairs and criteria is None:
        findings.append(Finding(Gravity.bad, "The runs share no breeding values or criteria by which to compare them."))
    return Page("Comparison", in_series(list(runs)), facts, Verdict(findings, _TITLES), sections)


def _findings_of_runs(runs: dict[str, ReportedRun]) -> Iterator[Finding]:
    converged = [name for name, run in runs.items() if run.result.converged]
    if converged:
        yield Finding(Gravity.good, f"{in_series(converged)} converged.")
    for name, run in runs.items():
        if name not in converged:
            yield Finding(Gravity.bad, f"{name} did not converge, so its figures cannot be relied on.")
        elif (gravest := verdict(run).findings[0]).gravity > Gravity.good:
            yield gravest._replace(text=f"{name}: {gravest.text}")


def _criteria(comparison: Any) -> tuple[pd.DataFrame | None, list[str]]:
    """The table, if there are two fits of the same records, and what casts doubt on it."""
    if len(comparison.fits) < 2:
        return None, []
    try:
        criteria = comparison.criteria()
    except InputError as refusal:
        return None, [str(refusal)]
    records = len(next(iter(comparison.fits.values())).tables["records"])
    doubtful = criteria["doubtful_records"][criteria["doubtful_records"] > _MANY_DOUBTFUL * records]
    text = "The prediction score of {} is unsure for {:,.0f} of {:,} records, so a small lead means little."
    return criteria, [text.format(name, count, records) for name, count in doubtful.items()]


def _agreement(rankings: pd.DataFrame, pairs: list[Any], words: Vocabulary) -> PageSection:
    if not len(rankings):
        return PageSection("Agreement", "", [])
    has_two_runs = len(rankings[["first", "second"]].drop_duplicates()) == 1
    sentences = []
    rows: list[list[Cell]] = []
    for row in rankings.itertuples():
        title = title_of_matched(row.component, words)
        both = "both runs" if has_two_runs else f"{row.first} and {row.second}"
        sentences.append(
            f"For {title}, {row.shared_highest:,} of the best {row.top:,} are the same in {both}, if the highest are "
            f"best. Of the lowest {row.top:,}, {row.shared_lowest:,} are."
        )
        counts = [f"{row.shared_highest:,} of {row.top:,}", f"{row.shared_lowest:,} of {row.top:,}"]
        figures = [with_decimals(each, 3) for each in (row.correlation, row.rank_correlation, row.slope)]
        rows.append(
            [title if has_two_runs else f"{title}: {both}", *map(Figures, [*counts, *figures, f"{row.animals:,}"])]
        )
    headings = ["For", "Same among the highest", "Same among the lowest", "Correlation", "Of ranks", "Slope", "Animals"]
    blocks = [
        Answer(sentences),
        Charts(_scatter(pair, int(top), words) for pair, top in zip(pairs, rankings["top"], strict=False)),
        PageTable(headings, rows, file="rankings.csv"),
        Note(
            "A correlation of 1 means that the runs agree perfectly. A slope above 1 means that the second run "
            "spreads the animals further. The plots have every animal at either end, and thin only the middle."
        ),
    ]
    return PageSection("Agreement", "Do the runs pick the same animals?", blocks)


def _scatter(pair: Any, top: int, words: Vocabulary) -> Panel:
    """The second run's breeding values against the first's, from `MatchedValues`."""
    x, y = pair.first["mean"].to_numpy(), pair.second["mean"].to_numpy()
    count = min(top, _MOST_AT_EACH_END)
    ends = [(highest(sign * x, count), highest(sign * y, count)) for sign in (1, -1)]
    in_both = np.union1d(*(np.intersect1d(*end) for end in ends))
    in_one = np.union1d(*(np.setxor1d(*end) for end in ends))
    middle = np.setdiff1d(visible_points(x, y, *_GRID), np.union1d(in_both, in_one))
    marks = [
        Dots(x[middle], y[middle], colour=GREY),
        Dots(x[in_both], y[in_both], colour=BLUE, label=f"highest or lowest {count} in both"),
        Dots(x[in_one], y[in_one], colour=ORANGE, label="in only one"),
    ]
    title = title_of_matched(pair.component, words)
    return Panel(
        title, marks, f"breeding value in {pair.first_run}", f"breeding value in {pair.second_run}", is_tall=True
    )


def _both_rankings(pairs: list[Any], words: Vocabulary) -> PageSection:
    views = [_view(pair, words, len(pairs)) for pair in pairs]
    held = "those at both ends of either run"
    listing = Listing("animal", "Trait or index", views, "Each run's breeding_values.csv", held, _WEIGHT)
    return PageSection("Ranks", "Where does each animal rank in the two runs?", [listing] if views else [])


def _view(pair: Any, words: Vocabulary, view_count: int) -> View:
    first, second = pair.first["mean"].to_numpy(), pair.second["mean"].to_numpy()
    room = most_rows(_COLUMNS * view_count)
    places = by_turns(*(highest(values, room) for values in (second, first, -second, -first)))[:room]
    decimals = decimals_of(np.append(first[places], second[places]))
    columns: list[ListedColumn] = [
        ListedText("Animal", pair.first.index.to_series().take(places), is_searched=True),
        rank := ListedNumbers("Rank in the second", ranks(second, places)),
        ListedNumbers("Rank in the first", ranks(first, places)),
        ListedNumbers("Value in the second", second[places], decimals),
        ListedNumbers("Value in the first", first[places], decimals),
    ]
    title = f"{title_of_matched(pair.component, words)}, {pair.first_run} and {pair.second_run}"
    note = f"The first run is {pair.first_run}, and the second {pair.second_run}. Rank 1 is the highest."
    return View(title, columns, len(first), note, rank)


def _prediction(comparison: Any, criteria: pd.DataFrame | None, by_chain: bool) -> PageSection:
    if criteria is None:
        return PageSection("Prediction", "", [])
    best = criteria.index[0]
    sentences = []
    rows: list[list[Cell]] = []
    for name, run in criteria.iterrows():
        lead, error = -run["loo_difference"], run["loo_difference_se"]
        figures = [with_decimals(figure, 1) for figure in (run["loo"], lead, error)]
        rows.append([str(name), *map(Figures, [*figures, number(run["doubtful_records"])])])
        margin = f"by {figures[1]}, with a standard error of {figures[2]}"
        if name != best and lead > _CLEAR_LEAD * error:
            sentences.append(f"{best} predicts the records clearly better than {name}: it leads {margin}.")
        elif name != best:
            sentences.append(f"{best} and {name} predict the records about equally well: the first leads {margin}.")
    further: list[Block] = [_criteria_table(criteria), Note(comparison.LEGEND)]
    if by_chain:
        further.append(_criteria_table(comparison.by_chain(), "By chain, whose spread is the Monte Carlo error"))
    blocks = [
        Answer(sentences),
        PageTable(["Run", "Prediction score", "Behind the best by", "Standard error", "Doubtful records"], rows),
        Note(_CRITERIA_LEGEND),
        Folded("DIC and the pseudo-marginal likelihood", further),
    ]
    return PageSection("Prediction", "Which run predicts best?", blocks)


def _criteria_table(criteria: pd.DataFrame, caption: str = "") -> PageTable:
    headings = {"dic": "DIC", "effective_parameters": "Effective parameters", "lpml": "lpml", "loo": "loo"}
    rows = []
    for name, figures in zip(criteria.index, criteria[list(headings)].values, strict=True):
        label = "{}, chain {}".format(*name) if isinstance(name, tuple) else name
        rows.append([label, *(Figures(with_decimals(figure, 1)) for figure in figures)])
    return PageTable(["Run", *headings.values()], rows, caption)
