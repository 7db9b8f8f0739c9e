"""A run's tables as CSV files, in which labels stay exactly what they were."""

import re
from collections.abc import Callable
from pathlib import Path

import pandas as pd

_TEXT = ("parameter", "id", "component", "level", "trait", "category", "kind", "check")
_WHOLE = ("row", "count", "progeny", "animals", "df_low", "df_high")
# A spreadsheet would run such a label as a formula, unless it is a plain number. An apostrophe keeps it text.
_FORMULA = re.compile(r"'*[=+\-@\t\r](?<![+-](?=\d*\.?\d+$))")


def column_type(name: str) -> type:
    return str if name in _TEXT else int if name in _WHOLE else float


def empty_table(columns: list[str]) -> pd.DataFrame:
    return pd.DataFrame({name: pd.Series(dtype=column_type(name)) for name in columns})


def write_table(table: pd.DataFrame, path: Path) -> None:
    escaped = _relabelled(table, lambda label: f"'{label}" if _FORMULA.match(label) else label)
    escaped.to_csv(path, index=False, float_format="%.9g", lineterminator="\n")


def read_table(path: Path) -> pd.DataFrame:
    types = {name: column_type(name) for name in pd.read_csv(path, nrows=0)}
    blanks = {name: [""] for name in types if name not in _TEXT}
    table = pd.read_csv(path, dtype=types, keep_default_na=False, na_values=blanks)
    return _relabelled(table, lambda label: label[1:] if label.startswith("'") and _FORMULA.match(label, 1) else label)


def _relabelled(table: pd.DataFrame, change: Callable[[str], str]) -> pd.DataFrame:
    columns = {}
    for name in table.columns.intersection(_TEXT):
        codes, labels = pd.factorize(table[name])
        columns[name] = pd.Index([change(label) for label in labels.tolist()], dtype=table[name].dtype)[codes]
    return table.assign(**columns)
