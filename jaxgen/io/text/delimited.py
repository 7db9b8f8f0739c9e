"""Cutting delimited text into fields, in blocks of lines that can go to different cores.

Arrow's own CSV reader cannot number the lines, take rows of several widths or pass over runs of spaces.
"""

import csv
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxgen.errors import InputError
from jaxgen.io.text.labels import holds_any
from jaxgen.io.text.rows import Row, Rows

_CHARACTERS_AT_ONCE = 2**20


def parse(path: Path, lines: Iterable[str], separator: str, number: int) -> tuple[list[str], int]:
    """The fields of the row that begins these lines, at line `number`, and how many lines its quotes make it take."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        fields = next(reader)
        if reader.line_num > 1 and any(field.count(separator) > 1 for field in fields if "\n" in field):
            raise csv.Error("a quoted field swallows the rows after it")
    except csv.Error as error:
        raise InputError(f"{path}, line {number}: {error}. Look for a quotation mark that is not closed.") from None
    return fields, reader.line_num


@dataclass(frozen=True)
class TextBlock:
    """Lines in which every separator ends a field, with their numbers, and the rows whose quotes hide something."""

    separator: str
    numbers: np.ndarray
    lines: pa.LargeStringArray
    quoted: list[Row]

    def rows(self) -> Rows:
        if self.separator == " ":
            fields = pc.ascii_split_whitespace(pc.utf8_trim_whitespace(self.lines))
        else:
            fields = pc.split_pattern(pc.ascii_rtrim(self.lines, "\r\n"), self.separator)
        rows = Rows.of_lists(self.numbers, fields)
        if holds_any(rows.cells, ' "'):
            rows = replace(rows, cells=pc.ascii_trim(pc.ascii_ltrim(rows.cells, " "), '"'))
        return rows.merged(Rows.of(self.quoted)) if self.quoted else rows


def blocks(path: Path, top: str, file: TextIO, separator: str, number: int) -> Iterator[TextBlock]:
    """Of the `top` that has been read, which begins at line `number`, and then of the rest of the file."""
    text = top
    while text:
        lines = _lines(text)
        is_plain = np.ones(len(lines), bool)
        quoted, end = [], 0
        for first in _with_needed_quotes(lines, separator) if '"' in text else ():
            if first >= end:
                onwards = (lines[at].as_py() for at in range(first, len(lines)))
                fields, taken = parse(path, chain(onwards, file), separator, number + first)
                quoted.append((number + first, fields))
                end = first + taken
                is_plain[first:end] = False
        yield TextBlock(separator, number + np.flatnonzero(is_plain), lines.filter(is_plain), quoted)
        number += max(len(lines), end)
        text = file.read(_CHARACTERS_AT_ONCE) + file.readline()


def _lines(text: str) -> pa.LargeStringArray:
    """With their endings, which may be LF, CR or both."""
    encoded = text.encode()
    characters = np.frombuffer(encoded, np.uint8)
    is_feed = characters == ord("\n")
    is_end = is_feed[:-1] | ((characters[:-1] == ord("\r")) & ~is_feed[1:])
    bounds = np.concatenate([[0], np.flatnonzero(is_end) + 1, [len(encoded)]])
    return pa.LargeStringArray.from_buffers(len(bounds) - 1, pa.py_buffer(bounds), pa.py_buffer(encoded))


def _with_needed_quotes(lines: pa.LargeStringArray, separator: str) -> list[int]:
    """The lines whose quotation marks do more than enclose plain fields, as R's do all its text."""
    separators = r" \t" if separator == " " else separator
    field = rf'( *"[^"\r\n{separators}]*"|[^"{separators}]*)'
    is_plain = pc.match_substring_regex(lines, rf"^{field}([{separators}]{field})*[\r\n]*$")
    return np.flatnonzero(~np.asarray(is_plain)).tolist()
