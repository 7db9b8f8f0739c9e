"""The parameters of a trait's `variance`: its fixed effects, and the shape α of each factor's scalings."""

from collections.abc import Iterator

import numpy as np

from jaxgen.families.modifiers.submodel import SubmodelColumns, SubmodelEffects
from jaxgen.parameters.density import NormalEntries
from jaxgen.parameters.interface import Jitter, Parameter, ParameterSet, Restraint
from jaxgen.parameters.links import LogLink
from jaxgen.parameters.priors import POSITIVE, InverseSquare, LogNormal
from jaxgen.parameters.stated import Stated
from jaxgen.parameters.values import ParameterValues

_TYPICAL_EXCESS = 6  # α − 1
_START_FACTOR = 3  # chains start within this factor of it, either way
_EXCESS_PRECISION = 0.4  # about what the default prior adds to that of log(α − 1)


class VarianceRatios(SubmodelEffects):
    """Effects on the log residual variance, which users read as ratios of variances.

    If the model states any ratio, each has a prior to itself, in place of the joint one on the coefficients.
    """

    key = "variance"
    predictor = "log variance"

    def __init__(self, trait: str, columns: SubmodelColumns, stated: Stated) -> None:
        super().__init__(trait, columns)
        self._contrasts = {f"ratio[{trait}.{label}]": weights for label, weights in columns.contrasts.items()}
        self._has_single_priors = stated.mentions(*self._contrasts)

    def parameters(self) -> list[Parameter]:
        return [
            Parameter(name, weights, POSITIVE, LogLink(), self._single_prior(weights), neutral_value=1)
            for name, weights in self._contrasts.items()
        ]

    def _single_prior(self, weights: np.ndarray) -> LogNormal | None:
        """What the joint prior gives one ratio."""
        if not self._has_single_priors:
            return None
        return LogNormal(0.0, np.sqrt((weights**2 / self.columns.precision).sum()))

    def joint_prior(self, restraints: list[Restraint]) -> NormalEntries | None:
        return None if self._has_single_priors else NormalEntries(self.key, self.columns.precision)


class ScalingShapes(ParameterSet):
    """log(α − 1) for each factor whose levels scale the residual variance by δ ~ InvGamma(α, α − 1)."""

    key = "log_excess"

    def __init__(self, trait: str, levels_by_factor: dict[str, int]) -> None:
        self._trait = trait
        self._levels_by_factor = levels_by_factor
        self.initial = np.zeros(len(levels_by_factor))

    def parameters(self) -> list[Parameter]:
        return [
            Parameter(f"alpha[{self._trait}.{factor}]", weights, (1, np.inf), LogLink(floor=1), InverseSquare())
            for factor, weights in zip(self._levels_by_factor, np.eye(len(self.initial)), strict=True)
        ]

    def describe(self) -> Iterator[str]:
        for factor, levels in self._levels_by_factor.items():
            yield f"{self._trait}: {levels:,} inverse-gamma scalings by {factor}, with prior (1 + alpha)^-2"

    def start(self, jitter: Jitter) -> np.ndarray:
        return np.log(_TYPICAL_EXCESS * _START_FACTOR ** jitter(len(self.initial)))

    def stiffness(self) -> np.ndarray:
        return np.full(len(self.initial), _EXCESS_PRECISION)

    def named(self, values: ParameterValues) -> Iterator[tuple[str, np.ndarray]]:
        """Each α, with the coefficient of variation of its scalings. That is infinite for α up to 2."""
        for factor, (name, alpha) in zip(self._levels_by_factor, super().named(values), strict=True):
            yield name, alpha
            yield f"cv[{self._trait}.{factor}]", np.maximum(alpha - 2, 0) ** -0.5
