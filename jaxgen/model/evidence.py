"""What the records say about a term's effects, and how it passes between rows and cells."""

from __future__ import annotations

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxgen.model import blocks
from jaxgen.model.arrays import Data, gather_rows, pick, sum_by, take, take_or_zero


class Evidence(NamedTuple):
    """For each row or cell, the log likelihood g′Δ − ½ Δ′DΔ of a change Δ in its fitted values.

    Every family hands this to the moves of the effects. D is singular where a trait is missing.
    """

    precision: Float[Array, "feature feature cell"]
    gradient: Float[Array, "feature cell"]

    def __add__(self, other: Evidence) -> Evidence:  # type: ignore[override]
        return Evidence(self.precision + other.precision, self.gradient + other.gradient)

    def gain(self, change: Float[Array, "feature cell"]) -> Float[Array, " cell"]:
        return (change * (self.gradient - 0.5 * blocks.times(self.precision, change))).sum(axis=0)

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
        gradient = self.after(-blocks.times(loading, own)).gradient
        if len(gradient) == 1:
            damping = 1 / (1 + self.precision[0, 0] * blocks.square(loading)[0, 0])
            return Evidence(damping * self.precision, damping * gradient)
        root = blocks.cholesky(self.precision)
        spread = blocks.square(blocks.product(blocks.transposed(root), loading))
        damping = blocks.cholesky(spread + blocks.identity(spread))
        damped = blocks.solve_lower(damping, blocks.transposed(root))
        standardised = blocks.solve_lower(damping, blocks.solve_lower(root, gradient))
        back = blocks.transposed(damped)
        return Evidence(blocks.square(back), blocks.times(back, standardised))


class Spread(NamedTuple):
    """For each row or cell, the log likelihood of a change Δ in the log variances of some traits.

    With t = exp(−Δ/2) − 1, it is −½ records′Δ − pull′t − ½ t′ products t. `information` is Fisher's, and is the same
    at any Δ.
    """

    records: Float[Array, "feature cell"]
    information: Float[Array, "feature cell"]
    pull: Float[Array, "feature cell"]
    products: Float[Array, "feature feature cell"]

    def gain(self, change: Float[Array, "feature cell"]) -> Float[Array, " cell"]:
        t = jnp.expm1(-0.5 * change)
        return -(0.5 * self.records * change + t * (self.pull + 0.5 * blocks.times(self.products, t))).sum(axis=0)

    def after(self, change: Float[Array, "feature cell"]) -> Spread:
        s = jnp.exp(-0.5 * change)
        pull = s * (self.pull + blocks.times(self.products, s - 1))
        return self._replace(pull=pull, products=self.products * s[:, None] * s)

    @property
    def gaussian(self) -> Evidence:
        """The approximation that makes proposals."""
        return Evidence(blocks.identity(self.products) * self.information, 0.5 * (self.pull - self.records))


class Grouping(eqx.Module):
    """Rows that share a term's effects form a cell. A feature is a channel's intercept or one of its slopes.

    A channel is one linear predictor. The first are the traits' means. Then come those of log variances, of mixtures'
    memberships and of single components, for the traits that have random effects in them.

    A grouping `is_partial` if records that count have no cell, or cells no level, as animals lack some breeds.
    """

    cell: Int[Data, " row"]
    covariates: Float[Data, "feature row"] | None
    channels: tuple[int, ...] = eqx.field(static=True)
    size: int = eqx.field(static=True)
    is_partial: bool = eqx.field(static=True, default=False)
    only_row: Int[Data, " cell"] | None = None  # where each cell has one, since a gather beats a scatter

    def read(self, values: Float[Array, "*shape n"], index: Int[Data, " m"]) -> Float[Array, "*shape m"]:
        return (take_or_zero if self.is_partial else take)(values, index)

    def spread(self, values: Float[Array, "feature cell"], channels: int) -> Float[Array, "channel row"]:
        """The cells' contribution to each row's predictors."""
        by_row = self.read(values, self.cell)
        return gather_rows(by_row if self.covariates is None else by_row * self.covariates, self.channels, channels)

    def collect(self, rows: Evidence) -> Evidence:
        precision = pick(pick(rows.precision, self.channels), self.channels, 1)
        gradient = pick(rows.gradient, self.channels)
        if self.covariates is not None:
            precision, gradient = precision * self.covariates[:, None] * self.covariates, gradient * self.covariates
        return Evidence(self.total(precision), self.total(gradient))

    def total(self, by_row: Float[Array, "*shape row"]) -> Float[Array, "*shape cell"]:
        return sum_by(self.cell, by_row, self.size) if self.only_row is None else take(by_row, self.only_row)
