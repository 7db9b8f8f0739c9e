"""A finished fit, and its files."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from jaxgen.errors import InputError, suggest
from jaxgen.results.folder import DRAWS, RECORD, TABLES, check_destination, staged

FORMAT = 1

_TEXT = ("parameter", "id", "component", "level", "trait")
# A spreadsheet would run such a label as a formula, unless it is a plain number. An apostrophe keeps it text.
_FORMULA = re.compile(r"'*[=+\-@\t\r](?<![+-](?=\d*\.?\d+$))")


@dataclass(frozen=True, repr=False)
class Fit:
    """What `jaxgen.fit` returns and `jaxgen.load` reads. `run` is the content of run.json."""

    tables: dict[str, pd.DataFrame]
    posterior: xr.Dataset
    run: dict[str, Any]

    @property
    def converged(self) -> bool:
        return self.run["converged"]

    def summary(self) -> pd.DataFrame:
        """A row for each parameter, indexed by its name."""
        return self.tables["summary"].set_index("parameter")

    def breeding_values(self, component: str | None = None) -> pd.DataFrame:
        """A row for each animal of the pedigree and each genetic component, or only for the one named."""
        table = self.tables["breeding_values"]
        if component is None:
            return table.copy()
        if not (chosen := table["component"] == component).any():
            raise InputError(
                f"The fit has no component '{component}'. {suggest(component, table['component'].unique())}"
            )
        return table[chosen].reset_index(drop=True)

    def effects(self) -> pd.DataFrame:
        """Fixed effects as contrasts with their first level, then independent random effects."""
        return self.tables["effects"].copy()

    def records(self) -> pd.DataFrame:
        """Fitted value, residual and log CPO, by row of the input and trait."""
        return self.tables["records"].copy()

    def to_arviz(self) -> xr.DataTree:
        return xr.DataTree.from_dict({"posterior": self.posterior})

    def save(self, folder: str | os.PathLike[str], overwrite: bool = False) -> None:
        folder = Path(folder).expanduser()
        check_destination(folder, overwrite, self.run["inputs"])
        with staged(folder) as scratch:
            for name, table in self.tables.items():
                _write_table(table, scratch / f"{name}.csv")
            self.posterior.to_netcdf(scratch / DRAWS, group="posterior", engine="h5netcdf")
            (scratch / RECORD).write_text(json.dumps(self.run, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")

    def verdict(self) -> str:
        run, worst = self.run, self.run["mixing"]
        figures = (
            f"{run['chains']} chains of {run['cycles']:,} cycles: the lowest ESS is {worst['ess']:,.0f} "
            f"({worst['slowest']}) and the highest R-hat is {worst['rhat']:.3f} ({worst['least_settled']})."
        )
        if self.converged:
            return f"Converged after {figures}"
        limit = "cycles" if run["model"]["mcmc"]["cycles"] else "max_cycles"
        return f"NOT CONVERGED after {figures} Do not rely on these results; raise '{limit}' and fit again."

    def __repr__(self) -> str:
        table = self.summary()[["mean", "sd", "q2.5", "q97.5", "ess_bulk", "rhat"]].rename_axis(None)
        formats = {"ess_bulk": "{:.0f}".format, "rhat": "{:.3f}".format}
        return f"{table.to_string(float_format='{:.4g}'.format, formatters=formats, na_rep='')}\n\n{self.verdict()}"


def load(folder: str | os.PathLike[str]) -> Fit:
    """Read a run that `jaxgen fit` or `Fit.save` wrote."""
    folder = Path(folder).expanduser()
    try:
        run = json.loads((folder / RECORD).read_text(encoding="utf-8"))
        if run["format"] != FORMAT:
            raise InputError(f"{folder} has format {run['format']}, and this jaxgen reads {FORMAT}. Upgrade jaxgen.")
        tables = {name: _read_table(folder / f"{name}.csv") for name in TABLES}
        return Fit(tables, xr.load_dataset(folder / DRAWS, group="posterior", engine="h5netcdf"), run)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{folder} does not hold a whole jaxgen run ({error}). Give the folder that a fit wrote."
        ) from None


def _write_table(table: pd.DataFrame, path: Path) -> None:
    text = {
        name: _relabelled(table[name], lambda x: f"'{x}" if _FORMULA.match(x) else x) for name in table if name in _TEXT
    }
    table.assign(**text).to_csv(path, index=False, float_format="%.9g", lineterminator="\n")


def _read_table(path: Path) -> pd.DataFrame:
    names = pd.read_csv(path, nrows=0).columns
    types = {name: str if name in _TEXT else int if name == "row" else float for name in names}
    table = pd.read_csv(
        path, dtype=types, keep_default_na=False, na_values={name: [""] for name in names if name not in _TEXT}
    )
    unescape = lambda x: x[1:] if x.startswith("'") and _FORMULA.match(x, 1) else x  # noqa: E731
    return table.assign(**{name: _relabelled(table[name], unescape) for name in names if name in _TEXT})


def _relabelled(column: pd.Series, change: Any) -> pd.Series:
    codes, labels = pd.factorize(column)
    return pd.Series(pd.Index([change(label) for label in labels.tolist()], dtype=column.dtype)[codes], column.index)
