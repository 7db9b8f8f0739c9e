"""The move that trades residuals against genetic effects, where no animal has more than one record."""

from __future__ import annotations

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxgen.distributions.noise import Noise
from jaxgen.linalg import blocks
from jaxgen.linalg.arrays import Data, pick, sum_by, sum_rows, take_or_zero
from jaxgen.model.covariances.priors import CovariancePrior, rescaled
from jaxgen.model.joint import Design
from jaxgen.model.precision import Precision
from jaxgen.model.terms import Effects
from jaxgen.model.working_likelihood import WorkingLikelihood
from jaxgen.moves.move import Move, State
from jaxgen.moves.overrelaxation import ROOT_RELAXATION, gaussian_step
from jaxgen.runtime.control_flow import only_if


class RescaleResiduals(Move):
    """Passes a share c of each trait's residuals e to the animals' effects, and shrinks its residual SD σ to match.

    The standardised residuals e/σ stay as they are, as in Yu and Meng's (2011) interweaving, so

        p(c) ∝ p(u + ce | G) × p((1 − c) σ)

    The first factor is Gaussian in c and makes the proposal. The second, R's prior, decides by Metropolis's rule.

    Residuals that are small beside the genetic effects fix their variance tightly, and this move frees it. Elsewhere
    it gains little, so it is neither tried from there nor allowed to end there.

    For each of the `traits`, `components` gives its direct effect in the term, and `levels` each row's animal.
    """

    term: int = eqx.field(static=True)
    traits: tuple[int, ...] = eqx.field(static=True)
    components: tuple[int, ...] = eqx.field(static=True)
    levels: tuple[Int[Data, " row"], ...]  # −1 where the trait is missing

    def apply(self, noise: Noise, state: State, design: Design) -> State:
        normal = noise.normal((len(self.traits),))
        log_uniform = noise.log_uniform()
        position = state.position
        z, genetic_root = position.random[self.term]

        def rescale(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            z, residual_root, residual = carry
            precision = design.precision(self.term, position)
            loading = pick(blocks.inverse_root(genetic_root), self.components, axis=1)
            residual_by_animal = self._by_animal(design.deviations(state.errors), precision.size)
            genetic_prior = _prior_of_shares(precision, residual_by_animal, z, loading)
            shares = gaussian_step(normal, genetic_prior, ROOT_RELAXATION)

            proposal, log_ratio = self._shrunk_root(residual_root, shares, design.residuals.prior)
            is_accepted = (log_uniform < log_ratio) & self._is_worthwhile(genetic_root, proposal)
            change = jnp.where(is_accepted, shares, 0)[:, None] * residual_by_animal
            change_by_row = jnp.stack(list(map(take_or_zero, change, self.levels)))
            z = z + blocks.times(loading, change)
            residual_root = jnp.where(is_accepted, proposal, residual_root)
            return z, residual_root, residual - sum_rows(change_by_row, self.traits, len(residual))

        is_tried = self._is_worthwhile(genetic_root, position.residual_root)
        z, residual_root, residual = only_if(is_tried, rescale, (z, position.residual_root, state.residual))
        position = position.with_effects(self.term, Effects(z, genetic_root))
        return State(position._replace(residual_root=residual_root), residual)

    def _by_animal(self, residual: Float[Array, "trait row"], animals: int) -> Float[Array, "rescaled level"]:
        levels_and_residuals = zip(self.levels, pick(residual, self.traits), strict=True)
        return jnp.stack([sum_by(level, of_trait, animals) for level, of_trait in levels_and_residuals])

    def _shrunk_root(
        self, root: Float[Array, "trait trait"], shares: Float[Array, " rescaled"], prior: CovariancePrior | None
    ) -> tuple[Float[Array, "trait trait"], Float[Array, ""]]:
        """R's root after the residuals have given up these shares, and the log of Metropolis's ratio."""
        log_scales = sum_rows(jnp.log(1 - shares), self.traits, len(root))
        no_change = 0 * log_scales
        proposal, log_prior_after = rescaled(root, log_scales, prior)
        _, log_prior_before = rescaled(root, no_change, prior)
        # Those are densities of the log scales. The last term makes them densities of the shares.
        return proposal, log_prior_after - log_prior_before - log_scales.sum()

    def _is_worthwhile(
        self, genetic_root: Float[Array, "component component"], residual_root: Float[Array, "trait trait"]
    ) -> Bool[Array, ""]:
        residual_variances = (pick(residual_root, self.traits) ** 2).sum(axis=1)
        genetic_variances = (pick(genetic_root, self.components) ** 2).sum(axis=1)
        return (residual_variances < genetic_variances).any()


def _prior_of_shares(
    precision: Precision,
    residual_by_animal: Float[Array, "rescaled level"],
    z: Float[Array, "component level"],
    loading: Float[Array, "component rescaled"],
) -> WorkingLikelihood:
    """The precision and gradient of log p(u + ce | G) at c = 0. `loading` holds the rescaled traits' columns of L⁻¹."""
    count = len(residual_by_animal)
    products = precision.quadratic_form(jnp.concatenate([residual_by_animal, blocks.times(loading.T, z)]))
    weights = blocks.square(loading.T) * products[:count, :count]
    return WorkingLikelihood(weights, -blocks.diagonal(products[:count, count:]))
