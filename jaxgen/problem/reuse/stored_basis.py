"""What a run's estimates depend on beyond its model's keys, as run.json holds it for the runs that reuse them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxgen.design.fixed.submodel_terms import SubmodelTerms, factor_names
from jaxgen.estimands.parameters.heritability import NamedValues
from jaxgen.problem.problem import Problem
from jaxgen.records.variables import LegendreCovariates
from jaxgen.spec.formula import Term

_NEAR_ONE = 0.01  # a table's nine digits say too little of such a ratio, if its covariate is large


def basis_record(problem: Problem, parameters: NamedValues) -> dict[str, Any]:
    return {name: _of_trait(problem, at, parameters) for at, name in enumerate(problem.model.names)}


def _of_trait(problem: Problem, at: int, parameters: NamedValues) -> dict[str, Any]:
    labelled = problem.families[at]
    readings = {str(variable): problem.records.variables[variable] for variable in labelled.trait.variables}
    names = (f"ratio[{labelled.trait.name}.{label}]" for label in labelled.variance.contrasts)
    ratios = {name: float(np.mean(parameters[name])) for name in names}
    return {
        "ranges": {name: list(x.range) for name, x in readings.items() if isinstance(x, LegendreCovariates)},
        "categories": problem.records.categories.get(at),
        "classes": {
            "variance": _classes(labelled.variance, problem, at),
            "membership": _classes(labelled.membership, problem, at),
        },
        "origins": {variable.column: list(origin) for variable, origin in labelled.variance.origins.items()},
        "exact_ratios": {name: ratio for name, ratio in ratios.items() if abs(ratio - 1) < _NEAR_ONE},
        "centred_slopes": list(centred_slopes(problem, at)),
    }


def _classes(side: SubmodelTerms, problem: Problem, at: int) -> dict[str, list[str]]:
    """Of each term, with the base first."""
    records = problem.records
    terms = filter(records.factors, side.terms)
    return {factor_names(term, records): list(records.classes(term, records.observed[at]).labels) for term in terms}


def centred_slopes(problem: Problem, at: int) -> Iterator[dict[str, Any]]:
    """The slopes within large factors whose classes' effects are reported at the covariate's mean."""
    records = problem.records
    basis = problem.fixed.bases[at]

    def component(term: Term) -> str:
        return f"{problem.model.names[at]}.{':'.join(variable.column for variable in term)}"

    for level_set in basis.sets:
        if level_set.slope and records.factors(level_set.term) in basis.terms:
            yield {
                "classes": component(records.factors(level_set.term)),
                "slopes": component(level_set.term),
                "covariate": level_set.slope,
                "mean": float(records.covariates(level_set.term)[level_set.slope][basis.rows].mean()),
            }
