"""Reading the columns that say how much a record stands for: its weight, its items and its count."""

import numpy as np

from jaxgen.io.tables.table import Column

_MAX_COUNT = 1e9


def read_weights(column: Column) -> np.ndarray:
    weights = column.numbers()
    column.refuse(column.label_values < 0, "is negative, and a weight cannot be. Correct it.")
    return weights


def read_items(column: Column) -> np.ndarray:
    items = column.numbers()
    column.refuse(column.label_values < 0, "is negative, and a number of items cannot be. Correct it.")
    return items


def read_counts(column: Column) -> np.ndarray:
    counts = column.numbers()
    values = column.label_values
    is_no_count = (values < 0) | (values % 1 > 0) | (values > _MAX_COUNT)
    column.refuse(is_no_count, "is not a count of records. Correct it.")
    return counts
