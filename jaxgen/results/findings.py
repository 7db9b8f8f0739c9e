"""What a run records of its mixtures, thresholds and Box-Cox scales, beyond their parameters."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from scipy import special

from jaxgen.design.heritability import Named
from jaxgen.design.problem import Problem
from jaxgen.model.report import Averages
from jaxgen.results.records import fitted_and_residual
from jaxgen.results.scales import Scales
from jaxgen.spec.formula import term_name

_FEWEST_RECORDS, _LEAST_SHARE = 3, 5e-4
_LEAST_GAP = 0.1  # in SDs of the records
_SOMETIMES = 0.025  # of the draws


def mixture_warnings(problem: Problem, parameters: Named) -> Iterator[str]:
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


def threshold_warnings(problem: Problem, parameters: Named) -> Iterator[str]:
    """Each wide prior of a fixed class favours a larger scale of the liability, and so a larger animal variance."""
    for trait, basis in zip(problem.model.trait, problem.fixed.bases, strict=True):
        if (
            trait.is_ordinal
            and trait.animal_column
            and basis.sets
            and (h2 := parameters.get(f"h2[{trait.name}]")) is not None
        ):
            bias, term = basis.rank * h2.var() / (2 * (1 - h2.mean())), term_name(basis.sets[0].term)
            if bias > h2.std():
                yield (
                    f"h2[{trait.name}] is likely to be too high, as it is in any threshold animal model with many "
                    f"small fixed classes. Fit {term} as a random term to estimate it."
                )


def typical_records(problem: Problem, averages: Averages, parameters: Named) -> dict[str, dict[str, float]]:
    """For each Box-Cox trait: λ, the average fitted value in the records' units, and the residual variance there."""
    scales, found = Scales(problem, parameters), {}
    for at, power in scales.powers.items():
        name, own, rows = problem.model.names[at], problem.records.powers[at], problem.records.observed[at]
        residual = fitted_and_residual(problem, averages, scales)[1][at, rows].mean()
        # Taken relative to the geometric mean, which keeps its digits at any power.
        relative = special.boxcox(problem.records.response[at, rows] / own.geometric_mean, power).mean()
        median = own.geometric_mean * special.inv_boxcox(relative - residual / own.geometric_mean**power, power)
        variance = np.mean(parameters[f"average_variance[{name}]"] * scales.from_own_scales(at) ** 2)
        found[name] = {"boxcox": power, "median": float(median), "residual_variance": float(variance)}
    return found
