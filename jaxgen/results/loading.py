"""Reading a run's folder."""

import json
import os
from pathlib import Path

import xarray as xr

from jaxgen.errors import InputError
from jaxgen.results.files import read_table
from jaxgen.results.fit import Fit
from jaxgen.results.folder import DRAWS, RECORD, TABLES
from jaxgen.results.result import FORMAT
from jaxgen.results.solution import Solution


def load(folder: str | os.PathLike[str]) -> Fit | Solution:
    """Read a run that `jaxgen fit`, `jaxgen solve` or a result's `save` wrote."""
    folder = Path(folder).expanduser()
    try:
        run = json.loads((folder / RECORD).read_text(encoding="utf-8"))
        if run["format"] != FORMAT:
            raise InputError(f"{folder} has format {run['format']}, and this jaxgen reads {FORMAT}. Upgrade jaxgen.")
        is_fit = run["method"] == "mcmc"
        tables = {name: read_table(folder / f"{name}.csv") for name in (*TABLES, "checks" if is_fit else "tests")}
        if not is_fit:
            return Solution(tables, run)
        groups = "posterior", "checks", "prior_quantiles"
        return Fit(tables, run, *(xr.load_dataset(folder / DRAWS, group=own, engine="h5netcdf") for own in groups))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{folder} does not hold a whole jaxgen run ({error}). Give the folder that one wrote."
        ) from None
