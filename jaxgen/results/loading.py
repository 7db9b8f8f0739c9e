"""Reading a run's folder."""

import json
import os
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from jaxgen.errors import InputError
from jaxgen.results.fit import Fit
from jaxgen.results.result import RUN_FORMAT
from jaxgen.results.solution import Solution
from jaxgen.results.storage import completeness
from jaxgen.results.storage.files import read_stored_table
from jaxgen.results.storage.folder import DRAWS, RECORD, TABLES


def load(folder: str | os.PathLike[str]) -> Fit | Solution:
    """Read a run that `jaxgen fit`, `jaxgen solve` or a result's `save` wrote."""
    folder = Path(folder).expanduser()
    try:
        run = json.loads((folder / RECORD).read_text(encoding="utf-8"))
        if run["format"] != RUN_FORMAT:
            raise InputError(
                f"{folder} has format {run['format']}, and this jaxgen reads {RUN_FORMAT}. Upgrade jaxgen."
            )
        is_fit = run["method"] == "mcmc"
        written = run.pop("tables", {})
        names = (*TABLES, "checks" if is_fit else "tests")
        tables = {name: _whole_table(folder / f"{name}.csv", written.get(name)) for name in names}
        draws = _draws(folder / DRAWS) if is_fit else {}
        if not written:
            completeness.require_agreement(folder, tables, run, draws)
        return Fit(tables, run, *draws.values()) if is_fit else Solution(tables, run)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{folder} does not hold a whole jaxgen run ({error}). Give the folder that one wrote."
        ) from None


def _whole_table(path: Path, written: dict[str, Any] | None) -> pd.DataFrame:
    completeness.require_whole_last_line(path, written)
    table = read_stored_table(path)
    if written:
        completeness.require_all_rows(path, table, written)
    return table


def _draws(path: Path) -> dict[str, xr.Dataset]:
    """HDF5 is given an open file, since it would lock one that it opened itself, and not every file system can."""
    groups = {}
    for group in "posterior", "checks", "prior_quantiles":
        with path.open("rb") as file:
            try:
                groups[group] = xr.load_dataset(file, group=group, engine="h5netcdf")
            except (OSError, ValueError) as error:
                raise completeness.cut_short(path, str(error)) from None
    return groups
