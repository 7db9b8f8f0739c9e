"""The files that a parameter file names, read as BLUPF90 reads them: fields between spaces, known by position."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxgen.blupf90.parameter_file.blocks import Block
from jaxgen.errors import InputError
from jaxgen.io.tables.codes import without_markers
from jaxgen.io.tables.table import Column, TableOrigin

NONE = "0"
"""As a parent, an unknown one. As a class, that the record lacks the effect."""

_NO_VALUE = ["NA", "."]
_OTHER_SEPARATORS = ',;|"'  # jaxgen's own reader would cut lines at these
_LARGEST_EXACT = 2**53


@dataclass(frozen=True)
class Field:
    """The text of one column, and the line of the file that each row is on."""

    path: Path
    position: int
    lines: np.ndarray
    text: np.ndarray

    def refuse(self, is_bad: np.ndarray, reason: str) -> None:
        """Raise for the first of these rows, if there is one."""
        if not is_bad.any():
            return
        row = is_bad.argmax()
        others = f" ({is_bad.sum():,} lines are affected.)" if is_bad.sum() > 1 else ""
        raise InputError(
            f"{self.path}, line {self.lines[row]}: '{self.text[row]:.80}' in column {self.position} {reason}{others}"
        )

    def is_among(self, labels: Any) -> np.ndarray:
        return pd.Index(self.text, dtype=object).isin(labels)

    def at(self, rows: np.ndarray) -> Self:
        return replace(self, lines=self.lines[rows], text=self.text[rows])

    def numbers(self) -> np.ndarray:
        """NaN where the text is no number."""
        codes, labels = pd.factorize(self.text)
        values = np.asarray(pd.to_numeric(labels, errors="coerce"), float)
        return np.where(np.isfinite(values), values, np.nan)[codes]

    def as_numbers(self, needed: np.ndarray | bool = True) -> Self:
        """With Fortran's exponents respelt. Rows that are not `needed` may hold NA."""
        is_unread = np.isnan(self.numbers()) & (needed | ~self.is_among(_NO_VALUE))
        if not is_unread.any():
            return self
        text = self.text.copy()
        text[is_unread] = [label.upper().replace("D", "E") for label in text[is_unread]]
        respelt = replace(self, text=text)
        self.refuse(
            is_unread & np.isnan(respelt.numbers()),
            "is not a number, and BLUPF90 needs one there. Correct it, or remove the line if it is a header.",
        )
        return respelt

    def as_whole_numbers(self, needed: np.ndarray | bool = True) -> Self:
        """With one spelling for each number, so that 1, 01 and 1.0 are one level."""
        codes, labels = pd.factorize(self.text)
        spellings = np.array([_whole_number(label) for label in labels], object)[codes]
        self.refuse(
            needed & (spellings == ""),
            "is not a whole number, and these levels are numeric. Correct it, or have renumf90 read them as 'alpha'.",
        )
        return replace(self, text=np.where(spellings == "", self.text, spellings))

    def require_distinct_labels(self, needed: np.ndarray | bool, longest: int) -> None:
        """Refuse a label that renumf90 and jaxgen would not both keep as a level of its own."""
        first_rows = self.at(np.broadcast_to(needed, self.text.shape))
        first_rows = first_rows.at(~pd.Index(first_rows.text, dtype=object).duplicated())
        labels = pd.Series(first_rows.text, dtype="string")
        first_rows.refuse(
            labels.str.slice(0, longest).duplicated().to_numpy(),
            f"begins with the same {longest} characters as another label, and renumf90 reads no more. Raise "
            "OPTION alpha_size.",
        )
        as_read = without_markers(Column.from_values("", TableOrigin(str(self.path), "line", first_rows.lines), labels))
        first_rows.refuse(
            ~as_read.present,
            "is a level like any other to renumf90, but a missing value to jaxgen. Write 0 if it is unknown, or "
            "else rename it.",
        )
        first_rows.refuse(
            pd.Index(as_read.codes).duplicated(),
            "is another spelling of an earlier label. renumf90 keeps the two apart, and jaxgen does not. Spell them "
            "alike, or rename one.",
        )


def _whole_number(label: str) -> str:
    """The usual spelling, or '' if the label is no whole number."""
    if label.isascii() and label.isdecimal():
        return label.lstrip("0") or "0"
    try:
        value = float(label.upper().replace("D", "E"))
    except ValueError:
        return ""
    return str(int(value)) if value.is_integer() and abs(value) < _LARGEST_EXACT else ""


class TextTable:
    """A file `is_plain` if jaxgen's own reader finds the same fields in it, so that a model can name it as it is.

    Fortran, which reads the renumbered files, also takes commas between numbers.
    """

    def __init__(self, path: Path, block: Block, skip: int = 0, is_read_by_fortran: bool = False) -> None:
        self.path = path
        self.skip = skip
        content = _content(path, block)
        try:
            text = content.decode("utf-8-sig")
            self.is_plain = True
        except UnicodeError:
            text = content.decode("latin-1")
            self.is_plain = False
        lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n", skip)
        text = lines[skip] if len(lines) > skip else ""
        if any(separator in text for separator in _OTHER_SEPARATORS):
            self.is_plain = False
        if is_read_by_fortran:
            text = text.replace(",", " ")

        trimmed = pc.ascii_trim_whitespace(pc.split_pattern(pa.array([text], pa.large_string()), "\n").flatten())
        is_filled = np.asarray(pc.not_equal(trimmed, ""))
        if not is_filled.any():
            raise block.problem(f"{path.name} has no rows. Check that it is the right file.")
        self.lines = skip + 1 + np.flatnonzero(is_filled)
        self._rows = pc.ascii_split_whitespace(trimmed.filter(is_filled))
        self._widths = np.asarray(pc.list_value_length(self._rows))
        self.width = int(self._widths.min())
        if self._widths.max() > self.width:
            self.is_plain = False
        self._fields: dict[int, Field] = {}

    def __len__(self) -> int:
        return len(self.lines)

    def field(self, position: int, block: Block) -> Field:
        """`block` is what asks for it."""
        if position > self.width:
            row = (self._widths < position).argmax()
            raise block.problem(
                f"It needs column {position} of {self.path.name}, which has {self._widths[row]} on line "
                f"{self.lines[row]}. Correct the position, or give that line all its fields, with spaces between."
            )
        if position not in self._fields:
            self._fields[position] = Field(self.path, position, self.lines, self.text(position))
        return self._fields[position]

    def text(self, position: int) -> np.ndarray:
        encoded = pc.list_element(self._rows, position - 1).dictionary_encode()
        return encoded.dictionary.to_numpy(zero_copy_only=False)[np.asarray(encoded.indices)]

    def source(self, names: dict[int, str]) -> dict[str, Any]:
        """A model's key for the file as it is, with these names by position."""
        columns = [names.get(position, f"col{position}") for position in range(1, self.width + 1)]
        source: dict[str, Any] = {"path": str(self.path.absolute()), "columns": columns}
        if self.skip:
            source["skip"] = self.skip
        return source


def _content(path: Path, block: Block) -> bytes:
    try:
        content = path.read_bytes()
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise block.problem(f"Cannot read {path}: {reason}. Paths start from the parameter file's folder.") from None
    if b"\0" in content:
        raise block.problem(
            f"{path.name} is a binary file, and only text can be converted. Save it as plain text, as preGSf90 does "
            "a matrix under OPTION saveAscii."
        )
    return content
