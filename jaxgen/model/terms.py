"""The fixed and random terms of the linear predictors. `grouping.py` defines the words cell, link and feature."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxgen.linalg import blocks
from jaxgen.linalg.arrays import Data, gather_rows, sum_by, take
from jaxgen.model.covariances.priors import Prior, log_root_density
from jaxgen.model.grouping import Grouping
from jaxgen.model.precision import ParametricPrecision, Precision
from jaxgen.parameters.density import ParameterDensity
from jaxgen.parameters.values import ParameterValues
from jaxgen.runtime.transfer import Leading

_FEW_COLUMNS = 8  # so few are multiplied out faster than their distinct rows are gathered
_LEAST_ROWS_PER_CELL = 4  # on average, for equal rows to be stored once
_ROW_TOLERANCE = 1e-10  # making columns orthogonal leaves equal rows unequal beyond this
_NO_FEATURE = -1

Dependents = Callable[[Array], Array]
"""The log prior of other unknowns that depend on a covariance matrix, as a function of that matrix's root."""


class ColumnBlock(eqx.Module):
    """The dense columns X of one trait's small fixed terms.

    Where rows repeat, `values` holds each distinct one once, and `cell` says which of those each row equals.
    """

    values: Float[Data, "column cell"]
    cell: Int[Data, " row"]

    @classmethod
    def of(cls, columns: Float[np.ndarray, "column row"]) -> Self:
        """Store the columns, with equal rows joined where that saves work."""
        row_count = columns.shape[1]
        if len(columns) > _FEW_COLUMNS:
            # Equal rows have equal sums under random weights, and others almost surely do not.
            weighted_sums = np.random.default_rng(0).uniform(1, 2, len(columns)) @ columns
            _, first_row, cell = np.unique(np.round(weighted_sums, 9), return_index=True, return_inverse=True)
            repeats_enough = _LEAST_ROWS_PER_CELL * len(first_row) < row_count
            if repeats_enough and np.abs(columns[:, first_row[cell]] - columns).max() < _ROW_TOLERANCE:
                return cls(columns[:, first_row], cell)
        return cls(columns, np.arange(row_count))

    def __len__(self) -> int:
        return len(self.values)

    def on(self, rows: Int[Data, " some"]) -> Self:
        """The same columns in these rows only."""
        if isinstance(self.cell, Leading):
            values = take(self.values, rows)
            return type(self)(values, Leading(values.shape[1]))
        return type(self)(self.values, take(self.cell, rows))

    def fitted(self, coefficients: Float[Array, " column"]) -> Float[Array, " row"]:
        """Xb, for coefficients b."""
        return take(blocks.combination(coefficients, self.values), self.cell)

    def collect(self, gradient: Float[Array, " row"]) -> Float[Array, " column"]:
        """X′g: the gradient in the coefficients, from the gradient g in the fitted values."""
        by_cell = sum_by(self.cell, gradient, self.values.shape[1])
        return blocks.inner(self.values, by_cell[None])[:, 0]


class Columns(eqx.Module):
    """A block of dense columns for each trait. Their coefficients lie trait after trait in one vector."""

    by_trait: tuple[ColumnBlock, ...]

    @classmethod
    def of(cls, by_trait: Iterable[np.ndarray]) -> Self:
        return cls(tuple(map(ColumnBlock.of, by_trait)))

    @property
    def size(self) -> int:
        return sum(map(len, self.by_trait))

    @property
    def traits(self) -> np.ndarray:
        """The trait of each column."""
        return np.repeat(np.arange(len(self.by_trait)), [len(block) for block in self.by_trait])

    def fitted(self, coefficients: Float[Array, " column"]) -> Float[Array, "trait row"]:
        """Xb for each trait. Any entries after the columns' coefficients are ignored."""
        fitted = []
        start = 0
        for block in self.by_trait:
            fitted.append(block.fitted(coefficients[start : start + len(block)]))
            start += len(block)
        return jnp.stack(fitted)

    def collect(self, gradient: Float[Array, "trait row"]) -> Float[Array, " column"]:
        """X′g for each trait, in one vector."""
        pairs = zip(self.by_trait, gradient, strict=True)
        return jnp.concatenate([block.collect(of_trait) for block, of_trait in pairs])


class Factor(eqx.Module):
    """A fixed factor with many levels, such as herd-year-season. Each level is a cell of its `grouping`.

    Its effects lie in the fixed vector from `start`. Those that are not `free` stay at 0.
    """

    grouping: Grouping
    free: Bool[Data, "feature level"]
    start: int = eqx.field(static=True)

    @property
    def place(self) -> slice:
        """Where its effects lie in the fixed vector."""
        return slice(self.start, self.start + self.free.size)

    def effects(self, fixed: Float[Array, " fixed"]) -> Float[Array, "feature level"]:
        return fixed[self.place].reshape(self.free.shape)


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
    prior: Prior | None
    parameters: ParameterDensity | None = None
    dependents: tuple[Dependents, ...] = ()

    @property
    def predictors(self) -> list[int]:
        """The linear predictor that each component adds to."""
        return [self.grouping.predictors[feature] for feature in self.features]

    def at(self, values: ParameterValues | None) -> Self:
        """The term with A⁻¹ at these values of the relationship's parameters, if any are estimated."""
        return self if values is None else replace(self, precision=self._precision_at(values))

    def _precision_at(self, values: ParameterValues) -> ParametricPrecision:
        assert isinstance(self.precision, ParametricPrecision)
        return self.precision.at(values)

    def linked(self, standardised: Float[Array, "component level"]) -> list[Float[Array, "component cell"]]:
        """For each link, the z of the level that each cell reaches through it."""
        return [self.grouping.read(standardised, level_of_cell) for level_of_cell in self.levels]

    def loadings(self, root: Float[Array, "component component"]) -> list[Float[Array, "feature component"]]:
        """For each link, the matrix that turns a level's z into what the level adds to a cell's features."""
        feature_count = len(self.grouping.predictors)
        return [gather_rows(root, self._features_through(link), feature_count) for link in range(len(self.levels))]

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
        covariates = self.grouping.covariates
        grouping = replace(
            self.grouping,
            covariates=None if covariates is None else covariates[kept_features],
            predictors=tuple(self.grouping.predictors[feature] for feature in kept_features),
        )
        features = [_NO_FEATURE] * len(self.features)
        for component in components:
            features[component] = kept_features.index(self.features[component])
        return replace(self, grouping=grouping, features=tuple(features))

    def log_dependents(self, root: Float[Array, "component component"]) -> Float[Array, ""] | int:
        """The log prior of the other unknowns that depend on G, at this root of it."""
        return sum(log_prior(root) for log_prior in self.dependents)

    def log_density_of_levels(self, z: Float[Array, "component level"], values: ParameterValues | None) -> Array:
        """The log density of z ~ N(0, A ⊗ I), together with the log prior of any parameters of A."""
        if self.parameters is None or values is None:
            return -0.5 * jnp.trace(self.precision.quadratic_form(z))
        precision = self._precision_at(values)
        of_effects = 0.5 * (len(z) * precision.log_determinant() - jnp.trace(precision.quadratic_form(z)))
        return of_effects + self.parameters.log_prior(values)

    def log_prior(self, effects: Effects, values: ParameterValues | None) -> Float[Array, ""]:
        """The log prior of z, of the entries of G's root, and of any parameters of A."""
        log_density = self.log_density_of_levels(effects.standardised, values)
        return log_density if self.prior is None else log_density + log_root_density(self.prior, effects.root)
