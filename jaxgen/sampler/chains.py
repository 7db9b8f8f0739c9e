"""The chains of one problem, or of several replicates of one shape, advanced together a chunk at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from operator import itemgetter
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxgen.design.problem import Problem
from jaxgen.model.joint import Design
from jaxgen.model.position import Errors, Position
from jaxgen.sampler import cluster, devices, schedule, tuning
from jaxgen.sampler.chunk import Chunk, Span, Tally
from jaxgen.sampler.explore import Tuning
from jaxgen.sampler.memory import give_back
from jaxgen.sampler.move import Cycle
from jaxgen.sampler.placement import ACROSS, Placement
from jaxgen.sampler.plan import plan_cycle
from jaxgen.sampler.start import Starts

_TUNED_ON = 4  # chains


class Progress(NamedTuple):
    """Of one problem over one chunk: its trace as (chain, cycle, quantity), and each chain's tally if it was wanted."""

    trace: np.ndarray
    tallies: list[Tally]


def plan_chunk(problem: Problem, precision: str, cycle: Cycle | None = None) -> Chunk:
    saved, length = tuple(problem.saved.values()), schedule.chunk_length(problem)
    arrays = cycle or plan_cycle(problem), problem.design, problem.reporting.report
    return devices.cast(Chunk(*arrays, saved, length, schedule.stride(problem)), precision)


def run_group(shared: Chunk, span: Span, lanes: tuple[Chunk, Any, Position]) -> Any:
    """Each lane is a chain: the arrays that are its replicate's own, its key and its position."""

    def run(own: Chunk, key: Any, position: Position) -> Any:
        return eqx.combine(shared, own)(key, position, span)

    if len(lanes[1]) > 1:
        return jax.vmap(run)(*lanes)
    # Under vmap, even one chain's gathers and scatters take their slower, batched form.
    return jax.tree.map(lambda x: x[None], run(*jax.tree.map(itemgetter(0), lanes)))


@cache
def _jitted(mesh: Mesh, platform: str) -> Any:
    if mesh.size == 1:
        return devices.compiled(run_group, platform)
    specs = PartitionSpec(), PartitionSpec(), ACROSS
    sharded = jax.shard_map(run_group, mesh=mesh, in_specs=specs, out_specs=ACROSS, check_vma=False)
    return devices.compiled(sharded, platform, out_shardings=NamedSharding(mesh, ACROSS))  # even for empty arrays


def _stacked(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *own: np.stack(own), *trees)


