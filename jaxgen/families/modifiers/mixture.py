"""A mixture's hidden components."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxgen.families.modifiers.membership import Membership
from jaxgen.linalg.arrays import Data
from jaxgen.parameters.values import ParameterValues
from jaxgen.spec.trait import MEMBERSHIP


class MixtureComponents(Membership):
    """Each class is a component, with a mean and perhaps a variance of its own."""

    part = MEMBERSHIP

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


def membership_probabilities(log_joint: list[Float[Array, " row"]]) -> Float[Array, "component row"]:
    """The probability of each component but the first, from the log joint density of a record and each component."""
    return jnp.exp(jnp.stack(log_joint[1:]) - reduce(log_add, log_joint))
