"""Which animals are best, where does mine stand, and which have moved since the last run?"""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import pandas as pd

from jaxgen.results.pages.parts.blocks import Answer, Block, Folded, Note, PageSection
from jaxgen.results.pages.parts.charts import Charts, Panel
from jaxgen.results.pages.parts.listing import (
    MOST_VIEWS,
    ListedColumn,
    ListedNumbers,
    ListedText,
    Listing,
    View,
    decimals_of,
    most_rows,
    percentages,
)
from jaxgen.results.pages.parts.marks import Line, series_colour
from jaxgen.results.pages.parts.thinning import by_turns, highest, keeping_ends, ranks
from jaxgen.results.pages.parts.wording import in_series, number
from jaxgen.results.pages.questions.reported_run import ReportedRun, groups_of
from jaxgen.results.pages.vocabulary import Vocabulary

_WEIGHT = 6  # against other listings, for the page's room
_MOST_SENTENCES = 3
_COLUMNS_OF_COMPONENT = 4
_MOST_HERDBOOK_COLUMNS = 2  # beside the sire
_LEAST_ACCURACIES = (40, 50, 60, 70, 80, 90)
_OTHER_PARENTS = ("dam", "mgs")
_WHOSE_RECORDS = {"maternal": " in a dam's offspring", "social": " in its pen mates", "total": " in a whole pen"}
_ANIMALS_ON_CURVE = 60
_MOST_CATEGORIES = 10  # in a legend
_LEGEND = (
    "A breeding value is the worth of an animal's genes, measured from {base}. Its offspring get half of it on "
    "average. The true value lies within two standard errors 95 times in 100. Accuracy runs from 0, where nothing is "
    "known of the animal, to 100%. Progeny are those with records."
)
_IN_A_FIT = " Doubt about the variances counts as error too, which lowers the accuracies most at the two ends."


def best_animals(run: ReportedRun) -> PageSection:
    components = list(run.breeding_values)[:MOST_VIEWS]
    blocks: list[Block] = []
    if components:
        base = "the mean of the base animals" if run.publish["base"] else "the base population"
        sentences = [_ends(run, component) for component in components[:_MOST_SENTENCES]]
        blocks = [
            Answer(sentences),
            _listing(run, components),
            Note(_LEGEND.format(base=base) + (_IN_A_FIT if run.is_fit else "")),
        ]
    chances = Charts(category_panels(run))
    if chances.panels:
        note = Note("These chances, like those in the ranking, are for a record with average fixed effects.")
        blocks.append(Folded("The chance of each score, by breeding value", [chances, note]))
    return PageSection("Ranking", "Which animals are best?", blocks)


def _ends(run: ReportedRun, component: str) -> str:
    """A sentence on the animals at both ends, with the end first that the ranking starts from."""
    rows = run.breeding_values[component]
    variance = run.estimates.get(f"var[{component}]")
    if variance is not None and variance.value == 0:
        return f"For {run.words.value(component)}, the run has no genetic variance, so its ranking means nothing."
    means = np.nan_to_num(rows["mean"].to_numpy())
    ends = [("highest", rows.iloc[means.argmax()]), ("lowest", rows.iloc[means.argmin()])]
    (first_end, first), (last_end, last) = ends[::-1] if _is_low_better(run, component) else ends
    accuracy = f" and an accuracy of {first['reliability'] ** 0.5:.0%}" if first["reliability"] >= 0 else ""
    return (
        f"For {run.words.value(component)}, animal {first['id']} ranks {first_end}, with a breeding value of "
        f"{number(first['mean'])}{accuracy}. The {last_end} is {last['id']}, with {number(last['mean'])}."
    )


def _is_low_better(run: ReportedRun, component: str) -> bool:
    """Only the model's indices tell. Without their word, less variability is better, and so is more of a trait."""
    weights = [index[component] for index in run.publish["index"].values() if index.get(component)]
    return max(weights) < 0 if weights else ".logvar." in component


def _which_end_is_good(run: ReportedRun, component: str) -> str:
    indices = run.publish["index"]
    if component in indices:
        terms = [f"{number(weight)} × {run.words.value(name)}" for name, weight in indices[component].items()]
        return f"Higher is better. This index adds up {in_series(terms, 8)}."

    trait, subject, role, _ = run.words.component(component)
    if_high, if_low = _aims(run, component)
    sentences = [f"The highest are best if you want {if_high}, and the lowest if you want {if_low}."]
    if any(index.get(component) for index in indices.values()):
        sentences.append(f"Your index favours the {'lowest' if _is_low_better(run, component) else 'highest'}.")
    if subject == trait and run.scale(trait):
        sentences.append(f"Values are on {run.scale(trait)}.")
    if role in ("sire", "mgs"):
        sentences.append("Each is already the effect on a descendant's record, so do not halve it.")
    return " ".join(sentences)


def _aims(run: ReportedRun, component: str) -> tuple[str, str]:
    """What selecting the highest animals gives, and what selecting the lowest does."""
    trait, subject, role, detail = run.words.component(component)
    categories = run.categories(trait)
    if ".logvar." in component:
        return f"more variable records of {trait}", "more uniform ones"
    if subject != trait or detail:
        return f"to raise {run.words.value(component)}", "to lower it"
    whose = _WHOSE_RECORDS.get(role, "")
    if categories:
        return f"more records of {trait} = “{categories[-1]}”{whose}", f"more of “{categories[0]}”"
    return f"more {trait}{whose}", "less"


