"""The effects at the mode and their standard errors, from C⁻¹: exactly, or from draws where it is out of reach."""

from collections.abc import Callable, Iterator
from functools import reduce
from operator import add
from typing import NamedTuple

import jax
import numpy as np
from scipy import sparse

from jaxgen.data.factor import Factorisation
from jaxgen.data.inverse import Inverse
from jaxgen.design.problem import Problem
from jaxgen.design.random import LabelledTerm
from jaxgen.errors import InputError
from jaxgen.model.report import Effect
from jaxgen.model.structures import Inheritance
from jaxgen.solver.equations import Layout
from jaxgen.solver.mode import Mode, ModeFinder
from jaxgen.solver.system import System, Vector

_TOLERANCE = 1e-4  # of a draw, whose sampling error is far larger


class Variances(NamedTuple):
    """The outer products of the rows of `leading` sum to the covariance of the traced fixed effects and the shapes."""

    effects: Effect
    leading: np.ndarray


class Readout:
    """The reported effects, as linear functions of the flat vector."""

    def __init__(self, problem: Problem, layout: Layout, mode: Mode, cohorts: sparse.csr_array | None) -> None:
        self._problem, self._layout, self._mode, self._cohorts = problem, layout, mode, cohorts
        self._reports, self._roots = problem.reporting.report.random, [own.root for own in mode.position.random]
        self._fixed, self._parts = layout.placed(problem.fixed.contrasts.matrix, 0), layout.reported(self._roots)
        self._random = [reduce(add, parts.values()) for parts in self._parts]
        self._leading = np.r_[: problem.reporting.report.traced, layout.starts[-1] : layout.size]

    def unpublished(self, flat: np.ndarray) -> list[np.ndarray]:
        return [
            (own @ flat).reshape(len(r.combinations), -1) for own, r in zip(self._random, self._reports, strict=True)
        ]

    def effects(self, flat: np.ndarray) -> Effect:
        pairs = list(zip(self.unpublished(flat), self._reports, strict=True))
        random = [own if report.base is None else own - (own @ report.base)[:, None] for own, report in pairs]
        trend = [
            own @ self._cohorts.T
            for own, r in zip(random, self._reports, strict=True)
            if r.cohorts and self._cohorts is not None
        ]
        return Effect(self._fixed @ flat, random, [[] for _ in self._problem.families], trend)

    def exact(self, factorisation: Factorisation) -> Variances:
        random, trend = [], []
        for matrix, report in zip(self._random, self._reports, strict=True):
            count = len(report.combinations)
            variances = factorisation.sandwiches(matrix, matrix).reshape(count, -1)
            blocks = np.split(np.arange(matrix.shape[0]), count)
            for own, rows in zip(variances, blocks, strict=True) if report.base is not None else ():
                with_base = matrix[rows] @ factorisation.solve((report.base @ matrix[rows])[None])[0]
                own += with_base @ report.base - 2 * with_base
            random.append(np.maximum(variances, 0))
            if report.cohorts and self._cohorts is not None:
                averages = [
                    self._cohorts @ matrix[rows] - (0 if report.base is None else report.base @ matrix[rows])
                    for rows in blocks
                ]
                dense = [sparse.csr_array(own).toarray() for own in averages]
                trend.append(np.array([(own * factorisation.solve(own)).sum(axis=1) for own in dense]))
        fixed = factorisation.sandwiches(self._fixed, self._fixed)
        units = sparse.eye_array(self._layout.size, format="csr")[self._leading].toarray()
        leading = np.linalg.cholesky(factorisation.solve(units)[:, self._leading]).T
        return Variances(Effect(fixed, random, [[] for _ in self._problem.families], trend), leading)

    def sampled(self, finder: ModeFinder, draws: int, show: Callable[[int], None]) -> Variances:
        """From exact draws x ~ N(0, C⁻¹) (García-Cortés and Sorensen 1996).

        Each level's variance given all others is known, so only that of its conditional mean is estimated.
        """
        layout, mode = self._layout, self._mode
        inverses = jax.tree.map(np.asarray, finder.call(System.blocks, mode.position, mode.expansion))
        squares, leading = self.effects(np.zeros(layout.size)), []
        rights = _right_sides(self._problem, finder, mode, draws)
        for right, solution in finder.solve(mode, rights, max(_TOLERANCE, finder.tolerance)):
            flat = layout.flat(solution)
            own = (np.einsum("abn,bn->an", block, x) for block, x in zip(inverses.random, right.random, strict=True))
            means = flat - layout.flat(right._replace(random=tuple(own)))
            squares = jax.tree.map(lambda total, x: total + x**2 / draws, squares, self.effects(flat))
            for total, parts in zip(squares.random, self._parts, strict=True):
                for own in parts.values():
                    total += ((own @ means) ** 2 - (own @ flat) ** 2).reshape(total.shape) / draws
            leading.append(flat[self._leading] / draws**0.5)
            show(len(leading))
        for total, reported, report in zip(squares.random, self._problem.reporting.random, self._reports, strict=True):
            for at, term in reported.terms.items():
                weights = report.combinations @ self._roots[at]
                total[:, term.held] += np.einsum("ka,abn,kb->kn", weights, inverses.random[at], weights)
        return Variances(jax.tree.map(lambda x: np.maximum(x, 0), squares), np.array(leading))


def _right_sides(problem: Problem, finder: ModeFinder, mode: Mode, draws: int) -> Iterator[Vector]:
    rng = np.random.default_rng(problem.model.mcmc.seed)
    prior = finder.host.design.fixed_prior
    count = len(mode.expansion.cross)
    colourings = list(map(_colouring, problem.terms))
    for _ in range(draws):
        fixed = (
            rng.standard_normal(problem.fixed.size) * finder.host.free * (0 if prior is None else prior.precision**0.5)
        )
        random = (
            own(rng.standard_normal(z.shape)) for own, (z, _) in zip(colourings, mode.position.random, strict=True)
        )
        of_priors = Vector(fixed, tuple(random), np.zeros(count))
        normal = rng.standard_normal(problem.design.response.size + count)
        yield jax.tree.map(
            np.asarray, finder.call(System.perturbation, mode.position, mode.expansion, normal, of_priors)
        )


def _colouring(term: LabelledTerm) -> Callable[[np.ndarray], np.ndarray]:
    """What takes standard normal rows to N(0, A⁻¹)."""
    if isinstance(structure := term.term.structure, Inheritance):
        whitening = structure.whitening()
        return lambda normal: normal @ whitening
    if not isinstance(inverse := term.relatives, Inverse):
        return np.positive
    if inverse.factorisation is None:
        raise InputError(f"{inverse.name} is too large to factorise, which draws need. Use draws = 0, or fit by MCMC.")
    return inverse.factorisation.coloured
