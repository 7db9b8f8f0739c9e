"""Control flow that a CPU and a GPU both run without copying."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

Carry = TypeVar("Carry")


def only_if(condition: Bool[Array, ""], change: Callable[[Carry], Carry], carry: Carry) -> Carry:
    """A loop of one turn or none. It updates `carry` in place, where `lax.cond` would copy it."""
    return jax.lax.while_loop(
        lambda state: state[0], lambda state: (jnp.zeros_like(condition), change(state[1])), (condition, carry)
    )[1]
