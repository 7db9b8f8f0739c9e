"""Running timed programs."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple


class Finished(NamedTuple):
    output: str
    seconds: float
    peak_bytes: int
    status: int


def lanes(count: int, cores: int = 1) -> ThreadPoolExecutor:
    """Threads whose programs each run on separate cores. Where the system cannot pin them, they get all cores."""
    if not hasattr(os, "sched_setaffinity"):
        return ThreadPoolExecutor(count)
    free = sorted(os.sched_getaffinity(0))
    shares = [free[first : first + cores] for first in range(0, len(free), cores)][:count]
    return ThreadPoolExecutor(len(shares), initializer=lambda: os.sched_setaffinity(0, shares.pop()))


def run(*words: object, allowed: tuple[int, ...] = (0,), timeout: float = 1e6, **env: str) -> Finished:
    began = time.perf_counter()
    command = list(map(str, words))
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(command, stdout=output, stderr=errors, env=os.environ | env)
        alarm = threading.Timer(timeout, process.kill)
        alarm.start()
        _, status, usage = os.wait4(process.pid, 0)  # which also tells its peak memory
        alarm.cancel()
        seconds = time.perf_counter() - began
        process.returncode = os.waitstatus_to_exitcode(status)
        if seconds > timeout:
            raise subprocess.TimeoutExpired(command, timeout)
        output.seek(0)
        errors.seek(0)
        if process.returncode not in allowed:
            raise RuntimeError(f"{' '.join(command)} failed:\n{errors.read()[-2000:]}")
        print(f"{seconds:6.1f} s  {' '.join(command[1:])[-110:]}", file=sys.stderr)
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return Finished(output.read(), seconds, peak, process.returncode)


def python(*words: object, **options: object) -> Finished:
    return run(sys.executable, *words, **options)
