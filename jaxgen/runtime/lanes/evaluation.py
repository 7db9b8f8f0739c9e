"""Tracing a function for one lane, and evaluating its calls, loops and branches for all lanes at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import ClosedJaxpr, Literal
from jaxtyping import Array

from jaxgen.runtime.lanes.operations import Operation, carry_out, in_lanes, shape_of, varies


def side_by_side(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `jax.vmap` over the last axis of every argument and result, but that axis stays last throughout.

    What the function closes over is shared by the lanes, and is never copied for each.
    """

    def for_all_lanes(*arguments: Any) -> Any:
        arrays = jax.tree.leaves(arguments)
        lanes = arrays[0].shape[-1]
        one_lane = jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape[:-1], array.dtype), arguments)
        program, results = jax.make_jaxpr(function, return_shape=True)(*one_lane)
        return jax.tree.unflatten(jax.tree.structure(results), _results_in_lanes(program, lanes, *arrays))

    return for_all_lanes


def _evaluate(program: ClosedJaxpr, lanes: int, *arguments: Any) -> list[Any]:
    jaxpr = program.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*program.consts, *arguments], strict=True))

    def value_of(variable: Any) -> Any:
        return variable.val if isinstance(variable, Literal) else values[variable]

    for equation in jaxpr.eqns:
        operation = Operation(equation, [value_of(variable) for variable in equation.invars], lanes)
        if equation.primitive.name in _PROGRAMS_WITHIN:
            results = _PROGRAMS_WITHIN[equation.primitive.name](operation)
        elif any(operation.varying):
            results = carry_out(operation)
        else:
            results = operation.on(*operation.operands)
        values.update(zip(equation.outvars, results if equation.primitive.multiple_results else [results], strict=True))
    return [value_of(variable) for variable in jaxpr.outvars]


def _results_in_lanes(program: ClosedJaxpr, lanes: int, *arguments: Any) -> list[Array]:
    results = _evaluate(program, lanes, *arguments)
    return [in_lanes(*pair, lanes) for pair in zip(results, program.jaxpr.outvars, strict=True)]


def _call(name: str, operation: Operation) -> list[Any]:
    """Derivatives have been taken by now, so a function with one of its own is only called."""
    return _evaluate(operation.parameters[name], operation.lanes, *operation.operands)


def _reached(program: ClosedJaxpr, varying: Sequence[bool]) -> list[bool]:
    """Which results may depend on the arguments that vary."""
    reached = {variable for variable, is_varying in zip(program.jaxpr.invars, varying, strict=True) if is_varying}

    def is_reached(variable: Any) -> bool:
        return not isinstance(variable, Literal) and variable in reached

    for equation in program.jaxpr.eqns:
        if any(map(is_reached, equation.invars)):
            reached.update(equation.outvars)
    return [is_reached(variable) for variable in program.jaxpr.outvars]


class _Carry:
    """What a loop hands from one turn to the next. A part that comes to vary must have lanes from the start."""

    def __init__(self, body: ClosedJaxpr, varying: list[bool], place: slice, lanes: int) -> None:
        self._variables, self._lanes = body.jaxpr.invars[place], lanes
        varying = varying.copy()
        for _ in self._variables:
            after_a_turn = [a or b for a, b in zip(varying[place], _reached(body, varying), strict=False)]
            if after_a_turn == varying[place]:
                break
            varying[place] = after_a_turn
        self.varying = varying[place]

    def of(self, values: Sequence[Any]) -> list[Any]:
        parts = zip(values, self._variables, self.varying, strict=True)
        return [in_lanes(value, variable, self._lanes) if varies else value for value, variable, varies in parts]


def _scan(operation: Operation) -> list[Any]:
    body, equation, operands = operation.parameters["jaxpr"], operation.equation, operation.operands
    # What is scanned over, or stacked, has one more axis outside the body than inside it.
    carried = sum(shape_of(a) == shape_of(b) for a, b in zip(equation.outvars, body.jaxpr.outvars, strict=True))
    unscanned = sum(shape_of(a) == shape_of(b) for a, b in zip(equation.invars, body.jaxpr.invars, strict=True))
    place = slice(unscanned - carried, unscanned)
    carry = _Carry(body, operation.varying, place, operation.lanes)

    def turn(values: list[Any], rows: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        results = _evaluate(body, operation.lanes, *operands[: place.start], *values, *rows)
        return carry.of(results[:carried]), results[carried:]

    options = {name: operation.parameters[name] for name in ("length", "reverse", "unroll")}
    last, stacked = lax.scan(turn, carry.of(operands[place]), operands[place.stop :], **options)
    return [*last, *stacked]


def _while(operation: Operation) -> list[Any]:
    """If the lanes stop at different turns, those that have stopped keep their values."""
    test, body, lanes = operation.parameters["cond_jaxpr"], operation.parameters["body_jaxpr"], operation.lanes
    for_test, for_body = operation.parameters["cond_nconsts"], operation.parameters["body_nconsts"]
    operands, varying = operation.operands, operation.varying
    place, start = slice(for_body, None), operands[for_test + for_body :]
    carry = _Carry(body, varying[for_test:], place, lanes)
    (stop_apart,) = _reached(test, [*varying[:for_test], *carry.varying])
    if stop_apart:
        carry.varying = [True] * len(start)

    def goes_on(values: list[Any]) -> Array:
        return _evaluate(test, lanes, *operands[:for_test], *values)[0]

    def turn(values: list[Any]) -> list[Any]:
        results = carry.of(_evaluate(body, lanes, *operands[for_test : for_test + for_body], *values))
        return (
            jax.tree.map(partial(jnp.where, goes_on(values)), results, values) if stop_apart and lanes > 1 else results
        )

    return lax.while_loop(lambda values: jnp.any(goes_on(values)), turn, carry.of(start))


def _branch(operation: Operation) -> list[Any]:
    """Where lanes choose differently, every branch is evaluated. That is skipped if all choose the first."""
    choice, *operands = operation.operands
    branches = [partial(_results_in_lanes, each, operation.lanes) for each in operation.parameters["branches"]]
    if not varies(choice, operation.equation.invars[0]):
        return lax.switch(choice, branches, *operands)

    def each_its_choice(*operands: Any) -> list[Array]:
        outcomes = zip(*(branch(*operands) for branch in branches), strict=True)
        return [lax.select_n(jnp.broadcast_to(choice, cases[0].shape), *cases) for cases in outcomes]

    return lax.cond(jnp.any(choice != 0), each_its_choice, branches[0], *operands)


_PROGRAMS_WITHIN: dict[str, Callable[[Operation], list[Any]]] = {
    "jit": partial(_call, "jaxpr"),
    "custom_jvp_call": partial(_call, "call_jaxpr"),
    "custom_vjp_call": partial(_call, "call_jaxpr"),
    "scan": _scan,
    "while": _while,
    "cond": _branch,
}
