"""Priors on a covariance matrix G of p components, which is held as a lower root L with G = LL′.

Each `log_density` takes L, but is a density on the entries of G, and lacks its constant.
"""

from __future__ import annotations

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxgen.linalg import blocks
from jaxgen.linalg.arrays import Data
from jaxgen.model.covariances.forms import Form
from jaxgen.parameters.priors import PriorInUnits

# The least share of its variance that a component keeps, given those before it. Nearer to singular, rounding could
# carry a structured matrix out of its form.
_LEAST_PIVOT = 1e-5


class InverseWishart(eqx.Module):
    """|G|^−(df+p+1)/2 exp(−tr(scale G⁻¹)/2). A zero scale with df = −(p + 1) is the flat prior.

    It has the methods of `HalfT`, as a mixture of only one inverse Wishart, so that one Gibbs step serves both.
    """

    scale_root: Float[Data, "p p"]
    df: Float[Data, ""]

    def log_density(self, root: Float[Array, "p p"]) -> Float[Array, ""]:
        trace = (blocks.solve_lower(root, self.scale_root) ** 2).sum()
        return -0.5 * ((self.df + len(root) + 1) * blocks.log_determinant(root) + trace)

    def degrees_of_freedom(self, p: int) -> Float[Array, "2"]:
        """The degrees of freedom of the chi-squares that `scale_given` ignores, and of the inverse Wishart."""
        return jnp.stack([jnp.ones_like(self.df), self.df])

    def scale_given(self, root: Float[Array, "p p"], chisquares: Float[Array, " p"]) -> Float[Array, "p p"]:
        """The root of the scale matrix, which is fixed."""
        return self.scale_root


class HalfT(eqx.Module):
    """Huang and Wand (2013): half-t standard deviations, and uniform correlations when df = 2.

    It is a mixture of inverse Wisharts whose scale matrices are diagonal, with gamma-distributed entries.
    """

    scale: Float[Data, " p"]
    df: Float[Data, ""]

    def _rate(self, root: Float[Array, "p p"]) -> Float[Array, " p"]:
        """The rate of each component's gamma mixing variable, given G: df (G⁻¹)ₖₖ + 1 / scale²."""
        return self.df * (blocks.inverse_root(root) ** 2).sum(axis=0) + self.scale**-2

    def log_density(self, root: Float[Array, "p p"]) -> Float[Array, ""]:
        p = len(root)
        from_determinant = (self.df + 2 * p) * blocks.log_determinant(root)
        from_rates = (self.df + p) * jnp.log(self._rate(root)).sum()
        return -0.5 * (from_determinant + from_rates)

    def degrees_of_freedom(self, p: int) -> Float[Array, "2"]:
        """The degrees of freedom of the p chi-squares that `scale_given` takes, and of the inverse Wisharts."""
        return self.df + np.array([p, p - 1], self.df.dtype)

    def scale_given(self, root: Float[Array, "p p"], chisquares: Float[Array, " p"]) -> Float[Array, "p p"]:
        """A draw, given G, of the root of the scale matrix of the inverse Wishart that G came from."""
        return blocks.identity(root) * jnp.sqrt(self.df * chisquares / self._rate(root))


Conjugate = InverseWishart | HalfT


class StructuredPrior(eqx.Module):
    """The prior of a matrix with zeros, known entries or paths, as its `form` lays them out.

    Either a prior for the `whole` matrix is conditioned on that form, or `singles` holds priors for single variances,
    correlations and λs, by their coordinates. Correlations and standardised λs without one are then uniform. `stated`
    lists the coordinates whose priors are the user's. `stiffness` is roughly what the prior adds to each coordinate's
    precision.
    """

    form: Form
    whole: Conjugate | None
    singles: dict[int, PriorInUnits]
    stiffness: Float[Data, " coordinate"]
    stated: tuple[int, ...] = eqx.field(static=True)

    def at(self, coordinates: Float[Array, " coordinate"]) -> tuple[Float[Array, "p p"], Float[Array, ""]]:
        """The root at these coordinates, and their log density. That is −∞ unless G is safely positive definite."""
        covariance = self.form.covariance(coordinates)
        root = blocks.cholesky(covariance)
        if self.whole is None:
            log_density = self._log_density_of_singles(coordinates)
        else:
            log_density = self.whole.log_density(root) + self.form.log_jacobian(coordinates)
        is_definite = (blocks.diagonal(root) ** 2 > _LEAST_PIVOT * blocks.diagonal(covariance)).all()
        return root, jnp.where(is_definite, log_density, -jnp.inf)

    def log_density(self, root: Float[Array, "p p"]) -> Float[Array, ""]:
        if self.whole is not None:
            return self.whole.log_density(root)
        coordinates = self.form.coordinates(blocks.square(root))
        return self._log_density_of_singles(coordinates) - self.form.log_jacobian(coordinates)

    def _log_density_of_singles(self, coordinates: Float[Array, " coordinate"]) -> Float[Array, ""]:
        """The priors of the single variances, correlations and λs, as a log density on the coordinates."""
        form = self.form
        log_sds, fisher_z, slopes = form.split(coordinates)
        values = jnp.concatenate([jnp.exp(2 * log_sds), jnp.tanh(fisher_z), slopes])

        # A λ's single prior is on the coordinate itself, so it needs no Jacobian.
        slope_is_uniform = [index not in self.singles for index in range(form.first_slope, len(values))]
        needs_jacobian = np.array([True] * len(form.pairs) + slope_is_uniform, bool)
        total = 2 * log_sds.sum() + (form.log_standardising(coordinates) * needs_jacobian).sum()
        for index, single in self.singles.items():
            total += single.log_density(values[index])
        return total


CovariancePrior = Conjugate | StructuredPrior


def log_root_density(prior: CovariancePrior, root: Float[Array, "p p"]) -> Float[Array, ""]:
    """The prior as a log density on the entries of L, whose diagonal may have either sign."""
    jacobian_powers = np.arange(len(root), 0, -1, dtype=root.dtype)
    return prior.log_density(root) + (jacobian_powers * jnp.log(jnp.abs(blocks.diagonal(root)))).sum()


def rescaled(root: Array, log_scales: Float[Array, " row"], prior: CovariancePrior | None) -> tuple[Array, Array]:
    """The root with each standard deviation multiplied by its scale, and its log prior as a density on their logs."""
    assert prior is not None
    root = root * jnp.exp(log_scales)[:, None]
    return root, prior.log_density(root) + (len(root) + 1) * log_scales.sum()


def is_scalable(prior: CovariancePrior | None, rows: list[int]) -> bool:
    """Whether the components in these rows of G can be multiplied without changing anything that is known or shared."""
    if prior is None:
        return False
    if not isinstance(prior, StructuredPrior):
        return True
    form = prior.form
    changed = set(rows)
    for coordinate, (cause, effect) in enumerate(form.paths, form.first_slope):
        if cause in rows or effect in rows:
            changed.add(coordinate)
    return changed <= set(form.free) - set(form.shared)
