"""Fixed effects on a predictor other than the mean: a trait's log residual variance, or a mixture's membership."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxgen.errors import listing
from jaxgen.parameters.interface import ParameterSet


class SubmodelColumns(NamedTuple):
    """What the parameters need to know of the predictor's orthogonal columns.

    `contrasts` gives each effect that users read as weights on the columns' coefficients. Those have normal priors of
    this `precision`, which gives a typical effect the `prior_sd`.
    """

    contrasts: dict[str, np.ndarray]
    precision: np.ndarray
    prior_sd: float


class SubmodelEffects(ParameterSet):
    """The coefficients of such columns. `predictor` names what they act on, for the description."""

    predictor: str

    def __init__(self, trait: str, columns: SubmodelColumns) -> None:
        self.trait = trait
        self.columns = columns
        self.initial = np.zeros(len(columns.precision))

    def describe(self) -> Iterator[str]:
        contrasts, _, prior_sd = self.columns
        if contrasts:
            yield f"{self.trait}: effects on {self.predictor} of {listing(list(contrasts))}, with prior SD {prior_sd:g}"

    def stiffness(self) -> np.ndarray:
        return self.columns.precision

    def draw_prior(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.standard_normal((count, len(self.initial))) / np.sqrt(self.columns.precision)
