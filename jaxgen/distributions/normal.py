"""The standard normal on an interval: its probability and its quantiles, to float32's precision however far out.

Both work with the tail's mass over exp(−x²/2), which neither underflows nor loses digits. The two polynomials that this
takes are fitted here, to SciPy's functions.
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

LOG_PEAK = -0.5 * math.log(2 * math.pi)
FAR = 1e8
"""Stands for an infinite bound, whose products with 0 would not be numbers."""


@cache
def _coefficients(function: Callable[..., Any], degree: int) -> list[float]:
    return np.polynomial.chebyshev.cheb2poly(np.polynomial.chebyshev.chebinterpolate(function, degree))[::-1].tolist()


def _fitted(function: Callable[[np.ndarray], np.ndarray], degree: int, at: Array) -> Array:
    """A polynomial that follows `function` on [−1, 1]."""
    first, *rest = _coefficients(function, degree)
    value = jnp.full_like(at, first)
    for coefficient in rest:
        value = value * at + coefficient
    return value


def _tail_shape(s: np.ndarray) -> np.ndarray:
    t = (s + 1) / 2
    return special.erfcx(4 * (1 / t - 1) / math.sqrt(2)) / (2 * t)


def _scaled_tail(x: Array) -> Array:
    """P(Z > x) exp(x²/2), for x ≥ 0."""
    t = 4 / (4 + x)
    return t * _fitted(_tail_shape, 11, 2 * t - 1)


def _quantile_shape(s: np.ndarray) -> np.ndarray:
    t = (s + 1) * 0.45 + 0.01
    radius = np.exp(np.minimum(1 / t - 1, 5))
    exact = (radius + special.ndtri_exp(-(radius**2) / 2)) * radius
    log_radius = 1 / t - 1
    asymptote = (log_radius - LOG_PEAK) * (1 + (log_radius - LOG_PEAK - 2) / (2 * radius**2) * (log_radius < 5))
    return t * np.where(log_radius < 5, exact, asymptote)


def _tail_quantile(log_mass: Array) -> Array:
    """The x with P(Z > x) = exp(log_mass) ≤ ½."""
    radius = jnp.sqrt(-2 * log_mass)
    depth = 1 + jnp.log(radius)
    return radius - depth / radius * _fitted(_quantile_shape, 13, (1 / depth - 0.01) / 0.45 - 1)


class _Interval(NamedTuple):
    """An interval, mirrored to lean to the right. Masses and heights are divided by exp(−entry²/2)."""

    sign: Array
    entry: Array  # the point nearest to 0
    below: Array  # the mass below the interval, where it holds 0
    above: Array
    mass: Array
    near_height: Array
    far_height: Array


def _interval(lower: Array, upper: Array) -> _Interval:
    mirrored = lower + upper < 0
    near, far = jnp.where(mirrored, -upper, lower), jnp.where(mirrored, -lower, upper)
    entry, holds_zero = jnp.maximum(near, 0), near < 0
    near_height, far_height = jnp.exp(-0.5 * jnp.minimum(near, 0) ** 2), jnp.exp(0.5 * (entry - far) * (entry + far))
    beyond_near, above = _scaled_tail(jnp.abs(near)) * near_height, _scaled_tail(far) * far_height
    # Rounding could leave a sliver no mass, though it has at least its width times its lower height.
    mass = jnp.maximum(jnp.where(holds_zero, 1 - beyond_near, beyond_near) - above, (far - near) * far_height * 0.398)
    sign = 1 - 2 * mirrored.astype(lower.dtype)
    return _Interval(sign, entry, jnp.where(holds_zero, beyond_near, jnp.inf), above, mass, near_height, far_height)


@jax.custom_jvp
def log_mass(lower: Float[Array, " row"], upper: Float[Array, " row"]) -> Float[Array, " row"]:
    """log P(lower < Z < upper)."""
    interval = _interval(lower, upper)
    return jnp.log(interval.mass) - 0.5 * interval.entry**2


@log_mass.defjvp
def _log_mass_slope(bounds: tuple[Array, Array], changes: tuple[Array, Array]) -> tuple[Array, Array]:
    interval = _interval(*bounds)
    heights, per_mass = (interval.near_height, interval.far_height), math.exp(LOG_PEAK) / interval.mass
    at_lower, at_upper = (jnp.where(interval.sign > 0, a, b) * per_mass for a, b in (heights, heights[::-1]))
    return log_mass(*bounds), at_upper * changes[1] - at_lower * changes[0]


def truncated(uniform: Float[Array, " row"], lower: Float[Array, " row"], upper: Float[Array, " row"]) -> Array:
    """A normal draw between the bounds, by inversion from whichever tail is nearer."""
    interval = _interval(lower, upper)
    above, below = interval.above + uniform * interval.mass, interval.below + (1 - uniform) * interval.mass
    depth = _tail_quantile(jnp.log(jnp.minimum(above, below)) - 0.5 * interval.entry**2)
    return jnp.clip(interval.sign * jnp.where(above < below, depth, -depth), lower, upper)
