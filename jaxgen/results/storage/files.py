"""A run's tables as CSV files, in which labels stay exactly what they were."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import is_numeric_dtype
from pyarrow import csv

from jaxgen.io.text.labels import as_arrow, holds_any
from jaxgen.runtime.cores import spans, streamed

_TEXT = ("parameter", "id", "component", "level", "trait", "category", "kind", "check")
_WHOLE = ("row", "count", "progeny", "generation", "animals", "df_low", "df_high")
# A spreadsheet would run such a label as a formula, unless it is a plain number. An apostrophe keeps it text.
_FORMULA_SIGNS = "-=+@\t\r"
_FORMULA = f"^'*[{_FORMULA_SIGNS}]"
_PLAIN_NUMBER = r"^[+-]\d*\.?\d+$"
_POWERS_OF_TEN = np.array([float(10**power) for power in range(23)])
_ROWS_AT_ONCE = 2**15


def column_type(name: str) -> type:
    return str if name in _TEXT else int if name in _WHOLE else float


def empty_table(columns: list[str]) -> pd.DataFrame:
    return pd.DataFrame({name: pd.Series(dtype=column_type(name)) for name in columns})


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Numbers get nine digits. Text is quoted only in a table that needs it."""
    header = _texts(as_arrow(table.columns))
    columns = [column.to_numpy() if is_numeric_dtype(column) else as_arrow(column) for _, column in table.items()]
    quoting = _quoting(*(column for column in columns if isinstance(column, pa.Array)))

    def lines(rows: slice) -> pa.Buffer:
        cells = [_texts(column[rows]) if isinstance(column, pa.Array) else _rounded(column[rows]) for column in columns]
        options = csv.WriteOptions(
            include_header=rows.start == 0,
            batch_size=_ROWS_AT_ONCE,
            quoting_style=quoting,
            quoting_header=_quoting(header),
        )
        text = pa.BufferOutputStream()
        csv.write_csv(pa.table(cells, header.to_pylist()), text, options)
        return text.getvalue()

    with path.open("wb") as file:
        file.writelines(streamed(lines, spans(max(len(table), 1), _ROWS_AT_ONCE)))


def _quoting(*texts: pa.LargeStringArray) -> str:
    return "needed" if any(holds_any(text, ',"\r\n') for text in texts) else "none"


def _texts(text: pa.LargeStringArray) -> pa.LargeStringArray:
    if not holds_any(text, _FORMULA_SIGNS):
        return text
    is_formula = pc.and_not(pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _PLAIN_NUMBER))
    return pc.if_else(is_formula, pc.binary_replace_slice(text, 0, 0, "'"), text)


def _rounded(values: np.ndarray) -> pa.Array:
    """To nine digits, wherever the power of ten that it takes is exact."""
    if values.dtype.kind != "f":
        return pa.array(values)
    values = values.astype(float, copy=False)
    with np.errstate(all="ignore"):
        places = 8 - np.floor(np.log10(abs(values)))
        up = _POWERS_OF_TEN.take(places.astype(int), mode="clip")
        down = _POWERS_OF_TEN.take(-places.astype(int), mode="clip")
        rounded = np.where(abs(places) < len(_POWERS_OF_TEN), np.rint(values * up / down) * down / up, values)
    return pa.array(rounded, mask=np.isnan(values))


def read_stored_table(path: Path) -> pd.DataFrame:
    types = {name: column_type(name) for name in pd.read_csv(path, nrows=0)}
    blanks = {name: [""] for name in types if name not in _TEXT}
    table = pd.read_csv(path, dtype=types, keep_default_na=False, na_values=blanks)
    for name in table.columns.intersection(_TEXT):
        is_escaped = table[name].str.match(f"'{_FORMULA[1:]}")
        table[name] = table[name].mask(is_escaped, table[name][is_escaped].str[1:])
    return table
