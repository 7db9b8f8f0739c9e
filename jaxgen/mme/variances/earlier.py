"""The variances of an earlier run, as the values at which to solve."""

from jaxgen.mme.variances.values import VarianceParameters
from jaxgen.parameters.given import GivenValues
from jaxgen.problem.earlier_run import EarlierRun
from jaxgen.problem.given_values import dispersion_from
from jaxgen.problem.problem import Problem
from jaxgen.problem.reuse.estimates import carried_over
from jaxgen.spec.trait import ZERO


def earlier_parameters(problem: Problem, start: VarianceParameters, run: EarlierRun) -> VarianceParameters:
    """What the model leaves unknown, from a run's point estimates.

    Thresholds and the effects on extra zeros belong to the mode and are solved for anew, so they keep their values from
    the `start`.
    """
    estimates = carried_over(problem, run) | problem.parameters.known
    for family, parameters in zip(problem.families, start.family_parameters, strict=True):
        for name, value in family.parameters.named(parameters).items():
            if name.startswith(("threshold[", f"{ZERO}[")):
                estimates[name] = float(value)
    return VarianceParameters.of(dispersion_from(problem, GivenValues(estimates, run.source, strict=True)))
