"""The whole model: its data, what they say about the effects, and the joint density."""

from __future__ import annotations

from dataclasses import replace

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxgen.distributions import normal
from jaxgen.families.family import Family
from jaxgen.families.likelihood import ConditionalLikelihood
from jaxgen.families.modifiers.mixture import chosen
from jaxgen.families.state import OtherPredictors, TraitState
from jaxgen.linalg import blocks
from jaxgen.linalg.arrays import Data, pick
from jaxgen.model.covariances.priors import log_root_density
from jaxgen.model.covariances.residuals import Residuals
from jaxgen.model.location_priors import LocationPrior
from jaxgen.model.position import Errors, Position
from jaxgen.model.precision import Precision
from jaxgen.model.terms import Columns, Dependents, Effects, Factor, RandomTerm
from jaxgen.model.working_likelihood import LogVarianceLikelihood, WorkingLikelihood
from jaxgen.runtime.hardware import unfused
from jaxgen.spec.trait import MEMBERSHIP


class Design(eqx.Module):
    """The records and every term. The fixed vector starts with the coefficients of `columns`."""

    response: Float[Data, "trait row"]
    columns: Columns
    factors: tuple[Factor, ...]
    location_priors: tuple[LocationPrior, ...]
    random: tuple[RandomTerm, ...]
    residuals: Residuals
    families: tuple[Family, ...]

    @property
    def predictor_count(self) -> int:
        return sum(1 + len(family.other_predictors) for family in self.families)

    def precision(self, term: int, position: Position) -> Precision:
        """A term's A⁻¹, at the position's values of any parameters that it has."""
        return self.random[term].at(position.term_parameters.get(term)).precision

    def latent(self, traits: tuple[TraitState, ...]) -> Float[Array, "trait row"]:
        if all(family.observation is None and family.boxcox is None for family in self.families):
            return self.response
        each = zip(self.families, self.response, traits, strict=True)
        return jnp.stack(
            [f.transformed(own.parameters, row) if own.latent is None else own.latent for f, row, own in each]
        )

    def linear_predictors(self, position: Position) -> Float[Array, "predictor row"]:
        return -self._less_effects(-self.columns.fitted(position.fixed), position)

    def residual(self, position: Position) -> Float[Array, "predictor row"]:
        return self._less_effects(self.latent(position.traits) - self.columns.fitted(position.fixed), position)

    def _less_effects(self, by_trait: Float[Array, "trait row"], position: Position) -> Float[Array, "predictor row"]:
        left = self.widened(by_trait)
        for factor in self.factors:
            left -= factor.grouping.to_rows(factor.effects(position.fixed), self.predictor_count)
        for term, effects in zip(self.random, position.random, strict=True):
            left -= term.fitted(effects, self.predictor_count)
        return left

    def widened(self, by_trait: Float[Array, "trait row"]) -> Float[Array, "predictor row"]:
        extra = self.predictor_count - len(by_trait)
        return jnp.pad(unfused(by_trait), ((0, extra), (0, 0))) if extra else by_trait

    def errors(self, position: Position) -> Errors:
        return Errors(self.residual(position), position.residual_root, position.traits)

    def other_predictors(self, trait: int, errors: Errors) -> OtherPredictors:
        return {name: -errors.residual[predictor] for name, predictor in self.families[trait].other_predictors}

    def deviations(self, errors: Errors) -> Float[Array, "trait row"]:
        """The residuals proper: a mixture's are from the mean of the component that each record now has."""
        if not any(family.mixture for family in self.families):
            return errors.residual[: len(self.families)]
        rows = list(errors.residual[: len(self.families)])
        for trait, (family, own) in enumerate(zip(self.families, errors.traits, strict=True)):
            if family.mixture:
                rows[trait] -= chosen(
                    own.component, family.mixture.offsets(own.parameters, self.other_predictors(trait, errors))
                )
        return jnp.stack(rows)

    def scaled(self, errors: Errors) -> Residuals:
        """The residuals' distribution at these variance effects, weights and components."""
        if all(family.has_fixed_scale for family in self.families):
            return self.residuals
        logs = []
        for trait, (family, own) in enumerate(zip(self.families, errors.traits, strict=True)):
            logs.append(family.log_multiplier(own, self.other_predictors(trait, errors)))
            logs[-1] += 0 if own.inflation is None else own.inflation
            logs[-1] += (
                0 if family.mixture is None else chosen(own.component, family.mixture.log_ratios(own.parameters))
            )
        return replace(self.residuals, scale=self.residuals.scale * jnp.exp(-0.5 * jnp.stack(logs)))

    def working_likelihood(self, errors: Errors) -> WorkingLikelihood:
        """About each predictor but those of log variances, which have `spread`."""
        by_trait = self.scaled(errors).working_likelihood(errors.root, self.deviations(errors))
        for trait, unknowns in enumerate(errors.traits):
            if unknowns.pseudo_records is not None:
                by_trait += _of_pseudo_records(trait, errors)
        if self.predictor_count == len(self.families):
            return by_trait
        zero = jnp.zeros_like(by_trait.score[0])
        traits, masks, liabilities = list(range(len(self.families))), [zero + 1] * len(self.families), {}
        for trait, (family, own) in enumerate(zip(self.families, errors.traits, strict=True)):
            for name, predictor in family.other_predictors:
                traits.append(trait)
                masks.append(zero + (own.component == int(name) - 1) if name.isdecimal() else zero)
                if name == MEMBERSHIP and family.mixture and own.liability is not None:
                    left = own.liability - family.mixture.mean_liability(
                        own.parameters, self.other_predictors(trait, errors)
                    )
                    liabilities[predictor] = family.count, family.count * left
        each = list(enumerate(zip(traits, masks, strict=True)))
        precision = [[by_trait.weights[a, b] * x * y for _, (b, y) in each] for _, (a, x) in each]
        gradient = [by_trait.score[a] * x for _, (a, x) in each]
        for predictor, own_evidence in liabilities.items():
            precision[predictor][predictor], gradient[predictor] = own_evidence
        return WorkingLikelihood(jnp.array(precision), jnp.array(gradient))

    def log_variance_likelihood(self, errors: Errors, predictors: tuple[int, ...]) -> LogVarianceLikelihood:
        """About these predictors of log variances."""
        owner = {
            predictor: trait for trait, family in enumerate(self.families) for _, predictor in family.other_predictors
        }
        traits, deviations = tuple(owner[predictor] for predictor in predictors), self.deviations(errors)
        rows, patterns = self.scaled(errors).working_likelihood(errors.root, deviations), self.residuals.patterns
        count, own = jnp.stack([self.families[trait].count for trait in traits]), pick(deviations, traits)
        variances = blocks.diagonal(patterns.covariances(blocks.square(errors.root)))
        inflation = self.residuals.by_row(variances * blocks.diagonal(patterns.precisions(errors.root)))
        products = pick(pick(rows.weights, traits), traits, 1) * own[:, None] * own
        return LogVarianceLikelihood(
            count, count * (1 + pick(inflation, traits)) / 4, own * pick(rows.score, traits), products
        )

    def conditional_likelihood(self, trait: int, errors: Errors) -> ConditionalLikelihood:
        family = self.families[trait]
        deviation = jnp.linalg.norm(errors.root[trait])
        scale = self.residuals.scale[trait]
        fitted, other_predictors = (
            self.latent(errors.traits)[trait] - errors.residual[trait],
            self.other_predictors(trait, errors),
        )
        given = ConditionalLikelihood(
            family, self.response[trait], fitted, other_predictors, (scale + (scale == 0)) / deviation, None, None
        )
        if family.alone:
            return given
        precision = self.residuals.row_precisions(errors.root)[trait]
        standardised = self.deviations(errors) * self.scaled(errors).scale
        others = sum(precision[other] * standardised[other] for other in range(len(precision)) if other != trait)
        spread = jnp.broadcast_to(1 / (jnp.sqrt(precision[trait]) * deviation), fitted.shape)
        return given._replace(pull=-others / (precision[trait] * deviation), spread=spread)

    @property
    def has_deviance(self) -> bool:
        """Two latent traits in one row would need a multivariate integral."""
        return sum(not (family.is_plain or family.alone) for family in self.families) <= 1

    def log_likelihood(self, errors: Errors, integrated: list[bool]) -> Float[Array, ""]:
        """Of all records, with the latent values, weights and components of the `integrated` traits integrated out."""
        total = jnp.zeros((), errors.residual.dtype)
        joint = not all(is_out and family.alone for is_out, family in zip(integrated, self.families, strict=True))
        if joint:
            residuals = self.scaled(errors)
            total += residuals.patterns.log_likelihood(errors.root, residuals.scatter(self.deviations(errors)))
            heights = jnp.log(residuals.scale + (residuals.scale == 0)) + normal.LOG_PEAK
            total += jnp.where(residuals.scale > 0, heights, 0).sum()
        for trait, (family, own) in enumerate(zip(self.families, errors.traits, strict=True)):
            given, observed = self.conditional_likelihood(trait, errors), family.count > 0
            if joint and family.is_plain:
                continue
            if not integrated[trait]:
                total += jnp.where(observed, _log_augmented(given, own), 0).sum()
                continue
            total += blocks.inner(family.count[None], given.log_predictive(own)[None])[0, 0]
            if joint:
                mean, inverse_scale = given.in_component(own).moments(own, own.inflation)
                error = (given.fitted + errors.residual[trait] - mean) * inverse_scale
                total -= jnp.where(observed, jnp.log(inverse_scale) + normal.LOG_PEAK - 0.5 * error**2, 0).sum()
        return total

    def deviance(self, errors: Errors) -> Float[Array, ""]:
        return -2 * self.log_likelihood(errors, [True] * len(self.families))

    def log_location_prior(self, position: Position, trait: int | None = None) -> Float[Array, ""] | int:
        """Of one trait's locations, or of all."""
        return sum(prior.log_density(position) for prior in self.location_priors if trait in (None, prior.trait))

    def dependents(self, term: int, position: Position) -> tuple[Dependents, ...]:
        """The priors that a term's covariance matrix scales."""
        scaled = [prior for prior in self.location_priors if term in prior.total_variance.weights]
        return tuple(prior.dependents_of(term, position) for prior in scaled)

    def log_density(self, position: Position) -> Float[Array, ""]:
        """The joint log density, up to a constant, of the position's entries. Roots count on and below the diagonal.

        A trait that is never recorded with another has its latent values, weights and components integrated out.
        """
        random = tuple(Effects(effects.standardised, jnp.tril(effects.root)) for effects in position.random)
        position = position._replace(random=random, residual_root=jnp.tril(position.residual_root))
        total = self.log_likelihood(self.errors(position), [family.alone for family in self.families])
        for index, (term, effects) in enumerate(zip(self.random, random, strict=True)):
            total += term.log_prior(effects, position.term_parameters.get(index))
        by_predictor = self.linear_predictors(position)
        for family, unknowns, linear_predictors in zip(self.families, position.traits, by_predictor, strict=False):
            total += family.parameters.log_prior(unknowns.parameters) + family.log_scaling_prior(unknowns)
            total += family.log_pooled_prior(linear_predictors)
        total += self.log_location_prior(position)
        prior = self.residuals.prior
        return total if prior is None else total + log_root_density(prior, position.residual_root)


