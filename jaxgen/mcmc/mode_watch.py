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

_LAST_MOVE_OFF_A_PLATEAU = 800  # the cycle after which a chain that seems to be on a plateau is left there
_NO_TRAIT = -1


@jax.tree_util.register_dataclass
@dataclass
class ModeHistory:
    """What a checkpoint holds about the modes.

    `stays` are the cycles that each chain has spent in each mode, and `moved_at` is the cycle at which a survey last
    moved chains. If a survey has found several modes in a trait, that is the `surveyed_trait`, and `surveyed` holds
    them, with axes for the mode, the field of `Clusters` and the component.
    """

    stays: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    moved_at: int = 0
    surveyed_trait: int = _NO_TRAIT
    surveyed: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @property
    def has_surveyed_modes(self) -> bool:
        return self.surveyed_trait != _NO_TRAIT


class ModeWatch:
    """Follows which modes one problem's chains are in, and moves chains to modes that show only during warm-up.

    `problem_index` is the problem's place among those that the `chains` run. The `monitor` reads its traces.
    """

    def __init__(self, problem: Problem, chains: Chains, problem_index: int, monitor: Monitor) -> None:
        self._problem = problem
        self._chains = chains
        self._problem_index = problem_index
        self._monitor = monitor
        self._starting_modes = chains.modes[problem_index]
        self._visits = Visits(problem, self._starting_modes)
        self.history = ModeHistory(self._visits.stays_at_start())

    def count_stays(self, trace: np.ndarray) -> None:
        """Count the cycles of a new stretch of trace towards the chains' stays."""
        if self._visits.has_several_modes:
            self.history.stays = self.history.stays + self._occupancy(trace).sum(axis=1)

    def are_apart(self, trace: np.ndarray) -> bool:
        """Whether one superchain keeps to a mode that another keeps out of."""
        return self._visits.has_several_modes and self._visits.are_apart(self._occupancy(trace))

    def cycles_needed(self, trace: np.ndarray) -> float:
        """How long sampling must last to show that the modes which the chains have left are improbable."""
        if not self._visits.has_several_modes:
            return 0
        return self._visits.cycles_needed(self._occupancy(trace), self.history.stays)

    def obstacle(self, trace: np.ndarray, cycles: int, has_mixed: bool) -> Obstacle | None:
        """Why the modes keep the run from being called converged, if they do."""
        if not self._visits.has_several_modes:
            return None
        return self._visits.obstacle(self._occupancy(trace), self.history.stays, cycles, has_mixed)

    def adopt(self, history: ModeHistory, draws: Draws) -> None:
        """Go on from an earlier run. If that did not follow these modes, its draws show where its chains have been."""
        self.history = history
        if history.has_surveyed_modes:
            self._follow_surveyed_modes()
        stays_at_start = self._visits.stays_at_start()
        if history.stays.shape != stays_at_start.shape:
            history.stays = np.zeros_like(stays_at_start)
            if draws.cycles >= draws.thin:
                trace = draws.arrays()[0]
                self.count_stays(trace)

    def survey(self, cycle: int) -> None:
        """Search for modes that the other effects hid at the start, and move chains to them. Only warm-up may do so."""
        for trait in self._starting_modes:
            if self.history.has_surveyed_modes or self.history.moved_at == cycle:
                return
            if not is_plain_mixture(self._problem, trait):
                self._survey_trait(trait, cycle)

    def _survey_trait(self, trait: int, cycle: int) -> None:
        chain_count = self._problem.model.mcmc.chains
        superchains = superchain_count(chain_count)
        chain_indices = range(self._problem_index * chain_count, (self._problem_index + 1) * chain_count)
        positions = self._chains.positions

        # The chains belong to the superchains in turn, so the first few stand for one each.
        representatives = [positions[chain] for chain in chain_indices[:superchains]]
        residuals = self._chains.residuals(representatives, trait, self._problem_index)
        search = ModeSearch(self._problem, trait, representatives, residuals)
        has_several_modes = len(search.modes) > 1

        may_move = has_several_modes or cycle <= _LAST_MOVE_OFF_A_PLATEAU
        destinations = search.destinations() if may_move else {}
        if destinations:
            for superchain, mode in destinations.items():
                position = search.position_in(mode)
                for chain in chain_indices[superchain::superchains]:
                    positions[chain] = position
            self._chains.positions = positions
            self.history.moved_at = cycle

        if has_several_modes:
            self.history.surveyed_trait = trait
            self.history.surveyed = np.array(search.modes)
            self._follow_surveyed_modes()
            occupancy = [self._visits.occupancy(positions[chain].dispersion) for chain in chain_indices]
            self.history.stays = np.array(occupancy, int)

    def _follow_surveyed_modes(self) -> None:
        surveyed_modes = [Clusters(*fields) for fields in self.history.surveyed]
        self._visits = Visits(self._problem, self._starting_modes | {self.history.surveyed_trait: surveyed_modes})

    def _occupancy(self, trace: np.ndarray) -> np.ndarray:
        return self._visits.occupancy(self._monitor.dispersion(trace))
