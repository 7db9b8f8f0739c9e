"""Numba for the few passes that must go one animal at a time."""

from collections.abc import Callable, Sequence
from functools import cache, wraps
from typing import Any

_WORTH_COMPILING = 20_000  # elements of the first argument


def compiled_when_large(loop: Callable[..., Any], helpers: Sequence[Callable[..., Any]] = ()) -> Callable[..., Any]:
    """Wrap `loop` so that Numba compiles it, with the `helpers` that it calls, if its first argument is a large array.

    A small input runs as plain Python, since loading the compiler would take longer than the loop.
    """

    @cache
    def compiled(is_cached: bool) -> Callable[..., Any]:
        import numba.extending

        for helper in helpers:
            numba.extending.register_jitable(helper)
        return numba.njit(loop, cache=is_cached, nogil=True)

    @wraps(loop)
    def run(first: Any, *others: Any) -> Any:
        if first.size <= _WORTH_COMPILING:
            return loop(first, *others)
        try:
            return compiled(is_cached=True)(first, *others)
        except OSError:  # there is no room to store the compiled code, which has not yet run
            return compiled(is_cached=False)(first, *others)

    return run
