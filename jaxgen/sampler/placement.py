"""How a run's chains are shared out among devices and cores, within the memory that there is."""

import contextlib
import math
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxgen.design.problem import Problem
from jaxgen.errors import InputError
from jaxgen.sampler import cluster
from jaxgen.sampler.devices import cores, map_once
from jaxgen.sampler.memory import PROGRAM, free_memory, memory_needs
from jaxgen.sampler.schedule import work

ACROSS = PartitionSpec("chains")
_FILLING_WORK = 2e7  # of a cycle of all its chains, which keeps an accelerator busy
_MOST_DEFAULT_CHAINS, _MOST_LANES = 256, 512


@dataclass(frozen=True)
class Placement:
    """Each device runs `width` chains as one vectorised group, and a lone CPU runs a group on each of its `threads`."""

    precision: str
    devices: tuple[Any, ...]
    width: int = 1
    threads: int = 1
    host_bytes: float = 0

    @property
    def platform(self) -> str:
        return self.devices[0].platform

    @property
    def group(self) -> int:
        return self.width * len(self.devices)

    @property
    def mesh(self) -> Mesh:
        return Mesh(np.array(self.devices), tuple(ACROSS))

    def put(self, tree: Any, split: PartitionSpec = PartitionSpec()) -> Any:  # noqa: B008
        """On every device, or split among them."""
        sharding = NamedSharding(self.mesh, split) if len(self.devices) > 1 else self.devices[0]
        return map_once(lambda x: jax.device_put(x, sharding), tree)


def default_chains(problem: Problem, devices: list[Any]) -> int:
    """Four on a CPU, so that a seed gives the same draws on any number of cores. Accelerators take all that fit."""
    filling = 1 if devices[0].platform == "cpu" else 2 ** int(np.log2(max(_FILLING_WORK / work(problem), 1)))
    return len(devices) * math.ceil(np.clip(filling * len(devices), 4, _MOST_DEFAULT_CHAINS) / len(devices))


def place(
    problem: Problem, precision: str, devices: list[Any], memory: float | None = None, replicates: int = 1
) -> Placement:
    """As many chains at a time as fit. `memory` is the host's, in GB. Raises if even one at a time would not."""
    chains, needs = replicates * problem.model.mcmc.chains, memory_needs(problem, precision)
    devices = devices if jax.process_count() > 1 else devices[:chains]
    local = [device for device in devices if device.process_index == jax.process_index()]
    on_cpu, each = local[0].platform == "cpu", math.ceil(chains / len(devices))
    is_threaded, host = on_cpu and len(devices) == 1, needs.host + (replicates - 1) * (needs.host - PROGRAM)
    free = memory * 1e9 if memory else free_memory()
    room = (free - host) / len(local) if on_cpu else local[0].memory_stats()["bytes_limit"]
    most = int(-cluster.largest(-min((room - needs.device(each, 0)) // needs.running, each))[0])
    at_a_time = max(1, min(most, cores() if is_threaded else 1 if on_cpu else each))
    host += len(local) * needs.device(each, at_a_time) if on_cpu else chains * needs.held
    if most < 1 or cluster.largest(host > free)[0]:
        where, need, have = ("", host, free) if host > free else (" on each device", needs.device(each, 1), room)
        raise InputError(
            f"The run needs about {need / 1e9:.1f} GB of memory{where}, and has {have / 1e9:.1f} GB. Use fewer chains "
            "or a larger machine, save fewer effects, or say what it may take with --memory."
        )
    if is_threaded:
        return Placement(precision, tuple(devices), 1, at_a_time, host)
    return Placement(precision, tuple(devices), math.ceil(each / math.ceil(each / at_a_time)), 1, host)


def place_replicates(
    problem: Problem, precision: str, devices: list[Any], memory: float | None, replicates: int
) -> tuple[Placement, int]:
    """With the number of replicates to take at once: enough to fill the devices, as far as they fit."""
    chains = problem.model.mcmc.chains
    lanes = max(cores(), len(devices)) if devices[0].platform == "cpu" else len(devices) * _FILLING_WORK / work(problem)
    size = int(-cluster.largest(-min(math.ceil(lanes / chains), math.ceil(_MOST_LANES / chains), replicates))[0])
    while size > 1:
        with contextlib.suppress(InputError):
            return place(problem, precision, devices, memory, size), size
        size //= 2
    return place(problem, precision, devices, memory), 1
