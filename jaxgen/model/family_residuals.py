"""The Gaussian model that lies under every family.

Given their latent values, weights and mixture components, the records of all traits follow a linear model with normal
residuals. These functions give that model's responses, its residuals and their distribution.
"""

from __future__ import annotations

from dataclasses import replace

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxgen.families.family import Family
from jaxgen.families.modifiers.mixture import chosen
from jaxgen.families.state import OtherPredictors, TraitState
from jaxgen.linalg.arrays import Data
from jaxgen.model.covariances.residuals import Residuals
from jaxgen.model.position import Errors


def gaussian_values(
    families: tuple[Family, ...], response: Float[Data, "trait row"], states: tuple[TraitState, ...]
) -> Float[Array, "trait row"]:
    """Each record's latent value if it has one, and otherwise the record itself, on any Box-Cox scale."""
    if all(family.observation is None and family.boxcox is None for family in families):
        return response
    by_trait = []
    for family, records, state in zip(families, response, states, strict=True):
        by_trait.append(family.transformed(state.parameters, records) if state.latent is None else state.latent)
    return jnp.stack(by_trait)


def other_predictors(family: Family, errors: Errors) -> OtherPredictors:
    """The random part of each of a trait's predictors other than its mean, by name."""
    return {name: -errors.residual[predictor] for name, predictor in family.other_predictors}


def deviations(families: tuple[Family, ...], errors: Errors) -> Float[Array, "trait row"]:
    """The traits' residuals. Those of a mixture are from the mean of the component that each record is now in."""
    from_means = errors.residual[: len(families)]
    if not any(family.mixture for family in families):
        return from_means
    by_trait = list(from_means)
    for trait, (family, state) in enumerate(zip(families, errors.traits, strict=True)):
        if family.mixture is not None:
            offsets = family.mixture.offsets(state.parameters, other_predictors(family, errors))
            by_trait[trait] -= chosen(state.component, offsets)
    return jnp.stack(by_trait)


def scaled(families: tuple[Family, ...], residuals: Residuals, errors: Errors) -> Residuals:
    """The distribution of the `deviations`, at the present variance effects, weights and components."""
    if all(family.has_fixed_scale for family in families):
        return residuals
    log_multipliers = [
        _log_variance_multiplier(family, state, other_predictors(family, errors))
        for family, state in zip(families, errors.traits, strict=True)
    ]
    return replace(residuals, scale=residuals.scale * jnp.exp(-0.5 * jnp.stack(log_multipliers)))


def _log_variance_multiplier(family: Family, state: TraitState, predictors: OtherPredictors) -> Float[Array, " row"]:
    """What the variance model, the heavy tails' weight and the component add to each record's log variance."""
    total = family.log_multiplier(state, predictors)
    total += 0 if state.inflation is None else state.inflation
    total += 0 if family.mixture is None else chosen(state.component, family.mixture.log_ratios(state.parameters))
    return total
