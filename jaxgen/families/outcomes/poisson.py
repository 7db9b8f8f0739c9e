"""Counts: Poisson, at a rate whose logarithm is the Gaussian value, residual included."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from functools import reduce
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import special

from jaxgen.distributions.heavy_tails import ErrorDistribution
from jaxgen.distributions.normal import LOG_PEAK
from jaxgen.errors import InputError
from jaxgen.families.interface import LatentOutcome
from jaxgen.families.observation import Observation, UniformSource
from jaxgen.io.tables.table import Column
from jaxgen.linalg.arrays import Data, add_at, take
from jaxgen.runtime.hardware import unfused
from jaxgen.spec.trait import Trait

MAX_COUNT = 10_000_000
_NODES, _DEPTH = 20, 14  # of the trapezoid rule, and how far the log density has fallen at its ends
_TRIES, _RETRIES = 2, 8  # each succeeds five times in six or more, so all fail less than once in 10^7 draws


class Poisson(LatentOutcome):
    kind = "count"

    @classmethod
    def read(cls, trait: Trait, column: Column) -> tuple[Self, np.ndarray]:
        counts, values = np.nan_to_num(column.numbers()), column.label_values
        column.refuse((values < 0) | (values % 1 > 0), "is not a count, a whole number from 0. Correct it.")
        column.refuse(values > MAX_COUNT, f"is above the limit of {MAX_COUNT:,}. Fit the logarithms as Gaussian.")
        if not counts.any():
            raise InputError(f"{column.origin.name}: {trait.name} is always 0, which leaves nothing to fit. Check it.")
        return cls(trait), counts

    def centre(self, values: np.ndarray, counts: np.ndarray) -> float:
        return math.log(np.average(values, weights=counts))

    def observation(self, values: np.ndarray) -> Counts:
        logs = np.log(np.maximum(values, 1))
        return Counts(values, logs, values * (logs - 1) - special.gammaln(values + 1))

    @classmethod
    def stand_ins(cls, trait: Trait, rows: int, parameters: Collection[str], rng: np.random.Generator) -> np.ndarray:
        return rng.integers(1, 10, rows)

    def recorded(self, latent: np.ndarray, truth: Mapping[str, float], rng: np.random.Generator) -> np.ndarray:
        if latent.max() > math.log(MAX_COUNT):
            name = self.trait.name
            raise InputError(
                f"Some counts of {name} would pass {MAX_COUNT:,}. Lower mean[{name}], which is a logarithm."
            )
        return rng.poisson(np.exp(latent))


class Counts(Observation):
    """Probabilities are written about their `peak`, where the rate is the count, so that large counts keep digits."""

    is_expensive = True
    count: Float[Data, " row"]
    log_count: Float[Data, " row"]  # 0 for a count of 0
    peak: Float[Data, " row"]

    def log_probability_given(self, latent: Array) -> Array:
        return self.peak - jnp.where(self.count > 0, self.count * _bend(latent - self.log_count), jnp.exp(latent))

    def _hill(self, mean: Array, inverse_scale: Array) -> tuple[Array, _Hill]:
        """The mode's distance from the mean. With w = σ² × rate, the mode solves w + log w = x."""
        variance, log_variance = inverse_scale**-2, -2 * jnp.log(inverse_scale)
        x = log_variance + mean + variance * self.count
        log_w = jnp.minimum(x, jnp.log(1 + jnp.abs(x)))
        for _ in range(4):
            log_w -= (jnp.exp(log_w) + log_w - x) / (jnp.exp(log_w) + 1)
        rate = jnp.exp(log_w - log_variance)
        distance = jnp.where(log_w > 0, log_w - log_variance - mean, variance * (self.count - rate))
        return distance, _Hill(rate, inverse_scale**2)

    def log_probability(self, mean: Array, inverse_scale: Array, distribution: ErrorDistribution | None) -> Array:
        distance, hill = self._hill(mean, inverse_scale)
        top = self.log_probability_given(mean + distance) + LOG_PEAK - 0.5 * (distance * inverse_scale) ** 2
        return top + jnp.log(inverse_scale) + _log_area(hill)

    def draw(
        self, uniform: UniformSource, mean: Array, inverse_scale: Array, distribution: ErrorDistribution | None
    ) -> Array:
        """At most one row in 36 needs the retries, and there is room for far more."""
        distance, hill = self._hill(mean, inverse_scale)
        t = hill.draw(uniform, _TRIES)
        (left,) = jnp.nonzero(jnp.isnan(t), size=len(t) // 16 + 32, fill_value=-1)
        again = _Hill(*(take(own, left) for own in hill)).draw(uniform, _RETRIES)
        return mean + distance + add_at(jnp.nan_to_num(t), left, jnp.nan_to_num(again))


class _Hill(NamedTuple):
    """The density of a log rate given its count, as a function of the distance t from its mode. It is log-concave."""

    rate: Float[Array, " row"]
    precision: Float[Array, " row"]

    def fall(self, t: Array) -> Array:
        return self.rate * _bend(t) + 0.5 * self.precision * t**2

    def slope(self, t: Array) -> Array:
        return self.rate * (_bend(t) + t) + self.precision * t

    def reach(self, depth: float) -> Float[Array, "2 row"]:
        """To the left and the right, where the log density has fallen by `depth` or a little more."""
        t = jnp.sqrt(2 * depth / (self.rate + self.precision))
        t = jnp.stack([-t, jnp.minimum(t, jnp.log(1 + t + depth / (self.rate + 1e-30)) + 0.01)])
        for _ in range(2):
            t -= (self.fall(t) - depth) / self.slope(t)
        return t

    def moments(self) -> list[Array]:
        """The area under the density, and the means of exp(t) − 1 − t and of t²."""
        width = jax.lax.rsqrt(self.rate + self.precision)
        left, right = unfused(width * jax.lax.stop_gradient(self.reach(_DEPTH) / width))
        step = (right - left) / (_NODES - 1)
        t = left + step * np.arange(_NODES, dtype=step.dtype)[:, None]
        bend = unfused(_bend(t))
        height = unfused(jnp.exp(-self.rate * bend - 0.5 * self.precision * t**2))
        total, *others = (reduce(jnp.add, own) for own in (height, height * bend, height * t**2))
        return [step * total, *(own / total for own in others)]

    def draw(self, uniform: UniformSource, tries: int) -> Float[Array, " row"]:
        """By rejection from under a flat top and two tangents, and NaN where all tries fail."""
        places, heights = uniform(2 * tries * len(self.rate)).reshape(2, tries, -1)
        touching = self.reach(1)
        scales = 1 / self.slope(touching)
        (left, right), (before, after) = touching - self.fall(touching) * scales, jnp.abs(scales)
        total = before + right - left + after
        below, above = total * places / before, total * (1 - places) / after
        log_cover = jnp.log(jnp.minimum(jnp.minimum(below, above), 1))
        t = jnp.clip(left - before + total * places, left, right) + jnp.where(below < 1, before, -after) * log_cover
        chosen = jnp.full_like(left, jnp.nan)
        for own, is_accepted in zip(t, jnp.log(heights) + log_cover < -self.fall(t), strict=True):
            chosen = jnp.where(is_accepted, own, chosen)
        return chosen


@jax.custom_jvp
def _log_area(hill: _Hill) -> Float[Array, " row"]:
    return jnp.log(hill.moments()[0])


@_log_area.defjvp
def _log_area_slope(hills: tuple[_Hill], changes: tuple[_Hill]) -> tuple[Array, Array]:
    (area, bend, square), (change,) = hills[0].moments(), changes
    return jnp.log(area), -bend * change.rate - 0.5 * square * change.precision


def _bend(t: Array) -> Array:
    """exp(t) − 1 − t, by its series where that keeps more digits."""
    series = t**2 / 2 * (1 + t / 3 * (1 + t / 4 * (1 + t / 5 * (1 + t / 6 * (1 + t / 7)))))
    return jnp.where(jnp.abs(t) < 0.2, series, jnp.exp(t) - 1 - t)
