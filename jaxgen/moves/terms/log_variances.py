"""Steps of random effects on log variances. Their likelihood is not Gaussian, so each takes a Metropolis decision."""

from __future__ import annotations

from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxgen.distributions.noise import Noise
from jaxgen.linalg import blocks
from jaxgen.linalg.arrays import Data, add_at, take
from jaxgen.model.covariances.priors import log_root_density
from jaxgen.model.terms import Effects, RandomTerm
from jaxgen.model.working_likelihood import LogVarianceLikelihood, WorkingLikelihood
from jaxgen.moves.metropolis import Proposal
from jaxgen.moves.move import with_standard_prior
from jaxgen.moves.terms.covariances import about_root, root_entries
from jaxgen.moves.terms.steps import Step
from jaxgen.moves.tiles.log_variances import Tile
from jaxgen.moves.tiles.tiling import Tiling, by_kind


class MetropolisIndependent(Step[LogVarianceLikelihood]):
    """All levels of an independent term at once."""

    def __call__(
        self, noise: Noise, term: RandomTerm, effects: Effects, working_likelihood: LogVarianceLikelihood
    ) -> Effects:
        (loading,), z, proposal = term.loadings(effects.root), effects.standardised, Proposal.choose(noise)
        here = with_standard_prior(working_likelihood.gaussian.about(loading), z)
        step = proposal.step(noise.normal(z.shape), here)
        change = blocks.times(loading, step)
        there = with_standard_prior(working_likelihood.after(change).gaussian.about(loading), z + step)
        log_ratio = (
            working_likelihood.gain(change)
            - (step * (z + step / 2)).sum(axis=0)
            + proposal.log_ratio(step, here, there)
        )
        return Effects(jnp.where(noise.log_uniform(log_ratio.shape) < log_ratio, z + step, z), effects.root)


class MetropolisByTile(Step[LogVarianceLikelihood]):
    """Related levels, tile by tile."""

    kinds: Float[Data, "kind link"]
    tiles: Tile

    @classmethod
    def plan(cls, term: RandomTerm) -> Self:
        tiling = Tiling.of_all_levels(term)
        return cls(tiling.kinds, Tile.stack(tiling))

    def __call__(
        self, noise: Noise, term: RandomTerm, effects: Effects, working_likelihood: LogVarianceLikelihood
    ) -> Effects:
        loadings, proposal = by_kind(self.kinds, term.loadings(effects.root)), Proposal.choose(noise)

        def walk_tile(
            carry: tuple[Array, Array], inputs: tuple[Tile, Array, Array]
        ) -> tuple[tuple[Array, Array], None]:
            (z, changed), (tile, normal, log_uniform) = carry, inputs
            edges = LogVarianceLikelihood(*(take(part, tile.cell) for part in working_likelihood)).after(
                take(changed, tile.cell)
            )
            prior = tile.prior(z)
            here = prior + tile.records(edges.gaussian, loadings)
            step = proposal.step(normal, here)
            change = tile.changes(step, loadings)
            there = WorkingLikelihood(
                here.weights, (prior.after(step) + tile.records(edges.after(change).gaussian, loadings)).score
            )
            log_ratio = tile.total(edges.gain(change), len(loadings)) + prior.gain(step)
            step = jnp.where(log_uniform < log_ratio + proposal.log_ratio(step, here, there), step, 0)
            return (add_at(z, tile.level, step), add_at(changed, tile.cell, tile.changes(step, loadings))), None

        (tiles, slots), z = self.tiles.level.shape, effects.standardised
        inputs = self.tiles, noise.normal((tiles, len(z), slots)), noise.log_uniform((tiles, slots))
        return Effects(
            jax.lax.scan(walk_tile, (z, jnp.zeros_like(working_likelihood.records)), inputs)[0][0], effects.root
        )


class RescaleLogVariances(Step[LogVarianceLikelihood]):
    """Draw these effects' rows of L given z, so that they change with it."""

    def __call__(
        self, noise: Noise, term: RandomTerm, effects: Effects, working_likelihood: LogVarianceLikelihood
    ) -> Effects:
        assert term.prior is not None
        (z, root), proposal = effects, Proposal.choose(noise)
        here = about_root(term, z, working_likelihood.gaussian)
        step = proposal.step(noise.normal(here.score.shape), here)
        growth = jnp.zeros_like(root).at[root_entries(term)].set(step)
        change = term.cell_values(Effects(z, growth))
        there = WorkingLikelihood(here.weights, about_root(term, z, working_likelihood.after(change).gaussian).score)

        gain = working_likelihood.gain(change)[None]
        log_ratio = blocks.inner(gain, jnp.ones_like(gain))[0, 0] + proposal.log_ratio(step, here, there)
        log_ratio += log_root_density(term.prior, root + growth) - log_root_density(term.prior, root)
        return Effects(z, jnp.where(noise.log_uniform() < log_ratio, root + growth, root))
