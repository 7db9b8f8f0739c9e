"""Keeping a run's chains spread over the modes of its mixtures. For any other model this does nothing."""

from dataclasses import dataclass, field

import jax
import numpy as np

from jaxgen.mcmc.chains.chains import Chains
from jaxgen.mcmc.convergence.monitor import Monitor
from jaxgen.mcmc.mixtures.clusters import Clusters
from jaxgen.mcmc.mixtures.modes import is_plain_mixture
from jaxgen.mcmc.mixtures.search import ModeSearch
from jaxgen.mcmc.mixtures.visits import Obstacle, Visits
from jaxgen.mcmc.schedule import superchain_count
from jaxgen.mcmc.summaries.draws import Draws
from jaxgen.problem.problem import Problem

_LAST_RESCUE = 800  # the cycle after which a chain that seems to be on a plateau is left there
_NO_TRAIT = -1


@jax.tree_util.register_dataclass
@dataclass
class ModeHistory:
    """`stays` are the cycles that each chain has spent in each mode. A survey last moved chains at cycle `moved_at`.

    If one has found several modes in a trait, `surveyed` holds them, by mode, field of `Clusters` and component.
    """

    stays: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    moved_at: int = 0
    surveyed_trait: int = _NO_TRAIT
    surveyed: np.ndarray = field(default_factory=lambda: np.zeros(0))


class ModeWatch:
    """For the problem that is `at` this place among those of the chains. Traces are the monitor's."""

    def __init__(self, problem: Problem, chains: Chains, at: int, monitor: Monitor) -> None:
        self._problem = problem
        self._chains = chains
        self._at = at
        self._monitor = monitor
        self._visits = Visits(problem, chains.modes[at])
        self.history = ModeHistory(self._visits.stays_at_start())

    def take(self, trace: np.ndarray) -> None:
        if self._visits:
            self.history.stays = self.history.stays + self._occupied(trace).sum(axis=1)

    def are_apart(self, trace: np.ndarray) -> bool:
        return bool(self._visits) and self._visits.are_apart(self._occupied(trace))

    def cycles_needed(self, trace: np.ndarray) -> float:
        return self._visits.cycles_needed(self._occupied(trace), self.history.stays) if self._visits else 0

    def obstacle(self, trace: np.ndarray, cycles: int, has_mixed: bool) -> Obstacle | None:
        if not self._visits:
            return None
        return self._visits.obstacle(self._occupied(trace), self.history.stays, cycles, has_mixed)

    def adopt(self, history: ModeHistory, draws: Draws) -> None:
        """Go on from an earlier run. If that did not follow these modes, its draws show where its chains have been."""
        self.history = history
        self._follow_surveyed()
        at_start = self._visits.stays_at_start()
        if history.stays.shape != at_start.shape:
            history.stays = np.zeros_like(at_start)
            if draws.cycles >= draws.thin:
                self.take(draws.arrays()[0])

    def survey(self, cycle: int) -> None:
        """Look for modes that the other effects hid at the start, and move chains to them. It belongs to warm-up."""
        for trait in self._chains.modes[self._at]:
            is_done = self.history.surveyed_trait != _NO_TRAIT or self.history.moved_at == cycle
            if not is_done and not is_plain_mixture(self._problem, trait):
                self._survey(trait, cycle)

    def _survey(self, trait: int, cycle: int) -> None:
        count = self._problem.model.mcmc.chains
        first = self._at * count
        positions = self._chains.positions
        leaders = positions[first : first + superchain_count(count)]
        survey = ModeSearch(self._problem, trait, leaders, self._chains.residuals(leaders, trait, self._at))
        has_several = len(survey.modes) > 1

        if (has_several or cycle <= _LAST_RESCUE) and (moves := survey.moves()):
            for superchain, mode in moves.items():
                members = range(first + superchain, first + count, superchain_count(count))
                positions[members.start : members.stop : members.step] = [survey.position_in(mode)] * len(members)
            self._chains.positions = positions
            self.history.moved_at = cycle

        if has_several:
            self.history.surveyed_trait = trait
            self.history.surveyed = np.array(survey.modes)
            self._follow_surveyed()
            places = [self._visits.occupied(position.dispersion) for position in positions[first : first + count]]
            self.history.stays = np.array(places, int)

    def _follow_surveyed(self) -> None:
        if self.history.surveyed_trait != _NO_TRAIT:
            surveyed = {self.history.surveyed_trait: [Clusters(*mode) for mode in self.history.surveyed]}
            self._visits = Visits(self._problem, self._chains.modes[self._at] | surveyed)

    def _occupied(self, trace: np.ndarray) -> np.ndarray:
        return self._visits.occupied(self._monitor.dispersion(trace))
