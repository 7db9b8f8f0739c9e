"""Steps of a random term's covariance matrix: given the effects, and with them (Yu and Meng's interweaving, 2011)."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxgen.model import blocks
from jaxgen.model.evidence import Evidence
from jaxgen.model.priors import Prior, log_root_density
from jaxgen.model.terms import Effects, RandomTerm
from jaxgen.sampler.move import gaussian_step
from jaxgen.sampler.noise import Noise
from jaxgen.sampler.random_terms import Step

_ROOT_RELAXATION = -0.9


def draw_root_factor(
    noise: Noise, prior: Prior, root: Float[Array, "p p"], scatter: Float[Array, "p p"], count: float
) -> Float[Array, "p p"]:
    """Draw G from its inverse-Wishart conditional, as the lower K for which the new root is `root` K.

    `scatter` sums the products of `count` independent vectors, each premultiplied by the old root's inverse. It is
    well conditioned even where G is nearly singular.
    """
    p = len(root)
    added = np.array([np.zeros(p), count - np.arange(p)[::-1]], root.dtype)
    mixing, pivots = noise.chisquare(prior.freedom(p)[:, None] + added)
    scale = scatter + blocks.square(blocks.solve_lower(root, prior.scale_given(root, mixing)))
    bartlett = blocks.identity(root) * jnp.sqrt(pivots) + np.tri(p, k=-1, dtype=root.dtype) * noise.normal((p, p))
    return blocks.product(blocks.cholesky(scale), blocks.inverse_root(bartlett))


class DrawCovariance(Step):
    """Draw G given the effects u, which stay as they are."""

    def __call__(self, noise: Noise, term: RandomTerm, effects: Effects, evidence: Evidence) -> Effects:
        assert term.prior is not None
        white = term.structure.whiten(effects.standardised)
        factor = draw_root_factor(noise, term.prior, effects.root, blocks.inner(white, white), term.structure.size)
        standardised = blocks.times(blocks.inverse_root(factor), effects.standardised)
        return Effects(standardised, blocks.product(effects.root, factor))


class Rescale(Step):
    """Draw G given z, so that u = Lz changes with it.

    The likelihood is Gaussian in the entries of L. It makes the proposal, and the prior decides on it.
    """

    def __call__(self, noise: Noise, term: RandomTerm, effects: Effects, evidence: Evidence) -> Effects:
        assert term.prior is not None
        p = len(effects.root)
        rows, columns = np.tril_indices(p)
        feature, regressor = np.array(term.features)[rows], np.array(term.links)[rows] * p + columns
        z = jnp.concatenate(term.linked(effects.standardised))

        precision = _weighted_products(evidence.precision, z)[feature[:, None], feature, regressor[:, None], regressor]
        gradient = blocks.inner(evidence.gradient, z)[feature, regressor]
        step = gaussian_step(noise.normal(gradient.shape), Evidence(precision, gradient), _ROOT_RELAXATION)

        proposal = effects.root.at[rows, columns].add(step)
        log_ratio = log_root_density(term.prior, proposal) - log_root_density(term.prior, effects.root)
        return Effects(effects.standardised, jnp.where(noise.log_uniform() < log_ratio, proposal, effects.root))


def _weighted_products(weights: Float[Array, "f f cell"], z: Float[Array, "n cell"]) -> Float[Array, "f f n n"]:
    """Summed over the cells, by whichever route stores less on the way."""
    (features, _, cells), flat = weights.shape, weights.reshape(-1, weights.shape[-1])
    pair = (flat[:, None] * z, z) if len(flat) < len(z) else (flat, z[:, None] * z)
    return blocks.inner(*(part.reshape(-1, cells) for part in pair)).reshape(features, features, len(z), len(z))
