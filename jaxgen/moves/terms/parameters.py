"""The move of the parameters on which a term's relationship matrix depends."""

from __future__ import annotations

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Float

from jaxgen.distributions.noise import Noise
from jaxgen.linalg.arrays import Data
from jaxgen.model.joint import Design
from jaxgen.moves.move import Move, State
from jaxgen.parameters.values import ParameterValues

_ROUNDS = 8
_STEP = 2.4  # posterior SDs, the best length for a random walk in one dimension (Gelman, Roberts and Gilks 1996)


class DrawTermParameters(Move):
    """Random-walk Metropolis (Metropolis et al. 1953) on θ, given the standardised effects z of p components:

        p(θ | z) ∝ p(θ) |A(θ)|^(−p/2) exp(−½ tr z′A(θ)⁻¹z)

    `free` spans the directions that known parameters leave. Each effect is taken to give a unit of information, and
    the length of each step varies widely about what that suggests, so the move needs no tuning.
    """

    term: int = eqx.field(static=True)
    free: Float[Data, "entry direction"]

    def apply(self, noise: Noise, state: State, design: Design) -> State:
        term = design.random[self.term]
        assert term.parameters is not None
        density = term.parameters
        z = state.position.random[self.term].standardised
        typical_length = _STEP / (z.size * self.free.shape[1]) ** 0.5

        def take_step(noise: Noise, values: ParameterValues) -> ParameterValues:
            _, as_values = ravel_pytree(values)
            direction = (self.free * noise.normal(self.free.shape[1:])).sum(axis=1)
            step = typical_length * jnp.exp(noise.normal(())) * direction
            proposal, log_jacobian = density.moved(values, as_values(step))
            _, log_jacobian_before = density.moved(values, as_values(0 * step))
            log_ratio = term.log_density_of_levels(z, proposal) - term.log_density_of_levels(z, values)
            is_accepted = noise.log_uniform() < log_ratio + log_jacobian - log_jacobian_before
            return jax.tree.map(lambda new, old: jnp.where(is_accepted, new, old), proposal, values)

        values = noise.repeat(_ROUNDS, take_step, state.position.term_parameters[self.term])
        term_parameters = state.position.term_parameters | {self.term: values}
        return state._replace(position=state.position._replace(term_parameters=term_parameters))
