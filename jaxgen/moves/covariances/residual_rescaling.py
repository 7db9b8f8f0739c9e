"""The move that trades residuals against the effects that records have to themselves."""

from __future__ import annotations

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxgen.distributions.noise import Noise
from jaxgen.linalg import blocks
from jaxgen.linalg.arrays import Data, gather_rows, pick, sum_by, take_or_zero
from jaxgen.model.covariances.priors import rescaled
from jaxgen.model.joint import Design
from jaxgen.model.terms import Effects
from jaxgen.model.working_likelihood import WorkingLikelihood
from jaxgen.moves.move import ROOT_RELAXATION, Move, State, gaussian_step
from jaxgen.runtime.control_flow import only_if


class RescaleResiduals(Move):
    """Multiply some traits' residuals and their SDs, while each record's own genetic effect makes up the difference.

    Residuals that are small beside those effects fix their variance tightly, and this frees it. Elsewhere it gains
    little, so it is neither tried from there nor allowed to end there.
    """

    term: int = eqx.field(static=True)
    traits: tuple[int, ...] = eqx.field(static=True)
    components: tuple[int, ...] = eqx.field(static=True)
    levels: tuple[Int[Data, " row"], ...]  # −1 where the trait is missing

    def apply(self, noise: Noise, state: State, design: Design) -> State:
        position, normal, log_uniform = state.position, noise.normal((len(self.traits),)), noise.log_uniform()
        z, root = position.random[self.term]

        def move(z: Array, residual_root: Array, residual: Array) -> tuple[Array, Array, Array]:
            structure, loading = (
                design.precision(self.term, position),
                pick(blocks.inverse_root(root), self.components, 1),
            )
            deviations = pick(design.deviations(state.errors), self.traits)
            own = jnp.stack([sum_by(*pair, structure.size) for pair in zip(self.levels, deviations, strict=True)])
            products, k = structure.quadratic_form(jnp.concatenate([own, blocks.times(loading.T, z)])), len(own)
            genes = WorkingLikelihood(blocks.square(loading.T) * products[:k, :k], -blocks.diagonal(products[:k, k:]))
            given_up = gaussian_step(normal, genes, ROOT_RELAXATION)

            logs, prior = gather_rows(jnp.log(1 - given_up), self.traits, len(residual_root)), design.residuals.prior
            (proposal, after), (_, before) = (rescaled(residual_root, own, prior) for own in (logs, 0 * logs))
            is_accepted = (log_uniform < after - before - logs.sum()) & self._pays(root, proposal)
            change = jnp.where(is_accepted, given_up, 0)[:, None] * own
            by_row = jnp.stack(list(map(take_or_zero, change, self.levels)))
            return (
                z + blocks.times(loading, change),
                jnp.where(is_accepted, proposal, residual_root),
                residual - gather_rows(by_row, self.traits, len(residual)),
            )

        now = z, position.residual_root, state.residual
        z, residual_root, residual = only_if(self._pays(root, now[1]), lambda carry: move(*carry), now)
        return State(position.with_effects(self.term, Effects(z, root))._replace(residual_root=residual_root), residual)

    def _pays(self, genetic: Float[Array, "p p"], residual: Float[Array, "trait trait"]) -> Bool[Array, ""]:
        return (
            (pick(residual, self.traits) ** 2).sum(axis=1) < (pick(genetic, self.components) ** 2).sum(axis=1)
        ).any()
