"""The random terms: one for each grouping of independent effects, and one for all genetic effects of each source."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np
import pandas as pd

from jaxgen.design.covariances.components import Component, predictors, random_parts
from jaxgen.design.covariances.matrix import CovarianceMatrix, resolve_matrix, section
from jaxgen.design.fixed.effects import MAX_COMPONENTS
from jaxgen.errors import InputError
from jaxgen.io.matrices.inverse import Inverse, read_matrix
from jaxgen.io.text.labels import as_labels
from jaxgen.linalg.arrays import Sparse
from jaxgen.linalg.ordering import first_places, renumbered, tally
from jaxgen.model.grouping import Grouping
from jaxgen.model.precision import Precision
from jaxgen.model.terms import RandomTerm
from jaxgen.parameters.stated import Stated
from jaxgen.records.links import Link, find_links, links_to_inverse
from jaxgen.records.lookup import look_up
from jaxgen.records.population import Population
from jaxgen.records.records import Records
from jaxgen.records.variables import Classes
from jaxgen.relationships.completion import Completion
from jaxgen.relationships.given_inverse import SparsePrecision
from jaxgen.relationships.independent import IdentityPrecision
from jaxgen.relationships.pedigree.descent import Descent, descents
from jaxgen.relationships.pedigree.pruning import keep_all, prune
from jaxgen.spec import formula
from jaxgen.spec.formula import INDEPENDENT
from jaxgen.spec.model import GENETIC, RESIDUAL, Model
from jaxgen.spec.section import KeyProblem
from jaxgen.spec.trait import LOGVAR, MEMBERSHIP, Trait

MAX_SOURCES = 60

Feature = tuple[int, str]
"""A predictor and the name of a slope, or ''."""

Mention = tuple[int, str, formula.RandomTermSpec]
"""A trait, the part of it, and a term of its formulas."""


@dataclass(frozen=True)
class LabelledTerm:
    """`levels` names the first of the levels that are reported. Founders that stand in for unknown parents follow, and
    last the `groups`.
    """

    arrays: RandomTerm
    matrix: CovarianceMatrix
    features: list[Feature]
    levels: pd.Index
    completion: Completion | None = None
    relatives: Descent | Inverse | None = None
    groups: tuple[str, ...] = ()

    @property
    def is_genetic(self) -> bool:
        return self.matrix.level == GENETIC

    @property
    def is_independent(self) -> bool:
        return isinstance(self.arrays.precision, IdentityPrecision)

    @property
    def held(self) -> np.ndarray:
        """The reported level of each level that the chain holds."""
        return np.arange(self.arrays.precision.size) if self.completion is None else self.completion.held

    @property
    def size(self) -> int:
        return self.arrays.precision.size if self.completion is None else self.completion.size

    @cached_property
    def diagonal(self) -> np.ndarray:
        """Of A⁻¹, by level that the chain holds."""
        return self.arrays.precision.diagonal()

    def by_row(self, component: int) -> np.ndarray:
        """The level, among those held, through which a component enters each row, or −1."""
        return np.append(self.arrays.levels[self.arrays.links[component]], np.int32(-1))[self.arrays.grouping.cell]


class RandomTerms:
    """`terms` are in order of mention. `population` has gained founders for records' unknown parents."""

    def __init__(
        self, model: Model, records: Records, stated: Stated, population: Population | None, pruned: bool
    ) -> None:
        self._prune = prune if pruned else keep_all
        self._model, self._records, self.population, self.links = model, records, population, dict[Link, np.ndarray]()
        members: dict[str, list[Mention]] = {}
        for at, trait in enumerate(model.trait):
            for name, part, term in random_parts(trait):
                members.setdefault(name, []).append((at, part, term))
        if population is not None and not model.has_genetic_matrix:
            self.links, pedigree = find_links(model.trait, records, population.pedigree)
            self.population = population.extended(pedigree)

        self.terms: list[LabelledTerm] = []
        for name, own in members.items():
            parts = _Parts(name, own, model, records, stated)
            given = section(model, name)[1]
            if given.matrix is not None:
                self.terms.append(self._related(parts, own[0][2], read_matrix(given)))
            else:
                self.terms += self._genetic(parts) if name == GENETIC else [self._independent(parts, own[0][2])]

    def _independent(self, parts: "_Parts", term: formula.RandomTermSpec) -> LabelledTerm:
        classes = self._classes(term)
        size = int(classes.codes.max()) + 1
        return parts.labelled(
            parts.grouping(classes.codes, size),
            np.arange(size)[None],
            IdentityPrecision(size),
            as_labels(classes.labels),
        )

    def _classes(self, term: formula.RandomTermSpec) -> Classes:
        """A column of parents has a nameless level for each unknown one, as the genetic term has."""
        animals = next((animals for (_, column), animals in self.links.items() if column == term.group), None)
        classes = self._records.groups(term, are_ids=animals is not None)
        if animals is None or not self.population or not (filled := (classes.codes < 0) & (animals >= 0)).any():
            return classes
        pedigree = self.population.pedigree
        level_of = np.full(len(pedigree) + 1, -1)
        level_of[pedigree.find(self._records.table[term.group].sorted())] = np.arange(len(classes))
        new = np.unique(animals[filled & (level_of[animals] < 0)])
        level_of[new] = len(classes) + np.arange(len(new))
        labels = np.concatenate([classes.labels, pedigree.ids[new[new < len(pedigree.ids)]]])
        return Classes.of(np.where(filled, level_of[animals], classes.codes), labels)

    def _related(self, parts: "_Parts", term: formula.RandomTermSpec, inverse: Inverse) -> LabelledTerm:
        if parts.name == GENETIC:
            links = self.links = links_to_inverse(self._model.trait, self._records, inverse)
            self.population = self.population and self.population.among(inverse)
        elif len(term.columns) > 1:
            key = "covariance", parts.name, section(self._model, parts.name)[1].matrix_key
            raise KeyProblem(key, "the term's levels must be those of one column.")
        else:
            needed = self._records.observed[[component.trait for component in parts.components]].sum(axis=0) > 0
            links = {(INDEPENDENT, term.group): look_up(self._records.table[term.group], needed, inverse)}
        labelled = parts.labelled(*parts.cells(links), SparsePrecision(Sparse.of(inverse.matrix)), inverse.ids)
        return replace(labelled, relatives=inverse)

    def _genetic(self, parts: "_Parts") -> list[LabelledTerm]:
        assert self.population is not None
        pedigree, groups, terms = self.population.pedigree, self.population.groups(self._model), list[LabelledTerm]()
        recorded = np.flatnonzero(tally(np.concatenate(list(self.links.values())), len(pedigree)))
        for descent in descents(pedigree, self.population.breeds, groups, recorded):
            if ":" in descent.source and parts.is_left_out(descent.source):
                continue
            if len(terms) == MAX_SOURCES:
                raise InputError(
                    f"{pedigree.name}: the records have over {MAX_SOURCES} breeds and segregating pairs of breeds. "
                    "Join minor breeds, or leave segregation out with known = 0 under [covariance.segregation]."
                )
            grouping, animals = parts.cells(
                {link: np.where(descent.outbred[own] > 0, own, -1) for link, own in self.links.items()}
            )
            levels, carriers = renumbered(animals.ravel())
            inheritance, completion = self._prune(descent, carriers)
            grouping = replace(grouping, is_partial=len(carriers) < len(recorded))
            term = parts.labelled(grouping, levels.reshape(animals.shape), inheritance, pedigree.ids, descent.source)
            terms.append(
                replace(term, completion=completion, relatives=descent, groups=tuple(groups.labels if groups else ()))
            )
        return terms


