"""How much memory there is, on the host and on a device."""

import ctypes
import platform
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from jaxgen.runtime import cluster

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_CONTROL_GROUPS = Path("/sys/fs/cgroup")
_GROUPS_OF_THIS_PROCESS = Path("/proc/self/cgroup")


def release_freed_memory() -> None:
    """Return freed memory to the operating system.

    The GNU C library otherwise keeps much of it, which is a third of a large run's memory.
    """
    if _GLIBC:
        _GLIBC.malloc_trim(0)


def device_memory(device: Any) -> float:
    """A device's memory in bytes. It is infinite if the allocator takes memory only as needed, and reports no limit."""
    statistics = device.memory_stats() or {}
    return statistics.get("bytes_limit", np.inf)


def free_memory() -> float:
    """The bytes of the host's memory that this process may use, including what it has already taken.

    A container or a cluster's job may allow less than the machine has. Processes under one limit share it equally.
    """
    limits = _limits()
    processes_on_machine, *processes_under_limit = cluster.sharing(["machine", *map(str, limits)])
    already_taken = psutil.Process().memory_info().rss
    share_of_machine = psutil.virtual_memory().available / processes_on_machine + already_taken
    shares_of_limits = [limit / count for limit, count in zip(limits.values(), processes_under_limit, strict=True)]
    return min([share_of_machine, *shares_of_limits])


def _limits() -> dict[Path, int]:
    """The limits in bytes that Linux's control groups set on this process's memory, by the file that states each."""
    limits = {}
    for file in _limit_files():
        if file.is_file():
            text = file.read_text().strip()
            if text.isdecimal():  # a group without a limit says "max"
                limits[file] = int(text)
    return limits


def _limit_files() -> list[Path]:
    """The files that may hold a limit, for this process's control groups and all groups above them."""
    if not _GROUPS_OF_THIS_PROCESS.exists():
        return []
    files = []
    for line in _GROUPS_OF_THIS_PROCESS.read_text().splitlines():
        _, controller, group = line.split(":", 2)
        # Only version 1 of control groups names a controller.
        name = "memory.limit_in_bytes" if controller else "memory.max"
        for folder in (Path(group), *Path(group).parents):
            files.append(_CONTROL_GROUPS / controller / folder.relative_to("/") / name)
    return files
