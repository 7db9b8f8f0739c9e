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

LEFT = -1  # the true value is at most the record
UNCENSORED = 0
RIGHT = 1  # the true value is at least the record
_CENSORING_BY_LABEL = {"left": LEFT, "right": RIGHT}


class Gaussian(Outcome):
    """A continuous trait. It has no latent values, so it needs no `Observation` unless it is `censored`."""

    kind = "exact"

    @classmethod
    def read(cls, trait: Trait, column: Column) -> tuple[Self, np.ndarray]:
        values = np.nan_to_num(column.numbers())
        if trait.is_transformed:
            column.refuse(column.label_values <= 0, "is not positive, and 'boxcox' needs that. Add a constant to all.")
        return cls(trait), values

    @classmethod
    def stand_ins(cls, trait: Trait, rows: int, parameters: Collection[str], rng: np.random.Generator) -> np.ndarray:
        """Positive numbers, which suit a Box-Cox scale too."""
        return np.exp(rng.normal(2, 0.2, rows))

    def recorded(self, latent: np.ndarray, truth: Mapping[str, float], rng: np.random.Generator) -> np.ndarray:
        """A value beyond the range of a Box-Cox transformation gives no record."""
        if not self.trait.is_transformed:
            return latent
        values = special.inv_boxcox(latent, truth[f"boxcox[{self.trait.name}]"])
        return np.where(np.isfinite(values) & (values > 0), values, np.nan)


def read_censoring(column: Column) -> np.ndarray:
    """LEFT, RIGHT or UNCENSORED for each row, from a column that holds 'left', 'right' or nothing."""
    by_label = np.array([_CENSORING_BY_LABEL.get(label.casefold(), UNCENSORED) for label in column.labels], int)
    column.refuse(
        by_label == UNCENSORED, "is neither 'left' nor 'right'. Leave it empty for a record that is not censored."
    )
    return np.append(by_label, UNCENSORED)[column.codes]  # an empty row has code −1, which reads the last entry


def censored(response: np.ndarray, censoring: np.ndarray) -> Intervals:
    """The interval in which each censored record's true value lies. The other records are marked as exact."""
    lower = np.where(censoring == LEFT, -FAR, response)
    upper = np.where(censoring == LEFT, response, FAR)
    return Intervals(lower, upper, exact=censoring == UNCENSORED)
