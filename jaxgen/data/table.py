"""A table as columns of text, which become numbers or levels on request and remember their lines."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxgen.data.labels import as_arrow, as_labels, folded, holds_any, joined
from jaxgen.data.numbering import numbered
from jaxgen.errors import InputError

MISSING = np.int32(-1)
"""Codes have 32 bits, which halves their memory. Widen them before multiplying them."""

_EMPTY = ["", "NA", "."]
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_DECIMAL_COMMA = r"^([-+]?\d*),(\d+(?:[eE][-+]?\d+)?)$"
_ROUNDED = r"^\d([.,]\d+)?[eE]\+\d\d$"
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_WHOLE_FLOAT = r"^-?\d+\.0$"


@dataclass(frozen=True)
class Origin:
    """Where a table's rows came from: the lines of a file or the rows of a frame, counted from 1."""

    name: str
    unit: str
    numbers: np.ndarray

    def at(self, row: int) -> str:
        return f"{self.name}, {self.unit} {self.numbers[row]}"


@dataclass(frozen=True)
class Column:
    """Row j holds `labels[codes[j]]`, or nothing where its code is MISSING."""

    name: str
    origin: Origin
    codes: np.ndarray
    labels: pd.Index

    @classmethod
    def from_values(cls, name: str, origin: Origin, values: Any) -> Self:
        """From Arrow's text, trimmed, or from any values that pandas can tell apart."""
        text = values if isinstance(values, pa.ChunkedArray) else _as_texts(values)
        column = cls(name, origin, *numbered(text)).without(_EMPTY)
        # Data frames write whole numbers as 12.0 in a column that has gaps.
        text = as_arrow(column.labels)
        if pc.all(pc.ends_with(text, ".0")).as_py() and pc.all(pc.match_substring_regex(text, _WHOLE_FLOAT)).as_py():
            return replace(column, labels=as_labels(pc.utf8_slice_codeunits(text, 0, -2)))
        return column

    @property
    def present(self) -> np.ndarray:
        return self.codes != MISSING

    def without(self, missing: list[str]) -> Self:
        """The column with these codes read as missing."""
        return self._with_labels(~self.labels.isin(missing), self.codes)

    def without_values(self, missing: list[str]) -> Self:
        """The same, where a number stands for all its spellings: -999 for -999.0 too."""
        spelt = self.labels[np.isin(_floats(self.labels, comma=True), _floats(as_labels(missing)))]
        return self.without([*missing, *spelt])

    def where(self, keep: np.ndarray) -> Self:
        """The column with other rows emptied, and only the labels that are left."""
        if keep.all():
            return self
        codes = np.where(keep, self.codes, MISSING)
        is_left = np.zeros(len(self.labels) + 1, bool)
        is_left[codes] = True
        return self._with_labels(is_left[:-1], codes)

    def _with_labels(self, kept: np.ndarray, codes: np.ndarray) -> Self:
        if kept.all():
            return replace(self, codes=codes)
        new_codes = np.full(len(kept) + 1, MISSING)
        new_codes[:-1][kept] = np.arange(np.count_nonzero(kept))
        return replace(self, codes=new_codes[codes], labels=self.labels[kept])

    @cached_property
    def label_values(self) -> np.ndarray:
        """Each label as a number, or NaN."""
        return _floats(self.labels, comma=None)

    def numbers(self, cure: str = "") -> np.ndarray:
        """The rows as numbers, NaN where missing."""
        self.refuse(
            np.isnan(self.label_values),
            f"is not a number. Correct it, or list it under 'missing' if it means no value{cure}.",
        )
        commas = self.labels[self.labels.str.contains(",", regex=False)].tolist()
        if commas and all(_THOUSANDS.fullmatch(label) for label in commas):
            self.refuse(
                self.labels == commas[0],
                "could have a decimal comma or a thousands separator. Save the file with decimal points and "
                "without thousands separators.",
            )
        return np.append(self.label_values, np.nan)[self.codes]

    def sorted(self) -> Self:
        """The column with its labels in order; numbers as numbers, and then text whatever its case."""
        keys = {"number": self.label_values, "folded": folded(self.labels, str.lower), "text": as_arrow(self.labels)}
        order = np.asarray(pc.sort_indices(pa.table(keys), sort_keys=[(key, "ascending") for key in keys]), int)
        ranks = np.full(len(order) + 1, MISSING)
        ranks[order] = np.arange(len(order))
        return replace(self, codes=ranks[self.codes], labels=self.labels[order])

    def as_ids(self) -> Self:
        """With 0 as missing."""
        if holds_any(text := as_arrow(self.labels), "+"):
            self.refuse(
                np.asarray(pc.match_substring_regex(text, _ROUNDED)),
                "is a long number that has lost digits. Keep the IDs as text, from their source onwards.",
            )
        return self.without(["0"])

    def refuse(self, bad_labels: np.ndarray, reason: str) -> None:
        """Raise for the first row that holds one of these labels, if any does."""
        if bad_labels.any():
            rows = np.flatnonzero(np.append(bad_labels, False)[self.codes])
            more = f" ({len(rows):,} {self.origin.unit}s are affected.)" if len(rows) > 1 else ""
            value = self.labels[self.codes[rows[0]]]
            raise InputError(f"{self.origin.at(rows[0])}: '{value:.80}' in column '{self.name}' {reason}{more}")


@dataclass(frozen=True)
class Table:
    origin: Origin
    columns: dict[str, Column]

    def __len__(self) -> int:
        return len(self.origin.numbers)

    def __getitem__(self, name: str) -> Column:
        return self.columns[name]

    def at(self, rows: np.ndarray) -> "Table":
        """These rows, which may repeat."""
        origin = replace(self.origin, numbers=self.origin.numbers[rows])
        kept = np.zeros(len(self), bool)
        kept[rows] = True
        columns = {name: column.where(kept) for name, column in self.columns.items()}
        return Table(origin, {name: replace(c, origin=origin, codes=c.codes[rows]) for name, c in columns.items()})


def _as_texts(values: Any) -> pa.ChunkedArray:
    """Trimmed, with '' for gaps."""
    if isinstance(values.dtype, pd.StringDtype):
        text = as_arrow(values)
    else:
        codes, distinct = pd.factorize(values)
        are_whole = distinct.dtype.kind in "iu"
        labels = pa.array(np.asarray(distinct)).cast(pa.large_string()) if are_whole else list(map(as_text, distinct))
        text = as_arrow(labels).take(pa.array(codes, mask=codes < 0))
    return joined(pc.utf8_trim_whitespace(text).fill_null(""))


def as_text(value: Any) -> str:
    """A float that is too long to have kept all its digits shows it, by an exponent."""
    if not isinstance(value, float | np.floating):
        return str(value)
    number = float(value)
    return f"{number:.16e}" if abs(number) >= 1e15 else str(int(number)) if number.is_integer() else str(value)


def _floats(labels: pd.Index, comma: bool | None = False) -> np.ndarray:
    """Unless it is told, commas are decimal where no label has a point."""
    text = as_arrow(labels)
    if comma or (comma is None and not pc.any(pc.match_substring(text, ".")).as_py()):
        text = pc.replace_substring_regex(text, _DECIMAL_COMMA, r"\1.\2")
    values = pc.if_else(pc.match_substring_regex(text, _NUMBER), text, None).cast(pa.float64()).to_numpy(False)
    return np.where(np.isfinite(values), values, np.nan)
