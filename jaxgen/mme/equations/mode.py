"""The joint mode of the effects and thresholds at given variances, by Newton's method. BLUP is one case."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from itertools import islice
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxgen.design.fixed.basis import typical_sizes
from jaxgen.design.fixed.effects import FixedEffects
from jaxgen.design.random import LabelledTerm
from jaxgen.linalg.conjugate_gradients import MOST_ITERATIONS, IterativeSolution
from jaxgen.mme.equations.matrix_free import Expansion, Linearisation, MixedModelEquations
from jaxgen.mme.equations.progress import SolveProgress
from jaxgen.mme.equations.unknowns import EquationLayout, Vector
from jaxgen.model.expected_information import inflated_traits
from jaxgen.model.joint import Design
from jaxgen.model.position import Position
from jaxgen.runtime import devices, splitting, transfer

TOLERANCES = {"float64": 1e-9, "float32": 1e-4}
"""The relative residual to which the equations are solved."""

POSITION = "position"
"""The name under which a search offers its state."""

_MOST_STEPS = 100
_MOST_HALVINGS = 30
_ROUNDING_ALLOWANCE = 100  # times the tolerance: a true gradient is rounded more than the iterations' residual
_NEARLY_FLAT = 1e-8  # the precision of a latent trait's fixed effects: it only keeps a class with extreme scores finite
_INEXACT_TOLERANCE = 1e-3  # of a step that another will follow

# Gaussian models with more levels than a cache holds take their steps in float32, each to this tolerance.
_MOST_LEVELS_IN_CACHE = 300_000
_FLOAT32_TOLERANCE = 2e-5

# These limit the right sides that an accelerator solves side by side.
_MOST_LANES = 64
_MOST_UNKNOWNS_AT_ONCE = 1e8
_CPU_LANES = 1  # four or eight are no faster there

# A search pauses after so much work, in iterations times equations and words of genotypes. That takes a core some 10 s.
_WORK_BETWEEN_PAUSES = 5e8
_FEWEST_BETWEEN_PAUSES = 50


class JointMode(NamedTuple):
    """The mode and the expansion about it, on the host.

    It took so many Newton `steps`, and so many `iterations` of conjugate gradients in all. `residual` is the length of
    the gradient, relative to that with no effects.
    """

    position: Position
    expansion: Expansion
    log_density: float
    steps: int
    iterations: int
    residual: float
    converged: bool


class ModeFinder:
    """Holds the equations on a device, and solves them there. `equations` is their copy on the host.

    The columns of `family_directions` span the changes in the families' parameters that belong to the mode. Packed
    genotypes are split among all devices of that kind. `work` measures one iteration.
    """

    def __init__(
        self,
        design: Design,
        fixed: FixedEffects,
        terms: list[LabelledTerm],
        family_directions: np.ndarray,
        precision: str,
        device: Any,
        progress: SolveProgress,
        least_fixed_precision: float = 0.0,
    ) -> None:
        self.progress = progress
        self.equations = _equations(design, fixed, terms, family_directions, least_fixed_precision)
        self.layout = EquationLayout(fixed.size, design.random, family_directions.shape[1])
        self.tolerance = TOLERANCES[precision]
        self.is_gaussian = all(family.is_gaussian for family in design.families)
        self.work = self.layout.size + splitting.large_size(design)

        self._precision = precision
        self._devices = tuple(jax.devices(device.platform)) if splitting.large_arrays(design) else (device,)
        no_offset = np.zeros((design.predictor_count, design.response.shape[1]))
        self._on_device, self._no_offset = self._put((self.equations, no_offset))

        level_count = sum(term.precision.size for term in design.random)
        self._steps_in_float32 = self.is_gaussian and level_count > _MOST_LEVELS_IN_CACHE
        self._lanes = _affordable_lanes(fixed.size + design.response.size + level_count, device.platform)
        # This is in squared standard errors. It outlasts a search, since the next may start at the mode already.
        self._largest_gradient_square = 1.0

    def _put(self, tree: Any) -> Any:
        return splitting.put_in_parts(transfer.cast(tree, self._precision), self._devices)

    def call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        """Run a method of `MixedModelEquations` on the device."""
        cast = jax.tree.map(lambda x: x if isinstance(x, jax.Array) else np.asarray(x, self._precision), arguments)
        program = devices.compiled(splitting.in_parts(method, self._devices), self._devices[0].platform)
        return program(self._on_device, *cast)

    def expand(self, position: Position, offset: np.ndarray | None = None) -> Expansion:
        """The expansion about a position, with any `offset` added to its linear predictors, on the host."""
        return _on_host(self._linearise(position, offset).expansion)

    def with_expected_weights(self, mode: JointMode) -> JointMode:
        """The mode with weights from which errors can be drawn. Only those of zero-inflated counts change."""
        if not inflated_traits(self.equations.design):
            return mode
        expansion = self.call(MixedModelEquations.expand_as_expected, mode.position, self._no_offset)
        return mode._replace(expansion=_on_host(expansion))

    def _linearise(self, position: Position, offset: np.ndarray | None = None) -> Linearisation:
        return self.call(MixedModelEquations.linearise, position, self._no_offset if offset is None else offset)

    def solve(
        self, mode: JointMode, right_sides: Iterable[Vector], tolerance: float
    ) -> Iterator[tuple[Vector, Vector]]:
        """Each right side with its solution. They are read and solved a few at a time."""
        solve: Callable[..., Vector] = MixedModelEquations.solve_side_by_side
        if self._steps_in_float32 and tolerance >= _FLOAT32_TOLERANCE:
            solve = MixedModelEquations.solve_side_by_side_in_float32
        right_sides = iter(right_sides)
        while batch := list(islice(right_sides, self._lanes)):
            padding = [batch[-1]] * (self._lanes - len(batch))
            stacked = jax.tree.map(lambda *lanes: np.stack(lanes, axis=-1), *batch, *padding)
            arguments = (mode.position, mode.expansion, stacked, tolerance)
            solutions = _on_host(self.call(solve, *arguments))
            for lane, right_side in enumerate(batch):
                yield right_side, jax.tree.map(itemgetter((..., lane)), solutions)

    def better_start(self, guess: Position, no_effects: Position) -> Position:
        """The more probable of the two. The gradient with no effects stays the measure of all residuals."""
        position = self._put(no_effects)
        linearisation = self._linearise(position)
        _, iterate = self._iterate(position, linearisation, 0, 0, self._no_iterations)
        self._largest_gradient_square = max(self._largest_gradient_square, float(iterate.right_side_square))
        is_better = self._linearise(self._put(guess)).log_density >= linearisation.log_density
        return guess if is_better else no_effects

    def find(self, start: Position) -> JointMode:
        """The mode at the start's variances."""
        position = self._put(start)
        linearisation = self._linearise(position)
        iterations = 0
        for steps in range(_MOST_STEPS + 1):  # noqa: B007
            step, newton = self._newton_step(position, linearisation, iterations)
            iterations += int(newton.iterations)
            if not newton.iterations:
                break
            improved = self._line_search(position, step, linearisation.log_density)
            if improved is None:
                break
            position, linearisation = improved
            self._pause(position)

        residual = self._relative(newton.right_side_square)
        return JointMode(
            position=_on_host(position),
            expansion=_on_host(linearisation.expansion),
            log_density=float(linearisation.log_density),
            steps=steps,
            iterations=iterations,
            residual=residual,
            converged=residual <= _ROUNDING_ALLOWANCE * self.tolerance,
        )

    def _relative(self, square: Any) -> float:
        return (abs(float(square)) / self._largest_gradient_square) ** 0.5

    def _pause(self, position: Position) -> None:
        self.progress.pause(POSITION, partial(_on_host, position))

    def _newton_step(
        self, position: Position, linearisation: Linearisation, earlier_iterations: int
    ) -> tuple[Vector, IterativeSolution]:
        """C⁻¹ times the gradient. It takes no iterations if the gradient is negligible."""
        between_pauses = max(int(_WORK_BETWEEN_PAUSES / self.work), _FEWEST_BETWEEN_PAUSES)
        negligible_square = self.tolerance**2 * self._largest_gradient_square
        iterate = self._no_iterations
        while True:
            limit = min(int(iterate.iterations) + between_pauses, MOST_ITERATIONS)
            step, iterate = self._iterate(position, linearisation, negligible_square, limit, iterate)
            self._largest_gradient_square = max(self._largest_gradient_square, float(iterate.right_side_square))
            done = int(iterate.iterations)
            remark = f"relative residual {self._relative(iterate.residual_square):.0e}"
            self.progress.show("iterating", earlier_iterations + done, remark=remark)
            if done < limit or done == MOST_ITERATIONS:
                return step, iterate
            if improved := self._line_search(position, step, linearisation.log_density):
                self._pause(improved[0])

    @cached_property
    def _no_iterations(self) -> IterativeSolution:
        zeros = self._put(self.layout.vector(np.zeros(self.layout.size)))
        return IterativeSolution(zeros, zeros, zeros, *self._put(tuple(np.zeros(()) for _ in range(4))))

    def _iterate(
        self, position: Position, linearisation: Linearisation, *limits: Any
    ) -> tuple[Vector, IterativeSolution]:
        """The `limits` are those of `conjugate_gradients` that follow its tolerance."""
        expansion, _, gradient = linearisation
        iterate = MixedModelEquations.iterate
        tolerance = self.tolerance / 2 if self.is_gaussian else _INEXACT_TOLERANCE
        if self._steps_in_float32:
            iterate = MixedModelEquations.iterate_in_float32
            tolerance = _FLOAT32_TOLERANCE
        return self.call(iterate, position, expansion, gradient, tolerance, *limits)

    def _line_search(self, position: Position, step: Vector, log_density: Any) -> tuple[Position, Linearisation] | None:
        """Take the longest of a step's halvings that loses no more density than rounding would, if there is one."""
        rounding = self.tolerance * 1e-2 * (1 + abs(float(log_density)))
        for halvings in range(_MOST_HALVINGS):
            moved = self.call(MixedModelEquations.moved, position, step, 0.5**halvings)
            linearisation = self._linearise(moved)
            if linearisation.log_density >= log_density - rounding:
                return moved, linearisation
        return None