class Chains:
    """Lanes are each problem's chains in turn. A group of them runs as one call, and the last is filled up."""

    def __init__(self, problems: Sequence[Problem], placement: Placement, chunks: Sequence[Chunk] = ()) -> None:
        self.placement, self.cycles, self._each = placement, 0, problems[0].model.mcmc.chains
        chunks = chunks or [plan_chunk(problem, placement.precision) for problem in problems]
        self._chunks, self._keys, starts = placement.put(list(chunks)), list[np.ndarray](), list[Position]()
        # Indices that replicates have in common stay single, since gathers by a stack of them are slow.
        self._is_own = jax.tree.map(
            lambda first, *rest: any(x.dtype.kind == "f" or not np.array_equal(x, first) for x in rest), *chunks
        )
        for problem in problems:
            rngs, dispersed = np.random.default_rng(problem.model.mcmc.seed).spawn(self._each), Starts(problem)
            self._keys += [rng.integers(2**32, size=2, dtype=np.uint32) for rng in rngs]
            own = [devices.cast(dispersed.draw(rng), placement.precision) for rng in rngs[: schedule.teams(self._each)]]
            starts += [own[k % len(own)] for k in range(self._each)]
        self._group_keys, self.positions = self._grouped(self._keys), starts
        self._arguments: tuple[Chunk, list[Chunk]] | None = None

    def _grouped(self, lanes: Sequence[Any]) -> list[Any]:
        size = self.placement.group
        lanes = [*lanes, *[lanes[-1]] * (-len(lanes) % size)]
        return [self.placement.put(_stacked(lanes[at : at + size]), ACROSS) for at in range(0, len(lanes), size)]

    def _lanes(self, groups: list[Any]) -> list[Any]:
        lanes = (
            jax.tree.map(itemgetter(k), own) for own in cluster.on_host(groups) for k in range(self.placement.group)
        )
        return list(lanes)[: len(self._keys)]

    def _inputs(self) -> tuple[Chunk, list[Any]]:
        if self._arguments is None:
            own = [cluster.on_host(eqx.filter(chunk, self._is_own)) for chunk in self._chunks]
            by_lane = self._grouped([chunk for chunk in own for _ in range(self._each)])
            self._arguments = eqx.filter(self._chunks[0], self._is_own, inverse=True), by_lane
        return self._arguments[0], list(zip(self._arguments[1], self._group_keys, self._positions, strict=True))

    def compile(self) -> None:
        (shared, groups), function = self._inputs(), _jitted(self.placement.mesh, self.placement.platform)
        give_back()
        self._compiled = function.lower(shared, Span.of(0, 0, 1), groups[0]).compile()
        give_back()
        self.blank: Tally = jax.tree.map(
            lambda x: np.broadcast_to(np.zeros((), x.dtype), x.shape[1:]), self._compiled.out_info[2]
        )

    @property
    def positions(self) -> list[Position]:
        """Each lane's, on the host."""
        return self._lanes(self._positions)

    @positions.setter
    def positions(self, positions: list[Position]) -> None:
        self._positions = self._grouped([devices.cast(own, self.placement.precision) for own in positions])

    def tunings(self, problem: int = 0) -> list[Tuning]:
        return cluster.on_host(tuning.tunings(self._chunks[problem].cycle))

    def retune(self, tunings: list[Tuning], problem: int = 0) -> None:
        cycle = tuning.with_tunings(self._chunks[problem].cycle, self.placement.put(tunings))
        self._chunks[problem], self._arguments = replace(self._chunks[problem], cycle=cycle), None

    def tune(self, problem: int = 0) -> None:
        chunk, first, size = self._chunks[problem], problem * self._each, self.placement.group
        if tuning.tunings(chunk.cycle):
            count = min(self._each, _TUNED_ON)
            some = self._lanes(self._positions[first // size : (first + count - 1) // size + 1])[first % size :][:count]
            key = self._keys[first] + np.array([2, self.cycles], np.uint32)
            fit = devices.compiled(tuning.fitted, self.placement.platform)
            self.retune(cluster.on_host(fit(key, chunk.cycle, _stacked(some), chunk.design)), problem)

    def deviance(self, errors: Errors, problem: int = 0) -> float:
        deviance, design = devices.compiled(Design.deviance, self.placement.platform), self._chunks[problem].design
        return float(deviance(design, devices.cast(errors, self.placement.precision)))

    def advance(self, cycles: int, looking: bool = True) -> Iterator[list[Progress]]:
        """Each chunk's progress, by problem. The host works on one chunk while the next runs."""
        length, stride = self._chunks[0].length, self._chunks[0].stride
        counts = [min(length, cycles - done) for done in range(0, cycles, length)]
        pool = ThreadPoolExecutor(self.placement.threads)
        try:
            running = self._start(pool, counts[0], stride if looking else length)
            for count, following in zip(counts, [*counts[1:], 0], strict=True):
                self._positions, traces, tallies = map(list, zip(*running, strict=True))
                self.cycles += count
                trace = np.concatenate(cluster.on_host(traces))[: len(self._keys), :count]
                tallies = [own.cut(-(-count // stride)) for own in self._lanes(tallies)] if looking else []
                give_back()
                running = self._start(pool, following, stride if looking else length)
                lanes = (slice(first, first + self._each) for first in range(0, len(trace), self._each))
                yield [Progress(trace[own], tallies[own]) for own in lanes]
        finally:
            pool.shutdown(cancel_futures=True)

    def _start(self, pool: ThreadPoolExecutor, count: int, stride: int) -> Iterator[Any]:
        if not count:
            return iter(())
        shared, groups = self._inputs()
        call = partial(self._compiled, shared, Span.of(self.cycles, count, stride))
        if self.placement.platform != "cpu" or len(self.placement.devices) > 1:
            return iter([call(lanes) for lanes in groups])  # JAX queues them, in one order on every host

        def run(lanes: Any) -> Any:
            with jax.enable_x64(self.placement.precision == "float64"):  # the setting belongs to the thread
                return jax.block_until_ready(call(lanes))

        return pool.map(run, groups)
