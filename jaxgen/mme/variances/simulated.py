"""The slopes of the restricted likelihood where the equations have no factor (Matilainen et al. 2013).

A slope is a sum of squares of the solutions, less its expectation. That expectation is here a mean over sets of records
that are simulated at the present variances, and solved by conjugate gradients. With N sets, the Monte Carlo error of
any estimate is about 1/√N of its standard error. The traits must be Gaussian.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from functools import cached_property, partial, reduce
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxgen.design.random import LabelledTerm
from jaxgen.linalg.arrays import flattened
from jaxgen.mme.equations.matrix_free_inverse import relationships_at
from jaxgen.mme.equations.mode import JointMode
from jaxgen.mme.equations.unknowns import Vector
from jaxgen.mme.variances.derivatives import unstandardised
from jaxgen.mme.variances.laplace import ErrorCovariances, Laplace, MarginalLikelihood
from jaxgen.relationships.interface import Relationship

_TOLERANCE = 1e-4  # of the solves, whose sampling error is far larger
_SETS_FOR_EACH_STEERING_ONE = 40

# Those of the solves for the average information, which errs by about their squares: while steering, and afterwards.
_ROUGH_INFORMATION_TOLERANCE = 2e-2
_INFORMATION_TOLERANCE = 1e-3

# As many sets are simulated as this much work allows, in equations and words of genotypes, within these bounds.
_WORK_OF_ALL_SETS = 2e8
_FEWEST_SETS, _MOST_SETS = 80, 800


def affordable_sets(work_of_one: int) -> int:
    return int(np.clip(_WORK_OF_ALL_SETS / work_of_one, _FEWEST_SETS, _MOST_SETS))


class _Squares(NamedTuple):
    """Of one set's solutions: G⁻¹ûA⁻¹û′G⁻¹ for each term, and the products of each row's scores R⁻¹ê.

    `of_slopes` holds tr ẑQ̇ẑ′ for the slope Q̇ of an A⁻¹ in each of its parameters.
    """

    of_terms: list[Float[np.ndarray, "component component"]]
    of_scores: Float[np.ndarray, "trait trait row"]
    of_slopes: list[float]


class SimulatedLikelihood(MarginalLikelihood):
    """A likelihood that has slopes but no value.

    Every evaluation simulates only a few of all the `sets`, always from the same random numbers, and those steer a
    search. Once near its goal, `correct_at` finds how much their mean misses that of all. That changes little with the
    variances, and is added from then on.
    """

    def __init__(self, exact: MarginalLikelihood, terms: list[LabelledTerm], sets: int, seed: int) -> None:
        super().__init__(exact.finder, exact.assembled, exact.inverter, exact.observed)
        self.terms = terms
        self.seed = seed
        self.correction: _Squares | None = None
        self.steering_sets = sets // _SETS_FOR_EACH_STEERING_ONE
        self._sets = sets

    def _about(self, mode: JointMode) -> Laplace:
        return _SimulatedSlopes(self, mode)

    def correct_at(self, slopes: Laplace) -> None:
        """Solve the other sets at the variances of one of this likelihood's evaluations."""
        assert isinstance(slopes, _SimulatedSlopes)
        progress = self.finder.progress
        steering = slopes.steering_mean
        done, excess = progress.resumed("sets", (self.steering_sets, jax.tree.map(np.zeros_like, steering)))
        for solved, squares in enumerate(slopes.squares_of(range(done, self._sets)), done + 1):
            excess = jax.tree.map(lambda total, new, usual: total + new - usual, excess, squares, steering)
            progress.show("solving simulated records", solved, self._sets)
            progress.pause("sets", partial(tuple, (solved, excess)))
        self.correction = jax.tree.map(lambda total: total / self._sets, excess)


