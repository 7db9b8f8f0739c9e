"""The effects of one covariance matrix as users read them: in their units, summed over breeds, and from the base."""

from functools import reduce
from operator import add
from typing import NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float

from jaxgen.linalg import blocks
from jaxgen.linalg.arrays import Data, LinearMap
from jaxgen.model.position import Position
from jaxgen.relationships.completion import Completion, NormalSource


class CommonLevel(eqx.Module):
    """The level that all of a term's unknown-parent groups have in common. The fixed effects hide it from the records.

    It is a weighted sum of the groups, which are the last levels. Each animal has its `share` of it: all, or with
    several breeds as much as it has of this one.
    """

    weights: Float[Data, " group"]
    share: Float[Data, " level"]

    def __call__(self, values: Float[Data, "reported level"]) -> Float[Data, "reported level"]:
        """The part of each effect that is due to the common level."""
        group_effects = values[:, -len(self.weights) :]
        common_level = (group_effects * self.weights).sum(axis=1, keepdims=True)
        return common_level * self.share


class Published(NamedTuple):
    """Effects as they are published.

    `values` are deviations from `base`, the mean of the base animals, if there is one. `comparable` are the effects
    without the groups' common level and with no base taken off, so their variance is the prediction error variance.
    It is None where `values` serve for that.
    """

    values: Float[Data, "reported level"]
    base: Float[Data, " reported"] | None
    comparable: Float[Data, "reported level"] | None


class TermReport(eqx.Module):
    """How to report one term's effects, or the sum of those of each breed and pair of breeds.

    The dicts go by the terms' indices. `combinations` gives the reported components, in the user's units, from a
    term's components. `base` averages the animals whose mean is published as 0, and `cohorts` those of each birth year.
    """

    completions: dict[int, Completion | None]
    common_levels: dict[int, CommonLevel]
    combinations: Float[Data, "reported component"]
    base: Float[Data, " level"] | None = None
    cohorts: LinearMap | None = None

    @property
    def has_origin(self) -> bool:
        """Whether published values differ from those whose errors count against reliability."""
        return self.base is not None or bool(self.common_levels)

    def effects_by_term(self, normal: NormalSource, position: Position) -> dict[int, Float[Array, "reported level"]]:
        """Each term's effects in the user's units. Levels that the chain does not hold are drawn given the others."""
        effects = {}
        for term_index, completion in self.completions.items():
            standardised, root = position.random[term_index]
            reported_root = blocks.product(self.combinations, root)
            if completion is not None:
                standardised = completion(normal, standardised)
            effects[term_index] = blocks.times(reported_root, standardised)
        return effects

    def published(self, effects_by_term: dict[int, Float[Data, "reported level"]]) -> Published:
        """The sum of the terms' effects, measured from the base. They may be JAX's or NumPy's arrays."""
        values = reduce(add, effects_by_term.values())
        if not self.has_origin:
            return Published(values, None, None)

        due_to_groups = sum(level(effects_by_term[term_index]) for term_index, level in self.common_levels.items())
        comparable = values - due_to_groups
        if self.base is None:
            return Published(values, None, comparable)

        if isinstance(values, np.ndarray):
            base_mean = values @ self.base
        else:
            base_mean = blocks.inner(values, self.base[None])[:, 0]
        return Published(values - base_mean[:, None], base_mean, comparable)
