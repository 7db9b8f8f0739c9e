"""The chains of one problem, or of several replicates of one shape, advanced together a chunk at a time."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from jaxgen.mcmc import schedule
from jaxgen.mcmc.chains import programs
from jaxgen.mcmc.chains.chunk import FOR_TUNING, Group, Lanes, Sampler, Span, Traces, key_for
from jaxgen.mcmc.chains.lane_assignment import EMPTY, LaneAssignment
from jaxgen.mcmc.chains.placement import Placement
from jaxgen.mcmc.mixtures.visits import Modes
from jaxgen.mcmc.plan import tuning
from jaxgen.mcmc.plan.cycle import plan_cycle
from jaxgen.mcmc.start import Starts
from jaxgen.mcmc.summaries.estimates import Estimates
from jaxgen.mcmc.summaries.extremes import Extremes, kept_extremes, needs_compacting
from jaxgen.mcmc.summaries.moments import RunningMoments
from jaxgen.model.position import Errors, Position
from jaxgen.moves.move import Cycle
from jaxgen.moves.traits.hamiltonian import TRIALS, Trials, Tuning
from jaxgen.problem.problem import Problem
from jaxgen.runtime import cluster, transfer
from jaxgen.runtime.cores import concurrently, cores
from jaxgen.runtime.hardware import aimed_at
from jaxgen.runtime.memory import give_back
from jaxgen.runtime.pace import Pace

_TUNED_ON = 4  # chains
_TRIALS_AT_ONCE = 6


class Progress(NamedTuple):
    """One problem's traces over one chunk, each with the chains first and then the cycles or the looks."""

    trace: np.ndarray
    checks: np.ndarray
    saved: list[np.ndarray]


def never() -> bool:
    return False


def plan_sampler(problem: Problem, placement: Placement, plan: Callable[[Problem], Cycle] | None = None) -> Sampler:
    length = schedule.chunk_length(problem)
    sampler = Sampler(
        cycle=aimed_at(placement.platform, plan or plan_cycle)(problem),
        design=problem.design,
        report=problem.reporting.report,
        saved=tuple(problem.saved.values()),
        length=length,
        recorded_draws=schedule.most_recorded_draws(problem, length),
    )
    return transfer.cast(sampler, placement.precision)


def no_moments(sampler: Sampler, position: Position, superchains: int, slots: int) -> RunningMoments:
    recorded_draw = jax.eval_shape(Sampler.recorded_draw, sampler, np.zeros(2, np.uint32), position)
    effects, averages = (sum(leaf.size for leaf in jax.tree.leaves(part)) for part in recorded_draw[:2])
    records = recorded_draw.pointwise.size
    is_compact = needs_compacting(superchains, records)
    extremes = Extremes.empty(slots, kept_extremes(superchains), records, recorded_draw.pointwise.dtype, is_compact)
    return RunningMoments.empty(effects, averages, extremes)


