"""How rows fall into the cells of a term, and how values pass between the two."""

from __future__ import annotations

import equinox as eqx
from jaxtyping import Array, Float, Int

from jaxgen.linalg.arrays import Data, gather_rows, pick, sum_by, take, take_or_zero
from jaxgen.model.working_likelihood import WorkingLikelihood


class Grouping(eqx.Module):
    """Rows that share a term's effects form a cell. A feature is a predictor's intercept or one of its slopes.

    A predictor is one linear predictor. The first are the traits' means. Then come those of log variances, of mixtures'
    memberships and of single components, for the traits that have random effects in them.

    A grouping `is_partial` if records that count have no cell, or cells no level, as animals lack some breeds.
    """

    cell: Int[Data, " row"]
    covariates: Float[Data, "feature row"] | None
    predictors: tuple[int, ...] = eqx.field(static=True)
    size: int = eqx.field(static=True)
    is_partial: bool = eqx.field(static=True, default=False)
    only_row: Int[Data, " cell"] | None = None  # where each cell has one, since a gather beats a scatter

    def read(self, values: Float[Array, "*shape n"], index: Int[Data, " m"]) -> Float[Array, "*shape m"]:
        return (take_or_zero if self.is_partial else take)(values, index)

    def to_rows(self, values: Float[Array, "feature cell"], predictors: int) -> Float[Array, "predictor row"]:
        """The cells' contribution to each row's predictors."""
        by_row = self.read(values, self.cell)
        return gather_rows(by_row if self.covariates is None else by_row * self.covariates, self.predictors, predictors)

    def to_cells(self, rows: WorkingLikelihood) -> WorkingLikelihood:
        precision = pick(pick(rows.weights, self.predictors), self.predictors, 1)
        gradient = pick(rows.score, self.predictors)
        if self.covariates is not None:
            precision, gradient = precision * self.covariates[:, None] * self.covariates, gradient * self.covariates
        return WorkingLikelihood(self.total(precision), self.total(gradient))

    def total(self, by_row: Float[Array, "*shape row"]) -> Float[Array, "*shape cell"]:
        return sum_by(self.cell, by_row, self.size) if self.only_row is None else take(by_row, self.only_row)
