"""Gaussian residuals of several traits, with weights and any pattern of missing traits."""

from __future__ import annotations

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxgen.model import blocks
from jaxgen.model.arrays import Data, sum_by, take
from jaxgen.model.evidence import Evidence
from jaxgen.model.priors import Prior

_PARTIAL_SUMS = 256  # a long float32 sum is taken in this many parts, so that it keeps its digits


class Residuals(eqx.Module):
    """Row j's residuals, times `scale[:, j]`, are N(0, R). The scale is the weight's root, and 0 where missing.

    Rows with the same traits share a pattern. Without a prior, R is known. `pairs` lists the traits that are ever
    recorded together; the other covariances are 0. Only the traits in `free` have variances to estimate: an ordinal
    one's is 1.
    """

    scale: Float[Data, "trait row"]
    pattern: Int[Data, " row"]
    observed: Bool[Data, "trait pattern"]
    counts: Float[Data, " pattern"]
    prior: Prior | None
    pairs: tuple[tuple[int, int], ...] = eqx.field(static=True)
    free: tuple[int, ...] = eqx.field(static=True)
    complete: bool = eqx.field(static=True)

    def _observed_roots(self, root: Float[Array, "trait trait"]) -> Float[Array, "trait trait pattern"]:
        """The root of each pattern's part of R, filled up with the identity."""
        if self.complete:
            return root[..., None]
        covariance = blocks.square(root)[..., None]
        return blocks.cholesky(
            jnp.where(self.observed[:, None] & self.observed, covariance, blocks.identity(covariance))
        )

    def precisions(self, root: Float[Array, "trait trait"]) -> Float[Array, "trait trait pattern"]:
        """The inverse of each pattern's part of R. Entries of its missing traits are meaningless."""
        return blocks.square(blocks.transposed(blocks.inverse_root(self._observed_roots(root))))

    def row_precisions(self, root: Float[Array, "trait trait"]) -> Float[Array, "trait trait row"]:
        by_pattern = jax.lax.optimization_barrier(self.precisions(root))
        return by_pattern if self.complete else take(by_pattern, self.pattern)

    def evidence(self, root: Float[Array, "trait trait"], residual: Float[Array, "trait row"]) -> Evidence:
        precision = self.row_precisions(root) * self.scale[:, None] * self.scale
        return Evidence(precision, blocks.times(precision, residual))

    def scatter(self, residual: Float[Array, "trait row"]) -> Float[Array, "trait trait pattern"]:
        """Sums of squares and products: all that the residuals say about R."""
        scaled = residual * self.scale
        if self.complete:
            return blocks.inner(scaled, scaled)[..., None]
        first = take(jnp.arange(len(self.counts), dtype=jnp.int32) * _PARTIAL_SUMS, self.pattern)
        part = first + jnp.arange(len(first), dtype=jnp.int32) % _PARTIAL_SUMS
        sums = sum_by(part, scaled[:, None] * scaled, len(self.counts) * _PARTIAL_SUMS)
        return sums.reshape(*sums.shape[:2], -1, _PARTIAL_SUMS).sum(axis=-1)

    def log_likelihood(self, root: Float[Array, "trait trait"], scatter: Float[Array, "trait trait pattern"]) -> Array:
        determinants = (self.counts * blocks.log_determinant(self._observed_roots(root))).sum()
        return -0.5 * (determinants + (self.precisions(root) * scatter).sum())
