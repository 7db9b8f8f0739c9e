"""Gaussian residuals of several traits, with weights and any pattern of missing traits."""

from __future__ import annotations

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxgen.linalg import blocks
from jaxgen.linalg.arrays import Data, sum_by, take
from jaxgen.model.covariances import forms
from jaxgen.model.covariances.priors import Prior
from jaxgen.model.working_likelihood import WorkingLikelihood
from jaxgen.runtime.hardware import unfused

_PARTIAL_SUMS = 256  # a long float32 sum is taken in up to this many parts, so that it keeps its digits


class Patterns(eqx.Module):
    """Vectors from N(0, R), counted by which of their entries are seen and by how many items each is the mean of.

    In a mean, only the part that `paths` do not explain shrinks, by `shrinkage`. A `complete` sample has one pattern.
    """

    observed: Bool[Data, "trait pattern"]
    counts: Float[Data, " pattern"]
    shrinkage: Float[Data, "pattern trait"] | None = None
    paths: forms.Pairs = eqx.field(static=True, default=())
    complete: bool = eqx.field(static=True, default=True)

    def covariances(self, covariance: Float[Array, "trait trait"]) -> Float[Array, "trait trait pattern"]:
        """Each pattern's part of R, filled up with the identity."""
        own = covariance[..., None]
        if self.shrinkage is not None:
            own = jnp.moveaxis(forms.shrunk(covariance, self.paths, self.shrinkage), 0, -1)
        return jnp.where(self.observed[:, None] & self.observed, own, blocks.identity(own))

    def roots(self, root: Float[Array, "trait trait"]) -> Float[Array, "trait trait pattern"]:
        return root[..., None] if self.complete else blocks.cholesky(self.covariances(blocks.square(root)))

    def precisions(self, root: Float[Array, "trait trait"]) -> Float[Array, "trait trait pattern"]:
        """Entries of a pattern's missing traits are meaningless."""
        return blocks.square(blocks.transposed(blocks.inverse_root(self.roots(root))))

    def log_likelihood(self, root: Float[Array, "trait trait"], scatter: Float[Array, "trait trait pattern"]) -> Array:
        determinants = (self.counts * blocks.log_determinant(self.roots(root))).sum()
        return -0.5 * (determinants + (self.precisions(root) * scatter).sum())


class Residuals(eqx.Module):
    """Row j's residuals, times `scale[:, j]`, follow its pattern. The scale is the weight's root, and 0 where missing.

    Without a prior, R is known.
    """

    scale: Float[Data, "trait row"]
    pattern: Int[Data, " row"]
    patterns: Patterns
    prior: Prior | None

    def by_row(self, by_pattern: Float[Array, "*shape pattern"]) -> Float[Array, "*shape row"]:
        by_pattern = unfused(by_pattern)
        return by_pattern if self.patterns.complete else take(by_pattern, self.pattern)

    def row_precisions(self, root: Float[Array, "trait trait"]) -> Float[Array, "trait trait row"]:
        return self.by_row(self.patterns.precisions(root))

    def working_likelihood(
        self, root: Float[Array, "trait trait"], residual: Float[Array, "trait row"]
    ) -> WorkingLikelihood:
        precision = self.row_precisions(root) * self.scale[:, None] * self.scale
        return WorkingLikelihood(precision, blocks.times(precision, residual))

    def scatter(self, residual: Float[Array, "trait row"]) -> Float[Array, "trait trait pattern"]:
        """Sums of squares and products: all that the residuals say about R."""
        scaled, (patterns, rows) = residual * self.scale, (len(self.patterns.counts), residual.shape[1])
        if self.patterns.complete:
            return blocks.inner(scaled, scaled)[..., None]
        parts = min(_PARTIAL_SUMS, 1 + rows // (16 * patterns))
        part = (
            take(jnp.arange(patterns, dtype=jnp.int32) * parts, self.pattern)
            + jnp.arange(rows, dtype=jnp.int32) % parts
        )
        sums = sum_by(part, scaled[:, None] * scaled, patterns * parts)
        return sums.reshape(*sums.shape[:2], patterns, parts).sum(axis=-1)
