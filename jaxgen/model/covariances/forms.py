"""Covariance matrices with zeros, known entries or recursive paths.

Along a path, an effect is λ times its cause plus a part of its own. G = T S T′, where T sums the paths and S is the
covariance of the own parts. These functions take NumPy's or JAX's arrays, with any batch axes first.
"""

from __future__ import annotations

import graphlib
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxgen.linalg.arrays import Data

Pairs = tuple[tuple[int, int], ...]

_NEARLY_ONE = 1 - 1e-6


def library(array: Data) -> Any:
    return np if isinstance(array, np.ndarray) else jnp


def _product(left: Data, right: Data) -> Data:
    if isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
        return left @ right
    return (left[..., None] * right[..., None, :, :]).sum(axis=-2)  # fuses, and keeps float32's digits on any device


def sandwich(outer: Data, inner: Data) -> Data:
    return _product(_product(outer, inner), outer.mT)


def _outer(vector: Data) -> Data:
    return vector[..., None] * vector[..., None, :]


def _diagonal(matrix: Data) -> Data:
    return matrix.diagonal(axis1=-2, axis2=-1)


def _placed(values: Float[Data, "*batch pair"], pairs: Pairs, size: int) -> Float[Data, "*batch size size"]:
    """Each value in the row of its pair's second member, and the column of the first."""
    xp, index = library(values), np.zeros((size, size), int)
    for at, (first, second) in enumerate(pairs):
        index[second, first] = at + 1
    return xp.concatenate([xp.zeros((*values.shape[:-1], 1), values.dtype), values], axis=-1)[..., index]


def _depths(paths: Pairs, size: int) -> np.ndarray:
    causes, depths = {k: [c for c, effect in paths if effect == k] for k in range(size)}, np.zeros(size, int)
    for k in graphlib.TopologicalSorter(causes).static_order():
        depths[k] = depths[causes[k]].max(initial=-1) + 1
    return depths


def total_effects(slopes: Float[Data, "*batch path"], paths: Pairs, size: int) -> Float[Data, "*batch size size"]:
    """T = (I − Λ)⁻¹."""
    direct, eye = _placed(slopes, paths, size), np.eye(size, dtype=slopes.dtype)
    total = eye + direct
    for _ in range(_depths(paths, size).max() - 1):
        total = eye + _product(direct, total)
    return total


def _solved(covariance: Float[Data, "*batch n n"], right: Float[Data, "*batch n 1"]) -> Float[Data, "*batch n 1"]:
    """By Gauss-Jordan elimination, since a GPU's library call would split a chunk's command buffer."""
    xp, size = library(covariance), covariance.shape[-1]
    rows = xp.concatenate([covariance, right], axis=-1)
    for k in range(size):
        pivot_row = rows[..., k : k + 1, :] / rows[..., k : k + 1, k : k + 1]
        rows = xp.where(np.arange(size)[:, None] == k, pivot_row, rows - rows[..., k : k + 1] * pivot_row)
    return rows[..., size:]


def regress(covariance: Float[Data, "*batch p p"], paths: Pairs) -> tuple[Data, Data]:
    """Each path's λ, and S."""
    xp, size, found = library(covariance), covariance.shape[-1], dict[tuple[int, int], Data]()
    if not paths:
        return covariance[..., 0, :0], covariance
    for effect in {effect for _, effect in paths}:
        causes = np.array([cause for cause, own in paths if own == effect])
        among, between = covariance[..., causes[:, None], causes], covariance[..., causes, effect, None]
        solution = _solved(among, between)
        found |= {(cause, effect): solution[..., at, 0] for at, cause in enumerate(causes)}
    slopes = xp.stack([found[path] for path in paths], axis=-1)
    return slopes, sandwich(np.eye(size, dtype=slopes.dtype) - _placed(slopes, paths, size), covariance)


def shrunk(covariance: Float[Data, "*batch p p"], paths: Pairs, factors: Float[Data, "*batch p"]) -> Data:
    """The covariance once each own part is multiplied by its factor, as that of a mean of n items is by 1/√n."""
    slopes, own = regress(covariance, paths)
    return sandwich(total_effects(slopes, paths, covariance.shape[-1]), own * _outer(factors))


class Form(eqx.Module):
    """Coordinates are the logs of G's standard deviations, the atanh of S's correlations for `pairs`, and then λs.

    `values` is a valid point, whose entries stay as they are unless `free`. Other matrices have the same `shared` λs.
    """

    values: Float[Data, " coordinate"]
    pairs: Pairs = eqx.field(static=True)
    paths: Pairs = eqx.field(static=True)
    free: tuple[int, ...] = eqx.field(static=True)
    shared: tuple[int, ...] = eqx.field(static=True)

    @property
    def size(self) -> int:
        return len(self.values) - len(self.pairs) - len(self.paths)

    def split(self, coordinates: Float[Data, "*batch coordinate"]) -> list[Data]:
        return library(coordinates).split(coordinates, [self.size, self.size + len(self.pairs)], axis=-1)

    def covariance(self, coordinates: Float[Data, "*batch coordinate"]) -> Float[Data, "*batch p p"]:
        """It is NaN or indefinite where the coordinates are not possible together."""
        xp, (log_deviations, stretched, slopes) = library(coordinates), self.split(coordinates)
        half, deviation = _placed(xp.tanh(stretched), self.pairs, self.size), xp.exp(log_deviations)
        correlation = half + half.mT + np.eye(self.size, dtype=half.dtype)
        if not self.paths:
            return correlation * _outer(deviation)
        total, depths = total_effects(slopes, self.paths, self.size), _depths(self.paths, self.size)
        own = deviation * (depths == 0)
        for depth in range(1, depths.max() + 1):
            left = deviation**2 - _diagonal(sandwich(total, correlation * _outer(own)))
            own = xp.where(depths == depth, xp.sqrt(xp.where(depths == depth, left, 1)), own)
        return sandwich(total, correlation * _outer(own))

    def coordinates(self, covariance: Float[Data, "*batch p p"]) -> Float[Data, "*batch coordinate"]:
        """Those that are not free are exact, whatever rounding has done to the matrix."""
        xp, (slopes, own) = library(covariance), regress(covariance, self.paths)
        first, second = np.array(self.pairs, int).reshape(-1, 2).T
        correlation = xp.clip((own / xp.sqrt(_outer(_diagonal(own))))[..., first, second], -_NEARLY_ONE, _NEARLY_ONE)
        found = xp.concatenate([0.5 * xp.log(_diagonal(covariance)), xp.arctanh(correlation), slopes], axis=-1)
        return xp.where(np.isin(range(len(self.values)), self.free), found, self.values)

    def log_standardising(self, coordinates: Float[Data, " coordinate"]) -> Float[Data, " link"]:
        """For each pair and path, the log Jacobian of its correlation or standardised λ."""
        log_deviations, stretched, _ = self.split(coordinates)
        causes, effects = np.array(self.paths, int).reshape(-1, 2).T
        return jnp.concatenate([-2 * jnp.log(jnp.cosh(stretched)), log_deviations[causes] - log_deviations[effects]])

    def log_jacobian(self, coordinates: Float[Data, " coordinate"]) -> Float[Data, ""]:
        """Of G's entries, if all are free. With fewer, it conditions a prior on the standardised ones being 0."""
        return (self.size + 1) * coordinates[: self.size].sum() + self.log_standardising(coordinates).sum()
