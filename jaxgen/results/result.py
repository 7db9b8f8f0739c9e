"""What a fit and a solved run have in common."""

import abc
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxgen import theory
from jaxgen.errors import InputError, suggest
from jaxgen.results.files import write_table
from jaxgen.results.folder import RECORD, check_destination, staged

FORMAT = 1


@dataclass(frozen=True, repr=False)
class Result(abc.ABC):
    """`run` is the content of run.json."""

    tables: dict[str, pd.DataFrame]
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

    @abc.abstractmethod
    def estimates(self) -> dict[str, float]:
        """One value of each parameter."""

    @abc.abstractmethod
    def verdict(self) -> str: ...

    def save(self, folder: str | os.PathLike[str], overwrite: bool = False) -> None:
        folder = Path(folder).expanduser()
        check_destination(folder, overwrite, self.run["inputs"])
        with staged(folder) as scratch:
            self._write(scratch)

    def _write(self, folder: Path) -> None:
        for name, table in self.tables.items():
            write_table(table, folder / f"{name}.csv")
        (folder / RECORD).write_text(json.dumps(self.run, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
