"""Gaussian residuals of several traits, with weights and any pattern of missing traits."""

from __future__ import annotations

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxgen.linalg import blocks
from jaxgen.linalg.arrays import Data, sum_by, take
from jaxgen.model.covariances import forms
from jaxgen.model.covariances.priors import CovariancePrior
from jaxgen.model.working_likelihood import WorkingLikelihood
from jaxgen.runtime.hardware import unfused

# A long float32 sum is taken in parts, so that it keeps its digits.
_MOST_PARTIAL_SUMS = 256
_ROWS_PER_PARTIAL_SUM = 16


class Patterns(eqx.Module):
    """A sample of vectors from N(0, R), sorted into patterns, with `counts` vectors in each.

    A pattern says which traits are `observed`, and how many items each is the mean of. In such a mean, only the part
    that `paths` leave unexplained shrinks, by `shrinkage`. A `complete` sample has one pattern, whose matrix is R.
    """

    observed: Bool[Data, "trait pattern"]
    counts: Float[Data, " pattern"]
    shrinkage: Float[Data, "pattern trait"] | None = None
    paths: forms.Pairs = eqx.field(static=True, default=())
    complete: bool = eqx.field(static=True, default=True)

    def covariances(self, covariance: Float[Array, "trait trait"]) -> Float[Array, "trait trait pattern"]:
        """Each pattern's covariance matrix, with the identity in the rows and columns of its missing traits."""
        by_pattern = covariance[..., None]
        if self.shrinkage is not None:
            by_pattern = jnp.moveaxis(forms.shrunk(covariance, self.paths, self.shrinkage), 0, -1)
        both_observed = self.observed[:, None] & self.observed
        return jnp.where(both_observed, by_pattern, blocks.identity(by_pattern))

    def roots(self, root: Float[Array, "trait trait"]) -> Float[Array, "trait trait pattern"]:
        """The lower root of each pattern's covariance matrix, from that of R."""
        return root[..., None] if self.complete else blocks.cholesky(self.covariances(blocks.square(root)))

    def precisions(self, root: Float[Array, "trait trait"]) -> Float[Array, "trait trait pattern"]:
        """The inverse of each pattern's covariance matrix. The entries of its missing traits are meaningless."""
        return blocks.square(blocks.transposed(blocks.inverse_root(self.roots(root))))

    def log_likelihood(self, root: Float[Array, "trait trait"], scatter: Float[Array, "trait trait pattern"]) -> Array:
        """The log likelihood of R, up to a constant, given each pattern's sums of squares and products."""
        log_determinants = (self.counts * blocks.log_determinant(self.roots(root))).sum()
        return -0.5 * (log_determinants + (self.precisions(root) * scatter).sum())


class Residuals(eqx.Module):
    """The distribution of each row's residuals.

    Times `scale[:, j]`, those of row j have the covariance matrix of `pattern[j]`. A scale is the square root of the
    record's weight, and 0 where the record is missing. Without a `prior`, R is known.
    """

    scale: Float[Data, "trait row"]
    pattern: Int[Data, " row"]
    patterns: Patterns
    prior: CovariancePrior | None

    def by_row(self, by_pattern: Float[Array, "*shape pattern"]) -> Float[Array, "*shape row"]:
        """The value of each row's pattern. If the sample is complete, it is one value that broadcasts to all rows."""
        by_pattern = unfused(by_pattern)
        return by_pattern if self.patterns.complete else take(by_pattern, self.pattern)

    def row_precisions(self, root: Float[Array, "trait trait"]) -> Float[Array, "trait trait row"]:
        """The precision matrix of each row's scaled residuals."""
        return self.by_row(self.patterns.precisions(root))

    def working_likelihood(
        self, root: Float[Array, "trait trait"], residual: Float[Array, "trait row"]
    ) -> WorkingLikelihood:
        """Each row's R⁻¹ and R⁻¹e, with its weights and missing traits allowed for."""
        precision = self.row_precisions(root) * self.scale[:, None] * self.scale
        return WorkingLikelihood(precision, blocks.times(precision, residual))

    def filled_in(
        self, root: Float[Array, "trait trait"], residual: Float[Array, "trait row"], normals: Float[Array, "trait row"]
    ) -> Float[Array, "trait row"]:
        """L⁻¹e for each row's scaled residuals e, once its missing ones have been drawn given the others.

        The standard `normals` give residuals of all traits, which are then corrected by their regression on what the
        recorded ones lack (Hoffman and Ribak 1991).
        """
        is_recorded = self.scale > 0
        lacking = residual * self.scale - blocks.times(root, normals) * is_recorded
        return normals + blocks.times(root.T, blocks.times(self.row_precisions(root), lacking))

    def scatter(self, residual: Float[Array, "trait row"]) -> Float[Array, "trait trait pattern"]:
        """Each pattern's sums of squares and products of the scaled residuals, which are sufficient for R."""
        scaled = residual * self.scale
        if self.patterns.complete:
            return blocks.inner(scaled, scaled)[..., None]

        trait_count, row_count = residual.shape
        pattern_count = len(self.patterns.counts)
        parts = min(_MOST_PARTIAL_SUMS, 1 + row_count // (_ROWS_PER_PARTIAL_SUM * pattern_count))
        first_part = take(jnp.arange(pattern_count, dtype=jnp.int32) * parts, self.pattern)
        part_of_row = first_part + jnp.arange(row_count, dtype=jnp.int32) % parts
        partial_sums = sum_by(part_of_row, scaled[:, None] * scaled, pattern_count * parts)
        return partial_sums.reshape(trait_count, trait_count, pattern_count, parts).sum(axis=-1)
