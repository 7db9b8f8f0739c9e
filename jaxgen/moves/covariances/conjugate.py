"""The conjugate draw of a covariance matrix, given the vectors that it describes."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxgen.distributions.noise import Noise
from jaxgen.linalg import blocks
from jaxgen.model.covariances.priors import Conjugate
from jaxgen.model.joint import Design
from jaxgen.moves.metropolis import chisquare_step, normal_step
from jaxgen.moves.move import Move, State

COVARIANCE_RELAXATION = -0.95


def draw_root_factor(
    noise: Noise, prior: Conjugate, root: Float[Array, "p p"], scatter: Float[Array, "p p"], count: float
) -> Float[Array, "p p"]:
    """Move G under its inverse-Wishart conditional. The result is the lower K for which the new root is `root` K.

    `scatter` sums the products of `count` independent vectors, each premultiplied by the old root's inverse. It is
    well conditioned even where G is nearly singular. In those units the old G is I, so its Bartlett factor is the
    scale's own root. That factor's entries are independent normals and roots of chi-squares, and each is overrelaxed.
    """
    p = len(root)
    added = np.array([np.zeros(p), count - np.arange(p)[::-1]], root.dtype)
    freedom = prior.freedom(p)[:, None] + added
    mixing, fresh = noise.chisquare(freedom)
    scale_root = blocks.cholesky(scatter + blocks.square(blocks.solve_lower(root, prior.scale_given(root, mixing))))

    pivots = chisquare_step(noise, blocks.diagonal(scale_root) ** 2, fresh, freedom[1], COVARIANCE_RELAXATION)
    normals = normal_step(noise, scale_root, COVARIANCE_RELAXATION)
    bartlett = blocks.identity(root) * jnp.sqrt(pivots) + np.tri(p, k=-1, dtype=root.dtype) * normals
    return blocks.product(scale_root, blocks.inverse_root(bartlett))


class DrawResidual(Move):
    """The conjugate draw of R, for rows that are all alike."""

    def apply(self, noise: Noise, state: State, design: Design) -> State:
        root, residuals = state.position.residual_root, design.scaled(state.errors)
        assert isinstance(residuals.prior, Conjugate)
        white = blocks.times(blocks.inverse_root(root), design.deviations(state.errors) * residuals.scale)
        factor = draw_root_factor(noise, residuals.prior, root, blocks.inner(white, white), white.shape[1])
        return State(state.position._replace(residual_root=blocks.product(root, factor)), state.residual)
