"""The levels of a large fixed term, which are kept as codes and never made into dense columns."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from jaxgen.spec.formula import Term


@dataclass(frozen=True)
class LevelSet:
    """A large term's effects for one covariate, named by `slope`, or for none.

    `codes` and `values` cover the rows that have a record of the trait. They give each row's place among the `labels`
    and its covariate, which is 1 without a slope. The covariate was divided by `unit`, its root mean square.
    """

    term: Term
    slope: str
    labels: np.ndarray
    codes: np.ndarray
    values: np.ndarray
    unit: float

    @property
    def matrix(self) -> sparse.csr_array:
        """The incidence matrix, by row and level."""
        row_starts = np.arange(len(self.codes) + 1, dtype=np.int32)
        return sparse.csr_array((self.values, self.codes, row_starts), shape=(len(self.codes), len(self.labels)))

    @property
    def present(self) -> np.ndarray:
        """Which levels have records of the trait."""
        return np.bincount(self.codes, minlength=len(self.labels)) > 0

    def sums(self, values: np.ndarray) -> np.ndarray:
        """The sum of the rows' values in each level."""
        return np.bincount(self.codes, values, len(self.labels))

    def enclosing_levels(self, outer: "LevelSet") -> np.ndarray:
        """For each level, the outer set's level of one of its records."""
        levels = np.zeros(len(self.labels), int)
        levels[self.codes] = outer.codes
        return levels

    def is_nested_in(self, outer: "LevelSet") -> bool:
        return bool((self.enclosing_levels(outer)[self.codes] == outer.codes).all())
