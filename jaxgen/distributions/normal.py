"""The standard normal on an interval: its probability and its quantiles, to float32's precision however far out.

Both work with the tail's probability divided by exp(−x²/2), which neither underflows nor loses digits. That ratio and
the tail's quantiles are each approximated by a polynomial, which is fitted here to SciPy's functions.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import special

from jaxgen.runtime.hardware import unfused

LOG_PEAK = -0.5 * math.log(2 * math.pi)
"""log φ(0), the log of the standard normal density at its mode."""

FAR = 1e8
"""Stands for an infinite bound, whose products with 0 would not be numbers."""

_JUST_BELOW_PEAK = 0.398  # φ(0), rounded down

# The tail's polynomial is in t = 4 / (4 + x), which runs from 0 to 1.
_TAIL_SCALE = 4
_TAIL_DEGREE = 11

# The quantile's polynomial is in t = 1 / (1 + log r), where r = √(−2 log p). It covers t from 0.01 to 0.91.
_QUANTILE_LEAST_T = 0.01
_QUANTILE_HALF_RANGE = 0.45
_QUANTILE_DEGREE = 13
_ASYMPTOTIC_LOG_RADIUS = 5  # from this log r on, the quantile's asymptote replaces SciPy's function


@cache
def _coefficients(function: Callable[..., Any], degree: int) -> list[float]:
    """The coefficients of the Chebyshev interpolant of a function on [−1, 1], from the highest power down."""
    interpolant = np.polynomial.chebyshev.chebinterpolate(function, degree)
    return np.polynomial.chebyshev.cheb2poly(interpolant)[::-1].tolist()


def _approximation(function: Callable[[np.ndarray], np.ndarray], degree: int, s: Array) -> Array:
    """The value at s of a polynomial that follows `function` on [−1, 1]."""
    highest, *lower = _coefficients(function, degree)
    value = jnp.full_like(s, highest)
    for coefficient in lower:
        value = value * s + coefficient
    return value


def _exact_tail_factor(s: np.ndarray) -> np.ndarray:
    """What the polynomial in `_scaled_tail` approximates."""
    t = (s + 1) / 2
    x = _TAIL_SCALE * (1 / t - 1)
    return special.erfcx(x / math.sqrt(2)) / (2 * t)


def _scaled_tail(x: Array) -> Array:
    """P(Z > x) exp(x²/2), for x ≥ 0."""
    t = _TAIL_SCALE / (_TAIL_SCALE + x)
    return t * _approximation(_exact_tail_factor, _TAIL_DEGREE, 2 * t - 1)


def _exact_quantile_factor(s: np.ndarray) -> np.ndarray:
    """What the polynomial in `_tail_quantile` approximates: t r (r − x), for the quantile x."""
    t = (s + 1) * _QUANTILE_HALF_RANGE + _QUANTILE_LEAST_T
    log_radius = 1 / t - 1
    radius = np.exp(np.minimum(log_radius, _ASYMPTOTIC_LOG_RADIUS))
    exact = (radius + special.ndtri_exp(-(radius**2) / 2)) * radius
    asymptote = log_radius - LOG_PEAK
    return t * np.where(log_radius < _ASYMPTOTIC_LOG_RADIUS, exact, asymptote)


def _tail_quantile(log_mass: Array) -> Array:
    """The x with P(Z > x) = exp(log_mass) ≤ ½. It lies a little below the radius r = √(−2 log_mass)."""
    radius = jnp.sqrt(-2 * log_mass)
    inverse_t = 1 + jnp.log(radius)
    scale = inverse_t / radius
    s = (1 / inverse_t - _QUANTILE_LEAST_T) / _QUANTILE_HALF_RANGE - 1
    return radius - scale * _approximation(_exact_quantile_factor, _QUANTILE_DEGREE, s)


class _Interval(NamedTuple):
    """An interval, mirrored if need be so that its midpoint is not negative. Its near bound is then the lower one.

    A height is exp(−x²/2) at a bound x. All probabilities and heights are divided by exp(−mode²/2).
    """

    sign: Array  # −1 if it was mirrored, and otherwise 1
    mode: Array  # the interval's point nearest to 0
    below: Array  # the probability below the interval if it holds 0, and otherwise infinity
    above: Array  # the probability above the interval
    mass: Array  # the probability of the interval
    near_height: Array
    far_height: Array


def _interval(lower: Array, upper: Array) -> _Interval:
    is_mirrored = lower + upper < 0
    near = jnp.where(is_mirrored, -upper, lower)
    far = jnp.where(is_mirrored, -lower, upper)
    mode = jnp.maximum(near, 0)
    holds_zero = near < 0
    near_height = jnp.exp(-0.5 * jnp.minimum(near, 0) ** 2)
    far_height = jnp.exp(0.5 * (mode - far) * (mode + far))
    near_tail = _scaled_tail(jnp.abs(near)) * near_height  # on the side of the near bound that is away from 0
    above = _scaled_tail(far) * far_height
    mass = jnp.where(holds_zero, 1 - near_tail, near_tail) - above
    # Rounding could leave a narrow interval no probability, though it has at least its width times its least density.
    mass = jnp.maximum(mass, (far - near) * far_height * _JUST_BELOW_PEAK)
    sign = 1 - 2 * is_mirrored.astype(lower.dtype)
    below = jnp.where(holds_zero, near_tail, jnp.inf)
    return _Interval(sign, mode, below, above, mass, near_height, far_height)


@jax.custom_jvp
def log_mass(lower: Float[Array, " row"], upper: Float[Array, " row"]) -> Float[Array, " row"]:
    """log P(lower < Z < upper)."""
    interval = _interval(lower, upper)
    return jnp.log(interval.mass) - 0.5 * interval.mode**2


@log_mass.defjvp
def _log_mass_derivative(bounds: tuple[Array, Array], changes: tuple[Array, Array]) -> tuple[Array, Array]:
    """The derivative in a bound is the truncated normal's density there, with a minus sign for the lower bound."""
    # Without the barriers, each of a dozen kernels would work the bounds out again. Measured with jax 0.10.2 on a CPU:
    # try without them at 0.13.
    bounds = unfused(bounds)
    interval = _interval(*bounds)
    density_per_height = math.exp(LOG_PEAK) / interval.mass
    lower_density = jnp.where(interval.sign > 0, interval.near_height, interval.far_height) * density_per_height
    upper_density = jnp.where(interval.sign > 0, interval.far_height, interval.near_height) * density_per_height
    lower_change, upper_change = changes
    value, lower_density, upper_density = unfused((log_mass(*bounds), lower_density, upper_density))
    return value, upper_density * upper_change - lower_density * lower_change


