"""Which records belong to a mixture's higher group, such as the infected?"""

from collections.abc import Iterator

import pandas as pd

from jaxgen.errors import counted
from jaxgen.results.pages.parts.blocks import Answer, Block, Note, PageSection
from jaxgen.results.pages.parts.charts import Charts, Panel
from jaxgen.results.pages.parts.listing import (
    Listing,
    View,
    percentages,
)
from jaxgen.results.pages.parts.thinning import highest
from jaxgen.results.pages.parts.wording import number, percent
from jaxgen.results.pages.questions.outliers import (
    LISTING_WEIGHT,
    ROWS_NOTE,
    most_records,
    record_columns,
    records_histogram,
)
from jaxgen.results.pages.questions.reported_run import ReportedRun

_SURE = 0.9


def _mixtures(run: ReportedRun) -> dict[str, pd.DataFrame]:
    return {trait: rows for trait, rows in run.records.items() if run.traits[trait]["family"] == "mixture"}


def higher_group(run: ReportedRun) -> PageSection:
    views = []
    sentences: list[str] = []
    for trait, rows in _mixtures(run).items():
        shown = rows.iloc[highest(rows["membership"].to_numpy(), most_records(run))]
        columns = [
            *record_columns(run, trait, shown),
            percentages("Chance of a higher group", shown["membership"].to_numpy(), 1),
        ]
        further = [name for name in shown if name.startswith("membership_")]
        columns += [percentages(f"Group {name.rpartition('_')[2]}", shown[name].to_numpy(), 1) for name in further]
        views.append(View(trait, columns, len(rows)))
        sentences += _groups_in_words(run, trait, rows)
    blocks: list[Block] = []
    if views:
        note = (
            "The model divides the records into hidden groups, which are the mixture's components, from the lowest "
            "mean up. For somatic cell scores, a record of a higher group is likely to be from an infected udder. "
            + ROWS_NOTE
        )
        listing = Listing(
            "record", "Trait", views, "records.csv", "the likeliest to be in a higher group", LISTING_WEIGHT
        )
        blocks = [Answer(sentences), listing, Note(note), Charts(membership_panels(run))]
    return PageSection("Mixture", "Which records belong to a higher group, such as the infected?", blocks)


def _groups_in_words(run: ReportedRun, trait: str, rows: pd.DataFrame) -> Iterator[str]:
    counts = rows["count"].to_numpy()
    likely, sure = (counts[rows["membership"] > least].sum() for least in (0.5, _SURE))
    yield (
        f"{likely:,} of the {counted(counts.sum(), 'record')} of {trait} are more likely than not in a higher group, "
        f"and {sure:,} have a chance of over {percent(_SURE)}."
    )
    share, shift = run.estimates.get(f"proportion[{trait}.2]"), run.estimates.get(f"shift[{trait}.2]")
    if share and shift:
        yield f"Group 2 has about {number(100 * share.value, 2)}% of all records, and lies {shift} above group 1."


def membership_panels(run: ReportedRun) -> Iterator[Panel]:
    for trait, rows in _mixtures(run).items():
        label = "chance of a higher group: near 0 or 1, the model is sure"
        yield Panel(
            f"How sure the groups of {trait} are", [records_histogram(rows, "membership", (0, 1))], label, "records"
        )
