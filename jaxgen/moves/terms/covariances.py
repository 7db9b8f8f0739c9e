"""Draws of a covariance matrix: given its effects, and with them (Yu and Meng's interweaving, 2011)."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxgen.distributions.noise import Noise
from jaxgen.linalg import blocks
from jaxgen.model.covariances.priors import Conjugate, Structured, log_root_density
from jaxgen.model.terms import Effects, RandomTerm
from jaxgen.model.working_likelihood import WorkingLikelihood
from jaxgen.moves.covariances.conjugate import draw_root_factor
from jaxgen.moves.metropolis import Proposal
from jaxgen.moves.move import ROOT_RELAXATION, gaussian_step
from jaxgen.moves.terms.steps import Step

_STRETCH_RELAXATION = 0.5  # a second overshoot would undo the first


class DrawCovariance(Step[Any]):
    """Draw G given the effects u, which stay as they are. Any priors that G scales then decide on the draw."""

    def __call__(self, noise: Noise, term: RandomTerm, effects: Effects, working_likelihood: Any) -> Effects:
        assert isinstance(term.prior, Conjugate)
        z, root = effects
        factor = draw_root_factor(noise, term.prior, root, term.precision.quadratic_form(z), term.precision.size)
        if term.dependents:
            log_ratio = term.log_dependents(blocks.product(root, factor)) - term.log_dependents(root)
            factor = jnp.where(noise.log_uniform() < log_ratio, factor, blocks.identity(factor))
        return Effects(blocks.times(blocks.inverse_root(factor), z), blocks.product(root, factor))


class Rescale(Step[WorkingLikelihood]):
    """Draw G given z, so that u = Lz changes with it.

    The likelihood is Gaussian in the entries of L. It makes the proposal, and the prior decides on it. With three rows
    or more, the prior has a sharp spike wherever one of them is small, and would hold the chain there. So the rows are
    then stretched, which keeps the correlations, and along which the prior is smooth.
    """

    def __call__(
        self, noise: Noise, term: RandomTerm, effects: Effects, working_likelihood: WorkingLikelihood
    ) -> Effects:
        (z, root), likelihood, entries = (
            effects,
            about_root(term, effects.standardised, working_likelihood),
            root_entries(term),
        )

        def decided(root: Array, step: Array, log_jacobian: Array | float) -> Array:
            assert term.prior is not None
            proposal = root.at[entries].add(step)
            log_ratio = log_root_density(term.prior, proposal) - log_root_density(term.prior, root) + log_jacobian
            log_ratio += term.log_dependents(proposal) - term.log_dependents(root)
            return jnp.where(noise.log_uniform() < log_ratio, proposal, root)

        moved = decided(root, gaussian_step(noise.normal(likelihood.score.shape), likelihood, ROOT_RELAXATION), 0)
        if len(root) < 3:
            return Effects(z, moved)
        rows = np.unique(entries[0])
        slopes = moved[entries][:, None] * (entries[0][:, None] == rows)
        along_rows = likelihood.after((moved - root)[entries]).about(slopes)
        growth = gaussian_step(noise.normal(rows.shape), along_rows, _STRETCH_RELAXATION)
        log_jacobian = (rows.astype(root.dtype) * jnp.log(jnp.abs(1 + growth))).sum()
        return Effects(z, decided(moved, blocks.times(slopes, growth), log_jacobian))


class RescaleStructured(Step[WorkingLikelihood]):
    """The same for a matrix that must keep its form, by a Gauss-Newton proposal in the coordinates that are its own."""

    def __call__(
        self, noise: Noise, term: RandomTerm, effects: Effects, working_likelihood: WorkingLikelihood
    ) -> Effects:
        prior = term.prior
        assert isinstance(prior, Structured)
        (z, root), likelihood, entries = (
            effects,
            about_root(term, effects.standardised, working_likelihood),
            root_entries(term),
        )
        own, start = np.setdiff1d(prior.form.free, prior.form.shared), prior.form.coordinates(blocks.square(root))

        def at(step: Array) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
            moved, log_prior = prior.at(start.at[own].add(step))
            log_density = log_prior + term.log_dependents(moved) + likelihood.gain((moved - root)[entries])
            return (log_density, moved[entries]), (log_density, moved)

        def approximation(step: Array) -> tuple[WorkingLikelihood, Array, Array]:
            (gradient, slopes), (log_density, moved) = jax.jacfwd(at, has_aux=True)(step)
            return (
                WorkingLikelihood(likelihood.about(slopes).weights + jnp.diag(prior.stiffness[own]), gradient),
                log_density,
                moved,
            )

        proposal, (here, before, _) = Proposal.choose(noise), approximation(jnp.zeros_like(start[own]))
        step = proposal.step(noise.normal(own.shape), here)
        there, after, moved = approximation(step)
        log_ratio = after - before + proposal.log_ratio(step, here, there)
        return Effects(z, jnp.where(noise.log_uniform() < log_ratio, moved, root))


def root_entries(term: RandomTerm) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of L's entries, for the components that a restricted term has kept."""
    rows, columns = np.tril_indices(len(term.features))
    kept = np.array(term.features)[rows] >= 0
    return rows[kept], columns[kept]


def about_root(
    term: RandomTerm, z: Float[Array, "component level"], working_likelihood: WorkingLikelihood
) -> WorkingLikelihood:
    """What the cells say about a change in those entries."""
    rows, columns = root_entries(term)
    width = columns.max() + 1
    feature, regressor = np.array(term.features)[rows], np.array(term.links)[rows] * width + columns
    z = jnp.concatenate(term.linked(z[:width]))
    precision = _weighted_products(working_likelihood.weights, z)[
        feature[:, None], feature, regressor[:, None], regressor
    ]
    return WorkingLikelihood(precision, blocks.inner(working_likelihood.score, z)[feature, regressor])


def _weighted_products(weights: Float[Array, "f f cell"], z: Float[Array, "n cell"]) -> Float[Array, "f f n n"]:
    """Summed over the cells, by whichever route stores less on the way."""
    (features, _, cells), flat = weights.shape, weights.reshape(-1, weights.shape[-1])
    pair = (flat[:, None] * z, z) if len(flat) < len(z) else (flat, z[:, None] * z)
    return blocks.inner(*(part.reshape(-1, cells) for part in pair)).reshape(features, features, len(z), len(z))
