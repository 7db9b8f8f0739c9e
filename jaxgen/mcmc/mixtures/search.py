"""A second search for a mixture's modes, in the residuals that chains leave once they have found the other effects.

Large random effects, or many small fixed classes, can hide the components from the search that precedes sampling.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from jaxgen.mcmc.mixtures.clusters import Clusters
from jaxgen.mcmc.mixtures.modes import (
    clusters_of,
    distance_from_mode,
    has_variance_ratios,
    modes_in_residuals,
    nearest_mode,
    with_first_mean,
)
from jaxgen.model.covariances.priors import is_scalable
from jaxgen.model.position import Position
from jaxgen.problem.problem import Problem

# A chain this far from every mode is on a plateau of the posterior, where a component is empty or two have merged.
_PLATEAU_DISTANCE = 1.5


class ModeSearch:
    """A search in one trait's `residuals` at some `positions`, which are of one chain of each superchain.

    `modes` are those of the chain whose residuals show the components most clearly. `gain` is the most that the last
    component adds to the log likelihood of those residuals.
    """

    def __init__(self, problem: Problem, trait: int, positions: Sequence[Position], residuals: np.ndarray) -> None:
        self._problem = problem
        self._trait = trait
        self._family = problem.families[trait]
        self._clusters_by_superchain = [clusters_of(trait, position.dispersion) for position in positions]

        self._modes_by_superchain = []
        gains = []
        for chain_residuals in residuals:
            modes = modes_in_residuals(self._family, problem.records, trait, chain_residuals)
            self._modes_by_superchain.append([mode.clusters for mode in modes])
            gains.append(max((mode.gain for mode in modes), default=0))

        clearest = int(np.argmax(gains))
        most_modes = max(len(positions), 2)  # even one chain must learn that there are several
        self._clearest_position = positions[clearest]
        self.gain = gains[clearest]
        self.modes = self._modes_by_superchain[clearest][:most_modes]

    @property
    def are_all_on_plateaus(self) -> bool:
        """Whether there are modes, and yet every superchain is on a plateau."""
        return bool(self.modes) and len(self._superchains_on_plateaus()) == len(self._modes_by_superchain)

    def destinations(self) -> dict[int, Clusters]:
        """The superchains that should move, each with its new mode: off any plateau, and so that no mode is empty."""
        if not self.modes:
            return {}
        assigned_modes = [
            int(nearest_mode(self._problem, self._trait, clusters, self.modes))
            for clusters in self._clusters_by_superchain
        ]
        moving = self._superchains_on_plateaus()
        empty_modes = [mode for mode in range(len(self.modes)) if mode not in assigned_modes]
        for empty_mode in empty_modes:
            fullest_mode, superchain_count = Counter(assigned_modes).most_common(1)[0]
            if superchain_count > 1:
                superchain = assigned_modes.index(fullest_mode)
                assigned_modes[superchain] = empty_mode
                moving.add(superchain)
        return {superchain: self.modes[assigned_modes[superchain]] for superchain in sorted(moving)}

    def _superchains_on_plateaus(self) -> set[int]:
        """The superchains that are far both from the `modes` and from any that their residuals show."""
        on_plateaus = set()
        for superchain, clusters in enumerate(self._clusters_by_superchain):
            modes = [*self.modes, *self._modes_by_superchain[superchain]]
            if all(
                distance_from_mode(self._problem, self._trait, clusters, mode) > _PLATEAU_DISTANCE for mode in modes
            ):
                on_plateaus.add(superchain)
        return on_plateaus

    def position_in(self, mode: Clusters) -> Position:
        """A position in one of the `modes`, with the effects of the chain in whose residuals it was found."""
        trait = self._trait
        position = self._clearest_position
        position = position._replace(fixed=with_first_mean(position.fixed, self._problem.fixed.constant(trait), mode))

        state = position.traits[trait]
        log_ratios = mode.log_ratios[: len(state.parameters.log_ratios)]
        parameters = state.parameters.replace(shifts=mode.shifts, cuts=mode.cuts, log_ratios=log_ratios)
        parameters = self._family.parameters.nearest_allowed(parameters)
        position = position.with_trait_state(trait, state._replace(parameters=parameters))

        if is_scalable(self._problem.design.residuals.prior, [trait]):
            variance = mode.variances[0] if has_variance_ratios(self._family) else mode.variances.min()
            root = np.array(position.residual_root)
            root[trait] *= np.sqrt(variance) / np.linalg.norm(root[trait])
            position = position._replace(residual_root=root)
        return position
