"""The step of the multipliers of a trait's residual variance: a scaling factor's δ, or 1/w for each record's weight."""

from __future__ import annotations

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxgen.distributions.multipliers import MultiplierPrior, scaling_prior
from jaxgen.distributions.noise import Noise
from jaxgen.families.family import Family
from jaxgen.families.state import TraitState
from jaxgen.linalg.arrays import Data, sum_by
from jaxgen.model.joint import Design
from jaxgen.model.position import Position
from jaxgen.moves.traits.steps import DistinctRows, TraitStep
from jaxgen.runtime.transfer import Leading

_STEP_SDS = 2.2  # the SD of a step, in approximate posterior SDs


class RandomWalkMetropolis(TraitStep):
    """A random-walk step (Metropolis et al. 1953) for the log of every multiplier at once, each with its decision:

        p(log δₖ | all else) ∝ p(log δₖ) ∏ p(yᵢ | δₖ),    over the records i of level k

    The levels are those of the scaling factor whose index is `scaling`. If that is None, each record is a level, and
    its multiplier is one over its weight.
    """

    scaling: int | None = eqx.field(static=True)
    information: Float[Data, " level"]  # roughly what a level's records hold about its log variance

    def __call__(self, noise: Noise, distinct: DistinctRows, position: Position, design: Design) -> Position:
        trait = distinct.trait
        unknowns = position.traits[trait]
        likelihood = distinct.likelihood(position, design)
        prior, old_logs, level_of_row = self._multipliers(likelihood.family, unknowns)
        proposal = old_logs + _STEP_SDS * noise.normal(old_logs.shape) / jnp.sqrt(self.information + prior.spread**-2)
        gain = likelihood.log_likelihood(self._with_logs(unknowns, proposal)) - likelihood.log_likelihood(unknowns)
        gain_by_level = sum_by(level_of_row, distinct.counts * gain, len(old_logs))
        log_ratio = gain_by_level + prior.log_density(proposal) - prior.log_density(old_logs)
        new_logs = jnp.where(noise.log_uniform(old_logs.shape) < log_ratio, proposal, old_logs)
        moved = position.with_trait_state(trait, self._with_logs(unknowns, new_logs))
        if self.scaling is None or not likelihood.family.is_liability:
            return moved

        # The scalings' mean sets the scale of the locations' priors, so these decide on all the steps together.
        log_prior_before = design.log_location_prior(position, trait)
        log_prior_after = design.log_location_prior(moved, trait)
        new_logs = jnp.where(noise.log_uniform() < log_prior_after - log_prior_before, new_logs, old_logs)
        return position.with_trait_state(trait, self._with_logs(unknowns, new_logs))

    def _multipliers(self, family: Family, unknowns: TraitState) -> tuple[MultiplierPrior, Array, Data]:
        """The prior of the multipliers' logs, those logs, and the level of each row."""
        if self.scaling is None:
            assert family.tails is not None and unknowns.inflation is not None
            return family.tails.mixing(unknowns.nu), unknowns.inflation, Leading(len(unknowns.inflation))
        prior = scaling_prior(unknowns.parameters.log_excess[self.scaling])
        return prior, unknowns.scalings[self.scaling], family.scalings[self.scaling]

    def _with_logs(self, unknowns: TraitState, logs: Array) -> TraitState:
        if self.scaling is None:
            return unknowns._replace(inflation=logs)
        scalings = list(unknowns.scalings)
        scalings[self.scaling] = logs
        return unknowns._replace(scalings=tuple(scalings))
