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

from jaxgen.model import blocks, normal
from jaxgen.model.arrays import Data
from jaxgen.model.tails import Law
from jaxgen.model.unknowns import Shape

Uniform = Callable[[int], Array]


class Observation(eqx.Module):
    """A latent value is `mean` + error / `sharpness`, and errors are normal unless they have a `law`.

    Every array has the rows last. `exact` marks any that were measured after all. It `is_dear` if its probability
    costs several times as much as a draw.
    """

    is_dear: ClassVar[bool] = False
    exact: Bool[Data, " row"] | None = eqx.field(default=None, kw_only=True)

    def at(self, shape: Shape, displacement: Array | int) -> Self:
        """At the trait's present parameters, and on its present Box-Cox scale. The other methods need this first."""
        return self

    @abc.abstractmethod
    def log_probability(self, mean: Array, sharpness: Array, law: Law | None) -> Float[Array, " row"]:
        """With the latent value integrated out."""

    @abc.abstractmethod
    def log_probability_given(self, latent: Float[Array, " row"]) -> Float[Array, " row"]: ...

    @abc.abstractmethod
    def draw(self, uniform: Uniform, mean: Array, sharpness: Array, law: Law | None) -> Float[Array, " row"]:
        """Latent values given the records, afresh."""

    def possible(self, shape: Shape, guess: np.ndarray) -> np.ndarray:
        """Latent values to start from, on the host."""
        return guess


class Intervals(Observation):
    """Each latent value lies between two constants, plus whichever free thresholds are marked for it."""

    lower: Float[Data, " row"]
    upper: Float[Data, " row"]
    lower_threshold: Float[Data, "threshold row"]
    upper_threshold: Float[Data, "threshold row"]

    def at(self, shape: Shape, displacement: Array | int) -> Self:
        lower, upper = (
            blocks.combination(shape.thresholds, own) for own in (self.lower_threshold, self.upper_threshold)
        )
        return replace(self, lower=self.lower + lower + displacement, upper=self.upper + upper + displacement)

    def _scores(self, mean: Array, sharpness: Array, law: Law | None) -> list[Array]:
        errors = [(bound - mean) * sharpness for bound in (self.lower, self.upper)]
        return list(map(law.score, errors)) if law else errors

    def log_probability(self, mean: Array, sharpness: Array, law: Law | None) -> Array:
        return normal.log_mass(*self._scores(mean, sharpness, law))

    def log_probability_given(self, latent: Array) -> Array:
        return jnp.where((self.lower <= latent) & (latent <= self.upper), 0, -jnp.inf)

    def draw(self, uniform: Uniform, mean: Array, sharpness: Array, law: Law | None) -> Array:
        score = normal.truncated(uniform(len(mean)), *self._scores(mean, sharpness, law))
        return jnp.clip(mean + (law.unscore(score) if law else score) / sharpness, self.lower, self.upper)

    def possible(self, shape: Shape, guess: np.ndarray) -> np.ndarray:
        lower, upper = (shape.thresholds @ own for own in (self.lower_threshold, self.upper_threshold))
        return np.clip(guess, self.lower + lower, self.upper + upper)
