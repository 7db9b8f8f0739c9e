"""How a run's chains are shared out among devices and cores, within the memory that there is."""

import contextlib
import math
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding, SingleDeviceSharding

from jaxgen.errors import InputError
from jaxgen.mcmc.chains.memory_needs import PROGRAM, Needs, memory_needs
from jaxgen.mcmc.schedule import superchain_count, work
from jaxgen.problem.problem import Problem
from jaxgen.runtime import cluster
from jaxgen.runtime.cores import cores
from jaxgen.runtime.memory import device_memory, free_memory
from jaxgen.runtime.transfer import map_once

_AXIS = "chains"
SHARED, BY_SLOT = PartitionSpec(), PartitionSpec(_AXIS)
_FILLING_WORK = 1e8  # of a cycle of all its chains, which keeps an accelerator busy
_FEWEST_DEFAULT_CHAINS, _MOST_DEFAULT_CHAINS, _MOST_LANES = 4, 256, 512
_CPU_LANES = 16  # fewer do not fill a vector register, and then run no faster than one chain after another


def by_lane(array: Any) -> PartitionSpec:
    """For an array, or for a number of axes."""
    axes = array if isinstance(array, int) else array.ndim
    return PartitionSpec(*[None] * (axes - 1), _AXIS)


@dataclass(frozen=True)
class Placement:
    """Each device runs `slots` × `members` chains side by side. A lone CPU runs such a group on each of its `threads`.

    A slot's members belong to one superchain.
    """

    precision: str
    devices: tuple[Any, ...]
    slots: int = 1
    members: int = 1
    threads: int = 1
    host_bytes: float = 0

    @property
    def platform(self) -> str:
        return self.devices[0].platform

    @property
    def is_threaded(self) -> bool:
        return self.platform == "cpu" and len(self.devices) == 1

    @property
    def lanes(self) -> int:
        """Of one device."""
        return self.slots * self.members

    @property
    def at_a_time(self) -> int:
        return self.lanes * len(self.devices) * self.threads

    @property
    def mesh(self) -> Mesh:
        return Mesh(np.array(self.devices), (_AXIS,))

    def sharding(self, split: PartitionSpec) -> Sharding:
        return NamedSharding(self.mesh, split) if len(self.devices) > 1 else SingleDeviceSharding(self.devices[0])

    def shared(self, tree: Any) -> Any:
        """Whole on every device."""
        return map_once(lambda x: jax.device_put(x, self.sharding(SHARED)), tree)

    def by_lane(self, tree: Any) -> Any:
        """Split among the devices along the last axis."""
        return jax.tree.map(lambda x: self._split(x, by_lane(x)), tree)

    def by_slot(self, tree: Any) -> Any:
        """Split among the devices along the first axis."""
        return jax.tree.map(lambda x: self._split(x, BY_SLOT), tree)

    def _split(self, array: np.ndarray, split: PartitionSpec) -> jax.Array:
        return jax.make_array_from_callback(array.shape, self.sharding(split), array.__getitem__)


def default_chains(problem: Problem, devices: list[Any]) -> int:
    """Four on a CPU, so that a seed gives the same draws on any number of cores. Accelerators take all that fit."""
    filling = 1 if devices[0].platform == "cpu" else 2 ** int(np.log2(max(_FILLING_WORK / work(problem), 1)))
    chains = np.clip(filling * len(devices), _FEWEST_DEFAULT_CHAINS, _MOST_DEFAULT_CHAINS)
    return len(devices) * math.ceil(chains / len(devices))


def place(
    problem: Problem, precision: str, devices: list[Any], memory: float | None = None, replicates: int = 1
) -> Placement:
    """As many chains at a time as fit. `memory` is the host's, in GB. Raises if even one at a time would not."""
    chains, needs = problem.model.mcmc.chains, memory_needs(problem, precision)
    devices = devices if jax.process_count() > 1 else devices[: replicates * chains]
    local = [device for device in devices if device.process_index == jax.process_index()]
    on_cpu = local[0].platform == "cpu"
    host = needs.host + (replicates - 1) * (needs.host - PROGRAM)
    free = memory * 1e9 if memory else free_memory()
    room = (free - host) / len(local) if on_cpu else device_memory(local[0])

    for lanes in _widths(chains, replicates, len(devices), on_cpu):
        slots, members, groups = arrangement(chains, replicates, len(devices), lanes)
        held = needs.held(groups * slots, groups * slots * members)
        running = _running_at_once(room - held, needs, slots * members, min(groups, cores()))
        if running >= 1:
            break
    threads = running if on_cpu and len(devices) == 1 else 1
    on_device = held + max(threads, 1) * slots * members * needs.running
    host += len(local) * on_device if on_cpu else replicates * needs.held(superchain_count(chains), chains)
    if running < 1 or cluster.largest(host > free)[0]:
        where, need, have = ("", host, free) if host > free else (" on each device", on_device, room)
        raise InputError(
            f"The run needs about {need / 1e9:.1f} GB of memory{where}, and has {have / 1e9:.1f} GB. Use fewer chains "
            "or a larger machine, save fewer effects, or say what it may take with --memory."
        )
    return Placement(precision, tuple(devices), slots, members, threads, host)


def _widths(chains: int, replicates: int, devices: int, on_cpu: bool) -> list[int]:
    """The lanes to try on each device, from the most to one. On a CPU they do not depend on the cores."""
    if on_cpu:
        widest = _CPU_LANES if chains >= superchain_count(chains) * _CPU_LANES else 1
    else:
        widest = replicates * superchain_count(chains) * math.ceil(chains / superchain_count(chains))
    return [math.ceil(widest / 2**halvings) for halvings in range((widest - 1).bit_length() + 1)]


def arrangement(chains: int, replicates: int, devices: int, lanes: int) -> tuple[int, int, int]:
    """Each device's slots, their members, and the number of groups, with at most so many lanes and few empty."""
    superchain_size = math.ceil(chains / superchain_count(chains))
    members = _even_share(superchain_size, min(lanes, math.ceil(replicates * chains / devices)))
    all_slots = replicates * superchain_count(chains) * math.ceil(superchain_size / members)
    on_each = math.ceil(all_slots / devices)
    slots = _even_share(on_each, lanes // members)
    return slots, members, math.ceil(on_each / slots)


def _even_share(total: int, most: int) -> int:
    """The size of the fewest equal parts of at most `most`."""
    return math.ceil(total / math.ceil(total / most))


def _running_at_once(room: float, needs: Needs, lanes: int, wanted: int) -> int:
    """The groups that fit in every process."""
    return int(-cluster.largest(-math.floor(min(room / (lanes * needs.running), wanted)))[0])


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
