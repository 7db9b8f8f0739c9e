"""What records say about latent values that they do not give exactly."""

from __future__ import annotations

import abc
from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxgen.distributions import normal
from jaxgen.distributions.heavy_tails import ErrorDistribution
from jaxgen.linalg.arrays import Data
from jaxgen.parameters.values import ParameterValues

UniformSource = Callable[[int], Array]


class Observation(eqx.Module):
    """A latent value is `mean` + error / `inverse_scale`, and errors are normal unless they have a `distribution`.

    Every array has the rows last. `exact` marks any that were measured after all. It `is_expensive` if its probability
    costs several times as much as a draw.
    """

    is_expensive: ClassVar[bool] = False
    exact: Bool[Data, " row"] | None = eqx.field(default=None, kw_only=True)

    def at(self, parameters: ParameterValues, displacement: Array | int) -> Self:
        """At the trait's present parameters, and on its present Box-Cox scale. The other methods need this first."""
        return self

    @abc.abstractmethod
    def log_probability(
        self, mean: Array, inverse_scale: Array, distribution: ErrorDistribution | None
    ) -> Float[Array, " row"]:
        """With the latent value integrated out."""

    @abc.abstractmethod
    def log_probability_given(self, latent: Float[Array, " row"]) -> Float[Array, " row"]: ...

    @abc.abstractmethod
    def draw(
        self, uniform: UniformSource, mean: Array, inverse_scale: Array, distribution: ErrorDistribution | None
    ) -> Float[Array, " row"]:
        """Latent values given the records, afresh."""

    def possible(self, parameters: ParameterValues, guess: np.ndarray) -> np.ndarray:
        """Latent values to start from, on the host."""
        return guess


class Intervals(Observation):
    """Each latent value lies between two bounds."""

    lower: Float[Data, " row"]
    upper: Float[Data, " row"]

    def at(self, parameters: ParameterValues, displacement: Array | int) -> Self:
        return replace(self, lower=self.lower + displacement, upper=self.upper + displacement)

    def _scores(self, mean: Array, inverse_scale: Array, distribution: ErrorDistribution | None) -> list[Array]:
        errors = [(bound - mean) * inverse_scale for bound in (self.lower, self.upper)]
        return list(map(distribution.score, errors)) if distribution else errors

    def log_probability(self, mean: Array, inverse_scale: Array, distribution: ErrorDistribution | None) -> Array:
        return normal.log_mass(*self._scores(mean, inverse_scale, distribution))

    def log_probability_given(self, latent: Array) -> Array:
        return jnp.where((self.lower <= latent) & (latent <= self.upper), 0, -jnp.inf)

    def draw(
        self, uniform: UniformSource, mean: Array, inverse_scale: Array, distribution: ErrorDistribution | None
    ) -> Array:
        score = normal.truncated(uniform(len(mean)), *self._scores(mean, inverse_scale, distribution))
        return jnp.clip(
            mean + (distribution.unscore(score) if distribution else score) / inverse_scale, self.lower, self.upper
        )

    def possible(self, parameters: ParameterValues, guess: np.ndarray) -> np.ndarray:
        return np.clip(guess, self.lower, self.upper)
