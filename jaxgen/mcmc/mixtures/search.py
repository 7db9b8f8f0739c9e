"""A second search for a mixture's modes, in the residuals that chains leave once they have found the other effects.

Large random effects, or many small fixed classes, can hide the components from the search that precedes sampling.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from jaxgen.mcmc.mixtures.clusters import Clusters
from jaxgen.mcmc.mixtures.modes import MixtureMode, clusters_of, distance, modes_in_residuals, nearest_mode
from jaxgen.model.covariances.priors import is_scalable
from jaxgen.model.position import Position
from jaxgen.problem.problem import Problem

_ASTRAY = 1.5  # a chain this far from every mode is on a plateau, where a component is empty or two have merged


class ModeSearch:
    """Of one chain of each superchain.

    `modes` are those of the chain whose residuals show the components most sharply.
    """

    def __init__(self, problem: Problem, trait: int, positions: Sequence[Position], residuals: np.ndarray) -> None:
        self._problem = problem
        self._trait = trait
        self._places = [clusters_of(problem, trait, position.dispersion) for position in positions]
        self._modes_by_superchain = [modes_in_residuals(problem, trait, residual) for residual in residuals]
        gains = [max((mode.gain for mode in modes), default=0) for modes in self._modes_by_superchain]
        sharpest = int(np.argmax(gains))
        self._source = positions[sharpest]
        self.gain = gains[sharpest]
        self.modes = [mode.clusters for mode in self._modes_by_superchain[sharpest][: max(len(positions), 2)]]

    def moves(self) -> dict[int, Clusters]:
        """The superchains that should move, and where to: off any plateau, and so that no mode is left empty."""
        if not self.modes:
            return {}
        homes = [int(nearest_mode(self._problem, self._trait, self.modes, place)) for place in self._places]
        moving = {
            superchain
            for superchain, modes in enumerate(self._modes_by_superchain)
            if self._is_astray(superchain, modes)
        }
        for empty in sorted(set(range(len(self.modes))) - set(homes)):
            ((crowded, residents),) = Counter(homes).most_common(1)
            if residents > 1:
                superchain = homes.index(crowded)
                homes[superchain] = empty
                moving.add(superchain)
        return {superchain: self.modes[homes[superchain]] for superchain in sorted(moving)}

    @property
    def are_all_astray(self) -> bool:
        return bool(self.modes) and all(
            self._is_astray(*of_superchain) for of_superchain in enumerate(self._modes_by_superchain)
        )

    def _is_astray(self, superchain: int, modes_of_superchain: list[MixtureMode]) -> bool:
        modes = [*self.modes, *(mode.clusters for mode in modes_of_superchain)]
        return all(distance(self._problem, self._trait, self._places[superchain], mode) > _ASTRAY for mode in modes)

    def position_in(self, mode: Clusters) -> Position:
        """With the effects of the chain in whose residuals it was found."""
        problem, trait, position = self._problem, self._trait, self._source
        if (ones := problem.fixed.constant(trait)) is not None:
            position = position._replace(fixed=position.fixed + mode.means[0] * ones)

        unknowns = position.traits[trait]
        log_ratios = mode.log_ratios[: len(unknowns.parameters.log_ratios)]
        shape = unknowns.parameters.replace(shifts=mode.shifts, cuts=mode.cuts, log_ratios=log_ratios)
        position = position.with_trait_state(
            trait, unknowns._replace(parameters=problem.families[trait].parameters.nearest_allowed(shape))
        )

        if is_scalable(problem.design.residuals.prior, [trait]):
            variance = mode.variances[0] if len(log_ratios) else mode.variances.min()
            root = np.array(position.residual_root)
            root[trait] *= np.sqrt(variance) / np.linalg.norm(root[trait])
            position = position._replace(residual_root=root)
        return position
