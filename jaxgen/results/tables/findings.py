"""What a run records of its mixtures and Box-Cox scales, beyond their parameters."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from scipy import special

from jaxgen.estimands.effects.origins import covariate_of, into_average_record
from jaxgen.estimands.effects.report import Averages, ReportedEffects
from jaxgen.estimands.parameters.heritability import NamedValues
from jaxgen.problem.problem import Problem
from jaxgen.results.tables.records import fitted_and_residual
from jaxgen.results.tables.scales import Scales

_FEWEST_RECORDS, _LEAST_SHARE = 3, 5e-4
_LEAST_GAP = 0.1  # in SDs of the records
_SOMETIMES = 0.025  # of the draws


def mixture_warnings(problem: Problem, parameters: NamedValues) -> Iterator[str]:
    for at, trait in enumerate(problem.model.trait):
        name, count, cure = trait.name, problem.design.families[at].count.sum(), "The records support fewer components."
        for k in range(1, trait.mixed + 1) if trait.mixed > 1 else ():
            share = np.quantile(parameters[f"proportion[{name}.{k}]"], _SOMETIMES)
            if share < max(_FEWEST_RECORDS / count, _LEAST_SHARE):
                yield f"Component {k} of {name} empties: some draws give it {share * count:.1f} records. {cure}"
        shifts = [np.zeros(1), *(parameters[f"shift[{name}.{k}]"] for k in range(2, trait.mixed + 1))]
        for k, (lower, upper) in enumerate(pairwise(shifts), 1):
            if np.quantile(upper - lower, _SOMETIMES) < _LEAST_GAP * problem.records.units[at]:
                yield f"Components {k} and {k + 1} of {name} have nearly the same mean in some draws. {cure}"


def typical_records(
    problem: Problem, effects: ReportedEffects, averages: Averages, parameters: NamedValues
) -> dict[str, dict[str, float]]:
    """For each Box-Cox trait: λ, and the median and residual variance of the average record at breeding values of 0."""
    scales, found = Scales(problem, parameters), {}
    for at, power in scales.powers.items():
        name, own, rows = problem.model.names[at], problem.records.powers[at], problem.records.observed[at]
        residual = fitted_and_residual(problem, averages, scales)[1][at, rows].mean()
        genetic, log_multiplier = _genetic_parts(at, problem, effects)
        residual += genetic * scales.factors[at]
        # Taken relative to the geometric mean, which keeps its digits at any power.
        relative = special.boxcox(problem.records.response[at, rows] / own.geometric_mean, power).mean()
        median = own.geometric_mean * special.inv_boxcox(relative - residual / own.geometric_mean**power, power)
        variance = np.mean(parameters[f"average_variance[{name}]"] * scales.from_own_scales(at) ** 2)
        variance *= np.exp(log_multiplier)
        found[name] = {"boxcox": power, "median": float(median), "residual_variance": float(variance)}
    return found


def _genetic_parts(trait: int, problem: Problem, effects: ReportedEffects) -> tuple[float, float]:
    """What published breeding values add to a trait's average record, and what a base adds to its log variance."""
    records = problem.records
    for reported, values in zip(problem.reporting.random, effects.random, strict=True):
        if not reported.first.is_genetic:
            continue
        components = reported.first.matrix.components
        on_mean = 0.0
        for component, of_animals in zip(components, values, strict=False):
            if component.trait == trait and not component.part:
                animals = problem.links[component.role, component.group][records.observed[trait]]
                on_mean += np.mean(of_animals[animals] * covariate_of(component, records))
        base = effects.base[0][: len(components)] if effects.base else np.zeros(len(components))
        return on_mean, into_average_record(trait, components, records)[1] @ base
    return 0, 0
