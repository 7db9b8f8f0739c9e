"""The inverse of mixed-model equations that are never assembled.

Solves are by conjugate gradients. All else is estimated from exact draws x ~ N(0, C⁻¹), each of which solves Cx = b for
a draw b ~ N(0, C) (García-Cortés and Sorensen 1996).
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float
from scipy import sparse

from jaxgen.design.random import LabelledTerm
from jaxgen.estimands.error_variances.sharpening import DrawnVariances
from jaxgen.linalg.arrays import flattened
from jaxgen.mme.equations.conditioning import LevelConditioning, MeanConditioning
from jaxgen.mme.equations.functions import LinearFunctions, SparseFunctions, distinct_sparse_parts
from jaxgen.mme.equations.inverse import DrawReader, EquationsInverse, MatrixPair, PredictionErrors, few_rows
from jaxgen.mme.equations.matrix_free import MixedModelEquations
from jaxgen.mme.equations.mode import JointMode, ModeFinder
from jaxgen.mme.equations.unknowns import Vector
from jaxgen.model.position import Position
from jaxgen.relationships.interface import Relationship

_DRAW_TOLERANCE = 1e-3  # a draw's sampling error is far larger
_MEAN_TOLERANCE = 1e-4
_BATCHES = 5  # of draws, whose differences show the noise

# As many draws are taken by default as this much work allows, in equations and words of genotypes, within these bounds.
_WORK_OF_ALL_DRAWS = 8e7
_FEWEST_DRAWS, _MOST_DRAWS = 20, 50


def affordable_draws(finder: ModeFinder) -> int:
    """A term with more components takes more iterations."""
    work_of_one = finder.work * max(finder.layout.component_counts, default=1)
    return int(np.clip(_WORK_OF_ALL_DRAWS / work_of_one, _FEWEST_DRAWS, _MOST_DRAWS))


def relationships_at(terms: list[LabelledTerm], position: Position) -> list[Relationship]:
    """Each term's, at the position's values of any parameters that it estimates."""
    values = position.term_parameters
    return [term.relationship.at(values[k]) if k in values else term.relationship for k, term in enumerate(terms)]


class DrawSettings(NamedTuple):
    """How many draws to take, and from which seed."""

    draws: int
    seed: int


class _Sums(NamedTuple):
    """All that is kept of the draws so far: sums of squares of the sparse parts and of the other functions."""

    of_sparse_parts: list[Float[np.ndarray, "batch function"]]
    of_others: list[Float[np.ndarray, " function"]]
    readings: list[Any]


class MatrixFreeInverse(EquationsInverse):
    """Holds only a few draws at a time. Every call repeats the same random numbers, at any mode."""

    name = "draws"

    def __init__(self, finder: ModeFinder, terms: list[LabelledTerm], settings: DrawSettings, mode: JointMode) -> None:
        self.draws = settings.draws
        self._finder = finder
        self._layout = finder.layout
        self._relationships = relationships_at(terms, mode.position)
        self._settings = settings
        self._mode = finder.with_expected_weights(mode)

    def solve(self, right_sides: np.ndarray, tolerance: float = 0.0) -> np.ndarray:
        tolerance = max(tolerance, self._finder.tolerance)
        solved = self._finder.solve(self._mode, map(self._layout.vector, right_sides), tolerance)
        return np.reshape([flattened(solution) for _, solution in solved], right_sides.shape)

    def covariances(self, pairs: Sequence[MatrixPair]) -> list[np.ndarray]:
        covariances = [np.zeros(left.shape[0]) for left, _ in pairs]
        for _, draw in self._draws():
            for covariance, (left, right) in zip(covariances, pairs, strict=True):
                covariance += (left @ draw) * (right @ draw) / self.draws
        return covariances

    def prediction_errors(
        self,
        functions: Sequence[LinearFunctions],
        few_unknowns: np.ndarray,
        reader: DrawReader | None = None,
        few_functions: sparse.csr_array | None = None,
    ) -> PredictionErrors:
        """Draws serve only for what is left to chance given some wide means, and given all other unknowns."""
        parts = distinct_sparse_parts(functions)
        others = [function for function in functions if function.sparse_part is None]
        levels = LevelConditioning(self._conditional_variances(), self._layout)
        means = MeanConditioning(functions, self._solve_roughly)
        few = few_rows(few_unknowns, few_functions, self._layout.size)

        def read(draw: np.ndarray) -> Any:
            return few @ means.given(draw), None if reader is None else reader.read(draw)

        sums = self._summed_draws(parts, others, read, levels, means)
        batch_sizes = np.bincount(np.arange(self.draws) % _BATCHES)[:, None]
        of_others = iter(sums.of_others)
        noise = {}
        variances = []
        for function in functions:
            part = function.sparse_part
            of_means = means.variances(function, levels)
            if part is None:
                variances.append(of_means + next(of_others) / self.draws)
                continue
            batches = sums.of_sparse_parts[parts.index(part)]
            drawn = batches.sum(axis=0, dtype=float) / self.draws
            conditional = levels.variances(part)
            variances.append(of_means + conditional + drawn)
            noise[part] = DrawnVariances((batches / batch_sizes - drawn).astype(np.float32), [of_means, conditional])

        of_few, readings = zip(*sums.readings, strict=True)
        root = np.vstack([np.array(of_few) / self.draws**0.5, means.root(few)])
        return PredictionErrors(variances, root, list(readings) if reader else [], noise)

    def _summed_draws(
        self,
        parts: list[SparseFunctions],
        others: list[LinearFunctions],
        read: Callable[[np.ndarray], Any],
        levels: LevelConditioning,
        means: MeanConditioning,
    ) -> _Sums:
        sums = self._resumed_sums(parts, others, read)
        for right_side, draw in self._draws(first=len(sums.readings)):
            batch = len(sums.readings) % _BATCHES
            sums.readings.append(read(draw))
            right_side_given_means, given_means = means.taken_out(right_side, draw)
            corrections = levels.corrections(parts, right_side_given_means, given_means)
            for total, part, correction in zip(sums.of_sparse_parts, parts, corrections, strict=True):
                total[batch] += (part.matrix @ given_means) ** 2 + correction
            for total, function in zip(sums.of_others, others, strict=True):
                total += function(given_means) ** 2
            self._finder.progress.pause("errors", lambda: (len(sums.readings), sums))
        return sums

    def _resumed_sums(
        self, parts: list[SparseFunctions], others: list[LinearFunctions], read: Callable[[np.ndarray], Any]
    ) -> _Sums:
        progress = self._finder.progress
        (done,) = progress.resumed("errors", (0,))
        blank = _Sums(
            of_sparse_parts=[np.zeros((_BATCHES, part.matrix.shape[0]), np.float32) for part in parts],
            of_others=[np.zeros(function.count) for function in others],
            readings=[read(np.zeros(self._layout.size))] * done if done else [],
        )
        return progress.resumed("errors", (done, blank))[1]

    def _solve_roughly(self, right_sides: np.ndarray) -> np.ndarray:
        return self.solve(right_sides, _MEAN_TOLERANCE)

    def _conditional_variances(self) -> list[np.ndarray]:
        """For each term, the covariance of each level's effects given all other unknowns."""
        inverse_blocks = self._finder.call(
            MixedModelEquations.inverse_blocks, self._mode.position, self._mode.expansion
        )
        return [np.asarray(by_level) for by_level in inverse_blocks.random]

    def _draws(self, first: int = 0) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """From the `first` on, each right side b ~ N(0, C) with its draw x = C⁻¹b."""
        generators = (np.random.default_rng([self._settings.seed, 0, index]) for index in range(first, self.draws))
        right_sides = map(self._random_right_side, generators)
        solved = self._finder.solve(self._mode, right_sides, max(_DRAW_TOLERANCE, self._finder.tolerance))
        for done, (right_side, solution) in enumerate(solved, first + 1):
            self._finder.progress.show("drawing standard errors", done, self.draws)
            yield flattened(right_side), flattened(solution)

    def _random_right_side(self, rng: np.random.Generator) -> Vector:
        equations = self._finder.equations
        layout = self._layout
        fixed = rng.standard_normal(layout.fixed_size) * equations.is_free * equations.fixed_prior_precision**0.5
        random = tuple(
            relationship.draw_of_inverse(rng, component_count)
            for relationship, component_count in zip(self._relationships, layout.component_counts, strict=True)
        )
        of_prior = Vector(fixed, random, np.zeros(layout.family_size))
        normals = rng.standard_normal(self._mode.expansion.rows.score.size + layout.family_size)
        arguments = (self._mode.position, self._mode.expansion, normals, of_prior)
        return jax.tree.map(np.asarray, self._finder.call(MixedModelEquations.random_right_side, *arguments))
