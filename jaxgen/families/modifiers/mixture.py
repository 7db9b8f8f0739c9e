"""A mixture's hidden components. A probit model with ordered cuts chooses each record's, as it would a score."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxgen.distributions import normal
from jaxgen.linalg import blocks
from jaxgen.linalg.arrays import Data, take
from jaxgen.parameters.values import ParameterValues
from jaxgen.spec.trait import MEMBERSHIP


class MixtureComponents(eqx.Module):
    """`columns` are the fixed terms of the liability that decides a record's membership.

    Methods take the trait's parameters, and the random part of its other predictors by name.
    """

    columns: Float[Data, "column row"]

    def on(self, rows: Int[Data, " some"]) -> Self:
        return replace(self, columns=take(self.columns, rows))

    def mean_liability(self, values: ParameterValues, predictors: dict[str, Array]) -> Float[Array, " row"]:
        """Of each record, or one number for all if membership has no terms."""
        if len(self.columns):
            fixed = blocks.combination(values.membership, self.columns)
        else:
            fixed = jnp.zeros_like(values.cuts[:1])
        return fixed + predictors.get(MEMBERSHIP, 0)

    def log_shares(self, values: ParameterValues, predictors: dict[str, Array]) -> Float[Array, "component row"]:
        """Each record's log probability of each component, before its value is seen."""
        edges = self.edges(values)[:, None] - self.mean_liability(values, predictors)
        return normal.log_mass(edges[:-1], edges[1:])

    def edges(self, values: ParameterValues) -> Float[Array, " edge"]:
        """The cuts, between −∞ and ∞."""
        return jnp.pad(values.cuts, 1, constant_values=(-normal.FAR, normal.FAR))

    def offsets(self, values: ParameterValues, predictors: dict[str, Array]) -> list[Array]:
        """What each component adds to a record's mean."""
        shifts = jnp.pad(values.shifts, (1, 0))
        return [shift + predictors.get(str(number), 0) for number, shift in enumerate(shifts, 1)]

    def log_ratios(self, values: ParameterValues) -> list[Array]:
        """What each component adds to a record's log variance."""
        without_ratios = len(values.shifts) - len(values.log_ratios)
        return list(jnp.pad(values.log_ratios, (1, without_ratios)))


def chosen(component: Float[Data, " row"], values: Sequence[Array] | Array) -> Float[Array, " row"]:
    """For each record, the value of the component that it is in."""
    picked, *later = values
    for number, value in enumerate(later, 1):
        picked = jnp.where(component == number, value, picked)
    return picked


def log_add(first: Array, second: Array) -> Array:
    """`jnp.logaddexp` without its care for infinities and its `log1p`, which jax 0.10.2 does not vectorise on a CPU."""
    return jnp.maximum(first, second) + jnp.log(1 + jnp.exp(jnp.minimum(first, second) - jnp.maximum(first, second)))
