"""All chains of a run on one device, advanced a chunk at a time."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from operator import itemgetter
from typing import Any

import jax
import numpy as np

from jaxgen.design.problem import Problem
from jaxgen.model.joint import Design
from jaxgen.model.position import Errors, Position
from jaxgen.sampler import devices, tuning
from jaxgen.sampler.chunk import STRIDE, Chunk, Tally
from jaxgen.sampler.move import Cycle
from jaxgen.sampler.plan import plan_cycle
from jaxgen.sampler.start import Starts

_WORK_PER_CHUNK = 4e7  # effects and records drawn or passed over: a few tenths of a second on one core
_KEPT_PER_CHUNK = 4e6  # saved effects and records' densities
_TUNED_ON = 4  # chains


def chunk_length(problem: Problem) -> int:
    """It follows from the model's size and never from the clock, so that a seed always gives the same draws."""
    design = problem.design
    work = design.response.size * (1 + len(design.random)) + sum(len(t.links) * t.structure.size for t in design.random)
    length = np.clip(_WORK_PER_CHUNK / work, 10 * STRIDE, 1000)
    kept = problem.saved_size + design.response.size / (1 if problem.saved else STRIDE)
    return int(max(1, min(length, max(_KEPT_PER_CHUNK / kept, 5 * STRIDE * (not problem.saved))) // STRIDE)) * STRIDE


def _run_group(chunk: Chunk, keys: Any, positions: Position, first: Any, count: Any) -> Any:
    if len(keys) > 1:
        return jax.vmap(lambda key, position: chunk(key, position, first, count))(keys, positions)
    # Under vmap, even one chain's gathers and scatters take their slower, batched form.
    alone = chunk(keys[0], jax.tree.map(lambda x: x[0], positions), first, count)
    return jax.tree.map(lambda x: x[None], alone)


class Chains:
    """An accelerator takes all chains as one vectorised group. On a CPU, each core takes one chain at a time."""

    def __init__(
        self, problem: Problem, precision: str, device: Any, vectorised: bool | None = None, cycle: Cycle | None = None
    ) -> None:
        mcmc, self._platform, self._wide, self._cycles = problem.model.mcmc, device.platform, precision == "float64", 0
        width = mcmc.chains if (device.platform != "cpu" if vectorised is None else vectorised) else 1
        chunk = Chunk(
            cycle or plan_cycle(problem),
            problem.design,
            problem.reporting.report,
            tuple(problem.saved.values()),
            chunk_length(problem),
        )
        self._chunk = devices.put(chunk, precision, device)
        self._setting, self._width = (precision, device), width
        rngs, dispersed = np.random.default_rng(mcmc.seed).spawn(mcmc.chains), Starts(problem)
        keys = np.array([rng.integers(2**32, size=2, dtype=np.uint32) for rng in rngs])
        self._keys, self.positions = np.split(keys, len(keys) // width), [dispersed.draw(rng) for rng in rngs]

    def compile(self) -> None:
        arguments = (self._chunk, self._keys[0], self._positions[0], np.int32(0), np.int32(0))
        self._compiled = devices.compiled(_run_group, self._platform).lower(*arguments).compile()
        self.tune()

    @property
    def positions(self) -> list[Position]:
        """Each chain's, on the host."""
        groups = jax.tree.map(np.asarray, self._positions)
        return [jax.tree.map(itemgetter(k), group) for group in groups for k in range(self._width)]

    @positions.setter
    def positions(self, positions: list[Position]) -> None:
        groups = (positions[first : first + self._width] for first in range(0, len(positions), self._width))
        self._positions = [
            devices.put(jax.tree.map(lambda *own: np.stack(own), *group), *self._setting) for group in groups
        ]

    @property
    def needs_tuning(self) -> bool:
        return tuning.needs_tuning(self._chunk.cycle)

    def tune(self) -> None:
        if self.needs_tuning:
            some = jax.tree.map(lambda *groups: np.concatenate(groups)[:_TUNED_ON], *self._positions[:_TUNED_ON])
            key = self._keys[0][0] + np.array([2, self._cycles], np.uint32)
            cycle = tuning.tuned(key, self._chunk.cycle, some, self._chunk.design, self._platform)
            self._chunk = replace(self._chunk, cycle=cycle)

    def deviance(self, errors: Errors) -> float:
        errors = jax.tree.map(lambda x: np.asarray(x, self._chunk.design.response.dtype), errors)
        return float(devices.compiled(Design.deviance, self._platform)(self._chunk.design, errors))

    def advance(self, cycles: int) -> Iterator[tuple[np.ndarray, Tally]]:
        """For each chunk: the trace as (chain, cycle, quantity), and the chains' tallies."""
        counts = [min(self._chunk.length, cycles - done) for done in range(0, cycles, self._chunk.length)]
        with ThreadPoolExecutor(min(devices.cores(), len(self._keys))) as pool:
            running = self._start(pool, counts[0])
            for count, following in zip(counts, [*counts[1:], 0], strict=True):
                self._positions, traces, tallies = map(list, zip(*running, strict=True))
                running = self._start(pool, following)  # the host works on this chunk during the next
                tally, looks = jax.tree.map(lambda *own: np.concatenate(own), *tallies), -(-count // self._chunk.stride)
                tally = tally._replace(kept=jax.tree.map(itemgetter(np.s_[:, :looks]), tally.kept))
                yield np.concatenate(traces)[:, :count], tally

    def _start(self, pool: ThreadPoolExecutor, count: int) -> Iterator[Any]:
        first, self._cycles = np.int32(self._cycles), self._cycles + count

        def run(keys: np.ndarray, positions: Position) -> Any:
            with jax.enable_x64(self._wide):  # the setting belongs to the thread
                return jax.block_until_ready(self._compiled(self._chunk, keys, positions, first, np.int32(count)))

        return pool.map(run, self._keys, self._positions) if count else iter(())
