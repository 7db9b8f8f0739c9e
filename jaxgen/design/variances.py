"""How the random terms make up the variance of one record, as weights on their covariance matrices."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxgen.design.components import Component
from jaxgen.design.descent import Descent
from jaxgen.design.random import LabelledTerm
from jaxgen.design.records import Records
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
            name: np.sum([(covariances[at] * own).sum(axis=(-2, -1)) for at, own in weights.items()], axis=0)
            for name, weights in self._asdict().items()
            if weights
        }


def split(
    terms: list[LabelledTerm], trait: int, parts: Sequence[str], records: Records, sources: dict[str, float] | None
) -> Split:
    """For these parts of a trait. Slopes count as in the average record, and so do breeds unless given as `sources`."""
    found = Split({}, {}, {}, {}, {})
    chosen = [[c if c.trait == trait and c.part in parts else None for c in term.matrix.components] for term in terms]
    animal = next((c.group for own in chosen for c in own if c and c.role == "animal"), None)
    for at, (term, components) in enumerate(zip(terms, chosen, strict=True)):
        if not any(components):
            continue
        products = _moments(components, records, trait) * _coefficient(term, records.observed[trait], sources)
        found.total[at] = products * [[_relationship(a, b) for a in components] for b in components]
        direct, maternal = _direct_and_maternal(components)
        pairs = (direct, direct), (maternal, maternal), (direct, maternal)
        for weights, (left, right) in zip((found.direct, found.maternal, found.between), pairs, strict=True):
            if left is not None and right is not None:
                weights[at] = products * np.outer(left, right)
        if not term.is_genetic and term.matrix.components[0].group == animal:
            found.permanent[at] = products
    return found


def _moments(components: list[Component | None], records: Records, trait: int) -> np.ndarray:
    """The mean product of each two components' covariates."""
    rows = records.observed[trait] if any(c and c.slope for c in components) else slice(1)
    values = np.array(
        [
            records.covariates(c.variables)[c.slope][rows] if c and c.slope else np.full(len(records), bool(c))[rows]
            for c in components
        ],
        float,
    )
    return values @ values.T / values.shape[1]


def _coefficient(term: LabelledTerm, rows: np.ndarray, sources: dict[str, float] | None) -> float:
    if not isinstance(descent := term.relatives, Descent) or not descent.source:
        return 1.0
    return sources[descent.source] if sources else np.append(descent.outbred[term.held], 0)[term.by_row(0)[rows]].mean()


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
