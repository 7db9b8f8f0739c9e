"""The entries of a symmetric matrix, from a table that is square or has a row for each entry."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from jaxgen.errors import InputError, listing
from jaxgen.io.tables.faults import raise_any
from jaxgen.io.tables.reading import as_table, column_finder, read_cells
from jaxgen.io.tables.sheets import Cells
from jaxgen.io.tables.table import Column, Table, TableOrigin
from jaxgen.io.text.headings import ColumnFinder
from jaxgen.io.text.labels import as_labels, composed, joined
from jaxgen.io.text.numbering import numbered, places
from jaxgen.spec.values import Source

_HEADINGS = {"row": ("row", "id1", "i"), "column": ("column", "col", "id2", "j"), "value": ("value", "x")}


class Entries(NamedTuple):
    """Entry k is on row `table_rows[k]` of its table, and relates the two levels `ends[:, k]` among the `ids`."""

    origin: TableOrigin
    ids: pd.Index
    table_rows: np.ndarray
    ends: np.ndarray
    values: np.ndarray


class _TripletsOrAll(ColumnFinder):
    """A table without the headings of triplets is square, and all its columns are wanted."""

    def _are_triplets(self, header: list[str]) -> bool:
        return bool(self.given) or self.count_among(header) == len(self.wanted)

    def fit(self, fields: list[str]) -> int:
        return super().fit(fields) if self._are_triplets(fields) else 0

    def places(self, header: list[str], where: str) -> dict[str, int]:
        if self._are_triplets(header):
            return super().places(header, where)
        return {str(at): at for at, heading in enumerate(header) if heading.strip() or at == 0}


def read_symmetric(source: Source, key: str) -> tuple[str, pd.Index, sparse.csr_array]:
    """The table's name, its levels and the matrix. One triangle is enough, and zeros may be left out."""
    if isinstance(frame := source.path, pd.DataFrame) and set(frame.index) == set(frame.columns):
        source = source.model_copy(update={"path": frame.rename_axis(index="row names")})
    triplets = column_finder(source, key, _HEADINGS)
    finder = triplets if source.columns else _TripletsOrAll(triplets.wanted, (), None)
    cells = read_cells(source, key, finder)
    entries = _of_triplets(as_table(cells, source, _HEADINGS)) if "value" in cells.places else _of_square(cells, source)
    return entries.origin.name, entries.ids, _assembled(entries)


def _of_triplets(table: Table) -> Entries:
    faults = []
    for name, column in table.columns.items():
        empty = np.flatnonzero(~column.present)
        message = f"the entry has no '{name}'. Fill it in, or delete the row."
        faults += table.origin.faults(empty, name, [""] * len(empty), [message] * len(empty))
    raise_any(faults)
    rows = table["row"]
    columns = table["column"]
    ends = np.column_stack([rows.codes, len(rows.labels) + columns.codes]).ravel()
    codes, ids = numbered(joined(rows.labels, columns.labels).take(ends))
    return Entries(table.origin, ids, np.arange(len(table)), codes.reshape(-1, 2).T, table["value"].numbers())


def _of_square(cells: Cells, source: Source) -> Entries:
    """The header names the levels. If no first column names the rows too, they are in the same order."""
    origin = cells.origin
    size = len(origin.numbers)
    keys = list(cells.places)
    if len(keys) not in (size, size + 1):
        raise InputError(
            f"{origin.name} has {size:,} rows under the headings {listing(cells.header)}, so it is neither square "
            "with the levels as its header, nor has the columns row, column and value. Give it one of these forms, "
            "or name its three 'columns'."
        )
    ids = composed(as_labels([cells.header[cells.places[key]].strip() for key in keys[-size:]]))
    level_of_row = np.arange(size)
    if len(keys) > size:
        names = Column.from_values("row names", origin, cells.values[keys[0]])
        ids = _as_in_rows(ids, names.labels)
        level_of_label = places(names.labels, ids)
        names.refuse(level_of_label < 0, "is not in the header. Give the rows and the columns the same names.")
        level_of_row = np.append(level_of_label, -1)[names.codes]
    if not ids.is_unique or not np.array_equal(np.sort(level_of_row), np.arange(size)):
        raise InputError(f"{origin.name}: a level is named twice, or not at all. Give each one row and one column.")

    table_rows = []
    levels = []
    values = []
    missing = source.missing if isinstance(source.missing, list) else []
    for level, key in enumerate(keys[-size:]):
        numbers = Column.from_values(ids[level], origin, cells.values.pop(key)).without_values(missing).numbers()
        table_rows.append(np.flatnonzero(abs(numbers) > 0))
        levels.append(np.full(len(table_rows[-1]), level))
        values.append(numbers[table_rows[-1]])
    rows = np.concatenate(table_rows)
    return Entries(origin, ids, rows, np.array([level_of_row[rows], np.concatenate(levels)]), np.concatenate(values))


def _as_in_rows(headings: pd.Index, row_names: pd.Index) -> pd.Index:
    """R puts an X before a heading that begins with a digit."""
    return row_names if headings.equals("X" + row_names) else headings


def _assembled(entries: Entries) -> sparse.csr_array:
    origin, ids, table_rows, ends, values = entries
    low, high = np.sort(ends, axis=0)
    _, first, same = np.unique(low * np.int64(len(ids)) + high, return_index=True, return_inverse=True)
    earlier = first[same]
    rounding = 1e-12 * abs(values).max(initial=0)
    differing = np.flatnonzero(~np.isclose(values, values[earlier], rtol=1e-6, atol=rounding))
    messages = [
        f"the entry of {ids[low[at]]} and {ids[high[at]]} is {values[at]:g} here, but {values[earlier[at]]:g} on "
        f"{origin.line(table_rows[earlier[at]])}. Give each entry once, summed, or the same in both triangles."
        for at in differing
    ]
    raise_any(origin.faults(table_rows[differing], "value", values[differing].astype(str), messages))
    upper = sparse.csr_array((values[first], (low[first], high[first])), (len(ids), len(ids)))
    return (upper + sparse.triu(upper, 1).T).tocsr()
