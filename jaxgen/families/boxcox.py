"""Box and Cox's transformation at an unknown λ, as its difference from that at a first estimate λ₀."""

from __future__ import annotations

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxgen.linalg.arrays import Data


class BoxCox(eqx.Module):
    """Records are g (exp(λ x) − 1) / λ, where x = log(y / g) and g is their geometric mean, here in `size` units."""

    logs: Float[Data, " row"]
    reference: Float[Data, " row"]  # (exp(λ₀ x) − 1) / λ₀
    first_estimate: Float[Data, ""]
    size: Float[Data, ""]

    def displacement(self, power: Float[Array, ""]) -> Float[Array, " row"]:
        t = power * self.logs
        near_zero = jnp.abs(t) < 0.1  # where the series keeps more digits, in the value and in its slope
        series = 1 + t / 2 * (1 + t / 3 * (1 + t / 4 * (1 + t / 5 * (1 + t / 6))))
        growth = jnp.where(near_zero, series, (jnp.exp(t) - 1) / jnp.where(near_zero, 1, t))
        return self.size * (self.logs * growth - self.reference)

    def log_jacobian(self, power: Float[Array, ""]) -> Float[Array, " row"]:
        return (power - self.first_estimate) * self.logs
