"""The breed groups for which heritability is quoted: each pure breed, and the F1 and F2 of each crossed pair."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from jaxgen.design.random import LabelledTerm
from jaxgen.estimands.parameters.association import Argument
from jaxgen.estimands.parameters.record_kinds import RecordKind, TraitRecords
from jaxgen.io.pedigree.breeds import Breeds
from jaxgen.spec.formula import BREED_FUNCTIONS, Variable

_ROUNDING = 1e-3  # of a column that holds breed shares


def breed_groups(trait: TraitRecords, terms: list[LabelledTerm], breeds: Breeds) -> Iterator[RecordKind]:
    """The groups for which the model has all the variances that they need.

    Where another variable goes with the breeds, a group takes the values of its records, and so needs some records.
    """
    genetic_terms = [term for term in terms if term.is_genetic and _components_of(trait, term)]
    if not genetic_terms:
        return
    modelled_sources = {term.matrix.components[0].source for term in genetic_terms}
    recorded = _breeds_of_records(trait, genetic_terms, breeds)
    labels, typical = breeds.typical(_crossed_pairs(recorded))
    coefficients = dict(typical.sources())

    composition = _composition(recorded)
    covariates = _breed_covariates(trait, composition, typical)
    other_variables = [trait.values(variable) for variable in trait.variables if variable not in covariates]
    goes_with_breeds = any(_goes_with(composition, values) for values in other_variables)

    for group, label in enumerate(labels):
        rows = trait.rows
        if goes_with_breeds:
            is_in_group = abs(composition - _composition(typical)[group]).max(axis=1) < _ROUNDING
            rows = rows[is_in_group]
        sources = {source: by_group[group] for source, by_group in coefficients.items()}
        needed_sources = {source for source, coefficient in sources.items() if coefficient > 0}
        if len(rows) and needed_sources <= modelled_sources:
            held_covariates = {variable: {name: values[group]} for variable, (name, values) in covariates.items()}
            yield RecordKind(f".{label}", trait.records.with_covariates_at(held_covariates), rows, sources)


def _components_of(trait: TraitRecords, term: LabelledTerm) -> list[int]:
    return [index for index, component in enumerate(term.matrix.components) if component.trait == trait.index]


def _breeds_of_records(trait: TraitRecords, genetic_terms: list[LabelledTerm], breeds: Breeds) -> Breeds:
    """The breeds of the animal behind each record. A term gives −1 for an animal that has no part in it."""
    component = _components_of(trait, genetic_terms[0])[0]
    animals_by_term = [np.append(term.held, -1)[term.by_row(component)[trait.rows]] for term in genetic_terms]
    animals = np.max(animals_by_term, axis=0)
    return Breeds(breeds.names, breeds.lineage[:, :, animals])


def _crossed_pairs(breeds: Breeds) -> list[tuple[int, int]]:
    """The pairs of breeds that meet in some animal."""
    shares = breeds.shares
    pairs = combinations(range(len(breeds.names)), 2)
    return [(first, second) for first, second in pairs if (shares[first] * shares[second]).any()]


def _composition(breeds: Breeds) -> np.ndarray:
    """A row for each animal, with its breed shares, heterozygosity and epistasis."""
    return np.vstack([breeds.shares, breeds.heterozygosity, breeds.epistasis]).T


def _goes_with(composition: np.ndarray, values: np.ndarray) -> bool:
    return any(Argument(column).is_associated(values) for column in composition.T)


def _breed_covariates(
    trait: TraitRecords, composition: np.ndarray, typical: Breeds
) -> dict[Variable, tuple[str, np.ndarray]]:
    """The covariates that follow from an animal's breeds, each with its name and its values in the typical animals.

    One may be a function like `share(A)`, or a column that is linear in the `composition` of the records' animals.
    """
    covariates = {}
    for variable in trait.spec.variables:
        reading = trait.records.variables[variable]
        if not isinstance(reading, dict) or len(reading) > 1:
            continue
        ((name, by_row),) = reading.items()
        if variable.function in BREED_FUNCTIONS and variable.animal in ("", trait.spec.animal_column):
            covariates[variable] = name, typical.covariate(variable.function, variable.breed)
            continue
        values = by_row[trait.rows]
        slopes = np.linalg.lstsq(composition, values, rcond=1e-8)[0]
        if abs(composition @ slopes - values).max() < _ROUNDING * np.ptp(values):
            covariates[variable] = name, _composition(typical) @ slopes
    return covariates
