"""The conjugate draw of a covariance matrix, given the vectors that it describes."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxgen.distributions.noise import Noise
from jaxgen.linalg import blocks
from jaxgen.model.covariances.priors import Conjugate
from jaxgen.model.joint import Design
from jaxgen.moves.covariances.bartlett import chisquare_step, normal_step
from jaxgen.moves.move import Move, State

_BARTLETT_RELAXATION = -0.95


def draw_root_factor(
    noise: Noise, prior: Conjugate, root: Float[Array, "p p"], scatter: Float[Array, "p p"], count: Array | float
) -> Float[Array, "p p"]:
    """Move G under its inverse-Wishart conditional. The result is the lower K for which the new root is `root` K.

    `scatter` sums the products of `count` independent vectors, each premultiplied by the old root's inverse. It is
    well conditioned even where G is nearly singular. In those units the old G is I, so its Bartlett factor is the root
    of the conditional's scale. That factor's entries are independent normals and roots of chi-squares, and each is
    overrelaxed.

    A half-t prior is a mixture of inverse Wisharts (Huang and Wand 2013), so the scale of one of them is drawn first.
    """
    size = len(root)
    is_pivot = np.array([[0], [1]], root.dtype)
    df_from_vectors = is_pivot * (count - np.arange(size, dtype=root.dtype)[::-1])
    # There is a row for the prior's scale, and one for the pivots.
    df = prior.degrees_of_freedom(size)[:, None] + df_from_vectors
    scale_chisquares, fresh_pivots = noise.chisquare(df)
    prior_scale = blocks.square(blocks.solve_lower(root, prior.scale_given(root, scale_chisquares)))
    scale_root = blocks.cholesky(scatter + prior_scale)

    pivots = chisquare_step(noise, blocks.diagonal(scale_root) ** 2, fresh_pivots, df[1], _BARTLETT_RELAXATION)
    normals = normal_step(noise, scale_root, _BARTLETT_RELAXATION)
    below_diagonal = np.tri(size, k=-1, dtype=root.dtype)
    bartlett = blocks.identity(root) * jnp.sqrt(pivots) + below_diagonal * normals
    return blocks.product(scale_root, blocks.inverse_root(bartlett))


class DrawResidual(Move):
    """Overrelaxes R under its full conditional, given the residuals of n rows (Sorensen and Gianola 2002):

        R | e ~ IW(S + Σ eᵢeᵢ′, ν + n)

    The `prior` has scale S and ν degrees of freedom. Each row's residuals eᵢ are multiplied by their weights' roots.
    Those of missing records are first drawn, and serve this move alone (Tanner and Wong 1987).
    """

    prior: Conjugate

    def apply(self, noise: Noise, state: State, design: Design) -> State:
        root = state.position.residual_root
        residuals = design.scaled(state.errors)
        deviations = design.deviations(state.errors)
        if residuals.patterns.complete:
            whitened = blocks.times(blocks.inverse_root(root), deviations * residuals.scale)
        else:
            whitened = residuals.filled_in(root, deviations, noise.normal(deviations.shape))
        factor = draw_root_factor(noise, self.prior, root, blocks.inner(whitened, whitened), whitened.shape[1])
        return State(state.position._replace(residual_root=blocks.product(root, factor)), state.residual)
