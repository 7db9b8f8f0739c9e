"""The random terms: one for all genetic effects, and one for each grouping of independent effects."""

from dataclasses import dataclass
from math import prod

import numpy as np
import pandas as pd

from jaxgen.data.pedigree import Pedigree
from jaxgen.design.covariances import Component, Matrix, resolve_matrix
from jaxgen.design.fixed import MAX_COMPONENTS
from jaxgen.design.links import Link
from jaxgen.design.pruning import prune
from jaxgen.design.records import Records
from jaxgen.design.variables import Classes
from jaxgen.errors import InputError
from jaxgen.model.completion import Completion
from jaxgen.model.evidence import Grouping
from jaxgen.model.structures import Independent
from jaxgen.model.terms import RandomTerm
from jaxgen.spec import formula
from jaxgen.spec.formula import INDEPENDENT
from jaxgen.spec.model import Model, Trait

GENETIC, RESIDUAL = "genetic", "residual"

Feature = tuple[int, str]
"""A trait and the name of a slope, or ''."""


@dataclass(frozen=True)
class LabelledTerm:
    """`levels` names the first of the levels that are reported; any others stand in for unknown parents.

    `moments` holds the mean product of each two components' covariates, over the records of their trait.
    """

    term: RandomTerm
    matrix: Matrix
    features: list[Feature]
    moments: np.ndarray
    levels: np.ndarray
    completion: Completion | None = None

    @property
    def held(self) -> np.ndarray:
        """The reported level of each level that the chain holds."""
        return np.arange(self.term.structure.size) if self.completion is None else self.completion.held


def random_terms(
    model: Model, records: Records, links: dict[Link, np.ndarray], pedigree: Pedigree | None
) -> list[LabelledTerm]:
    """In the order of their first mention."""
    members: dict[str, list[tuple[int, formula.RandomTerm]]] = {}
    for at, trait in enumerate(model.trait):
        for term in trait.terms.random:
            independent = f"iid.{term.group}" if term.group in (GENETIC, RESIDUAL) else term.group
            members.setdefault(independent if term.role == INDEPENDENT else GENETIC, []).append((at, term))

    terms = []
    for name, own in members.items():
        parts = _Parts(name, own, model, records)
        if name == GENETIC:
            assert pedigree is not None
            terms.append(parts.genetic(links, pedigree))
        else:
            terms.append(parts.independent(_independent_levels(own[0][1], records, links, pedigree)))
    return terms


def _independent_levels(
    term: formula.RandomTerm, records: Records, links: dict[Link, np.ndarray], pedigree: Pedigree | None
) -> Classes:
    """A column of parents has a nameless level for each unknown one, as the genetic term has."""
    animals = next((animals for (_, column), animals in links.items() if column == term.group), None)
    classes = records.groups(term, are_ids=animals is not None)
    if animals is None or pedigree is None or not (filled := (classes.codes < 0) & (animals >= 0)).any():
        return classes
    level_of = np.full(len(pedigree) + 1, -1)
    level_of[pedigree.find(records.table[term.group].sorted())] = np.arange(len(classes))
    new = np.unique(animals[filled & (level_of[animals] < 0)])
    level_of[new] = len(classes) + np.arange(len(new))
    labels = np.concatenate([classes.labels, pedigree.ids[new[new < len(pedigree.ids)]]])
    return Classes.of(np.where(filled, level_of[animals], classes.codes), labels)


def _component_name(trait: Trait, term: formula.RandomTerm, slope: str) -> str:
    taken = {RESIDUAL, "intercept", *(other.role for other in trait.terms.random)}
    taken |= {":".join(variable.column for variable in fixed) for fixed in trait.terms.fixed}
    taken |= {"direct", "maternal"} if "sire" in taken else set()
    label = term.role if term.role != INDEPENDENT else f"iid.{term.group}" if term.group in taken else term.group
    return ".".join(filter(None, (trait.name, label, slope)))


