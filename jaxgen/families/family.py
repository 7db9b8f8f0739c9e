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
from jaxgen.families.modifiers.boxcox import BoxCox
from jaxgen.families.modifiers.mixture import MixtureComponents
from jaxgen.families.modifiers.pooling import PooledClasses
from jaxgen.families.observation import Observation
from jaxgen.families.state import OtherPredictors, TraitState
from jaxgen.linalg import blocks
from jaxgen.linalg.arrays import Data, take
from jaxgen.parameters.density import ParameterDensity
from jaxgen.parameters.values import ParameterValues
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
    pooled: tuple[PooledClasses, ...]
    parameters: ParameterDensity
    other_predictors: tuple[tuple[str, int], ...] = eqx.field(static=True)
    is_liability: bool = eqx.field(static=True)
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
            boxcox=boxcox and boxcox.on(rows),
            mixture=mixture and mixture.on(rows),
            variance_columns=columns,
            scalings=scalings,
            pooled=tuple(classes.on(rows) for classes in self.pooled),
        )

    def transformed(self, parameters: ParameterValues, values: Float[Array, " row"] | int) -> Any:
        """Records at the shape's λ."""
        return values if self.boxcox is None else values + self.boxcox.displacement(parameters)

    def observed(self, parameters: ParameterValues) -> Observation | None:
        return self.observation and self.observation.at(parameters, self.transformed(parameters, 0))

    def log_jacobian(self, parameters: ParameterValues) -> Float[Array, " row"] | int:
        return 0 if self.boxcox is None else self.boxcox.log_jacobian(parameters)

    def log_multiplier(self, unknowns: TraitState, other_predictors: OtherPredictors) -> Float[Array, " row"]:
        """Of the residual variance, by the variance model."""
        own = (take(values, cell) for values, cell in zip(unknowns.scalings, self.scalings, strict=True))
        return sum(own, blocks.combination(unknowns.parameters.variance, self.variance_columns)) + other_predictors.get(
            LOGVAR, 0
        )

    def log_probability(
        self,
        parameters: ParameterValues,
        response: Array,
        mean: Array,
        inverse_scale: Array,
        distribution: ErrorDistribution | None,
    ) -> Array:
        """Of each record, if its latent value is `mean` + error / `inverse_scale`. Without a law, errors are normal."""
        if seen := self.observed(parameters):
            mass = seen.log_probability(mean, inverse_scale, distribution)
            if seen.exact is None:
                return mass
        error = (self.transformed(parameters, response) - mean) * inverse_scale
        density = jnp.log(inverse_scale) + (
            distribution.log_density(error) if distribution else normal.LOG_PEAK - 0.5 * error**2
        )
        density += self.log_jacobian(parameters)
        return density if seen is None or seen.exact is None else jnp.where(seen.exact, density, mass)

    def log_pooled_prior(
        self, linear_predictors: Float[Array, " row"], counts: Array | int = 1
    ) -> Float[Array, ""] | int:
        return sum(classes.log_density(linear_predictors, counts) for classes in self.pooled)

    def log_scaling_prior(self, unknowns: TraitState) -> Float[Array, ""] | int:
        pairs = zip(unknowns.parameters.log_excess, unknowns.scalings, strict=True)
        return sum(scaling_prior(log_excess).log_density(values).sum() for log_excess, values in pairs)
