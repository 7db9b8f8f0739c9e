"""`[publish]`: selection indices, the base that breeding values are measured from, and the genetic trend."""

import numpy as np
import pandas as pd
from scipy import sparse

from jaxgen.errors import listing, suggest
from jaxgen.io.tables.dates import years_of_labels
from jaxgen.io.text.labels import as_labels, composed
from jaxgen.records.population import Population
from jaxgen.spec.model import Model
from jaxgen.spec.section import KeyProblem


def indices(model: Model, components: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Each index's weights, from those of the reported components."""
    moving = tuple(f"{trait.name}." for trait in model.trait if trait.boxcox is True)
    found = {}
    for name, weights in model.publish.index.items():
        key = "publish", "index", name
        if name in components or not any(weights.values()):
            raise KeyProblem(key, "an index needs a name of its own, and a weight that is not 0.")
        for component in weights:
            if component not in components:
                raise KeyProblem(key, f"'{component}' is not a genetic component. {suggest(component, components)}")
            if component.startswith(moving):
                raise KeyProblem(key, f"the scale of '{component}' moves with its Box-Cox λ. Give 'boxcox' a number.")
        found[name] = np.sum([weight * components[component] for component, weight in weights.items()], axis=0)
    return found


def base_weights(model: Model, ids: pd.Index, size: int, population: Population | None) -> np.ndarray | None:
    """The average over the base's animals, as weights on all `size` levels."""
    if not (base := model.publish.base):
        return None
    chosen = np.ones(len(ids), bool)
    if isinstance(base, list):
        named = composed(as_labels(base))
        chosen = ids.isin(named)
        if absent := sorted(set(named) - set(ids[chosen])):
            raise KeyProblem(("publish", "base"), f"there is no animal {listing(absent)}. Check the IDs' spelling.")
    for name, values in base.items() if isinstance(base, dict) else ():
        assert population is not None
        column = population.pedigree.table[name]
        years = [float(value) for value in values if value.isdecimal()]
        matches = column.holds(column.is_among(values) | np.isin(years_of_labels(column), years))
        chosen &= np.pad(matches, (0, len(ids) - len(matches)))
        if not chosen.any():
            reason = f"no animal is left with {name} = {listing(values)}."
            raise KeyProblem(("publish", "base"), f"{reason} {suggest(values[0] if values else '', column.labels)}")
    return np.pad(chosen / chosen.sum(), (0, size - len(ids)))


def cohorts(model: Model, size: int, population: Population | None) -> tuple[pd.DataFrame, sparse.csr_array] | None:
    """The birth years with their numbers of animals, and the matrix that averages each."""
    if model.publish.by is None or population is None:
        return None
    labels, codes = population.cohorts(model.publish.by)
    if not len(labels):
        raise KeyProblem(("publish", "by"), f"the pedigree's column '{model.publish.by}' is empty. Fill it in.")
    animals = np.flatnonzero(codes >= 0)
    counts = np.bincount(codes[animals])
    averages = sparse.csr_array((1 / counts[codes[animals]], (codes[animals], animals)), (len(labels), size))
    return pd.DataFrame({"level": labels, "animals": counts}), averages
