"""What the records say about a term's effects, and how it passes between rows and cells."""

from __future__ import annotations

from typing import NamedTuple

import equinox as eqx
from jaxtyping import Array, Float, Int

from jaxgen.model import blocks
from jaxgen.model.arrays import Data, gather_rows, pick, sum_by, take


class Evidence(NamedTuple):
    """For each row or cell, the log likelihood g′Δ − ½ Δ′DΔ of a change Δ in its fitted values.

    Every family hands this to the moves of the effects. D is singular where a trait is missing.
    """

    precision: Float[Array, "feature feature cell"]
    gradient: Float[Array, "feature cell"]

    def after(self, change: Float[Array, "feature cell"]) -> Evidence:
        return Evidence(self.precision, self.gradient - blocks.times(self.precision, change))

    def about(self, loading: Float[Data, "feature component *cell"]) -> Evidence:
        """The evidence about x, where the fitted values change by `loading` x."""
        back = blocks.transposed(loading)
        return Evidence(
            blocks.product(back, blocks.product(self.precision, loading)), blocks.times(back, self.gradient)
        )

    def integrating(self, loading: Float[Data, "feature own *cell"], own: Float[Array, "own cell"]) -> Evidence:
        """What is left once each cell's own N(0, I) effects, now at `own`, are integrated out.

        This is (I + DV)⁻¹ applied to D and to the gradient at own = 0, for V = loading loading′. It goes through
        D's root, which needs no inverse of V and subtracts nothing, so that it holds for any V in float32.
        """
        root = blocks.cholesky(self.precision)
        spread = blocks.square(blocks.product(blocks.transposed(root), loading))
        damping = blocks.cholesky(spread + blocks.identity(spread))
        damped = blocks.solve_lower(damping, blocks.transposed(root))
        gradient = self.after(-blocks.times(loading, own)).gradient
        standardised = blocks.solve_lower(damping, blocks.solve_lower(root, gradient))
        back = blocks.transposed(damped)
        return Evidence(blocks.square(back), blocks.times(back, standardised))


class Grouping(eqx.Module):
    """Rows that share a term's effects form a cell. A feature is a trait's intercept or one of its slopes."""

    cell: Int[Data, " row"]
    covariates: Float[Data, "feature row"] | None
    traits: tuple[int, ...] = eqx.field(static=True)
    size: int = eqx.field(static=True)

    def spread(self, values: Float[Array, "feature cell"], traits: int) -> Float[Array, "trait row"]:
        """The cells' contribution to each row's fitted values."""
        by_row = take(values, self.cell)
        return gather_rows(by_row if self.covariates is None else by_row * self.covariates, self.traits, traits)

    def collect(self, rows: Evidence) -> Evidence:
        precision, gradient = pick(pick(rows.precision, self.traits), self.traits, 1), pick(rows.gradient, self.traits)
        if self.covariates is not None:
            precision, gradient = precision * self.covariates[:, None] * self.covariates, gradient * self.covariates
        return Evidence(sum_by(self.cell, precision, self.size), sum_by(self.cell, gradient, self.size))
