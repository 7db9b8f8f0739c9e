"""How long sampling lasts. It goes in batches, and the chains' mixing is judged at the end of each."""

import math
from dataclasses import dataclass

import numpy as np

from jaxgen.mcmc.convergence.monitor import Monitor
from jaxgen.mcmc.history import History
from jaxgen.mcmc.mixtures.visits import CYCLES_BEFORE_GIVING_UP
from jaxgen.mcmc.mode_watch import ModeWatch
from jaxgen.mcmc.schedule import MANY_CHAINS, cycle_limit, superchain_count
from jaxgen.spec.mcmc import Mcmc

_BATCHES = 4  # of a run whose length is set, and the first guess for any other
_FIRST_BATCH = 250  # cycles, at least, if the chains are few
_WARMUP_PER_FIRST_BATCH = 8  # many chains begin with a batch that is this many times shorter than their warm-up
_FEWEST_DRAWS_IN_FIRST_BATCH = 20
_FEWEST_DRAWS_JUDGED = 10  # of each chain
_LONGEST_BATCH = 10**6  # cycles, over which a sum in float32 keeps its digits

# A later batch is this share of the cycles that still seem to be needed, within these multiples of the run so far.
_SHARE_OF_SHORTFALL = 0.8
_LEAST_GROWTH, _MOST_GROWTH = 0.25, 1


@dataclass(frozen=True)
class StopRule:
    """Unless the user sets its length, sampling goes on until the ESS and R-hat of all that is traced are good enough.

    `stride` is the number of cycles between recorded draws.
    """

    mcmc: Mcmc
    monitor: Monitor
    modes: ModeWatch
    stride: int

    @property
    def limit(self) -> int:
        return cycle_limit(self.mcmc)

    def next_batch(self, history: History) -> int:
        """The cycles of the next batch, or 0 if the run is over. It updates `history.mixing` and `history.expected`."""
        sampled = history.cycles_in_phase
        trace = history.draws.arrays()[0]
        first_batch = self._first_batch(history.warmup)
        history.expected = self.mcmc.cycles or min(_BATCHES * first_batch, self.limit)
        # It takes two batches for the effects to have a Monte Carlo error.
        may_stop = not self.mcmc.cycles and sampled > first_batch

        if sampled >= self.limit or (may_stop and self._is_hopeless(trace, sampled)):
            history.mixing = self.monitor.verdict(trace, self.mcmc.ess)
            return 0

        batch = first_batch
        if sampled >= _FEWEST_DRAWS_JUDGED * history.draws.thin:
            history.mixing = self.monitor.so_far(trace, self.mcmc.ess)
            if may_stop and history.mixing.shortfall(self.mcmc.ess) <= 1:
                history.mixing = self.monitor.verdict(trace, self.mcmc.ess)
            if not self.mcmc.cycles:
                shortfall = max(history.mixing.shortfall(self.mcmc.ess), self.modes.cycles_needed(trace) / sampled)
                batch = 0 if may_stop and shortfall <= 1 else _later_batch(sampled, shortfall)
                needed = max(sampled * shortfall, sampled + batch)
                history.expected = int(min(needed, self.limit))
        return min(batch, self.limit - sampled, _LONGEST_BATCH)

    def _first_batch(self, warmup: int) -> int:
        if self.mcmc.cycles:
            return math.ceil(self.mcmc.cycles / _BATCHES)
        if self.mcmc.chains < MANY_CHAINS:
            batch = max(_FIRST_BATCH, warmup)
        else:
            batch = max(warmup // _WARMUP_PER_FIRST_BATCH, self.stride)
        shortest = _FEWEST_DRAWS_IN_FIRST_BATCH * (self.mcmc.thin or 1)
        return min(max(batch, shortest), self.limit // 2)

    def _is_hopeless(self, trace: np.ndarray, sampled: int) -> bool:
        """Whether the chains have kept to their modes so long that they would change too seldom to reach the ESS."""
        passages_by_the_limit = superchain_count(self.mcmc.chains) * self.limit / max(sampled, 1)
        return (
            sampled >= CYCLES_BEFORE_GIVING_UP and passages_by_the_limit < self.mcmc.ess and self.modes.are_apart(trace)
        )


def _later_batch(sampled: int, shortfall: float) -> int:
    """The cycles to add to a run that seems to need `shortfall` times its present length."""
    growth = np.clip(_SHARE_OF_SHORTFALL * (shortfall - 1), _LEAST_GROWTH, _MOST_GROWTH)
    return int(sampled * growth)
