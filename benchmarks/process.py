"""Running one timed program."""

import os
import subprocess
import sys
import time
from typing import NamedTuple


class Finished(NamedTuple):
    output: str
    seconds: float


def run(
    *words: object, cores: int | None = None, allowed: tuple[int, ...] = (0,), timeout: float | None = None, **env: str
) -> Finished:
    """Run a command on the first few cores. Where the system cannot pin a process, it gets them all."""
    pin = None
    if cores and hasattr(os, "sched_setaffinity"):
        pin = lambda: os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])  # noqa: E731
    began = time.perf_counter()
    done = subprocess.run(
        list(map(str, words)), capture_output=True, text=True, env=os.environ | env, preexec_fn=pin, timeout=timeout
    )
    if done.returncode not in allowed:
        raise RuntimeError(f"{' '.join(map(str, words))} failed:\n{done.stderr[-2000:]}")
    return Finished(done.stdout, time.perf_counter() - began)


def python(*words: object, **options: object) -> Finished:
    return run(sys.executable, *words, **options)
