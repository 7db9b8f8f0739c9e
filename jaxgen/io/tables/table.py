"""A table as columns of text, which become numbers or levels on request and remember their lines.

A column holds each distinct label once, and an integer code for each row. MISSING is −1, so an array by label that has
one more entry at its end can be indexed by the codes: `np.append(by_label, np.nan)[codes]` is NaN in empty rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxgen.io.tables.faults import Fault, as_toml, raise_any
from jaxgen.io.text.labels import as_arrow, as_labels, as_trimmed_text, composed, folded, holds_any, joined, matches
from jaxgen.io.text.numbering import numbered
from jaxgen.io.text.numerals import OTHER_MARK, ambiguous, as_numbers, with_decimals

MISSING = np.int32(-1)
"""The code of an empty row. Codes have 32 bits, which halves their memory. Widen them before multiplying them."""

_EMPTY = ["", "NA", "."]
_ROUNDED_ID = r"\d([.,]\d+)?[eE]\+\d\d"
_WHOLE_FLOAT = r"-?\d+\.0"

Reason = str | Callable[[str], str]
"""What is wrong with a label and how to put it right: one text for all labels, or a function of the label."""


@dataclass(frozen=True)
class TableOrigin:
    """Where a table's rows came from. Their `numbers` count from 1, and their `unit` is "line" or "row".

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
        """A row's file and line, like 'data.csv, line 12'."""
        return f"{self.name}, {self.line(row)}"

    def line(self, row: int) -> str:
        """A row's line, like 'line 12'."""
        return f"{self.unit} {self.numbers[row]}"

    def cure(self, key: str, value: Any) -> str:
        """The advice to add this option to the table's section of the model."""
        return f"add {key} = {as_toml(value)} to {self.key} = {{ path = ... }}"

    def faults(self, rows: np.ndarray, column: str, values: Any, messages: Any) -> list[Fault]:
        """A list of the one fault of these rows, or an empty one if there are none. Each has a value and a message."""
        if not len(rows):
            return []
        values = np.asarray(values, object)
        messages = np.asarray(messages, object)
        return [Fault(self.name, self.unit, self.numbers[rows], column, values, messages)]

    def empty_cell_faults(self, rows: np.ndarray, column: str, message: str) -> list[Fault]:
        """The fault of rows that need a value in this column and have none."""
        return self.faults(rows, column, [""] * len(rows), [message] * len(rows))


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
        """A column of Arrow's text, which must be trimmed already, or of any values that pandas can tell apart."""
        text = values if isinstance(values, pa.ChunkedArray) else as_trimmed_text(values)
        column = cls(name, origin, *numbered(text))
        column = column.without(_EMPTY)
        column = column.relabelled(composed(column.labels))
        # Data frames write whole numbers as 12.0 in a column that has gaps.
        text = as_arrow(column.labels)
        if pc.all(pc.ends_with(text, ".0")).as_py() and matches(text, _WHOLE_FLOAT).all():
            return replace(column, labels=as_labels(pc.utf8_slice_codeunits(text, 0, -2)))
        return column

    @property
    def present(self) -> np.ndarray:
        """Which rows have a value."""
        return self.codes != MISSING

    def texts(self, if_missing: str = "") -> np.ndarray:
        """Each row's label."""
        return np.append(self.labels.to_numpy(object), if_missing)[self.codes]

    def holds(self, is_chosen: np.ndarray) -> np.ndarray:
        """Which rows hold one of the chosen labels."""
        return np.append(is_chosen, False)[self.codes]

    def share(self, is_chosen: np.ndarray) -> float:
        """Among the rows that have a value, the share that hold one of the chosen labels."""
        if not len(self.labels):
            return 0.0
        return float(self.holds(is_chosen)[self.present].mean())

    def is_among(self, values: Sequence[str]) -> np.ndarray:
        """Which labels are among these values. A number stands for all its spellings: -999 for -999.0 and -999,0."""
        if not values:
            return np.zeros(len(self.labels), bool)
        is_spelt_alike = self.labels.isin(composed(as_labels(values)))
        numerals = [value for value in values if value[-1:].isdecimal()]
        if not numerals:
            return is_spelt_alike
        numbers = [as_numbers(as_arrow([numeral]), self.origin.decimal)[0] for numeral in numerals]
        return is_spelt_alike | np.isin(self.label_values, numbers)

    @property
    def is_kept(self) -> np.ndarray:
        """Which labels the user vouches for."""
        return self.is_among(self.kept)

    def without(self, missing: list[str]) -> Self:
        """The column with these labels read as missing."""
        # Only labels that are short enough are looked up, which spares hashing most IDs.
        longest = max((len(label.encode()) for label in missing), default=0)
        is_short = np.asarray(pc.binary_length(as_arrow(self.labels))) <= longest
        is_missing = np.zeros(len(self.labels), bool)
        is_missing[is_short] = self.labels[is_short].isin(missing)
        return self._with_labels(~is_missing, self.codes)

    def without_values(self, missing: list[str]) -> Self:
        """The column with these values read as missing, in every spelling of those that are numbers."""
        return self._with_labels(~self.is_among(missing), self.codes)

    def where(self, keep: np.ndarray) -> Self:
        """The column with all but these rows emptied, and with only the labels that still occur."""
        if keep.all():
            return self
        codes = np.where(keep, self.codes, MISSING)
        still_occurs = np.zeros(len(self.labels) + 1, bool)
        still_occurs[codes] = True
        return self._with_labels(still_occurs[:-1], codes)

    def _with_labels(self, is_retained: np.ndarray, codes: np.ndarray) -> Self:
        """A column of these codes, with the retained labels numbered afresh. Rows of other labels become empty."""
        if is_retained.all():
            return self if codes is self.codes else replace(self, codes=codes)
        new_codes = np.full(len(is_retained) + 1, MISSING)
        new_codes[:-1][is_retained] = np.arange(np.count_nonzero(is_retained))
        return replace(self, codes=new_codes[codes], labels=self.labels[is_retained])

    def relabelled(self, labels: pd.Index) -> Self:
        """The column with a new label for each old one. Those that are now equal become one."""
        if labels is self.labels:
            return self
        new_codes, distinct = numbered(joined(labels))
        return replace(self, codes=np.append(new_codes, MISSING)[self.codes], labels=distinct)

    def sorted(self) -> Self:
        """The column with its labels in order: numbers by their value, and then text whatever its case."""
        keys = {"number": self.label_values, "folded": folded(self.labels, str.lower), "text": as_arrow(self.labels)}
        sort_keys = [(key, "ascending") for key in keys]
        order = np.asarray(pc.sort_indices(pa.table(keys), sort_keys=sort_keys), int)
        ranks = np.full(len(order) + 1, MISSING)
        ranks[order] = np.arange(len(order))
        return replace(self, codes=ranks[self.codes], labels=self.labels[order])

    def as_ids(self) -> Self:
        """The column as animals' IDs, where 0 is missing. IDs that have been rounded, like 1.23E+18, are refused."""
        text = as_arrow(self.labels)
        if holds_any(text, "+"):
            reason = "is a long number that has lost digits. Keep the IDs as text, from their source onwards."
            self.refuse(matches(text, _ROUNDED_ID), reason)
        return self.without(["0"])

    @cached_property
    def label_values(self) -> np.ndarray:
        """Each label as a number, or NaN."""
        return as_numbers(as_arrow(self.labels), self.origin.decimal)

    def numbers(self, cure: str = "") -> np.ndarray:
        """The rows as numbers, NaN where missing. Other labels are refused, with any further `cure` in the message."""
        is_unreadable = np.isnan(self.label_values)
        faults = []
        if not self.origin.decimal:
            text = as_arrow(self.labels)
            is_ambiguous = ambiguous(text, self.origin.suggests_decimal_commas)
            if is_ambiguous.any():
                # Stating the decimal mark cures all of these, so only the first is reported.
                is_unreadable &= ~is_ambiguous & ~with_decimals(text, ",")
                example = self.labels[is_ambiguous.argmax()]
                faults += self.faults(self.labels == example, self._decimals_or_thousands(example))

        def not_a_number(label: str) -> str:
            list_as_missing = self.origin.cure("missing", {self.name: [label[:80]]})
            return f"is not a number. Correct it, or {list_as_missing} if it means no value{cure}."

        raise_any(faults + self.faults(is_unreadable, not_a_number))
        return np.append(self.label_values, np.nan)[self.codes]

    def _decimals_or_thousands(self, label: str) -> str:
        mark = "," if "," in label else "."
        return (
            f"could have decimals or a thousands separator. If it means {label.replace(mark, '')}, "
            f"{self.origin.cure('decimal', OTHER_MARK[mark])}; if not, add decimal = {as_toml(mark)}."
        )

    def drop_or_keep(self, labels: list[str]) -> str:
        """The cure for labels that may be codes for no value."""
        option = {self.name: labels}
        return (
            f"If it means no value, {self.origin.cure('missing', option)}; if it is real, add keep = {as_toml(option)}."
        )

    def faults(self, is_bad: np.ndarray, reason: Reason) -> list[Fault]:
        """The fault of the rows that hold one of the bad labels."""
        if not is_bad.any():
            return []
        bad_labels = self.labels[is_bad].to_numpy(object)
        messages = np.array([self._message(label, reason) for label in bad_labels], object)
        rows = np.flatnonzero(self.holds(is_bad))
        index_among_bad = (np.cumsum(is_bad) - 1)[self.codes[rows]]
        return self.origin.faults(rows, self.name, bad_labels[index_among_bad], messages[index_among_bad])

    def _message(self, label: str, reason: Reason) -> str:
        explanation = reason if isinstance(reason, str) else reason(label)
        return f"'{label:.80}' in column '{self.name}' {explanation}"

    def refuse(self, is_bad: np.ndarray, reason: Reason) -> None:
        """Raise an error if any row holds one of the bad labels."""
        raise_any(self.faults(is_bad, reason))


@dataclass(frozen=True)
class Table:
    """The columns that were read. `header` is the whole file's, with the model's names in place of their `headings`."""

    origin: TableOrigin
    columns: dict[str, Column]
    header: Sequence[str] = ()
    headings: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.origin.numbers)

    def __getitem__(self, name: str) -> Column:
        return self.columns[name]

    def at(self, rows: np.ndarray) -> "Table":
        """A table of these rows, which may repeat."""
        origin = replace(self.origin, numbers=self.origin.numbers[rows])
        is_chosen = np.zeros(len(self), bool)
        is_chosen[rows] = True
        columns = {}
        for name, column in self.columns.items():
            chosen = column.where(is_chosen)
            columns[name] = replace(chosen, origin=origin, codes=chosen.codes[rows])
        return Table(origin, columns)
