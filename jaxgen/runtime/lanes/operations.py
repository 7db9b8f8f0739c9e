"""Each of JAX's array operations, carried out for all lanes at once.

An operand that differs between lanes has one more axis than the traced program expects, and that axis is its last.
Operations count their axes from the front, so most need only be told of the new one. The tests compare every rule with
`jax.vmap`, which also serves any operation that has no rule here.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.layout import Layout, with_layout_constraint
from jax.extend.core import JaxprEqn
from jaxtyping import Array

from jaxgen.runtime.hardware import on_cpu

_LONG = 256  # elements in one lane, below which the speed of a kernel's code does not matter
_MOST_CHOSEN_ROWS = 4
_MOST_INTERLEAVED_ROWS = 4


@dataclass(frozen=True)
class Operation:
    """One equation of a traced program, with the values of its operands and the number of lanes."""

    equation: JaxprEqn
    operands: Sequence[Any]
    lanes: int

    @property
    def name(self) -> str:
        return self.equation.primitive.name

    @property
    def parameters(self) -> dict[str, Any]:
        return self.equation.params

    @property
    def varying(self) -> list[bool]:
        """Which operands differ between lanes."""
        return [varies(value, variable) for value, variable in zip(self.operands, self.equation.invars, strict=True)]

    def operand_with_lanes(self, index: int) -> Array:
        return with_lanes(self.operands[index], self.equation.invars[index], self.lanes)

    def apply(self, *operands: Any, **changes: Any) -> Any:
        """Apply the operation to these operands, with `changes` to its parameters."""
        return self.equation.primitive.bind(*operands, **self.parameters | changes)


def shape_in_one_lane(variable: Any) -> tuple[int, ...]:
    return variable.aval.shape


def varies(value: Any, variable: Any) -> bool:
    """Whether the value of a program's variable has the axis of lanes."""
    return jnp.ndim(value) > len(shape_in_one_lane(variable))


def with_lanes(value: Any, variable: Any, lanes: int) -> Array:
    """The value of a program's variable with the axis of lanes, along which a shared value is repeated."""
    if varies(value, variable):
        return value
    shape = shape_in_one_lane(variable)
    return lax.broadcast_in_dim(value, (*shape, lanes), tuple(range(len(shape))))


def apply_rule(operation: Operation) -> Any:
    """The result in all lanes of an operation that has at least one operand that differs between them."""
    rule = _RULES.get(operation.name, _by_vmap)
    return rule(operation)


def _by_vmap(operation: Operation) -> Any:
    in_axes = [-1 if is_varying else None for is_varying in operation.varying]
    return jax.vmap(operation.apply, in_axes, out_axes=-1)(*operation.operands)


def _elementwise(operation: Operation) -> Array:
    """Broadcast the operands to the result's shape. A shared scalar stays as it is, if the operation accepts one."""
    shape = shape_in_one_lane(operation.equation.outvars[0])
    lane_axis = len(shape)
    accepts_scalars = operation.name not in ("add_any", "select_n")
    sizes = [math.prod(shape_in_one_lane(variable)) for variable in operation.equation.invars]
    has_broadcast = any(1 < size < math.prod(shape) for size in sizes)
    operands = []
    for value, variable in zip(operation.operands, operation.equation.invars, strict=True):
        axes = tuple(range(len(shape_in_one_lane(variable))))
        if varies(value, variable):
            axes = (*axes, lane_axis)
        elif operation.lanes == 1 and not has_broadcast:
            value = _kept_from_tiled_emitter(value)
        if axes or not accepts_scalars:
            value = lax.broadcast_in_dim(value, (*shape, operation.lanes), axes)
        operands.append(value)
    return operation.apply(*operands)


def _exponential(operation: Operation) -> Array:
    """Its kernel often reads no shared array, whose broadcast would keep it from the tiled emitter."""
    (exponent,) = operation.operands
    return operation.apply(_kept_from_tiled_emitter(exponent) if operation.lanes == 1 else exponent)


