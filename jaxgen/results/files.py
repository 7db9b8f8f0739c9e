"""A run's tables as CSV files, in which labels stay exactly what they were."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

_TEXT = ("parameter", "id", "component", "level", "trait", "category", "kind", "check")
_WHOLE = ("row", "count", "progeny", "generation", "animals", "df_low", "df_high")
# A spreadsheet would run such a label as a formula, unless it is a plain number. An apostrophe keeps it text.
_FORMULA, _PLAIN_NUMBER = r"^'*[=+\-@\t\r]", r"^[+-]\d*\.?\d+$"


def column_type(name: str) -> type:
    return str if name in _TEXT else int if name in _WHOLE else float


def empty_table(columns: list[str]) -> pd.DataFrame:
    return pd.DataFrame({name: pd.Series(dtype=column_type(name)) for name in columns})


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Numbers get nine digits. Text is quoted only in a table that needs it."""
    header, columns = _texts(table.columns), [own for _, own in table.items()]
    arrays = [_rounded(own.to_numpy()) if pd.api.types.is_numeric_dtype(own) else _texts(own) for own in columns]
    options = csv.WriteOptions(quoting_style=_quoting(*arrays), quoting_header=_quoting(header))
    with path.open("wb") as file:
        csv.write_csv(pa.table(arrays, header.to_pylist()), file, options)


def _quoting(*arrays: pa.Array) -> str:
    texts = (own for own in arrays if own.type == pa.large_string())
    return "needed" if any(pc.any(pc.match_substring_regex(own, r'[,"\r\n]')).as_py() for own in texts) else "none"


def _texts(labels: pd.Series) -> pa.Array:
    text = pa.array(labels, pa.large_string())
    is_formula = pc.and_not(*(pc.match_substring_regex(text, own) for own in (_FORMULA, _PLAIN_NUMBER)))
    return pc.if_else(is_formula, pc.binary_replace_slice(text, 0, 0, "'"), text)


def _rounded(values: np.ndarray) -> pa.Array:
    if values.dtype.kind == "f":
        with np.errstate(all="ignore"):
            places = 8 - np.floor(np.log10(abs(values := values.astype(float))))
            up, down = 10 ** places.clip(0), 10 ** (-places).clip(0)
            values = np.where(abs(places) < 23, np.rint(values * up / down) * down / up, values)
    return pa.array(values, from_pandas=True)


def read_table(path: Path) -> pd.DataFrame:
    types = {name: column_type(name) for name in pd.read_csv(path, nrows=0)}
    blanks = {name: [""] for name in types if name not in _TEXT}
    table = pd.read_csv(path, dtype=types, keep_default_na=False, na_values=blanks)
    for name in table.columns.intersection(_TEXT):
        is_escaped = table[name].str.match(f"'{_FORMULA[1:]}")
        table[name] = table[name].mask(is_escaped, table[name][is_escaped].str[1:])
    return table
