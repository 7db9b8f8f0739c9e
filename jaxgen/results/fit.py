"""A finished fit."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from jaxgen.errors import InputError, suggest
from jaxgen.results.folder import DRAWS
from jaxgen.results.result import Result

_WITHOUT_MEAN = r"(nu|alpha|cv)\["


@dataclass(frozen=True, repr=False)
class Fit(Result):
    """What `jaxgen.fit` returns. `discrepancies` holds the draws of the predictive checks."""

    posterior: xr.Dataset
    discrepancies: xr.Dataset

    def estimates(self) -> dict[str, float]:
        """Posterior means. Medians serve where there is none, and where variances are on many Box-Cox scales."""
        table = self.summary()
        is_rescaled = (table.loc[table.index.str.startswith("boxcox["), "sd"] > 0).any()
        return table["mean"].mask(table.index.str.match(_WITHOUT_MEAN) | is_rescaled, table["median"]).to_dict()

    def _write(self, folder: Path) -> None:
        self.posterior.to_netcdf(folder / DRAWS, group="posterior", engine="h5netcdf")
        self.discrepancies.to_netcdf(folder / DRAWS, mode="a", group="checks", engine="h5netcdf")
        super()._write(folder)

    def checks(self) -> pd.DataFrame:
        """Each posterior predictive check, indexed by its name. A p-value near 0 or 1 means a misfit."""
        return self.tables["checks"].set_index("check")

    def draws(self, name: str) -> np.ndarray:
        """A parameter of the summary, by chain and draw."""
        if name not in (names := self.tables["summary"]["parameter"].tolist()):
            raise InputError(f"The fit has no parameter '{name}'. {suggest(name, names)}")
        kind, _, label = name.partition("[")
        return (self.posterior[kind].sel({f"{kind}_label": label[:-1]}) if label else self.posterior[kind]).values

    def to_arviz(self) -> xr.DataTree:
        return xr.DataTree.from_dict({"posterior": self.posterior})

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
        table.loc[table.index.str.match(_WITHOUT_MEAN), ["mean", "sd"]] = None
        formats = {"ess_bulk": "{:.0f}".format, "rhat": "{:.3f}".format}
        paragraphs = [table.to_string(float_format="{:.4g}".format, formatters=formats, na_rep="")]
        if len(checks := self.checks()):
            paragraphs.append(checks.rename_axis(None).to_string(float_format="{:.3g}".format))
        return "\n\n".join([*paragraphs, *self.run["warnings"], self.verdict()])