def _of_pseudo_records(trait: int, errors: Errors) -> WorkingLikelihood:
    """What one trait's phantom records say about all the traits' predictors."""
    unknowns = errors.traits[trait]
    assert unknowns.pseudo_records is not None
    precision, weighted_values = unknowns.pseudo_records
    linear_predictors = unknowns.latent - errors.residual[trait]
    is_trait = np.eye(len(errors.traits), dtype=precision.dtype)[trait, :, None]
    return WorkingLikelihood(
        is_trait[:, None] * is_trait * precision, is_trait * (weighted_values - precision * linear_predictors)
    )


def _log_augmented(given: ConditionalLikelihood, own: TraitState) -> Array:
    """The priors of weights and components, the Jacobian, and the records' probability given their latent values."""
    family = given.family
    total = jnp.zeros_like(family.count) + family.log_jacobian(own.parameters)
    if (seen := family.observed(own.parameters)) and own.latent is not None:
        given_latent = seen.log_probability_given(own.latent)
        total = given_latent if seen.exact is None else jnp.where(seen.exact, total, given_latent)
    if family.tails is not None and own.inflation is not None:
        total += family.tails.mixing(own.nu).log_density(own.inflation)
    if family.mixture is not None:
        total += chosen(own.component, family.mixture.log_shares(own.parameters, given.other_predictors))
    return total
