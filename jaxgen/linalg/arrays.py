"""Gathers, sums and sparse products along the last axis."""

from __future__ import annotations

from typing import Any, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import sparse

from jaxgen.runtime.hardware import unfused
from jaxgen.runtime.transfer import Leading

Data: TypeAlias = Any
"""An array that is NumPy's while a design is being built, and JAX's once it is on a device."""


def _by_rows(values: Data) -> Array:
    """XLA transposes the operands of a gather or scatter of several rows. Arithmetic fused into that is slow."""
    return unfused(values) if values.size > values.shape[-1] else jnp.asarray(values)


def take(values: Float[Data, "*shape n"], index: Int[Data, " m"]) -> Float[Array, "*shape m"]:
    """Index −1 reads element 0, so whatever it multiplies must be 0."""
    values = jnp.arange(values.count) if isinstance(values, Leading) else values
    if isinstance(index, Leading):
        return values[..., : index.count]
    return _by_rows(_by_rows(values).at[..., index].get(mode="clip", wrap_negative_indices=False))


def take_or_zero(values: Float[Data, "*shape n"], index: Int[Data, " m"]) -> Float[Array, "*shape m"]:
    """Index −1 reads 0."""
    return take(values, index) if isinstance(index, Leading) else take(values, index) * (index >= 0)


def add_at(totals: Float[Data, "*shape n"], index: Int[Data, " m"], values: Float[Data, "*shape m"]) -> Array:
    """Index −1 adds nothing."""
    if isinstance(index, Leading):
        sums = totals[..., : index.count] + values
        if index.count == totals.shape[-1]:
            return sums
        # Fused with the update, the sums and whatever reads them would be computed one by one.
        return unfused(jax.lax.dynamic_update_slice_in_dim(totals, unfused(sums), 0, axis=-1))
    return jnp.asarray(totals).at[..., index].add(_by_rows(values), mode="drop", wrap_negative_indices=False)


def sum_by(index: Int[Data, " m"], values: Float[Data, "*shape m"], size: int) -> Float[Array, "*shape size"]:
    return add_at(jnp.zeros((*values.shape[:-1], size), values.dtype), index, values)


def pick(values: Data, rows: tuple[int, ...], axis: int = 0) -> Array:
    """Rows that are known at compile time, as slices rather than a gather."""
    if rows == tuple(range(values.shape[axis])):
        return values
    return jnp.stack([values[(slice(None),) * axis + (row,)] for row in rows], axis)


def gather_rows(values: Float[Data, "m *rest"], rows: tuple[int, ...], size: int) -> Float[Array, "size *rest"]:
    """The transpose of `pick`: row r of the result sums the values whose entry in `rows` is r."""
    zero = jnp.zeros_like(values[0])
    return jnp.stack([sum((values[k] for k, row in enumerate(rows) if row == r), zero) for r in range(size)])


class Sparse(eqx.Module):
    """A sparse matrix, by its entries."""

    rows: Int[Data, " entry"]
    columns: Int[Data, " entry"]
    values: Float[Data, " entry"]
    height: int = eqx.field(static=True)

    @classmethod
    def of(cls, matrix: Any) -> Sparse:
        entries = sparse.coo_array(matrix, dtype=float, copy=True)
        entries.eliminate_zeros()
        return cls(entries.row, entries.col, entries.data, entries.shape[0])

    def __matmul__(self, vector: Float[Data, "*shape column"]) -> Float[Array, "*shape row"]:
        return sum_by(self.rows, self.values * take(vector, self.columns), self.height)


class Small(eqx.Module):
    """A matrix so small that its product is cheapest, to compile and to run, fused with whatever reads it."""

    entries: Float[Data, "row column"]

    @property
    def height(self) -> int:
        return len(self.entries)

    def __matmul__(self, vector: Float[Data, " column"]) -> Float[Array, " row"]:
        return (self.entries * vector).sum(axis=1)


LinearMap = Sparse | Small


def linear_map(matrix: Any) -> LinearMap:
    """From a NumPy or SciPy matrix."""
    rows, columns = matrix.shape
    is_small = columns <= 32 and rows * columns <= 4096
    return Small(sparse.coo_array(matrix, dtype=float).toarray()) if is_small else Sparse.of(matrix)


def weighted_sums(levels: list[np.ndarray], weights: list[np.ndarray], size: int) -> sparse.csr_array:
    """The matrix with these weights of a few levels in each row. Level −1 is none, and has weight 0."""
    columns = np.column_stack(levels)
    np.maximum(columns, 0, out=columns)
    values = np.stack(weights, axis=1, dtype=float)
    starts = np.arange(0, columns.size + 1, len(levels), dtype=np.int32)
    matrix = sparse.csr_array((values.ravel(), columns.ravel(), starts), (len(columns), size))
    matrix.eliminate_zeros()
    return matrix
