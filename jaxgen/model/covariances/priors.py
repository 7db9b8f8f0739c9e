"""Priors on a covariance matrix G, which is held as a lower root L with G = LL′. Densities lack their constants."""

from __future__ import annotations

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxgen.linalg import blocks
from jaxgen.linalg.arrays import Data
from jaxgen.model.covariances.forms import Form
from jaxgen.parameters.priors import PriorInUnits

_LEAST_PIVOT = 1e-5  # of a variance. Nearer to singular, rounding could carry a structured matrix out of its form.


class InverseWishart(eqx.Module):
    """|G|^−(df+p+1)/2 exp(−tr(scale G⁻¹)/2). A zero scale with df = −(p + 1) is the flat prior."""

    scale_root: Float[Data, "p p"]
    df: Float[Data, ""]

    def log_density(self, root: Float[Array, "p p"]) -> Float[Array, ""]:
        trace = (blocks.solve_lower(root, self.scale_root) ** 2).sum()
        return -0.5 * ((self.df + len(root) + 1) * blocks.log_determinant(root) + trace)

    def freedom(self, p: int) -> Float[Array, "2"]:
        """The degrees of freedom of the p chi-squares that `scale_given` takes, and of the inverse Wishart."""
        return jnp.stack([jnp.ones_like(self.df), self.df])

    def scale_given(self, root: Float[Array, "p p"], chisquares: Float[Array, " p"]) -> Float[Array, "p p"]:
        """The root of the scale of the inverse Wishart that G came from."""
        return self.scale_root


class HalfT(eqx.Module):
    """Huang and Wand (2013): half-t standard deviations, and uniform correlations when df = 2."""

    scale: Float[Data, " p"]
    df: Float[Data, ""]

    def _rate(self, root: Float[Array, "p p"]) -> Float[Array, " p"]:
        return self.df * (blocks.inverse_root(root) ** 2).sum(axis=0) + self.scale**-2

    def log_density(self, root: Float[Array, "p p"]) -> Float[Array, ""]:
        p = len(root)
        return -0.5 * (
            (self.df + 2 * p) * blocks.log_determinant(root) + (self.df + p) * jnp.log(self._rate(root)).sum()
        )

    def freedom(self, p: int) -> Float[Array, "2"]:
        return self.df + np.array([p, p - 1], self.df.dtype)

    def scale_given(self, root: Float[Array, "p p"], chisquares: Float[Array, " p"]) -> Float[Array, "p p"]:
        """The prior is a mixture of inverse Wisharts, and this is a draw of the one that G came from."""
        return blocks.identity(root) * jnp.sqrt(self.df * chisquares / self._rate(root))


Conjugate = InverseWishart | HalfT


class Structured(eqx.Module):
    """A matrix of some form, with a prior that is conditioned on that form, or else with one for each coordinate.

    Correlations and standardised λs without one of `singles` are uniform. `stiffness` is about what the prior adds to
    each coordinate's precision.
    """

    form: Form
    whole: Conjugate | None
    singles: dict[int, PriorInUnits]
    stiffness: Float[Data, " coordinate"]
    stated: tuple[int, ...] = eqx.field(static=True)  # the coordinates whose priors are the user's

    def at(self, coordinates: Float[Array, " coordinate"]) -> tuple[Float[Array, "p p"], Float[Array, ""]]:
        """The root, and the log density of the coordinates."""
        covariance = self.form.covariance(coordinates)
        root = blocks.cholesky(covariance)
        if self.whole is None:
            log_density = self._log_singles(coordinates)
        else:
            log_density = self.whole.log_density(root) + self.form.log_jacobian(coordinates)
        inside = (blocks.diagonal(root) ** 2 > _LEAST_PIVOT * blocks.diagonal(covariance)).all()
        return root, jnp.where(inside, log_density, -jnp.inf)

    def log_density(self, root: Float[Array, "p p"]) -> Float[Array, ""]:
        if self.whole is not None:
            return self.whole.log_density(root)
        coordinates = self.form.coordinates(blocks.square(root))
        return self._log_singles(coordinates) - self.form.log_jacobian(coordinates)

    def _log_singles(self, coordinates: Float[Array, " coordinate"]) -> Float[Array, ""]:
        form, (log_deviations, stretched, slopes) = self.form, self.form.split(coordinates)
        values = jnp.concatenate([jnp.exp(2 * log_deviations), jnp.tanh(stretched), slopes])
        uniform = [at < form.size + len(form.pairs) or at not in self.singles for at in range(form.size, len(values))]
        total = 2 * log_deviations.sum() + (form.log_standardising(coordinates) * np.array(uniform, bool)).sum()
        return sum((single.log_density(values[at]) for at, single in self.singles.items()), total)


Prior = Conjugate | Structured


def log_root_density(prior: Prior, root: Float[Array, "p p"]) -> Float[Array, ""]:
    """The prior as a density on the entries of L, whose diagonal may have either sign."""
    powers = np.arange(len(root), 0, -1, dtype=root.dtype)
    return prior.log_density(root) + (powers * jnp.log(jnp.abs(blocks.diagonal(root)))).sum()


def rescaled(root: Array, log_scales: Float[Array, " row"], prior: Prior | None) -> tuple[Array, Array]:
    """A root with its standard deviations multiplied, and its log prior as a density on their logs."""
    assert prior is not None
    root = root * jnp.exp(log_scales)[:, None]
    return root, prior.log_density(root) + (len(root) + 1) * log_scales.sum()


def is_scalable(prior: Prior | None, rows: list[int]) -> bool:
    """Whether these components can be multiplied without changing anything that is known or shared."""
    if not isinstance(prior, Structured):
        return prior is not None
    form = prior.form
    paths = (at for at, path in enumerate(form.paths, form.size + len(form.pairs)) if set(path) & set(rows))
    return {*rows, *paths} <= set(form.free) - set(form.shared)
