"""A mixture's hidden components. A probit model with ordered cuts chooses each record's, as it would a score."""

from __future__ import annotations

from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxgen.distributions import normal
from jaxgen.families.state import OtherPredictors, Shape
from jaxgen.linalg import blocks
from jaxgen.linalg.arrays import Data
from jaxgen.spec.trait import MEMBERSHIP


class MixtureComponents(eqx.Module):
    """`columns` are the fixed terms of the membership. The `precision` of normal priors goes by field of the shape.

    Standard normal cuts make the proportions uniform.
    """

    columns: Float[Data, "column row"]
    precision: dict[str, Float[Data, "..."]]

    def tendency(self, shape: Shape, other_predictors: OtherPredictors) -> Float[Array, " row"]:
        """The mean of each record's liability, or of all alike."""
        fixed = (
            blocks.combination(shape.membership, self.columns) if len(self.columns) else jnp.zeros_like(shape.cuts[:1])
        )
        return fixed + other_predictors.get(MEMBERSHIP, 0)

    def log_shares(self, shape: Shape, other_predictors: OtherPredictors) -> Float[Array, "component row"]:
        edges = self.edges(shape)[:, None] - self.tendency(shape, other_predictors)
        return normal.log_mass(edges[:-1], edges[1:])

    def edges(self, shape: Shape) -> Float[Array, " edge"]:
        return jnp.pad(shape.cuts, 1, constant_values=(-normal.FAR, normal.FAR))

    def offsets(self, shape: Shape, other_predictors: OtherPredictors) -> list[Array]:
        """What each component adds to a record's mean."""
        return [shift + other_predictors.get(str(k + 1), 0) for k, shift in enumerate(jnp.pad(shape.shifts, (1, 0)))]

    def log_ratios(self, shape: Shape) -> list[Array]:
        """What it adds to the log variance."""
        return list(jnp.pad(shape.log_ratios, (1, len(shape.shifts) - len(shape.log_ratios))))

    def log_prior(self, shape: Shape) -> Float[Array, ""]:
        held = shape._replace(shifts=jnp.diff(shape.shifts, prepend=0))
        return (
            -0.5 * jnp.stack([(own * getattr(held, field) ** 2).sum() for field, own in self.precision.items()]).sum()
        )


def chosen(component: Float[Data, " row"], values: Sequence[Array] | Array) -> Float[Array, " row"]:
    """Each record's own of the components' values."""
    first, *rest = values
    for k, value in enumerate(rest, 1):
        first = jnp.where(component == k, value, first)
    return first


def log_add(first: Array, second: Array) -> Array:
    """`jnp.logaddexp` without its care for infinities and its `log1p`, which do not vectorise."""
    return jnp.maximum(first, second) + jnp.log(1 + jnp.exp(jnp.minimum(first, second) - jnp.maximum(first, second)))
