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
    """Connect this process to the others of its run.

    JAX finds them by itself under Slurm, Open MPI and on TPU pods. Elsewhere the environment must name them.
    """
    jax.config.update("jax_enable_preemption_service", False)  # it would take SIGTERM for itself
    try:
        jax.distributed.initialize(
            num_processes=_number_in_environment("JAX_NUM_PROCESSES"),
            process_id=_number_in_environment("JAX_PROCESS_ID"),
        )
    except (ValueError, RuntimeError) as error:
        raise InputError(
            f"Cannot join the other processes: {error} Start them with srun or mpirun, or set JAX_COORDINATOR_ADDRESS, "
            "JAX_NUM_PROCESSES and JAX_PROCESS_ID."
        ) from None


def _number_in_environment(name: str) -> int | None:
    text = os.environ.get(name)
    return int(text) if text else None


def is_leader() -> bool:
    """Whether this is the first process, which writes the results."""
    return jax.process_index() == 0


def largest(*numbers: float) -> list[float]:
    """Each number's maximum over the processes. All processes must call this together."""
    if jax.process_count() == 1:
        return list(numbers)
    by_process = multihost_utils.process_allgather(np.array(numbers, np.float32))
    return by_process.max(axis=0).tolist()


def sharing(names: list[str]) -> list[int]:
    """For each named resource of this machine, the number of processes on the machine that name it, with this one.

    All processes must call this together.
    """
    if jax.process_count() == 1:
        return [1] * len(names)
    machine = socket.gethostname()
    hashes = np.array([zlib.crc32(f"{machine} {name}".encode()) for name in names], np.uint32)
    (most_names,) = largest(len(hashes))
    by_process = multihost_utils.process_allgather(np.pad(hashes, (0, int(most_names) - len(hashes))))
    return [int((by_process == resource).any(axis=1).sum()) for resource in hashes]


@contextmanager
def failing_together() -> Iterator[None]:
    """Make an `InputError` in one process stop all of them, which would otherwise wait for it."""
    try:
        yield
    except InputError:
        largest(True)  # tells the others
        raise
    (another_has_failed,) = largest(False)
    if another_has_failed:
        raise InputError("Another process of this run has stopped. See its message.")


def on_host(tree: Any) -> Any:
    """A tree's arrays as whole NumPy arrays, with the parts that other processes hold."""

    def fetch(array: jax.Array) -> np.ndarray:
        if array.is_fully_addressable:
            return np.asarray(array)
        return multihost_utils.process_allgather(array, tiled=True)

    return jax.tree.map(fetch, tree)