def _kept_from_tiled_emitter(values: Any) -> Any:
    """The same values, clamped between −∞ and ∞ only to put a broadcast into their kernel.

    XLA gives a CPU kernel with no broadcast in it to its tiled emitter, whose code is five times slower, and a single
    lane needs no other broadcast. Measured with jax 0.10.2. Remove this once jaxgen requires jaxlib 0.12, which does
    not have the fault.
    """
    if jnp.size(values) < _LONG or not jnp.issubdtype(values.dtype, jnp.floating):
        return values
    infinity = np.array(np.inf, values.dtype)
    return lax.clamp(-infinity, values, infinity)


def _along_named_axes(operation: Operation) -> Any:
    """For an operation that names the axes it works along, and so leaves a further last axis alone."""
    operands = [operation.operand_with_lanes(index) for index in range(len(operation.operands))]
    return operation.apply(*operands)


def _sum(operation: Operation) -> Array:
    return operation.apply(_with_lanes_last_in_memory(operation.operands[0]))


def _with_lanes_last_in_memory(array: Array) -> Array:
    """The same array, with its layout on a GPU fixed.

    XLA would otherwise lay it out to suit a sum along it, which puts the lanes first again. Measured with jax 0.11.2
    on a GPU: try without this at 0.13.
    """
    lanes = array.shape[-1]
    if on_cpu() or array.size < _LONG * lanes:
        return array
    return _in_order_in_memory(array)


def _in_order_in_memory(array: Array) -> Array:
    return with_layout_constraint(array, Layout(major_to_minor=tuple(range(array.ndim))))


def _joined(operation: Operation) -> Array:
    """Concatenate or stack. On a CPU, a few long rows are chosen by their numbers instead.

    That does more arithmetic, but XLA vectorises it, and does not vectorise a concatenation. Measured with jax 0.10.2
    and 0.12.2: try without this at 0.13.
    """
    shape = shape_in_one_lane(operation.equation.outvars[0])
    axis = operation.parameters["axis" if operation.name == "stack" else "dimension"]
    if not on_cpu() or not 1 < shape[axis] <= _MOST_CHOSEN_ROWS or shape[-1] < _LONG:
        return _along_named_axes(operation)
    parts = [operation.operand_with_lanes(index) for index in range(len(operation.operands))]
    if operation.name == "stack":
        parts = [jnp.expand_dims(part, axis) for part in parts]
    rows = [lax.index_in_dim(part, row, axis) for part in parts for row in range(part.shape[axis])]
    row_number = lax.broadcasted_iota(np.int32, (*shape, operation.lanes), axis)
    joined = jnp.broadcast_to(rows[0], row_number.shape)
    for number, row in enumerate(rows[1:], start=1):
        joined = jnp.where(row_number == number, row, joined)
    return joined


def _unchanged(operation: Operation) -> Any:
    return operation.apply(*operation.operands)


def _broadcast(operation: Operation) -> Array:
    shape = operation.parameters["shape"]
    axes = operation.parameters["broadcast_dimensions"]
    return lax.broadcast_in_dim(operation.operands[0], (*shape, operation.lanes), (*axes, len(shape)))


def _reshape(operation: Operation) -> Array:
    shape = (*operation.parameters["new_sizes"], operation.lanes)
    axis_order = operation.parameters["dimensions"]
    if axis_order:
        axis_order = (*axis_order, len(axis_order))
    return lax.reshape(operation.operands[0], shape, axis_order)


def _transpose(operation: Operation) -> Array:
    axis_order = operation.parameters["permutation"]
    return lax.transpose(operation.operands[0], (*axis_order, len(axis_order)))


def _slice(operation: Operation) -> Array:
    starts = (*operation.parameters["start_indices"], 0)
    limits = (*operation.parameters["limit_indices"], operation.lanes)
    strides = operation.parameters["strides"]
    if strides:
        strides = (*strides, 1)
    return lax.slice(operation.operands[0], starts, limits, strides)


def _pad(operation: Operation) -> Array:
    _, filler_varies = operation.varying
    if filler_varies:
        return _by_vmap(operation)
    no_padding = (0, 0, 0)
    return operation.apply(*operation.operands, padding_config=(*operation.parameters["padding_config"], no_padding))


def _dynamic_slice(operation: Operation) -> Array:
    values, *starts = operation.operands
    starts_vary = any(operation.varying[1:])
    if starts_vary:
        return _by_vmap(operation)
    sizes = (*operation.parameters["slice_sizes"], operation.lanes)
    return operation.apply(values, *starts, jnp.zeros_like(starts[0]), slice_sizes=sizes)


