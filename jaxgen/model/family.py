"""How one trait's records arise from their fitted values: thresholds or censoring, tails, and a variance model."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxgen.model import blocks, normal
from jaxgen.model.arrays import Data, take
from jaxgen.model.mixing import scaling_prior
from jaxgen.model.tails import Law, Tails


class Shape(NamedTuple):
    """A trait's few parameters beyond its effects and covariances. Those that it lacks are empty."""

    thresholds: Float[Data, " threshold"]  # from the second on: the first is 0
    log_nu: Float[Data, " nu"]
    variance: Float[Data, " column"]
    log_excess: Float[Data, " scaling"]  # log(α − 1)


class Unknowns(NamedTuple):
    """All of a trait's own unknowns. `scalings` are log δ, and `inflation` is −log w."""

    shape: Shape
    scalings: tuple[Float[Data, " level"], ...]
    latent: Float[Data, " row"] | None
    inflation: Float[Data, " row"] | None

    @property
    def nu(self) -> Float[Array, ""]:
        return jnp.exp(self.shape.log_nu[0])


class Intervals(NamedTuple):
    """Where each latent value lies: between two constants, plus whichever free thresholds are marked for it."""

    lower: Float[Data, " row"]
    upper: Float[Data, " row"]
    lower_threshold: Float[Data, "threshold row"]
    upper_threshold: Float[Data, "threshold row"]
    exact: Bool[Data, " row"] | None  # the rows of a censored trait that were measured after all

    def bounds(self, thresholds: Float[Array, " threshold"]) -> tuple[Array, Array]:
        lower, upper = (blocks.combination(thresholds, marks) for marks in (self.lower_threshold, self.upper_threshold))
        return self.lower + lower, self.upper + upper


class Family(eqx.Module):
    """A plain Gaussian trait has none of these parts. `count` is 0 where the record is missing.

    A trait is `alone` if it is never recorded with another. Its weights can then be integrated out exactly.
    """

    count: Float[Data, " row"]
    intervals: Intervals | None
    tails: Tails | None
    variance_columns: Float[Data, "column row"]
    scalings: tuple[Int[Data, " row"], ...]
    variance_precision: Float[Data, " column"]
    gap_precision: Float[Data, ""]
    is_ordinal: bool = eqx.field(static=True)
    estimates_nu: bool = eqx.field(static=True)
    alone: bool = eqx.field(static=True)

    @property
    def has_fixed_scale(self) -> bool:
        return self.tails is None and not len(self.variance_columns) and not self.scalings

    @property
    def is_plain(self) -> bool:
        return self.has_fixed_scale and self.intervals is None

    def on(self, rows: Int[Data, " some"]) -> Self:
        count, intervals, columns = jax.tree.map(
            lambda x: take(x, rows), (self.count, self.intervals, self.variance_columns)
        )
        scalings = tuple(take(cell, rows) for cell in self.scalings)
        return replace(self, count=count, intervals=intervals, variance_columns=columns, scalings=scalings)

    def log_multiplier(self, unknowns: Unknowns) -> Float[Array, " row"]:
        """Of the residual variance, by the variance model."""
        own = (take(values, cell) for values, cell in zip(unknowns.scalings, self.scalings, strict=True))
        return sum(own, blocks.combination(unknowns.shape.variance, self.variance_columns))

    def log_probability(self, shape: Shape, response: Array, mean: Array, sharpness: Array, law: Law | None) -> Array:
        """Of each record, if its latent value is `mean` + error / `sharpness`. Without a law, errors are normal."""
        if self.intervals is not None:
            lower, upper = ((bound - mean) * sharpness for bound in self.intervals.bounds(shape.thresholds))
            mass = normal.log_mass(law.score(lower), law.score(upper)) if law else normal.log_mass(lower, upper)
            if self.intervals.exact is None:
                return mass
        error = (response - mean) * sharpness
        density = jnp.log(sharpness) + (law.log_density(error) if law else normal.LOG_PEAK - 0.5 * error**2)
        exact = self.intervals and self.intervals.exact
        return density if exact is None else jnp.where(exact, density, mass)

    def log_prior(self, shape: Shape) -> Float[Array, ""]:
        """Of the shape's entries as they are held, up to a constant."""
        gaps = jnp.diff(shape.thresholds, prepend=0)
        total = -0.5 * ((self.variance_precision * shape.variance**2).sum() + self.gap_precision * (gaps**2).sum())
        total += (shape.log_excess - 2 * jnp.log(2 + jnp.exp(shape.log_excess))).sum()
        return total + self.estimates_nu * (shape.log_nu - 2 * jnp.log(1 + jnp.exp(shape.log_nu))).sum()

    def log_scaling_prior(self, unknowns: Unknowns) -> Float[Array, ""] | int:
        pairs = zip(unknowns.shape.log_excess, unknowns.scalings, strict=True)
        return sum(scaling_prior(log_excess).log_density(values).sum() for log_excess, values in pairs)
