"""The effects at the mode and their standard errors, from C⁻¹: exactly, or from draws where it is out of reach."""

from collections.abc import Callable, Iterator
from functools import reduce
from operator import add
from typing import NamedTuple

import jax
import numpy as np
from scipy import sparse

from jaxgen.estimands.effects.report import Published, ReportedEffects, TermReport
from jaxgen.linalg.sparse_cholesky import Factorisation
from jaxgen.mme.equations.assembled import EquationLayout
from jaxgen.mme.equations.matrix_free import MixedModelEquations, Vector
from jaxgen.mme.equations.mode import JointMode, ModeFinder
from jaxgen.problem.problem import Problem

_TOLERANCE = 1e-4  # of a draw, whose sampling error is far larger


class Variances(NamedTuple):
    """The outer products of the rows of `leading` sum to the covariance of the traced fixed effects and the shapes."""

    effects: ReportedEffects
    leading: np.ndarray


class Readout:
    """The reported effects, as linear functions of the flat vector."""

    def __init__(
        self, problem: Problem, layout: EquationLayout, mode: JointMode, cohorts: sparse.csr_array | None
    ) -> None:
        self._problem, self._layout, self._mode, self._cohorts = problem, layout, mode, cohorts
        self._reports, self._roots = problem.reporting.report.random, [own.root for own in mode.position.random]
        self._fixed, self._parts = layout.placed(problem.fixed.contrasts.matrix, 0), layout.reported(self._roots)
        self._random = [reduce(add, parts.values()) for parts in self._parts]
        self._base_to_fixed = problem.reporting.base_to_fixed
        self._leading = np.r_[: problem.reporting.report.traced, layout.starts[-1] : layout.size]

    def published(self, flat: np.ndarray) -> list[Published]:
        found = []
        for parts, report in zip(self._parts, self._reports, strict=True):
            by_term = {at: (part @ flat).reshape(len(report.combinations), -1) for at, part in parts.items()}
            found.append(report.published(by_term))
        return found

    def effects(self, flat: np.ndarray) -> ReportedEffects:
        published = self.published(flat)
        trend = [
            effects.values @ self._cohorts.T
            for effects, report in zip(published, self._reports, strict=True)
            if report.cohorts and self._cohorts is not None
        ]
        no_scalings: list[list[np.ndarray]] = [[] for _ in self._problem.families]
        return ReportedEffects.of(self._fixed @ flat, self._base_to_fixed, published, no_scalings, trend)

    def exact(self, factorisation: Factorisation) -> Variances:
        fixed = _Errors(factorisation, self._fixed)
        variances = ReportedEffects(fixed.variances, [], [[] for _ in self._problem.families], [], [], [])
        for matrix, parts, report in zip(self._random, self._parts, self._reports, strict=True):
            by_component = np.split(np.arange(matrix.shape[0]), len(report.combinations))
            errors = [_Errors(factorisation, matrix[rows]) for rows in by_component]
            bases = np.zeros((len(errors), self._layout.size))
            if report.base is None:
                variances.random.append(np.array([component.variances for component in errors]))
            else:
                bases = np.array([report.base @ component.matrix for component in errors])
                everyone = np.ones((len(report.base), 1))
                from_base = [
                    component.less(everyone, base[None]) for component, base in zip(errors, bases, strict=True)
                ]
                variances.random.append(np.array(from_base))
                variances.base.append(_variances(factorisation, bases))
                assert self._base_to_fixed is not None
                variances = variances._replace(fixed=fixed.less(-self._base_to_fixed.toarray(), bases))
            if report.has_origin:
                pairs = zip(errors, by_component, strict=True)
                variances.comparable.append(np.array([_comparable(*pair, parts, report) for pair in pairs]))
            if report.cohorts and self._cohorts is not None:
                years = ((self._cohorts @ component.matrix).toarray() for component in errors)
                trend = [_variances(factorisation, means - base) for means, base in zip(years, bases, strict=True)]
                variances.trend.append(np.array(trend))

        units = sparse.eye_array(self._layout.size, format="csr")[self._leading].toarray()
        leading = np.linalg.cholesky(factorisation.solve(units)[:, self._leading]).T
        return Variances(jax.tree.map(lambda x: np.maximum(x, 0), variances), leading)

    def sampled(self, finder: ModeFinder, draws: int, show: Callable[[int], None]) -> Variances:
        """From exact draws x ~ N(0, C⁻¹) (García-Cortés and Sorensen 1996).

        Each level's variance given all others is known, so only that of its conditional mean is estimated.
        """
        layout, mode = self._layout, self._mode
        inverses = jax.tree.map(np.asarray, finder.call(MixedModelEquations.blocks, mode.position, mode.expansion))
        squares, leading = self.effects(np.zeros(layout.size)), []
        refinements = [np.zeros_like(values) for values in squares.random]
        rights = _right_sides(self._problem, finder, mode, draws)
        for right, solution in finder.solve(mode, rights, max(_TOLERANCE, finder.tolerance)):
            flat = layout.flat(solution)
            own = (np.einsum("abn,bn->an", block, x) for block, x in zip(inverses.random, right.random, strict=True))
            means = flat - layout.flat(right._replace(random=tuple(own)))
            squares = jax.tree.map(lambda total, x: total + x**2 / draws, squares, self.effects(flat))
            for total, parts in zip(refinements, self._parts, strict=True):
                for own in parts.values():
                    total += ((own @ means) ** 2 - (own @ flat) ** 2).reshape(total.shape) / draws
            leading.append(flat[self._leading] / draws**0.5)
            show(len(leading))
        for total, reported, report in zip(refinements, self._problem.reporting.random, self._reports, strict=True):
            for at, term in reported.terms.items():
                weights = report.combinations @ self._roots[at]
                total[:, term.held] += np.einsum("ka,abn,kb->kn", weights, inverses.random[at], weights)
        for total, refinement, report in zip(squares.random, refinements, self._reports, strict=True):
            total += refinement
            if report.has_origin:
                squares.comparable[0] += refinement
        return Variances(jax.tree.map(lambda x: np.maximum(x, 0), squares), np.array(leading))


