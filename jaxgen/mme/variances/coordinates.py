"""The variances and other parameters that are estimated, as a vector in which every boundary is an ordinary point.

A standard deviation may take either sign, and a correlation is a sine. So a maximum on the boundary is found by
Newton's method as fast as any other. Decoding takes NumPy's or JAX's arrays.
"""

from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple, Self

import jax
import numpy as np

from jaxgen.linalg.arrays import Data
from jaxgen.model.covariances.forms import Form, library
from jaxgen.model.covariances.priors import Structured
from jaxgen.parameters.values import ParameterValues
from jaxgen.problem.given_values import FLOOR
from jaxgen.problem.problem import Problem


class Values(NamedTuple):
    """Each matrix, the residual's last, and each trait's shape, in the sampler's units."""

    covariances: list[Data]
    family_parameters: list[ParameterValues]

    @property
    def roots(self) -> list[Data]:
        return [library(own).linalg.cholesky(own) for own in self.covariances]


@dataclass(frozen=True)
class Triangle:
    """Any covariance matrix, by the entries of the lower root of its components in some order."""

    order: tuple[int, ...]

    def encode(self, covariance: np.ndarray) -> np.ndarray:
        return np.linalg.cholesky(covariance[np.ix_(self.order, self.order)])[np.tril_indices(len(self.order))]

    def decode(self, entries: Data) -> Data:
        places = np.zeros((len(self.order),) * 2, int)
        places[np.tril_indices(len(places))] = np.arange(len(entries))
        root = (entries[places] * np.tri(len(places)))[np.argsort(self.order)]
        return root @ root.T + FLOOR * np.eye(len(root))


@dataclass(frozen=True)
class Formed:
    """A structured matrix, by its standard deviations, the arcsines of its correlations, and its λs."""

    form: Form

    def encode(self, covariance: np.ndarray) -> np.ndarray:
        log_deviations, stretched, slopes = self.form.split(self.form.coordinates(covariance))
        return np.concatenate([np.exp(log_deviations), np.arcsin(np.tanh(stretched)), slopes])

    def decode(self, entries: Data) -> Data:
        xp, (deviations, angles, slopes) = library(entries), self.form.split(entries)
        stretched = xp.arctanh(xp.sin(angles) * (1 - 1e-6))
        return self.form.covariance(xp.concatenate([xp.log(deviations**2 + FLOOR) / 2, stretched, slopes]))


def parameter_keys(problem: Problem) -> tuple[str, ...]:
    """The keys of all the families' sets of parameters."""
    return tuple(dict.fromkeys(key for labelled in problem.families for key in labelled.parameters.sets))


def shape_directions(problem: Problem, fields: tuple[str, ...]) -> np.ndarray:
    """A basis of the changes in these fields of all shapes, flattened, that leave what is known as it is."""
    return _diagonally([labelled.parameters.free_directions(fields) for labelled in problem.families])


def _diagonally(blocks: list[np.ndarray]) -> np.ndarray:
    joined = np.zeros(np.sum([block.shape for block in blocks], axis=0))
    for block, (row, column) in zip(blocks, np.cumsum([(0, 0), *(own.shape for own in blocks)], axis=0), strict=False):
        joined[row : row + block.shape[0], column : column + block.shape[1]] = block
    return joined


