"""Linear algebra on many small matrices at once, such as one of traits by traits for each animal.

A matrix's rows and columns are its first two axes, and any batch axis is last. Loops over the small axes are unrolled,
so that the compiler sees plain arithmetic along the batch. Library routines would make a call for each matrix.

A `root` is the lower Cholesky factor L of a matrix LL′.
"""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxgen.linalg.arrays import Data
from jaxgen.runtime.hardware import LONG_SUM, has_several_lanes, on_cpu, unfused

# Limits on the number of sums of products that `inner` takes in each of its ways.
_MOST_SUMS_WITHOUT_MATMUL = 64
_MOST_SUMS_FUSED_ON_ACCELERATOR = 4
_MOST_SUMS_APART_ON_ACCELERATOR = 16
_SLICES = 8  # in which a CPU takes a long sum

_MOST_UNROLLED_COLUMNS = 8  # of a `combination`

# The result of `times` is stored before it is read, unless it is within one of these limits.
_MOST_TERMS_SUMMED_AGAIN = 2
_SHORT_BATCH = 32

# A single large matrix would be slow to compile if unrolled, so a CPU calls LAPACK. On a GPU a library call would split
# the CUDA graph of a chunk of cycles, so all but the largest matrices go a panel of columns at a time. Seen with
# jax 0.11.2 on a GPU: try the library at 0.13.
_LARGEST_UNROLLED_ON_CPU = 3
_PANEL_WIDTH = 8
_LARGEST_IN_PANELS = 256


def transposed(matrix: Float[Data, "m n *batch"]) -> Float[Array, "n m *batch"]:
    return jnp.swapaxes(matrix, 0, 1)


def identity(like: Float[Data, "n n *batch"]) -> Float[Data, "n n *ones"]:
    """The identity matrix, shaped to broadcast against a batch of matrices."""
    return _with_axes(np.eye(len(like), dtype=like.dtype), like.ndim)


def _with_axes(array: Data, count: int) -> Data:
    """The array with axes of length 1 appended, until it has `count` axes."""
    return array.reshape(array.shape + (1,) * (count - array.ndim))


def diagonal(matrix: Float[Data, "n n *batch"]) -> Float[Array, "n *batch"]:
    return jnp.stack([matrix[k, k] for k in range(len(matrix))])


def times(matrix: Float[Data, "m n *batch"], vector: Float[Data, "n *batch"]) -> Float[Array, "m *batch"]:
    """Each matrix times its vector. A matrix without a batch axis multiplies every vector."""
    matrix = _with_axes(matrix, vector.ndim + 1)
    total = matrix[:, 0] * vector[0]
    for k in range(1, len(vector)):
        total = total + matrix[:, k] * vector[k]
    # Fused into a further product, each entry would be summed again for every entry that reads it. Measured with jax
    # 0.10.2 and 0.12.2 on a CPU: try without the barrier at 0.13.
    is_costly = len(vector) > _MOST_TERMS_SUMMED_AGAIN and total.ndim > 1 and total.shape[-1] > _SHORT_BATCH
    return unfused(total) if is_costly and isinstance(total, jax.Array) else total


def product(left: Float[Data, "m n *batch"], right: Float[Data, "n p *batch"]) -> Float[Array, "m p *batch"]:
    """The matrix product. Either side may lack the batch axis."""
    axes = max(left.ndim, right.ndim)
    left, right = _with_axes(left, axes), _with_axes(right, axes)
    return times(left[:, :, None], right)


def square(root: Float[Data, "m n *batch"]) -> Float[Array, "m m *batch"]:
    """LL′, for any matrix L."""
    return product(root, transposed(root))


def matrix_times_rows(matrix: Float[Data, "m n"], rows: Float[Data, "k n"]) -> Float[Array, "k m"]:
    """A large matrix times each row.

    As `rows @ matrix.T`, XLA would first transpose the matrix in memory, which takes twenty times as long. Measured
    with jax 0.10.2 on a CPU: try that at 0.13.
    """
    if len(rows) == 2 and on_cpu() and not has_several_lanes():  # two passes are faster than a general product
        return jnp.stack([jnp.matmul(matrix, row, precision="highest") for row in rows])
    return jnp.matmul(matrix, rows.T, precision="highest").T


def inner(left: Float[Data, "m long"], right: Float[Data, "n long"]) -> Float[Array, "m n"]:
    """The sums of products of each row of `left` with each row of `right`, along the long axis."""
    left, right = unfused((left, right))
    if len(right) > 1 and len(left) * len(right) > _MOST_SUMS_WITHOUT_MATMUL:
        return jnp.matmul(left, right.T, precision="highest")
    return _inner_on_cpu(left, right) if on_cpu() else _inner_on_accelerator(left, right)


