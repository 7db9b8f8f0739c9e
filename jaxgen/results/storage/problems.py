"""The table of all that is wrong with a model's files, which `check` writes."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from jaxgen.errors import InputError
from jaxgen.io.tables.faults import BadData
from jaxgen.results.storage.files import write_table
from jaxgen.results.storage.folder import Folder, check_destination, staged
from jaxgen.spec.modelfile import ModelLike, resolve_model

PROBLEMS = "problems.csv"


@contextmanager
def problems_written(model: ModelLike, keys: dict[str, Any], out: Folder | None, overwrite: bool) -> Iterator[None]:
    """Write the problems that the enclosed code raises, and then raise them again.

    They go into the folder `out`, or to that file if it ends in .csv. Without problems, the table has no rows.
    """
    if out is None:
        yield
        return
    path = Path(out).expanduser()
    if path.suffix.lower() != ".csv":
        path /= PROBLEMS
    check_destination(path.parent, overwrite, _input_paths(model, keys), [path.name])
    try:
        yield
    except InputError as error:
        problems = error if isinstance(error, BadData) else BadData([], [str(error)])
        _write_problems(problems, path)
        raise
    _write_problems(BadData([]), path)


def _input_paths(model: ModelLike, keys: dict[str, Any]) -> list[str]:
    try:
        return resolve_model(model, **keys)[0].input_files
    except InputError:
        return []  # reading the model raises this again, and it is then listed as a problem


def _write_problems(problems: BadData, path: Path) -> None:
    table = problems.table()
    table = table.assign(line=pd.to_numeric(table["line"]))
    table = table.fillna({"file": "", "column": "", "value": ""})
    with staged(path.parent, [path.name]) as scratch:
        write_table(table, scratch / path.name)
