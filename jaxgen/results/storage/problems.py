"""The table of all that is wrong with a model's files, which `check` writes."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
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
    """Into the folder `out`, or to that file if it ends in .csv. Without problems, the table has no rows."""
    if out is None:
        yield
        return
    path = Path(out).expanduser()
    if path.suffix.lower() != ".csv":
        path /= PROBLEMS
    inputs = []
    with suppress(InputError):  # which the reading raises again
        inputs = [source.path for source in resolve_model(model, **keys)[0].sources if isinstance(source.path, str)]
    check_destination(path.parent, overwrite, inputs, [path.name])
    try:
        yield
    except InputError as error:
        _write(error if isinstance(error, BadData) else BadData([], [str(error)]), path)
        raise
    _write(BadData([]), path)


def _write(problems: BadData, path: Path) -> None:
    table = problems.table()
    table = table.assign(line=pd.to_numeric(table["line"]))
    with staged(path.parent, [path.name]) as scratch:
        write_table(table.fillna({"file": "", "column": "", "value": ""}), scratch / path.name)
