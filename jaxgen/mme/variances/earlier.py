"""The variances of an earlier run, as the values at which to solve."""

from jaxgen.mme.variances.coordinates import Values
from jaxgen.problem.earlier_run import EarlierRun
from jaxgen.problem.given_values import GivenValues, dispersion_from
from jaxgen.problem.problem import Problem
from jaxgen.problem.reuse.estimates import carried_over


def earlier_values(problem: Problem, start: Values, run: EarlierRun) -> Values:
    """What the model leaves unknown, from a run's point estimates. Its thresholds belong to the mode."""
    estimates = carried_over(problem, run) | problem.parameters.known
    for labelled, shape in zip(problem.families, start.shapes, strict=True):
        estimates |= {name: float(value) for name, value in labelled.parameters(shape) if name.startswith("threshold[")}
    found = dispersion_from(problem, GivenValues(estimates, run.source, strict=True))
    return Values([root @ root.T for root in found.roots], found.shapes)
