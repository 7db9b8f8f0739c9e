"""The few places where a CPU and an accelerator want the same arithmetic written differently."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import jax

Arrays = TypeVar("Arrays")

_platform = jax.make_user_context(None)  # JAX's caches of traced functions tell its values apart


def aimed_at(platform: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, as it plans or traces code for this kind of device."""

    @wraps(function)
    def aimed(*arguments: Any) -> Any:
        with _platform(platform):
            return function(*arguments)

    return aimed


def on_cpu() -> bool:
    """Whether the code now being planned or traced will run on one."""
    return (_platform.value or jax.default_backend()) == "cpu"


def unfused(arrays: Arrays) -> Arrays:
    """On a CPU, compute these in full before they are read.

    XLA would otherwise repeat their arithmetic in each reader, or join it to a gather and so fail to vectorise it. Its
    compiler for GPUs weighs such costs itself, and there each separation is one more kernel.
    """
    return jax.lax.optimization_barrier(arrays) if on_cpu() else arrays
