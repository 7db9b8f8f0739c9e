"""One column of a file that a parameter file names, as text, and the checks on it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from jaxgen.blupf90.parameter_file.blocks import fortran_number, with_exponent_in_e
from jaxgen.errors import InputError
from jaxgen.io.tables.codes import without_markers
from jaxgen.io.tables.table import Column, TableOrigin

ABSENT = "0"
"""As a parent, it is an unknown one. As a class, it says that the record lacks the effect."""

_NO_VALUE = ["NA", "."]
_LARGEST_EXACT_FLOAT = 2**53


@dataclass(frozen=True)
class TextColumn:
    """The text of one column, and the line of the file that each row is on.

    Where a method takes `needed`, that marks the rows which the model uses. The others are checked less strictly.
    """

    path: Path
    position: int
    line_numbers: np.ndarray
    text: np.ndarray

    def refuse(self, is_bad: np.ndarray, reason: str) -> None:
        """Raise an error for the first of the bad rows, if there is one."""
        if not is_bad.any():
            return
        row = is_bad.argmax()
        how_many = f" ({is_bad.sum():,} lines are affected.)" if is_bad.sum() > 1 else ""
        raise InputError(
            f"{self.path}, line {self.line_numbers[row]}: '{self.text[row]:.80}' in column {self.position} "
            f"{reason}{how_many}"
        )

    def is_among(self, labels: Any) -> np.ndarray:
        return pd.Index(self.text, dtype=object).isin(labels)

    def is_repeat(self) -> np.ndarray:
        """Whether each row has the text of an earlier one."""
        return pd.Index(self.text, dtype=object).duplicated()

    def select(self, rows: np.ndarray) -> Self:
        return replace(self, line_numbers=self.line_numbers[rows], text=self.text[rows])

    def numbers(self) -> np.ndarray:
        """Each row's value, or NaN where the text is no finite number."""
        codes, labels = pd.factorize(self.text)
        values = np.asarray(pd.to_numeric(labels, errors="coerce"), float)
        return np.where(np.isfinite(values), values, np.nan)[codes]

    def as_numbers(self, needed: np.ndarray | bool = True) -> Self:
        """The column with Fortran's exponents respelt. Text is refused, but a row that is not needed may hold NA."""
        must_be_number = needed | ~self.is_among(_NO_VALUE)
        is_unread = must_be_number & np.isnan(self.numbers())
        if not is_unread.any():
            return self
        text = self.text.copy()
        text[is_unread] = [with_exponent_in_e(label) for label in text[is_unread]]
        respelt = replace(self, text=text)
        self.refuse(
            is_unread & np.isnan(respelt.numbers()),
            "is not a number, and BLUPF90 needs one there. Correct it, or remove the line if it is a header.",
        )
        return respelt

    def as_whole_numbers(self, needed: np.ndarray | bool = True) -> Self:
        """The column with one spelling for each whole number, so that 1, 01 and 1.0 are one level."""
        codes, labels = pd.factorize(self.text)
        spellings = np.array([_usual_spelling(label) for label in labels], object)[codes]
        is_not_whole = spellings == ""
        self.refuse(
            needed & is_not_whole,
            "is not a whole number, and these levels are numeric. Correct it, or have renumf90 read them as 'alpha'.",
        )
        return replace(self, text=np.where(is_not_whole, self.text, spellings))

    def require_distinct_labels(self, longest_label: int, needed: np.ndarray | bool = True) -> None:
        """Refuse a label that renumf90 and jaxgen would not both keep as a separate level."""
        distinct = self.select(np.broadcast_to(needed, self.text.shape))
        distinct = distinct.select(~distinct.is_repeat())
        labels = pd.Series(distinct.text, dtype="string")
        distinct.refuse(
            labels.str.slice(0, longest_label).duplicated().to_numpy(),
            f"begins with the same {longest_label} characters as another label, and renumf90 reads no more. Raise "
            "OPTION alpha_size.",
        )
        origin = TableOrigin(str(self.path), "line", distinct.line_numbers)
        as_jaxgen_reads = without_markers(Column.from_values("", origin, labels))
        distinct.refuse(
            ~as_jaxgen_reads.present,
            "is a level like any other to renumf90, but a missing value to jaxgen. Write 0 if it is unknown, or "
            "else rename it.",
        )
        distinct.refuse(
            pd.Index(as_jaxgen_reads.codes).duplicated(),
            "is another spelling of an earlier label. renumf90 keeps the two apart, and jaxgen does not. Spell them "
            "alike, or rename one.",
        )


def _usual_spelling(label: str) -> str:
    """A whole number without leading zeros, decimals or an exponent, or '' if the label is no whole number."""
    if label.isascii() and label.isdecimal():
        return label.lstrip("0") or "0"
    value = fortran_number(label)
    if value.is_integer() and abs(value) < _LARGEST_EXACT_FLOAT:
        return str(int(value))
    return ""
