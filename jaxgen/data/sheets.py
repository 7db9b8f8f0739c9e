"""Tables as people lay them out, in delimited text or a spreadsheet: titles, a header, rows and gaps."""

import csv
import gzip
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from python_calamine import CalamineWorkbook

from jaxgen.data.headings import ColumnFinder
from jaxgen.data.table import Origin, as_text
from jaxgen.errors import InputError, listing, suggest

SEPARATORS = (",", ";", "\t", "|", " ")
HEADER_WITHIN = 100  # lines
_TOTALS = ("total", "totals", "grand total", "sum", "mean", "average")
_ROWS_AT_ONCE = 50_000

Rows = Iterator[tuple[int, list[str]]]
"""Each row's number and fields."""

Cells = tuple[Origin, list[str], dict[str, Any]]
"""With the header, and the values of the wanted columns."""


def read_text(path: Path, finder: ColumnFinder, skip: int) -> Cells:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
        top = list(islice(file, skip, skip + HEADER_WITHIN))
        readings = {
            (at, separator): next(_rows(path, [line], separator, skip + at))[1]
            for at, line in enumerate(top)
            for separator in (SEPARATORS if line.strip() else ())
        }
        first, separator = _find_start(f"{path}", skip, readings, finder)
        return _collect(f"{path}", "line", _rows(path, chain(top[first:], file), separator, skip + first), finder)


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
    rows = (list(map(as_text, row)) for row in cells[name][first:])
    return _collect(where, "row", enumerate(rows, skip + first + 1), finder)


def _rows(path: Path, lines: Iterable[str], separator: str, skipped: int) -> Rows:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True), skipped + 1
    try:
        for fields in reader:
            following = skipped + reader.line_num + 1
            if following > line + 1 and any(field.count(separator) > 1 for field in fields if "\n" in field):
                raise csv.Error("a quoted field swallows the rows after it")
            yield line, fields
            line = following
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}. Look for a quotation mark that is not closed.") from None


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


def _collect(name: str, unit: str, rows: Rows, finder: ColumnFinder) -> Cells:
    """Without empty rows and repeats of the header."""
    line, header = (0, finder.given) if finder.given else next(rows)
    places = finder.places(header, f"{name}, {unit} {line}" if line else name)
    width = max(at + 1 for at, heading in enumerate(header) if heading.strip())
    numbers, last, pieces = [np.zeros(0, int)], "", {column: list[pa.Array]() for column in places}
    filled = (row for row in rows if "".join(row[1]).strip() and row[1] != header)
    while batch := list(islice(filled, _ROWS_AT_ONCE)):
        lines, cells = zip(*batch, strict=True)
        for line, fields in batch if set(map(len, cells)) != {width} else ():
            if len(fields) < width or "".join(fields[width:]).strip():
                raise InputError(
                    f"{name}, {unit} {line}: '{' | '.join(fields):.120}' has {len(fields)} fields, but the table "
                    f"has {width} columns. Write NA for a missing value, quote text that holds the "
                    "separator, and remove notes."
                )
        for column, at in places.items():
            pieces[column].append(pa.array(list(map(itemgetter(at), cells)), pa.large_string()))
        numbers.append(np.array(lines))
        last = cells[-1][0]
    origin = Origin(name, unit, np.concatenate(numbers))
    if last.strip(" :").casefold() in _TOTALS:
        raise InputError(f"{origin.at(-1)}: '{last}' looks like a summary of the rows above. Delete it.")
    return origin, header, {column: pa.chunked_array(own, pa.large_string()) for column, own in pieces.items()}
