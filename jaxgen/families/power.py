"""A trait's Box-Cox scale: at a given λ, or at a first estimate that the sampler then moves from."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from jaxgen.spec.trait import MAX_POWER

_ENOUGH_RECORDS = 20_000  # for a first estimate


@dataclass(frozen=True)
class BoxCoxScale:
    """Records are held as (y^λ − g^λ) / λ, where g is their geometric mean."""

    geometric_mean: float
    value: float
    is_estimated: bool

    @classmethod
    def of(cls, records: np.ndarray, boxcox: bool | float) -> Self:
        """The first estimate makes the records as normal as they can be, without regard to any effects."""
        logs = np.log(records)
        if boxcox is not True:
            return cls(np.exp(logs.mean()), float(boxcox), False)
        some, grid = logs[:: 1 + len(logs) // _ENOUGH_RECORDS], np.linspace(0.1 - MAX_POWER, MAX_POWER - 0.1, 59)
        with np.errstate(all="ignore"):
            spreads = np.std(special.boxcox(np.exp(some - some.mean()), grid[:, None]), axis=1)
        return cls(np.exp(logs.mean()), float(grid[np.nanargmin(spreads)]), True)

    @property
    def stretch(self) -> float:
        """The transformation's slope at g. Priors are set on the scale where it is 1."""
        return self.geometric_mean ** (self.value - 1)

    def logs(self, records: np.ndarray) -> np.ndarray:
        return np.log(np.where(records > 0, records / self.geometric_mean, 1))

    def held(self, records: np.ndarray) -> np.ndarray:
        return self.geometric_mean**self.value * special.boxcox(np.exp(self.logs(records)), self.value)

    def factor(self, power: np.ndarray | float) -> np.ndarray | float:
        """What carries an effect from the held scale to that of (y^λ − 1) / λ at another λ."""
        return self.geometric_mean ** (power - self.value)