def _inner_on_cpu(left: Float[Data, "m long"], right: Float[Data, "n long"]) -> Float[Array, "m n"]:
    """On a CPU, XLA's long sums are not vectorised and its thin products are slow. Adding slices is four times faster.

    Measured with jax 0.10.2: try a plain sum at 0.13.
    """
    products = left[:, None] * right
    length = left.shape[1]
    if length < LONG_SUM:
        return products.sum(axis=-1)
    slice_ends = length // _SLICES * np.arange(1, _SLICES + 1)
    *slices, remainder = jnp.split(products, slice_ends, axis=-1)
    return unfused(sum(slices[1:], slices[0])).sum(axis=-1) + remainder.sum(axis=-1)


def _inner_on_accelerator(left: Float[Data, "m long"], right: Float[Data, "n long"]) -> Float[Array, "m n"]:
    """In one fused sum, each product computes its two rows again, gathers and all, so only a few are taken that way.

    Measured with jax 0.11.2 on a GPU: try a plain sum at 0.13.
    """
    sums = len(left) * len(right)
    if sums > _MOST_SUMS_APART_ON_ACCELERATOR:
        left, right = jax.lax.optimization_barrier((left, right))
    elif sums > _MOST_SUMS_FUSED_ON_ACCELERATOR:
        return jnp.array([[(left_row * right_row).sum() for right_row in right] for left_row in left])
    return (left[:, None] * right).sum(axis=-1)


@jax.custom_vjp
def combination(coefficients: Float[Data, " n"], columns: Float[Data, "n long"]) -> Float[Array, " long"]:
    """Xb, for the constant columns of X and coefficients b. Its gradient in b is taken by `inner`."""
    if len(columns) > _MOST_UNROLLED_COLUMNS:
        return jnp.matmul(coefficients, columns, precision="highest")
    total = jnp.zeros(columns.shape[1], columns.dtype)
    for coefficient, column in zip(coefficients, columns, strict=True):
        total = total + coefficient * column
    return total


combination.defvjp(
    fwd=lambda coefficients, columns: (combination(coefficients, columns), columns),
    bwd=lambda columns, gradient: (inner(columns, gradient[None])[:, 0], None),
)


def _is_unrolled(matrix: Float[Data, "n n *batch"]) -> bool:
    is_batch = matrix.ndim > 2
    largest_unrolled = _LARGEST_UNROLLED_ON_CPU if on_cpu() else _PANEL_WIDTH
    return is_batch or len(matrix) <= largest_unrolled


def _is_for_the_library(matrix: Float[Data, "n n"]) -> bool:
    return on_cpu() or len(matrix) > _LARGEST_IN_PANELS


def cholesky(matrix: Float[Data, "n n *batch"]) -> Float[Array, "n n *batch"]:
    """The lower Cholesky factor. The diagonal is raised by a few rounding errors, so a singular matrix has one too."""
    limits = np.finfo(matrix.dtype)
    floor = len(matrix) * limits.eps * diagonal(matrix) + limits.tiny**0.5
    raised = matrix + identity(matrix) * floor
    if _is_unrolled(matrix):
        is_looped = on_cpu() and len(matrix) > _LARGEST_UNROLLED_ON_CPU
        return _looped_cholesky(raised, floor) if is_looped else _unrolled_cholesky(raised, floor)
    if _is_for_the_library(matrix):
        return jnp.linalg.cholesky(raised, symmetrize_input=False)
    return _cholesky_in_panels(raised, floor)


def _unrolled_cholesky(matrix: Float[Data, "n n *batch"], floor: Float[Array, "n *batch"]) -> Array:
    """The lower Cholesky factor, a column at a time. No squared pivot falls below its `floor`."""
    if len(matrix) == 1:
        return jnp.sqrt(jnp.maximum(matrix, floor))
    columns = []
    remainder = matrix
    for k in range(len(matrix)):
        pivot = jnp.sqrt(jnp.maximum(remainder[:1, 0], floor[k]))
        below = remainder[1:, 0] / pivot
        columns.append(jnp.concatenate([jnp.zeros_like(floor[:k]), pivot, below]))
        remainder = remainder[1:, 1:] - below[:, None] * below
    return jnp.stack(columns, axis=1)


