"""Linear algebra on many small matrices at once.

A matrix's own axes come first and any batch axis last. Loops over the small axes are unrolled, so that the compiler
sees plain arithmetic along the batch. Library routines would make a call for each matrix.
"""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxgen.linalg.arrays import Data
from jaxgen.runtime.hardware import on_cpu, unfused

_FEW_PRODUCTS, _FOLDS = 64, 8
_SUMMED_TOGETHER, _SUMMED_APART = 4, 16  # products, on an accelerator
# A lone matrix that is larger than these is not unrolled, which would be slow to compile. A CPU calls the library.
# On a GPU that call would split a chunk's command buffer, so all but the largest go a panel of columns at a time.
_UNROLLED_ON_CPU, _PANEL, _MOST_IN_PANELS = 3, 8, 256


def transposed(matrix: Float[Data, "m n *batch"]) -> Float[Array, "n m *batch"]:
    return jnp.swapaxes(matrix, 0, 1)


def identity(like: Float[Data, "n n *batch"]) -> Float[Data, "n n *ones"]:
    return np.eye(len(like), dtype=like.dtype).reshape(like.shape[:2] + (1,) * (like.ndim - 2))


def diagonal(matrix: Float[Data, "n n *batch"]) -> Float[Array, "n *batch"]:
    return jnp.stack([matrix[k, k] for k in range(len(matrix))])


def times(matrix: Float[Data, "m n *batch"], vector: Float[Data, "n *batch"]) -> Float[Array, "m *batch"]:
    """A matrix without a batch axis serves the whole batch."""
    matrix = matrix.reshape(matrix.shape + (1,) * (vector.ndim + 1 - matrix.ndim))
    return sum((matrix[:, k] * vector[k] for k in range(1, len(vector))), matrix[:, 0] * vector[0])


def product(left: Float[Data, "m n *batch"], right: Float[Data, "n p *batch"]) -> Float[Array, "m p *batch"]:
    rank = max(left.ndim, right.ndim)
    left, right = (matrix.reshape(matrix.shape + (1,) * (rank - matrix.ndim)) for matrix in (left, right))
    return times(left[:, :, None], right)


def square(root: Float[Data, "m n *batch"]) -> Float[Array, "m m *batch"]:
    return product(root, transposed(root))


