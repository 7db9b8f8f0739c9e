"""Rows of text fields, which need not be of one width."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxgen.io.text.labels import utf8

Row = tuple[int, list[str]]
"""Its number in the file, and its fields."""


@dataclass(frozen=True)
class Rows:
    """Row j has the number `numbers[j]` in its file, and its fields are `cells[starts[j] : ends[j]]`."""

    numbers: np.ndarray
    cells: pa.LargeStringArray
    starts: np.ndarray
    ends: np.ndarray

    @classmethod
    def of(cls, rows: Iterable[Row]) -> Self:
        by_number = dict(rows)
        fields = pa.array(list(by_number.values()), pa.list_(pa.large_string()))
        return cls.of_lists(np.fromiter(by_number, int), fields)

    @classmethod
    def of_lists(cls, numbers: np.ndarray, fields: pa.ListArray) -> Self:
        bounds = fields.offsets.to_numpy().astype(int)
        return cls(numbers, fields.values, bounds[:-1], bounds[1:])

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def widths(self) -> np.ndarray:
        return self.ends - self.starts

    def at(self, rows: np.ndarray) -> Self:
        return replace(self, numbers=self.numbers[rows], starts=self.starts[rows], ends=self.ends[rows])

    def merged(self, other: "Rows") -> "Rows":
        """The rows of both, in the order of their file."""
        numbers = np.append(self.numbers, other.numbers)
        starts = np.append(self.starts, other.starts + len(self.cells))
        ends = np.append(self.ends, other.ends + len(self.cells))
        cells = pa.concat_arrays([self.cells, other.cells])
        return Rows(numbers, cells, starts, ends).at(np.argsort(numbers, kind="stable"))

    def fields(self, row: int) -> list[str]:
        return self.cells[self.starts[row] : self.ends[row]].to_pylist()

    def column(self, at: int) -> pa.LargeStringArray:
        """Without the space around each field. All rows must reach it."""
        fields = self.cells.take(self.starts + at)
        return pc.utf8_trim_whitespace(fields) if _may_hold_spaces(fields) else fields

    def filled_widths(self) -> np.ndarray:
        """Each row's width without the blank fields at its end."""
        is_filled = _is_filled(self.cells)
        if (self.ends > self.starts).all() and is_filled[self.ends - 1].all():
            return self.widths
        after_last_filled = np.maximum.accumulate(np.append(0, is_filled * np.arange(1, len(is_filled) + 1)))
        return np.maximum(after_last_filled[self.ends] - self.starts, 0)

    def equal(self, fields: list[str]) -> np.ndarray:
        """Whether each row is just these fields."""
        is_equal = self.widths == len(fields)
        for at, field in enumerate(fields):
            rows = np.flatnonzero(is_equal)
            if not len(rows):
                break
            is_equal[rows] = pc.equal(self.cells.take(self.starts[rows] + at), pa.scalar(field, self.cells.type))
        return is_equal


def _may_hold_spaces(cells: pa.LargeStringArray) -> bool:
    characters = utf8(cells)[0]
    return bool(characters.min(initial=255) <= ord(" ") or characters.max(initial=0) > 127)


def _is_filled(cells: pa.LargeStringArray) -> np.ndarray:
    has_text = np.asarray(pc.binary_length(cells)) > 0
    return has_text & ~np.asarray(pc.utf8_is_space(cells)) if _may_hold_spaces(cells) else has_text
