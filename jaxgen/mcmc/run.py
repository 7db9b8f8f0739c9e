"""Warm-up, and sampling until the stop rule is met."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from jaxgen.estimands.parameters.heritability import NamedValues
from jaxgen.mcmc.chains.chains import Chains, Progress, never
from jaxgen.mcmc.convergence.monitor import Mixing, Monitor
from jaxgen.mcmc.mixtures.visits import PATIENCE, Obstacle
from jaxgen.mcmc.mode_watch import ModeHistory, ModeWatch
from jaxgen.mcmc.schedule import MANY_CHAINS, kept_draws, stride, superchain_count
from jaxgen.mcmc.summaries.draws import Draws
from jaxgen.mcmc.summaries.estimates import Estimates
from jaxgen.model.position import Errors
from jaxgen.problem.problem import Problem

_FIRST_WINDOW, _WINDOW_DRAWS = 100, 500
_TUNINGS = (10, 4, 2, 1)  # the first window is tuned after these fractions of it: a tenth, a quarter, ...
_WARM_RHAT, _WARM_NESTED_RHAT = 1.2, 1.02  # short chains cannot outweigh what is left of their start
_FIRST_BATCH = 250
_BATCHES = 4  # of a run whose length is given
_LONGEST_BATCH = 10**6  # cycles, over which a sum in float32 keeps its digits
_CHECKS = 8000  # draws of all chains


class Status(NamedTuple):
    """`expected` is the number of cycles at which this phase is now expected to end."""

    phase: str
    cycles: int
    expected: int
    mixing: Mixing | None


@dataclass(frozen=True)
class Run:
    parameters: NamedValues
    saved: NamedValues
    estimates: Estimates
    checks: np.ndarray
    deviance: Callable[[Errors], float]
    mixing: Mixing
    converged: bool
    warmup: int
    cycles: int
    thin: int
    obstacle: Obstacle | None


@jax.tree_util.register_dataclass
@dataclass
class History:
    """What the host knows of a run. The next decision falls at cycle `until`, and `warmup` is −1 until that is over."""

    window: Draws
    draws: Draws
    checks: Draws
    cycles: int = 0
    until: int = 0
    warmup: int = -1
    expected: int = 0
    mixing: Mixing = field(default=Mixing(math.nan, "", math.nan, ""))
    seconds: dict[str, float] = field(default_factory=lambda: {"warmup": 0.0, "sample": 0.0})
    modes: ModeHistory = field(default_factory=ModeHistory)


class Runner:
    """Decides for one problem how far its chains go. That depends on their draws alone."""

    def __init__(self, problem: Problem, chains: Chains, at: int = 0) -> None:
        self._problem, self._mcmc, self._monitor = problem, problem.model.mcmc, Monitor(problem)
        self._chains, self._at, self._limit = chains, at, self._mcmc.cycles or self._mcmc.max_cycles
        draws = Draws.empty(1 + len(problem.saved), self._mcmc.thin or 1)
        self._modes = ModeWatch(problem, chains, at, self._monitor)
        self.history = History(Draws.empty(1), draws, Draws.empty(1), modes=self._modes.history)

    @property
    def is_sampling(self) -> bool:
        return self.history.warmup >= 0

    @property
    def remaining(self) -> int:
        """Until the next decision."""
        return self.history.until - self.history.cycles

    @property
    def is_over(self) -> bool:
        return self.is_sampling and not self.remaining

    @property
    def status(self) -> Status:
        history = self.history
        mixing = history.mixing if history.mixing.slowest else None
        return Status(
            "sampling" if self.is_sampling else "warm-up",
            history.cycles - max(history.warmup, 0),
            history.expected,
            mixing,
        )

    def take(self, progress: Progress) -> None:
        history = self.history
        self._monitor.require_finite(progress.trace, history.cycles)
        history.cycles += progress.trace.shape[1]
        self._modes.take(progress.trace)
        if self.is_sampling:
            history.draws.add([progress.trace, *progress.saved], kept_draws(self._problem))
            history.checks.add([progress.checks], max(_CHECKS // self._mcmc.chains, 10))
        else:
            history.window.add([progress.trace], _WINDOW_DRAWS)

    def decide(self, must_stop: Callable[[], bool] = never) -> None:
        """Sets the next stretch of cycles, or none if the run is over. A stop in warm-up leaves that undecided."""
        history = self.history
        if self.is_sampling:
            self._chains.end_batch(self._at)
        else:
            if self._may_survey():
                self._modes.survey(history.cycles)
            if not self._chains.tune(self._at, must_stop):
                return
            history.until, history.window = self._end_of_window(), Draws.empty(1)
            history.expected = self._mcmc.warmup or max(history.until, 2 * _FIRST_WINDOW)
            if self.remaining:
                return
            history.warmup, history.mixing = history.cycles, History.mixing
        history.until = history.cycles + self._next_batch(history.cycles - history.warmup)

    def _may_survey(self) -> bool:
        """Once the chains have found the effects, and while any that are moved have time to settle."""
        cycles, given = self.history.cycles, self._mcmc.warmup
        if given is None:
            return cycles > _FIRST_WINDOW and self._may_double_warmup()
        return 0 < cycles == given // 2

    def _may_double_warmup(self) -> bool:
        return 2 * self.history.cycles <= max(self._limit, self._mcmc.max_cycles) / 4

    def _end_of_window(self) -> int:
        """Unless its length is given, warm-up doubles until the chains roughly agree over its second half."""
        history, given = self.history, self._mcmc.warmup
        first = _FIRST_WINDOW if given is None else given
        if history.cycles < first:
            ends = (first // share for share in (_TUNINGS if self._chains.tunings(self._at) else (1,)))
            return min(end for end in ends if end > history.cycles)
        if given is not None:
            return history.cycles
        if history.cycles > max(first, history.modes.moved_at):
            history.mixing = self._monitor.in_warmup(history.window.arrays()[0])
            enough = _WARM_RHAT if self._mcmc.chains < MANY_CHAINS else _WARM_NESTED_RHAT
            if history.mixing.rhat <= enough or not self._may_double_warmup():
                return history.cycles
            if history.cycles >= PATIENCE and self._modes.are_apart(history.window.arrays()[0]):
                return history.cycles
        return 2 * history.cycles

    def _is_hopeless(self, trace: np.ndarray, done: int) -> bool:
        """Chains that have kept to their modes for so long would pass between them too seldom to reach the ESS."""
        passages = superchain_count(self._mcmc.chains) * self._limit / max(done, 1)
        return done >= PATIENCE and passages < self._mcmc.ess and self._modes.are_apart(trace)

    def _first_batch(self) -> int:
        mcmc, warmup = self._mcmc, self.history.warmup
        if mcmc.cycles:
            return math.ceil(mcmc.cycles / _BATCHES)
        few = max(_FIRST_BATCH, warmup) if mcmc.chains < MANY_CHAINS else max(warmup // 8, stride(self._problem))
        return min(max(few, 20 * (mcmc.thin or 1)), self._limit // 2)

    def _next_batch(self, done: int) -> int:
        history, mcmc, limit = self.history, self._mcmc, self._limit
        batch = first = self._first_batch()
        history.expected = mcmc.cycles or min(4 * first, limit)
        (trace, *_), may_stop = history.draws.arrays(), not mcmc.cycles and done > first
        if done >= limit or (may_stop and self._is_hopeless(trace, done)):
            batch = 0
            history.mixing = self._monitor.verdict(trace, mcmc.ess)
        elif done >= 10 * history.draws.thin:
            history.mixing = self._monitor.so_far(trace, mcmc.ess)
            # It takes two batches for the effects to have a Monte Carlo error.
            if may_stop and history.mixing.shortfall(mcmc.ess) <= 1:
                history.mixing = self._monitor.verdict(trace, mcmc.ess)
            if not mcmc.cycles:
                shortfall = max(history.mixing.shortfall(mcmc.ess), self._modes.cycles_needed(trace) / done)
                batch = 0 if may_stop and shortfall <= 1 else int(done * np.clip(0.8 * (shortfall - 1), 0.25, 1))
                history.expected = int(min(max(done * shortfall, done + batch), limit))
        return max(min(batch, limit - done, _LONGEST_BATCH), 0)

    def adopt(self, history: History) -> None:
        """Go on from an earlier run, whose limit may have been another."""
        self._modes.adopt(history.modes, history.draws)
        self.history = history
        if self.is_sampling:
            history.until = max(min(history.until, history.warmup + self._limit), history.cycles)

    def result(self) -> Run:
        history, (trace, *saved) = self.history, self.history.draws.arrays()
        cycles = history.cycles - history.warmup
        has_mixed = history.mixing.shortfall(self._mcmc.ess) <= 1
        obstacle = self._modes.obstacle(trace, cycles, has_mixed)
        return Run(
            self._monitor.parameters(trace),
            dict(zip(self._problem.saved, saved, strict=True)),
            self._chains.estimates(self._at),
            history.checks.arrays()[0],
            partial(self._chains.deviance, problem=self._at),
            history.mixing,
            has_mixed and obstacle is None,
            history.warmup,
            cycles,
            history.draws.thin,
            obstacle,
        )


def run_together(
    runners: Sequence[Runner],
    chains: Chains,
    must_rest: Callable[[], bool] = never,
    must_stop: Callable[[], bool] = never,
    after_chunk: Callable[[], None] = lambda: None,
) -> Iterator[None]:
    """Run until all are over, pausing after each decision and whenever the chains `must_rest`.

    At a pause, the histories and the chains make a whole checkpoint. If they `must_stop`, a tuning is given up too.
    """
    for runner in runners:
        if not runner.remaining:
            runner.decide(must_stop)
    while active := {at: runner for at, runner in enumerate(runners) if not runner.is_over}:
        began = time.perf_counter()
        sampling = [at for at, runner in active.items() if runner.is_sampling]
        cycles = min(runner.remaining for runner in active.values())
        for progress in chains.advance(cycles, sampling, must_rest) if cycles else ():
            for at, runner in active.items():
                runner.take(progress[at])
            after_chunk()
        for runner in active.values():
            if not runner.remaining:
                runner.decide(must_stop)
        for at, runner in active.items():
            runner.history.seconds["sample" if at in sampling else "warmup"] += time.perf_counter() - began
        yield
