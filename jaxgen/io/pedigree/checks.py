"""The checks of a herdbook. Each finds all the lines that fail it."""

from collections.abc import Iterator

import numpy as np

from jaxgen.io.pedigree.loops import loop_faults
from jaxgen.io.pedigree.rows import UNKNOWN, PedigreeRows
from jaxgen.io.pedigree.sexes import ParentSexes
from jaxgen.io.pedigree.unlisted import doubtful_parents
from jaxgen.io.tables.dates import Dates, read_dates
from jaxgen.io.tables.faults import Fault
from jaxgen.io.tables.table import MISSING, Column


def pedigree_faults(rows: PedigreeRows, is_looped: np.ndarray) -> Iterator[Fault]:
    """All that is wrong with a pedigree. `is_looped` marks the animals in a loop or below one."""
    sexes = ParentSexes(rows)
    if is_looped.any():
        yield from loop_faults(rows, is_looped)
    yield from _missing_id_faults(rows)
    yield from _contradiction_faults(rows)
    yield from _doubtful_parent_faults(rows, sexes.allow_both_roles)
    yield from sexes.faults()
    if "birth_order" not in rows.origin.allowed:
        yield from _birth_order_faults(rows)


def _missing_id_faults(rows: PedigreeRows) -> list[Fault]:
    has_parent = (rows.parents_by_row != UNKNOWN).any(axis=0)
    bad_rows = np.flatnonzero((rows.animal_by_row == UNKNOWN) & has_parent)
    message = "the animal has parents but no ID. Give it one, or delete the row."
    return rows.origin.empty_cell_faults(bad_rows, "id", message)


def _contradiction_faults(rows: PedigreeRows) -> Iterator[Fault]:
    """An animal may have several rows, but only if they agree."""
    if rows.listed == len(rows.animal_by_row):
        return
    with_id = np.flatnonzero(rows.animal_by_row != UNKNOWN)
    later_rows = with_id[rows.first_row[rows.animal_by_row[with_id]] != with_id]
    animals = rows.animal_by_row[later_rows]
    first_rows = rows.first_row[animals]
    names = rows.names(animals)

    def parents_on(row: int) -> str:
        return " and ".join(rows.names(rows.parents_by_row[:, row]))

    differs = (rows.parents_by_row[:, later_rows] != rows.parents_by_row[:, first_rows]).any(axis=0)
    messages = [
        f"{name} has parents {parents_on(later_row)} here, but {parents_on(first_row)} on "
        f"{rows.origin.line(first_row)}. Delete the wrong row, or give one of the two animals another ID."
        for name, later_row, first_row in zip(names[differs], later_rows[differs], first_rows[differs], strict=True)
    ]
    yield from rows.origin.faults(later_rows[differs], "id", names[differs], messages)

    for column in rows.other_columns.values():
        differs = column.codes[later_rows] != column.codes[first_rows]
        messages = [
            f"{name} has another '{column.name}' on {rows.origin.line(first_row)}. Delete the wrong row."
            for name, first_row in zip(names[differs], first_rows[differs], strict=True)
        ]
        yield from rows.origin.faults(later_rows[differs], "id", names[differs], messages)


def _doubtful_parent_faults(rows: PedigreeRows, allow_both_roles: bool) -> Iterator[Fault]:
    """The faults of the rows that name a parent which has no row, and cannot be taken for a founder."""
    doubts = doubtful_parents(rows, allow_both_roles)
    if not doubts:
        return
    is_doubtful = np.append(rows.ids.isin(list(doubts)), False)
    for role, parents in zip(rows.roles, rows.parents_by_row, strict=True):
        bad_rows = np.flatnonzero(is_doubtful[parents])
        names = rows.names(parents[bad_rows])
        message_by_name = {name: f"'{name:.80}' in column '{role}' {doubts[name]}" for name in set(names)}
        yield from rows.origin.faults(bad_rows, role, names, [message_by_name[name] for name in names])


def _birth_order_faults(rows: PedigreeRows) -> Iterator[Fault]:
    """The faults of animals that were born before a parent, by the first column that holds years or dates."""
    for column in rows.births:
        dates = read_dates(column)
        if not np.isnan(dates.earliest).all():
            yield from _late_parent_faults(rows, column, dates)
            return


def _late_parent_faults(rows: PedigreeRows, births: Column, dates: Dates) -> Iterator[Fault]:
    """A parent must be surely younger than its offspring to be at fault, since one year can see two generations."""
    unlisted_count = len(rows.ids) - rows.listed
    birth_code = np.pad(births.codes[rows.first_row], (0, unlisted_count + 1), constant_values=MISSING)
    earliest = np.append(dates.earliest, np.nan)[birth_code]
    latest = np.append(dates.latest, np.nan)[birth_code[: rows.listed]]
    labels = births.labels.to_numpy(object)
    cure = rows.origin.cure("allow", ["birth_order"])
    for role, parents in zip(rows.roles, rows.parents[:, : rows.listed], strict=True):
        animals = np.flatnonzero(earliest[parents] > latest)
        late_parents = parents[animals]
        parent_names = rows.names(late_parents)
        pairs = zip(animals, rows.names(animals), late_parents, parent_names, strict=True)
        messages = [
            f"{name} was born in {labels[birth_code[animal]]}, but its {role} {parent_name} in "
            f"{labels[birth_code[parent]]} ({rows.line_of(parent)}). Correct the {role} or '{births.name}' or, to "
            f"leave births unchecked, {cure}."
            for animal, name, parent, parent_name in pairs
        ]
        yield from rows.origin.faults(rows.first_row[animals], role, parent_names, messages)
