"""How the random terms make up the variance of one record, as weights on their covariance matrices."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from jaxgen.design.covariances.components import Component
from jaxgen.design.random import LabelledTerm
from jaxgen.records.records import Records
from jaxgen.records.variables import Classes, cross_covariates
from jaxgen.spec.formula import INDEPENDENT

# The relationship of the animals behind two roles, in the record of a non-inbred animal with unrelated parents.
_RELATIONSHIP = {
    ("animal", "maternal"): 0.5,
    ("animal", "sire"): 0.5,
    ("animal", "mgs"): 0.25,
    ("maternal", "mgs"): 0.5,
}

Weights = dict[int, np.ndarray]
"""By term. A variance that the model lacks has none."""


class Split(NamedTuple):
    """`between` is the covariance of direct and maternal effects."""

    total: Weights
    direct: Weights
    maternal: Weights
    between: Weights
    permanent: Weights

    def of(self, covariances: list[np.ndarray]) -> dict[str, np.ndarray]:
        """Those that the model has."""
        return {
            name: np.sum([(covariances[at] * weight).sum(axis=(-2, -1)) for at, weight in weights.items()], axis=0)
            for name, weights in self._asdict().items()
            if weights
        }


def split(
    terms: list[LabelledTerm],
    trait: int,
    parts: Sequence[str],
    records: Records,
    sources: dict[str, float] | None,
    rows: np.ndarray | None = None,
    permanent: Collection[int] = (),
) -> Split:
    """For these parts of a trait, in the average of its records or of those numbered in `rows`.

    Breeds count as in that record too, unless they are given as `sources`. `permanent` is from `permanent_terms`.
    """
    found = Split({}, {}, {}, {}, {})
    rows = np.flatnonzero(records.observed[trait]) if rows is None else rows
    for at, term in enumerate(terms):
        components = [c if c.trait == trait and c.part in parts else None for c in term.matrix.components]
        if not any(components):
            continue
        products = _moments(components, records, rows) * _coefficient(term, rows, sources)
        found.total[at] = products * [[_relationship(a, b) for a in components] for b in components]
        direct, maternal = _direct_and_maternal(components)
        pairs = (direct, direct), (maternal, maternal), (direct, maternal)
        for weights, (left, right) in zip((found.direct, found.maternal, found.between), pairs, strict=True):
            if left is not None and right is not None:
                weights[at] = products * np.outer(left, right)
        if at in permanent:
            found.permanent[at] = products
    return found


def permanent_terms(terms: list[LabelledTerm], trait: int, records: Records) -> list[int]:
    """Those of the permanent environment: independent effects with a level for each recorded animal.

    Under another column's name, only repeated records can show that the levels are the animals.
    """
    on_mean = [[c for c in term.matrix.components if c.trait == trait and c.is_on_mean] for term in terms]
    animal = next((c.group for components in on_mean for c in components if c.role == "animal"), None)
    if animal is None:
        return []
    rows = records.observed[trait]
    found = []
    for at, (term, components) in enumerate(zip(terms, on_mean, strict=True)):
        if components and term.is_independent:
            is_named_alike = components[0].group == animal
            if is_named_alike or _are_repeated_alike(records.table[animal].codes[rows], term.by_row(0)[rows]):
                found.append(at)
    return found


def _are_repeated_alike(animals: np.ndarray, levels: np.ndarray) -> bool:
    count = np.count_nonzero(np.bincount(animals))
    if count == len(animals) or count != np.count_nonzero(np.bincount(levels + 1)):
        return False
    level_of = np.zeros(animals.max() + 1, int)
    level_of[animals] = levels
    return bool((level_of[animals] == levels).all())


def _moments(components: list[Component | None], records: Records, rows: np.ndarray) -> np.ndarray:
    """The mean product of each two components' covariates."""
    if not any(component and component.slope for component in components):
        rows = rows[:1]
    values = np.zeros((len(components), len(rows)))
    for k, component in enumerate(components):
        if component:
            values[k] = slope_values(component, records, rows)
    return values @ values.T / len(rows)


def slope_values(component: Component, records: Records, rows: np.ndarray) -> np.ndarray:
    """A component's covariate in the rows with these numbers, or 1."""
    readings = [records.variables[variable] for variable in component.variables]
    covariates = [
        {name: x[rows] for name, x in reading.items()} for reading in readings if not isinstance(reading, Classes)
    ]
    return cross_covariates(covariates, len(rows))[component.slope]


def _coefficient(term: LabelledTerm, rows: np.ndarray, sources: dict[str, float] | None) -> float:
    """The multiple of a term's variance that these records have, which is 1 without breeds."""
    source = term.relationship.source
    if not source:
        return 1.0
    if sources:
        return sources[source]
    by_level = np.append(term.relationship.gene_shares()[term.held], 0)
    return by_level[term.by_row(0)[rows]].mean()


def _relationship(a: Component | None, b: Component | None) -> float:
    if a is None or b is None or a.role == b.role or a.role == INDEPENDENT:
        return 1.0
    return _RELATIONSHIP.get((a.role, b.role)) or _RELATIONSHIP.get((b.role, a.role), 0.0)


def _direct_and_maternal(components: list[Component | None]) -> tuple[np.ndarray | None, np.ndarray | None]:
    """As weights on the components."""
    roles = np.array([component.role if component else "" for component in components])
    has = {role: 1.0 * (roles == role) for role in set(roles)}
    if "animal" in has or "sire" not in has:
        return has.get("animal"), has.get("maternal")
    # A dam's effect in a sire model holds half her direct effect too, as a grandsire's holds a quarter of his.
    if "maternal" in has:
        return 2 * has["sire"], has["maternal"] - has["sire"]
    return 2 * has["sire"], 2 * has["mgs"] - has["sire"] if "mgs" in has else None
