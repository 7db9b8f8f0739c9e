"""Steps for conditionals that are not Gaussian."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxgen.distributions.noise import Noise, log_excess_over_normal
from jaxgen.linalg import blocks
from jaxgen.model.working_likelihood import WorkingLikelihood
from jaxgen.moves.move import RELAXATION

_CAUTIOUS = 0.9  # the normal score beyond which a proposal is: about one in five
_TYPICAL = 3.5  # standard deviations
_LEAST_SHAPE = 2  # below which a gamma's cube root is too far from normal


class Proposal(NamedTuple):
    """A step that a Gaussian approximation suggests: `drift` times the way to its mean, and noise of `deviation` SDs.

    Most overrelax. Some are plain Langevin steps, which are accepted even far out, where the approximation fails.
    """

    drift: Float[Array, ""]
    deviation: Float[Array, ""]

    @classmethod
    def choose(cls, noise: Noise) -> Proposal:
        score = noise.normal(())
        bold, cautious = jnp.array([[1 - RELAXATION, math.sqrt(1 - RELAXATION**2)], [0.5, 1]], score.dtype)
        return cls(*jnp.where(score > _CAUTIOUS, cautious, bold))

    def step(self, normal: Float[Array, "n *batch"], here: WorkingLikelihood) -> Float[Array, "n *batch"]:
        root = blocks.cholesky(here.weights)
        return blocks.solve_upper(root, self.drift * blocks.solve_lower(root, here.score) + self.deviation * normal)

    def log_ratio(
        self, step: Float[Array, "n *batch"], here: WorkingLikelihood, there: WorkingLikelihood
    ) -> Float[Array, " *batch"]:
        """Of the chance of stepping back to that of stepping there."""
        return self._log_density(-step, there) - self._log_density(step, here)

    def _log_density(self, step: Float[Array, "n *batch"], start: WorkingLikelihood) -> Float[Array, " *batch"]:
        root = blocks.cholesky(start.weights)
        normal = blocks.times(blocks.transposed(root), step) - self.drift * blocks.solve_lower(root, start.score)
        return 0.5 * (blocks.log_determinant(root) - ((normal / self.deviation) ** 2).sum(axis=0))


def normal_step(noise: Noise, value: Array, relaxation: float) -> Array:
    """Overrelax standard normals. From far out they would swing for long, so there a fresh draw is taken instead.

    The step is reversible, as is `chisquare_step`, so that it can serve as a proposal.
    """
    fresh = noise.normal(value.shape)
    relaxed = relaxation * value + math.sqrt(1 - relaxation**2) * noise.normal(value.shape)
    relaxed = jnp.where(jnp.abs(relaxed) < _TYPICAL, relaxed, value)
    return jnp.where(jnp.maximum(jnp.abs(value), jnp.abs(fresh)) < _TYPICAL, relaxed, fresh)


def chisquare_step(noise: Noise, value: Array, fresh: Array, df: Array, relaxation: float) -> Array:
    """Overrelax chi-squares, given an independent draw of each.

    The cube root is nearly normal (Wilson and Hilferty 1931), so it takes Adler's step, and Metropolis decides. That
    fails far out, where a chain may start. So first the fresh draw is taken if it or the value lies there.
    """
    shape = jnp.maximum(df / 2 - 1 / 3, _LEAST_SHAPE)
    sd = jax.lax.rsqrt(9 * shape)

    def offset(chisquare: Array) -> Array:
        return jnp.expm1(jnp.log(chisquare / (2 * shape)) / 3)

    def is_typical(offset: Array) -> Array:
        return (jnp.abs(offset) < _TYPICAL * sd) & (shape > _LEAST_SHAPE)

    value = jnp.where(is_typical(offset(value)) & is_typical(offset(fresh)), value, fresh)
    before = offset(value)
    after = relaxation * before + math.sqrt(1 - relaxation**2) * sd * noise.normal(df.shape)
    log_ratio = log_excess_over_normal(after, shape) - log_excess_over_normal(before, shape)
    is_accepted = is_typical(before) & is_typical(after) & (noise.log_uniform(df.shape) < log_ratio)
    return jnp.where(is_accepted, 2 * shape * (1 + after) ** 3, value)


class Decision(NamedTuple):
    is_accepted: Bool[Array, ""]
    acceptance_rate: Float[Array, ""]


def hamiltonian_step(
    noise: Noise,
    log_density: Callable[[Array], Array],
    axes: Float[Array, "point free"],
    step_size: Array,
    leapfrogs: int,
) -> tuple[Float[Array, " point"], Decision]:
    """HMC (Neal 2011) from the origin, along axes that make the density about standard normal.

    BlackJAX integrates the path, whose end this returns whether or not it is accepted. The random numbers are ours,
    since `jax.random` would add many kernels.
    """
    from blackjax.mcmc import integrators  # here, since it takes a third of a second and plain models do without

    def at_standard(standard: Array) -> Array:
        return log_density((axes * standard).sum(axis=1))

    def kinetic_energy(momentum: Array, position: Array | None = None) -> Array:
        return 0.5 * (momentum**2).sum()

    leapfrog = integrators.velocity_verlet(at_standard, kinetic_energy)
    start = integrators.new_integrator_state(at_standard, jnp.zeros_like(axes[0]), noise.normal(axes[0].shape))
    end = jax.lax.fori_loop(0, leapfrogs, lambda _, state: leapfrog(state, step_size), start)
    log_ratio = end.logdensity - start.logdensity - kinetic_energy(end.momentum) + kinetic_energy(start.momentum)
    log_ratio = jnp.where(jnp.isnan(log_ratio), -jnp.inf, log_ratio)
    decision = Decision(noise.log_uniform() < log_ratio, jnp.exp(jnp.minimum(log_ratio, 0)))
    return (axes * end.position).sum(axis=1), decision
