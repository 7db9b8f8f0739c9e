"""A run's tables as CSV files, in which labels stay exactly what they were."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import is_numeric_dtype
from pyarrow import csv

from jaxgen.io.text.labels import as_arrow, as_labels, holds_any
from jaxgen.runtime.cores import spans, streamed

_TEXT_COLUMNS = (
    "parameter",
    "id",
    "id1",
    "id2",
    "component",
    "level",
    "trait",
    "category",
    "kind",
    "check",
    "marker",
    "chromosome",
    "allele",
    "finding",
    "action",
    "group",
    "covariate",
    "factor",
    "versus",
    "scale",
    "note",
    "term",
)
_INTEGER_COLUMNS = (
    "row",
    "count",
    "progeny",
    "generation",
    "animals",
    "df_low",
    "df_high",
    "position",
    "start",
    "end",
    "records",
)
_ARROW_TYPES = {str: pa.large_string(), int: pa.int64(), float: pa.float64()}

# A spreadsheet would run a label that starts with one of these signs as a formula, unless it is a plain number.
# An apostrophe in front keeps it text. A label that already has such apostrophes gets one more, so it reads back.
_FORMULA_SIGNS = "-=+@\t\r"
_FORMULA = f"^'*[{_FORMULA_SIGNS}]"
_ESCAPED_FORMULA = f"^'+[{_FORMULA_SIGNS}]"
_PLAIN_NUMBER = r"^[+-]\d*\.?\d+$"

_SIGNIFICANT_DIGITS = 9
_EXACT_POWERS_OF_TEN = np.array([float(10**power) for power in range(23)])  # float64 holds no higher one exactly
_ROWS_AT_ONCE = 2**15


def column_type(name: str) -> type:
    if name in _TEXT_COLUMNS:
        return str
    if name in _INTEGER_COLUMNS:
        return int
    return float


def empty_table(columns: list[str]) -> pd.DataFrame:
    return pd.DataFrame({name: pd.Series(dtype=column_type(name)) for name in columns})


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Write a CSV file, with nine significant digits for numbers. Text is quoted only in a table that needs it."""
    header = _with_formulas_escaped(as_arrow(table.columns))
    columns = [column.to_numpy() if is_numeric_dtype(column) else as_arrow(column) for _, column in table.items()]
    quoting_style = _quoting_style([column for column in columns if isinstance(column, pa.Array)])

    def lines(rows: slice) -> pa.Buffer:
        cells = [_as_written(column[rows]) for column in columns]
        options = csv.WriteOptions(
            include_header=rows.start == 0,
            batch_size=_ROWS_AT_ONCE,
            quoting_style=quoting_style,
            quoting_header=_quoting_style([header]),
        )
        text = pa.BufferOutputStream()
        csv.write_csv(pa.table(cells, header.to_pylist()), text, options)
        return text.getvalue()

    batches = spans(max(len(table), 1), _ROWS_AT_ONCE)  # a table without rows still has a header
    with path.open("wb") as file:
        file.writelines(streamed(lines, batches))


def _quoting_style(columns: list[pa.LargeStringArray]) -> str:
    needs_quotes = any(holds_any(column, ',"\r\n') for column in columns)
    return "needed" if needs_quotes else "none"


def _as_written(cells: pa.Array | np.ndarray) -> pa.Array:
    if isinstance(cells, pa.Array):
        return _with_formulas_escaped(cells)
    if cells.dtype.kind == "f":
        return _rounded(cells)
    return pa.array(cells)


def _with_formulas_escaped(labels: pa.LargeStringArray) -> pa.LargeStringArray:
    if not holds_any(labels, _FORMULA_SIGNS):
        return labels
    starts_like_formula = pc.match_substring_regex(labels, _FORMULA)
    is_plain_number = pc.match_substring_regex(labels, _PLAIN_NUMBER)
    is_formula = pc.and_not(starts_like_formula, is_plain_number)
    return pc.if_else(is_formula, pc.binary_replace_slice(labels, 0, 0, "'"), labels)


def _rounded(values: np.ndarray) -> pa.Array:
    """The values to nine significant digits, wherever the power of ten that this takes is exact. NaN becomes blank."""
    values = values.astype(float, copy=False)
    with np.errstate(all="ignore"):
        decimal_places = _SIGNIFICANT_DIGITS - 1 - np.floor(np.log10(abs(values)))
        # Negative powers are inexact, so one of these two is 1 and the other does the scaling.
        multiplier = _EXACT_POWERS_OF_TEN.take(decimal_places.astype(int), mode="clip")
        divisor = _EXACT_POWERS_OF_TEN.take(-decimal_places.astype(int), mode="clip")
        rounded = np.rint(values * multiplier / divisor) * divisor / multiplier
        is_power_exact = abs(decimal_places) < len(_EXACT_POWERS_OF_TEN)
    return pa.array(np.where(is_power_exact, rounded, values), mask=np.isnan(values))


def text_columns(table: pd.DataFrame) -> list[str]:
    return [str(name) for name, column in table.items() if not is_numeric_dtype(column)]


def read_stored_table(path: Path, text: list[str] | None = None) -> pd.DataFrame:
    """Read what `write_table` wrote. Only a blank number is missing: a label such as 'NA' stays text.

    A column's name tells its type, unless the table's `text` columns are listed. All its others then hold floats.
    """
    content = pa.py_buffer(path.read_bytes() + b"\n")  # Arrow needs one after a header, and passes over a spare one
    parsing = csv.ParseOptions(newlines_in_values=True)
    with csv.open_csv(pa.BufferReader(content), parse_options=parsing) as reader:
        headings = reader.schema.names
    names = _without_escapes(as_arrow(headings)).to_pylist()
    if text is None:
        types = [column_type(name) for name in names]
    else:
        types = [str if name in text else float for name in names]
    arrow_types = {heading: _ARROW_TYPES[kind] for heading, kind in zip(headings, types, strict=True)}
    conversion = csv.ConvertOptions(column_types=arrow_types, null_values=[""])
    table = csv.read_csv(pa.BufferReader(content), parse_options=parsing, convert_options=conversion)

    columns = {}
    for name, kind, column in zip(names, types, table.columns, strict=True):
        columns[name] = as_labels(_without_escapes(as_arrow(column))) if kind is str else column.to_numpy().copy()
    return pd.DataFrame(columns, copy=False)


def _without_escapes(labels: pa.LargeStringArray) -> pa.LargeStringArray:
    if not holds_any(labels, "'"):
        return labels
    return pc.if_else(pc.match_substring_regex(labels, _ESCAPED_FORMULA), pc.utf8_slice_codeunits(labels, 1), labels)
