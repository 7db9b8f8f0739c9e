"""Which of a mixture's modes its chains are in, and whether that allows a run to be called converged."""

from typing import NamedTuple

import numpy as np

from jaxgen.errors import listing
from jaxgen.mcmc.mixtures.clusters import Clusters
from jaxgen.mcmc.mixtures.modes import clusters_of, describe_mode, nearest_mode
from jaxgen.mcmc.schedule import superchain_count
from jaxgen.model.position import Dispersion
from jaxgen.problem.problem import Problem

CYCLES_BEFORE_GIVING_UP = 1600
"""Cycles, before chains that keep to different modes are given up."""
_KEEPING_SHARE = 0.9  # a superchain keeps to a mode if it has more than this share of its draws there
_DESERTED_SHARE = 0.01  # a mode is deserted if it has less than this share of all draws
_RUN_OVER_STAY = 50  # a run this many times longer than a stay would have returned to a mode of over a few per cent

_ADVICE_TO_GO_ON = (
    f"Allow {CYCLES_BEFORE_GIVING_UP:,} cycles or more and add --resume, "
    "to see whether the chains pass between the modes."
)
_ADVICE_TO_CHANGE_THE_MODEL = (
    "The draws do not show how probable each mode is, and a longer run is unlikely to. Fit more components, or choose "
    "a mode with a [prior] or [known] value for a proportion, shift or ratio. If the components differ only in "
    'variance, fit tails = "t" in place of a mixture.'
)

Modes = dict[int, list[Clusters]]
"""Each mixture trait's modes, from the most probable."""


class Obstacle(NamedTuple):
    """Why the draws do not show the modes in proportion, and what to do about it."""

    finding: str
    advice: str


def starting_mode(mode_count: int, superchain: int) -> int:
    """The index of the mode in which a superchain starts."""
    return superchain % mode_count


class Visits:
    """Judges the chains' visits to the modes of the traits that have several.

    Arrays have a column for each of these modes, trait after trait. `occupancy` says whether each chain, in each draw,
    is in each mode. `stays` are the cycles that each chain has spent in each mode, counting its start and warm-up.
    """

    def __init__(self, problem: Problem, modes_by_trait: Modes) -> None:
        self._problem = problem
        self._modes = {trait: modes for trait, modes in modes_by_trait.items() if len(modes) > 1}
        self._columns = [(trait, mode) for trait, modes in self._modes.items() for mode in modes]
        self._chains = problem.model.mcmc.chains
        self._superchains = superchain_count(self._chains)

    @property
    def has_several_modes(self) -> bool:
        return bool(self._modes)

    def stays_at_start(self) -> np.ndarray:
        """A stay of one cycle, for each chain in the mode in which it starts."""
        stays = np.zeros((self._chains, 0), int)
        for modes in self._modes.values():
            starts = [starting_mode(len(modes), chain % self._superchains) for chain in range(self._chains)]
            stays = np.hstack([stays, np.eye(len(modes), dtype=int)[starts]])
        return stays

    def occupancy(self, dispersion: Dispersion) -> np.ndarray:
        """Whether a draw, or each of many, is in each mode. A draw is in the nearest of each trait's modes."""
        by_trait = []
        for trait, modes in self._modes.items():
            clusters = clusters_of(trait, dispersion)
            nearest = nearest_mode(self._problem, trait, clusters, modes)
            by_trait.append(np.eye(len(modes), dtype=bool)[nearest])
        return np.concatenate(by_trait, axis=-1)

    def are_apart(self, occupancy: np.ndarray) -> bool:
        """Whether one superchain keeps to a mode that another keeps out of."""
        return bool(_divides_superchains(self._shares_by_superchain(occupancy)).any())

    def cycles_needed(self, occupancy: np.ndarray, stays: np.ndarray) -> float:
        """How long sampling must last to show that the deserted modes are improbable.

        The chains may all have left a mode by chance. The longer it held one of them, the longer it takes to tell.
        """
        longest_stay = stays[:, _is_deserted(occupancy)].max(initial=0)
        return _RUN_OVER_STAY * longest_stay / self._chains

    def obstacle(self, occupancy: np.ndarray, stays: np.ndarray, cycles: int, has_mixed: bool) -> Obstacle | None:
        """What keeps a run of so many `cycles` of sampling from being called converged, if anything.

        A run that `has_mixed` meets the stop rule in all other ways.
        """
        if self.are_apart(occupancy):
            advice = _ADVICE_TO_CHANGE_THE_MODEL if cycles >= CYCLES_BEFORE_GIVING_UP else _ADVICE_TO_GO_ON
            return Obstacle(self._describe_division(occupancy), advice)

        is_visited = stays.any(axis=0)
        if not is_visited.all():
            trait, mode = self._columns[is_visited.argmin()]
            description = describe_mode(self._problem, trait, mode)
            return Obstacle(
                f"{self._describe_mixture(trait)}, and no chain has been in the one near {description}.",
                f"Start afresh with {len(self._modes[trait])} chains or more, so that one starts in each.",
            )

        cycles_needed = self.cycles_needed(occupancy, stays)
        if has_mixed and cycles_needed > cycles:
            longest_stays = np.where(_is_deserted(occupancy), stays.max(axis=0), 0)
            trait, mode = self._columns[longest_stays.argmax()]
            description = describe_mode(self._problem, trait, mode)
            return Obstacle(
                f"{self._describe_mixture(trait)}, and the chains have left the one near {description}.",
                f"That may be chance. Allow {cycles_needed:,.0f} cycles or more, and add --resume.",
            )
        return None

    def _shares_by_superchain(self, occupancy: np.ndarray) -> np.ndarray:
        """The share of each superchain's draws that is in each mode."""
        by_superchain = [occupancy[superchain :: self._superchains] for superchain in range(self._superchains)]
        return np.array([of_superchain.mean(axis=(0, 1)) for of_superchain in by_superchain])

    def _describe_division(self, occupancy: np.ndarray) -> str:
        """Which superchains are in which mode, for the first trait whose modes divide them."""
        shares = self._shares_by_superchain(occupancy)
        trait, _ = self._columns[_divides_superchains(shares).argmax()]
        is_of_trait = [column_trait == trait for column_trait, _ in self._columns]
        usual_modes = shares[:, is_of_trait].argmax(axis=1)

        singular = "chain" if self._superchains == self._chains else "superchain"
        phrases = []
        for mode_index, mode in enumerate(self._modes[trait]):
            numbers = list(1 + np.flatnonzero(usual_modes == mode_index))
            if numbers:
                noun = singular if len(numbers) == 1 else f"{singular}s"
                phrases.append(f"{noun} {listing(numbers)} near {describe_mode(self._problem, trait, mode)}")
        return f"{self._describe_mixture(trait)}, and the chains keep to different ones: {'; '.join(phrases)}."

    def _describe_mixture(self, trait: int) -> str:
        return f"The mixture of {self._problem.model.trait[trait].name} has {len(self._modes[trait])} modes"


def _is_deserted(occupancy: np.ndarray) -> np.ndarray:
    return occupancy.mean(axis=(0, 1)) < _DESERTED_SHARE


def _divides_superchains(shares: np.ndarray) -> np.ndarray:
    """For each mode, whether one superchain keeps to it while another keeps out of it."""
    return (shares.max(axis=0) > _KEEPING_SHARE) & (shares.min(axis=0) < 1 - _KEEPING_SHARE)
