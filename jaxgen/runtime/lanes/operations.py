"""Each of JAX's array operations, carried out for all lanes at once.

An operand that differs between lanes has one more axis than the traced program expects, and that axis is its last.
Operations count their axes from the front, so most need only be told of the new one. The tests hold every rule against
`jax.vmap`, which also serves any operation that has no rule here.
"""

from __future__ import annotations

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

_LONG = 256  # elements, below which a kernel's own speed does not matter


@dataclass(frozen=True)
class Operation:
    """One equation of a traced program, with the values of its operands."""

    equation: JaxprEqn
    operands: Sequence[Any]
    lanes: int

    @property
    def parameters(self) -> dict[str, Any]:
        return self.equation.params

    @property
    def varying(self) -> list[bool]:
        """Which operands differ between lanes."""
        return [varies(value, variable) for value, variable in zip(self.operands, self.equation.invars, strict=True)]

    def in_lanes(self, at: int) -> Array:
        """An operand with a value in every lane."""
        return in_lanes(self.operands[at], self.equation.invars[at], self.lanes)

    def on(self, *operands: Any, **changes: Any) -> Any:
        """The same operation on other operands, with some of its parameters changed."""
        return self.equation.primitive.bind(*operands, **self.parameters | changes)


def shape_of(variable: Any) -> tuple[int, ...]:
    """In one lane."""
    return variable.aval.shape


def varies(value: Any, variable: Any) -> bool:
    return jnp.ndim(value) > len(shape_of(variable))


def in_lanes(value: Any, variable: Any, lanes: int) -> Array:
    if varies(value, variable):
        return value
    shape = shape_of(variable)
    return lax.broadcast_in_dim(value, (*shape, lanes), tuple(range(len(shape))))


def carry_out(operation: Operation) -> Any:
    """At least one operand differs between lanes."""
    return _RULES.get(operation.equation.primitive.name, _by_vmap)(operation)


def _by_vmap(operation: Operation) -> Any:
    in_axes = [-1 if is_varying else None for is_varying in operation.varying]
    return jax.vmap(operation.on, in_axes, out_axes=-1)(*operation.operands)


def _elementwise(operation: Operation) -> Array:
    shape = shape_of(operation.equation.outvars[0])
    takes_scalars = operation.equation.primitive.name not in ("add_any", "select_n")
    stretched = []
    for value, variable in zip(operation.operands, operation.equation.invars, strict=True):
        if operation.lanes == 1 and not varies(value, variable):
            value = _kept_from_tiled_emitter(value)
        axes = (*range(len(shape_of(variable))), *[len(shape)] * varies(value, variable))
        stretched.append(
            lax.broadcast_in_dim(value, (*shape, operation.lanes), axes) if axes or not takes_scalars else value
        )
    return operation.on(*stretched)


def _kept_from_tiled_emitter(shared: Any) -> Any:
    """The same values, between broadcast bounds.

    In jaxlib 0.10, a CPU kernel with no broadcast in it goes to a new emitter, whose code is five times slower. One
    lane needs no broadcast of its own. This can go once the floor is jaxlib 0.12, which does not have the fault.
    """
    if jnp.size(shared) < _LONG or not jnp.issubdtype(shared.dtype, jnp.floating):
        return shared
    bound = np.array(np.inf, shared.dtype)
    return lax.clamp(-bound, shared, bound)


def _along_named_axes(operation: Operation) -> Any:
    return operation.on(*map(operation.in_lanes, range(len(operation.operands))))


def _reduction(operation: Operation) -> Array:
    return operation.on(_as_written(operation.operands[0]))


def _as_written(array: Array) -> Array:
    """Left to itself, XLA lays an array out on a GPU to suit a sum along it, which puts the lanes first again."""
    if on_cpu() or array.size < _LONG * array.shape[-1]:
        return array
    return with_layout_constraint(array, Layout(major_to_minor=tuple(range(array.ndim))))


def _unchanged(operation: Operation) -> Any:
    return operation.on(*operation.operands)


def _broadcast(operation: Operation) -> Array:
    shape, axes = operation.parameters["shape"], operation.parameters["broadcast_dimensions"]
    return lax.broadcast_in_dim(operation.operands[0], (*shape, operation.lanes), (*axes, len(shape)))


