"""Covariance matrices with zeros, known entries or recursive paths.

Along a path, an effect is a slope λ times its cause, plus a part that its causes leave unexplained. So G = T S T′,
where S is the covariance matrix of the unexplained parts, and T = (I − Λ)⁻¹ holds the total effects along all paths.

These functions take NumPy's or JAX's arrays, with any batch axes first.
"""

from __future__ import annotations

import graphlib

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxgen.linalg.arrays import Data, array_library

Pairs = tuple[tuple[int, int], ...]
"""Pairs of a matrix's components. A path is the pair (cause, effect)."""

_LARGEST_CORRELATION = 1 - 1e-6


def _product(left: Data, right: Data) -> Data:
    """The matrix product. Under JAX it is a sum of products, which fuses and keeps float32's digits on any device."""
    if isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
        return left @ right
    return (left[..., None] * right[..., None, :, :]).sum(axis=-2)


def transformed_covariance(outer: Data, inner: Data) -> Data:
    """BVB′, the covariance matrix of Bx, where B is `outer` and x has the covariance matrix `inner`."""
    return _product(_product(outer, inner), outer.mT)


def _outer(vector: Data) -> Data:
    return vector[..., None] * vector[..., None, :]


def _diagonal(matrix: Data) -> Data:
    return matrix.diagonal(axis1=-2, axis2=-1)


def _as_matrix(values: Float[Data, "*batch pair"], pairs: Pairs, size: int) -> Float[Data, "*batch size size"]:
    """A matrix of zeros, with each value in the row of its pair's second member and the column of the first."""
    xp = array_library(values)
    index = np.zeros((size, size), int)
    for number, (first, second) in enumerate(pairs, 1):
        index[second, first] = number
    zero = xp.zeros((*values.shape[:-1], 1), values.dtype)
    return xp.concatenate([zero, values], axis=-1)[..., index]


def _causes_of(component: int, paths: Pairs) -> list[int]:
    return [cause for cause, effect in paths if effect == component]


def _depths(paths: Pairs, size: int) -> np.ndarray:
    """For each component, the number of paths in the longest chain that leads to it."""
    causes = {component: _causes_of(component, paths) for component in range(size)}
    depths = np.zeros(size, int)
    for component in graphlib.TopologicalSorter(causes).static_order():
        depths[component] = depths[causes[component]].max(initial=-1) + 1
    return depths


def total_effects(slopes: Float[Data, "*batch path"], paths: Pairs, size: int) -> Float[Data, "*batch size size"]:
    """T = (I − Λ)⁻¹, as the series I + Λ + Λ² + ..., which ends with the longest chain of paths."""
    direct = _as_matrix(slopes, paths, size)
    identity = np.eye(size, dtype=slopes.dtype)
    total = identity + direct
    for _ in range(_depths(paths, size).max() - 1):
        total = identity + _product(direct, total)
    return total


def _solve(covariance: Float[Data, "*batch n n"], right: Float[Data, "*batch n 1"]) -> Float[Data, "*batch n 1"]:
    """Solve by Gauss-Jordan elimination, since a library call would split the CUDA graph of a chunk of cycles.

    Seen with jax 0.11.2 on a GPU: try the library at 0.13.
    """
    xp = array_library(covariance)
    size = covariance.shape[-1]
    rows = xp.concatenate([covariance, right], axis=-1)
    for k in range(size):
        pivot_row = rows[..., k : k + 1, :] / rows[..., k : k + 1, k : k + 1]
        eliminated = rows - rows[..., k : k + 1] * pivot_row
        rows = xp.where(np.arange(size)[:, None] == k, pivot_row, eliminated)
    return rows[..., size:]


def regress(covariance: Float[Data, "*batch p p"], paths: Pairs) -> tuple[Data, Data]:
    """Regress each effect on its causes. The results are each path's λ, and S."""
    if not paths:
        return covariance[..., 0, :0], covariance
    slope_of_path = {}
    for effect in {effect for _, effect in paths}:
        causes = np.array(_causes_of(effect, paths))
        among_causes = covariance[..., causes[:, None], causes]
        with_effect = covariance[..., causes, effect, None]
        regression = _solve(among_causes, with_effect)
        for index, cause in enumerate(causes):
            slope_of_path[cause, effect] = regression[..., index, 0]
    slopes = array_library(covariance).stack([slope_of_path[path] for path in paths], axis=-1)
    size = covariance.shape[-1]
    less_causes = np.eye(size, dtype=slopes.dtype) - _as_matrix(slopes, paths, size)
    return slopes, transformed_covariance(less_causes, covariance)


