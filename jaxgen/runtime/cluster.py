"""Several processes as one run. Each reads the model and takes the same decisions, and the first writes the results."""

import os
import socket
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxgen.errors import InputError


def join() -> None:
    """JAX finds the others under Slurm, Open MPI and on TPU pods. Elsewhere the environment names them."""
    count, rank = (os.environ.get(name) for name in ("JAX_NUM_PROCESSES", "JAX_PROCESS_ID"))
    jax.config.update("jax_enable_preemption_service", False)  # it would take SIGTERM for itself
    try:
        jax.distributed.initialize(None, int(count) if count else None, int(rank) if rank else None)
    except (ValueError, RuntimeError) as error:
        raise InputError(
            f"Cannot join the other processes: {error} Start them with srun or mpirun, or set JAX_COORDINATOR_ADDRESS, "
            "JAX_NUM_PROCESSES and JAX_PROCESS_ID."
        ) from None


def is_leader() -> bool:
    return jax.process_index() == 0


def largest(*numbers: float) -> list[float]:
    """Each number's maximum over the processes, all of which must ask."""
    if jax.process_count() == 1:
        return list(numbers)
    return multihost_utils.process_allgather(np.array(numbers, np.float32)).max(axis=0).tolist()


def sharing(names: list[str]) -> list[int]:
    """For each of these things on this machine, the number of processes that name it too. All must ask."""
    if jax.process_count() == 1:
        return [1] * len(names)
    codes = np.array([zlib.crc32(f"{socket.gethostname()} {name}".encode()) for name in names], np.uint32)
    (longest,) = largest(len(codes))
    named = multihost_utils.process_allgather(np.pad(codes, (0, int(longest) - len(codes))))
    return [int((named == code).any(axis=1).sum()) for code in codes]


@contextmanager
def together() -> Iterator[None]:
    """Bad input in one process stops all, where they would otherwise wait for it."""
    try:
        yield
    except InputError:
        largest(True)
        raise
    if largest(False)[0]:
        raise InputError("Another process of this run has stopped. See its message.")


def on_host(tree: Any) -> Any:
    return jax.tree.map(
        lambda x: np.asarray(x) if x.is_fully_addressable else multihost_utils.process_allgather(x, tiled=True), tree
    )
