"""The joint mode of the effects and thresholds at given variances, by Newton's method. BLUP is one case."""

from collections.abc import Iterable, Iterator
from itertools import islice
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxgen.design.fixed.basis import typical_sizes
from jaxgen.mme.equations.matrix_free import Expansion, MixedModelEquations, Vector
from jaxgen.model.position import Position
from jaxgen.problem.problem import Problem
from jaxgen.runtime import devices, transfer

TOLERANCES = {"float64": 1e-9, "float32": 1e-4}

_MOST_STEPS, _MOST_HALVINGS = 100, 30
_NEARLY_FLAT = 1e-8  # the precision of a latent trait's fixed effects: it only keeps a class with extreme scores finite
_INEXACT = 1e-3  # the tolerance of a step that another will follow
_ROUGH, _BEYOND_CACHE = 2e-5, 300_000  # that of a step in float32, which serves beyond so many levels
_MOST_LANES, _UNKNOWNS_AT_ONCE = 64, 1e8  # of the right sides that an accelerator solves side by side
_CPU_LANES = 1  # four or eight are no faster there


class JointMode(NamedTuple):
    """On the host. `residual` is the length of the gradient, relative to that with no effects."""

    position: Position
    expansion: Expansion
    log_density: float
    steps: int
    iterations: int
    residual: float
    converged: bool


class ModeFinder:
    """`directions` span the entries of the traits' shapes that belong to the mode."""

    def __init__(self, problem: Problem, directions: np.ndarray, precision: str, device: Any) -> None:
        design, free = problem.design, np.ones(problem.fixed.size, bool)
        for factor in design.factors:
            free[factor.place] = factor.free.ravel()
        diagonals = tuple(term.precision.diagonal() for term in design.random)
        self.host = MixedModelEquations(
            design, directions, free, problem.fixed.typical, _nearly_flat(problem), diagonals
        )
        self._setting, self.tolerance = (precision, device), TOLERANCES[precision]
        self._system, self._no_offset = transfer.put((self.host, 0 * design.response), *self._setting)
        self.is_quadratic = all(family.is_gaussian for family in design.families)
        levels = sum(map(len, self.host.diagonals))
        self._is_large = self.is_quadratic and levels > _BEYOND_CACHE
        affordable = np.clip(_UNKNOWNS_AT_ONCE / (problem.fixed.size + design.response.size + levels), 1, _MOST_LANES)
        self._lanes = _CPU_LANES if device.platform == "cpu" else int(affordable)
        self._size = 1.0  # of the longest gradient yet, in squared standard errors; a start may be at the mode already

    def call(self, method: Any, *arguments: Any, lanes: int = 1) -> Any:
        """One of the system's methods, on the device."""
        precision, device = self._setting
        cast = jax.tree.map(lambda x: x if isinstance(x, jax.Array) else np.asarray(x, precision), arguments)
        return devices.compiled(method, device.platform, lanes)(self._system, *cast)

    def expand(self, position: Position, offset: np.ndarray | None = None) -> Expansion:
        return _on_host(
            self.call(MixedModelEquations.survey, position, self._no_offset if offset is None else offset)[0]
        )

    def solve(self, mode: JointMode, rights: Iterable[Vector], tolerance: float) -> Iterator[tuple[Vector, Vector]]:
        """Each right side with its solution. They are solved a few at a time, and the last few are filled up."""
        rights = iter(rights)
        while some := list(islice(rights, self._lanes)):
            stacked = jax.tree.map(lambda *x: np.stack(x, axis=-1), *some, *some[-1:] * (self._lanes - len(some)))
            arguments = mode.position, mode.expansion, stacked, tolerance
            solved = _on_host(self.call(MixedModelEquations.solve_side_by_side, *arguments, lanes=self._lanes))
            for lane, right in enumerate(some):
                yield right, jax.tree.map(itemgetter((..., lane)), solved)

    def find(self, position: Position) -> JointMode:
        position, iterations = transfer.put(position, *self._setting), 0
        expansion, log_density, gradient = self.call(MixedModelEquations.survey, position, self._no_offset)
        for steps in range(_MOST_STEPS + 1):  # noqa: B007
            enough = self.tolerance**2 * self._size
            relative = _INEXACT if not self.is_quadratic else _ROUGH if self._is_large else self.tolerance / 2
            solved = self.call(
                MixedModelEquations.solve_roughly if self._is_large else MixedModelEquations.solve,
                position,
                expansion,
                gradient,
                relative,
                enough,
            )
            self._size, iterations = max(self._size, float(solved.size)), iterations + int(solved.iterations)
            if not solved.iterations or (found := self._searched(position, solved.vector, log_density)) is None:
                break
            position, (expansion, log_density, gradient) = found
        residual = (float(solved.size) / self._size) ** 0.5
        converged = residual <= 100 * self.tolerance  # a true gradient is rounded more than the iterations' own
        return JointMode(
            _on_host(position), _on_host(expansion), float(log_density), steps, iterations, residual, converged
        )

    def _searched(self, position: Position, step: Vector, log_density: Any) -> tuple[Position, Any] | None:
        """The longest of a step's halvings that loses no more than rounding would."""
        slack = self.tolerance * 1e-2 * (1 + abs(float(log_density)))
        for halvings in range(_MOST_HALVINGS):
            moved = self.call(MixedModelEquations.moved, position, step, 0.5**halvings)
            survey = self.call(MixedModelEquations.survey, moved, self._no_offset)
            if survey[1] >= log_density - slack:
                return moved, survey
        return None


def _nearly_flat(problem: Problem) -> np.ndarray:
    """The prior precision of each fixed effect."""
    fixed = problem.fixed
    precision = np.zeros(fixed.size)
    for trait in fixed.with_priors:
        precision[fixed.places[trait]] = _NEARLY_FLAT
        precision[fixed.dense_columns(trait)] *= typical_sizes(fixed.bases[trait].columns) ** 2
    return precision


def _on_host(tree: Any) -> Any:
    return jax.tree.map(lambda x: np.asarray(x, float), tree)
