"""Priors on single parameters, in the user's units. Densities lack their constants."""

from __future__ import annotations

from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxgen.linalg.arrays import Data

DEFAULT_SHAPE = "shape"  # (1 + x)⁻², the default of ν and α

_LOG_DENSITIES: dict[str, Callable[[Array, Array, Array], Array]] = {
    "normal": lambda x, mean, sd: -0.5 * ((x - mean) / sd) ** 2,
    "lognormal": lambda x, mean, sd: -0.5 * ((jnp.log(x) - mean) / sd) ** 2 - jnp.log(x),
    "gamma": lambda x, shape, rate: (shape - 1) * jnp.log(x) - rate * x,
    "inverse_gamma": lambda x, shape, scale: -(shape + 1) * jnp.log(x) - scale / x,
    "uniform": lambda x, lower, upper: jnp.where((lower <= x) & (x <= upper), jnp.zeros_like(x), -jnp.inf),
    "beta": lambda x, a, b: (a - 1) * jnp.log(x) + (b - 1) * jnp.log(1 - x),
    "half_t": lambda x, scale, df: -0.5 * ((df + 1) * jnp.log(1 + x / scale**2 / df) + jnp.log(x)),
    DEFAULT_SHAPE: lambda x, _, __: -2 * jnp.log(1 + x),
}


class ScalarPrior(eqx.Module):
    """`unit` is the user's measure of 1 in the sampler."""

    kind: str = eqx.field(static=True)
    numbers: Float[Data, "2"]
    unit: Float[Data, ""]

    def log_density(self, value: Float[Array, ""]) -> Float[Array, ""]:
        return _LOG_DENSITIES[self.kind](value * self.unit, self.numbers[0], self.numbers[1])
