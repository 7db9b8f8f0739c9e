"""Rows of records that repeat others more often than chance allows, as when a file is pasted twice."""

import numpy as np
import pandas as pd
from scipy import special

from jaxgen.io.tables.faults import Fault
from jaxgen.io.tables.table import Column, Table
from jaxgen.linalg.ordering import first_places
from jaxgen.spec.model import Model

_MIXER = np.uint64(0x9E3779B97F4A7C15)  # odd, so that no bit of a row's key is lost
_MANY = 20  # different rows, which would not all come twice by chance
_RARE_TIE = 0.02  # the chance that two records of a finely measured trait are equal
_TIES_WITHIN = 10  # how many times as often an animal's own records may be equal
_IMPLAUSIBLE = 1e-6


def repeated_rows(model: Model, table: Table, is_used: np.ndarray) -> list[Fault]:
    """Rows are compared in the columns that the model reads."""
    if "repeated_rows" in table.origin.allowed:
        return []
    used = np.flatnonzero(is_used)
    if any(len(column.labels) == len(table) for column in table.columns.values()):
        return []
    setting = _keys([column for name, column in table.columns.items() if name not in model.names], used)
    record = _keys([table[name] for name in model.names], used)
    rising = np.sort(setting ^ record * _MIXER)
    if (rising[1:] != rising[:-1]).all():
        return []
    row_kind = pd.factorize(setting ^ record * _MIXER)[0]
    if not _are_too_many(model, row_kind, pd.factorize(setting)[0], pd.factorize(record)[0]):
        return []

    first = used[first_places(row_kind)[row_kind]]
    repeats = used[first != used]
    cure = f"Delete the repeat or, if it is meant, {table.origin.cure('allow', ['repeated_rows'])}."
    messages = [
        f"it repeats {table.origin.line(row)} in all the model's columns. {cure}" for row in first[first != used]
    ]
    shown = table[next(iter(model.animal_columns), model.names[0])]
    return table.origin.faults(repeats, shown.name, np.append(shown.labels, "")[shown.codes[repeats]], messages)


def _keys(columns: list[Column], rows: np.ndarray) -> np.ndarray:
    """A number for each row, which is equal for rows that are equal in these columns."""
    keys = np.zeros(len(rows), np.uint64)
    for column in columns:
        keys = (keys + (column.codes[rows] + 2).astype(np.uint64)) * _MIXER
        keys ^= keys >> np.uint64(29)
    return keys


def _are_too_many(model: Model, row_kind: np.ndarray, setting: np.ndarray, record: np.ndarray) -> bool:
    """Rows of one kind are equal. Those of one `setting` have the same animals, classes and covariates."""
    copies = np.bincount(row_kind)
    if len(copies) >= _MANY and np.gcd.reduce(copies) > 1:
        return True
    pairs_across = len(setting) * (len(setting) - 1) / 2 - _equal_pairs(setting)
    if model.trait[0].count or not pairs_across:
        return False

    chance_of_tie = (_equal_pairs(record) - _equal_pairs(row_kind) + 1) / (pairs_across + 1)
    repeats = len(row_kind) - len(copies)
    names_animals = any(trait.animal_column for trait in model.trait)
    if len(copies) == setting.max() + 1:  # no setting has two records that differ
        return bool(chance_of_tie**repeats < _IMPLAUSIBLE or (names_animals and chance_of_tie < _RARE_TIE))
    expected = _TIES_WITHIN * chance_of_tie * _equal_pairs(setting)
    chance_of_so_many = special.gammainc(repeats, expected)
    return bool(names_animals and chance_of_so_many < 1e-3)


def _equal_pairs(codes: np.ndarray) -> float:
    counts = np.bincount(codes).astype(float)
    return float(counts @ (counts - 1) / 2)
