"""Overrelaxation of the entries of a Wishart matrix's Bartlett factor, which are normals and roots of chi-squares.

Both steps are reversible, so that they can serve as proposals.
"""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxgen.distributions.noise import Noise, log_excess_over_normal

_TYPICAL_SDS = 3.5  # a value further than this from the mean is far out
_LEAST_SHAPE = 2  # below which a gamma variate's cube root is too far from normal


def normal_step(noise: Noise, value: Array, relaxation: float) -> Array:
    """Overrelax standard normals. From far out they would swing for long, so there a fresh draw is taken instead."""
    fresh = noise.normal(value.shape)
    relaxed = relaxation * value + math.sqrt(1 - relaxation**2) * noise.normal(value.shape)
    relaxed = jnp.where(jnp.abs(relaxed) < _TYPICAL_SDS, relaxed, value)
    are_both_typical = jnp.maximum(jnp.abs(value), jnp.abs(fresh)) < _TYPICAL_SDS
    return jnp.where(are_both_typical, relaxed, fresh)


def chisquare_step(noise: Noise, value: Array, fresh: Array, df: Array, relaxation: float) -> Array:
    """Overrelax chi-squares, given a `fresh` independent draw of each.

    The cube root is nearly normal (Wilson and Hilferty 1931), so it takes Adler's step, and Metropolis's rule decides.
    That fails far out, where a chain may start. So first the fresh draw is taken if it or the value lies there.
    """
    shape = jnp.maximum(df / 2 - 1 / 3, _LEAST_SHAPE)
    sd = jax.lax.rsqrt(9 * shape)

    def offset_of(chisquare: Array) -> Array:
        """The t for which the chi-square is 2 × shape × (1 + t)³. It is nearly N(0, sd²)."""
        return jnp.expm1(jnp.log(chisquare / (2 * shape)) / 3)

    def is_typical(offset: Array) -> Array:
        return (jnp.abs(offset) < _TYPICAL_SDS * sd) & (shape > _LEAST_SHAPE)

    value = jnp.where(is_typical(offset_of(value)) & is_typical(offset_of(fresh)), value, fresh)
    before = offset_of(value)
    after = relaxation * before + math.sqrt(1 - relaxation**2) * sd * noise.normal(df.shape)
    log_ratio = log_excess_over_normal(after, shape) - log_excess_over_normal(before, shape)
    is_accepted = is_typical(before) & is_typical(after) & (noise.log_uniform(df.shape) < log_ratio)
    return jnp.where(is_accepted, 2 * shape * (1 + after) ** 3, value)
