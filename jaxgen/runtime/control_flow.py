"""Control flow that a CPU and a GPU both run without copying."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

Carry = TypeVar("Carry")


def only_if(condition: Bool[Array, ""], change: Callable[[Carry], Carry], carry: Carry) -> Carry:
    """`change(carry)` if the condition holds, and otherwise `carry`.

    It is written as a loop of one iteration or none, which updates `carry` in place where `lax.cond` would copy it.
    """

    def has_iterations_left(state: tuple[Array, Carry]) -> Array:
        # The test must compute something: in a CUDA graph, a loop that only reads a flag does not wait for the work
        # before it. Seen with jax 0.11.2 on a GPU: try a plain flag at 0.13.
        iterations_left, _ = state
        return iterations_left > 0

    def iterate(state: tuple[Array, Carry]) -> tuple[Array, Carry]:
        iterations_left, unchanged = state
        return jnp.zeros_like(iterations_left), change(unchanged)

    _, result = jax.lax.while_loop(has_iterations_left, iterate, (condition.astype(jnp.int32), carry))
    return result
