"""Numba for the few passes that must go one animal at a time."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

_WORTH_COMPILING = 20_000  # elements of the first argument


def compiled_when_large(loop: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `loop` for large inputs. On small ones, loading the compiler takes longer than the loop."""

    @cache
    def compiled() -> Callable[..., Any]:
        import numba

        return numba.njit(loop, cache=True, nogil=True)

    @wraps(loop)
    def run(first: Any, *rest: Any) -> Any:
        return (compiled() if first.size > _WORTH_COMPILING else loop)(first, *rest)

    return run