def _dynamic_update(operation: Operation) -> Array:
    starts = operation.operands[2:]
    starts_vary = any(operation.varying[2:])
    if starts_vary:
        return _by_vmap(operation)
    values = operation.operand_with_lanes(0)
    update = operation.operand_with_lanes(1)
    return operation.apply(values, update, *starts, jnp.zeros_like(starts[0]))


def _gather(operation: Operation) -> Array:
    """A shared index reads all lanes of an element as one slice. An index that varies reads only its lane."""
    values, indices = operation.operands
    values_vary, indices_vary = operation.varying
    axes = operation.parameters["dimension_numbers"]
    sizes = operation.parameters["slice_sizes"]
    if not indices_vary:
        lane_axis = len(shape_in_one_lane(operation.equation.outvars[0]))
        axes = axes._replace(offset_dims=(*axes.offset_dims, lane_axis))
        gathered = operation.apply(values, indices, dimension_numbers=axes, slice_sizes=(*sizes, operation.lanes))
        return _with_rows_apart_in_memory(gathered, rows=math.prod(sizes))
    indices = jnp.swapaxes(indices, -1, -2)  # the coordinates of an index must come last, after the lanes
    if values_vary:
        sizes = (*sizes, 1)
        axes = axes._replace(
            operand_batching_dims=(*axes.operand_batching_dims, values.ndim - 1),
            start_indices_batching_dims=(*axes.start_indices_batching_dims, indices.ndim - 2),
        )
    return operation.apply(
        values, indices, dimension_numbers=axes, slice_sizes=sizes, unique_indices=False, indices_are_sorted=False
    )


def _with_rows_apart_in_memory(gathered: Array, rows: int) -> Array:
    """The same array. On a CPU, XLA would leave its rows interleaved, so that each reader had to stride through them.

    Measured with jax 0.10.2 and 0.12.2: try without this at 0.13.
    """
    return _in_order_in_memory(gathered) if on_cpu() and rows > _MOST_INTERLEAVED_ROWS else gathered


def _scatter(operation: Operation) -> Array:
    """A shared index updates all lanes of an element as one slice. An index that varies updates only its lane."""
    totals = operation.operand_with_lanes(0)
    indices = operation.operands[1]
    updates = operation.operand_with_lanes(2)
    _, indices_vary, _ = operation.varying
    axes = operation.parameters["dimension_numbers"]
    if not indices_vary:
        axes = axes._replace(update_window_dims=(*axes.update_window_dims, updates.ndim - 1))
        return operation.apply(totals, indices, updates, dimension_numbers=axes)
    indices = jnp.swapaxes(indices, -1, -2)  # the coordinates of an index must come last, after the lanes
    axes = axes._replace(
        operand_batching_dims=(*axes.operand_batching_dims, totals.ndim - 1),
        scatter_indices_batching_dims=(*axes.scatter_indices_batching_dims, indices.ndim - 2),
    )
    return operation.apply(totals, indices, updates, dimension_numbers=axes, indices_are_sorted=False)


_ELEMENTWISE = (
    "abs add add_any and asinh bitcast_convert_type clamp complex convert_element_type copy cos cosh div eq erf erfc "
    "expm1 floor ge gt imag integer_pow is_finite le lgamma log log1p logistic lt max min mul ne neg not or pow "
    "real rem rsqrt select_n shift_left shift_right_arithmetic shift_right_logical sign sin sinh sqrt square "
    "stop_gradient sub tanh xor"
)
_ALONG_NAMED_AXES = "argmax argmin cumsum reduce_and reduce_max reduce_min reduce_or rev split squeeze unstack"
_RULES: dict[str, Callable[[Operation], Any]] = {
    **dict.fromkeys(_ELEMENTWISE.split(), _elementwise),
    **dict.fromkeys(_ALONG_NAMED_AXES.split(), _along_named_axes),
    "exp": _exponential,
    "concatenate": _joined,
    "stack": _joined,
    "reduce_sum": _sum,
    "optimization_barrier": _unchanged,
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "transpose": _transpose,
    "slice": _slice,
    "pad": _pad,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update,
    "gather": _gather,
    "scatter": _scatter,
    "scatter-add": _scatter,
}
