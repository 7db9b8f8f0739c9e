"""What the NumPyro models share. Priors are like jaxgen's, for records in units of their SD."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

from jaxgen.io.pedigree.pedigree import by_generation


def deviation(name, shape=()):
    return numpyro.sample(name, dist.FoldedDistribution(dist.StudentT(2, 0, jnp.ones(shape))))


def standard(name, *shape):
    return numpyro.sample(name, dist.Normal(jnp.zeros(shape)))


def shape_parameter(name, least):
    """p(x) ∝ (1 + x)⁻² above `least`."""
    return numpyro.deterministic(f"={name}", (1 + least) / numpyro.sample(name, dist.Uniform(1e-3, 1)) - 1)


def root(name, size):
    """A root of the covariance of uncentred effects. Its entries take either sign, which spares NUTS a funnel."""
    entries = numpyro.sample(f"sd {name}", dist.StudentT(2, 0, jnp.ones(size * (size + 1) // 2)))
    lower = jnp.zeros((size, size)).at[np.tril_indices(size)].set(entries)
    numpyro.deterministic(f"=var {name}", (lower @ lower.T)[np.triu_indices(size)])
    return lower


def variance(name):
    """A standard deviation, whose square is reported."""
    spread = deviation(f"sd {name}")
    numpyro.deterministic(f"=var {name}", spread**2)
    return spread


def codes(column):
    return pd.factorize(column, sort=True)[0]


def orthogonal(*columns, within=None):
    """Small terms as centred, orthogonal columns, which leave the metric little to learn."""
    frame = pd.get_dummies(pd.concat(columns, axis=1), drop_first=True).astype(float)
    centred = frame - (frame.mean() if within is None else frame.groupby(within).transform("mean"))
    return np.float32(np.linalg.qr(centred)[0] * np.sqrt(len(frame)))


def combined(columns, coefficients):
    """Column by column, which XLA's CPU backend runs several times faster than a thin matrix product."""
    return sum(
        coefficient * np.ascontiguousarray(column) for coefficient, column in zip(coefficients, columns.T, strict=True)
    )


def flat(name, *shape):
    return numpyro.sample(name, dist.Normal(jnp.zeros(shape), 100))


def log_normal(residual, log_variance):
    return -0.5 * (residual**2 * jnp.exp(-log_variance) + log_variance - 1)  # near 0, where float32 has digits to spare


class GeneFlow:
    """Breeding values from Mendelian deviations, a generation at a time. Deviations come in the order of `animals`."""

    def __init__(self, pedigree, ids):
        generations = by_generation(pedigree.generation)
        self.animals = np.concatenate(generations)
        place = np.argsort(self.animals)
        self._steps = [(place[pedigree.parents[:, born]], np.float32(pedigree.shares[:, born])) for born in generations]
        self.recorded = place[pd.Index(pedigree.ids).get_indexer(ids)]

    def __call__(self, deviations):
        values = deviations[: self._steps[0][1].shape[1]]
        for parents, shares in self._steps[1:]:
            mendelian = deviations[len(values) : len(values) + shares.shape[1]]
            known = np.where(shares > 0, parents, 0)
            values = jnp.concatenate([values, mendelian + shares[0] * values[known[0]] + shares[1] * values[known[1]]])
        return values
