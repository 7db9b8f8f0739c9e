"""A finished fit."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from jaxgen.errors import InputError, suggest
from jaxgen.results.result import Result
from jaxgen.results.storage.folder import DRAWS

WITHOUT_MEAN = r"(nu|alpha|cv)\["
_DISAGREEING = 1.1  # R-hat


@dataclass(frozen=True, repr=False)
class Fit(Result):
    """What `jaxgen.fit` returns. `discrepancies` holds the draws of the predictive checks, and `priors` quantiles."""

    posterior: xr.Dataset
    discrepancies: xr.Dataset
    priors: xr.Dataset

    def estimates(self) -> dict[str, float]:
        """Posterior means. Medians serve where there is none, and where variances are on many Box-Cox scales."""
        table = self.summary()
        is_rescaled = (table.loc[table.index.str.startswith("boxcox["), "sd"] > 0).any()
        return table["mean"].mask(table.index.str.match(WITHOUT_MEAN) | is_rescaled, table["median"]).to_dict()

    def _write(self, folder: Path) -> None:
        groups = {"posterior": self.posterior, "checks": self.discrepancies, "prior_quantiles": self.priors}
        # HDF5 crashes the process if the disk fills, and needs `flock`. So it writes only to memory.
        (folder / DRAWS).write_bytes(xr.DataTree.from_dict(groups).to_netcdf(engine="h5netcdf"))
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
        if modes := run.get("modes"):
            figures += f" {modes['finding']}"
        return f"Converged after {figures}" if self.converged else f"NOT CONVERGED after {figures}"

    def advice(self) -> list[str]:
        if self.converged:
            return []
        if modes := self.run.get("modes"):
            return [f"Do not rely on these results. {modes['advice']}"]
        worst, mcmc = self.run["mixing"], self.run["model"]["mcmc"]
        limit, cycles = (
            "cycles" if mcmc["cycles"] else "max_cycles",
            self.run["cycles"] * max(2, mcmc["ess"] / worst["ess"]),
        )
        longer = (
            f"Do not rely on these results; raise '{limit}' to {float(f'{cycles:.1g}'):,.0f} or more, and add --resume."
        )
        apart = (
            "The chains still disagree. If a longer run does not cure that, simplify the model or firm up its priors."
        )
        return [longer, *[apart] * (worst["rhat"] > _DISAGREEING)]

    def intervals(self) -> tuple[pd.DataFrame, str]:
        table = self.tables["summary"][
            ["parameter", "median", "q2.5", "q97.5", "mean", "sd", "ess_bulk", "rhat"]
        ].copy()
        table.loc[table["parameter"].str.match(WITHOUT_MEAN), ["mean", "sd"]] = None
        return table.round({"ess_bulk": 0}), "Each lies between q2.5 and q97.5 with a probability of 95%."

    def __repr__(self) -> str:
        table = self.intervals()[0].set_index("parameter").rename_axis(None)
        formats = {"ess_bulk": "{:.0f}".format, "rhat": "{:.3f}".format}
        paragraphs = [table.to_string(float_format="{:.4g}".format, formatters=formats, na_rep="")]
        if len(checks := self.checks()):
            paragraphs.append(checks.rename_axis(None).to_string(float_format="{:.3g}".format))
        return "\n\n".join([*paragraphs, *self.run["warnings"], self.verdict(), *self.advice()])
