"""Which of a mixture's modes its chains are in, and whether that allows a run to be called converged."""

from typing import NamedTuple

import numpy as np

from jaxgen.errors import listing
from jaxgen.mcmc.mixtures.clusters import Clusters
from jaxgen.mcmc.mixtures.modes import clusters_of, describe_mode, nearest_mode
from jaxgen.mcmc.schedule import superchain_count
from jaxgen.model.position import Dispersion
from jaxgen.problem.problem import Problem

PATIENCE = 1600  # cycles, before chains that keep to different modes are given up
_KEEPS_TO = 0.9  # the share of its draws that a chain has in a mode that it keeps to
_DESERTED = 0.01  # a mode with a smaller share of all draws
_STAYS = 50  # a run this many times longer than a stay would have returned to a mode of more than a few per cent

_SO_FAR = f"Allow {PATIENCE:,} cycles or more and add --resume, to see whether the chains pass between the modes."
_FOR_GOOD = (
    "The draws do not show how probable each mode is, and a longer run is unlikely to. Fit more components, or choose "
    "a mode with a [prior] or [known] value for a proportion, shift or ratio. If the components differ only in "
    'variance, fit tails = "t" in place of a mixture.'
)

Modes = dict[int, list[Clusters]]
"""By trait, from the most probable."""


class Obstacle(NamedTuple):
    """Why the draws do not show the modes in proportion, and what to do about it."""

    finding: str
    advice: str


def starting_mode(modes: int, superchain: int) -> int:
    return superchain % modes


class Visits:
    """Follows the traits that have several modes. Arrays have all their modes along the last axis.

    `stays` are the cycles that each chain has spent in each mode, with warm-up and its start. `occupied` says which
    mode each draw of each chain is in.
    """

    def __init__(self, problem: Problem, modes: Modes) -> None:
        self._problem = problem
        self._modes = {trait: found for trait, found in modes.items() if len(found) > 1}
        self._listed = [(trait, mode) for trait, found in self._modes.items() for mode in found]
        self._chains = problem.model.mcmc.chains
        self._superchains = superchain_count(self._chains)

    def __bool__(self) -> bool:
        return bool(self._modes)

    def stays_at_start(self) -> np.ndarray:
        stays = np.zeros((self._chains, 0), int)
        for found in self._modes.values():
            starts = [starting_mode(len(found), chain % self._superchains) for chain in range(self._chains)]
            stays = np.hstack([stays, np.eye(len(found), dtype=int)[starts]])
        return stays

    def occupied(self, dispersion: Dispersion) -> np.ndarray:
        by_trait = []
        for trait, found in self._modes.items():
            nearest = nearest_mode(self._problem, trait, found, clusters_of(self._problem, trait, dispersion))
            by_trait.append(np.eye(len(found), dtype=bool)[nearest])
        return np.concatenate(by_trait, axis=-1)

    def are_apart(self, occupied: np.ndarray) -> bool:
        """Whether one chain or superchain keeps to a mode that another keeps out of."""
        return bool(self._dividing(occupied).any())

    def cycles_needed(self, occupied: np.ndarray, stays: np.ndarray) -> float:
        """The chains may all have left a mode by chance. The longer it held one, the longer it takes to tell."""
        is_deserted = occupied.mean(axis=(0, 1)) < _DESERTED
        return _STAYS * stays[:, is_deserted].max(initial=0) / self._chains

    def obstacle(self, occupied: np.ndarray, stays: np.ndarray, cycles: int, has_mixed: bool) -> Obstacle | None:
        """After so many `cycles` of sampling. A run that `has_mixed` meets the stop rule in all other ways."""
        if self.are_apart(occupied):
            return Obstacle(self._whereabouts(occupied), _FOR_GOOD if cycles >= PATIENCE else _SO_FAR)
        if not stays.any(axis=0).all():
            trait, mode = self._listed[stays.any(axis=0).argmin()]
            return Obstacle(
                f"{self._counted(trait)}, and no chain has been in the one near {self._described(trait, mode)}.",
                f"Start afresh with {len(self._modes[trait])} chains or more, so that one starts in each.",
            )
        needed = self.cycles_needed(occupied, stays)
        if has_mixed and needed > cycles:
            trait, mode = self._listed[(stays.max(axis=0) * (occupied.mean(axis=(0, 1)) < _DESERTED)).argmax()]
            return Obstacle(
                f"{self._counted(trait)}, and the chains have left the one near {self._described(trait, mode)}.",
                f"That may be chance. Allow {needed:,.0f} cycles or more, and add --resume.",
            )
        return None

    def _shares_by_superchain(self, occupied: np.ndarray) -> np.ndarray:
        return np.array(
            [occupied[superchain :: self._superchains].mean(axis=(0, 1)) for superchain in range(self._superchains)]
        )

    def _dividing(self, occupied: np.ndarray) -> np.ndarray:
        shares = self._shares_by_superchain(occupied)
        return (shares.max(axis=0) > _KEEPS_TO) & (shares.min(axis=0) < 1 - _KEEPS_TO)

    def _whereabouts(self, occupied: np.ndarray) -> str:
        trait, _ = self._listed[self._dividing(occupied).argmax()]
        shares = self._shares_by_superchain(occupied)[:, [listed == trait for listed, _ in self._listed]]
        kind = "chain" if self._superchains == self._chains else "superchain"
        places = []
        for at, mode in enumerate(self._modes[trait]):
            if residents := list(1 + np.flatnonzero(shares.argmax(axis=1) == at)):
                who = f"{kind}{'s' * (len(residents) > 1)} {listing(residents)}"
                places.append(f"{who} near {self._described(trait, mode)}")
        return f"{self._counted(trait)}, and the chains keep to different ones: {'; '.join(places)}."

    def _counted(self, trait: int) -> str:
        return f"The mixture of {self._problem.model.trait[trait].name} has {len(self._modes[trait])} modes"

    def _described(self, trait: int, mode: Clusters) -> str:
        return describe_mode(self._problem, trait, mode)
