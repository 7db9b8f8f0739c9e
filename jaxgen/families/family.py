"""How one trait's records arise from their fitted values: thresholds, censoring, scale, tails, variance, mixture."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxgen.distributions import normal
from jaxgen.distributions.heavy_tails import ErrorDistribution, Tails
from jaxgen.distributions.multipliers import scaling_prior
from jaxgen.families.boxcox import BoxCox
from jaxgen.families.mixture import MixtureComponents
from jaxgen.families.observation import Observation
from jaxgen.families.pooling import PooledClasses
from jaxgen.families.state import Belief, OtherPredictors, Shape, TraitState
from jaxgen.linalg import blocks
from jaxgen.linalg.arrays import Data, take
from jaxgen.spec.trait import LOGVAR


class Family(eqx.Module):
    """A plain Gaussian trait has none of these parts. `count` is 0 where the record is missing.

    `other_predictors` places those beside the mean. A trait is `alone` if it is never recorded with another. Its
    weights can then be integrated out exactly.
    """

    count: Float[Data, " row"]
    observation: Observation | None
    tails: Tails | None
    boxcox: BoxCox | None
    mixture: MixtureComponents | None
    variance_columns: Float[Data, "column row"]
    scalings: tuple[Int[Data, " row"], ...]
    variance_precision: Float[Data, " column"]
    gap_precision: Float[Data, " threshold"]  # 0 unless the threshold is stated: the others have a `LocationPrior`
    pooled: tuple[PooledClasses, ...]
    beliefs: tuple[Belief, ...]
    other_predictors: tuple[tuple[str, int], ...] = eqx.field(static=True)
    is_ordinal: bool = eqx.field(static=True)
    estimates_nu: bool = eqx.field(static=True)
    alone: bool = eqx.field(static=True)

    @property
    def has_fixed_scale(self) -> bool:
        return not (self.tails or self.mixture or len(self.variance_columns) or self.scalings or self.other_predictors)

    @property
    def has_fixed_weights(self) -> bool:
        """Whether the precision of each row's evidence changes only with R."""
        return self.has_fixed_scale and not self.pooled

    @property
    def is_gaussian(self) -> bool:
        """Whether its records are normal given all effects and parameters, on their Box-Cox scale if they have one."""
        return self.observation is None and self.tails is None and self.mixture is None

    @property
    def is_plain(self) -> bool:
        return self.has_fixed_scale and self.observation is None and self.boxcox is None

    def on(self, rows: Int[Data, " some"]) -> Self:
        count, observation, columns = jax.tree.map(
            lambda x: take(x, rows), (self.count, self.observation, self.variance_columns)
        )
        scalings, boxcox, mixture = tuple(take(cell, rows) for cell in self.scalings), self.boxcox, self.mixture
        return replace(
            self,
            count=count,
            observation=observation,
            boxcox=boxcox and replace(boxcox, logs=take(boxcox.logs, rows), reference=take(boxcox.reference, rows)),
            mixture=mixture and replace(mixture, columns=take(mixture.columns, rows)),
            variance_columns=columns,
            scalings=scalings,
            pooled=tuple(classes.on(rows) for classes in self.pooled),
        )

    def transformed(self, shape: Shape, values: Float[Array, " row"] | int) -> Any:
        """Records at the shape's λ."""
        return values if self.boxcox is None else values + self.boxcox.displacement(shape.power[0])

    def observed(self, shape: Shape) -> Observation | None:
        return self.observation and self.observation.at(shape, self.transformed(shape, 0))

    def log_jacobian(self, shape: Shape) -> Float[Array, " row"] | int:
        return 0 if self.boxcox is None else self.boxcox.log_jacobian(shape.power[0])

    def log_multiplier(self, unknowns: TraitState, other_predictors: OtherPredictors) -> Float[Array, " row"]:
        """Of the residual variance, by the variance model."""
        own = (take(values, cell) for values, cell in zip(unknowns.scalings, self.scalings, strict=True))
        return sum(own, blocks.combination(unknowns.shape.variance, self.variance_columns)) + other_predictors.get(
            LOGVAR, 0
        )

    def log_probability(
        self, shape: Shape, response: Array, mean: Array, inverse_scale: Array, distribution: ErrorDistribution | None
    ) -> Array:
        """Of each record, if its latent value is `mean` + error / `inverse_scale`. Without a law, errors are normal."""
        if seen := self.observed(shape):
            mass = seen.log_probability(mean, inverse_scale, distribution)
            if seen.exact is None:
                return mass
        error = (self.transformed(shape, response) - mean) * inverse_scale
        density = jnp.log(inverse_scale) + (
            distribution.log_density(error) if distribution else normal.LOG_PEAK - 0.5 * error**2
        )
        density += self.log_jacobian(shape)
        return density if seen is None or seen.exact is None else jnp.where(seen.exact, density, mass)

    def log_prior(self, shape: Shape) -> Float[Array, ""]:
        """Of the shape's entries as they are held, up to a constant."""
        gaps = jnp.diff(shape.thresholds, prepend=0)
        total = -0.5 * ((self.variance_precision * shape.variance**2).sum() + (self.gap_precision * gaps**2).sum())
        total += 0 if self.mixture is None else self.mixture.log_prior(shape)
        return sum((belief.log_density(shape) for belief in self.beliefs), total)

    def log_pooled_prior(
        self, linear_predictors: Float[Array, " row"], counts: Array | int = 1
    ) -> Float[Array, ""] | int:
        return sum(classes.log_density(linear_predictors, counts) for classes in self.pooled)

    def log_scaling_prior(self, unknowns: TraitState) -> Float[Array, ""] | int:
        pairs = zip(unknowns.shape.log_excess, unknowns.scalings, strict=True)
        return sum(scaling_prior(log_excess).log_density(values).sum() for log_excess, values in pairs)
