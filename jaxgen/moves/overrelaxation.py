"""Overrelaxed steps under a Gaussian full conditional (Adler 1981)."""

from __future__ import annotations

import math
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxgen.linalg import blocks
from jaxgen.model.working_likelihood import WorkingLikelihood

RELAXATION = -0.75
"""The correlation of a new value with the old, about their conditional mean. 0 would be a plain Gibbs draw."""


ROOT_RELAXATION = -0.9
"""That correlation for the moves that rescale effects or residuals together with their covariance matrix."""


def gaussian_step(
    normal: Float[Array, "n *batch"], conditional: WorkingLikelihood, relaxation: float = RELAXATION
) -> Array:
    """The change that Adler's (1981) overrelaxation makes, given a Gaussian's precision C and its gradient g here:

        Δ ~ N((1 − α) C⁻¹g, (1 − α²) C⁻¹),    where α is the `relaxation`

    The step overshoots the mean, so that a chain keeps its direction where plain draws would wander back and forth.
    It is reversible with respect to that Gaussian. `normal` holds standard normal draws.
    """
    root = blocks.cholesky(conditional.weights)
    to_mean = blocks.solve_lower(root, conditional.score)
    return blocks.solve_upper(root, (1 - relaxation) * to_mean + math.sqrt(1 - relaxation**2) * normal)


def restricted_step(
    normal: Float[Array, "n batch"], conditional: WorkingLikelihood, is_free: Bool[Array, "n batch"]
) -> Array:
    """A `gaussian_step` in the free coordinates alone."""
    precision = jnp.where(is_free[:, None] & is_free, conditional.weights, blocks.identity(conditional.weights))
    step = gaussian_step(normal, WorkingLikelihood(precision, conditional.score * is_free))
    return jnp.where(is_free, step, 0)


class Overrelaxation(NamedTuple):
    """A `gaussian_step` that is made ready before the gradient is known. It is `gain` × gradient + `noise`."""

    gain: Float[Array, "n n batch"]
    noise: Float[Array, "n batch"]

    @classmethod
    def of(cls, normal: Float[Array, "n batch"], precision: Float[Array, "n n batch"]) -> Overrelaxation:
        covariance_root = blocks.transposed(blocks.inverse_root(blocks.cholesky(precision)))
        noise = math.sqrt(1 - RELAXATION**2) * blocks.times(covariance_root, normal)
        return cls((1 - RELAXATION) * blocks.square(covariance_root), noise)

    def step(self, gradient: Float[Array, "n batch"]) -> Float[Array, "n batch"]:
        return blocks.times(self.gain, gradient) + self.noise


def with_standard_prior(likelihood: WorkingLikelihood, values: Float[Array, "n *batch"]) -> WorkingLikelihood:
    """The precision and gradient of the full conditional of N(0, I) effects that now have these values."""
    return WorkingLikelihood(likelihood.weights + blocks.identity(likelihood.weights), likelihood.score - values)
