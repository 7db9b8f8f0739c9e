"""The mixed-model equations assembled on the host, for what needs their determinant or their inverse."""

from functools import reduce
from itertools import accumulate
from operator import add

import jax
import numpy as np
from scipy import sparse

from jaxgen.linalg.sparse_cholesky import MOST_UNKNOWNS, Elimination, Factorisation, TooLarge
from jaxgen.mme.equations.matrix_free import Expansion, MixedModelEquations, Vector
from jaxgen.model.grouping import Grouping
from jaxgen.problem.problem import Problem


class EquationLayout:
    """A `Vector` as one flat array, and the reported effects as matrices on it."""

    def __init__(self, problem: Problem, system: MixedModelEquations) -> None:
        self._problem = problem
        self.shapes = [(len(term.features), term.precision.size) for term in problem.design.random]
        sizes = [problem.fixed.size, *(p * levels for p, levels in self.shapes), system.directions.shape[1]]
        *self.starts, self.size = accumulate(sizes)

    def flat(self, vector: Vector) -> np.ndarray:
        return np.concatenate([np.ravel(part) for part in jax.tree.leaves(vector)])

    def vector(self, flat: np.ndarray) -> Vector:
        fixed, *random, shape = np.split(flat, self.starts)
        return Vector(fixed, tuple(own.reshape(shape) for own, shape in zip(random, self.shapes, strict=True)), shape)

    def placed(self, matrix: sparse.sparray, start: int) -> sparse.csr_array:
        """A matrix on a part of the vector, as one on all of it."""
        own = sparse.csr_array(matrix, copy=True)  # SciPy sorts entries in place
        return sparse.csr_array((own.data, own.indices + start, own.indptr), (own.shape[0], self.size))

    def of_term(self, at: int, weights: np.ndarray, levels: sparse.sparray) -> sparse.csr_array:
        """These combinations of a term's components at these combinations of its levels, level within component."""
        return self.placed(sparse.kron(weights, levels, format="coo"), self.starts[at])

    def reported(self, roots: list[np.ndarray]) -> list[dict[int, sparse.csr_array]]:
        """For each of the reported random effects, each term's part of it."""
        problem, found = self._problem, []
        for own, report in zip(problem.reporting.random, problem.reporting.report.random, strict=True):
            held = {at: _selecting(term.held, term.size).T for at, term in own.terms.items()}
            found.append({at: self.of_term(at, report.combinations @ roots[at], levels) for at, levels in held.items()})
        return found


class AssembledEquations:
    """Raises `TooLarge` where a factorisation is not affordable."""

    def __init__(self, problem: Problem, system: MixedModelEquations, layout: EquationLayout) -> None:
        self._problem, self._system, self.layout, design = problem, system, layout, problem.design
        if layout.size > MOST_UNKNOWNS:
            raise TooLarge
        precisions = [term.precision.as_sparse() for term in design.random]
        self.precisions = [precision for precision in precisions if precision is not None]
        if len(self.precisions) < len(precisions):
            raise TooLarge
        self._fixed = [layout.placed(own, 0) for own in _fixed_incidence(problem, system.free)]
        self.incidences = [
            [
                _incidence(term.arrays.grouping, feature, term.by_row(k), term.arrays.precision.size)
                for k, feature in enumerate(term.arrays.features)
            ]
            for term in problem.terms
        ]
        self._elimination = Elimination(self._pattern())

    def _pattern(self) -> sparse.csr_array:
        """The equations' entries at any variances, and those of their inverse that standard errors read."""
        layout, rng = self.layout, np.random.default_rng(0)
        full = [rng.uniform(1, 2, (p, p)) for p, _ in layout.shapes]
        read = [[layout.placed(self._problem.fixed.contrasts.matrix, 0)], self.by_trait(full)]
        read += [list(parts.values()) for parts in layout.reported(full)]
        together = [reduce(add, map(abs, own)) for own in read]
        last = np.arange(layout.size) >= layout.starts[-1]
        border = sparse.csr_array(last[:, None] * 1.0) @ sparse.csr_array(np.ones((1, layout.size)))
        return sum((own.T @ own for own in together), abs(self._prior(full)) + border + border.T)

    def by_trait(self, roots: list[np.ndarray]) -> list[sparse.csr_array]:
        """W: each trait's predictors by row, as a matrix on the vector."""
        matrices = list(self._fixed)
        for at, (term, incidences) in enumerate(zip(self._problem.design.random, self.incidences, strict=True)):
            for k, (trait, incidence) in enumerate(zip(term.predictors, incidences, strict=True)):
                matrices[trait] = matrices[trait] + self.layout.of_term(at, roots[at][k : k + 1], incidence)
        return matrices

    def _prior(self, blocks: list[np.ndarray]) -> sparse.csr_array:
        """Effects that are held at 0 get an equation that says so."""
        system = self._system
        fixed = sparse.diags_array(np.where(system.free, system.precision, 1.0))
        random = (
            sparse.kron(own, precision, format="coo") for own, precision in zip(blocks, self.precisions, strict=True)
        )
        return sparse.block_diag([fixed, *random, sparse.csr_array((system.directions.shape[1],) * 2)], format="csr")

    def factorise(self, by_trait: list[sparse.csr_array], expansion: Expansion) -> Factorisation:
        layout, w = self.layout, sparse.vstack(by_trait, format="csr")
        weights = sparse.block_array([[sparse.diags_array(own) for own in row] for row in expansion.rows.weights])
        matrix = w.T @ (weights @ w) + self._prior([np.eye(p) for p, _ in layout.shapes])
        if count := len(expansion.cross):
            border = expansion.cross.reshape(count, -1) @ w
            border[:, -count:] = expansion.shape.weights / 2
            half = layout.placed(sparse.eye_array(count), layout.starts[-1]).T @ sparse.csr_array(border)
            matrix = matrix + half + half.T
        return Factorisation(self._elimination, matrix)


def _selecting(index: np.ndarray, size: int, values: np.ndarray | float = 1.0) -> sparse.csr_array:
    """Row j holds its value in column `index[j]`, or nothing where that is −1."""
    rows = np.flatnonzero(index >= 0)
    return sparse.csr_array((np.broadcast_to(values, index.shape)[rows], (rows, index[rows])), (len(index), size))


def _incidence(grouping: Grouping, feature: int, level: np.ndarray, size: int) -> sparse.csr_array:
    return _selecting(level, size, 1.0 if grouping.covariates is None else grouping.covariates[feature])


def _fixed_incidence(problem: Problem, free: np.ndarray) -> list[sparse.csr_array]:
    design, traits = problem.design, range(len(problem.families))
    parts = [(t, sparse.csr_array(own.values.T)[own.cell]) for t, own in enumerate(design.columns.by_trait)]
    for grouping in (factor.grouping for factor in design.factors):
        parts += [(t, _incidence(grouping, k, grouping.cell, grouping.size)) for k, t in enumerate(grouping.predictors)]
    rows = (sparse.hstack([own if t == trait else sparse.csr_array(own.shape) for t, own in parts]) for trait in traits)
    return [sparse.csr_array(own @ sparse.diags_array(1.0 * free)) for own in rows]
