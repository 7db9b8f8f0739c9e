"""Counts of which an unknown share are 0 whatever their rate. The family has that share as its parameter."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np

from jaxgen.distributions import normal
from jaxgen.families.observation import Observation
from jaxgen.families.outcomes.poisson import Counts, Poisson
from jaxgen.linalg.arrays import Data
from jaxgen.parameters.interface import OneParameter
from jaxgen.parameters.links import ProbitLink
from jaxgen.parameters.priors import Beta


class InflatedCounts(Observation):
    is_expensive = True

    counts: Counts
    share: Data = None

    def at(self, parameters, displacement):
        return replace(self, share=ProbitLink().value(parameters.zero_share[0]))

    def _with_zeros(self, log_poisson):
        log_counted = jnp.log1p(-self.share) + log_poisson
        return jnp.where(self.counts.count > 0, log_counted, jnp.logaddexp(jnp.log(self.share), log_counted))

    def log_probability(self, mean, inverse_scale, distribution):
        return self._with_zeros(self.counts.log_probability(mean, inverse_scale, distribution))

    def log_probability_given(self, latent):
        return self._with_zeros(self.counts.log_probability_given(latent))

    def draw(self, uniform, mean, inverse_scale, distribution):
        """A zero that is not a Poisson one says nothing about its rate."""
        rows = len(mean)
        chance = self.share * jnp.exp(-self.log_probability(mean, inverse_scale, distribution))
        is_inflated = (self.counts.count == 0) & (uniform(rows) < chance)
        far = jnp.full_like(mean, normal.FAR)
        from_prior = mean + normal.truncated(uniform(rows), -far, far) / inverse_scale
        return jnp.where(is_inflated, from_prior, self.counts.draw(uniform, mean, inverse_scale, distribution))


class ZeroInflated(Poisson):
    @property
    def _name(self):
        return f"zero_share[{self.trait.name}]"

    def parameter_sets(self, values, counts):
        return [OneParameter("zero_share", self._name, (0, 1), ProbitLink(), Beta(1.0, 1.0), typical=0.2)]

    def observation(self, values):
        return InflatedCounts(super().observation(values))

    def recorded(self, latent, truth, rng):
        is_inflated = rng.random(len(latent)) < truth[self._name]
        return np.where(is_inflated, 0, super().recorded(latent, truth, rng))
