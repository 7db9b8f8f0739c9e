"""Gathers, sums and sparse products along the last axis.

An index maps rows to levels, as a column of an incidence matrix Z does: `take` gives Zu, and `sum_by` gives Z′y. Index
−1 means no level, such as an unknown parent. An index may also be `Leading`, which stands for 0, 1, 2, ...
"""

from __future__ import annotations

from typing import Any, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import linalg, sparse

from jaxgen.runtime.hardware import unfused
from jaxgen.runtime.transfer import Leading

Data: TypeAlias = Any
"""An array that is NumPy's while a design is being built, and JAX's once it is on a device."""

# A matrix within both limits is multiplied as a dense one.
_MOST_DENSE_COLUMNS = 32
_MOST_DENSE_ENTRIES = 4096


def _unfused_if_several_rows(values: Data) -> Array:
    """XLA transposes the operands of a gather or scatter of several rows, and arithmetic fused into that is slow.

    Measured with jax 0.10.2 on a CPU: try without this at 0.13.
    """
    has_several_rows = values.size > values.shape[-1]
    return unfused(values) if has_several_rows else jnp.asarray(values)


def take(values: Float[Data, "*shape n"], index: Int[Data, " m"]) -> Float[Array, "*shape m"]:
    """`values[..., index]`, except that index −1 reads element 0, so whatever it multiplies must be 0."""
    if isinstance(values, Leading):
        values = jnp.arange(values.count)
    if isinstance(index, Leading):
        return values[..., : index.count]
    taken = _unfused_if_several_rows(values).at[..., index].get(mode="clip", wrap_negative_indices=False)
    return _unfused_if_several_rows(taken)


def take_or_zero(values: Float[Data, "*shape n"], index: Int[Data, " m"]) -> Float[Array, "*shape m"]:
    """`values[..., index]`, with 0 where the index is −1."""
    taken = take(values, index)
    return taken if isinstance(index, Leading) else taken * (index >= 0)


def add_at(totals: Float[Data, "*shape n"], index: Int[Data, " m"], values: Float[Data, "*shape m"]) -> Array:
    """The totals after each value has been added at its index. Index −1 adds nothing."""
    if isinstance(index, Leading):
        return _add_to_first(totals, index.count, values)
    indexed = jnp.asarray(totals).at[..., index]
    return indexed.add(_unfused_if_several_rows(values), mode="drop", wrap_negative_indices=False)


def _add_to_first(totals: Float[Data, "*shape n"], count: int, values: Float[Data, "*shape count"]) -> Array:
    sums = totals[..., :count] + values
    if count == totals.shape[-1]:
        return sums
    # Fused with the update, the sums and whatever reads them would be computed one by one. Measured with jax 0.10.2
    # on a CPU: try without the barriers at 0.13.
    return unfused(jax.lax.dynamic_update_slice_in_dim(totals, unfused(sums), 0, axis=-1))


def sum_by(index: Int[Data, " m"], values: Float[Data, "*shape m"], size: int) -> Float[Array, "*shape size"]:
    """The sum of the values at each of `size` levels, where `index` gives each value's level."""
    return add_at(jnp.zeros((*values.shape[:-1], size), values.dtype), index, values)


def pick(values: Data, rows: tuple[int, ...], axis: int = 0) -> Array:
    """These rows along an axis. They are known at compile time, so they are read as slices and need no gather."""
    if rows == tuple(range(values.shape[axis])):
        return values
    earlier_axes = (slice(None),) * axis
    return jnp.stack([values[(*earlier_axes, row)] for row in rows], axis)


def sum_rows(values: Float[Data, "m *shape"], rows: tuple[int, ...], size: int) -> Float[Array, "size *shape"]:
    """The transpose of `pick`: row r of the result sums the values whose entry in `rows` is r."""
    totals = [jnp.zeros_like(values[0])] * size
    for target in range(size):
        for source, row in enumerate(rows):
            if row == target:
                totals[target] = totals[target] + values[source]
    return jnp.stack(totals)


class Sparse(eqx.Module):
    """A sparse matrix with `height` rows, as the row, column and value of each entry that is not 0."""

    rows: Int[Data, " entry"]
    columns: Int[Data, " entry"]
    values: Float[Data, " entry"]
    height: int = eqx.field(static=True)

    @classmethod
    def of(cls, matrix: Any) -> Sparse:
        """Convert a NumPy or SciPy matrix."""
        entries = sparse.coo_array(matrix, dtype=float, copy=True)
        entries.eliminate_zeros()
        return cls(entries.row, entries.col, entries.data, entries.shape[0])

    def __matmul__(self, vector: Float[Data, "*shape column"]) -> Float[Array, "*shape row"]:
        return sum_by(self.rows, self.values * take(vector, self.columns), self.height)


class Small(eqx.Module):
    """A dense matrix so small that its product is cheapest, to compile and to run, fused with whatever reads it."""

    entries: Float[Data, "row column"]

    @property
    def height(self) -> int:
        return len(self.entries)

    def __matmul__(self, vector: Float[Data, " column"]) -> Float[Array, " row"]:
        return (self.entries * vector).sum(axis=1)


LinearMap = Sparse | Small


def linear_map(matrix: Any) -> LinearMap:
    """A NumPy or SciPy matrix in the form that a device multiplies by fastest."""
    rows, columns = matrix.shape
    if columns <= _MOST_DENSE_COLUMNS and rows * columns <= _MOST_DENSE_ENTRIES:
        return Small(sparse.coo_array(matrix, dtype=float).toarray())
    return Sparse.of(matrix)


def weighted_sums(levels: list[np.ndarray], weights: list[np.ndarray], size: int) -> sparse.csr_array:
    """The matrix of `size` columns whose row i has `weights[k][i]` in column `levels[k][i]`, for each k.

    Level −1 means no level, and its weight must be 0.
    """
    columns = np.column_stack(levels)
    np.maximum(columns, 0, out=columns)
    values = np.stack(weights, axis=1, dtype=float)
    row_starts = np.arange(0, columns.size + 1, len(levels), dtype=np.int32)
    matrix = sparse.csr_array((values.ravel(), columns.ravel(), row_starts), (len(columns), size))
    matrix.eliminate_zeros()
    return matrix


def flattened(tree: Any) -> np.ndarray:
    """All the entries of a tree's arrays in one vector, on the host."""
    return np.concatenate(jax.tree.leaves(tree), axis=None)


def array_library(array: Data) -> Any:
    """NumPy for one of its arrays or numbers, and otherwise `jax.numpy`."""
    return np if isinstance(array, np.ndarray | np.generic) else jnp


def triangular_inverse(lower: np.ndarray) -> np.ndarray:
    """The inverse of a lower triangular matrix on the host."""
    inverse, _ = linalg.lapack.dtrtri(lower, lower=True)
    return inverse
