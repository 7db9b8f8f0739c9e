"""One transition of Hamiltonian Monte Carlo, for any density of a few coordinates."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxgen.distributions.noise import Noise


class Decision(NamedTuple):
    """Whether Metropolis's rule accepted a proposal, and the probability with which it would."""

    is_accepted: Bool[Array, ""]
    acceptance_rate: Float[Array, ""]


def hamiltonian_step(
    noise: Noise,
    log_density: Callable[[Array], Array],
    axes: Float[Array, "point free"],
    step_size: Array,
    leapfrog_steps: int,
) -> tuple[Float[Array, " point"], Decision]:
    """HMC (Neal 2011) from the origin, along axes that make the density about standard normal.

    The result is the end of the path, whether or not it is accepted, and the decision on it. BlackJAX integrates the
    path. The random numbers are ours, since `jax.random` would add many kernels (see `distributions/noise.py`).
    """
    from blackjax.mcmc import integrators  # here, since it takes a third of a second and plain models do without

    def log_density_on_axes(standardised: Array) -> Array:
        return log_density((axes * standardised).sum(axis=1))

    def kinetic_energy(momentum: Array, position: Array | None = None) -> Array:
        return 0.5 * (momentum**2).sum()

    leapfrog = integrators.velocity_verlet(log_density_on_axes, kinetic_energy)
    origin = jnp.zeros_like(axes[0])
    momentum = noise.normal(axes[0].shape)
    start = integrators.new_integrator_state(log_density_on_axes, origin, momentum)
    end = jax.lax.fori_loop(0, leapfrog_steps, lambda _, state: leapfrog(state, step_size), start)

    log_ratio = end.logdensity - start.logdensity - kinetic_energy(end.momentum) + kinetic_energy(start.momentum)
    log_ratio = jnp.where(jnp.isnan(log_ratio), -jnp.inf, log_ratio)
    decision = Decision(noise.log_uniform() < log_ratio, jnp.exp(jnp.minimum(log_ratio, 0)))
    return (axes * end.position).sum(axis=1), decision
