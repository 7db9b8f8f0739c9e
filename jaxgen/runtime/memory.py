"""How much memory there is, on the host and on a device."""

import ctypes
import platform
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from jaxgen.runtime import cluster

_LIBRARY = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


_GROUPS = Path("/sys/fs/cgroup")


def give_back() -> None:
    """The GNU C library keeps much that has been freed, which is a third of a large run's memory."""
    if _LIBRARY:
        _LIBRARY.malloc_trim(0)


def device_memory(device: Any) -> float:
    """An allocator that takes memory only as it is needed reports no limit."""
    return (device.memory_stats() or {}).get("bytes_limit", np.inf)


def free_memory() -> float:
    """This process's share, with what it has already taken.

    A container or a cluster's job may allow less than the machine. Processes under one limit share it equally.
    """
    limits = _limits()
    on_machine, *in_groups = cluster.sharing(["machine", *map(str, limits)])
    machine = psutil.virtual_memory().available / on_machine + psutil.Process().memory_info().rss
    return min([machine, *(limit / count for limit, count in zip(limits.values(), in_groups, strict=True))])


def _limits() -> dict[Path, int]:
    """Of this process's control groups and those above them, in either version."""
    listed = Path("/proc/self/cgroup")
    files = []
    for _, kind, group in (line.split(":", 2) for line in (listed.read_text().splitlines() if listed.exists() else ())):
        name = "memory.limit_in_bytes" if kind else "memory.max"
        files += [_GROUPS / kind / folder.relative_to("/") / name for folder in (Path(group), *Path(group).parents)]
    return {file: int(text) for file in files if file.is_file() and (text := file.read_text().strip()).isdecimal()}
