"""The whole evaluation and partial ones. Hidden rows keep their places, so all share one compiled program."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxgen.errors import InputError
from jaxgen.linalg.arrays import flattened
from jaxgen.mcmc.start import Starts
from jaxgen.mme.equations.mode import JointMode
from jaxgen.mme.equations.progress import SolveProgress
from jaxgen.mme.run import Solver
from jaxgen.mme.variances.values import VarianceParameters
from jaxgen.problem.problem import Problem

_LEAST_FIXED_PRECISION = 1e-6  # so that a class whose records are all hidden still has an equation
_DRAWS = 20  # for error variances that cannot be exact. Only averages over many records depend on them.
_TOLERANCE = 1e-4  # of a solve, whose quadratic form errs by the square of that


class Evaluation(NamedTuple):
    solver: Solver
    mode: JointMode

    @property
    def unknowns(self) -> np.ndarray:
        return self.solver.finder.layout.flat_effects(self.mode.position)

    def error_variances(self, functions: np.ndarray) -> np.ndarray:
        """k′C⁻¹k for each row k."""
        layout = self.solver.finder.layout
        solved = self.solver.finder.solve(self.mode, map(layout.vector, functions), _TOLERANCE)
        return np.array([flattened(function) @ flattened(solution) for function, solution in solved])


def partial_evaluation(
    problem: Problem, whole: JointMode, is_hidden: np.ndarray, precision: str, device: Any, progress: SolveProgress
) -> Evaluation:
    """That without these rows, at the whole one's variances. It starts afresh, so it learns nothing else from that."""
    _require_estimable(problem, is_hidden)
    design = problem.design
    is_seen = ~is_hidden
    without_rows = replace(
        design,
        residuals=replace(design.residuals, scale=design.residuals.scale * is_seen),
        families=tuple(replace(family, count=family.count * is_seen) for family in design.families),
    )
    solver = Solver(replace(problem, design=without_rows), precision, device, _DRAWS, progress, _LEAST_FIXED_PRECISION)
    start = VarianceParameters.of(whole.position.dispersion).put_into(Starts(problem).central())
    return Evaluation(solver, solver.finder.find(start))


def _require_estimable(problem: Problem, is_hidden: np.ndarray) -> None:
    """Refuse to hide all the records of a category or of a fixed group, which nothing else can place."""
    records = problem.records
    for trait, categories in records.categories.items():
        seen = records.response[trait, records.observed[trait] & ~is_hidden].astype(int)
        if lost := [categories[index] for index in np.setdiff1d(range(len(categories)), seen)]:
            name = problem.model.names[trait]
            raise InputError(f"All records of {name} in category '{lost[0]}' would be hidden. Hide fewer records.")

    for term in problem.terms:
        if term.arrays.precision.flat_count:
            levels = np.array([term.by_row(component) for component in range(len(term.matrix.components))])
            of_all, of_seen = (
                term.relationship.group_contributions(np.bincount(term.held[rows[rows >= 0]], minlength=term.size))
                for rows in (levels, levels[:, ~is_hidden])
            )
            if lost := list(np.array(term.groups)[(of_all > 0) & (of_seen == 0)]):
                raise InputError(
                    f"All records from the fixed group '{lost[0]}' would be hidden, so nothing could estimate it. Join "
                    "it to an earlier group, or make the groups random."
                )
