"""Spreading work on the host over its cores. Threads suffice, since NumPy, SciPy and Arrow release Python's lock."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")


def cores() -> int:
    """Those that this process may use, which on a cluster are fewer than the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def streamed(function: Callable[[Item], Answer], items: Iterable[Item]) -> Iterator[Answer]:
    """The answers in the items' order. If several items fail, the first one's error is raised.

    Only about one item for each core is in hand at a time, so that a long file's blocks are never all in memory.
    """
    threads = cores()
    running: deque[Future[Answer]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        try:
            for item in items:
                running.append(pool.submit(function, item))
                if len(running) > threads:
                    yield running[0].result()
                    running.popleft()
        except Exception:
            for earlier in running:
                earlier.result()
            raise
        yield from (future.result() for future in running)


def in_parallel(function: Callable[[Item], Answer], items: Iterable[Item]) -> list[Answer]:
    return list(streamed(function, items))


def concurrently(*tasks: Callable[[], Any]) -> list[Any]:
    """The results of tasks that do not depend on each other."""
    return in_parallel(lambda task: task(), tasks)


def spans(count: int, width: int) -> list[slice]:
    """`count` items in runs of at most `width`."""
    return [slice(first, first + width) for first in range(0, count, width)]
