"""Tables as people lay them out, in delimited text or a spreadsheet: titles, a header, rows and gaps."""

import gzip
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from python_calamine import CalamineWorkbook

from jaxgen.cores import in_parallel
from jaxgen.data.delimited import blocks, parse
from jaxgen.data.headings import ColumnFinder
from jaxgen.data.rows import Row, Rows
from jaxgen.data.table import Origin, as_text
from jaxgen.errors import InputError, listing, suggest

SEPARATORS = (",", ";", "\t", "|", " ")
HEADER_WITHIN = 100  # lines
_TOTALS = ("total", "totals", "grand total", "sum", "mean", "average")

Cells = tuple[Origin, list[str], dict[str, Any]]
"""With the header, and the values of the wanted columns."""


def read_text(path: Path, finder: ColumnFinder, skip: int) -> Cells:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
        top = list(islice(file, skip, skip + HEADER_WITHIN))
        readings = {
            (at, separator): parse(path, [line], separator, skip + at + 1)[0]
            for at, line in enumerate(top)
            for separator in (SEPARATORS if line.strip() else ())
        }
        first, separator = _find_start(f"{path}", skip, readings, finder)
        number = skip + first + 1
        first_row = number, parse(path, top[first:], separator, number)[0]
        pieces = (block.rows for block in blocks(path, "".join(top[first:]), file, separator, number))
        return _collect(f"{path}", "line", first_row, pieces, finder)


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
    return _collect(where, "row", rows[0], [lambda: Rows.of(rows)], finder)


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


class _Piece(NamedTuple):
    """Of the table: its rows' numbers, its wanted columns, and the first field of its last row if it has any."""

    numbers: np.ndarray
    columns: dict[str, pa.LargeStringArray]
    last: list[str]


def _collect(name: str, unit: str, first_row: Row, pieces: Iterable[Callable[[], Rows]], finder: ColumnFinder) -> Cells:
    """Without empty rows, the header and its repeats. Each of the `pieces` gives some rows when it is called."""
    line, header = (0, finder.given) if finder.given else first_row
    places = finder.places(header, f"{name}, {unit} {line}" if line else name)
    width = max(at + 1 for at, heading in enumerate(header) if heading.strip())

    def read(piece: Callable[[], Rows]) -> _Piece:
        rows = piece()
        filled_widths = rows.filled_widths()
        is_kept = (filled_widths > 0) & ~rows.equal(header)
        for row in np.flatnonzero(is_kept & ((rows.widths < width) | (filled_widths > width)))[:1]:
            fields = rows.fields(row)
            raise InputError(
                f"{name}, {unit} {rows.numbers[row]}: '{' | '.join(fields):.120}' has {len(fields)} fields, but the "
                f"table has {width} columns. Write NA for a missing value, quote text that holds the separator, and "
                "remove notes."
            )
        rows = rows.at(is_kept)
        columns = {column: rows.column(at) for column, at in places.items()}
        return _Piece(rows.numbers, columns, rows.fields(-1)[:1] if len(rows) else [])

    parts = in_parallel(read, pieces)
    origin = Origin(name, unit, np.concatenate([part.numbers for part in parts], dtype=np.int32))
    for last in [field for part in parts for field in part.last][-1:]:
        if last.strip(" :").casefold() in _TOTALS:
            raise InputError(f"{origin.at(-1)}: '{last}' looks like a summary of the rows above. Delete it.")
    return origin, header, {column: pa.chunked_array(part.columns[column] for part in parts) for column in places}