def _listing(run: ReportedRun, components: list[str]) -> Listing:
    animals = run.tables["animals"]
    values = {component: run.breeding_values[component]["mean"].to_numpy() for component in components}
    places = _most_wanted(list(values.values()), animals["progeny"].to_numpy())
    ids = ListedText("Animal", animals["id"].take(places), is_searched=True)
    about_animals = list(_herdbook_columns(run, places))
    if animals["progeny"].any():
        about_animals.insert(0, ListedNumbers("Progeny", animals["progeny"].to_numpy()[places]))

    views = []
    for component in components:
        rank = ListedNumbers("Rank", ranks(values[component], places))
        views.append(
            View(
                run.words.value(component),
                [ids, rank, *_value_columns(run, component, places), *about_animals],
                total=len(animals),
                note=_which_end_is_good(run, component),
                rank=rank,
                has_two_ends=True,
                is_lowest_first=_is_low_better(run, component),
            )
        )
    file = "catalogue.csv" if "catalogue" in run.tables else "breeding_values.csv"
    held = "those at both ends of each ranking, and the parents with most progeny"
    return Listing("animal", "Trait or index", views, file, held, _WEIGHT)


def _most_wanted(values: list[np.ndarray], progeny: np.ndarray) -> np.ndarray:
    """The places of the animals that readers will look for, with the likeliest first."""
    room = most_rows(_COLUMNS_OF_COMPONENT * (len(values) + 1))
    orders = [*values, *(-each for each in values), progeny]
    count = min(room if len(values) == 1 else 2 * room // len(values), len(progeny))
    places = by_turns(*(highest(order, count) for order in orders))
    if len(progeny) <= room:
        return np.append(places, np.setdiff1d(np.arange(len(progeny)), places))
    return places[:room]


def _value_columns(run: ReportedRun, component: str, places: np.ndarray) -> Iterator[ListedColumn]:
    rows = run.breeding_values[component]
    values, errors, reliabilities = (rows[column].to_numpy()[places] for column in ("mean", "sd", "reliability"))
    decimals = decimals_of(values)
    yield ListedNumbers("Breeding value", values, decimals)
    yield percentages("Accuracy", np.sqrt(reliabilities), minimums=_LEAST_ACCURACIES)
    yield ListedNumbers("Standard error", errors, decimals)
    probabilities = run.category_probabilities(component)
    if probabilities is not None:
        names = run.category_names(component)
        for category in [-1] if len(names) == 2 else [0, -1]:
            yield percentages(f"Chance of “{names[category]}”", probabilities[places, category], decimals=1)


def _herdbook_columns(run: ReportedRun, places: np.ndarray) -> Iterator[ListedColumn]:
    """The sire, and the pedigree's first further columns. Those of birth and of the trend's classes come first."""
    catalogue = run.table("catalogue")
    if "sire" in catalogue:
        yield ListedText("Sire", catalogue["sire"].take(places), is_searched=True)
    further = [
        heading
        for heading, kind in catalogue.dtypes.items()
        if heading not in ("id", "sire", *_OTHER_PARENTS) and not pd.api.types.is_numeric_dtype(kind)
    ]
    published = [run.publish["by"], *run.publish.get("within", ())]
    for heading in sorted(further, key=lambda heading: heading not in published)[:_MOST_HERDBOOK_COLUMNS]:
        yield ListedText(str(heading), catalogue[heading].take(places), is_filter=True)


def category_panels(run: ReportedRun) -> Iterator[Panel]:
    """Each category's probability, against the breeding value."""
    for component, rows in run.breeding_values.items():
        probabilities = run.category_probabilities(component)
        if probabilities is None:
            continue
        values = rows["mean"].to_numpy()
        shown = np.argsort(values)[keeping_ends(len(values), _ANIMALS_ON_CURVE)]
        marks = [
            Line(
                values[shown],
                probabilities[shown, index],
                colour=series_colour(index),
                label=name if index < _MOST_CATEGORIES else "",
            )
            for index, name in enumerate(run.category_names(component))
        ]
        yield Panel(run.words.value(component), marks, "breeding value", "chance of each score")


def title_of_matched(component: str, words: Vocabulary) -> str:
    """Words for a component of two runs, which may each have their own name for it."""
    return " / ".join(map(words.value, component.split(" / ")))


def movers(table: pd.DataFrame, words: Vocabulary) -> PageSection:
    """From a table like movers.csv."""
    views = []
    sentences = []
    for component, rows in islice(groups_of(table, "component").items(), MOST_VIEWS):
        title = title_of_matched(component, words)
        first = rows.iloc[0]
        change = f"from {number(first['before'])} to {number(first['after'])}"
        sentences.append(f"For {title}, animal {first['id']} moved most, {change}.")
        decimals = decimals_of(rows[["before", "after"]].to_numpy())
        columns: list[ListedColumn] = [ListedText("Animal", rows["id"], is_searched=True)]
        columns += [
            ListedNumbers(name.title(), rows[name].to_numpy(), decimals) for name in ("change", "before", "after")
        ]
        for when in "before", "after":
            columns.append(percentages(f"Accuracy {when}", np.sqrt(rows[f"reliability_{when}"].to_numpy())))
        views.append(View(title, columns, len(rows)))
    note = Note("A change leaves out the change that all animals share, which a new base alone would cause.")
    listing = Listing("mover", "Trait or index", views, "movers.csv", "those that moved most")
    blocks = [Answer(sentences[:_MOST_SENTENCES]), listing, note] if views else []
    return PageSection("Movers", "Which animals moved most?", blocks)
