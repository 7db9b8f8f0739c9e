"""Warm-up, and sampling until the stop rule is met."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxgen.design.heritability import Named
from jaxgen.design.problem import Problem
from jaxgen.model.position import Errors
from jaxgen.sampler.chains import Chains
from jaxgen.sampler.monitor import Mixing, Monitor, worst_mixing
from jaxgen.sampler.storage import Draws, Moments

_FIRST_WINDOW = 100
_TUNINGS = (10, 4, 2, 1)  # the first window is tuned after these fractions of it: a tenth, a quarter, ...
_WARM_RHAT = 1.2
_FIRST_BATCH = 250
_BATCHES = 4  # of a run whose length is given
_MOST_DRAWS = 10_000
_SAVED_BYTES = 5e8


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
    seconds: dict[str, float]


def kept_draws(problem: Problem) -> int:
    """The most draws of each chain that a run holds."""
    mcmc = problem.model.mcmc
    if mcmc.thin:
        return (mcmc.cycles or mcmc.max_cycles) // mcmc.thin
    affordable = min(
        _MOST_DRAWS, 4 * _MOST_DRAWS / mcmc.chains, _SAVED_BYTES / (4 * mcmc.chains * (1 + problem.saved_size))
    )
    return int(max(affordable, 6 * mcmc.ess / mcmc.chains, 600))


class Runner:
    """The schedule depends on the draws alone, so a seed gives the same run on any number of cores."""

    def __init__(self, problem: Problem, chains: Chains, show: Callable[[Status], None]) -> None:
        self._problem, self._mcmc, self._monitor = problem, problem.model.mcmc, Monitor(problem)
        self._chains, self._show, self._cycles = chains, show, 0

    def run(self) -> Run:
        began = time.perf_counter()
        self._warm_up()
        warmup, warmed = self._cycles, time.perf_counter()
        draws, moments, mixing = self._sample()
        seconds = {"warmup": warmed - began, "sample": time.perf_counter() - warmed}
        trace, *saved = draws.arrays()
        converged, named = mixing.shortfall(self._mcmc.ess) <= 1, dict(zip(self._problem.saved, saved, strict=True))
        parameters = self._monitor.parameters(trace)
        return Run(
            parameters,
            named,
            moments,
            self._chains.deviance,
            mixing,
            converged,
            warmup,
            self._cycles - warmup,
            draws.thin,
            seconds,
        )

    def _advance(self, cycles: int, status: Status, draws: Draws, moments: Moments | None = None) -> None:
        self._show(status)
        for trace, tally in self._chains.advance(cycles):
            self._monitor.require_finite(trace, self._cycles)
            self._cycles += trace.shape[1]
            draws.add([trace, *(tally.kept.saved if moments else [])])
            if moments:
                moments.add(tally)
            self._show(status := status._replace(cycles=status.cycles + trace.shape[1]))

    def _warm_up(self) -> None:
        """Unless its length is given, it doubles until the chains roughly agree over its second half."""
        given, mixing = self._mcmc.warmup, None
        first = _FIRST_WINDOW if given is None else given
        for end in sorted({first // share for share in (_TUNINGS if self._chains.needs_tuning else (1,))} - {0}):
            self._advance(end - self._cycles, Status("warm-up", self._cycles, given or 2 * first, None), Draws(500))
            self._chains.tune()
        while given is None:
            window = Draws(capacity=500)
            self._advance(self._cycles, Status("warm-up", self._cycles, 2 * self._cycles, mixing), window)
            self._chains.tune()
            (trace,) = window.arrays()
            mixing = worst_mixing(self._monitor.parameters(trace, derived=False) | self._monitor.effects(trace))
            if mixing.rhat <= _WARM_RHAT or 2 * self._cycles > max(self._mcmc.cycles or 0, self._mcmc.max_cycles) / 4:
                return

    def _sample(self) -> tuple[Draws, Moments, Mixing]:
        mcmc, warmup, mixing = self._mcmc, self._cycles, None
        draws, moments = Draws(kept_draws(self._problem), mcmc.thin or 1), Moments()
        limit = mcmc.cycles or mcmc.max_cycles
        batch = (
            math.ceil(limit / _BATCHES) if mcmc.cycles else min(max(_FIRST_BATCH, warmup, 20 * draws.thin), limit // 2)
        )
        expected = mcmc.cycles or min(4 * batch, limit)
        while True:
            done = self._cycles - warmup
            self._advance(min(batch, limit - done), Status("sampling", done, expected, mixing), draws, moments)
            moments.end_batch()
            done, trace = self._cycles - warmup, draws.arrays()[0]
            if done == limit:
                everything = self._monitor.parameters(trace) | self._monitor.effects(trace)
                return draws, moments, worst_mixing(everything)
            if trace.shape[1] < 10:
                continue
            # Two batches at least, or the effects would have no Monte Carlo error.
            may_stop = not mcmc.cycles and done > batch
            mixing = self._monitor.mixing(trace, mcmc.ess if may_stop else math.inf)
            shortfall = mixing.shortfall(mcmc.ess)
            if may_stop and shortfall <= 1:
                return draws, moments, mixing
            if not mcmc.cycles:
                batch = int(done * np.clip(0.8 * (shortfall - 1), 0.25, 1))
                expected = int(min(max(done * shortfall, done + batch), limit))
