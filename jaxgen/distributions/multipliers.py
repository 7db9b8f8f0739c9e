"""Priors of the logarithms of variance multipliers: the δ of a `scaling` factor's level, or 1/w for a record's weight.

Each prior has a `centre` and a `spread`, by which the sampler standardises the logarithms.
"""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxgen.distributions.normal import LOG_PEAK

_STIRLING_FROM = 8  # the shape from which Stirling's series replaces log Γ
_SHAPE_OFFSET = 0.4  # a log gamma variate has roughly mean log(shape − 0.4) and variance 1 / (shape − 0.4)


class LogInverseGamma(NamedTuple):
    """The distribution of −log w, for w ~ Gamma(shape, rate)."""

    shape: Float[Array, ""]
    rate: Float[Array, ""]

    def log_density(self, values: Float[Array, " level"]) -> Float[Array, " level"]:
        """The log density, written about its mode so that nothing cancels when the shape is large."""
        from_mode = values - jnp.log(self.rate / self.shape)
        return self._log_density_at_mode() - self.shape * (jnp.expm1(-from_mode) + from_mode)

    def _log_density_at_mode(self) -> Array:
        """k log k − k − log Γ(k), for shape k."""
        small = jnp.minimum(self.shape, _STIRLING_FROM)
        large = jnp.maximum(self.shape, _STIRLING_FROM)
        exact = small * jnp.log(small) - small - jax.lax.lgamma(small)
        stirling = 0.5 * jnp.log(large) + LOG_PEAK - (1 - 1 / (30 * large**2)) / (12 * large)
        return jnp.where(self.shape < _STIRLING_FROM, exact, stirling)

    @property
    def centre(self) -> Array:
        """Roughly the mean."""
        return jnp.log(self.rate / (self.shape - _SHAPE_OFFSET))

    @property
    def spread(self) -> Array:
        """Roughly the standard deviation."""
        return jax.lax.rsqrt(self.shape - _SHAPE_OFFSET)


class Exponential(NamedTuple):
    """The exponential distribution, which is that of −log w for the slash's weights."""

    rate: Float[Array, ""]

    def log_density(self, values: Float[Array, " level"]) -> Float[Array, " level"]:
        return jnp.where(values >= 0, jnp.log(self.rate) - self.rate * values, -jnp.inf)

    @property
    def centre(self) -> Array:
        """The lower bound, 0."""
        return jnp.zeros_like(self.rate)

    @property
    def spread(self) -> Array:
        """The standard deviation."""
        return 1 / self.rate


MultiplierPrior = LogInverseGamma | Exponential


def scaling_prior(log_excess: Float[Array, ""]) -> LogInverseGamma:
    """The prior of log δ, where δ ~ InvGamma(α, α − 1) has mean 1. `log_excess` is log(α − 1)."""
    return LogInverseGamma(1 + jnp.exp(log_excess), jnp.exp(log_excess))
