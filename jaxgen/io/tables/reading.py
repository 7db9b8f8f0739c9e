"""Reading the columns that a model needs, from a file or a data frame."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet
from python_calamine import CalamineError

from jaxgen.errors import InputError, listing, suggest
from jaxgen.io.tables.faults import FaultHandler, raise_any
from jaxgen.io.tables.sheets import Cells, read_text, read_workbook
from jaxgen.io.tables.table import Column, Table, TableOrigin
from jaxgen.io.text.headings import ColumnFinder, Wanted, fold, squeeze
from jaxgen.io.text.labels import as_arrow
from jaxgen.io.text.numerals import with_decimals
from jaxgen.runtime.cores import in_parallel
from jaxgen.spec.values import PARQUET, WORKBOOKS, Source


def read_table(
    source: Source, key: str, wanted: Wanted, optional: Sequence[str] = (), report: FaultHandler = raise_any
) -> Table:
    """The wanted columns of a table. `key` is the model's key for it."""
    cells = read_cells(source, key, column_finder(source, key, wanted, optional), report)
    return as_table(cells, source, wanted)


def column_finder(source: Source, key: str, wanted: Wanted, optional: Sequence[str] = ()) -> ColumnFinder:
    """A column that the user maps to a heading must be there, and one that is mapped to '' is not looked for."""
    if not isinstance(source.columns, dict):
        return ColumnFinder(wanted, optional, source.columns)
    renamed = source.columns
    if unused := sorted(renamed.keys() - {heading for headings in wanted.values() for heading in headings}):
        raise InputError(f"{key}.columns: the model uses no column '{unused[0]}'. {suggest(unused[0], wanted)}")
    mapped = {name: [renamed[h] for h in headings if h in renamed] for name, headings in wanted.items()}
    taken = {squeeze(heading) for heading in renamed.values()}
    usual = {
        name: [first, *(h for h in others if squeeze(h) not in taken)] for name, (first, *others) in wanted.items()
    }
    sought = {name: mapped[name] or usual[name] for name in wanted if name not in optional or mapped[name] != [""]}
    return ColumnFinder(sought, [name for name in optional if not mapped.get(name)], None)


def read_cells(source: Source, key: str, finder: ColumnFinder, report: FaultHandler = raise_any) -> Cells:
    if isinstance(source.path, str):
        cells = _read_file(Path(source.path), source, finder)
    else:
        cells = _read_frame(source.path, f"the {key} frame", finder)
    if not len(cells.origin.numbers):
        raise_any(cells.faults)
        raise InputError(f"{cells.origin.name} has no rows. Check that it is the right table.")
    report(cells.faults)
    return cells._replace(origin=replace(cells.origin, key=key, decimal=source.decimal, allowed=source.allow))


def as_table(cells: Cells, source: Source, wanted: Wanted) -> Table:
    """It empties the cells, to save memory."""
    missing = _by_column(source.missing, "missing", cells, wanted)
    kept = _by_column(source.keep, "keep", cells, wanted)

    def read_column(name: str) -> Column:
        column = Column.from_values(name, cells.origin, cells.values.pop(name))
        return replace(column.without_values(missing[name]), kept=kept[name])

    columns = in_parallel(read_column, list(cells.values))
    pa.default_memory_pool().release_unused()
    origin = replace(cells.origin, suggests_decimal_commas=_suggest_commas(columns, cells.origin))
    name_by_place = {at: name for name, at in cells.places.items()}
    header = [name_by_place.get(at, heading) for at, heading in enumerate(cells.header)]
    return Table(origin, {column.name: replace(column, origin=origin) for column in columns}, header)


def _suggest_commas(columns: list[Column], origin: TableOrigin) -> bool:
    def has_decimals(mark: str) -> bool:
        return any(with_decimals(as_arrow(column.labels), mark).any() for column in columns)

    return has_decimals(",") or (origin.suggests_decimal_commas and not has_decimals("."))


def _by_column(given: list[str] | dict[str, list[str]], key: str, cells: Cells, wanted: Wanted) -> dict[str, list[str]]:
    """The values that are listed for each column, under the model's name for it or under its heading."""
    if not isinstance(given, dict):
        return dict.fromkeys(cells.places, given)
    known = {fold(heading): heading for heading in (*cells.header, *wanted)}
    for name in given:
        if fold(name) not in known:
            reason = f"{cells.origin.name} has no column '{name}'. {suggest(name, known.values())}"
            raise InputError(f"{cells.origin.key}.{key}: {reason}")
    found = {}
    for name, at in cells.places.items():
        headings = {fold(name), fold(cells.header[at])}
        found[name] = [value for heading, values in given.items() if fold(heading) in headings for value in values]
    return found


def _read_file(path: Path, source: Source, finder: ColumnFinder) -> Cells:
    try:
        if path.suffix.lower() in PARQUET:
            return _read_frame(parquet.ParquetFile(path).read(), str(path), finder)
        if path.suffix.lower() in WORKBOOKS:
            return read_workbook(path, finder, source.skip, source.sheet)
        return read_text(path, finder, source.skip, source.encoding)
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


def _read_frame(frame: Any, name: str, finder: ColumnFinder) -> Cells:
    """A named index of pandas counts as a column. Other libraries' frames come through Arrow."""
    if hasattr(frame, "__arrow_c_stream__") and not isinstance(frame, pd.DataFrame):
        frame = pa.table(frame).to_pandas(integer_object_nulls=True)
    if isinstance(frame, pd.DataFrame) and not finder.given:
        frame = frame.reset_index([level for level in frame.index.names if level is not None and level not in frame])
    keys = list(frame)
    header = finder.given or list(map(str, keys))
    if len(header) != len(keys):
        raise InputError(f"'columns' lists {len(header)} names, but {name} has {len(keys)} columns. List each once.")
    places = finder.places(header, name)
    values = {column: pd.Series(frame[keys[at]]) for column, at in places.items()}
    if len(lengths := set(map(len, values.values()))) > 1:
        raise InputError(f"The columns of {name} differ in length ({listing(sorted(lengths))}). Make them equal.")
    return Cells(TableOrigin(name, "row", np.arange(lengths.pop()) + 1), header, places, values, [])