class Chains:
    """Positions and moments stay on the devices. The host gets traces, and the rest only when it asks."""

    def __init__(self, problems: Sequence[Problem], placement: Placement, samplers: Sequence[Sampler] = ()) -> None:
        self.placement, self.cycles = placement, 0
        self._stride = schedule.stride(problems[0])
        self._lane_assignment = LaneAssignment(len(problems), problems[0].model.mcmc.chains, placement)
        samplers = samplers or [plan_sampler(problem, placement) for problem in problems]
        self._samplers = placement.shared(list(samplers))
        # Indices that replicates have in common stay single, since gathers by a stack of them are slow.
        self._differs = jax.tree.map(
            lambda first, *rest: any(x.dtype.kind == "f" or not np.array_equal(x, first) for x in rest), *samplers
        )
        self._arrays: list[Sampler] = []
        self._pace = Pace(samplers[0].length)

        self._keys, starts = list[np.ndarray](), list[Position]()
        self.modes: list[Modes] = []
        for problem in problems:
            generators = np.random.default_rng(problem.model.mcmc.seed).spawn(self._lane_assignment.chains)
            self._keys += [generator.integers(2**32, size=2, dtype=np.uint32) for generator in generators]
            starter = Starts(problem)
            self.modes.append({trait: [mode.clusters for mode in modes] for trait, modes in starter.modes.items()})
            draws = (
                partial(starter.draw, generators[superchain], superchain)
                for superchain in range(self._lane_assignment.superchains)
            )
            by_superchain = concurrently(*draws)
            by_superchain = transfer.cast(by_superchain, placement.precision)
            starts += [by_superchain[chain % len(by_superchain)] for chain in range(self._lane_assignment.chains)]
        self.positions = starts
        self.recorded_shapes = jax.eval_shape(Sampler.recorded_draw, samplers[0], self._keys[0], starts[0])
        self._no_moments = no_moments(
            samplers[0], starts[0], self._lane_assignment.superchains, self._lane_assignment.slots
        )
        self.forget_moments()

    @property
    def positions(self) -> list[Position]:
        """Each chain's, on the host."""
        stacked = self._lane_assignment.by_chain(cluster.on_host(self._positions))
        return [jax.tree.map(itemgetter(chain), stacked) for chain in range(len(self._keys))]

    @positions.setter
    def positions(self, positions: list[Position]) -> None:
        seated = self._lane_assignment.seated(transfer.cast(positions, self.placement.precision))
        self._positions = self.placement.by_lane(seated)

    def moments(self, problem: int = 0) -> list[RunningMoments]:
        """Each superchain's, on the host. A superchain's slots are pooled on the devices, so only their sums travel."""
        lane_assignment = self._lane_assignment
        groups, slots = (
            [self._moments[group] for group in lane_assignment.groups_of(problem)],
            lane_assignment.slots_of(problem),
        )
        if lane_assignment.slots_per_superchain > 1:
            groups, slots = (
                [programs.pooled(self.placement, lane_assignment.superchains)(groups, slots)],
                np.arange(lane_assignment.superchains),
            )
        on_host = cluster.on_host(groups)
        places = (divmod(slot, len(on_host[0].origin)) for slot in slots)
        return [on_host[group].slot(slot) for group, slot in places]

    def release_moments(self) -> list[RunningMoments]:
        """Frees their memory for those that are to be adopted.

        Returns each superchain's empty ones, which take none.
        """
        self._moments: list[RunningMoments] = []
        return [self._no_moments.slot(0)] * self._lane_assignment.superchains

    def adopt_moments(self, superchains: list[RunningMoments]) -> None:
        """Of the only problem.

        Each superchain's go to its first slot, and leave the list, so that none is held twice.
        """
        lane_assignment = self._lane_assignment
        was_planned = self._keep_extremes_like(superchains[0].extremes)
        by_slot = [self._no_moments.slot(0)] * lane_assignment.problem.size
        by_slot[
            : lane_assignment.superchains * lane_assignment.slots_per_superchain : lane_assignment.slots_per_superchain
        ] = superchains
        superchains.clear()
        self._moments = []
        while by_slot:
            joined = jax.tree.map(lambda *x: np.concatenate(x), *by_slot[: lane_assignment.slots])
            del by_slot[: lane_assignment.slots]
            self._moments.append(self.placement.by_slot(joined))
        if not was_planned:
            self.compile()

    def _keep_extremes_like(self, stored: Extremes) -> bool:
        """A resumed run keeps as many ratios as it began with. True if that is the number that was planned."""
        planned = self._no_moments.extremes
        _, kept, records = stored.largest.shape
        is_compact = stored.origin is not None
        extremes = Extremes.empty(self._lane_assignment.slots, kept, records, stored.dropped_earlier.dtype, is_compact)
        self._no_moments = self._no_moments._replace(extremes=extremes)
        return kept == planned.largest.shape[1]

    def forget_moments(self) -> None:
        self._moments = [self.placement.by_slot(jax.tree.map(np.array, self._no_moments)) for _ in self._positions]

    def end_batch(self, problem: int = 0) -> None:
        for group in self._lane_assignment.groups_of(problem):
            ends = self.placement.by_slot(self._lane_assignment.problem[group] == problem)
            self._moments[group] = self._end_batch(self._moments[group], ends)

    def estimates(self, problem: int = 0) -> Estimates:
        self.end_batch(problem)
        return Estimates(
            self.moments(problem),
            self.recorded_shapes,
            self._lane_assignment.superchains < self._lane_assignment.chains,
        )

    def planned_cycle(self) -> Cycle:
        """Of the only problem, on the host."""
        return cluster.on_host(self._samplers[0].cycle)

    def tunings(self, problem: int = 0) -> list[Tuning]:
        return cluster.on_host(tuning.tunings(self._samplers[problem].cycle))

    def retune(self, tunings: list[Tuning], problem: int = 0) -> None:
        cycle = tuning.with_tunings(self._samplers[problem].cycle, self.placement.shared(tunings))
        self._samplers[problem], self._arrays = replace(self._samplers[problem], cycle=cycle), []

    def tune(self, problem: int = 0, must_stop: Callable[[], bool] = never) -> bool:
        """False if it had to stop, which leaves the tunings as they were."""
        cycle = self._samplers[problem].cycle
        if not tuning.tunings(cycle):
            return True
        for first in range(0, TRIALS, _TRIALS_AT_ONCE):
            if must_stop():
                return False
            fitted = self._tune(cycle, Trials(first, first + _TRIALS_AT_ONCE), *self._tuning_arguments(problem))
            cycle = tuning.with_tunings(cycle, jax.block_until_ready(fitted))
        self.retune(cluster.on_host(fitted), problem)
        return True

    def _tuning_arguments(self, problem: int) -> tuple[Any, ...]:
        first, sampler = problem * self._lane_assignment.chains, self._samplers[problem]
        places = [
            self._lane_assignment.place_of(first + k) for k in range(min(self._lane_assignment.chains, _TUNED_ON))
        ]
        lanes = [(self._positions[group], np.int32(lane)) for group, lane in places]
        return key_for(FOR_TUNING, self._keys[first], np.int32(self.cycles)), lanes, sampler.design

    def deviance(self, errors: Errors, problem: int = 0) -> float:
        design = self._samplers[problem].design
        return float(programs.deviance(self.placement)(design, transfer.cast(errors, self.placement.precision)))

    def residuals(self, positions: Sequence[Position], trait: int, problem: int = 0) -> np.ndarray:
        """By position and row. A mixture's are from the mean of its first component."""
        design = self._samplers[problem].design
        program = programs.residual(self.placement)
        return np.array([cluster.on_host(program(design, position))[trait] for position in positions])

    def compile(self) -> None:
        """All that the chains will run, two programs at a time if there are cores for both."""
        give_back()
        shared, lanes = self._arguments(())
        group = Group(self._positions[0], self._moments[0])
        pool = ThreadPoolExecutor(min(cores(), 2))
        try:
            chunk = pool.submit(programs.chunk(self.placement, shared, lanes[0], group).compile)
            ends = self.placement.by_slot(self._lane_assignment.problem[0] == 0)
            end_batch = pool.submit(programs.batch_ended(self.placement).lower(group.moments, ends).compile)
            if tuning.tunings(self._samplers[0].cycle):
                tune = programs.tunings(self.placement).lower(
                    self._samplers[0].cycle, Trials(), *self._tuning_arguments(0)
                )
                self._tune = pool.submit(tune.compile).result()
            self._run_chunk, self._end_batch = chunk.result(), end_batch.result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)  # so that Ctrl-C need not wait for the compiler
        give_back()

    def _arguments(self, counted: Collection[int]) -> tuple[Sampler, list[Lanes]]:
        lane_assignment, placement = self._lane_assignment, self.placement
        if not self._arrays:
            by_problem = [cluster.on_host(eqx.filter(sampler, self._differs)) for sampler in self._samplers]
            self._arrays = placement.by_lane(
                lane_assignment.seated([x for x in by_problem for _ in range(lane_assignment.chains)])
            )
            self._seated_keys = placement.by_lane(lane_assignment.seated(self._keys))
        is_counted = (lane_assignment.chain != EMPTY) & np.isin(
            lane_assignment.chain // lane_assignment.chains, list(counted)
        )
        lanes = map(Lanes, self._arrays, self._seated_keys, placement.by_lane(list(is_counted)))
        return eqx.filter(self._samplers[0], self._differs, inverse=True), list(lanes)

    def advance(
        self, cycles: int, counted: Collection[int] = (0,), must_rest: Callable[[], bool] = never
    ) -> Iterator[list[Progress]]:
        """Each chunk's progress, by problem. The looks of the `counted` problems add to their moments.

        The next chunk is queued before the host reads this one's traces, unless the chains `must_rest`. They then stop
        short. Positions and moments can be read only once the last chunk has been taken.
        """
        end, (shared, lanes) = self.cycles + cycles, self._arguments(counted)
        with ThreadPoolExecutor(self.placement.threads) as pool:

            def start(first: int) -> tuple[Span, Iterator[tuple[Group, Traces]]]:
                span = Span.of(first, min(first + self._pace.cycles, end), self._stride)
                return span, self._started(pool, partial(self._run_chunk, shared, span), lanes)

            self._pace.start()
            running: tuple[Span, Iterator[tuple[Group, Traces]]] | None = start(self.cycles)
            while running:
                span, outcomes = running
                groups, traces = zip(*outcomes, strict=True)
                self._positions, self._moments = map(list, zip(*groups, strict=True))
                self.cycles = int(span.end)
                running = start(self.cycles) if self.cycles < end and not must_rest() else None
                progress = self._progress(span, cluster.on_host(traces))
                self._pace.record(int(span.end - span.first))
                yield progress

    def _started(self, pool: ThreadPoolExecutor, run: Callable[..., Any], lanes: list[Lanes]) -> Iterator[Any]:
        groups = list(map(Group, self._positions, self._moments))
        if not self.placement.is_threaded:
            return iter(list(map(run, lanes, groups)))  # JAX queues them, in one order on every host

        def run_to_end(lanes: Lanes, group: Group) -> Any:
            with jax.enable_x64(self.placement.precision == "float64"):  # the setting belongs to the thread
                return jax.block_until_ready(run(lanes, group))

        return pool.map(run_to_end, lanes, groups)

    def _progress(self, span: Span, by_group: Sequence[Traces]) -> list[Progress]:
        def filled(traces: Traces) -> Progress:
            saved = [component[: span.recorded_draws] for component in traces.saved]
            return Progress(traces.parameters[: span.end - span.first], traces.checks[: span.recorded_draws], saved)

        progress, chains = self._lane_assignment.by_chain(list(map(filled, by_group))), self._lane_assignment.chains
        firsts = range(0, len(self._keys), chains)
        return [jax.tree.map(itemgetter(slice(first, first + chains)), progress) for first in firsts]
