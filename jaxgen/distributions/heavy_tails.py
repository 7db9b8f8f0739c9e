"""Heavy-tailed errors x = z / √w, for a standard normal z and a weight w.

Each law is held as its normal score g(x) = Φ⁻¹(F(x)). Probabilities of intervals and truncated draws are then the
normal's own. Weights are drawn the same way, through the normal score of the gamma distribution.
"""

from __future__ import annotations

import abc
import math
from dataclasses import dataclass
from functools import cache
from typing import ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import special

from jaxgen.distributions import normal
from jaxgen.distributions.multipliers import Exponential, LogInverseGamma, MultiplierPrior
from jaxgen.distributions.splines import Curve, Surface
from jaxgen.runtime.hardware import unfused
from jaxgen.spec.trait import MAX_NU

_SCORE_SPAN = (0.0, 3.1)  # of log(1 + log(1 + |x|)), up to |x| = 10⁹
_GAMMA_SPAN = (-7.2, 3.0)  # of asinh(√shape log(x / shape))


@dataclass(frozen=True)
class ErrorDistribution:
    """A law at one ν."""

    curve: Curve
    nu: Float[Array, ""]

    def score(self, x: Float[Array, " row"]) -> Float[Array, " row"]:
        return jnp.where(x < 0, -1, 1).astype(x.dtype) * self.curve(_squeezed(x))

    def unscore(self, z: Float[Array, " row"]) -> Float[Array, " row"]:
        return jnp.sign(z) * jnp.expm1(jnp.expm1(self.curve.inverse(jnp.abs(z))))

    def log_density(self, x: Float[Array, " row"]) -> Float[Array, " row"]:
        squeezed = _squeezed(x)
        stretch = jnp.log(self.curve.derivative(squeezed)) - squeezed - jnp.log(1 + jnp.abs(x))
        return normal.LOG_PEAK - 0.5 * self.curve(squeezed) ** 2 + stretch


class _StudentErrors(ErrorDistribution):
    def log_density(self, x: Float[Array, " row"]) -> Float[Array, " row"]:
        """In closed form, which is cheaper. Its ratio of gamma functions is a series, so that nothing cancels."""
        half, steps = self.nu / 2, np.arange(4, dtype=x.dtype)
        far = half + len(steps)
        ratio = 0.5 * jnp.log(far / half) - (1 - (1 - 0.3 / far**2) / (24 * far**2)) / (8 * far)
        height = normal.LOG_PEAK + ratio - jnp.log1p(0.5 / (half + steps)).sum()
        return height - (half + 0.5) * jnp.log(1 + x**2 / self.nu)


def _squeezed(x: Array) -> Array:
    return unfused(jnp.log(1 + jnp.log(1 + jnp.abs(x))))


class Tails(eqx.Module):
    """p(ν) ∝ (1 + ν)⁻² from `least`, below which the variance is infinite, to MAX_NU."""

    scores: Surface
    gamma_scores: Surface
    kind: ClassVar[type[ErrorDistribution]]
    least: ClassVar[float]
    widening: ClassVar[float]  # the 0.9 quantile grows like exp(widening / ν)

    @classmethod
    @cache
    def tabulate(cls) -> Self:
        def score(squeezed: np.ndarray, log_nu: np.ndarray) -> np.ndarray:
            return -special.ndtri_exp(cls._log_tail(np.expm1(np.expm1(squeezed)), np.exp(log_nu)))

        with np.errstate(all="ignore"):
            scores = Surface.tabulate(score, _SCORE_SPAN, (math.log(0.9), math.log(1.1 * MAX_NU)))
            return cls(scores, Surface.tabulate(_gamma_score, _GAMMA_SPAN, (math.log(0.45), math.log(1.1 * MAX_NU))))

    def distribution(self, nu: Float[Array, ""]) -> ErrorDistribution:
        return self.kind(self.scores.at(jnp.log(nu)), nu)

    def _log_gamma(self, shape: Array, score: Array) -> Array:
        """The log of the gamma variate with this normal score, less the log of its shape."""
        return jnp.sinh(self.gamma_scores.at(jnp.log(shape)).inverse(score)) * jax.lax.rsqrt(shape)

    @staticmethod
    @abc.abstractmethod
    def _log_tail(x: np.ndarray, nu: np.ndarray) -> np.ndarray: ...

    @abc.abstractmethod
    def mixing(self, nu: Array) -> MultiplierPrior:
        """The prior of −log w."""

    @abc.abstractmethod
    def prior_quantile(self, nu: Array, score: Array) -> Array:
        """−log w for the weight whose prior normal score this is."""

    @abc.abstractmethod
    def draw_given(self, nu: Array, x: Array, uniform: Array) -> Array:
        """−log w given the error x."""


