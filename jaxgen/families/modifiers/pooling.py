"""The prior of a large fixed factor of scores or counts: the mean and spread of its classes are estimated.

A small class says little about its own level, and the probability of its records is far from linear in that. A prior
that is too wide then biases the variances, by as much for every further class, so that more data make matters worse.

A class's level is the mean of its records' whole predictors, random effects included (Mundlak 1978). So differences
between classes say nothing about breeding values, just as under a flat prior.

    level_k ~ N(μ, S²)        μ ~ N(0, V S²)        S² ~ b / χ²(ν)
"""

from __future__ import annotations

from dataclasses import replace
from typing import Self

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxgen.families.state import PseudoRecords
from jaxgen.linalg.arrays import Data, sum_by, take, take_or_zero


class PooledClasses(eqx.Module):
    """A slope within classes has the regression on its `covariate` for a level. Otherwise the covariate is 1.

    Levels are measured from `centre`. `cell` is −1 for a row without a record, or whose class is held at 0.
    """

    cell: Int[Data, " row"]
    covariate: Float[Data, " row"]
    squares: Float[Data, " level"]  # of the covariate, summed in each class
    centre: Float[Data, " row"]
    mean_variance: Float[Data, ""]  # V
    spread_squares: Float[Data, ""]  # b
    spread_df: Float[Data, ""]  # ν

    def on(self, rows: Int[Data, " some"]) -> Self:
        cell, covariate, centre = (take(by_row, rows) for by_row in (self.cell, self.covariate, self.centre))
        return replace(self, cell=cell, covariate=covariate, centre=centre)

    @property
    def freedom(self) -> Float[Array, ""]:
        """Of S² given the levels."""
        return len(self.squares) + self.spread_df

    def _regressions(self, values: Float[Array, " row"]) -> Float[Array, " level"]:
        return sum_by(self.cell, self.covariate * values, len(self.squares)) / self.squares

    def _sum_of_squares(self, levels: Float[Array, " level"]) -> Float[Array, ""]:
        """Of S² given the levels, with μ integrated out."""
        mean = levels.mean()
        of_mean = mean**2 / (self.mean_variance + 1 / len(levels))
        return self.spread_squares + ((levels - mean) ** 2).sum() + of_mean

    def log_density(
        self, linear_predictors: Float[Array, " row"], counts: Float[Array, " row"] | int
    ) -> Float[Array, ""]:
        """With μ and S² integrated out. Each row stands for `counts` that are alike."""
        levels = self._regressions(counts * (linear_predictors - self.centre))
        return -0.5 * self.freedom * jnp.log(self._sum_of_squares(levels) / self.freedom)

    def pseudo_records(
        self,
        linear_predictors: Float[Array, " row"],
        chisquare: Float[Array, ""],
        normal_of_mean: Float[Array, ""],
        normals: Float[Array, " row"],
    ) -> PseudoRecords:
        """Draw S², then μ, and then records about the predictors that average μ in every class.

        The prior ties a class's rows together. Given such records it weighs each row alone, as the moves need.
        """
        levels = self._regressions(linear_predictors - self.centre)
        variance = self._sum_of_squares(levels) / chisquare
        weight_of_mean = len(levels) + 1 / self.mean_variance
        mean = levels.sum() / weight_of_mean + normal_of_mean * jnp.sqrt(variance / weight_of_mean)

        row_variance = variance * take(self.squares, self.cell)
        errors = normals * jnp.sqrt(row_variance)
        excess = levels + self._regressions(errors) - mean
        values = linear_predictors + errors - self.covariate * take_or_zero(excess, self.cell)
        precision = jnp.where(self.covariate == 0, 0, 1 / row_variance)
        return PseudoRecords(precision, precision * values)