@dataclass(frozen=True)
class Coordinates:
    """A point θ stands for the entries `origin` + `basis` θ: those of each matrix's part, and then the shapes'."""

    parts: list[Triangle | Formed]
    origin: np.ndarray
    basis: np.ndarray
    template: Values

    @classmethod
    def about(cls, problem: Problem, values: Values, fields: tuple[str, ...]) -> Self:
        """For every matrix that is not known, and these fields of the shapes. θ = 0 stands for the `values`."""
        matrices = problem.parameters.matrices
        parts = list[Triangle | Formed]()
        columns = dict[object, dict[int, float]]()
        start = 0
        for matrix, covariance in zip(matrices, values.covariances, strict=True):
            prior, own = matrix.prior, matrix.components
            parts.append(Formed(prior.form) if isinstance(prior, Structured) else Triangle(tuple(range(len(own)))))
            size = len(parts[-1].encode(covariance))
            free = prior.form.free if isinstance(prior, Structured) else range(size * (prior is not None))
            shared = (
                dict(zip(prior.form.shared, prior.form.paths, strict=False)) if isinstance(prior, Structured) else {}
            )
            for at in free:
                cause, effect = (own[k] for k in shared.get(at, (0, 0)))
                key = (cause.trait, effect.trait) if at in shared else start + at
                columns.setdefault(key, {})[start + at] = cause.unit / effect.unit
            start += size
        basis = np.zeros((start, len(columns)))
        for column, weights in zip(basis.T, columns.values(), strict=True):
            column[list(weights)] = np.array(list(weights.values())) / max(weights.values())
        return cls(parts, _encoded(parts, values), _diagonally([basis, shape_directions(problem, fields)]), values)

    @property
    def size(self) -> int:
        return self.basis.shape[1]

    @property
    def _ends(self) -> list[int]:
        pairs = zip(self.parts, self.template.covariances, strict=True)
        sizes = (len(p.form.values) if isinstance(p, Formed) else len(own) * (len(own) + 1) // 2 for p, own in pairs)
        return list(accumulate(sizes))

    def moves(self, matrix: int) -> np.ndarray:
        """Which coordinates change this matrix. The one after the last stands for the shapes."""
        return np.split(self.basis, self._ends)[matrix].astype(bool).sum(axis=0) > 0

    def values(self, point: Data) -> Values:
        xp, (leaves, layout) = library(point), jax.tree.flatten(self.template.family_parameters)
        *entries, rest = xp.split(self.origin + self.basis @ point, self._ends)
        shapes = jax.tree.unflatten(layout, xp.split(rest, np.cumsum([len(leaf) for leaf in leaves])[:-1]))
        return Values([part.decode(own) for part, own in zip(self.parts, entries, strict=True)], shapes)

    def point(self, values: Values) -> np.ndarray:
        return np.linalg.lstsq(self.basis, _encoded(self.parts, values) - self.origin)[0]

    def moved(self, point: np.ndarray, shapes: list[ParameterValues]) -> Self:
        """With the origin at this point, and at these shapes."""
        origin = np.concatenate([(self.origin + self.basis @ point)[: self._ends[-1]], *jax.tree.leaves(shapes)])
        return replace(self, origin=origin, template=Values(self.values(point).covariances, shapes))

    def without(self, matrix: int, components: tuple[int, ...]) -> Self | None:
        """With one component's variance and covariances at 0, or two components' covariance. None if it is not free."""
        part, values, size = self.parts[matrix], self.template, len(self.template.covariances[matrix])
        if isinstance(part, Triangle):
            others = tuple(k for k in range(size) if k not in components)
            part = Triangle((*components, *others) if len(components) > 1 else (*others, *components))
            count = size * (size + 1) // 2
            zeros = [1] if len(components) > 1 else list(range(count - size, count))
        else:
            links = enumerate((*part.form.pairs, *part.form.paths), size)
            zeros = [*components[: len(components) == 1], *(at for at, link in links if set(components) <= set(link))]
        parts = [*self.parts[:matrix], part, *self.parts[matrix + 1 :]]
        places = [0, *self._ends][matrix] + np.array(zeros, int)
        origin, dropped = _encoded(parts, values), self.basis[places].any(axis=0)
        if not zeros or dropped.sum() < len(zeros) or np.count_nonzero(self.basis[:, dropped]) > len(zeros):
            return None
        origin[places] = 0
        return replace(self, parts=parts, origin=origin, basis=self.basis[:, ~dropped])


def _encoded(parts: list[Triangle | Formed], values: Values) -> np.ndarray:
    matrices = (part.encode(own) for part, own in zip(parts, values.covariances, strict=True))
    return np.concatenate([*matrices, *jax.tree.leaves(values.family_parameters)])
