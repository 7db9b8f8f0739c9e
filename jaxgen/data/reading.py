"""Reading the columns that a model needs, from a file or a data frame."""

import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet
from python_calamine import CalamineError

from jaxgen.cores import in_parallel
from jaxgen.data.headings import ColumnFinder, Wanted, fold
from jaxgen.data.sheets import Cells, read_text, read_workbook
from jaxgen.data.table import Column, Origin, Table
from jaxgen.errors import InputError, listing, suggest
from jaxgen.spec.values import PARQUET, WORKBOOKS, Source


def read_table(source: Source, kind: str, wanted: Wanted, optional: Sequence[str] = ()) -> Table:
    """The wanted columns of a table. `kind` is the model's key for it."""
    if isinstance(source.columns, dict):
        for name in source.columns.keys() - {heading for headings in wanted.values() for heading in headings}:
            raise InputError(f"{kind}.columns: the model uses no column '{name}'. {suggest(name, wanted)}")
        renamed = source.columns
        wanted = {name: [renamed[h] for h in headings if h in renamed] or headings for name, headings in wanted.items()}
    finder = ColumnFinder(wanted, optional, source.columns if isinstance(source.columns, list) else None)
    if isinstance(source.path, str):
        origin, header, values = _read_file(Path(source.path), source, finder)
    else:
        origin, header, values = _read_frame(source.path, f"the {kind} frame", finder)
    if not len(origin.numbers):
        raise InputError(f"{origin.name} has no rows. Check that it is the right table.")

    by_column = source.missing if isinstance(source.missing, dict) else dict.fromkeys(wanted, source.missing)
    known = {fold(heading): heading for heading in (*header, *wanted)}
    for name in by_column:
        if fold(name) not in known:
            raise InputError(f"{kind}.missing: {origin.name} has no column '{name}'. {suggest(name, known.values())}")

    def read_column(name: str) -> Column:
        headings = {fold(heading) for heading in (name, *wanted[name])}
        codes = [code for key, codes in by_column.items() if fold(key) in headings for code in codes]
        column = Column.from_values(name, origin, values.pop(name))
        return column.without_values(codes) if codes else column

    columns = {column.name: column for column in in_parallel(read_column, list(values))}
    pa.default_memory_pool().release_unused()
    return Table(origin, columns)


def _read_file(path: Path, source: Source, finder: ColumnFinder) -> Cells:
    try:
        if path.suffix.lower() in PARQUET:
            return _read_frame(parquet.ParquetFile(path).read(), str(path), finder)
        if path.suffix.lower() in WORKBOOKS:
            return read_workbook(path, finder, source.skip, source.sheet)
        return read_text(path, finder, source.skip)
    except UnicodeError:
        raise InputError(
            f"{path} is not UTF-8 text. Save it as 'CSV UTF-8', or give it the ending of its kind."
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
    values = {column: pd.Series(frame[keys[at]]) for column, at in finder.places(header, name).items()}
    if len(lengths := set(map(len, values.values()))) > 1:
        raise InputError(f"The columns of {name} differ in length ({listing(sorted(lengths))}). Make them equal.")
    return Origin(name, "row", np.arange(lengths.pop()) + 1), header, values
