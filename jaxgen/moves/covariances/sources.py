"""Random terms and residuals seen alike: as sources of one variance, which add a value to each of the same cells."""

from __future__ import annotations

import abc

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxgen.linalg import blocks
from jaxgen.linalg.arrays import Data, add_at, take
from jaxgen.model.covariances.priors import CovariancePrior
from jaxgen.model.position import Position
from jaxgen.model.terms import Effects
from jaxgen.moves.move import State

ByCell = Float[Array, " cell"]


class VarianceSource(eqx.Module):
    """A random term with one variance, or a single trait's residuals. `levels` lists its level in each cell."""

    levels: Int[Data, " cell"]
    prior: CovariancePrior

    @abc.abstractmethod
    def variance(self, position: Position) -> Float[Array, ""]: ...

    @abc.abstractmethod
    def with_variance(self, position: Position, variance: Array) -> Position: ...

    @abc.abstractmethod
    def by_cell(self, state: State) -> ByCell:
        """What the source adds to each cell's records."""

    @abc.abstractmethod
    def with_cells(self, position: Position, values: ByCell) -> Position:
        """The position at which the source adds these values."""


class TermSource(VarianceSource):
    """The `other_levels`, such as ancestors, follow the cells' standardised effects by their `regression` on them."""

    term: int = eqx.field(static=True)
    other_levels: Int[Data, " other"]
    regression: Float[Data, "other cell"]

    def variance(self, position: Position) -> Array:
        return position.random[self.term].root[0, 0] ** 2

    def with_variance(self, position: Position, variance: Array) -> Position:
        z, root = position.random[self.term]
        return position.with_effects(self.term, Effects(z, _root_of(variance, root)))

    def by_cell(self, state: State) -> ByCell:
        return take(state.position.random[self.term].values[0], self.levels)

    def with_cells(self, position: Position, values: ByCell) -> Position:
        z, root = position.random[self.term]
        change = values / root - take(z, self.levels)
        z = add_at(z, self.levels, change)
        z = add_at(z, self.other_levels, blocks.matrix_times_rows(self.regression, change))
        return position.with_effects(self.term, Effects(z, root))


class ResidualSource(VarianceSource):
    """Its levels are the rows. The residuals are what the terms leave, so they follow by themselves."""

    def variance(self, position: Position) -> Array:
        return position.residual_root[0, 0] ** 2

    def with_variance(self, position: Position, variance: Array) -> Position:
        return position._replace(residual_root=_root_of(variance, position.residual_root))

    def by_cell(self, state: State) -> ByCell:
        return take(state.residual[0], self.levels)

    def with_cells(self, position: Position, values: ByCell) -> Position:
        return position


def _root_of(variance: Array, earlier_root: Float[Array, "1 1"]) -> Float[Array, "1 1"]:
    """A root may be negative, and keeps its sign."""
    return jnp.sqrt(variance) * jnp.sign(earlier_root)
