"""The fixed terms of a linear predictor: dense columns, and factors with many classes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxgen.linalg import blocks
from jaxgen.linalg.arrays import Data, sum_by, take
from jaxgen.model.grouping import Grouping
from jaxgen.runtime.transfer import Leading

_FEW_COLUMNS = 8  # so few are multiplied out faster than their distinct rows are gathered


_LEAST_ROWS_PER_CELL = 4  # on average, for equal rows to be stored once


_ROW_TOLERANCE = 1e-10  # making columns orthogonal leaves equal rows unequal beyond this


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
