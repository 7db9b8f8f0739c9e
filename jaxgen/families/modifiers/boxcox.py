"""Box and Cox's (1964) transformation of a trait's records, at a given power λ or at an unknown one.

Records are held on the scale of a first estimate λ₀. The sampler adds their difference from the scale of its own λ.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import special

from jaxgen.linalg.arrays import Data, take
from jaxgen.parameters.given import GivenValues
from jaxgen.parameters.interface import Jitter, Parameter, ParameterSet
from jaxgen.parameters.priors import Uniform
from jaxgen.parameters.values import ParameterValues
from jaxgen.spec.trait import MAX_POWER

_ENOUGH_RECORDS = 20_000  # for a first estimate
_TRIED_POWERS = np.linspace(0.1 - MAX_POWER, MAX_POWER - 0.1, 59)
_START_DISTANCE = 0.2  # the furthest that a chain starts from the first estimate


@dataclass(frozen=True)
class BoxCoxScale:
    """The scale (y^λ − g^λ) / λ, where g is the records' geometric mean and λ is `value`."""

    geometric_mean: float
    value: float
    is_estimated: bool

    @classmethod
    def of(cls, records: np.ndarray, boxcox: bool | float) -> Self:
        """A first estimate makes the records as normal as they can be, without regard to any effects."""
        logs = np.log(records)
        geometric_mean = np.exp(logs.mean())
        if boxcox is not True:
            return cls(geometric_mean, float(boxcox), is_estimated=False)
        sample = logs[:: 1 + len(logs) // _ENOUGH_RECORDS]
        with np.errstate(all="ignore"):
            sd_by_power = np.std(special.boxcox(np.exp(sample - sample.mean()), _TRIED_POWERS[:, None]), axis=1)
        return cls(geometric_mean, float(_TRIED_POWERS[np.nanargmin(sd_by_power)]), is_estimated=True)

    @property
    def stretch(self) -> float:
        """The transformation's slope at g. Priors are set on the scale where it is 1."""
        return self.geometric_mean ** (self.value - 1)

    def logs(self, records: np.ndarray) -> np.ndarray:
        """log(y / g), or 0 where there is no record."""
        return np.log(np.where(records > 0, records / self.geometric_mean, 1))

    def held(self, records: np.ndarray) -> np.ndarray:
        return self.geometric_mean**self.value * special.boxcox(np.exp(self.logs(records)), self.value)

    def factor(self, power: np.ndarray | float) -> np.ndarray | float:
        """What carries an effect from the held scale to that of (y^λ − 1) / λ at another λ."""
        return self.geometric_mean ** (power - self.value)

    def power_in(self, values: ParameterValues) -> np.ndarray:
        """The λ of each draw."""
        return values.power[..., 0] if self.is_estimated else np.full(values.power.shape[:-1], self.value)


class BoxCoxPower(ParameterSet):
    """λ. The vector is empty if the trait's `boxcox` gives it."""

    key = "power"

    def __init__(self, trait: str, scale: BoxCoxScale) -> None:
        self._trait = trait
        self._name = f"boxcox[{trait}]"
        self._scale = scale
        self.initial = np.array([scale.value] if scale.is_estimated else [])

    def parameters(self) -> list[Parameter]:
        if not self._scale.is_estimated:
            return []
        limits = -float(MAX_POWER), float(MAX_POWER)
        return [Parameter(self._name, np.ones(1), limits, default_prior=Uniform(*limits))]

    def describe(self) -> Iterator[str]:
        scale = self._scale
        value = f"uniform from -{MAX_POWER} to {MAX_POWER}" if scale.is_estimated else f"= {scale.value:g}"
        yield f"{self._trait}: Box-Cox lambda {value}; priors are for slope 1 at {scale.geometric_mean:.5g}"

    def start(self, jitter: Jitter) -> np.ndarray:
        power = self.initial + _START_DISTANCE * jitter(len(self.initial))
        return np.clip(power, 0.01 - MAX_POWER, MAX_POWER - 0.01)

    def named(self, values: ParameterValues) -> Iterator[tuple[str, np.ndarray]]:
        yield self._name, self._scale.power_in(values)

    def from_named(self, given: GivenValues, earlier: ParameterValues) -> np.ndarray:
        """A maximum of the likelihood may lie beyond the prior's limits."""
        return np.array([given(parameter.name) for parameter in self.parameters()])


class BoxCox(eqx.Module):
    """The records as a function of λ: `size` × (exp(λx) − 1) / λ, where x are the `logs`.

    `reference` is (exp(λ₀x) − 1) / λ₀, at the `first_estimate` λ₀.
    """

    logs: Float[Data, " row"]
    reference: Float[Data, " row"]
    first_estimate: Float[Data, ""]
    size: Float[Data, ""]

    @classmethod
    def of(cls, scale: BoxCoxScale, records: np.ndarray, unit: float) -> Self:
        """`unit` is the held scale's measure of 1 in the sampler."""
        size = scale.geometric_mean**scale.value
        return cls(scale.logs(records), scale.held(records) / size, np.float64(scale.value), np.float64(size / unit))

    def on(self, rows: Int[Data, " some"]) -> Self:
        return replace(self, logs=take(self.logs, rows), reference=take(self.reference, rows))

    def displacement(self, values: ParameterValues) -> Float[Array, " row"]:
        """Each record at the present λ, less the same at λ₀."""
        t = values.power[0] * self.logs
        is_near_zero = jnp.abs(t) < 0.1  # where the series keeps more digits, in the value and in its slope
        series = 1 + t / 2 * (1 + t / 3 * (1 + t / 4 * (1 + t / 5 * (1 + t / 6))))
        growth = jnp.where(is_near_zero, series, (jnp.exp(t) - 1) / jnp.where(is_near_zero, 1, t))
        return self.size * (self.logs * growth - self.reference)

    def log_jacobian(self, values: ParameterValues) -> Float[Array, " row"]:
        return (values.power[0] - self.first_estimate) * self.logs
