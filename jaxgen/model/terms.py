"""The fixed and random parts of the linear predictor."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import accumulate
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

_FEW_COLUMNS = 8  # are multiplied out faster than their rows are gathered

Dependents = Callable[[Array], Array]
"""The log prior of other unknowns, as a function of the root of one covariance matrix."""


class ColumnBlock(eqx.Module):
    """Dense columns. Where rows repeat, each distinct one is stored once, and `cell` says which a row is."""

    values: Float[Data, "column cell"]
    cell: Int[Data, " row"]

    @classmethod
    def of(cls, columns: np.ndarray) -> Self:
        """Rows count as equal to ten places, since making columns orthogonal leaves them unequal beyond that."""
        rows = columns.shape[1]
        if len(columns) > _FEW_COLUMNS:
            mixed = np.random.default_rng(0).uniform(1, 2, len(columns)) @ columns
            _, first, cell = np.unique(np.round(mixed, 9), return_index=True, return_inverse=True)
            if 4 * len(first) < rows and np.abs(columns[:, first[cell]] - columns).max() < 1e-10:
                return cls(columns[:, first], cell)
        return cls(columns, np.arange(rows))

    def __len__(self) -> int:
        return len(self.values)

    def on(self, rows: Int[Data, " some"]) -> Self:
        if isinstance(self.cell, Leading):
            return type(self)(values := take(self.values, rows), Leading(values.shape[1]))
        return type(self)(self.values, take(self.cell, rows))

    def fitted(self, coefficients: Float[Array, " column"]) -> Float[Array, " row"]:
        return take(blocks.combination(coefficients, self.values), self.cell)

    def collect(self, gradient: Float[Array, " row"]) -> Float[Array, " column"]:
        return blocks.inner(self.values, sum_by(self.cell, gradient, self.values.shape[1])[None])[:, 0]


class Columns(eqx.Module):
    """A block of dense columns for each trait."""

    by_trait: tuple[ColumnBlock, ...]

    @classmethod
    def of(cls, by_trait: Iterable[np.ndarray]) -> Self:
        return cls(tuple(map(ColumnBlock.of, by_trait)))

    @property
    def size(self) -> int:
        return sum(map(len, self.by_trait))

    @property
    def traits(self) -> np.ndarray:
        """Of each column."""
        return np.repeat(np.arange(len(self.by_trait)), [len(block) for block in self.by_trait])

    def fitted(self, coefficients: Float[Array, " column"]) -> Float[Array, "trait row"]:
        ends = accumulate(map(len, self.by_trait))
        return jnp.stack(
            [own.fitted(coefficients[end - len(own) : end]) for own, end in zip(self.by_trait, ends, strict=True)]
        )

    def collect(self, gradient: Float[Array, "trait row"]) -> Float[Array, " column"]:
        return jnp.concatenate([block.collect(row) for block, row in zip(self.by_trait, gradient, strict=True)])


class Factor(eqx.Module):
    """Fixed classes with many levels. Their effects lie in the fixed vector from `start`; those not free stay 0."""

    grouping: Grouping
    free: Bool[Data, "feature level"]
    start: int = eqx.field(static=True)

    @property
    def place(self) -> slice:
        return slice(self.start, self.start + self.free.size)

    def effects(self, fixed: Float[Array, " fixed"]) -> Float[Array, "feature level"]:
        return fixed[self.place].reshape(self.free.shape)


class Effects(NamedTuple):
    """A random term's effects u = L z, as z ~ N(0, A ⊗ I) and the lower root L of their covariance matrix."""

    standardised: Float[Data, "component level"]
    root: Float[Data, "component component"]

    @property
    def values(self) -> Float[Array, "component level"]:
        return blocks.times(self.root, self.standardised)


class RandomTerm(eqx.Module):
    """All the effects that share a structure and a covariance matrix. Without a prior, the matrix is known.

    A cell reaches one level through each link (a calf and its dam, say), and `levels` says which, link by link.
    Component k adds to feature `features[k]` through link `links[k]`. A move fills in the `dependents`.
    """

    grouping: Grouping
    levels: tuple[Int[Data, " cell"], ...]
    links: tuple[int, ...] = eqx.field(static=True)
    features: tuple[int, ...] = eqx.field(static=True)
    precision: Precision
    prior: Prior | None
    parameters: ParameterDensity | None = None  # of the relationship, if any are estimated
    dependents: tuple[Dependents, ...] = ()

    def at(self, values: ParameterValues | None) -> Self:
        """With A⁻¹ at these values of the relationship's parameters, if any are estimated."""
        return self if values is None else replace(self, precision=self._precision_at(values))

    def _precision_at(self, values: ParameterValues) -> ParametricPrecision:
        assert isinstance(self.precision, ParametricPrecision)
        return self.precision.at(values)

    def linked(self, standardised: Float[Array, "component level"]) -> list[Float[Array, "component cell"]]:
        """z as each link sees it."""
        return [self.grouping.read(standardised, level) for level in self.levels]

    def loadings(self, root: Float[Array, "component component"]) -> list[Float[Array, "feature component"]]:
        """For each link, the matrix that takes z to the features."""
        on_link = [tuple(f if k == link else -1 for k, f in zip(self.links, self.features, strict=True))
                   for link in range(len(self.levels))]  # fmt: skip
        return [gather_rows(root, features, len(self.grouping.predictors)) for features in on_link]

    def cell_values(self, effects: Effects) -> Float[Array, "feature cell"]:
        first, *rest = map(blocks.times, self.loadings(effects.root), self.linked(effects.standardised))
        return sum(rest, first)

    def fitted(self, effects: Effects, predictors: int) -> Float[Array, "predictor row"]:
        return self.grouping.to_rows(self.cell_values(effects), predictors)

    def restricted(self, components: list[int]) -> Self:
        """The term as far as these components go. The others add to feature −1, which is none."""
        kept, grouping = sorted({self.features[k] for k in components}), self.grouping
        covariates = None if grouping.covariates is None else grouping.covariates[kept]
        predictors = tuple(grouping.predictors[feature] for feature in kept)
        features = tuple(kept.index(f) if k in components else -1 for k, f in enumerate(self.features))
        return replace(
            self, grouping=replace(grouping, covariates=covariates, predictors=predictors), features=features
        )

    @property
    def predictors(self) -> list[int]:
        """Of each component."""
        return [self.grouping.predictors[feature] for feature in self.features]

    def log_dependents(self, root: Float[Array, "component component"]) -> Float[Array, ""] | int:
        return sum(dependents(root) for dependents in self.dependents)

    def log_density_of_levels(self, z: Float[Array, "component level"], values: ParameterValues | None) -> Array:
        """Of z ~ N(0, A ⊗ I), together with any parameters of A."""
        if self.parameters is None or values is None:
            return -0.5 * jnp.trace(self.precision.quadratic_form(z))
        precision = self._precision_at(values)
        of_effects = 0.5 * (len(z) * precision.log_determinant() - jnp.trace(precision.quadratic_form(z)))
        return of_effects + self.parameters.log_prior(values)

    def log_prior(self, effects: Effects, values: ParameterValues | None) -> Float[Array, ""]:
        log_density = self.log_density_of_levels(effects.standardised, values)
        return log_density if self.prior is None else log_density + log_root_density(self.prior, effects.root)
