"""The rows of a covariance matrix, and the predictors that they add to."""

from dataclasses import dataclass

import numpy as np

from jaxgen.spec.formula import GENETIC_ROLES, INDEPENDENT, INTERCEPT, RandomTermSpec, Term
from jaxgen.spec.model import GENETIC, RESIDUAL, Model
from jaxgen.spec.trait import LOGVAR, MEMBERSHIP, Trait


@dataclass(frozen=True)
class Component:
    """`part` is '' for a trait's mean, or names another of its predictors. `source` is a breed or a pair of breeds.

    `unit` is the user's measure of 1 in the sampler. Priors are given in units that are `stretch` times smaller.
    """

    stem: str
    trait: int
    role: str
    unit: float
    stretch: float = 1.0
    part: str = ""
    group: str = ""
    slope: str = ""
    variables: Term = INTERCEPT
    source: str = ""

    @property
    def name(self) -> str:
        return ".".join(filter(None, (self.stem, self.source)))

    @property
    def is_genetic(self) -> bool:
        return self.role in GENETIC_ROLES

    @property
    def is_on_mean(self) -> bool:
        return self.part not in (LOGVAR, MEMBERSHIP)

    @property
    def counterpart(self) -> tuple[str, ...]:
        """What it has in common with the same effect on another trait."""
        return self.part, self.role, self.group, self.slope


def units(components: list[Component]) -> np.ndarray:
    return np.array([component.unit for component in components])


def matrix_name(part: str, term: RandomTermSpec) -> str:
    if term.is_genetic:
        return GENETIC
    name = term.role
    if term.role == INDEPENDENT:
        name = f"iid.{term.group}" if term.group in (GENETIC, RESIDUAL) else term.group
    return f"{part}.{name}" if part else name


def random_parts(trait: Trait) -> list[tuple[str, str, RandomTermSpec]]:
    """Each random term with its matrix and part. One that differs by component is a term in each."""
    found = []
    for part, term in trait.random:
        name = matrix_name(part, term)
        parts = [str(k + 1) for k in range(trait.mixed)] if not part and name in trait.by_component else [part]
        found += [(name, own, term) for own in parts]
    return found


def predictors(model: Model) -> dict[tuple[int, str], int]:
    """By trait and part: first every trait's mean, then the other parts that have random effects."""
    means = [(at, "") for at in range(len(model.trait))]
    parts = [(at, part) for at, trait in enumerate(model.trait) for _, part, _ in random_parts(trait)]
    return {key: predictor for predictor, key in enumerate(dict.fromkeys(means + parts))}


def reported_components(components: list[Component], traits: list[str]) -> dict[str, np.ndarray]:
    """Each reported component's weights on these, by its name without the source. Sire models add two."""
    own = dict(zip((c.stem for c in components), np.eye(len(components)), strict=True))
    by_role = {(c.trait, c.part, c.slope, c.role): own[c.stem] for c in components}
    for (trait, part, slope, role), sire in by_role.items():
        roles = {c.role for c in components if (c.trait, c.part) == (trait, part)}
        if role == "sire" and not roles & {"animal", "maternal"}:
            grandsire = by_role.get((trait, part, slope, "mgs"))
            added = {"direct": 2 * sire} | ({} if grandsire is None else {"maternal": 2 * grandsire - sire})
            own |= {".".join(filter(None, (traits[trait], part, label, slope))): w for label, w in added.items()}
    return own
