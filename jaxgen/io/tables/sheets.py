"""Tables as people lay them out, in delimited text or a spreadsheet: titles, a header, rows and gaps."""

import gzip
import io
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import chardet
import numpy as np
import pyarrow as pa
from python_calamine import CalamineWorkbook

from jaxgen.errors import InputError, listing, suggest
from jaxgen.io.tables.faults import Fault
from jaxgen.io.tables.table import TableOrigin, as_text
from jaxgen.io.text.delimited import blocks, parse
from jaxgen.io.text.headings import ColumnFinder, has_row_names, is_like_a_header
from jaxgen.io.text.rows import Row, Rows
from jaxgen.runtime.cores import in_parallel

SEPARATORS = (",", ";", "\t", "|", " ")
HEADER_WITHIN = 100  # lines
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_TOTALS = ("total", "totals", "grand total", "sum", "mean", "average")


class Cells(NamedTuple):
    """The `values` of the wanted columns, and their `places` in the header. Rows with `faults` are left out."""

    origin: TableOrigin
    header: list[str]
    places: dict[str, int]
    values: dict[str, Any]
    faults: list[Fault]


def read_text(path: Path, finder: ColumnFinder, skip: int, encoding: str | None) -> Cells:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rb") as stream:
        content = stream.read()
    encoding = encoding or chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise UnicodeError
    with io.TextIOWrapper(io.BytesIO(content), encoding, newline="") as file:
        del content  # so that closing the file frees it
        top = list(islice(file, skip, skip + HEADER_WITHIN))
        readings = {
            (at, separator): parse(path, [line], separator, skip + at + 1)[0]
            for at, line in enumerate(top)
            for separator in (SEPARATORS if line.strip() else ())
        }
        first, separator = _find_start(f"{path}", skip, readings, finder)
        number = skip + first + 1
        first_row = number, parse(path, top[first:], separator, number)[0]
        below = [at for at in range(first + 1, len(top)) if top[at].strip()]
        rows = [readings[at, separator] for at in below]
        are_quoted = all(top[at].startswith('"') for at in below)
        is_named = not finder.given and has_row_names(first_row[1], rows, are_quoted, separator)
        header = _header(f"{path}", "line", first_row, rows, finder, is_named)
        pieces = (block.rows for block in blocks(path, "".join(top[first:]), file, separator, number))
        cells = _collect(f"{path}", "line", header, pieces, finder)
    return cells._replace(origin=replace(cells.origin, suggests_decimal_commas=separator == ";"))


def read_workbook(path: Path, finder: ColumnFinder, skip: int, sheet: str | None) -> Cells:
    """The sheet that is named, or else the one that has most of the wanted columns."""
    book = CalamineWorkbook.from_path(path)
    if sheet is not None and sheet not in book.sheet_names:
        raise InputError(f"{path} has no sheet '{sheet}'. {suggest(sheet, book.sheet_names)}")
    cells = {
        name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(False)[skip:]
        for name in ([sheet] if sheet else book.sheet_names)
    }
    tops = {
        name: {(at, ""): list(map(as_text, row)) for at, row in enumerate(own[:HEADER_WITHIN]) if set(row) != {""}}
        for name, own in cells.items()
    }
    fits = {name: max(map(finder.fit, top.values()), default=-1) for name, top in tops.items()}
    name, *others = (name for name, fit in fits.items() if fit == max(fits.values()))
    if others and fits[name] > 0:
        raise InputError(f"{path}: the sheets {listing([name, *others])} all have the columns. Name one as 'sheet'.")
    where = f"{path}, sheet '{name}'"
    first, _ = _find_start(where, skip, tops[name], finder)
    rows = [(number, list(map(as_text, row))) for number, row in enumerate(cells[name][first:], skip + first + 1)]
    header = _header(where, "row", rows[0], [fields for _, fields in rows[1:HEADER_WITHIN]], finder, False)
    return _collect(where, "row", header, [lambda: Rows.of(rows)], finder)


