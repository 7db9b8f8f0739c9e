"""The whole model: its data, its unknowns and their joint density."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxgen.model import blocks, normal
from jaxgen.model.arrays import Data
from jaxgen.model.evidence import Evidence
from jaxgen.model.family import Family, Shape, Unknowns
from jaxgen.model.likelihood import Given
from jaxgen.model.priors import log_root_density
from jaxgen.model.residuals import Residuals
from jaxgen.model.terms import Columns, Effects, Factor, FixedPrior, RandomTerm


class Dispersion(NamedTuple):
    """All that the summary is computed from: every matrix's root, the residual's last, and each trait's shape."""

    roots: list[Data]
    shapes: list[Shape]


class Position(NamedTuple):
    """Every unknown, with each continuous trait in units of its standard deviation."""

    fixed: Float[Data, " fixed"]
    random: tuple[Effects, ...]
    residual_root: Float[Data, "trait trait"]
    traits: tuple[Unknowns, ...]

    def with_effects(self, term: int, effects: Effects) -> Position:
        return self._replace(random=(*self.random[:term], effects, *self.random[term + 1 :]))

    def with_unknowns(self, trait: int, unknowns: Unknowns) -> Position:
        return self._replace(traits=(*self.traits[:trait], unknowns, *self.traits[trait + 1 :]))

    @property
    def dispersion(self) -> Dispersion:
        return Dispersion(
            [*(effects.root for effects in self.random), self.residual_root], [t.shape for t in self.traits]
        )


class Errors(NamedTuple):
    """All that the records' probability depends on. It is linear in the effects, so its mean over draws is a fit."""

    residual: Float[Array, "trait row"]
    root: Float[Array, "trait trait"]
    traits: tuple[Unknowns, ...]


class Design(eqx.Module):
    """The records and every term. The fixed vector starts with the coefficients of `columns`."""

    response: Float[Data, "trait row"]
    columns: Columns
    factors: tuple[Factor, ...]
    fixed_prior: FixedPrior | None
    random: tuple[RandomTerm, ...]
    residuals: Residuals
    families: tuple[Family, ...]

    def _latent(self, traits: tuple[Unknowns, ...]) -> Float[Array, "trait row"]:
        if all(own.latent is None for own in traits):
            return self.response
        return jnp.stack(
            [row if own.latent is None else own.latent for row, own in zip(self.response, traits, strict=True)]
        )

    def residual(self, position: Position) -> Float[Array, "trait row"]:
        traits = len(self.response)
        residual = self._latent(position.traits) - self.columns.fitted(position.fixed)
        for factor in self.factors:
            residual -= factor.grouping.spread(factor.effects(position.fixed), traits)
        for term, effects in zip(self.random, position.random, strict=True):
            residual -= term.grouping.spread(term.cell_values(effects), traits)
        return residual

    def errors(self, position: Position) -> Errors:
        return Errors(self.residual(position), position.residual_root, position.traits)

    def scaled(self, traits: tuple[Unknowns, ...]) -> Residuals:
        """The residuals' distribution at these variance effects and weights."""
        if all(family.has_fixed_scale for family in self.families):
            return self.residuals
        pairs = zip(self.families, traits, strict=True)
        logs = [family.log_multiplier(own) + (0 if own.inflation is None else own.inflation) for family, own in pairs]
        return replace(self.residuals, scale=self.residuals.scale * jnp.exp(-0.5 * jnp.stack(logs)))

    def evidence(self, errors: Errors) -> Evidence:
        return self.scaled(errors.traits).evidence(errors.root, errors.residual)

    def given(self, trait: int, errors: Errors) -> Given:
        family, deviation = self.families[trait], jnp.linalg.norm(errors.root[trait])
        scale, fitted = self.residuals.scale[trait], self._latent(errors.traits)[trait] - errors.residual[trait]
        given = Given(family, self.response[trait], fitted, (scale + (scale == 0)) / deviation, None, None)
        if family.alone:
            return given
        precision = self.residuals.row_precisions(errors.root)[trait]
        standardised = errors.residual * self.scaled(errors.traits).scale
        others = sum(precision[other] * standardised[other] for other in range(len(precision)) if other != trait)
        spread = jnp.broadcast_to(1 / (jnp.sqrt(precision[trait]) * deviation), fitted.shape)
        return given._replace(pull=-others / (precision[trait] * deviation), spread=spread)

    @property
    def has_deviance(self) -> bool:
        """Two latent traits in one row would need a multivariate integral."""
        return sum(not (family.is_plain or family.alone) for family in self.families) <= 1

    def log_likelihood(self, errors: Errors, integrated: list[bool]) -> Float[Array, ""]:
        """Of all records, with the latent values and weights of the `integrated` traits integrated out."""
        total = jnp.zeros((), errors.residual.dtype)
        joint = not all(is_out and family.alone for is_out, family in zip(integrated, self.families, strict=True))
        if joint:
            residuals = self.scaled(errors.traits)
            total += residuals.log_likelihood(errors.root, residuals.scatter(errors.residual))
            total += jnp.where(
                residuals.scale > 0, jnp.log(residuals.scale + (residuals.scale == 0)) + normal.LOG_PEAK, 0
            ).sum()
        for trait, (family, own) in enumerate(zip(self.families, errors.traits, strict=True)):
            given, observed = self.given(trait, errors), family.count > 0
            if joint and family.is_plain:
                continue
            if not integrated[trait]:
                total += jnp.where(observed, _log_augmented(family, own), 0).sum()
                continue
            total += blocks.inner(family.count[None], given.log_predictive(own)[None])[0, 0]
            if joint:
                mean, sharpness = given.moments(own, own.inflation)
                error = (given.fitted + errors.residual[trait] - mean) * sharpness
                total -= jnp.where(observed, jnp.log(sharpness) + normal.LOG_PEAK - 0.5 * error**2, 0).sum()
        return total

    def deviance(self, errors: Errors) -> Float[Array, ""]:
        return -2 * self.log_likelihood(errors, [True] * len(self.families))

    def log_density(self, position: Position) -> Float[Array, ""]:
        """The joint log density, up to a constant, of the position's entries. Roots count on and below the diagonal.

        The latent values and weights of a trait that is never recorded with another are integrated out.
        """
        random = tuple(Effects(effects.standardised, jnp.tril(effects.root)) for effects in position.random)
        position = position._replace(random=random, residual_root=jnp.tril(position.residual_root))
        total = self.log_likelihood(self.errors(position), [family.alone for family in self.families])
        total += sum(term.log_prior(effects) for term, effects in zip(self.random, random, strict=True))
        for family, own in zip(self.families, position.traits, strict=True):
            total += family.log_prior(own.shape) + family.log_scaling_prior(own)
        if self.fixed_prior is not None:
            total += self.fixed_prior.log_density(position.fixed)
        prior = self.residuals.prior
        return total if prior is None else total + log_root_density(prior, position.residual_root)


def _log_augmented(family: Family, own: Unknowns) -> Array:
    """The weights' prior, and whether the latent values lie where the records say."""
    total = jnp.zeros_like(family.count)
    if family.tails is not None and own.inflation is not None:
        total += family.tails.mixing(own.nu).log_density(own.inflation)
    if family.intervals is not None and own.latent is not None:
        lower, upper = family.intervals.bounds(own.shape.thresholds)
        total += jnp.where((lower <= own.latent) & (own.latent <= upper), 0, -jnp.inf)
    return total