class _Errors:
    """Of some linear functions of the flat vector, which are the rows of `matrix`."""

    def __init__(self, factorisation: Factorisation, matrix: sparse.csr_array) -> None:
        self._factorisation = factorisation
        self.matrix = matrix
        self.variances = factorisation.inverse_between(matrix, matrix)

    def less(self, shares: np.ndarray, origins: np.ndarray) -> np.ndarray:
        """Their variances once each has its `shares` of a few other functions, the `origins`, taken from it."""
        solved = self._factorisation.solve(origins).T
        return self.variances + (shares * (shares @ (origins @ solved) - 2 * (self.matrix @ solved))).sum(axis=1)


def _variances(factorisation: Factorisation, functions: np.ndarray) -> np.ndarray:
    return (functions * factorisation.solve(functions)).sum(axis=1)


def _comparable(
    errors: _Errors, rows: np.ndarray, parts: dict[int, sparse.csr_array], report: TermReport
) -> np.ndarray:
    """The error variances of one component, which has these `rows` of each part, without the groups' common level."""
    levels = report.common_levels
    if not levels:
        return errors.variances
    origins = [level.weights @ parts[at][rows[-len(level.weights) :]] for at, level in levels.items()]
    return errors.less(np.column_stack([level.share for level in levels.values()]), np.array(origins))


def _right_sides(problem: Problem, finder: ModeFinder, mode: JointMode, draws: int) -> Iterator[Vector]:
    rng = np.random.default_rng(problem.model.mcmc.seed)
    count = len(mode.expansion.cross)
    for _ in range(draws):
        fixed = rng.standard_normal(problem.fixed.size) * finder.host.free * finder.host.precision**0.5
        # A⁻¹ times a draw from N(0, A) is one from N(0, A⁻¹).
        random = (
            term.arrays.precision.times_on_host(term.relationship.draw(rng, len(term.matrix.components)))
            for term in problem.terms
        )
        of_priors = Vector(fixed, tuple(random), np.zeros(count))
        normal = rng.standard_normal(problem.design.response.size + count)
        yield jax.tree.map(
            np.asarray, finder.call(MixedModelEquations.perturbation, mode.position, mode.expansion, normal, of_priors)
        )
