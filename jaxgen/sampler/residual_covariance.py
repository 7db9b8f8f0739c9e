"""Moves of the residual covariance matrix R."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxgen.model import blocks
from jaxgen.model.joint import Design
from jaxgen.model.residuals import Residuals
from jaxgen.sampler.covariances import draw_root_factor
from jaxgen.sampler.move import Move, State
from jaxgen.sampler.noise import Noise

_LEAPFROG_STEPS = 3
_STEP_SIZE = 0.5  # the median, in posterior standard deviations


class DrawResidual(Move):
    """The conjugate draw, for rows that hold every trait, where none is ordinal."""

    def apply(self, noise: Noise, state: State, design: Design) -> State:
        root, residuals = state.position.residual_root, design.scaled(state.position.traits)
        assert residuals.prior is not None
        white = blocks.times(blocks.inverse_root(root), state.residual * residuals.scale)
        factor = draw_root_factor(noise, residuals.prior, root, blocks.inner(white, white), white.shape[1])
        return State(state.position._replace(residual_root=blocks.product(root, factor)), state.residual)


class ExploreResidual(Move):
    """Hamiltonian Monte Carlo on the traits that each row holds, so that missing records do not slow the chain.

    Its coordinates are the free standard deviations' logs and correlations' atanh. The metric is Fisher's information
    at the correlations that the residuals show. This move leaves the residuals alone, so it needs no tuning.
    """

    def apply(self, noise: Noise, state: State, design: Design) -> State:
        import blackjax  # here, since it takes a third of a second and most models do without

        residuals, root = design.scaled(state.position.traits), state.position.residual_root
        prior, traits, scatter = residuals.prior, len(root), residuals.scatter(state.residual)
        assert prior is not None

        def log_density(point: Float[Array, " free"]) -> Float[Array, ""]:
            root = jnp.linalg.cholesky(_covariance(point, residuals))
            log_deviations, stretched = jnp.split(point, [len(residuals.free)])
            jacobian = (traits + 1) * log_deviations.sum() - 2 * jnp.log(jnp.cosh(stretched)).sum()
            return residuals.log_likelihood(root, scatter) + prior.log_density(root) + jacobian

        metric = _information(_rough_point(scatter, residuals), residuals, jnp.maximum(prior.df, traits + 1))
        step_size = _STEP_SIZE * jnp.exp(0.4 * noise.normal(()))
        kernel = blackjax.hmc(log_density, step_size, jnp.linalg.inv(metric), _LEAPFROG_STEPS)
        moved, info = kernel.step(noise.key(), kernel.init(_point(blocks.square(root), residuals)))
        root = jnp.where(info.is_accepted, jnp.linalg.cholesky(_covariance(moved.position, residuals)), root)
        return State(state.position._replace(residual_root=root), state.residual)


def _pairs(residuals: Residuals) -> tuple[np.ndarray, np.ndarray]:
    first, second = np.array(residuals.pairs, int).reshape(-1, 2).T
    return first, second


def _point(covariance: Float[Array, "trait trait"], residuals: Residuals) -> Float[Array, " free"]:
    deviation = jnp.sqrt(jnp.diag(covariance))
    correlation = (covariance / jnp.outer(deviation, deviation))[_pairs(residuals)]
    return jnp.concatenate([jnp.log(deviation[np.array(residuals.free, int)]), jnp.arctanh(correlation)])


def _covariance(point: Float[Array, " free"], residuals: Residuals) -> Float[Array, "trait trait"]:
    traits, (log_deviations, stretched) = len(residuals.observed), jnp.split(point, [len(residuals.free)])
    half = jnp.zeros((traits, traits), point.dtype).at[_pairs(residuals)].set(jnp.tanh(stretched))
    deviation = jnp.ones(traits, point.dtype).at[np.array(residuals.free, int)].set(jnp.exp(log_deviations))
    return (half + half.T + blocks.identity(half)) * jnp.outer(deviation, deviation)


def _rough_point(scatter: Float[Array, "trait trait pattern"], residuals: Residuals) -> Float[Array, " free"]:
    """Pairwise correlations, shrunk as far as their rows are few and as far as a proper matrix needs."""
    together = residuals.observed[:, None] & residuals.observed
    squares = (blocks.diagonal(scatter)[:, None] * together).sum(axis=-1)
    rows = (residuals.counts * together).sum(axis=-1)
    pairwise = scatter.sum(axis=-1) / jnp.sqrt(squares * squares.T + 1e-20) * rows / (rows + 2 * len(scatter))
    eye = blocks.identity(pairwise)
    correlation = jnp.where(eye, 1, pairwise)
    lowest = jnp.linalg.eigvalsh(correlation)[0]
    return _point(correlation + eye * jnp.maximum(1e-4 - 2 * lowest, 0), residuals)


def _information(point: Float[Array, " free"], residuals: Residuals, prior_rows: Array) -> Float[Array, "free free"]:
    """½ Σ n tr(R⁻¹ ∂R R⁻¹ ∂R) over the patterns, with the prior counted as complete rows."""
    covariance, slopes = _covariance(point, residuals), jax.jacfwd(_covariance)(point, residuals)
    precisions = residuals.precisions(jnp.linalg.cholesky(covariance)) * (
        residuals.observed[:, None] & residuals.observed
    )
    precisions = jnp.concatenate([precisions, jnp.linalg.inv(covariance)[..., None]], axis=-1)
    turned = jnp.einsum("ijp,jka->ikap", precisions, slopes, precision="highest")
    counts = jnp.append(residuals.counts, prior_rows)
    return 0.5 * jnp.einsum("ikap,kibp,p->ab", turned, turned, counts, precision="highest")