class _Parts:
    """The components of one covariance matrix, and the features that they load on."""

    def __init__(
        self, name: str, members: list[tuple[int, formula.RandomTerm]], model: Model, records: Records
    ) -> None:
        self.name, self.given, self.observed = name, model.covariance.get(name), records.observed
        _check_slopes(name, [slope for _, term in members for slope in term.slopes], records)
        self.components: list[Component] = []
        self.covariates: dict[Feature, np.ndarray] = {}
        for trait, term in members:
            rows, unit = records.observed[trait], records.units[trait]
            for slope, values in (item for own in term.slopes for item in records.covariates(own).items()):
                size = float(np.sqrt(np.mean(values[rows] ** 2))) or 1.0
                self.covariates[trait, slope] = np.where(rows, values / size, 0)
                label = _component_name(model.trait[trait], term, slope)
                if any(component.name == label for component in self.components):
                    raise InputError(f"{label} is in the formula of {model.trait[trait].name} twice. Remove one.")
                self.components.append(Component(label, trait, term.role, term.group, slope, unit / size))

    def independent(self, classes: Classes) -> LabelledTerm:
        size = int(classes.codes.max()) + 1
        grouping, matrix = self._grouping(classes.codes, size), self._matrix(size)
        term = RandomTerm(
            grouping, (np.arange(size),), (0,) * len(self.components), self._features(), Independent(size), matrix.prior
        )
        return LabelledTerm(term, matrix, list(self.covariates), self._moments(), classes.labels)

    def genetic(self, links: dict[Link, np.ndarray], pedigree: Pedigree) -> LabelledTerm:
        # Cells and levels are numbered as they first occur, so that one record per animal needs no gathers.
        cell = np.zeros(self.observed.shape[1], int)
        for animals in links.values():
            cell = pd.factorize(cell * (len(pedigree) + 1) + animals + 1)[0]
        first = np.unique(cell, return_index=True)[1]
        by_cell = np.array([animals[first] for animals in links.values()])
        recorded = pd.unique(by_cell[by_cell >= 0])
        inheritance, completion = prune(pedigree, recorded)
        levels = tuple(pd.Index(recorded).get_indexer(animals) for animals in by_cell)

        link_of = tuple(list(links).index((component.role, component.group)) for component in self.components)
        matrix = self._matrix(len(recorded))
        term = RandomTerm(
            self._grouping(cell, len(first)), levels, link_of, self._features(), inheritance, matrix.prior
        )
        return LabelledTerm(term, matrix, list(self.covariates), self._moments(), pedigree.ids, completion)

    def _matrix(self, levels: int) -> Matrix:
        return resolve_matrix(self.name, self.components, self.given, levels)

    def _features(self) -> tuple[int, ...]:
        return tuple(list(self.covariates).index((component.trait, component.slope)) for component in self.components)

    def _grouping(self, cell: np.ndarray, size: int) -> Grouping:
        covariates = np.array(list(self.covariates.values())) if any(slope for _, slope in self.covariates) else None
        return Grouping(cell, covariates, tuple(trait for trait, _ in self.covariates), size)

    def _moments(self) -> np.ndarray:
        values = np.array([self.covariates[component.trait, component.slope] for component in self.components])
        traits = np.array([component.trait for component in self.components])
        return values @ values.T * (traits[:, None] == traits) / self.observed.sum(axis=1)[traits]


def _check_slopes(name: str, slopes: list[formula.Term], records: Records) -> None:
    for variable in (variable for slope in slopes for variable in records.factors(slope)):
        raise InputError(
            f"'{variable}' is read as classes, and only covariates can have random slopes. Write "
            f"linear({variable.column}) for a slope, or (1 | group:{variable.column}) for an effect in each class."
        )
    if (
        count := sum(prod(len(records.variables[variable]) for variable in slope) for slope in slopes)
    ) > MAX_COMPONENTS:
        raise InputError(f"The covariance matrix '{name}' has {count:,} components; the limit is {MAX_COMPONENTS}.")