def _equations(
    design: Design,
    fixed: FixedEffects,
    terms: list[LabelledTerm],
    family_directions: np.ndarray,
    least_precision: float,
) -> MixedModelEquations:
    is_free = np.ones(fixed.size, bool)
    for factor in design.factors:
        is_free[factor.place] = factor.free.ravel()

    prior_precision = np.zeros(fixed.size)
    for trait in fixed.traits_with_priors:
        prior_precision[fixed.places[trait]] = _NEARLY_FLAT
        prior_precision[fixed.dense_columns(trait)] *= typical_sizes(fixed.bases[trait].columns) ** 2
    prior_precision = np.maximum(prior_precision, least_precision)

    diagonals = tuple(term.precision.diagonal() for term in design.random)
    by_term = enumerate(term.relationship.free_coordinates() for term in terms)
    coordinates = {term_index: free for term_index, free in by_term if free is not None}
    return MixedModelEquations(
        design, family_directions, is_free, fixed.typical, prior_precision, diagonals, coordinates
    )


def _affordable_lanes(unknowns_per_lane: int, platform: str) -> int:
    if platform == "cpu":
        return _CPU_LANES
    return int(np.clip(_MOST_UNKNOWNS_AT_ONCE / unknowns_per_lane, 1, _MOST_LANES))


def _on_host(tree: Any) -> Any:
    return jax.tree.map(lambda array: np.asarray(array, float), tree)
