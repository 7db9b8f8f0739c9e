"""A table as columns of text, which become numbers or levels on request and remember their lines."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxgen.io.tables.faults import Fault, as_toml, raise_any
from jaxgen.io.text.labels import as_arrow, as_labels, composed, folded, holds_any, joined, matches
from jaxgen.io.text.numbering import numbered
from jaxgen.io.text.numerals import ambiguous, as_numbers, with_decimals

MISSING = np.int32(-1)
"""Codes have 32 bits, which halves their memory. Widen them before multiplying them."""

_EMPTY = ["", "NA", "."]
_ROUNDED = r"\d([.,]\d+)?[eE]\+\d\d"
_WHOLE_FLOAT = r"-?\d+\.0"

Reason = str | Callable[[str], str]
"""What is wrong with a label and how to put it right, for all labels or for each."""


@dataclass(frozen=True)
class TableOrigin:
    """Where a table's rows came from: the lines of a file or the rows of a frame, counted from 1.

    `key` is the model's key for the table. Under it, the user may have stated the `decimal` mark and `allowed` what
    would be refused. Semicolons between its fields, or other columns, may suggest that it has decimal commas.
    """

    name: str
    unit: str
    numbers: np.ndarray
    key: str = "data"
    decimal: str | None = None
    allowed: Sequence[str] = ()
    suggests_decimal_commas: bool = False

    def at(self, row: int) -> str:
        return f"{self.name}, {self.line(row)}"

    def line(self, row: int) -> str:
        return f"{self.unit} {self.numbers[row]}"

    def cure(self, key: str, value: Any) -> str:
        return f"add {key} = {as_toml(value)} to {self.key} = {{ path = ... }}"

    def faults(self, rows: np.ndarray, column: str, values: Any, messages: Any) -> list[Fault]:
        """The one fault of these rows, or none if there are none. Each row has a value and a message."""
        if not len(rows):
            return []
        values = np.asarray(values, object)
        return [Fault(self.name, self.unit, self.numbers[rows], column, values, np.asarray(messages, object))]


@dataclass(frozen=True)
class Column:
    """Row j holds `labels[codes[j]]`, or nothing where its code is MISSING. The user vouches for the `kept` values."""

    name: str
    origin: TableOrigin
    codes: np.ndarray
    labels: pd.Index
    kept: Sequence[str] = ()

    @classmethod
    def from_values(cls, name: str, origin: TableOrigin, values: Any) -> Self:
        """From Arrow's text, trimmed, or from any values that pandas can tell apart."""
        text = values if isinstance(values, pa.ChunkedArray) else _as_texts(values)
        column = cls(name, origin, *numbered(text)).without(_EMPTY)
        column = column.relabelled(composed(column.labels))
        # Data frames write whole numbers as 12.0 in a column that has gaps.
        text = as_arrow(column.labels)
        if pc.all(pc.ends_with(text, ".0")).as_py() and matches(text, _WHOLE_FLOAT).all():
            return replace(column, labels=as_labels(pc.utf8_slice_codeunits(text, 0, -2)))
        return column

    @property
    def present(self) -> np.ndarray:
        return self.codes != MISSING

    def holds(self, is_chosen: np.ndarray) -> np.ndarray:
        """Which rows hold one of the chosen labels."""
        return np.append(is_chosen, False)[self.codes]

    def share(self, is_chosen: np.ndarray) -> float:
        """Of the rows that have a value, the share that hold one of the chosen labels."""
        return float(self.holds(is_chosen)[self.present].mean()) if len(self.labels) else 0.0

    def is_among(self, values: Sequence[str]) -> np.ndarray:
        """For each label. A number stands for all its spellings: -999 for -999.0 and -999,0 too."""
        if not values:
            return np.zeros(len(self.labels), bool)
        given = composed(as_labels(values))
        numbers = [as_numbers(as_arrow([value]), self.origin.decimal)[0] for value in values if value[-1:].isdecimal()]
        is_given = self.labels.isin(given)
        return is_given | np.isin(self.label_values, numbers) if numbers else is_given

    @property
    def is_kept(self) -> np.ndarray:
        return self.is_among(self.kept)

    def without(self, missing: list[str]) -> Self:
        """The column with these labels read as missing."""
        longest = max((len(label.encode()) for label in missing), default=0)
        is_missing = np.asarray(pc.binary_length(as_arrow(self.labels))) <= longest  # which spares hashing most IDs
        is_missing[is_missing] = self.labels[is_missing].isin(missing)
        return self._with_labels(~is_missing, self.codes)

    def without_values(self, missing: list[str]) -> Self:
        """The same, for every spelling of them."""
        return self._with_labels(~self.is_among(missing), self.codes)

    def where(self, keep: np.ndarray) -> Self:
        """The column with other rows emptied, and only the labels that are left."""
        if keep.all():
            return self
        codes = np.where(keep, self.codes, MISSING)
        is_left = np.zeros(len(self.labels) + 1, bool)
        is_left[codes] = True
        return self._with_labels(is_left[:-1], codes)

    def _with_labels(self, is_left: np.ndarray, codes: np.ndarray) -> Self:
        if is_left.all():
            return self if codes is self.codes else replace(self, codes=codes)
        new_codes = np.full(len(is_left) + 1, MISSING)
        new_codes[:-1][is_left] = np.arange(np.count_nonzero(is_left))
        return replace(self, codes=new_codes[codes], labels=self.labels[is_left])

    def relabelled(self, labels: pd.Index) -> Self:
        """With a new label for each old one. Those that are now equal become one."""
        if labels is self.labels:
            return self
        new_codes, distinct = numbered(joined(labels))
        return replace(self, codes=np.append(new_codes, MISSING)[self.codes], labels=distinct)

    @cached_property
    def label_values(self) -> np.ndarray:
        """Each label as a number, or NaN."""
        return as_numbers(as_arrow(self.labels), self.origin.decimal)

    def numbers(self, cure: str = "") -> np.ndarray:
        """The rows as numbers, NaN where missing."""
        text = as_arrow(self.labels)
        is_unread = np.isnan(self.label_values)
        faults = []
        if not self.origin.decimal and (is_ambiguous := ambiguous(text, self.origin.suggests_decimal_commas)).any():
            is_unread &= ~is_ambiguous & ~with_decimals(text, ",")
            first = self.labels[is_ambiguous.argmax()]
            faults += self.faults(self.labels == first, self._decimals_or_thousands(first))

        def not_a_number(label: str) -> str:
            missing = self.origin.cure("missing", {self.name: [label[:80]]})
            return f"is not a number. Correct it, or {missing} if it means no value{cure}."

        raise_any(faults + self.faults(is_unread, not_a_number))
        return np.append(self.label_values, np.nan)[self.codes]

    def _decimals_or_thousands(self, label: str) -> str:
        mark = "," if "," in label else "."
        other = "." if mark == "," else ","
        return (
            f"could have decimals or a thousands separator. If it means {label.replace(mark, '')}, "
            f"{self.origin.cure('decimal', other)}; if not, add decimal = {as_toml(mark)}."
        )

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
                matches(text, _ROUNDED),
                "is a long number that has lost digits. Keep the IDs as text, from their source onwards.",
            )
        return self.without(["0"])

    def drop_or_keep(self, labels: list[str]) -> str:
        """The cure for labels that may be codes."""
        chosen = {self.name: labels}
        return (
            f"If it means no value, {self.origin.cure('missing', chosen)}; if it is real, add keep = {as_toml(chosen)}."
        )

    def faults(self, is_bad: np.ndarray, reason: Reason) -> list[Fault]:
        """Of the rows that hold one of the bad labels."""
        if not is_bad.any():
            return []
        labels = self.labels[is_bad].to_numpy(object)
        reasons = [reason] * len(labels) if isinstance(reason, str) else map(reason, labels)
        messages = [f"'{label:.80}' in column '{self.name}' {why}" for label, why in zip(labels, reasons, strict=True)]
        rows = np.flatnonzero(self.holds(is_bad))
        which = (np.cumsum(is_bad) - 1)[self.codes[rows]]
        return self.origin.faults(rows, self.name, labels[which], np.array(messages, object)[which])

    def refuse(self, is_bad: np.ndarray, reason: Reason) -> None:
        raise_any(self.faults(is_bad, reason))


@dataclass(frozen=True)
class Table:
    """`header` is that of the whole file, with the model's names in place of the headings that were read."""

    origin: TableOrigin
    columns: dict[str, Column]
    header: Sequence[str] = ()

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
