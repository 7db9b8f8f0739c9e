"""What a chain needs of declared parameters: their prior, and the coordinates in which they move."""

from __future__ import annotations

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxgen.linalg import blocks
from jaxgen.linalg.arrays import Data
from jaxgen.parameters.links import ParameterLink
from jaxgen.parameters.priors import PriorInUnits
from jaxgen.parameters.values import ParameterValues


class Transform(eqx.Module):
    """How an unbounded step changes a set's vector. A plain transform adds the step to it.

    A set that is measured on a liability `follows_error_width`: it grows whenever that liability's errors widen.
    """

    follows_error_width: bool = eqx.field(static=True, default=False, kw_only=True)

    def moved(self, vector: Float[Array, " entry"], step: Float[Array, " entry"]) -> tuple[Array, Array | int]:
        """The new vector, and the log Jacobian there."""
        return vector + step, 0


class RisingGaps(Transform):
    """Keeps a vector rising from 0, by adding the step to the logarithms of its gaps."""

    def moved(self, vector: Array, step: Array) -> tuple[Array, Array | int]:
        if not len(vector):
            return vector, 0
        gaps = jnp.diff(vector, prepend=0) * jnp.exp(step)
        running_sum = np.tri(len(gaps), dtype=gaps.dtype)
        return blocks.times(running_sum, gaps), jnp.log(gaps).sum()


class SinglePrior(eqx.Module):
    """The prior of one parameter, which is the `link`'s value at a weighted sum of the vector under `key`."""

    key: str = eqx.field(static=True)
    weights: Float[Data, " entry"]
    link: ParameterLink
    prior: PriorInUnits

    def log_density(self, values: ParameterValues) -> Float[Array, ""]:
        held = (self.weights * values[self.key]).sum()
        return self.prior.log_density(self.link.value(held)) + self.link.log_slope(held)


class NormalEntries(eqx.Module):
    """Independent normal priors about 0, on the entries of the vector under `key` or on the gaps between them."""

    key: str = eqx.field(static=True)
    precision: Float[Data, " entry"]
    on_gaps: bool = eqx.field(static=True, default=False)

    def log_density(self, values: ParameterValues) -> Float[Array, ""]:
        entries = jnp.diff(values[self.key], prepend=0) if self.on_gaps else values[self.key]
        return -0.5 * (self.precision * entries**2).sum()


class ParameterDensity(eqx.Module):
    """The transforms and priors of all the sets of one trait, or of one random term."""

    transforms: dict[str, Transform]
    priors: tuple[NormalEntries | SinglePrior, ...]

    def log_prior(self, values: ParameterValues) -> Float[Array, ""] | int:
        """The log density of the vectors as they are held, up to a constant."""
        return sum(prior.log_density(values) for prior in self.priors)

    def moved(self, values: ParameterValues, steps: ParameterValues) -> tuple[ParameterValues, Array | int]:
        """The values after the sets that are in `steps` have taken them, and the log Jacobian."""
        log_jacobian: Array | int = 0
        for key, step in steps.items():
            vector, log_slope = self.transforms[key].moved(values[key], step)
            values = values.replace(**{key: vector})
            log_jacobian += log_slope
        return values, log_jacobian