def _reshape(operation: Operation) -> Array:
    order = operation.parameters["dimensions"]
    shape = (*operation.parameters["new_sizes"], operation.lanes)
    return lax.reshape(operation.operands[0], shape, order and (*order, len(order)))


def _transpose(operation: Operation) -> Array:
    order = operation.parameters["permutation"]
    return lax.transpose(operation.operands[0], (*order, len(order)))


def _slice(operation: Operation) -> Array:
    starts, limits, strides = (operation.parameters[name] for name in ("start_indices", "limit_indices", "strides"))
    return lax.slice(operation.operands[0], (*starts, 0), (*limits, operation.lanes), strides and (*strides, 1))


def _pad(operation: Operation) -> Array:
    if operation.varying[1]:
        return _by_vmap(operation)
    return operation.on(*operation.operands, padding_config=(*operation.parameters["padding_config"], (0, 0, 0)))


def _dynamic_slice(operation: Operation) -> Array:
    values, *starts = operation.operands
    if any(operation.varying[1:]):
        return _by_vmap(operation)
    sizes = (*operation.parameters["slice_sizes"], operation.lanes)
    return operation.on(values, *starts, jnp.zeros_like(starts[0]), slice_sizes=sizes)


def _dynamic_update(operation: Operation) -> Array:
    starts = operation.operands[2:]
    if any(operation.varying[2:]):
        return _by_vmap(operation)
    return operation.on(operation.in_lanes(0), operation.in_lanes(1), *starts, jnp.zeros_like(starts[0]))


def _gather(operation: Operation) -> Array:
    (values, indices), (values_vary, indices_vary) = operation.operands, operation.varying
    numbers, sizes = operation.parameters["dimension_numbers"], operation.parameters["slice_sizes"]
    if not indices_vary:
        lane_axis = len(shape_of(operation.equation.outvars[0]))
        numbers = numbers._replace(offset_dims=(*numbers.offset_dims, lane_axis))
        return operation.on(values, indices, dimension_numbers=numbers, slice_sizes=(*sizes, operation.lanes))
    indices = jnp.swapaxes(indices, -1, -2)  # an index's own coordinates must come last
    if values_vary:
        sizes = (*sizes, 1)
        numbers = numbers._replace(
            operand_batching_dims=(*numbers.operand_batching_dims, values.ndim - 1),
            start_indices_batching_dims=(*numbers.start_indices_batching_dims, indices.ndim - 2),
        )
    hints = {"unique_indices": False, "indices_are_sorted": False}
    return operation.on(values, indices, dimension_numbers=numbers, slice_sizes=sizes, **hints)


def _scatter(operation: Operation) -> Array:
    totals, indices, updates = operation.in_lanes(0), operation.operands[1], operation.in_lanes(2)
    numbers = operation.parameters["dimension_numbers"]
    if not operation.varying[1]:
        numbers = numbers._replace(update_window_dims=(*numbers.update_window_dims, updates.ndim - 1))
        return operation.on(totals, indices, updates, dimension_numbers=numbers)
    indices = jnp.swapaxes(indices, -1, -2)
    numbers = numbers._replace(
        operand_batching_dims=(*numbers.operand_batching_dims, totals.ndim - 1),
        scatter_indices_batching_dims=(*numbers.scatter_indices_batching_dims, indices.ndim - 2),
    )
    return operation.on(totals, indices, updates, dimension_numbers=numbers, indices_are_sorted=False)


_ELEMENTWISE = (
    "abs add add_any and asinh bitcast_convert_type clamp complex convert_element_type copy cos cosh div eq erf erfc "
    "exp expm1 floor ge gt imag integer_pow is_finite le lgamma log log1p logistic lt max min mul ne neg not or pow "
    "real rem rsqrt select_n shift_left shift_right_arithmetic shift_right_logical sign sin sinh sqrt square "
    "stop_gradient sub tanh xor"
)
_ALONG_NAMED_AXES = (
    "argmax argmin concatenate cumsum reduce_and reduce_max reduce_min reduce_or rev split squeeze stack unstack"
)
_RULES: dict[str, Callable[[Operation], Any]] = {
    **dict.fromkeys(_ELEMENTWISE.split(), _elementwise),
    **dict.fromkeys(_ALONG_NAMED_AXES.split(), _along_named_axes),
    "reduce_sum": _reduction,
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