class StudentT(Tails):
    """w ~ Gamma(ν/2, ν/2)."""

    kind, least, widening = _StudentErrors, 2.0, 0.74

    @staticmethod
    def _log_tail(x: np.ndarray, nu: np.ndarray) -> np.ndarray:
        plain, share = special.stdtr(nu, -x), nu / (nu + x**2)
        series = special.hyp2f1((nu + 1) / 2, 1, nu / 2 + 1, np.where(plain > 1e-200, 0, share))
        far = nu / 2 * np.log(share) + 0.5 * np.log1p(-share) - np.log(nu) - special.betaln(nu / 2, 0.5)
        return np.where(plain > 1e-200, np.log(plain), far + np.log(series))

    def mixing(self, nu: Array) -> MultiplierPrior:
        return LogInverseGamma(nu / 2, nu / 2)

    def prior_quantile(self, nu: Array, score: Array) -> Array:
        return -self._log_gamma(nu / 2, score)

    def draw_given(self, nu: Array, x: Array, uniform: Array) -> Array:
        score = normal.truncated(uniform, jnp.full_like(x, -normal.FAR), jnp.full_like(x, normal.FAR))
        return jnp.log((nu + x**2) / (nu + 1)) - self._log_gamma((nu + 1) / 2, score)


class Slash(Tails):
    """p(w) = ν w^(ν−1) on (0, 1)."""

    kind, least, widening = ErrorDistribution, 1.0, 0.52

    @staticmethod
    def _log_tail(x: np.ndarray, nu: np.ndarray) -> np.ndarray:
        shape, log_half_square = nu + 0.5, 2 * np.log(np.maximum(x, 1e-100)) - math.log(2)
        integral = _log_lower_gamma(shape, log_half_square) + special.gammaln(shape) - shape * log_half_square
        return np.logaddexp(special.log_ndtr(-x), np.log(x / 2) + normal.LOG_PEAK + integral)

    def mixing(self, nu: Array) -> MultiplierPrior:
        return Exponential(nu)

    def prior_quantile(self, nu: Array, score: Array) -> Array:
        return -normal.log_mass(jnp.full_like(score, -normal.FAR), score) / nu

    def draw_given(self, nu: Array, x: Array, uniform: Array) -> Array:
        """w x²/2 is a gamma variate that is cut off at x²/2."""
        shape = nu + 0.5
        limit = jnp.log(jnp.maximum(x**2 / 2, 1e-5) / shape)
        highest = self.gamma_scores.at(jnp.log(shape))(jnp.arcsinh(limit * jnp.sqrt(shape)))
        score = normal.truncated(uniform, jnp.full_like(x, -normal.FAR), highest)
        return jnp.maximum(limit - self._log_gamma(shape, score), 0)


TAILS: dict[str, type[Tails]] = {"t": StudentT, "slash": Slash}


def _log_lower_gamma(shape: np.ndarray, log_x: np.ndarray) -> np.ndarray:
    x = np.exp(log_x)
    series = shape * log_x - x - special.gammaln(shape + 1) + np.log(special.hyp1f1(1, shape + 1, np.minimum(x, shape)))
    return np.where(x < shape, series, np.log(special.gammainc(shape, x)))


def _gamma_score(squeezed: np.ndarray, log_shape: np.ndarray) -> np.ndarray:
    shape = np.exp(log_shape)
    log_x = log_shape + np.sinh(squeezed) / np.sqrt(shape)
    x, above = np.exp(log_x), special.gammaincc(shape, np.exp(log_x))
    far = shape * log_x - x - special.gammaln(shape) - np.log(x - shape + 1)
    upper = -special.ndtri_exp(np.where(above > 1e-300, np.log(above), far))
    return np.where(x < shape, special.ndtri_exp(_log_lower_gamma(shape, log_x)), upper)