def _find_start(
    name: str, skip: int, readings: dict[tuple[int, str], list[str]], finder: ColumnFinder
) -> tuple[int, str]:
    """The line and separator that show the most wanted columns, which passes over any title."""
    if not readings:
        raise InputError(f"{name} is empty. Check that it is the right file.")
    fits = {key: (finder.fit(fields), len(fields) if key[1] != " " else 1.5) for key, fields in readings.items()}
    best = max(fit for fit, _ in fits.values())
    first = min(at for (at, _), (fit, _) in fits.items() if fit == best)
    start = max((key for key in fits if key[0] == first), key=fits.__getitem__)
    if finder.given and not best:
        raise InputError(
            f"{name}, line {skip + first + 1}: 'columns' lists {len(finder.given)} names, but "
            f"'{' | '.join(readings[start]):.80}' has another number of fields. List every column of the file."
        )
    return start


class _Header(NamedTuple):
    """The columns' `names`, and the `fields` of any row that is to be passed over as the header."""

    where: str
    names: list[str]
    fields: list[str]


def _header(
    name: str, unit: str, first_row: Row, rows: list[list[str]], finder: ColumnFinder, has_names: bool
) -> _Header:
    """From the table's first row and some `rows` below it, which may have names."""
    number, fields = first_row
    where = f"{name}, {unit} {number}"
    if not finder.given:
        return _Header(where, ["", *fields] if has_names else fields, fields)
    if finder.count_among(fields) >= min(2, len(finder.wanted)):
        return _Header(name, finder.given, fields)
    if is_like_a_header(fields, rows):
        raise InputError(
            f"{where}: '{' | '.join(fields):.80}' looks like a header, but a list of 'columns' is for a file without "
            f"one. Add skip = {number} beside 'columns' or, if the {unit} holds data, move it down."
        )
    return _Header(name, finder.given, finder.given)


class _Piece(NamedTuple):
    """Of the table: its rows' numbers, its wanted columns, and the first field of its last row if it has any.

    `ragged` are the rows of another width.
    """

    numbers: np.ndarray
    columns: dict[str, pa.LargeStringArray]
    last: list[str]
    ragged: list[Row]


def _collect(
    name: str, unit: str, header: _Header, pieces: Iterable[Callable[[], Rows]], finder: ColumnFinder
) -> Cells:
    """Without empty rows, the header and its repeats. Each of the `pieces` gives some rows when it is called."""
    places = finder.places(header.names, header.where)
    width = max(at + 1 for at, heading in enumerate(header.names) if heading.strip())

    def read(piece: Callable[[], Rows]) -> _Piece:
        rows = piece()
        filled_widths = rows.filled_widths()
        is_kept = (filled_widths > 0) & ~rows.equal(header.fields)
        is_ragged = is_kept & ((rows.widths < width) | (filled_widths > width))
        ragged = [(rows.numbers[row], rows.fields(row)) for row in np.flatnonzero(is_ragged).tolist()]
        rows = rows.at(is_kept & ~is_ragged)
        columns = {column: rows.column(at) for column, at in places.items()}
        return _Piece(rows.numbers, columns, rows.fields(-1)[:1] if len(rows) else [], ragged)

    parts = in_parallel(read, pieces)
    origin = TableOrigin(name, unit, np.concatenate([part.numbers for part in parts], dtype=np.int32))
    faults = _ragged_faults(origin, [row for part in parts for row in part.ragged], width)
    last = next((part.last[0] for part in reversed(parts) if part.last), "")
    if last.strip(" :").casefold() in _TOTALS:
        message = f"'{last}' looks like a summary of the rows above. Delete it."
        faults += origin.faults(np.array([-1]), "", [last], [message])
    values = {column: pa.chunked_array(part.columns[column] for part in parts) for column in places}
    return Cells(origin, header.names, places, values, faults)


def _ragged_faults(origin: TableOrigin, ragged: list[Row], width: int) -> list[Fault]:
    shown = [f"{' | '.join(fields):.120}" for _, fields in ragged]
    messages = [
        f"'{text}' has {len(fields)} fields, but the table has {width} columns. Write NA for a missing value, quote "
        "text that holds the separator, and remove notes."
        for text, (_, fields) in zip(shown, ragged, strict=True)
    ]
    lines = replace(origin, numbers=np.array([number for number, _ in ragged]))
    return lines.faults(np.arange(len(ragged)), "", shown, messages)
