"""The cells of a table in each format that is read: delimited text, a workbook, Parquet or a data frame."""

import gzip
import io
import zlib
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet
from python_calamine import CalamineError, CalamineWorkbook

from jaxgen.errors import InputError, listing, suggest
from jaxgen.io.tables.layout import TableCells, collect_cells, find_start, read_header
from jaxgen.io.tables.table import TableOrigin
from jaxgen.io.text.delimited import parse_row, read_blocks
from jaxgen.io.text.encodings import encoding_of
from jaxgen.io.text.headings import ColumnFinder, FirstLines, has_row_names
from jaxgen.io.text.labels import as_text
from jaxgen.io.text.rows import Rows
from jaxgen.spec.values import PARQUET, WORKBOOKS, Source

_SEPARATORS = (",", ";", "\t", "|", " ")
_HEADER_WITHIN = 100  # lines


def read_file(path: Path, source: Source, finder: ColumnFinder) -> TableCells:
    """The cells of a file, whose ending tells its format."""
    try:
        if path.suffix.lower() in PARQUET:
            return read_frame(parquet.ParquetFile(path).read(), str(path), finder)
        if path.suffix.lower() in WORKBOOKS:
            return _read_workbook(path, finder, source.skip, source.sheet)
        with _open_text(path, source.encoding) as file:
            return _read_delimited(path, file, finder, source.skip)
    except UnicodeError:
        raise InputError(
            f"{path} is not text in {source.encoding or 'UTF-8, UTF-16 or Windows-1252'}. Save it as 'CSV UTF-8', "
            "name its 'encoding', or give it the ending of its kind."
        ) from None
    except (OSError, EOFError, zlib.error, CalamineError, pa.ArrowException) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(
            f"Cannot read {path}: {reason}. Check the path, and that the file is what its ending says."
        ) from None


def read_frame(frame: Any, table_name: str, finder: ColumnFinder) -> TableCells:
    """The cells of a data frame. A named index of pandas counts as a column. Other libraries' come through Arrow."""
    if hasattr(frame, "__arrow_c_stream__") and not isinstance(frame, pd.DataFrame):
        frame = pa.table(frame).to_pandas(integer_object_nulls=True)
    if isinstance(frame, pd.DataFrame) and not finder.stated_header:
        named_levels = [level for level in frame.index.names if level is not None and level not in frame]
        frame = frame.reset_index(named_levels)
    keys = list(frame)
    header = finder.stated_header or list(map(str, keys))
    if len(header) != len(keys):
        raise InputError(
            f"'columns' lists {len(header)} names, but {table_name} has {len(keys)} columns. List each once."
        )

    positions = finder.positions(header, table_name)
    values = {name: pd.Series(frame[keys[position]]) for name, position in positions.items()}
    lengths = set(map(len, values.values()))
    if len(lengths) > 1:
        raise InputError(f"The columns of {table_name} differ in length ({listing(sorted(lengths))}). Make them equal.")
    origin = TableOrigin(table_name, "row", np.arange(lengths.pop()) + 1)
    return TableCells(origin, header, positions, values, faults=[])


def _open_text(path: Path, encoding: str | None) -> TextIO:
    """The file's text, held in memory until it is closed. Unless the encoding is stated, all its bytes decide that."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rb") as stream:
        content = stream.read()
    if not encoding:
        encoding = encoding_of(content)
    if encoding is None:
        raise UnicodeError
    return io.TextIOWrapper(io.BytesIO(content), encoding, newline="")


def _read_delimited(path: Path, file: TextIO, finder: ColumnFinder, skip: int) -> TableCells:
    head = list(islice(file, skip, skip + _HEADER_WITHIN))
    first_lines = _split_at_every_separator(path, head, skip)
    start, separator = find_start(str(path), skip, first_lines, finder)

    line_number = skip + start + 1
    first_fields, _ = parse_row(path, head[start:], separator, line_number)
    indices_below = [index for index in range(start + 1, len(head)) if head[index].strip()]
    rows_below = [first_lines[index, separator] for index in indices_below]
    are_quoted = all(head[index].startswith('"') for index in indices_below)
    are_named = not finder.stated_header and has_row_names(first_fields, rows_below, are_quoted, separator)
    header = read_header(str(path), "line", (line_number, first_fields), rows_below, finder, has_row_names=are_named)

    blocks = read_blocks(path, "".join(head[start:]), file, separator, line_number)
    cells = collect_cells(str(path), "line", header, (block.rows for block in blocks), finder)
    return cells._replace(origin=replace(cells.origin, suggests_decimal_commas=separator == ";"))


def _split_at_every_separator(path: Path, head: list[str], skip: int) -> FirstLines:
    first_lines = {}
    for index, line in enumerate(head):
        if not line.strip():
            continue
        for separator in _SEPARATORS:
            fields, _ = parse_row(path, [line], separator, skip + index + 1)
            first_lines[index, separator] = fields
    return first_lines


def _read_workbook(path: Path, finder: ColumnFinder, skip: int, stated_sheet: str | None) -> TableCells:
    """The cells of the sheet that the user names, or else of the one that has most of the wanted columns."""
    book = CalamineWorkbook.from_path(path)
    if stated_sheet is not None and stated_sheet not in book.sheet_names:
        raise InputError(f"{path} has no sheet '{stated_sheet}'. {suggest(stated_sheet, book.sheet_names)}")
    candidates = [stated_sheet] if stated_sheet else book.sheet_names
    contents = {sheet: _sheet_values(book, sheet)[skip:] for sheet in candidates}
    first_lines = {sheet: _first_rows_as_text(values) for sheet, values in contents.items()}
    sheet = _best_sheet(path, first_lines, finder)

    table_name = f"{path}, sheet '{sheet}'"
    start, _ = find_start(table_name, skip, first_lines[sheet], finder)
    numbered_rows = enumerate(contents[sheet][start:], skip + start + 1)
    rows = [(row_number, list(map(as_text, row))) for row_number, row in numbered_rows]
    rows_below = [fields for _, fields in rows[1:_HEADER_WITHIN]]
    header = read_header(table_name, "row", rows[0], rows_below, finder, has_row_names=False)
    return collect_cells(table_name, "row", header, [lambda: Rows.from_python(rows)], finder)


def _sheet_values(book: CalamineWorkbook, sheet: str) -> list[list[Any]]:
    return book.get_sheet_by_name(sheet, load_merged_cells=False).to_python(skip_empty_area=False)


def _first_rows_as_text(values: list[list[Any]]) -> FirstLines:
    """Those of a sheet's first rows that are not blank. A sheet has no separator, so it is given as ''."""
    first_rows = enumerate(values[:_HEADER_WITHIN])
    return {(index, ""): list(map(as_text, row)) for index, row in first_rows if set(row) != {""}}


def _best_sheet(path: Path, first_lines: dict[str, FirstLines], finder: ColumnFinder) -> str:
    scores = {sheet: max(finder.scores(lines).values(), default=-1) for sheet, lines in first_lines.items()}
    best_score = max(scores.values())
    best_sheets = [sheet for sheet, score in scores.items() if score == best_score]
    if len(best_sheets) > 1 and best_score > 0:
        raise InputError(f"{path}: the sheets {listing(best_sheets)} all have the columns. Name one as 'sheet'.")
    return best_sheets[0]
