"""Summing the rows' working weights and scores into the cells of a term: Z′DZ and Z′g."""

from __future__ import annotations

from itertools import product
from typing import Self

import equinox as eqx
import numpy as np
from jaxtyping import Float

from jaxgen.distributions.noise import Noise
from jaxgen.linalg.arrays import Data, pick
from jaxgen.linalg.ordering import sums_by_code
from jaxgen.model.grouping import Grouping
from jaxgen.model.joint import Design
from jaxgen.model.working_likelihood import WorkingLikelihood
from jaxgen.moves.move import State


class Collector(eqx.Module):
    """Gives the working likelihood of each cell.

    If weights never change and all rows hold the same traits, a cell's working weights are R⁻¹ times the `products` of
    its weighted covariates, which are summed only once. Otherwise `products` is None.
    """

    products: Float[Data, "feature feature cell"] | None

    @classmethod
    def plan(cls, grouping: Grouping, design: Design) -> Self:
        is_constant = design.residuals.patterns.complete and all(family.has_fixed_weights for family in design.families)
        if not is_constant or grouping.only_row is not None or not grouping.has_single_cells:
            return cls(None)

        weighted = design.residuals.scale[list(grouping.predictors)]
        if grouping.covariates is not None:
            weighted = weighted * grouping.covariates
        pairs = product(weighted, weighted)
        sums = [sums_by_code(grouping.cell, first * second, grouping.size) for first, second in pairs]
        return cls(np.reshape(sums, (len(weighted), len(weighted), grouping.size)))

    def __call__(self, noise: Noise, grouping: Grouping, state: State, design: Design) -> WorkingLikelihood:
        by_cell = grouping.set_apart(noise, state.working_likelihood(design))
        if self.products is None:
            return by_cell
        by_trait = design.residuals.row_precisions(state.position.residual_root)
        by_feature = pick(pick(by_trait, grouping.predictors), grouping.predictors, axis=1)
        # The compiler drops the sum over rows that this replaces.
        return by_cell._replace(weights=self.products * by_feature)
