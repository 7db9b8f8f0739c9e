"""What the records say about a term's effects, and how it passes between rows and cells."""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxgen.linalg import blocks
from jaxgen.linalg.arrays import Data


class WorkingLikelihood(NamedTuple):
    """For each row or cell, the log likelihood g′Δ − ½ Δ′DΔ of a change Δ in its fitted values.

    Every family hands this to the moves of the effects. D is singular where a trait is missing.
    """

    weights: Float[Array, "feature feature cell"]
    score: Float[Array, "feature cell"]

    def __add__(self, other: WorkingLikelihood) -> WorkingLikelihood:  # type: ignore[override]
        return WorkingLikelihood(self.weights + other.weights, self.score + other.score)

    def gain(self, change: Float[Array, "feature cell"]) -> Float[Array, " cell"]:
        return (change * (self.score - 0.5 * blocks.times(self.weights, change))).sum(axis=0)

    def after(self, change: Float[Array, "feature cell"]) -> WorkingLikelihood:
        return WorkingLikelihood(self.weights, self.score - blocks.times(self.weights, change))

    def about(self, loading: Float[Data, "feature component *cell"]) -> WorkingLikelihood:
        """The evidence about x, where the fitted values change by `loading` x."""
        back = blocks.transposed(loading)
        return WorkingLikelihood(
            blocks.product(back, blocks.product(self.weights, loading)), blocks.times(back, self.score)
        )

    def integrating(
        self, loading: Float[Data, "feature own *cell"], own: Float[Array, "own cell"]
    ) -> WorkingLikelihood:
        """What is left once each cell's own N(0, I) effects, now at `own`, are integrated out.

        This is (I + DV)⁻¹ applied to D and to the gradient at own = 0, for V = loading loading′. It goes through
        D's root, which needs no inverse of V and subtracts nothing, so that it holds for any V in float32.
        """
        gradient = self.after(-blocks.times(loading, own)).score
        if len(gradient) == 1:
            damping = 1 / (1 + self.weights[0, 0] * blocks.square(loading)[0, 0])
            return WorkingLikelihood(damping * self.weights, damping * gradient)
        root = blocks.cholesky(self.weights)
        spread = blocks.square(blocks.product(blocks.transposed(root), loading))
        damping = blocks.cholesky(spread + blocks.identity(spread))
        damped = blocks.solve_lower(damping, blocks.transposed(root))
        standardised = blocks.solve_lower(damping, blocks.solve_lower(root, gradient))
        back = blocks.transposed(damped)
        return WorkingLikelihood(blocks.square(back), blocks.times(back, standardised))


class LogVarianceLikelihood(NamedTuple):
    """For each row or cell, the log likelihood of a change Δ in the log variances of some traits.

    With t = exp(−Δ/2) − 1, it is −½ records′Δ − pull′t − ½ t′ products t. `information` is Fisher's, and is the same
    at any Δ.
    """

    records: Float[Array, "feature cell"]
    information: Float[Array, "feature cell"]
    pull: Float[Array, "feature cell"]
    products: Float[Array, "feature feature cell"]

    def gain(self, change: Float[Array, "feature cell"]) -> Float[Array, " cell"]:
        t = jnp.expm1(-0.5 * change)
        return -(0.5 * self.records * change + t * (self.pull + 0.5 * blocks.times(self.products, t))).sum(axis=0)

    def after(self, change: Float[Array, "feature cell"]) -> LogVarianceLikelihood:
        s = jnp.exp(-0.5 * change)
        pull = s * (self.pull + blocks.times(self.products, s - 1))
        return self._replace(pull=pull, products=self.products * s[:, None] * s)

    @property
    def gaussian(self) -> WorkingLikelihood:
        """The approximation that makes proposals."""
        return WorkingLikelihood(blocks.identity(self.products) * self.information, 0.5 * (self.pull - self.records))
