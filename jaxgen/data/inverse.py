"""A user's own sparse inverse relationship matrix."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from jaxgen.data.factor import Elimination, Factorisation, TooLarge
from jaxgen.data.labels import joined
from jaxgen.data.numbering import numbered, places
from jaxgen.data.reading import read_table
from jaxgen.data.table import Column
from jaxgen.errors import InputError
from jaxgen.spec.values import Source

_HEADINGS = {"row": ("row", "id1", "i"), "column": ("column", "col", "id2", "j"), "value": ("value", "x")}


@dataclass(frozen=True)
class Inverse:
    """One that is too large to factorise is taken on trust."""

    name: str
    ids: pd.Index
    matrix: sparse.csr_array
    factorisation: Factorisation | None

    def __len__(self) -> int:
        return len(self.ids)

    def find(self, column: Column) -> np.ndarray:
        """The level that each label of a column names, or −1."""
        return places(column.labels, self.ids)

    @cached_property
    def variances(self) -> np.ndarray:
        """The diagonal of the relationship matrix itself."""
        eye = sparse.eye_array(len(self))
        return np.full(len(self), np.nan) if self.factorisation is None else self.factorisation.sandwiches(eye, eye)


def read_inverse(source: Source) -> Inverse:
    """A row for each entry that is not 0, of one triangle or of both."""
    table = read_table(source, "inverse", _HEADINGS)
    for name, column in table.columns.items():
        for row in np.flatnonzero(~column.present)[:1]:
            raise InputError(f"{table.origin.at(row)}: the entry has no '{name}'. Fill it in, or delete the row.")
    rows, columns = table["row"], table["column"]
    ends = np.column_stack([rows.codes, len(rows.labels) + columns.codes]).ravel()
    codes, ids = numbered(joined(rows.labels, columns.labels).take(ends))
    (low, high), values = np.sort(codes.reshape(-1, 2), axis=1).T, table["value"].numbers()
    _, first, same = np.unique(low * np.int64(len(ids)) + high, return_index=True, return_inverse=True)
    for row in np.flatnonzero(~np.isclose(values, values[first][same], rtol=1e-6, atol=0))[:1]:
        earlier = first[same[row]]
        raise InputError(
            f"{table.origin.at(row)}: the entry of {ids[low[row]]} and {ids[high[row]]} is {values[row]:g} here, but "
            f"{values[earlier]:g} on {table.origin.unit} {table.origin.numbers[earlier]}. Give each entry once, summed."
        )
    upper = sparse.csr_array((values[first], (low[first], high[first])), (len(ids), len(ids)))
    matrix = (upper + sparse.triu(upper, 1).T).tocsr()
    for level in np.flatnonzero(matrix.diagonal() <= 0)[:1]:
        raise InputError(f"{table.origin.name}: {ids[level]} has no positive entry with itself. Add its diagonal.")
    try:
        return Inverse(table.origin.name, ids, matrix, Factorisation(Elimination(matrix), matrix))
    except TooLarge:
        return Inverse(table.origin.name, ids, matrix, None)
    except np.linalg.LinAlgError:
        raise InputError(
            f"{table.origin.name} is not positive definite, so it is not the inverse of a relationship matrix. Check "
            "its digits, or blend the matrix with a little of the identity before inverting it."
        ) from None
