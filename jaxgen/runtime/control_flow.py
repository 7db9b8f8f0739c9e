"""Control flow that a CPU and a GPU both run without copying."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

Carry = TypeVar("Carry")


def only_if(condition: Bool[Array, ""], change: Callable[[Carry], Carry], carry: Carry) -> Carry:
    """A loop of one turn or none. It updates `carry` in place, where `lax.cond` would copy it.

    The loop's test must compute something. In a CUDA graph of jax 0.11, a loop that only reads a flag does not wait
    for the work before it.
    """

    def turn(state: tuple[Array, Carry]) -> tuple[Array, Carry]:
        return jnp.zeros_like(state[0]), change(state[1])

    return jax.lax.while_loop(lambda state: state[0] > 0, turn, (condition.astype(jnp.int32), carry))[1]