def _log_tails_and_densities(x: Array) -> tuple[Array, Array]:
    """Below x and above it: the log probability, and the density at x over that probability."""
    scaled_tail = _scaled_tail(jnp.abs(x))
    height = jnp.exp(-0.5 * x**2)
    bulk = 1 - scaled_tail * height
    is_tail = jnp.stack([x < 0, x >= 0])
    log_tails = jnp.log(jnp.where(is_tail, scaled_tail, bulk)) - jnp.where(is_tail, 0.5 * x**2, 0)
    return log_tails, math.exp(LOG_PEAK) * jnp.where(is_tail, 1 / scaled_tail, height / bulk)


@jax.custom_jvp
def log_tails(x: Float[Array, " row"]) -> Float[Array, "2 row"]:
    """log P(Z < x) and log P(Z > x), at a quarter of the cost of `log_mass`."""
    return _log_tails_and_densities(x)[0]


@log_tails.defjvp
def _log_tails_derivative(bounds: tuple[Array], changes: tuple[Array]) -> tuple[Array, Array]:
    _, densities = _log_tails_and_densities(*bounds)
    return log_tails(*bounds), densities * np.array([[1], [-1]], densities.dtype) * changes[0]


def truncated(uniform: Float[Array, " row"], lower: Float[Array, " row"], upper: Float[Array, " row"]) -> Array:
    """A standard normal draw between the bounds, made from a uniform one by inversion from whichever tail is nearer."""
    lower, upper = unfused((lower, upper))
    interval = _interval(lower, upper)
    above_draw = interval.above + uniform * interval.mass
    below_draw = interval.below + (1 - uniform) * interval.mass
    log_tail = jnp.log(jnp.minimum(above_draw, below_draw)) - 0.5 * interval.mode**2
    signed_log_tail = unfused(interval.sign * jnp.where(above_draw < below_draw, -log_tail, log_tail))
    distance = _tail_quantile(-jnp.abs(signed_log_tail))
    return jnp.clip(jnp.where(signed_log_tail > 0, distance, -distance), lower, upper)


def quadrature(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Hermite nodes, and weights that add up to 1, for averaging over a standard normal."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return nodes, weights / weights.sum()
