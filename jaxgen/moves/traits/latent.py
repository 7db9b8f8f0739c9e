"""The move of a trait that is not plain Gaussian.

Its steps see the records with their latent values and components integrated out, and their weights too where that is
exact. So are the phantom records of pooled classes. All are then drawn afresh, before anything reads them.
"""

from __future__ import annotations

import abc
from functools import reduce
from itertools import accumulate

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxgen.distributions import normal
from jaxgen.distributions.multipliers import MultiplierPrior, scaling_prior
from jaxgen.distributions.noise import Noise
from jaxgen.families.likelihood import ConditionalLikelihood
from jaxgen.families.modifiers.mixture import chosen, log_add
from jaxgen.families.state import PseudoRecords, TraitState
from jaxgen.linalg.arrays import Data, sum_by
from jaxgen.model.joint import Design
from jaxgen.model.position import Position
from jaxgen.moves.move import Move, State
from jaxgen.runtime.transfer import Leading
from jaxgen.spec.trait import MEMBERSHIP


class DistinctRows(eqx.Module):
    """A trait's rows, with identical ones taken once and counted."""

    trait: int = eqx.field(static=True)
    rows: Int[Data, " distinct"]
    counts: Float[Data, " distinct"]

    def given(self, position: Position, design: Design) -> ConditionalLikelihood:
        return design.conditional_likelihood(self.trait, design.errors(position)).on(self.rows)


class TraitStep(eqx.Module):
    @abc.abstractmethod
    def __call__(self, noise: Noise, distinct: DistinctRows, position: Position, design: Design) -> Position: ...


class RandomWalkMetropolis(TraitStep):
    """A Metropolis step for each level of a scaling factor, or without one for each record's weight, all at once."""

    scaling: int | None = eqx.field(static=True)
    information: Float[Data, " level"]  # roughly what its records hold about a level's log variance

    def __call__(self, noise: Noise, distinct: DistinctRows, position: Position, design: Design) -> Position:
        given, own = distinct.given(position, design), position.traits[distinct.trait]
        prior, values, cell = self._levels(given, own)
        proposal = values + 2.2 * noise.normal(values.shape) / jnp.sqrt(self.information + prior.spread**-2)
        gain = distinct.counts * (given.log_likelihood(self._holding(own, proposal)) - given.log_likelihood(own))
        log_ratio = sum_by(cell, gain, len(values)) + prior.log_density(proposal) - prior.log_density(values)
        values = jnp.where(noise.log_uniform(values.shape) < log_ratio, proposal, values)
        moved = position.with_trait_state(distinct.trait, self._holding(own, values))
        if self.scaling is None or not given.family.is_liability:
            return moved

        # The scalings' mean sets the scale of the locations' priors, so these decide on all the steps together.
        before, after = (design.log_location_prior(state, distinct.trait) for state in (position, moved))
        values = jnp.where(noise.log_uniform() < after - before, values, own.scalings[self.scaling])
        return position.with_trait_state(distinct.trait, self._holding(own, values))

    def _levels(self, given: ConditionalLikelihood, own: TraitState) -> tuple[MultiplierPrior, Array, Data]:
        if (at := self.scaling) is not None:
            return scaling_prior(own.parameters.log_excess[at]), own.scalings[at], given.family.scalings[at]
        assert given.family.tails is not None and own.inflation is not None
        return given.family.tails.mixing(own.nu), own.inflation, Leading(len(own.inflation))

    def _holding(self, own: TraitState, values: Array) -> TraitState:
        if (at := self.scaling) is None:
            return own._replace(inflation=values)
        return own._replace(scalings=(*own.scalings[:at], values, *own.scalings[at + 1 :]))


class DrawTrait(Move):
    distinct: DistinctRows
    steps: tuple[TraitStep, ...]

    def apply(self, noise: Noise, state: State, design: Design) -> State:
        position, trait = state.position, self.distinct.trait
        for step in self.steps:
            position = step(noise, self.distinct, position, design)
        errors = design.errors(position)
        given = design.conditional_likelihood(trait, errors)
        own = _with_components(noise, given, position.traits[trait])
        own = _redrawn(noise, given.in_component(own), own)
        own = own._replace(pseudo_records=_pseudo_records(noise, given))
        residual = errors.residual if own.latent is None else errors.residual.at[trait].set(own.latent - given.fitted)
        return State(position.with_trait_state(trait, own), residual)


def _with_components(noise: Noise, given: ConditionalLikelihood, own: TraitState) -> TraitState:
    """A mixture's components, and then the liabilities that chose them if any effects need those."""
    if (mixture := given.family.mixture) is None:
        return own
    log_joint, rows = given.log_joint(own), len(given.fitted)
    total, uniform = reduce(log_add, log_joint), noise.uniform(rows)
    above = accumulate(jnp.exp(own - total) for own in reversed(log_joint[1:]))
    own = own._replace(component=sum((uniform < share for share in above), jnp.zeros_like(uniform)))
    if MEMBERSHIP not in given.other_predictors:
        return own
    edges, mean = mixture.edges(own.parameters), mixture.mean_liability(own.parameters, given.other_predictors)
    lower, upper = (chosen(own.component, ends) - mean for ends in (edges[:-1], edges[1:]))
    return own._replace(liability=mean + normal.truncated(noise.uniform(rows), lower, upper))


def _pseudo_records(noise: Noise, given: ConditionalLikelihood) -> PseudoRecords | None:
    """Those of all the trait's pooled factors, summed."""
    total = None
    for classes in given.family.pooled:
        chisquare = noise.chisquare(classes.freedom)
        pseudo_records = classes.pseudo_records(
            given.fitted, chisquare, noise.normal(()), noise.normal(given.fitted.shape)
        )
        total = pseudo_records if total is None else jax.tree.map(jnp.add, total, pseudo_records)
    return total


def _redrawn(noise: Noise, given: ConditionalLikelihood, own: TraitState) -> TraitState:
    """Latent values given the records, and then weights given them."""
    family, rows, response = given.family, len(given.fitted), given.family.transformed(own.parameters, given.response)
    tails = family.tails if family.alone else None
    mean, inverse_scale = given.moments(own, None if tails else own.inflation)
    if seen := family.observed(own.parameters):
        latent = seen.draw(noise.uniform, mean, inverse_scale, tails.distribution(own.nu) if tails else None)
        own = own._replace(latent=latent if seen.exact is None else jnp.where(seen.exact, response, latent))
    if tails:
        error = ((response if own.latent is None else own.latent) - mean) * inverse_scale
        own = own._replace(inflation=tails.draw_given(own.nu, error, noise.uniform(rows)))
    return own
