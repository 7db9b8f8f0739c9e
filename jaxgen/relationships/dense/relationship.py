"""What the relationships share whose whole matrix is held."""

from functools import cached_property

import numpy as np

from jaxgen.model.terms import RandomTerm
from jaxgen.model.working_likelihood import WorkingLikelihood
from jaxgen.moves.terms.steps import Step
from jaxgen.relationships.dense.collapsed import DrawCollapsed
from jaxgen.relationships.dense.levels import DenseLevels, DrawDenseLevels
from jaxgen.relationships.dense.records import SeparableRecords
from jaxgen.relationships.dense.whitening import DenseWhitening, WhitenedPrecision
from jaxgen.relationships.interface import Relationship, Restriction
from jaxgen.relationships.request import Cells, Request


class WhitenedRelationship(Relationship):
    """One whose precision's whitening gives draws from N(0, A), and products with A."""

    precision: WhitenedPrecision

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return self.precision.from_deviations(rng.standard_normal((count, self.size)))

    def restricted_to(self, levels: np.ndarray) -> Restriction:
        return Restriction(levels, self.size, self.precision.products)


class DenseRelationship(WhitenedRelationship):
    """One whose levels, which the `request`'s records reach through the `cells`, are all drawn at once."""

    precision: DenseWhitening
    request: Request
    cells: Cells

    @property
    def is_dense(self) -> bool:
        return True

    @cached_property
    def _levels(self) -> DenseLevels:
        information = self.request.information_by_cell(self.cells)
        records = SeparableRecords.plan(list(self.cells.levels), self.size, information)
        return DenseLevels.plan(self.precision.whitening.T, records)

    def plan_draw(self, term: RandomTerm) -> Step[WorkingLikelihood]:
        return DrawDenseLevels(self._levels)

    def plan_draw_with_covariance(self, term: RandomTerm) -> Step[WorkingLikelihood]:
        return DrawCollapsed(self._levels.records, self._levels.basis)
