"""The components of a covariance matrix, which are its rows, and the linear predictors that they add to."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxgen.spec.formula import GENETIC_ROLES, INDEPENDENT, INTERCEPT, SOCIAL, RandomTermSpec, Term
from jaxgen.spec.model import GENETIC, RESIDUAL, Model
from jaxgen.spec.trait import LIABILITY_PARTS, LOGVAR, MEAN, Trait

TOTAL = "total"  # names an animal's whole effect on its pen, through its own record and those of its mates


class WeightSums(NamedTuple):
    """Means over the records. `of_weights` includes any covariate. In pens of n without one, both are n − 1."""

    of_weights: float
    of_squares: float


@dataclass(frozen=True)
class Component:
    """One row of a covariance matrix, such as the direct genetic effect on a trait.

    Attributes:
        stem: its name without any breed, like `milk.animal`.
        trait: the index of its trait.
        role: the role of its term, or `RESIDUAL`.
        unit: what 1 in the sampler is in the user's units.
        stretch: how many times smaller than `unit` the unit of its priors is. It is 1 without a Box-Cox scale.
        part: the linear predictor that it adds to: `MEAN`, `LOGVAR`, `MEMBERSHIP`, `ZERO` or a component's number.
        group: the columns that give its levels, like `herd:year`.
        slope: the name of the covariate that it multiplies, or '' for an intercept.
        variables: those from which that covariate is made.
        source: its breed or its segregating pair of breeds, or '' in a model without breeds.
        term_name: the name that the formula gives its term, if any.
        is_by_class: whether it enters the records of one class only.
        weight_sums: if a record has several levels of it, the mean sum of their weights, and of those squared.
    """

    stem: str
    trait: int
    role: str
    unit: float
    stretch: float = 1.0
    part: str = MEAN
    group: str = ""
    slope: str = ""
    variables: Term = INTERCEPT
    source: str = ""
    term_name: str = ""
    is_by_class: bool = False
    weight_sums: WeightSums | None = None

    @property
    def name(self) -> str:
        return dotted(self.stem, self.source)

    @property
    def is_genetic(self) -> bool:
        return self.role in GENETIC_ROLES

    @property
    def is_in_mixture_component(self) -> bool:
        """Whether it adds to the mean of only one of a mixture's components."""
        return self.part.isdecimal()

    @property
    def is_on_mean(self) -> bool:
        """Whether it adds to the trait's mean, or to the mean of one of a mixture's components."""
        return self.part not in (LOGVAR, *LIABILITY_PARTS)

    @property
    def is_plain_intercept(self) -> bool:
        """Whether it adds the effect of one level, as it is, to the mean of each record."""
        return not (self.part or self.slope or self.weight_sums)

    @property
    def counterpart(self) -> tuple[str, ...]:
        """What it has in common with the same effect on another trait."""
        return self.part, self.role, self.term_name or self.group, self.slope


def dotted(*names: str) -> str:
    """The names that are not empty, joined by dots."""
    return ".".join(name for name in names if name)


def units(components: list[Component]) -> np.ndarray:
    return np.array([component.unit for component in components])


def prior_units(components: list[Component]) -> np.ndarray:
    """What 1 in the sampler is for each component, in the units in which priors are stated."""
    return units(components) / [component.stretch for component in components]


def matrix_name(part: str, term: RandomTermSpec) -> str:
    """The name of a term's covariance matrix. All genetic terms share one matrix."""
    if term.is_genetic:
        return GENETIC
    if term.role != INDEPENDENT:
        return dotted(part, term.role)
    if term.name:
        return dotted(part, term.name)
    if term.group in (GENETIC, RESIDUAL):
        return dotted(part, "iid", term.group)
    return dotted(part, term.group)


def random_parts(trait: Trait) -> list[tuple[str, str, RandomTermSpec]]:
    """The matrix, the part and the term of each of a trait's random effects.

    A term that differs between a mixture's components comes once for each, with the component's number as its part.
    """
    entries = []
    for part, term in trait.random:
        matrix = matrix_name(part, term)
        if part == MEAN and matrix in trait.by_component:
            entries += [(matrix, str(number), term) for number in range(1, trait.mixture_size + 1)]
        else:
            entries.append((matrix, part, term))
    return entries


def predictors(model: Model) -> dict[tuple[int, str], int]:
    """The index of each linear predictor, by trait and part.

    Every trait's mean comes first. The other parts follow, if they have random effects.
    """
    keys = [(trait_index, MEAN) for trait_index in range(len(model.trait))]
    for trait_index, trait in enumerate(model.trait):
        keys += [(trait_index, part) for _, part, _ in random_parts(trait)]
    return {key: predictor for predictor, key in enumerate(dict.fromkeys(keys))}


def reported_components(components: list[Component], traits: list[str]) -> dict[str, np.ndarray]:
    """Each reported effect as weights on the components, by its name without the source.

    Every component is reported. A sire model also reports the direct effect, 2 × sire, and if it has maternal
    grandsires, the maternal effect, 2 × grandsire − sire. A social model reports the total breeding value, direct +
    (n − 1) × social for pens of mean size n (Bijma et al. 2007).
    """
    stems = [component.stem for component in components]
    weights = dict(zip(stems, np.eye(len(components)), strict=True))
    by_role = {
        (component.trait, component.part, component.slope, component.role): weights[component.stem]
        for component in components
    }
    for (trait, part, slope, role), sire in by_role.items():
        roles = {component.role for component in components if component.trait == trait and component.part == part}
        is_sire_model = role == "sire" and not roles & {"animal", "maternal"}
        if not is_sire_model:
            continue
        weights[dotted(traits[trait], part, "direct", slope)] = 2 * sire
        grandsire = by_role.get((trait, part, slope, "mgs"))
        if grandsire is not None:
            weights[dotted(traits[trait], part, "maternal", slope)] = 2 * grandsire - sire
    for trait, name in enumerate(traits):
        total = total_breeding_value(components, trait)
        if total is not None:
            weights[dotted(name, TOTAL)] = total
    return weights


def total_breeding_value(components: list[Component], trait: int) -> np.ndarray | None:
    """As weights on the components. It is None unless the trait has social effects and a single direct one."""
    weights = np.zeros(len(components))
    direct = [each for each in components if each.trait == trait and each.is_on_mean and each.role == "animal"]
    for index, component in enumerate(components):
        if component.trait == trait and component.role == SOCIAL and component.weight_sums:
            weights[index] = component.weight_sums.of_weights
    if not weights.any() or len(direct) != 1 or not direct[0].is_plain_intercept:
        return None
    weights[components.index(direct[0])] = 1
    return weights
