"""The kinds of record for which a trait's heritability is quoted: classes, breed groups and points of a covariate."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from jaxgen.data.breeds import Breeds
from jaxgen.design.random import LabelledTerm
from jaxgen.design.records import Records
from jaxgen.spec.formula import BREED_FUNCTIONS, Variable
from jaxgen.spec.trait import Trait

_POINTS = 7  # along a covariate with random slopes
_ROUNDING = 1e-3  # of a column that holds breed shares


class Setting(NamedTuple):
    """`records` hold the covariates at its values. `sources` are its coefficients of breeds' and pairs' variances."""

    label: str
    records: Records
    sources: dict[str, float] | None = None


def along_covariates(at: int, terms: list[LabelledTerm], records: Records) -> Iterator[Setting]:
    """At the recorded values that come nearest to even steps."""
    sloped = (v for term in terms for c in term.matrix.components if c.trait == at for v in c.variables)
    for column in dict.fromkeys(variable.column for variable in sloped):
        values = np.where(records.observed[at], records.table[column].numbers(), np.nan)
        steps = np.linspace(np.nanmin(values), np.nanmax(values), _POINTS)
        on_column = {v: own for v, own in records.variables.items() if v.column == column and isinstance(own, dict)}
        for row in dict.fromkeys(np.nanargmin(abs(values - step)) for step in steps):
            held = {v: {name: x[row] for name, x in own.items()} for v, own in on_column.items()}
            yield Setting(f".{column}={values[row]:g}", records.holding(held))


def breed_groups(
    at: int, trait: Trait, terms: list[LabelledTerm], records: Records, breeds: Breeds
) -> Iterator[Setting]:
    """Each breed and the F1 and F2 of each two that are crossed, if the model has all the variances that they need."""
    genetic = [term for term in terms if term.is_genetic and any(c.trait == at for c in term.matrix.components)]
    if not genetic:
        return
    links = [k for k, component in enumerate(genetic[0].matrix.components) if component.trait == at]
    by_term = [np.append(term.held, -1)[term.by_row(links[0])[records.observed[at]]] for term in genetic]
    recorded = Breeds(breeds.names, breeds.lineage[:, :, np.max(by_term, axis=0)])
    pairs = combinations(range(len(breeds.names)), 2)
    labels, typical = breeds.typical([(a, b) for a, b in pairs if (recorded.shares[a] * recorded.shares[b]).any()])

    coefficients, sources = dict(typical.sources()), {term.matrix.components[0].source for term in genetic}
    covariates = _of_breeds(trait, records, records.observed[at], recorded, typical)
    for k, label in enumerate(labels):
        if all(source in sources for source, own in coefficients.items() if own[k] > 0):
            held = {variable: {name: values[k] for name, values in own.items()} for variable, own in covariates.items()}
            yield Setting(f".{label}", records.holding(held), {source: own[k] for source, own in coefficients.items()})


def _of_breeds(
    trait: Trait, records: Records, rows: np.ndarray, recorded: Breeds, typical: Breeds
) -> dict[Variable, dict[str, np.ndarray]]:
    """The typical animals' values of the covariates that follow from an animal's breeds, however they were supplied."""
    own, other = (np.vstack([b.shares, b.heterozygosity, b.epistasis]).T for b in (recorded, typical))
    found: dict[Variable, dict[str, np.ndarray]] = {}
    for variable in trait.variables:
        if not isinstance(reading := records.variables[variable], dict) or len(reading) > 1:
            continue
        ((name, values),) = reading.items()
        if variable.function in BREED_FUNCTIONS and variable.animal in ("", trait.animal_column):
            found[variable] = {name: typical.covariate(variable.function, variable.breed)}
            continue
        weights = np.linalg.lstsq(own, values[rows], rcond=1e-8)[0]
        if abs(own @ weights - values[rows]).max() < _ROUNDING * np.ptp(values[rows]):
            found[variable] = {name: other @ weights}
    return found
