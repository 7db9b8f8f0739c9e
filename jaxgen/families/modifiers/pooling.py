"""The prior of a large fixed factor of scores or counts, in which the mean and variance of its classes are estimated.

A small class says little about its level, and the probability of its records is far from linear in that. A prior that
is too wide then biases the variances, by as much for every further class, so that more data make matters worse.

A class's level is the mean of its records' whole linear predictors, random effects included (Mundlak 1978). So
differences between classes say nothing about breeding values, just as under a flat prior.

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
    """The classes of one factor, or of one slope within a factor, and the constants of their prior.

    `cell` gives each row's class. It is −1 for a row without a record, or whose class is held at 0. A class's level is
    the regression of its rows' linear predictors, less `centre`, on `covariate`. That is 1 except for a slope, so the
    level is then a mean. `squares` is the covariate's sum of squares in each class.
    """

    cell: Int[Data, " row"]
    covariate: Float[Data, " row"]
    squares: Float[Data, " level"]
    centre: Float[Data, " row"]
    mean_variance: Float[Data, ""]  # V
    spread_squares: Float[Data, ""]  # b
    spread_df: Float[Data, ""]  # ν

    def on(self, rows: Int[Data, " some"]) -> Self:
        """The same classes, with these rows only."""
        return replace(
            self, cell=take(self.cell, rows), covariate=take(self.covariate, rows), centre=take(self.centre, rows)
        )

    @property
    def degrees_of_freedom(self) -> Float[Array, ""]:
        """The degrees of freedom of S², given the levels."""
        return len(self.squares) + self.spread_df

    def _regressions(self, values: Float[Array, " row"]) -> Float[Array, " level"]:
        """The regression of these values on the covariate, within each class."""
        return sum_by(self.cell, self.covariate * values, len(self.squares)) / self.squares

    def _sum_of_squares(self, levels: Float[Array, " level"]) -> Float[Array, ""]:
        """Given the levels, and with μ integrated out, S² is this over a chi-square."""
        mean = levels.mean()
        of_mean = mean**2 / (self.mean_variance + 1 / len(levels))
        return self.spread_squares + ((levels - mean) ** 2).sum() + of_mean

    def log_density(
        self, linear_predictors: Float[Array, " row"], counts: Float[Array, " row"] | int
    ) -> Float[Array, ""]:
        """The levels' log prior, with μ and S² integrated out. Each row stands for `counts` that are alike."""
        levels = self._regressions(counts * (linear_predictors - self.centre))
        return -0.5 * self.degrees_of_freedom * jnp.log(self._sum_of_squares(levels) / self.degrees_of_freedom)

    def pseudo_records(
        self,
        linear_predictors: Float[Array, " row"],
        chisquare: Float[Array, ""],
        normal_of_mean: Float[Array, ""],
        normals: Float[Array, " row"],
    ) -> PseudoRecords:
        """Draw S², then μ, and then a pseudo-record about each row's predictor, so that these average μ in each class.

        The prior ties a class's rows together. Given such records it weighs each row alone, as the moves need. The
        random numbers are a chi-square with `degrees_of_freedom`, and standard normals for μ and for the rows.
        """
        levels = self._regressions(linear_predictors - self.centre)
        variance = self._sum_of_squares(levels) / chisquare
        weight_of_mean = len(levels) + 1 / self.mean_variance
        mean = levels.sum() / weight_of_mean + normal_of_mean * jnp.sqrt(variance / weight_of_mean)

        # Draw the records freely, and then condition them by taking away what each class has in excess of μ.
        row_variance = variance * take(self.squares, self.cell)
        errors = normals * jnp.sqrt(row_variance)
        excess = levels + self._regressions(errors) - mean
        values = linear_predictors + errors - self.covariate * take_or_zero(excess, self.cell)
        precision = jnp.where(self.covariate == 0, 0, 1 / row_variance)
        return PseudoRecords(precision, precision * values)
