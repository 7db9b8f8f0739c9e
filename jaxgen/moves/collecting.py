"""Summing what the rows say into the cells of a term."""

from __future__ import annotations

from typing import Self

import equinox as eqx
import numpy as np
from jaxtyping import Float

from jaxgen.linalg.arrays import Data, pick
from jaxgen.model.grouping import Grouping
from jaxgen.model.joint import Design
from jaxgen.model.working_likelihood import WorkingLikelihood
from jaxgen.moves.move import State


class Collector(eqx.Module):
    """Where weights never change and rows are alike, a cell's precision is R⁻¹ times `products` summed once."""

    products: Float[Data, "feature feature cell"] | None

    @classmethod
    def plan(cls, grouping: Grouping, design: Design) -> Self:
        is_constant = design.residuals.patterns.complete and all(family.has_fixed_weights for family in design.families)
        if not is_constant or grouping.only_row is not None:
            return cls(None)
        scaled = design.residuals.scale[list(grouping.predictors)]
        scaled = scaled if grouping.covariates is None else scaled * grouping.covariates
        return cls(
            np.array([[np.bincount(grouping.cell + 1, a * b, grouping.size + 1)[1:] for b in scaled] for a in scaled])
        )

    def __call__(self, grouping: Grouping, state: State, design: Design) -> WorkingLikelihood:
        cells = grouping.to_cells(state.working_likelihood(design))
        if self.products is None:
            return cells
        # The compiler drops the sum over rows that this replaces.
        inverse = design.residuals.row_precisions(state.position.residual_root)
        return cells._replace(weights=self.products * pick(pick(inverse, grouping.predictors), grouping.predictors, 1))
