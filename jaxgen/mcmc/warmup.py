"""How long warm-up lasts. It is divided into windows, and the Hamiltonian steps are tuned at the end of each."""

from dataclasses import dataclass

from jaxgen.mcmc.convergence.monitor import Monitor
from jaxgen.mcmc.history import History
from jaxgen.mcmc.mixtures.visits import CYCLES_BEFORE_GIVING_UP
from jaxgen.mcmc.mode_watch import ModeWatch
from jaxgen.mcmc.schedule import MANY_CHAINS, cycle_limit
from jaxgen.spec.mcmc import Mcmc

_OPENING_CYCLES = 100  # before the first doubling, if the user sets no length
_TUNING_DIVISORS = (10, 4, 2, 1)  # the opening is tuned after a tenth of it, a quarter, a half and the whole
_LARGEST_SHARE = 1 / 4  # of the most cycles that may be sampled
_WARM_RHAT = 1.2
_WARM_NESTED_RHAT = 1.02  # it is stricter because short chains cannot outweigh what is left of their start


@dataclass(frozen=True)
class WarmupRule:
    """Unless the user sets its length, warm-up doubles until the chains roughly agree over its second half."""

    mcmc: Mcmc
    monitor: Monitor
    modes: ModeWatch
    needs_tuning: bool

    def may_survey(self, cycles: int) -> bool:
        """Whether to search for further modes of a mixture now.

        The chains must have found the effects, and any that are moved to another mode must have time to settle.
        """
        if self.mcmc.warmup is None:
            return cycles > _OPENING_CYCLES and self._may_double(cycles)
        return cycles > 0 and cycles == self.mcmc.warmup // 2

    def expected_length(self, end_of_window: int) -> int:
        return self.mcmc.warmup or max(end_of_window, 2 * _OPENING_CYCLES)

    def end_of_next_window(self, history: History) -> int:
        """The cycle at which the next window ends, or the present cycle if warm-up is over.

        If it judges the last window, it notes the result in `history.mixing`.
        """
        cycles = history.cycles
        opening = _OPENING_CYCLES if self.mcmc.warmup is None else self.mcmc.warmup
        if cycles < opening:
            divisors = _TUNING_DIVISORS if self.needs_tuning else (1,)
            ends = [opening // divisor for divisor in divisors]
            return min(end for end in ends if end > cycles)
        if self.mcmc.warmup is not None:
            return cycles
        can_be_judged = cycles > max(opening, history.modes.moved_at)
        if can_be_judged and self._may_end(history):
            return cycles
        return 2 * cycles

    def _may_end(self, history: History) -> bool:
        """Whether the chains agree, or have had all the time allowed, or keep to different modes."""
        (trace,) = history.window.arrays()
        history.mixing = self.monitor.in_warmup(trace)
        warm_rhat = _WARM_RHAT if self.mcmc.chains < MANY_CHAINS else _WARM_NESTED_RHAT
        if history.mixing.rhat <= warm_rhat or not self._may_double(history.cycles):
            return True
        return history.cycles >= CYCLES_BEFORE_GIVING_UP and self.modes.are_apart(trace)

    def _may_double(self, cycles: int) -> bool:
        return 2 * cycles <= _LARGEST_SHARE * max(cycle_limit(self.mcmc), self.mcmc.max_cycles)
