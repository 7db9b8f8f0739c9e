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
    def compiled(is_cached: bool) -> Callable[..., Any]:
        import numba.extending

        for helper in helpers:
            numba.extending.register_jitable(helper)
        return numba.njit(loop, cache=is_cached, nogil=True)

    @wraps(loop)
    def run(first: Any, *rest: Any) -> Any:
        if first.size <= _WORTH_COMPILING:
            return loop(first, *rest)
        try:
            return compiled(is_cached=True)(first, *rest)
        except OSError:  # Numba has no room to store the code, and has not yet run it
            return compiled(is_cached=False)(first, *rest)

    return run
