"""The files that a parameter file names, read as BLUPF90 reads them: fields between spaces, known by position."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxgen.blupf90.inputs.columns import TextColumn
from jaxgen.blupf90.parameter_file.blocks import KeywordBlock
from jaxgen.io.text.encodings import encoding_of

_OTHER_SEPARATORS = ',;|"'  # jaxgen's reader of tables would cut lines at these


class TextTable:
    """The rows of a file, without its header and its empty lines. `block` is the keyword that names the file.

    `width` is the number of fields in the shortest row.
    `is_plain` says that jaxgen's reader finds the same fields in the file, so that a model can name it as it is.
    Fortran, which reads the renumbered files, also takes commas between numbers.
    """

    def __init__(
        self, path: Path, block: KeywordBlock, header_lines: int = 0, is_read_by_fortran: bool = False
    ) -> None:
        self.path = path
        self._header_lines = header_lines
        whole_text, encoding = _read_text(path, block)
        text = _without_header(whole_text, header_lines)
        is_utf8 = encoding.lower().startswith("utf-8")
        has_other_separators = any(separator in text for separator in _OTHER_SEPARATORS)
        if is_read_by_fortran:
            text = text.replace(",", " ")

        lines = _trimmed_lines(text)
        is_filled = np.asarray(pc.not_equal(lines, ""))
        if not is_filled.any():
            raise block.error(f"{path.name} has no rows. Check that it is the right file.")
        self.line_numbers = header_lines + 1 + np.flatnonzero(is_filled)
        self._rows = pc.ascii_split_whitespace(lines.filter(is_filled))
        self._row_widths = np.asarray(pc.list_value_length(self._rows))
        self.width = int(self._row_widths.min())
        is_ragged = self._row_widths.max() > self.width
        self.is_plain = is_utf8 and not has_other_separators and not is_ragged
        self._columns: dict[int, TextColumn] = {}

    def __len__(self) -> int:
        return len(self.line_numbers)

    def column(self, position: int, block: KeywordBlock) -> TextColumn:
        """The column at this position. If a row lacks it, the error names `block`, the keyword that asks for it."""
        if position > self.width:
            short_row = (self._row_widths < position).argmax()
            raise block.error(
                f"It needs column {position} of {self.path.name}, which has {self._row_widths[short_row]} on line "
                f"{self.line_numbers[short_row]}. Correct the position, or give that line all its fields, with "
                "spaces between."
            )
        if position not in self._columns:
            self._columns[position] = TextColumn(self.path, position, self.line_numbers, self.text(position))
        return self._columns[position]

    def text(self, position: int) -> np.ndarray:
        """A column as the file has it. Rows with equal text share one string, which saves memory."""
        encoded = pc.list_element(self._rows, position - 1).dictionary_encode()
        labels = encoded.dictionary.to_numpy(zero_copy_only=False)
        return labels[np.asarray(encoded.indices)]

    def has_column(self, position: int, text: np.ndarray) -> bool:
        """Whether the file has exactly this text at this position."""
        return 1 <= position <= self.width and np.array_equal(text, self.text(position))

    def source_keys(self, names: dict[int, str]) -> dict[str, Any]:
        """The keys by which a model reads the file as it is, with these names for the columns at some positions."""
        columns = [names.get(position, default_column_name(position)) for position in range(1, self.width + 1)]
        source: dict[str, Any] = {"path": str(self.path.absolute()), "columns": columns}
        if self._header_lines:
            source["skip"] = self._header_lines
        return source


def default_column_name(position: int) -> str:
    return f"col{position}"


def _read_text(path: Path, block: KeywordBlock) -> tuple[str, str]:
    """The file's text, and its encoding."""
    try:
        content = path.read_bytes()
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise block.error(f"Cannot read {path}: {reason}. Paths start from the parameter file's folder.") from None
    encoding = encoding_of(content)
    if encoding is None:
        raise block.error(
            f"{path.name} is a binary file, and only text can be converted. Save it as plain text, as preGSf90 does "
            "a matrix under OPTION saveAscii."
        )
    return content.decode(encoding, errors="backslashreplace"), encoding


def _without_header(text: str, header_lines: int) -> str:
    """The text after the header, with Unix line endings."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    header_and_body = text.split("\n", header_lines)
    has_body = len(header_and_body) > header_lines
    return header_and_body[header_lines] if has_body else ""


def _trimmed_lines(text: str) -> pa.Array:
    lines = pc.split_pattern(pa.array([text], pa.large_string()), "\n").flatten()
    return pc.ascii_trim_whitespace(lines)
