"""The few places where a CPU and an accelerator want the same arithmetic written differently."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import wraps
from typing import Any, TypeVar

import jax

Arrays = TypeVar("Arrays")

LONG_SUM = 2**15
"""From so many terms on, a CPU must take a float32 sum in parts, or it would lose digits."""

# The kind of device that code is being traced for. JAX caches a traced function separately for each of its values.
_platform = jax.make_user_context(None)
_has_several_lanes = jax.make_user_context(False)


def aimed_at(platform: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function so that it plans or traces code for this kind of device, whatever JAX's default is."""

    @wraps(function)
    def aimed(*arguments: Any) -> Any:
        with _platform(platform):
            return function(*arguments)

    return aimed


def on_cpu() -> bool:
    """Whether the code now being planned or traced will run on a CPU."""
    return (_platform.value or jax.default_backend()) == "cpu"


def for_lanes(count: int) -> AbstractContextManager:
    """The context in which code is traced for one lane of so many."""
    return _has_several_lanes(count > 1)


def has_several_lanes() -> bool:
    """Whether the code now being traced will run for several chains or right sides at once."""
    return _has_several_lanes.value


def unfused(arrays: Arrays) -> Arrays:
    """The same arrays, which on a CPU are computed in full before they are read.

    XLA would otherwise repeat their arithmetic in each reader, or fuse it with a gather and so fail to vectorise it.
    Its compiler for GPUs weighs such costs itself, and there each barrier is one more kernel. Measured with jax 0.10.2
    on a CPU and 0.11.2 on a GPU: try without the barrier at 0.13.
    """
    return jax.lax.optimization_barrier(arrays) if on_cpu() else arrays
