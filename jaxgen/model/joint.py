"""The whole model: its records, its terms and their joint density."""

from __future__ import annotations

from dataclasses import replace

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxgen.families.family import Family
from jaxgen.families.likelihood import ConditionalLikelihood
from jaxgen.families.state import OtherPredictors, TraitState
from jaxgen.linalg.arrays import Data
from jaxgen.model import effect_likelihoods, family_residuals, liability_pairs, record_density
from jaxgen.model.covariances.priors import log_root_density, rescaled
from jaxgen.model.covariances.residuals import Residuals
from jaxgen.model.fixed_terms import Columns, Factor
from jaxgen.model.location_priors import LocationPrior
from jaxgen.model.position import Errors, Position
from jaxgen.model.precision import Precision
from jaxgen.model.terms import Dependents, Effects, RandomTerm
from jaxgen.model.working_likelihood import LogVarianceLikelihood, WorkingLikelihood
from jaxgen.runtime.hardware import unfused


class Design(eqx.Module):
    """All that is known before a chain starts. The unknowns are a `Position`.

    A row holds at most one record of each trait. The fixed effects are the dense `columns` of the small terms and the
    large `factors`, in that order in the fixed vector. Those on a latent scale have `location_priors`. There is one of
    `random` for each covariance matrix but the residual one, and one of `families` for each trait.
    """

    response: Float[Data, "trait row"]
    columns: Columns
    factors: tuple[Factor, ...]
    location_priors: tuple[LocationPrior, ...]
    random: tuple[RandomTerm, ...]
    residuals: Residuals
    families: tuple[Family, ...]

    @property
    def predictor_count(self) -> int:
        """The number of linear predictors: one for each trait's mean, and then the traits' other ones."""
        return sum(1 + len(family.other_predictors) for family in self.families)

    def given_deviates(self, trait: int, deviates: Float[Array, " row"]) -> Design:
        """The same design with one trait's latent values held as these deviates."""
        families = list(self.families)
        families[trait] = families[trait].given(deviates)
        return replace(self, families=tuple(families))

    def precision(self, term: int, position: Position) -> Precision:
        """A term's A⁻¹, at the position's values of any parameters that it has."""
        return self.random[term].at(position.term_parameters.get(term)).precision

    def latent(self, traits: tuple[TraitState, ...]) -> Float[Array, "trait row"]:
        """Each record's Gaussian value: its latent value if it has one, and otherwise the record itself."""
        return family_residuals.gaussian_values(self.families, self.response, traits)

    def linear_predictors(self, position: Position) -> Float[Array, "predictor row"]:
        """Xb + Zu. For a predictor other than a trait's mean, this is the random part alone."""
        return -self._less_factors_and_random_terms(-self.columns.fitted(position.fixed), position)

    def residual(self, position: Position) -> Float[Array, "predictor row"]:
        """y − Xb − Zu, where y holds the Gaussian values, and is 0 for a predictor other than a trait's mean."""
        less_columns = self.latent(position.traits) - self.columns.fitted(position.fixed)
        return self._less_factors_and_random_terms(less_columns, position)

    def _less_factors_and_random_terms(
        self, by_trait: Float[Array, "trait row"], position: Position
    ) -> Float[Array, "predictor row"]:
        remainder = self.widened(by_trait)
        for factor in self.factors:
            remainder -= factor.grouping.to_rows(factor.effects(position.fixed), self.predictor_count)
        for term, effects in zip(self.random, position.random, strict=True):
            remainder -= term.fitted(effects, self.predictor_count)
        return remainder

    def widened(self, by_trait: Float[Array, "trait row"]) -> Float[Array, "predictor row"]:
        """The traits' values, followed by zeros for each of the other predictors."""
        other_count = self.predictor_count - len(by_trait)
        return jnp.pad(unfused(by_trait), ((0, other_count), (0, 0))) if other_count else by_trait

    def errors(self, position: Position) -> Errors:
        return Errors(self.residual(position), position.residual_root, position.traits)

    def other_predictors(self, trait: int, errors: Errors) -> OtherPredictors:
        """The random part of each of a trait's predictors other than its mean, by name."""
        return family_residuals.other_predictors(self.families[trait], errors)

    def deviations(self, errors: Errors) -> Float[Array, "trait row"]:
        """The traits' residuals. Those of a mixture are from the mean of the component that each record is now in."""
        return family_residuals.deviations(self.families, errors)

    def scaled(self, errors: Errors) -> Residuals:
        """The distribution of the `deviations`, at the present variance effects, weights and components."""
        return family_residuals.scaled(self.families, self.residuals, errors)

    def working_likelihood(self, errors: Errors) -> WorkingLikelihood:
        """Each row's working weights and score for every predictor. They are 0 for those of log variances."""
        return effect_likelihoods.working_likelihood(self.families, self.residuals, errors)

    def log_variance_likelihood(self, errors: Errors, predictors: tuple[int, ...]) -> LogVarianceLikelihood:
        """Each row's likelihood of a change in these predictors of log residual variances."""
        return effect_likelihoods.log_variance_likelihood(self.families, self.residuals, errors, predictors)

    def conditional_likelihood(self, trait: int, errors: Errors) -> ConditionalLikelihood:
        """The likelihood of one trait's records, given all effects and the other traits' residuals."""
        return record_density.conditional_likelihood(self.families, self.residuals, self.response, errors, trait)

    def log_likelihood(self, errors: Errors, integrated: list[bool]) -> Float[Array, ""]:
        """The log density of all records.

        The latent values, weights and components of each trait that is marked in `integrated` are integrated out.
        """
        return record_density.log_likelihood(self.families, self.residuals, self.response, errors, integrated)

    @property
    def has_deviance(self) -> bool:
        """Whether chains compute the `deviance`. Two latent traits in one row need a multivariate integral."""
        return sum(not (family.is_plain or family.is_alone) for family in self.families) <= 1

    def deviance(self, errors: Errors) -> Float[Array, ""]:
        """−2 log likelihood, with all latent values, weights and components integrated out."""
        if liability_pairs.is_pair(self.families):
            return -2 * liability_pairs.log_likelihood(self.families, self.residuals, self.response, errors)
        return -2 * self.log_likelihood(errors, [True] * len(self.families))

    def log_location_prior(self, position: Position, trait: int | None = None) -> Float[Array, ""] | int:
        """The log prior of the fixed effects, thresholds and cuts on a latent scale, for one trait or for all."""
        return sum(prior.log_density(position) for prior in self.location_priors if trait in (None, prior.trait))

    def with_residual_sd(self, position: Position, trait: int, log_scale: Array) -> tuple[Position, Array]:
        """The position with a trait's residual SD multiplied by exp(`log_scale`), and R's log prior there."""
        is_trait = np.arange(len(self.families)) == trait
        root, log_prior = rescaled(position.residual_root, log_scale * is_trait, self.residuals.prior)
        return position._replace(residual_root=root), log_prior

    def dependents(self, term: int, position: Position) -> tuple[Dependents, ...]:
        """The location priors that a term's covariance matrix scales, each as a function of that matrix's root."""
        scaled_priors = [prior for prior in self.location_priors if term in prior.total_variance.weights]
        return tuple(prior.dependents_of(term, position) for prior in scaled_priors)

    def log_density(self, position: Position) -> Float[Array, ""]:
        """The joint log density of the position's entries, up to a constant. Roots count on and below the diagonal.

        A trait that is never recorded with another has its latent values, weights and components integrated out.
        """
        position = _with_lower_roots(position)
        total = self.log_likelihood(self.errors(position), [family.is_alone for family in self.families])

        for term_index, (term, effects) in enumerate(zip(self.random, position.random, strict=True)):
            total += term.log_prior(effects, position.term_parameters.get(term_index))

        predictors = self.linear_predictors(position)  # the traits' means come first
        for family, state, means in zip(self.families, position.traits, predictors, strict=False):
            total += family.parameters.log_prior(state.parameters) + family.log_scaling_prior(state)
            total += family.log_pooled_prior(means)

        total += self.log_location_prior(position)
        if self.residuals.prior is not None:
            total += log_root_density(self.residuals.prior, position.residual_root)
        return total


def _with_lower_roots(position: Position) -> Position:
    """The position with zeros above the diagonal of every root."""
    random = tuple(Effects(effects.standardised, jnp.tril(effects.root)) for effects in position.random)
    return position._replace(random=random, residual_root=jnp.tril(position.residual_root))