def shrunk(covariance: Float[Data, "*batch p p"], paths: Pairs, factors: Float[Data, "*batch p"]) -> Data:
    """The covariance matrix once each unexplained part is multiplied by its factor: 1/√n for a mean of n items."""
    slopes, unexplained = regress(covariance, paths)
    return transformed_covariance(total_effects(slopes, paths, covariance.shape[-1]), unexplained * _outer(factors))


class Form(eqx.Module):
    """The coordinates of a covariance matrix G, in which only `pairs` are correlated other than along `paths`.

    The coordinates are the logs of G's standard deviations, then Fisher's z = atanh(r) for the correlation in S of each
    of `pairs`, and then the λ of each of `paths`. `values` is a valid point, whose entries stay as they are unless they
    are `free`. The `shared` ones are λs that other matrices have too.
    """

    values: Float[Data, " coordinate"]
    pairs: Pairs = eqx.field(static=True)
    paths: Pairs = eqx.field(static=True)
    free: tuple[int, ...] = eqx.field(static=True)
    shared: tuple[int, ...] = eqx.field(static=True)

    @property
    def size(self) -> int:
        """The number of G's components."""
        return len(self.values) - len(self.pairs) - len(self.paths)

    @property
    def first_slope(self) -> int:
        """The index at which the λs begin among the coordinates."""
        return self.size + len(self.pairs)

    def split(self, coordinates: Float[Data, "*batch coordinate"]) -> list[Data]:
        """The log standard deviations, the correlations as Fisher's z, and the λs."""
        return array_library(coordinates).split(coordinates, [self.size, self.first_slope], axis=-1)

    def covariance(self, coordinates: Float[Data, "*batch coordinate"]) -> Float[Data, "*batch p p"]:
        """G at these coordinates. It is NaN or indefinite where they are not possible together."""
        xp = array_library(coordinates)
        log_sds, fisher_z, slopes = self.split(coordinates)
        triangle = _as_matrix(xp.tanh(fisher_z), self.pairs, self.size)
        sds = xp.exp(log_sds)
        correlation = triangle + triangle.mT + np.eye(self.size, dtype=triangle.dtype)
        if not self.paths:
            return correlation * _outer(sds)

        # Causes come first. Each effect's unexplained part then gets the variance that they leave over.
        total = total_effects(slopes, self.paths, self.size)
        depths = _depths(self.paths, self.size)
        unexplained_sds = sds * (depths == 0)
        for depth in range(1, depths.max() + 1):
            remainder = sds**2 - _diagonal(transformed_covariance(total, correlation * _outer(unexplained_sds)))
            is_at_depth = depths == depth
            remaining_sds = xp.sqrt(xp.where(is_at_depth, remainder, 1))
            unexplained_sds = xp.where(is_at_depth, remaining_sds, unexplained_sds)
        return transformed_covariance(total, correlation * _outer(unexplained_sds))

    def coordinates(self, covariance: Float[Data, "*batch p p"]) -> Float[Data, "*batch coordinate"]:
        """The coordinates of G. Those that are not free are exact, whatever rounding has done to the matrix."""
        xp = array_library(covariance)
        slopes, unexplained = regress(covariance, self.paths)
        first, second = np.array(self.pairs, int).reshape(-1, 2).T
        correlation = unexplained / xp.sqrt(_outer(_diagonal(unexplained)))
        of_pairs = xp.clip(correlation[..., first, second], -_LARGEST_CORRELATION, _LARGEST_CORRELATION)
        log_sds = 0.5 * xp.log(_diagonal(covariance))
        computed = xp.concatenate([log_sds, xp.arctanh(of_pairs), slopes], axis=-1)
        is_free = np.isin(range(len(self.values)), self.free)
        return xp.where(is_free, computed, self.values)

    def log_standardising(self, coordinates: Float[Data, " coordinate"]) -> Float[Data, " pair_or_path"]:
        """The log Jacobian from each pair's z to its correlation, and from each path's λ to its standardised λ.

        A standardised λ is λ times the SD of its cause, over the SD of its effect.
        """
        log_sds, fisher_z, _ = self.split(coordinates)
        causes, effects = np.array(self.paths, int).reshape(-1, 2).T
        return jnp.concatenate([-2 * jnp.log(jnp.cosh(fisher_z)), log_sds[causes] - log_sds[effects]])

    def log_jacobian(self, coordinates: Float[Data, " coordinate"]) -> Float[Data, ""]:
        """The log Jacobian from the coordinates to G's entries, if all of those are free.

        If some are not, it conditions a prior for G on the absent correlations and standardised λs being 0.
        """
        return (self.size + 1) * coordinates[: self.size].sum() + self.log_standardising(coordinates).sum()
