"""Rows of records that repeat others more often than chance allows, as when a file is pasted twice.

A row has a *setting*, which is its animals, classes and covariates, and a *record*, which is its traits' values. It
repeats another row if both are equal.
"""

import numpy as np
import pandas as pd
from scipy import special

from jaxgen.io.tables.faults import Fault
from jaxgen.io.tables.table import Column, Table, TableOrigin
from jaxgen.linalg.ordering import first_places
from jaxgen.spec.model import Model

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # odd, so that no bit of a row's hash is lost
_HASH_SHIFT = np.uint64(29)
_MANY_DISTINCT_ROWS = 20  # so many would not all come twice by chance
_RARE_TIE = 0.02  # the probability that two records of a finely measured trait are equal
_TIES_WITHIN_ANIMAL = 10  # how many times as often two records of one animal may be equal
# Repeats are refused if chance would give them with less than this probability.
_IMPLAUSIBLE_IF_ALL_TIE = 1e-6
_IMPLAUSIBLE_IF_SOME_TIE = 1e-3


def repeated_rows(model: Model, table: Table, is_used: np.ndarray) -> list[Fault]:
    """The fault of the used rows that equal an earlier one in all the model's columns, if there are too many."""
    if "repeated_rows" in table.origin.allowed:
        return []
    used_rows = np.flatnonzero(is_used)
    has_unique_column = any(len(column.labels) == len(table) for column in table.columns.values())
    if has_unique_column:
        return []

    setting_columns = [column for name, column in table.columns.items() if name not in model.names]
    setting_hashes = _row_hashes(setting_columns, used_rows)
    record_hashes = _row_hashes([table[name] for name in model.names], used_rows)
    row_hashes = setting_hashes ^ (record_hashes * _HASH_MULTIPLIER)
    if _are_distinct(row_hashes):
        return []

    row_codes = pd.factorize(row_hashes)[0]
    setting_codes = pd.factorize(setting_hashes)[0]
    record_codes = pd.factorize(record_hashes)[0]
    if not _are_too_many(model, row_codes, setting_codes, record_codes):
        return []

    first_equal_rows = used_rows[first_places(row_codes)[row_codes]]
    is_repeat = first_equal_rows != used_rows
    shown_column = table[next(iter(model.animal_columns), model.names[0])]
    return _repeat_faults(shown_column, table.origin, used_rows[is_repeat], first_equal_rows[is_repeat])


def _repeat_faults(shown: Column, origin: TableOrigin, repeats: np.ndarray, originals: np.ndarray) -> list[Fault]:
    """The fault of the rows in `repeats`, each with its value in the `shown` column and the line of its original."""
    cure = f"Delete the repeat or, if it is meant, {origin.cure('allow', ['repeated_rows'])}."
    messages = [f"it repeats {origin.line(row)} in all the model's columns. {cure}" for row in originals]
    values = np.append(shown.labels, "")[shown.codes[repeats]]
    return origin.faults(repeats, shown.name, values, messages)


def _row_hashes(columns: list[Column], rows: np.ndarray) -> np.ndarray:
    """A number for each row, which is equal for rows that are equal in these columns."""
    hashes = np.zeros(len(rows), np.uint64)
    for column in columns:
        # Adding 2 makes every code positive, that of a missing value included.
        hashes = (hashes + (column.codes[rows] + 2).astype(np.uint64)) * _HASH_MULTIPLIER
        hashes ^= hashes >> _HASH_SHIFT
    return hashes


def _are_distinct(hashes: np.ndarray) -> bool:
    ascending = np.sort(hashes)
    return bool((ascending[1:] != ascending[:-1]).all())


def _are_too_many(model: Model, row_codes: np.ndarray, setting_codes: np.ndarray, record_codes: np.ndarray) -> bool:
    """Whether chance cannot explain the repeats. The codes number the distinct rows, settings and records."""
    copies = np.bincount(row_codes)
    distinct_rows = len(copies)
    is_all_copied = distinct_rows >= _MANY_DISTINCT_ROWS and np.gcd.reduce(copies) > 1
    if is_all_copied:
        return True

    row_count = len(row_codes)
    pairs_within_settings = _equal_pairs(setting_codes)
    pairs_across_settings = row_count * (row_count - 1) / 2 - pairs_within_settings
    if model.trait[0].count or not pairs_across_settings:
        return False

    # Rows of different settings show how often two records are equal by chance.
    ties_across_settings = _equal_pairs(record_codes) - _equal_pairs(row_codes)
    tie_probability = (ties_across_settings + 1) / (pairs_across_settings + 1)
    repeats = row_count - distinct_rows
    has_animals = any(trait.animal_column for trait in model.trait)

    all_tie_within_settings = distinct_rows == setting_codes.max() + 1
    if all_tie_within_settings:
        is_finely_measured = tie_probability < _RARE_TIE
        return bool(tie_probability**repeats < _IMPLAUSIBLE_IF_ALL_TIE or (has_animals and is_finely_measured))
    expected_repeats = _TIES_WITHIN_ANIMAL * tie_probability * pairs_within_settings
    poisson_tail = special.gammainc(repeats, expected_repeats)  # the probability of at least so many
    return bool(has_animals and poisson_tail < _IMPLAUSIBLE_IF_SOME_TIE)


def _equal_pairs(codes: np.ndarray) -> float:
    """The number of pairs of rows that have the same code."""
    counts = np.bincount(codes).astype(float)
    return float(counts @ (counts - 1) / 2)
