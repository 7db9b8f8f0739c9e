"""Reading the columns that say what a record is: its category, its censoring, its weight and its count."""

import numpy as np

from jaxgen.data.table import Column
from jaxgen.errors import InputError, listing
from jaxgen.spec.trait import MAX_CATEGORIES, Trait

LEFT, RIGHT = -1, 1


def read_categories(trait: Trait, column: Column) -> tuple[list[str], np.ndarray]:
    """The categories from lowest to highest, and each row's place among them. The column holds usable records only."""
    if trait.categories:
        categories, listed = trait.categories, Column.from_values("", column.origin, np.array(trait.categories, object))
        place = {key: at for at, key in enumerate(_keys(listed)[listed.codes])}
    else:
        categories, place = _inferred(trait, column := column.sorted())
    of_label = np.array([place.get(key, -1) for key in _keys(column)], int)
    column.refuse(of_label < 0, f"is not one of the categories {listing(categories, 20)}. Correct it, or list it.")
    if empty := [label for at, label in enumerate(categories) if at not in of_label]:
        raise InputError(
            f"{column.origin.name}: no usable record of {trait.name} is in category '{empty[0]}', so nothing can place "
            "its threshold. Remove it from 'categories', which joins it to its neighbours."
        )
    return categories, np.append(of_label, 0)[column.codes]


def _keys(column: Column) -> np.ndarray:
    """1 and 1.0 are one category, as are Easy and easy."""
    pairs = zip(column.labels, column.label_values, strict=True)
    return np.array([label.casefold() if np.isnan(value) else value for label, value in pairs], object)


def _inferred(trait: Trait, column: Column) -> tuple[list[str], dict[object, int]]:
    first: dict[object, str] = {}
    for key, label in zip(_keys(column), column.labels, strict=True):
        first.setdefault(key, label)
    categories = list(first.values())
    is_text = np.isnan(column.label_values)
    where = f"{column.origin.name}: {trait.name}"
    if is_text.any() and not is_text.all():
        column.numbers(cure=", or list all labels in order under 'categories'")
    if len(categories) == 1:
        raise InputError(f"{where} is always '{categories[0]}', and an ordinal trait needs two categories. Check it.")
    if len(categories) > MAX_CATEGORIES:
        raise InputError(f"{where} has {len(categories):,} values; the limit is {MAX_CATEGORIES}. Fit it as Gaussian.")
    if is_text.all() and len(categories) > 2:
        labels = ", ".join(f'"{label}"' for label in categories)
        raise InputError(f"{where} has text labels. List them from lowest to highest, as in categories = [{labels}].")
    return categories, {key: at for at, key in enumerate(first)}


def skipped_scores(categories: list[str]) -> list[int]:
    """The gaps in a scale of whole numbers that otherwise counts in ones."""
    scores = [int(label) for label in categories if label.isdecimal() and len(label) < 4]
    counts_in_ones = len(scores) == len(categories) and 1 in np.diff(scores)
    return sorted(set(range(scores[0], scores[-1])) - set(scores)) if counts_in_ones else []


def read_sides(column: Column) -> np.ndarray:
    """LEFT where the true value is at most the record, RIGHT where it is at least that, and otherwise 0."""
    sides = np.array([{"left": LEFT, "right": RIGHT}.get(label.casefold(), 0) for label in column.labels], int)
    column.refuse(sides == 0, "is neither 'left' nor 'right'. Leave it empty for a record that is not censored.")
    return np.append(sides, 0)[column.codes]


def read_weights(column: Column) -> np.ndarray:
    weights = column.numbers()
    column.refuse(column.label_values < 0, "is negative, and a weight cannot be. Correct it.")
    return weights


def read_items(column: Column) -> np.ndarray:
    items = column.numbers()
    column.refuse(column.label_values < 0, "is negative, and a number of items cannot be. Correct it.")
    return items


def read_counts(column: Column) -> np.ndarray:
    counts, values = column.numbers(), column.label_values
    column.refuse((values < 0) | (values % 1 > 0) | (values > 1e9), "is not a count of records. Correct it.")
    return counts
