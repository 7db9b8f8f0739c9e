"""Rows of text fields, which need not be of one width."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxgen.io.text.labels import are_ascii, utf8

Row = tuple[int, list[str]]
"""A row's line number in its file, and its fields."""


@dataclass(frozen=True)
class Rows:
    """Row j is on line `line_numbers[j]` of its file, and its fields are `cells[starts[j] : ends[j]]`."""

    line_numbers: np.ndarray
    cells: pa.LargeStringArray
    starts: np.ndarray
    ends: np.ndarray

    @classmethod
    def from_python(cls, rows: Iterable[Row]) -> Self:
        fields_by_line = dict(rows)
        fields = pa.array(list(fields_by_line.values()), pa.list_(pa.large_string()))
        return cls.from_arrow(np.fromiter(fields_by_line, int), fields)

    @classmethod
    def from_arrow(cls, line_numbers: np.ndarray, fields: pa.ListArray) -> Self:
        bounds = fields.offsets.to_numpy().astype(int)
        return cls(line_numbers, fields.values, bounds[:-1], bounds[1:])

    def __len__(self) -> int:
        return len(self.line_numbers)

    @property
    def widths(self) -> np.ndarray:
        return self.ends - self.starts

    def select(self, rows: np.ndarray) -> Self:
        return replace(self, line_numbers=self.line_numbers[rows], starts=self.starts[rows], ends=self.ends[rows])

    def merged(self, other: "Rows") -> "Rows":
        """These rows and the other's, in the order of their file."""
        line_numbers = np.append(self.line_numbers, other.line_numbers)
        starts = np.append(self.starts, other.starts + len(self.cells))
        ends = np.append(self.ends, other.ends + len(self.cells))
        cells = pa.concat_arrays([self.cells, other.cells])
        return Rows(line_numbers, cells, starts, ends).select(np.argsort(line_numbers, kind="stable"))

    def fields(self, row: int) -> list[str]:
        return self.cells[self.starts[row] : self.ends[row]].to_pylist()

    def column(self, position: int) -> pa.LargeStringArray:
        """Each row's field at this position, without the space around it. All rows must be wide enough."""
        fields = self.cells.take(self.starts + position)
        return pc.utf8_trim_whitespace(fields) if _may_hold_spaces(fields) else fields

    def filled_widths(self) -> np.ndarray:
        """Each row's width without the blank fields at its end."""
        is_filled = _is_filled(self.cells)
        if (self.ends > self.starts).all() and is_filled[self.ends - 1].all():
            return self.widths
        end_if_filled = np.where(is_filled, np.arange(1, len(is_filled) + 1), 0)
        end_of_last_filled = np.maximum.accumulate(np.append(0, end_if_filled))
        return np.maximum(end_of_last_filled[self.ends] - self.starts, 0)

    def equal(self, fields: list[str]) -> np.ndarray:
        """Which rows consist of just these fields."""
        is_equal = self.widths == len(fields)
        for position, field in enumerate(fields):
            candidates = np.flatnonzero(is_equal)
            if not len(candidates):
                break
            cells = self.cells.take(self.starts[candidates] + position)
            is_equal[candidates] = pc.equal(cells, pa.scalar(field, self.cells.type))
        return is_equal


def _may_hold_spaces(cells: pa.LargeStringArray) -> bool:
    characters, _ = utf8(cells)
    return bool(characters.min(initial=255) <= ord(" ")) or not are_ascii(characters)


def _is_filled(cells: pa.LargeStringArray) -> np.ndarray:
    is_filled = np.asarray(pc.binary_length(cells)) > 0
    if _may_hold_spaces(cells):
        is_filled &= ~np.asarray(pc.utf8_is_space(cells))
    return is_filled
