"""Metropolis-Hastings proposals from a Gaussian approximation to a full conditional."""

from __future__ import annotations

import math
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxgen.distributions.noise import Noise
from jaxgen.linalg import blocks
from jaxgen.model.working_likelihood import WorkingLikelihood
from jaxgen.moves.overrelaxation import RELAXATION

# The drift and deviation of the two kinds of proposal.
_OVERRELAXED = [1 - RELAXATION, math.sqrt(1 - RELAXATION**2)]
_LANGEVIN = [0.5, 1]
_LANGEVIN_ABOVE = 0.9  # a standard normal draw exceeds this about one time in five


class Proposal(NamedTuple):
    """A step from N(drift × C⁻¹g, deviation² × C⁻¹), where the approximation has precision C and gradient g.

    Most proposals overrelax (Adler 1981). Some are plain Langevin steps (Roberts and Tweedie 1996), which are accepted
    even far out, where the approximation fails.
    """

    drift: Float[Array, ""]
    deviation: Float[Array, ""]

    @classmethod
    def choose(cls, noise: Noise) -> Proposal:
        normal = noise.normal(())
        overrelaxed, langevin = jnp.array([_OVERRELAXED, _LANGEVIN], normal.dtype)
        return cls(*jnp.where(normal > _LANGEVIN_ABOVE, langevin, overrelaxed))

    def step(self, normal: Float[Array, "n *batch"], here: WorkingLikelihood) -> Float[Array, "n *batch"]:
        root = blocks.cholesky(here.weights)
        return blocks.solve_upper(root, self.drift * blocks.solve_lower(root, here.score) + self.deviation * normal)

    def log_ratio(
        self, step: Float[Array, "n *batch"], here: WorkingLikelihood, there: WorkingLikelihood
    ) -> Float[Array, " *batch"]:
        """Hastings's log q(here | there) − log q(there | here), given the approximations at the step's two ends."""
        return self._log_density(-step, there) - self._log_density(step, here)

    def _log_density(self, step: Float[Array, "n *batch"], start: WorkingLikelihood) -> Float[Array, " *batch"]:
        root = blocks.cholesky(start.weights)
        normal = blocks.times(blocks.transposed(root), step) - self.drift * blocks.solve_lower(root, start.score)
        return 0.5 * (blocks.log_determinant(root) - ((normal / self.deviation) ** 2).sum(axis=0))
