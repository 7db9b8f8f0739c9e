"""The sums of squares of a covariance matrix's effects or residuals, and the metric that they give its move."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxgen.linalg import blocks
from jaxgen.model.covariances import forms
from jaxgen.model.covariances.residuals import Patterns

_LEAST_SUM_OF_SQUARES = 1e-20  # keeps two traits that share no row from a division by 0
_LEAST_EIGENVALUE = 1e-4  # of a rough correlation matrix
_SQUARINGS = 10


class CovarianceSample(NamedTuple):
    """The sufficient statistics of a covariance matrix: sums of squares and products, by pattern of missing traits."""

    patterns: Patterns
    scatter: Float[Array, "p p pattern"]

    def rough_estimate(self) -> Float[Array, "p p"]:
        """Pairwise covariances, shrunk as far as their rows are few and as far as a positive definite matrix needs."""
        patterns = self.patterns
        eye = blocks.identity(self.scatter[..., 0])
        # Entry (i, j) of these is about trait i, in the rows that hold both i and j.
        holds_both = patterns.observed[:, None] & patterns.observed
        squares = (blocks.diagonal(self.scatter)[:, None] * holds_both).sum(axis=-1)
        rows = (patterns.counts * holds_both).sum(axis=-1)
        norms = jnp.sqrt(squares + _LEAST_SUM_OF_SQUARES)

        pairwise = self.scatter.sum(axis=-1) / (norms * norms.T) * rows / (rows + 2 * len(eye))
        correlation = jnp.where(eye, 1, pairwise)
        correlation += eye * jnp.maximum(_LEAST_EIGENVALUE - 2 * _just_below_least_eigenvalue(correlation), 0)
        sds = blocks.diagonal(norms) / jnp.sqrt(blocks.diagonal(rows))
        covariance = correlation * sds[:, None] * sds
        if patterns.shrinkage is None:
            return covariance

        # Records that are means of several items vary less than one item does, so their typical shrinkage is undone.
        squared_shrinkage = (patterns.shrinkage.T**2 * patterns.observed * patterns.counts).sum(axis=1)
        typical_shrinkage = squared_shrinkage / blocks.diagonal(rows)
        return forms.shrunk(covariance, patterns.paths, typical_shrinkage**-0.5)

    def information(
        self, covariance: Float[Array, "p p"], derivatives: Float[Array, "p p free"]
    ) -> Float[Array, "free free"]:
        """Fisher's ½ Σ n tr(R⁻¹ ∂R R⁻¹ ∂R) over the patterns, with p + 1 complete rows that stand for the prior."""

        def by_pattern(covariance: Array) -> Array:
            return jnp.concatenate([self.patterns.covariances(covariance), covariance[..., None]], axis=-1)

        matrices, derivative_by_pattern = jax.linearize(by_pattern, covariance)
        inverse_roots = blocks.inverse_root(blocks.cholesky(matrices))
        derivatives = jax.vmap(derivative_by_pattern, in_axes=-1, out_axes=-1)(derivatives)
        whitened = jnp.einsum("ijp,jkpa,lkp->ilpa", inverse_roots, derivatives, inverse_roots, precision="highest")
        counts = jnp.append(self.patterns.counts, len(covariance) + 1)
        return 0.5 * jnp.einsum("ijpa,ijpb,p->ab", whitened, whitened, counts, precision="highest")


def _just_below_least_eigenvalue(correlation: Float[Array, "p p"]) -> Float[Array, ""]:
    """A close lower bound on the least eigenvalue of a correlation matrix C.

    That eigenvalue gives the largest one of I − C/p, which makes up more of the trace each time the matrix is squared.
    """
    size = len(correlation)
    if size <= 2:
        return 1 - jnp.abs(correlation[0, 1:]).sum()

    def square_again(turn: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        power, log_largest = carry
        power = blocks.square(power)
        trace = blocks.diagonal(power).sum()
        return power / trace, log_largest + jnp.log(trace) * 0.5 ** (turn + 1).astype(trace.dtype)

    first_power = blocks.identity(correlation) - correlation / size
    _, log_largest = jax.lax.fori_loop(0, _SQUARINGS, square_again, (first_power, jnp.zeros((), correlation.dtype)))
    return -size * jnp.expm1(log_largest)
