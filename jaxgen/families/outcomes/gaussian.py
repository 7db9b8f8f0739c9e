"""Records that are the Gaussian values themselves, unless a Box-Cox scale or censoring comes between."""

from collections.abc import Collection, Mapping
from typing import Self

import numpy as np
from scipy import special

from jaxgen.distributions.normal import FAR
from jaxgen.families.interface import Outcome
from jaxgen.families.observation import Intervals
from jaxgen.io.tables.table import Column
from jaxgen.spec.trait import Trait

LEFT, RIGHT = -1, 1


class Gaussian(Outcome):
    kind = "exact"

    @classmethod
    def read(cls, trait: Trait, column: Column) -> tuple[Self, np.ndarray]:
        values = np.nan_to_num(column.numbers())
        if trait.is_transformed:
            column.refuse(column.label_values <= 0, "is not positive, and 'boxcox' needs that. Add a constant to all.")
        return cls(trait), values

    @classmethod
    def stand_ins(cls, trait: Trait, rows: int, parameters: Collection[str], rng: np.random.Generator) -> np.ndarray:
        return np.exp(rng.normal(2, 0.2, rows))

    def recorded(self, latent: np.ndarray, truth: Mapping[str, float], rng: np.random.Generator) -> np.ndarray:
        if not self.trait.is_transformed:
            return latent
        values = special.inv_boxcox(latent, truth[f"boxcox[{self.trait.name}]"])
        return np.where(np.isfinite(values) & (values > 0), values, np.nan)


def read_censoring(column: Column) -> np.ndarray:
    """LEFT where the true value is at most the record, RIGHT where it is at least that, and otherwise 0."""
    censoring = np.array([{"left": LEFT, "right": RIGHT}.get(label.casefold(), 0) for label in column.labels], int)
    column.refuse(censoring == 0, "is neither 'left' nor 'right'. Leave it empty for a record that is not censored.")
    return np.append(censoring, 0)[column.codes]


def censored(response: np.ndarray, censoring: np.ndarray) -> Intervals:
    lower, upper = np.where(censoring == LEFT, -FAR, response), np.where(censoring == LEFT, response, FAR)
    return Intervals(lower, upper, exact=censoring == 0)