class _Parts:
    """The components of one covariance matrix, and the features that they load on."""

    def __init__(self, name: str, members: list[Mention], model: Model, records: Records, stated: Stated) -> None:
        _check_slopes(name, [slope for *_, term in members for slope in term.slopes], records)
        self.name, self._model, self._stated, predictor_of = name, model, stated, predictors(model)
        self._links = list(dict.fromkeys((term.role, term.group) for *_, term in members))
        self.components: list[Component] = []
        self._covariates: dict[Feature, np.ndarray] = {}
        self._features: list[Feature] = []
        for trait, part, term in members:
            rows = records.observed[trait]
            unit, stretch = (1, 1) if part in (LOGVAR, MEMBERSHIP) else (records.units[trait], records.stretch(trait))
            for variables in term.slopes:
                for slope, values in records.covariates(variables).items():
                    stem, size = _stem(model.trait[trait], part, term, slope), np.sqrt(np.mean(values[rows] ** 2)) or 1
                    if any(component.stem == stem for component in self.components):
                        raise InputError(f"{stem} is in the formula of {model.trait[trait].name} twice. Remove one.")
                    self._features.append((predictor_of[trait, part], slope))
                    self._covariates[self._features[-1]] = np.where(rows, values / size, 0)
                    own = Component(stem, trait, term.role, unit / size, stretch, part, term.group, slope, variables)
                    self.components.append(own)

    def is_left_out(self, source: str) -> bool:
        return section(self._model, self.name, source)[1].known == [[0]]

    def grouping(self, cell: np.ndarray, size: int) -> Grouping:
        covariates = np.array(list(self._covariates.values())) if any(s for _, s in self._covariates) else None
        rows = np.flatnonzero(cell >= 0)
        only_row = None
        if len(rows) == size and (tally(cell, size) == 1).all():
            only_row = np.empty(size, np.int32)
            only_row[cell[rows]] = rows
        return Grouping(
            cell, covariates, tuple(predictor for predictor, _ in self._covariates), size, only_row=only_row
        )

    def cells(self, links: dict[Link, np.ndarray]) -> tuple[Grouping, np.ndarray]:
        """With each link's animal by cell. Numbered as they first occur, single records need no gathers."""
        by_row = np.array([links[link] for link in self._links])
        cell = by_row[0] + 1
        for animals in by_row[1:]:
            cell = pd.factorize(cell * np.int64(animals.max() + 2) + animals + 1)[0]
        cell = renumbered(np.where(by_row.max(axis=0) >= 0, cell, -1))[0]
        first = first_places(cell)
        return self.grouping(cell, len(first)), by_row.take(first, 1)

    def labelled(
        self,
        grouping: Grouping,
        levels: np.ndarray,
        structure: Precision,
        labels: pd.Index,
        source: str = "",
    ) -> LabelledTerm:
        components = [replace(component, source=source) for component in self.components]
        with_records = np.count_nonzero(tally(levels, structure.size))
        matrix = resolve_matrix(self._model, self._stated, self.name, components, int(with_records))
        links = tuple(self._links.index((component.role, component.group)) for component in components)
        features = tuple(map(list(self._covariates).index, self._features))
        term = RandomTerm(grouping, tuple(levels), links, features, structure, matrix.prior)
        return LabelledTerm(term, matrix, list(self._covariates), labels)


def _stem(trait: Trait, part: str, term: formula.RandomTermSpec, slope: str) -> str:
    taken = {RESIDUAL, LOGVAR, MEMBERSHIP, "intercept", *(other.role for _, other in trait.random)}
    taken |= {":".join(variable.column for variable in fixed) for fixed in trait.terms.fixed if not part}
    taken |= {"direct", "maternal"} if "sire" in taken else set()
    label = term.role if term.role != INDEPENDENT else f"iid.{term.group}" if term.group in taken else term.group
    return ".".join(filter(None, (trait.name, part, label, slope)))


def _check_slopes(name: str, slopes: list[formula.Term], records: Records) -> None:
    for variable in (variable for slope in slopes for variable in records.factors(slope)):
        raise InputError(
            f"'{variable}' is read as classes, and only covariates can have random slopes. Write "
            f"linear({variable.column}) for a slope, or (1 | group:{variable.column}) for an effect in each class."
        )
    count = sum(prod(len(records.variables[variable]) for variable in slope) for slope in slopes)
    if count > MAX_COMPONENTS:
        raise InputError(f"The covariance matrix '{name}' has {count:,} components; the limit is {MAX_COMPONENTS}.")