def _looped_cholesky(matrix: Float[Data, "n n *batch"], floor: Float[Array, "n *batch"]) -> Array:
    """The same in a loop over whole columns, with which a cycle of five traits compiles a sixth faster on a CPU.

    Measured with jax 0.10.2: try without it at 0.13.
    """
    indices = np.arange(len(matrix), dtype=np.int32)
    rows = _with_axes(indices, matrix.ndim - 1)

    def eliminate(remainder: Array, k: Array) -> tuple[Array, Array]:
        pivot = unfused(jnp.sqrt(jnp.maximum(remainder[k, k], floor[k])))
        column = unfused(jnp.where(rows > k, remainder[:, k] / pivot, (rows == k) * pivot))
        return remainder - column[:, None] * column, column

    _, columns = jax.lax.scan(eliminate, matrix, jnp.asarray(indices))
    return transposed(columns)


def _cholesky_in_panels(matrix: Float[Data, "n n"], floor: Float[Array, " n"]) -> Float[Array, "n n"]:
    size = len(matrix)
    padded = _padded_to_whole_panels(matrix)
    floor = jnp.pad(floor, (0, len(padded) - size))

    def eliminate_panel(remainder: Array, first: Array) -> tuple[Array, Array]:
        rows = _panel(remainder, first)
        corner = _unrolled_cholesky(_panel(rows, first, axis=1), _panel(floor, first))
        is_below = np.arange(len(remainder), dtype=np.int32) >= first + _PANEL_WIDTH
        below = jnp.where(is_below, times(inverse_root(corner), rows), 0)
        columns = jax.lax.dynamic_update_slice_in_dim(below, corner.T, first, axis=1)
        return remainder - square(below.T), columns

    _, columns = jax.lax.scan(eliminate_panel, padded, _panel_starts(size))
    return columns.reshape(padded.shape).T[:size, :size]


def _solve_in_panels(root: Float[Data, "n n"], right: Float[Data, "n m"]) -> Float[Array, "n m"]:
    size = len(root)
    padded = _padded_to_whole_panels(jnp.tril(root))
    right = jnp.pad(right, ((0, len(padded) - size), (0, 0)))

    def substitute_panel(remainder: Array, first: Array) -> tuple[Array, Array]:
        columns = _panel(padded, first, axis=1)
        solved = solve_lower(_panel(columns, first), _panel(remainder, first))
        return remainder - product(columns, solved), solved

    _, solved = jax.lax.scan(substitute_panel, right, _panel_starts(size))
    return solved.reshape(right.shape)[:size]


def _padded_to_whole_panels(matrix: Float[Data, "n n"]) -> Float[Array, "padded padded"]:
    """The matrix, continued along its diagonal by an identity matrix."""
    size = len(matrix)
    padding = -size % _PANEL_WIDTH
    is_padding = np.arange(size + padding) >= size
    return jnp.pad(matrix, (0, padding)) + np.diag(is_padding).astype(matrix.dtype)


def _panel_starts(size: int) -> Array:
    return jnp.arange(0, size, _PANEL_WIDTH, dtype=jnp.int32)


def _panel(array: Array, first: Array, axis: int = 0) -> Array:
    return jax.lax.dynamic_slice_in_dim(array, first, _PANEL_WIDTH, axis, allow_negative_indices=False)


def solve_lower(root: Float[Data, "n n *batch"], right: Float[Data, "n *columns"]) -> Float[Array, "n *columns"]:
    """L⁻¹B, where the right-hand side B is a vector or a matrix."""
    if not _is_unrolled(root) and right.ndim <= 2:
        if _is_for_the_library(root):
            return jax.lax.linalg.triangular_solve(root, right, left_side=True, lower=True)
        return _solve_in_panels(root, right.reshape(len(root), -1)).reshape(right.shape)
    missing_axes = right.ndim + 1 - root.ndim
    root = jnp.expand_dims(root, range(2, 2 + missing_axes))
    solved = []
    remainder = right
    for k in range(len(root)):
        solved.append(remainder[0] / root[k, k])
        remainder = remainder[1:] - root[k + 1 :, k] * solved[-1]
    return jnp.stack(solved)


def solve_upper(root: Float[Data, "n n *batch"], right: Float[Data, "n *columns"]) -> Float[Array, "n *columns"]:
    """L′⁻¹B. With its rows and columns in reverse order, L′ is lower triangular."""
    return solve_lower(transposed(root)[::-1, ::-1], right[::-1])[::-1]


def inverse_root(root: Float[Data, "n n *batch"]) -> Float[Array, "n n *batch"]:
    """L⁻¹."""
    return solve_lower(root, jnp.broadcast_to(identity(root), root.shape))


def log_determinant(root: Float[Data, "n n *batch"]) -> Float[Array, " *batch"]:
    """log |LL′|."""
    return 2 * jnp.log(jnp.abs(diagonal(root))).sum(axis=0)
