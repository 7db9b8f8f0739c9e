"""The random terms of the linear predictors. `grouping.py` defines the words cell, link and feature."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxgen.linalg import blocks
from jaxgen.linalg.arrays import Data, sum_rows
from jaxgen.model.covariances.priors import CovariancePrior, log_root_density
from jaxgen.model.grouping import Grouping
from jaxgen.model.precision import Precision
from jaxgen.parameters.density import ParameterDensity
from jaxgen.parameters.values import ParameterValues

_NO_FEATURE = -1

Dependents = Callable[[Array], Array]
"""The log prior of other unknowns that depend on a covariance matrix, as a function of that matrix's root."""


class Effects(NamedTuple):
    """A random term's effects u = Lz, held as the `standardised` z ~ N(0, A ⊗ I) and the lower `root` L of G = LL′."""

    standardised: Float[Data, "component level"]
    root: Float[Data, "component component"]

    @property
    def values(self) -> Float[Array, "component level"]:
        """The effects u themselves."""
        return blocks.times(self.root, self.standardised)


class RandomTerm(eqx.Module):
    """All the effects that share a relationship matrix A and a covariance matrix G, so that u ~ N(0, A ⊗ G).

    Through link k, cell c reaches level `levels[k][c]`: the calf through one link, say, and its dam through another.
    Component j of G adds to feature `features[j]` through link `links[j]`.

    `precision` is A⁻¹, and `parameters` holds the priors of any parameters of A that are estimated. Without a `prior`,
    G is known. A move that changes G first fills in the `dependents`.
    """

    grouping: Grouping
    levels: tuple[Int[Data, " cell"], ...]
    links: tuple[int, ...] = eqx.field(static=True)
    features: tuple[int, ...] = eqx.field(static=True)
    precision: Precision
    prior: CovariancePrior | None
    parameters: ParameterDensity | None = None
    dependents: tuple[Dependents, ...] = ()

    @property
    def predictors(self) -> list[int]:
        """The linear predictor that each component adds to."""
        return [self.grouping.predictors[feature] for feature in self.features]

    def at(self, values: ParameterValues | None) -> Self:
        """The term with A⁻¹ at these values of the relationship's parameters, if any are estimated."""
        return self if values is None else self.with_precision(self.precision.at(values))

    def with_precision(self, precision: Precision) -> Self:
        return replace(self, precision=precision)

    def linked(self, standardised: Float[Array, "component level"]) -> list[Float[Array, "component cell"]]:
        """For each link, the z of the level that each cell reaches through it."""
        return [self.grouping.read(standardised, level_of_cell) for level_of_cell in self.levels]

    def loadings(self, root: Float[Array, "component component"]) -> list[Float[Array, "feature component"]]:
        """For each link, the matrix that turns a level's z into what the level adds to a cell's features."""
        feature_count = len(self.grouping.predictors)
        return [sum_rows(root, self._features_through(link), feature_count) for link in range(len(self.levels))]

    def _features_through(self, link: int) -> tuple[int, ...]:
        """The feature that each component adds to through this link, if any."""
        pairs = zip(self.links, self.features, strict=True)
        return tuple(feature if component_link == link else _NO_FEATURE for component_link, feature in pairs)

    def cell_values(self, effects: Effects) -> Float[Array, "feature cell"]:
        """Each cell's features, summed over the links: the calf's direct effect plus its dam's maternal one, say."""
        pairs = zip(self.loadings(effects.root), self.linked(effects.standardised), strict=True)
        by_link = [blocks.times(loading, z) for loading, z in pairs]
        return sum(by_link[1:], by_link[0])

    def fitted(self, effects: Effects, predictors: int) -> Float[Array, "predictor row"]:
        """Zu, in a model with so many `predictors`."""
        return self.grouping.to_rows(self.cell_values(effects), predictors)

    def restricted(self, components: list[int]) -> Self:
        """The term with only the features of these components. The other components then add to no feature."""
        kept_features = sorted({self.features[component] for component in components})
        grouping = self.grouping.with_features(kept_features)
        features = [_NO_FEATURE] * len(self.features)
        for component in components:
            features[component] = kept_features.index(self.features[component])
        return replace(self, grouping=grouping, features=tuple(features))

    def log_dependents(self, root: Float[Array, "component component"]) -> Float[Array, ""] | int:
        """The log prior of the other unknowns that depend on G, at this root of it."""
        return sum(log_prior(root) for log_prior in self.dependents)

    def log_flat_volume(self, root: Float[Array, "component component"]) -> Float[Array, ""] | int:
        """log |L| for each level with a flat prior. That prior is flat in u = Lz, so this is its log density in z."""
        count = self.precision.flat_count
        return count * jnp.log(jnp.abs(blocks.diagonal(root))).sum() if count else 0

    def log_density_of_levels(self, z: Float[Array, "component level"], values: ParameterValues | None) -> Array:
        """The log density of z ~ N(0, A ⊗ I), together with the log prior of any parameters of A."""
        if self.parameters is None or values is None:
            return self.precision.log_density(z)
        return self.precision.at(values).log_density(z) + self.parameters.log_prior(values)

    def log_prior(self, effects: Effects, values: ParameterValues | None) -> Float[Array, ""]:
        """The log prior of z, of the entries of G's root, and of any parameters of A."""
        log_density = self.log_density_of_levels(effects.standardised, values) + self.log_flat_volume(effects.root)
        return log_density if self.prior is None else log_density + log_root_density(self.prior, effects.root)
