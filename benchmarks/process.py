"""Running timed programs."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple


class Finished(NamedTuple):
    output: str
    seconds: float


def lanes(count: int, cores: int = 1) -> ThreadPoolExecutor:
    """Threads whose programs each run on cores of their own. Where the system cannot pin them, they get all cores."""
    if not hasattr(os, "sched_setaffinity"):
        return ThreadPoolExecutor(count)
    free = sorted(os.sched_getaffinity(0))
    shares = [free[first : first + cores] for first in range(0, len(free), cores)][:count]
    return ThreadPoolExecutor(len(shares), initializer=lambda: os.sched_setaffinity(0, shares.pop()))


def run(*words: object, allowed: tuple[int, ...] = (0,), timeout: float | None = None, **env: str) -> Finished:
    began = time.perf_counter()
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, env=os.environ | env, timeout=timeout)
    if done.returncode not in allowed:
        raise RuntimeError(f"{' '.join(map(str, words))} failed:\n{done.stderr[-2000:]}")
    return Finished(done.stdout, time.perf_counter() - began)


def python(*words: object, **options: object) -> Finished:
    return run(sys.executable, *words, **options)
