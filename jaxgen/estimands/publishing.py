"""`[publish]`: selection indices, the base that breeding values are measured from, and the genetic trend."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from jaxgen.errors import listing, suggest
from jaxgen.io.tables.dates import years_of_labels
from jaxgen.io.tables.table import Table
from jaxgen.io.text.labels import as_labels, composed
from jaxgen.records.population import Population
from jaxgen.spec.model import Model
from jaxgen.spec.section import KeyProblem

_BASE_KEY = ("publish", "base")


def selection_indices(model: Model, components: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Each selection index's weights on a term's components, from those of the reported components."""
    with_estimated_power = tuple(f"{trait.name}." for trait in model.trait if trait.boxcox is True)
    index_weights = {}
    for name, weights in model.publish.index.items():
        key = "publish", "index", name
        if name in components or not any(weights.values()):
            raise KeyProblem(key, "an index needs a name of its own, and a weight that is not 0.")
        for component in weights:
            if component not in components:
                raise KeyProblem(key, f"'{component}' is not a genetic component. {suggest(component, components)}")
            if component.startswith(with_estimated_power):
                raise KeyProblem(key, f"the scale of '{component}' moves with its Box-Cox λ. Give 'boxcox' a number.")
        weighted = [weight * components[component] for component, weight in weights.items()]
        index_weights[name] = np.sum(weighted, axis=0)
    return index_weights


def base_weights(model: Model, ids: pd.Index, size: int, population: Population | None) -> np.ndarray | None:
    """The average over the base's animals, as weights on all `size` levels. It is None if the model has no base."""
    base = model.publish.base
    if not base:
        return None
    if isinstance(base, list):
        is_in_base = _listed_animals(base, ids)
    else:
        assert population is not None
        is_in_base = _matching_animals(base, population.pedigree.table, len(ids))
    return np.pad(is_in_base / is_in_base.sum(), (0, size - len(ids)))


def _listed_animals(listed: list[str], ids: pd.Index) -> np.ndarray:
    """Whether each animal is listed."""
    listed_ids = composed(as_labels(listed))
    is_listed = ids.isin(listed_ids)
    absent = sorted(set(listed_ids) - set(ids[is_listed]))
    if absent:
        raise KeyProblem(_BASE_KEY, f"there is no animal {listing(absent)}. Check the IDs' spelling.")
    return is_listed


def _matching_animals(conditions: dict[str, list[str]], pedigree: Table, animals: int) -> np.ndarray:
    """Whether each animal has one of the wanted values in each of these columns. A date also matches its year."""
    matches_all = np.ones(animals, bool)
    for name, values in conditions.items():
        column = pedigree[name]
        years = [float(value) for value in values if value.isdecimal()]
        is_wanted_label = column.is_among(values) | np.isin(years_of_labels(column), years)
        matches = column.holds(is_wanted_label)
        matches_all &= np.pad(matches, (0, animals - len(matches)))  # an animal without a row matches nothing
        if not matches_all.any():
            hint = suggest(values[0] if values else "", column.labels)
            raise KeyProblem(_BASE_KEY, f"no animal is left with {name} = {listing(values)}. {hint}")
    return matches_all


class BirthCohorts(NamedTuple):
    """A `table` of the birth years with their numbers of animals, and the matrix that `averages` each year."""

    table: pd.DataFrame
    averages: sparse.csr_array


def cohorts(model: Model, size: int, population: Population | None) -> BirthCohorts | None:
    """The cohorts of the genetic trend among `size` levels, or None if the model asks for no trend."""
    column = model.publish.by
    if column is None or population is None:
        return None
    labels, codes = population.cohorts(column)
    if not len(labels):
        raise KeyProblem(("publish", "by"), f"the pedigree's column '{column}' is empty. Fill it in.")

    animals = np.flatnonzero(codes >= 0)
    cohort_of_animal = codes[animals]
    counts = np.bincount(cohort_of_animal)
    averages = sparse.csr_array((1 / counts[cohort_of_animal], (cohort_of_animal, animals)), (len(labels), size))
    return BirthCohorts(pd.DataFrame({"level": labels, "animals": counts}), averages)