class _SimulatedSlopes(Laplace):
    likelihood: SimulatedLikelihood

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.mode.log_density))

    def inverse_form(self, right_sides: np.ndarray) -> np.ndarray:
        tolerance = _ROUGH_INFORMATION_TOLERANCE if self.likelihood.correction is None else _INFORMATION_TOLERANCE
        form = np.array([right_sides @ solution for solution in self._solutions(iter(right_sides), tolerance)])
        return (form + form.T) / 2

    def _solutions(self, right_sides: Iterator[np.ndarray], tolerance: float) -> Iterator[np.ndarray]:
        for _, solution in self._finder.solve(self.mode, map(self._layout.vector, right_sides), tolerance):
            yield flattened(solution)

    def expected_squares(self, term: int) -> np.ndarray:
        root = self.mode.position.random[term].root
        return root.T @ self._expectations.of_terms[term] @ root

    def expected_slope_squares(self) -> np.ndarray:
        return np.array(self._expectations.of_slopes)

    @cached_property
    def _relationships(self) -> list[Relationship]:
        return relationships_at(self.likelihood.terms, self.mode.position)

    @cached_property
    def error_covariances(self) -> ErrorCovariances:
        """A row's predictors have the errors R − var(ê)."""
        residual_covariances = np.linalg.inv(self.invertible_weights)
        of_residuals = residual_covariances @ self._expectations.of_scores.T @ residual_covariances
        is_observed = self.likelihood.observed
        rows = (residual_covariances - of_residuals).T * is_observed * is_observed[:, None]
        return ErrorCovariances(rows, np.zeros((0, 0)), np.zeros(self.mode.expansion.cross.shape))

    @cached_property
    def _expectations(self) -> _Squares:
        correction = self.likelihood.correction
        return self.steering_mean if correction is None else jax.tree.map(np.add, self.steering_mean, correction)

    @cached_property
    def steering_mean(self) -> _Squares:
        count = self.likelihood.steering_sets
        totals = reduce(partial(jax.tree.map, np.add), self.squares_of(range(count)))
        return jax.tree.map(lambda total: total / count, totals)

    def squares_of(self, sets: range) -> Iterator[_Squares]:
        unsolved: deque[np.ndarray] = deque()

        def right_sides() -> Iterator[np.ndarray]:
            for index in sets:
                rng = np.random.default_rng([self.likelihood.seed, 1, index])  # not that of the standard errors' draws
                unsolved.append(self._simulated_scores(rng))
                yield self.to_equations(unsolved[-1])

        for solution in self._solutions(right_sides(), _TOLERANCE):
            yield self._squares(solution, unsolved.popleft() - self._weighted(self.to_rows(solution)))

    @cached_property
    def _root_of_weights(self) -> Float[np.ndarray, "row trait trait"]:
        return np.linalg.cholesky(self.invertible_weights) * self.likelihood.observed.T[:, :, None]

    def _weighted(self, by_row: Float[np.ndarray, "trait row"]) -> Float[np.ndarray, "trait row"]:
        return np.einsum("abr,br->ar", self.mode.expansion.rows.weights, by_row)

    def _simulated_scores(self, rng: np.random.Generator) -> Float[np.ndarray, "trait row"]:
        """R⁻¹y, for records y without fixed effects."""
        layout = self._layout
        by_term = zip(self._relationships, layout.component_counts, strict=True)
        random = tuple(relationship.draw(rng, component_count) for relationship, component_count in by_term)
        effects = flattened(Vector(np.zeros(layout.fixed_size), random, np.zeros(layout.family_size)))
        normals = rng.standard_normal(self.likelihood.observed.shape)
        return self._weighted(self.to_rows(effects)) + np.einsum("rab,br->ar", self._root_of_weights, normals)

    def _squares(self, solution: np.ndarray, scores: Float[np.ndarray, "trait row"]) -> _Squares:
        of_terms = []
        solutions = self._layout.vector(solution).random
        by_term = zip(self._relationships, solutions, self.mode.position.random, strict=True)
        for relationship, z, (_, root) in by_term:
            of_terms.append(unstandardised(z @ relationship.precision.times_on_host(z).T, root))
        of_slopes = [
            np.vdot(solutions[term], solutions[term] @ of_inverse) for term, of_inverse, _ in self.relationship_slopes
        ]
        return _Squares(of_terms, scores[:, None] * scores, of_slopes)
