"""Warm-up, and sampling until the stop rule is met."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from jaxgen.design.heritability import Named
from jaxgen.design.problem import Problem
from jaxgen.model.position import Errors
from jaxgen.sampler.chains import Chains, Progress
from jaxgen.sampler.monitor import Mixing, Monitor, worst_mixing
from jaxgen.sampler.schedule import MANY_CHAINS, kept_draws, stride
from jaxgen.sampler.storage import Draws, Moments

_FIRST_WINDOW, _WINDOW_DRAWS = 100, 500
_TUNINGS = (10, 4, 2, 1)  # the first window is tuned after these fractions of it: a tenth, a quarter, ...
_WARM_RHAT, _WARM_NESTED_RHAT = 1.2, 1.02  # short chains cannot outweigh what is left of their start
_FIRST_BATCH = 250
_BATCHES = 4  # of a run whose length is given


class Status(NamedTuple):
    """`expected` is the number of cycles at which this phase is now expected to end."""

    phase: str
    cycles: int
    expected: int
    mixing: Mixing | None


@dataclass(frozen=True)
class Run:
    parameters: Named
    saved: Named
    moments: Moments
    deviance: Callable[[Errors], float]
    mixing: Mixing
    converged: bool
    warmup: int
    cycles: int
    thin: int


@jax.tree_util.register_dataclass
@dataclass
class History:
    """All that a run has learnt. The next decision falls at cycle `until`, and `warmup` is −1 until that is over."""

    window: Draws
    draws: Draws
    moments: Moments
    cycles: int = 0
    until: int = 0
    warmup: int = -1
    expected: int = 0
    mixing: Mixing = field(default=Mixing(math.nan, "", math.nan, ""))
    seconds: dict[str, float] = field(default_factory=lambda: {"warmup": 0.0, "sample": 0.0})


class Runner:
    """Decides for one problem how far its chains go. That depends on their draws alone."""

    def __init__(self, problem: Problem, chains: Chains, at: int = 0) -> None:
        self._problem, self._mcmc, self._monitor = problem, problem.model.mcmc, Monitor(problem)
        self._chains, self._at, self._limit = chains, at, self._mcmc.cycles or self._mcmc.max_cycles
        draws = Draws.empty(1 + len(problem.saved), self._mcmc.thin or 1)
        self.history = History(Draws.empty(1), draws, Moments.empty(chains.blank, self._mcmc.chains))

    @property
    def is_sampling(self) -> bool:
        return self.history.warmup >= 0

    @property
    def remaining(self) -> int:
        """Until the next decision."""
        return self.history.until - self.history.cycles

    @property
    def status(self) -> Status:
        own = self.history
        mixing = own.mixing if own.mixing.slowest else None
        return Status(
            "sampling" if self.is_sampling else "warm-up", own.cycles - max(own.warmup, 0), own.expected, mixing
        )

    def take(self, progress: Progress) -> None:
        own = self.history
        self._monitor.require_finite(progress.trace, own.cycles)
        own.cycles += progress.trace.shape[1]
        if self.is_sampling:
            saved = map(np.stack, zip(*(tally.kept.saved for tally in progress.tallies), strict=True))
            own.draws.add([progress.trace, *saved], kept_draws(self._problem))
            own.moments.add(progress.tallies)
        else:
            own.window.add([progress.trace], _WINDOW_DRAWS)

    def decide(self) -> None:
        """Sets the next stretch of cycles, or none if the run is over."""
        own = self.history
        if self.is_sampling:
            own.moments.end_batch()
        else:
            self._chains.tune(self._at)
            own.until, own.window = self._end_of_window(), Draws.empty(1)
            own.expected = self._mcmc.warmup or max(own.until, 2 * _FIRST_WINDOW)
            if self.remaining:
                return
            own.warmup, own.mixing = own.cycles, History.mixing
        own.until = own.cycles + self._next_batch(own.cycles - own.warmup)

    def _end_of_window(self) -> int:
        """Unless its length is given, warm-up doubles until the chains roughly agree over its second half."""
        own, given = self.history, self._mcmc.warmup
        first = _FIRST_WINDOW if given is None else given
        if own.cycles < first:
            ends = (first // share for share in (_TUNINGS if self._chains.tunings(self._at) else (1,)))
            return min(end for end in ends if end > own.cycles)
        if given is not None:
            return own.cycles
        if own.cycles > first:
            (trace,) = own.window.arrays()
            own.mixing = worst_mixing(self._monitor.parameters(trace, derived=False) | self._monitor.effects(trace))
            enough = _WARM_RHAT if self._mcmc.chains < MANY_CHAINS else _WARM_NESTED_RHAT
            if own.mixing.rhat <= enough or 2 * own.cycles > max(self._limit, self._mcmc.max_cycles) / 4:
                return own.cycles
        return 2 * own.cycles

    def _next_batch(self, done: int) -> int:
        own, mcmc, limit = self.history, self._mcmc, self._limit
        few = (
            max(_FIRST_BATCH, own.warmup) if mcmc.chains < MANY_CHAINS else max(own.warmup // 8, stride(self._problem))
        )
        first = math.ceil(limit / _BATCHES) if mcmc.cycles else min(max(few, 20 * (mcmc.thin or 1)), limit // 2)
        batch, own.expected = first, mcmc.cycles or min(4 * first, limit)
        if done >= limit:
            (trace, *_), batch = own.draws.arrays(), 0
            own.mixing = worst_mixing(self._monitor.parameters(trace) | self._monitor.effects(trace))
        elif done >= 10 * own.draws.thin:
            may_stop = not mcmc.cycles and done > first  # two batches, or the effects have no Monte Carlo error
            own.mixing = self._monitor.mixing(own.draws.arrays()[0], mcmc.ess if may_stop else math.inf)
            if not mcmc.cycles:
                shortfall = own.mixing.shortfall(mcmc.ess)
                batch = 0 if may_stop and shortfall <= 1 else int(done * np.clip(0.8 * (shortfall - 1), 0.25, 1))
                own.expected = int(min(max(done * shortfall, done + batch), limit))
        return max(min(batch, limit - done), 0)

    def adopt(self, history: History) -> None:
        """Go on from an earlier run, whose limit may have been another."""
        self.history = history
        if self.is_sampling:
            history.until = max(min(history.until, history.warmup + self._limit), history.cycles)

    def result(self) -> Run:
        own, (trace, *saved) = self.history, self.history.draws.arrays()
        return Run(
            self._monitor.parameters(trace),
            dict(zip(self._problem.saved, saved, strict=True)),
            own.moments,
            partial(self._chains.deviance, problem=self._at),
            own.mixing,
            own.mixing.shortfall(self._mcmc.ess) <= 1,
            own.warmup,
            own.cycles - own.warmup,
            own.draws.thin,
        )


def run_together(runners: Sequence[Runner], chains: Chains) -> Iterator[None]:
    """Run until all are over, pausing wherever their histories and the chains make a whole checkpoint."""
    active, clock = dict(enumerate(runners)), time.perf_counter()
    for runner in runners:
        if not runner.remaining:
            runner.decide()
    while active := {at: runner for at, runner in active.items() if runner.remaining}:
        cycles, looking = min(own.remaining for own in active.values()), any(own.is_sampling for own in active.values())
        for progress in chains.advance(cycles, looking):
            phases = ["sample" if runner.is_sampling else "warmup" for runner in active.values()]
            for at, runner in active.items():
                runner.take(progress[at])
                if not runner.remaining:
                    runner.decide()
            spent, clock = time.perf_counter() - clock, time.perf_counter()
            for runner, phase in zip(active.values(), phases, strict=True):
                runner.history.seconds[phase] += spent
            yield
