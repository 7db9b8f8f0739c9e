"""Priors of log variance multipliers: those of `scaling` factors, and the reciprocals of records' weights."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxgen.distributions.normal import LOG_PEAK


class LogInverseGamma(NamedTuple):
    """The logarithm of an inverse gamma."""

    shape: Float[Array, ""]
    rate: Float[Array, ""]

    def log_density(self, values: Float[Array, " level"]) -> Float[Array, " level"]:
        """Written about the mode, and with Stirling's series, so that nothing cancels when the shape is large."""
        k, gap = self.shape, values - jnp.log(self.rate / self.shape)
        small, large = jnp.minimum(k, 8), jnp.maximum(k, 8)
        exact = small * jnp.log(small) - small - jax.lax.lgamma(small)
        series = 0.5 * jnp.log(large) + LOG_PEAK - (1 - 1 / (30 * large**2)) / (12 * large)
        return jnp.where(k < 8, exact, series) - k * (jnp.expm1(-gap) + gap)

    @property
    def centre(self) -> Array:
        """Roughly the mean, as `spread` is roughly the standard deviation."""
        return jnp.log(self.rate / (self.shape - 0.4))

    @property
    def spread(self) -> Array:
        return jax.lax.rsqrt(self.shape - 0.4)


class Exponential(NamedTuple):
    rate: Float[Array, ""]

    def log_density(self, values: Float[Array, " level"]) -> Float[Array, " level"]:
        return jnp.where(values >= 0, jnp.log(self.rate) - self.rate * values, -jnp.inf)

    @property
    def centre(self) -> Array:
        return jnp.zeros_like(self.rate)

    @property
    def spread(self) -> Array:
        return 1 / self.rate


MultiplierPrior = LogInverseGamma | Exponential


def scaling_prior(log_excess: Float[Array, ""]) -> LogInverseGamma:
    """δ ~ InvGamma(α, α − 1), which has mean 1, given log(α − 1)."""
    return LogInverseGamma(1 + jnp.exp(log_excess), jnp.exp(log_excess))
