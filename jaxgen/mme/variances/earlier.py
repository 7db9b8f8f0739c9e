"""The variances of an earlier run, as the values at which to solve."""

from jaxgen.mme.variances.coordinates import Values
from jaxgen.parameters.given import GivenValues
from jaxgen.problem.earlier_run import EarlierRun
from jaxgen.problem.given_values import dispersion_from
from jaxgen.problem.problem import Problem
from jaxgen.problem.reuse.estimates import carried_over


def earlier_values(problem: Problem, start: Values, run: EarlierRun) -> Values:
    """What the model leaves unknown, from a run's point estimates. Its thresholds belong to the mode."""
    estimates = carried_over(problem, run) | problem.parameters.known
    for labelled, shape in zip(problem.families, start.family_parameters, strict=True):
        estimates |= {
            name: float(value)
            for name, value in labelled.parameters.named(shape).items()
            if name.startswith("threshold[")
        }
    found = dispersion_from(problem, GivenValues(estimates, run.source, strict=True))
    return Values([root @ root.T for root in found.roots], found.family_parameters)
