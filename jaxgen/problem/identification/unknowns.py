"""The kinds of unknown that can move the covariance of the records, and so be mistaken for one another."""

from dataclasses import dataclass, field

import numpy as np

from jaxgen.design.covariances.components import Component
from jaxgen.design.random import LabelledTerm


@dataclass(frozen=True)
class CovarianceEntry:
    """A variance, covariance or λ of two components.

    `derivatives` are those of the covariance matrices with respect to it, by each matrix's index. Only a λ that several
    matrices share has more than one.
    """

    name: str
    first: Component
    second: Component
    derivatives: dict[int, np.ndarray] = field(default_factory=dict)

    @property
    def matrix_index(self) -> int:
        return next(iter(self.derivatives))

    @property
    def is_variance(self) -> bool:
        return self.first is self.second

    def level_by_row(self, terms: list[LabelledTerm]) -> np.ndarray:
        """The level through which the first component enters each row, or −1. It must be that of a random term."""
        term = terms[self.matrix_index]
        return term.by_row(term.matrix.components.index(self.first))


@dataclass(frozen=True)
class VarianceRatio:
    """A fixed effect on a trait's log residual variance. `weights` are on the columns of its `variance`."""

    name: str
    trait: int
    weights: np.ndarray


@dataclass(frozen=True)
class ScalingAlpha:
    """The α of a scaling() term, which says how little the residual variances of its levels differ."""

    name: str


@dataclass(frozen=True)
class Rescaling:
    """A change in the scale of a liability that its categories cannot show. It `is_uniform` if all records share it."""

    trait: int
    part: str
    is_uniform: bool


VarianceParameter = CovarianceEntry | VarianceRatio | ScalingAlpha
Unknown = VarianceParameter | Rescaling