def inner(left: Float[Data, "m long"], right: Float[Data, "n long"]) -> Float[Array, "m n"]:
    """Sums of products along the long axis."""
    length, (left, right) = left.shape[1], unfused((left, right))
    if len(right) > 1 and len(left) * len(right) > _FEW_PRODUCTS:
        return jnp.matmul(left, right.T, precision="highest")
    if not on_cpu() and len(left) * len(right) > _SUMMED_TOGETHER:
        # As one sum, each product would compute its two rows again, gathers and all.
        if len(left) * len(right) <= _SUMMED_APART:
            return jnp.array([[(a * b).sum() for b in right] for a in left])
        left, right = jax.lax.optimization_barrier((left, right))
    if length < _FOLDS * 1024 or not on_cpu():
        return (left[:, None] * right).sum(axis=-1)
    # XLA's sums are not vectorised on a CPU, and its thin products are slow. Adding slices first is four times faster.
    *slices, rest = jnp.split(left[:, None] * right, length // _FOLDS * np.arange(1, _FOLDS + 1), axis=-1)
    return unfused(sum(slices[1:], slices[0])).sum(axis=-1) + rest.sum(axis=-1)


@jax.custom_vjp
def combination(coefficients: Float[Data, " n"], columns: Float[Data, "n long"]) -> Float[Array, " long"]:
    """A weighted sum of constant columns, whose gradient is taken by `inner`."""
    if len(columns) > _FOLDS:
        return jnp.matmul(coefficients, columns, precision="highest")
    return sum((a * x for a, x in zip(coefficients, columns, strict=True)), jnp.zeros(columns.shape[1], columns.dtype))


combination.defvjp(
    lambda coefficients, columns: (combination(coefficients, columns), columns),
    lambda columns, slope: (inner(columns, slope[None])[:, 0], None),
)


def _is_unrolled(matrix: Float[Data, "n n *batch"]) -> bool:
    return matrix.ndim > 2 or len(matrix) <= (_UNROLLED_ON_CPU if on_cpu() else _PANEL)


def _is_for_the_library(matrix: Float[Data, "n n"]) -> bool:
    return on_cpu() or len(matrix) > _MOST_IN_PANELS


def cholesky(matrix: Float[Data, "n n *batch"]) -> Float[Array, "n n *batch"]:
    """The lower root. The diagonal is raised by a few rounding errors, so a singular matrix has one too."""
    limits = np.finfo(matrix.dtype)
    floor = len(matrix) * limits.eps * diagonal(matrix) + limits.tiny**0.5
    rest = matrix + identity(matrix) * floor
    if _is_unrolled(matrix):
        return _unrolled_cholesky(rest, floor)
    if _is_for_the_library(matrix):
        return jnp.linalg.cholesky(rest, symmetrize_input=False)
    return _cholesky_in_panels(rest, floor)


def _unrolled_cholesky(rest: Float[Data, "n n *batch"], floor: Float[Array, "n *batch"]) -> Float[Array, "n n *batch"]:
    if len(rest) == 1:
        return jnp.sqrt(jnp.maximum(rest, floor))
    columns = []
    for k in range(len(rest)):
        pivot = jnp.sqrt(jnp.maximum(rest[:1, 0], floor[k]))
        below = rest[1:, 0] / pivot
        columns.append(jnp.concatenate([jnp.zeros_like(floor[:k]), pivot, below]))
        rest = rest[1:, 1:] - below[:, None] * below
    return jnp.stack(columns, axis=1)


def _cholesky_in_panels(matrix: Float[Data, "n n"], floor: Float[Array, " n"]) -> Float[Array, "n n"]:
    size, padded = len(matrix), _in_whole_panels(matrix)
    floor = jnp.pad(floor, (0, len(padded) - size))

    def eliminate(rest: Array, first: Array) -> tuple[Array, Array]:
        rows = _panel(rest, first)
        corner = _unrolled_cholesky(_panel(rows, first, axis=1), _panel(floor, first))
        is_below = np.arange(len(rest), dtype=np.int32) >= first + _PANEL
        below = jnp.where(is_below, times(inverse_root(corner), rows), 0)
        columns = jax.lax.dynamic_update_slice_in_dim(below, corner.T, first, axis=1)
        return rest - square(below.T), columns

    _, columns = jax.lax.scan(eliminate, padded, jnp.arange(0, size, _PANEL, dtype=jnp.int32))
    return columns.reshape(padded.shape).T[:size, :size]


def _solve_in_panels(root: Float[Data, "n n"], right: Float[Data, "n m"]) -> Float[Array, "n m"]:
    size, padded = len(root), _in_whole_panels(jnp.tril(root))

    def substitute(rest: Array, first: Array) -> tuple[Array, Array]:
        columns = _panel(padded, first, axis=1)
        solved = solve_lower(_panel(columns, first), _panel(rest, first))
        return rest - product(columns, solved), solved

    right = jnp.pad(right, ((0, len(padded) - size), (0, 0)))
    _, solved = jax.lax.scan(substitute, right, jnp.arange(0, size, _PANEL, dtype=jnp.int32))
    return solved.reshape(right.shape)[:size]


def _in_whole_panels(matrix: Float[Data, "n n"]) -> Float[Array, "more more"]:
    """Filled up with the identity."""
    size, more = len(matrix), -len(matrix) % _PANEL
    return jnp.pad(matrix, (0, more)) + np.diag(np.arange(size + more) >= size).astype(matrix.dtype)


def _panel(array: Array, first: Array, axis: int = 0) -> Array:
    return jax.lax.dynamic_slice_in_dim(array, first, _PANEL, axis, allow_negative_indices=False)


def solve_lower(root: Float[Data, "n n *batch"], right: Float[Data, "n *columns"]) -> Float[Array, "n *columns"]:
    """L⁻¹ right, for a vector or a matrix."""
    if not _is_unrolled(root) and right.ndim <= 2:
        if _is_for_the_library(root):
            return jax.lax.linalg.triangular_solve(root, right, left_side=True, lower=True)
        return _solve_in_panels(root, right.reshape(len(root), -1)).reshape(right.shape)
    root = jnp.expand_dims(root, range(2, 3 + right.ndim - root.ndim))
    solved = []
    for k in range(len(root)):
        solved.append(right[0] / root[k, k])
        right = right[1:] - root[k + 1 :, k] * solved[-1]
    return jnp.stack(solved)


def solve_upper(root: Float[Data, "n n *batch"], right: Float[Data, "n *columns"]) -> Float[Array, "n *columns"]:
    """L′⁻¹ right, for the lower root L."""
    return solve_lower(transposed(root)[::-1, ::-1], right[::-1])[::-1]


def inverse_root(root: Float[Data, "n n *batch"]) -> Float[Array, "n n *batch"]:
    return solve_lower(root, jnp.broadcast_to(identity(root), root.shape))


def log_determinant(root: Float[Data, "n n *batch"]) -> Float[Array, " *batch"]:
    """log |LL′|."""
    return 2 * jnp.log(jnp.abs(diagonal(root))).sum(axis=0)
