"""Numba for the few passes that must go one animal at a time."""

from collections.abc import Callable, Sequence
from functools import cache, wraps
from typing import Any

_WORTH_COMPILING = 20_000  # elements of the first argument


def compiled_when_large(loop: Callable[..., Any], helpers: Sequence[Callable[..., Any]] = ()) -> Callable[..., Any]:
    """Compile `loop` for large inputs, with the `helpers` that it calls.

    On small inputs, loading the compiler takes longer than the loop.
    """

    @cache
    def compiled() -> Callable[..., Any]:
        import numba.extending

        for helper in helpers:
            numba.extending.register_jitable(helper)
        return numba.njit(loop, cache=True, nogil=True)

    @wraps(loop)
    def run(first: Any, *rest: Any) -> Any:
        return (compiled() if first.size > _WORTH_COMPILING else loop)(first, *rest)

    return run
