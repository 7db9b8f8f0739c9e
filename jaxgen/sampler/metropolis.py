"""Steps for conditionals that are not Gaussian."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxgen.model import blocks
from jaxgen.model.evidence import Evidence
from jaxgen.sampler.move import RELAXATION
from jaxgen.sampler.noise import Noise

_CAUTIOUS = 0.9  # the normal score beyond which a proposal is: about one in five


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

    def step(self, normal: Float[Array, "n *batch"], here: Evidence) -> Float[Array, "n *batch"]:
        root = blocks.cholesky(here.precision)
        return blocks.solve_upper(root, self.drift * blocks.solve_lower(root, here.gradient) + self.deviation * normal)

    def log_ratio(self, step: Float[Array, "n *batch"], here: Evidence, there: Evidence) -> Float[Array, " *batch"]:
        """Of the chance of stepping back to that of stepping there."""
        return self._log_density(-step, there) - self._log_density(step, here)

    def _log_density(self, step: Float[Array, "n *batch"], start: Evidence) -> Float[Array, " *batch"]:
        root = blocks.cholesky(start.precision)
        normal = blocks.times(blocks.transposed(root), step) - self.drift * blocks.solve_lower(root, start.gradient)
        return 0.5 * (blocks.log_determinant(root) - ((normal / self.deviation) ** 2).sum(axis=0))


def hamiltonian_step(
    noise: Noise,
    log_density: Callable[[Array], Array],
    axes: Float[Array, "point free"],
    step_size: Array,
    leapfrogs: int,
) -> tuple[Float[Array, " point"], Any]:
    """BlackJAX's HMC from the origin, along axes that make the density about standard normal: its end and its info."""
    import blackjax  # here, since it takes a third of a second and plain models do without

    origin = jnp.zeros_like(axes[0])
    kernel = blackjax.hmc(lambda standard: log_density((axes * standard).sum(axis=1)), step_size, origin + 1, leapfrogs)
    end, info = kernel.step(noise.key(), kernel.init(origin))
    return (axes * end.position).sum(axis=1), info
