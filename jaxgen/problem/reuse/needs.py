"""Which of a trait's estimates a model takes from an earlier run."""

from collections.abc import Collection
from dataclasses import dataclass

from jaxgen.design.covariances.components import Component
from jaxgen.design.covariances.matrix import CovarianceMatrix
from jaxgen.design.families import LabelledFamily
from jaxgen.problem.submodels import effect_name
from jaxgen.spec.trait import LOGVAR


@dataclass(frozen=True)
class NeededEstimates:
    """A model that is solved takes only the variances that are not `known`. A simulation `takes_all`, and effects too.

    `matrices` are all those of the model, with the residual's last.
    """

    trait_index: int
    family: LabelledFamily
    matrices: list[CovarianceMatrix]
    known: Collection[str]
    takes_all: bool

    def taken_components(self, matrix: CovarianceMatrix) -> list[Component]:
        """The trait's components of which the run gives the variance, or may give a covariance."""
        components = [component for component in matrix.components if component.trait == self.trait_index]
        if self.takes_all:
            return components
        if matrix.prior is None:
            return []
        correlated = {matrix.components[index].name for pair in matrix.pattern.correlated() for index in pair}
        return [
            component
            for component in components
            if f"var[{component.name}]" not in self.known or component.name in correlated
        ]

    @property
    def takes_a_variance(self) -> bool:
        return any(self.taken_components(matrix) for matrix in self.matrices)

    @property
    def takes_residual(self) -> bool:
        """Whether anything that is taken depends on the model of the residual, as all a liability's variances do."""
        trait = self.family.trait
        if trait.is_ordinal:
            return self.takes_a_variance
        ratios = [effect_name(LOGVAR, trait.name, label) for label in self.family.variance.contrasts]
        takes_a_ratio = any(ratio not in self.known for ratio in ratios)
        return takes_a_ratio or bool(self.taken_components(self.matrices[-1]))
