"""Priors on single parameters. Each gives its log density on a device, and its quantiles on the host."""

from __future__ import annotations

import abc

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import special

from jaxgen.linalg.arrays import Data
from jaxgen.spec.priors import ParameterPriorSpec

Limits = tuple[float, float]
"""A parameter lies strictly between these."""

UNLIMITED = (-np.inf, np.inf)
POSITIVE = (0, np.inf)


class ScalarPrior(eqx.Module):
    """A distribution in the units in which users state it."""

    @abc.abstractmethod
    def log_density(self, value: Float[Array, ""]) -> Float[Array, ""]:
        """Up to a constant."""

    @abc.abstractmethod
    def _share_below(self, values: np.ndarray) -> np.ndarray: ...

    @abc.abstractmethod
    def _quantile(self, shares: np.ndarray) -> np.ndarray: ...

    def quantiles(self, limits: Limits, shares: np.ndarray) -> np.ndarray:
        """The quantiles of the prior when it is cut off at the limits, or NaN if it has no weight between them."""
        with np.errstate(divide="ignore"):
            lowest, highest = self._share_below(np.array(limits, float))
        if highest <= lowest:
            return np.nan * shares
        return self._quantile(lowest + (highest - lowest) * shares)


class Normal(ScalarPrior):
    mean: Data = eqx.field(converter=np.float64)
    sd: Data = eqx.field(converter=np.float64)

    def log_density(self, value: Array) -> Array:
        return -0.5 * ((value - self.mean) / self.sd) ** 2

    def _share_below(self, values: np.ndarray) -> np.ndarray:
        return special.ndtr((values - self.mean) / self.sd)

    def _quantile(self, shares: np.ndarray) -> np.ndarray:
        return self.mean + self.sd * special.ndtri(shares)


class LogNormal(Normal):
    """The mean and SD are those of the parameter's logarithm."""

    def log_density(self, value: Array) -> Array:
        return super().log_density(jnp.log(value)) - jnp.log(value)

    def _share_below(self, values: np.ndarray) -> np.ndarray:
        return super()._share_below(np.log(values.clip(0)))

    def _quantile(self, shares: np.ndarray) -> np.ndarray:
        return np.exp(super()._quantile(shares))


class Gamma(ScalarPrior):
    shape: Data = eqx.field(converter=np.float64)
    rate: Data = eqx.field(converter=np.float64)

    def log_density(self, value: Array) -> Array:
        return (self.shape - 1) * jnp.log(value) - self.rate * value

    def _share_below(self, values: np.ndarray) -> np.ndarray:
        return special.gammainc(self.shape, self.rate * values.clip(0))

    def _quantile(self, shares: np.ndarray) -> np.ndarray:
        return special.gammaincinv(self.shape, shares) / self.rate


class InverseGamma(ScalarPrior):
    shape: Data = eqx.field(converter=np.float64)
    scale: Data = eqx.field(converter=np.float64)

    def log_density(self, value: Array) -> Array:
        return -(self.shape + 1) * jnp.log(value) - self.scale / value

    def _share_below(self, values: np.ndarray) -> np.ndarray:
        return special.gammaincc(self.shape, self.scale / values.clip(0))

    def _quantile(self, shares: np.ndarray) -> np.ndarray:
        return self.scale / special.gammainccinv(self.shape, shares)


class Uniform(ScalarPrior):
    lower: Data = eqx.field(converter=np.float64)
    upper: Data = eqx.field(converter=np.float64)

    def log_density(self, value: Array) -> Array:
        return jnp.where((self.lower <= value) & (value <= self.upper), jnp.zeros_like(value), -jnp.inf)

    def _share_below(self, values: np.ndarray) -> np.ndarray:
        return np.clip((values - self.lower) / (self.upper - self.lower), 0, 1)

    def _quantile(self, shares: np.ndarray) -> np.ndarray:
        return self.lower + (self.upper - self.lower) * shares


class Beta(ScalarPrior):
    a: Data = eqx.field(converter=np.float64)
    b: Data = eqx.field(converter=np.float64)

    def log_density(self, value: Array) -> Array:
        return (self.a - 1) * jnp.log(value) + (self.b - 1) * jnp.log(1 - value)

    def _share_below(self, values: np.ndarray) -> np.ndarray:
        return special.betainc(self.a, self.b, values.clip(0, 1))

    def _quantile(self, shares: np.ndarray) -> np.ndarray:
        return special.betaincinv(self.a, self.b, shares)


class HalfTOfRoot(ScalarPrior):
    """The prior of a variance whose square root is half-t. The variance over `scale`² then follows F(1, `df`)."""

    scale: Data = eqx.field(converter=np.float64)
    df: Data = eqx.field(converter=np.float64)

    def log_density(self, value: Array) -> Array:
        return -0.5 * ((self.df + 1) * jnp.log(1 + value / self.scale**2 / self.df) + jnp.log(value))

    def _share_below(self, values: np.ndarray) -> np.ndarray:
        return np.where(np.isposinf(values), 1, special.fdtr(1, self.df, values.clip(0) / self.scale**2))

    def _quantile(self, shares: np.ndarray) -> np.ndarray:
        return self.scale**2 * special.fdtri(1, self.df, shares)


class InverseSquare(ScalarPrior):
    """p(x) = (1 + x)⁻² for positive x. It is the default of ν and α."""

    def log_density(self, value: Array) -> Array:
        return -2 * jnp.log(1 + value)

    def _share_below(self, values: np.ndarray) -> np.ndarray:
        return 1 - 1 / (1 + values.clip(0))

    def _quantile(self, shares: np.ndarray) -> np.ndarray:
        return 1 / (1 - shares) - 1


_BY_KEY: dict[str, type[ScalarPrior]] = {
    "normal": Normal,
    "lognormal": LogNormal,
    "gamma": Gamma,
    "inverse_gamma": InverseGamma,
    "uniform": Uniform,
    "beta": Beta,
    "half_t": HalfTOfRoot,
}


def prior_from(spec: ParameterPriorSpec) -> ScalarPrior:
    """The distribution that an entry of `[prior]` names."""
    key, numbers = spec.chosen
    return _BY_KEY[key](**numbers)


class PriorInUnits(eqx.Module):
    """A prior as the sampler reads it. `unit` is the prior's measure of 1 in the sampler."""

    prior: ScalarPrior
    unit: Float[Data, ""]

    def log_density(self, value: Float[Array, ""]) -> Float[Array, ""]:
        return self.prior.log_density(value * self.unit)
