"""The moves of a trait whose latent values are held as deviates. `families/deviates.py` says what those are."""

from __future__ import annotations

import math

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxgen.distributions.noise import Noise
from jaxgen.model.joint import Design
from jaxgen.model.position import Errors, Position
from jaxgen.moves.move import Move, State
from jaxgen.moves.traits.latent import DrawTrait, draw_components, draw_latent_values, with_augmented_data

_DEVIATE_RELAXATION = -0.95


class DrawTraitGivenDeviates(DrawTrait):
    """Draws a trait's latent values afresh, and then takes its `steps` with their deviates d held:

        p(θ | d, y) ∝ p(y, l(θ, d) | θ) |∂l/∂d| p(θ)

    Whether a count is an extra zero is still integrated out of the steps, and drawn after them.
    """

    def apply(self, noise: Noise, state: State, design: Design) -> State:
        trait = self.distinct.trait
        position = state.position
        likelihood = design.conditional_likelihood(trait, state.errors)
        deviates = likelihood.deviates(draw_latent_values(noise, likelihood, position.traits[trait]))

        held = design.given_deviates(trait, deviates)
        for step in self.steps:
            position = step(noise, self.distinct, position, held)
        return _at_deviates(noise, trait, deviates, position, design.errors(position), design)


class RelaxDeviates(Move):
    """Overrelaxes each record's deviate d under N(0, 1), and lets its likelihood decide by Metropolis's rule:

        d* = α d + √(1 − α²) ε        accepted with probability p(y | θ, d*) / p(y | θ, d)

    That likelihood hardly depends on d, so nearly all are accepted. A fresh draw would cost several times as much, and
    would halt the drift that overrelaxation gives the effects (Neal 1998).
    """

    trait: int = eqx.field(static=True)

    def apply(self, noise: Noise, state: State, design: Design) -> State:
        unknowns = state.position.traits[self.trait]
        likelihood = design.conditional_likelihood(self.trait, state.errors)
        deviates = likelihood.deviates(unknowns)
        normals = noise.normal(deviates.shape)
        proposals = _DEVIATE_RELAXATION * deviates + math.sqrt(1 - _DEVIATE_RELAXATION**2) * normals

        here, there = (likelihood.given(each).log_likelihood(unknowns) for each in (deviates, proposals))
        is_accepted = jnp.log(noise.uniform(len(deviates))) < there - here
        deviates = jnp.where(is_accepted, proposals, deviates)
        return _at_deviates(noise, self.trait, deviates, state.position, state.errors, design)


def _at_deviates(
    noise: Noise, trait: int, deviates: Float[Array, " row"], position: Position, errors: Errors, design: Design
) -> State:
    """The state once any extra zeros have been drawn given the deviates, and the latent values have followed."""
    likelihood = design.conditional_likelihood(trait, errors).given(deviates)
    unknowns = draw_components(noise, likelihood, position.traits[trait])
    unknowns = draw_latent_values(noise, likelihood, unknowns, deviates)
    return with_augmented_data(noise, trait, likelihood, unknowns, State(position, errors.residual))
