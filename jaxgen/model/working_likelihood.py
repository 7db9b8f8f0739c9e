"""The records' log likelihood as a function of a change in the effects, which is all that their moves need of it."""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxgen.linalg import blocks
from jaxgen.linalg.arrays import Data


class WorkingLikelihood(NamedTuple):
    """For each row or cell, the log likelihood g′Δ − ½ Δ′DΔ of a change Δ in its fitted values.

    D holds the working `weights`, and g is the `score`. For a row of Gaussian records with residuals e, they are R⁻¹
    and R⁻¹e. Every family hands this to the moves of the effects. D is singular where a trait is missing.
    """

    weights: Float[Array, "feature feature cell"]
    score: Float[Array, "feature cell"]

    def __add__(self, other: WorkingLikelihood) -> WorkingLikelihood:  # type: ignore[override]
        return WorkingLikelihood(self.weights + other.weights, self.score + other.score)

    def gain(self, change: Float[Array, "feature cell"]) -> Float[Array, " cell"]:
        """How much this change raises the log likelihood."""
        return (change * (self.score - 0.5 * blocks.times(self.weights, change))).sum(axis=0)

    def after(self, change: Float[Array, "feature cell"]) -> WorkingLikelihood:
        """The working likelihood of a further change, once this one has been made."""
        return WorkingLikelihood(self.weights, self.score - blocks.times(self.weights, change))

    def projected(self, loading: Float[Data, "feature component *cell"]) -> WorkingLikelihood:
        """The working likelihood of x, where the fitted values change by Bx for B = `loading`: B′DB and B′g."""
        transposed = blocks.transposed(loading)
        weights = blocks.product(transposed, blocks.product(self.weights, loading))
        return WorkingLikelihood(weights, blocks.times(transposed, self.score))

    def integrating(
        self, loading: Float[Data, "feature component *cell"], effects: Float[Array, "component cell"]
    ) -> WorkingLikelihood:
        """The working likelihood once N(0, I) effects that belong to single cells are integrated out.

        They are now at `effects`, and add `loading` times themselves to the fitted values, whose variance thereby
        gains V = loading loading′. The result is (I + DV)⁻¹ times D, and times the score at effects of 0.

        With D = CC′ and I + C′VC = MM′, that is (I + DV)⁻¹D = W′W for W = M⁻¹C′. This needs no inverse of V and
        subtracts nothing, so it holds for any V in float32.
        """
        score = self.after(-blocks.times(loading, effects)).score
        if len(score) == 1:
            shrinkage = 1 / (1 + self.weights[0, 0] * blocks.square(loading)[0, 0])
            return WorkingLikelihood(shrinkage * self.weights, shrinkage * score)
        weights_root = blocks.cholesky(self.weights)  # C
        variance_ratio = blocks.square(blocks.product(blocks.transposed(weights_root), loading))  # C′VC
        total_root = blocks.cholesky(variance_ratio + blocks.identity(variance_ratio))  # M
        whitening = blocks.solve_lower(total_root, blocks.transposed(weights_root))  # W
        whitened_score = blocks.solve_lower(total_root, blocks.solve_lower(weights_root, score))
        new_root = blocks.transposed(whitening)
        return WorkingLikelihood(blocks.square(new_root), blocks.times(new_root, whitened_score))


class LogVarianceLikelihood(NamedTuple):
    """For each row or cell, the log likelihood of a change Δ in the log residual variances of some traits.

    The change acts as if it multiplied each residual e by 1 + t = exp(−Δ/2). So the log likelihood is

        −½ records′Δ − product_sums′t − ½ t′ products t

    where `records` counts each trait's records, `products` holds eᵢ (R⁻¹)ᵢⱼ eⱼ, and `product_sums` holds their sums
    over all the model's traits j. `information` is Fisher's, which is the same at any Δ.
    """

    records: Float[Array, "feature cell"]
    information: Float[Array, "feature cell"]
    product_sums: Float[Array, "feature cell"]
    products: Float[Array, "feature feature cell"]

    def gain(self, change: Float[Array, "feature cell"]) -> Float[Array, " cell"]:
        """How much this change raises the log likelihood."""
        t = jnp.expm1(-0.5 * change)
        from_determinant = 0.5 * self.records * change
        from_squares = t * (self.product_sums + 0.5 * blocks.times(self.products, t))
        return -(from_determinant + from_squares).sum(axis=0)

    def after(self, change: Float[Array, "feature cell"]) -> LogVarianceLikelihood:
        """The likelihood of a further change, once this one has been made."""
        factor = jnp.exp(-0.5 * change)
        product_sums = factor * (self.product_sums + blocks.times(self.products, factor - 1))
        return self._replace(product_sums=product_sums, products=self.products * factor[:, None] * factor)

    @property
    def gaussian(self) -> WorkingLikelihood:
        """The normal approximation that makes proposals, from the score and each trait's Fisher information."""
        weights = blocks.identity(self.products) * self.information
        return WorkingLikelihood(weights, 0.5 * (self.product_sums - self.records))
