"""Spreading work on the host over its cores. Threads suffice, since NumPy, SciPy and Arrow release Python's lock."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def cores() -> int:
    """The number of cores that this process may use, which on a cluster is less than the machine has."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def streamed(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Apply the function to the items in parallel, and yield its results in the items' order.

    Only about one item for each core is held at a time, so that a long file's blocks are never all in memory. If
    several items fail, the first one's error is raised.
    """
    threads = cores()
    running: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        try:
            for item in items:
                running.append(pool.submit(function, item))
                if len(running) > threads:
                    yield running[0].result()
                    running.popleft()
        except Exception:
            # The error may come from reading the next item. An earlier item's error goes before it.
            for earlier in running:
                earlier.result()
            raise
        for future in running:
            yield future.result()


def in_parallel(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """The function's result for each item, in the items' order."""
    return list(streamed(function, items))


def concurrently(*tasks: Callable[[], Any]) -> list[Any]:
    """The results of tasks that do not depend on each other, run in parallel."""
    return in_parallel(lambda task: task(), tasks)


def spans(count: int, width: int) -> list[slice]:
    """Consecutive slices that cover `count` items, with at most `width` in each."""
    return [slice(first, first + width) for first in range(0, count, width)]
