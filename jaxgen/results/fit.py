"""A finished fit, and its files."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from jaxgen import theory
from jaxgen.errors import InputError, suggest
from jaxgen.results.files import read_table, write_table
from jaxgen.results.folder import DRAWS, RECORD, TABLES, check_destination, staged

FORMAT = 1


@dataclass(frozen=True, repr=False)
class Fit:
    """What `jaxgen.fit` returns and `jaxgen.load` reads. `run` is the content of run.json.

    `discrepancies` holds the draws of the predictive checks.
    """

    tables: dict[str, pd.DataFrame]
    posterior: xr.Dataset
    discrepancies: xr.Dataset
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
        """Fixed effects as contrasts with their first level, then independent random effects and scalings."""
        return self.tables["effects"].copy()

    def records(self) -> pd.DataFrame:
        """Fitted value, residual, outlier weight and predictive densities, by row of the input and trait."""
        return self.tables["records"].copy()

    def probabilities(self) -> pd.DataFrame:
        """For ordinal traits, each category's probability under each animal's genetic effect."""
        return self.tables["probabilities"].copy()

    def animals(self) -> pd.DataFrame:
        """Each animal's inbreeding coefficient and number of recorded progeny."""
        return self.tables["animals"].copy()

    def trend(self) -> pd.DataFrame:
        """The mean breeding value of each birth year, if `[publish]` names their column."""
        return self.tables["trend"].copy()

    def checks(self) -> pd.DataFrame:
        """Each posterior predictive check, indexed by its name. A p-value near 0 or 1 means a misfit."""
        return self.tables["checks"].set_index("check")

    def draws(self, name: str) -> np.ndarray:
        """A parameter of the summary, by chain and draw."""
        if name not in (names := self.tables["summary"]["parameter"].tolist()):
            raise InputError(f"The fit has no parameter '{name}'. {suggest(name, names)}")
        kind, _, label = name.partition("[")
        return (self.posterior[kind].sel({f"{kind}_label": label[:-1]}) if label else self.posterior[kind]).values

    def original_scale(self, trait: str, genetic: ArrayLike = 0, logvar: ArrayLike = 0) -> pd.DataFrame:
        """The mean and residual variance, in a Box-Cox trait's own units, of the average record of given animals.

        `genetic` and `logvar` are their breeding values for the transformed trait and for its log variance.
        """
        if (typical := self.run["boxcox"].get(trait)) is None:
            raise InputError(f"'{trait}' is not a Box-Cox trait of this fit. {suggest(trait, self.run['boxcox'])}")
        genetic, logvar = (np.ravel(values) for values in np.broadcast_arrays(genetic, logvar))
        variance = typical["residual_variance"] * np.exp(logvar)
        mean, variance = theory.original_scale(typical["boxcox"], typical["median"], genetic, variance)
        return pd.DataFrame({"genetic": genetic, "logvar": logvar, "mean": mean, "variance": variance})

    def to_arviz(self) -> xr.DataTree:
        return xr.DataTree.from_dict({"posterior": self.posterior})

    def save(self, folder: str | os.PathLike[str], overwrite: bool = False) -> None:
        folder = Path(folder).expanduser()
        check_destination(folder, overwrite, self.run["inputs"])
        with staged(folder) as scratch:
            for name, table in self.tables.items():
                write_table(table, scratch / f"{name}.csv")
            self.posterior.to_netcdf(scratch / DRAWS, group="posterior", engine="h5netcdf")
            self.discrepancies.to_netcdf(scratch / DRAWS, mode="a", group="checks", engine="h5netcdf")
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
        table = self.summary()[["median", "q2.5", "q97.5", "mean", "sd", "ess_bulk", "rhat"]].rename_axis(None)
        table.loc[table.index.str.match(r"(nu|alpha|cv)\["), ["mean", "sd"]] = None  # their posteriors have neither
        formats = {"ess_bulk": "{:.0f}".format, "rhat": "{:.3f}".format}
        paragraphs = [table.to_string(float_format="{:.4g}".format, formatters=formats, na_rep="")]
        if len(checks := self.checks()):
            paragraphs.append(checks.rename_axis(None).to_string(float_format="{:.3g}".format))
        return "\n\n".join([*paragraphs, *self.run["warnings"], self.verdict()])


def load(folder: str | os.PathLike[str]) -> Fit:
    """Read a run that `jaxgen fit` or `Fit.save` wrote."""
    folder = Path(folder).expanduser()
    try:
        run = json.loads((folder / RECORD).read_text(encoding="utf-8"))
        if run["format"] != FORMAT:
            raise InputError(f"{folder} has format {run['format']}, and this jaxgen reads {FORMAT}. Upgrade jaxgen.")
        tables = {name: read_table(folder / f"{name}.csv") for name in TABLES}
        posterior, checks = (
            xr.load_dataset(folder / DRAWS, group=g, engine="h5netcdf") for g in ("posterior", "checks")
        )
        return Fit(tables, posterior, checks, run)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{folder} does not hold a whole jaxgen run ({error}). Give the folder that a fit wrote."
        ) from None
