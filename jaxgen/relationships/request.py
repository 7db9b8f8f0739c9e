"""What a relationship is built from: the model, its records, and the terms that share one covariance matrix."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from jaxgen.io.tables.levels import ListedLevels
from jaxgen.linalg.incidence import Incidence
from jaxgen.linalg.ordering import count_codes, first_places, renumbered, sums_by_code
from jaxgen.records.links import Link, find_members, links_among
from jaxgen.records.population import Population
from jaxgen.records.records import Records
from jaxgen.spec.formula import RandomTermSpec
from jaxgen.spec.model import Model

_SHARED_OVER_RESIDUAL = 0.4  # a typical ratio of these variances, which affects only the speed of mixing


class Animals(NamedTuple):
    """The model's population, if it has a pedigree, and each record's animal in each genetic role.

    `members` are the further animals of the terms that give a record several, by each term's role and group.
    """

    population: Population | None
    by_link: dict[Link, np.ndarray]
    members: Mapping[Link, np.ndarray] = {}

    @classmethod
    def among(cls, levels: ListedLevels, model: Model, records: Records, population: Population | None) -> Self:
        """Those of a list, such as the animals of a matrix."""
        return cls(population, links_among(model.trait, records, levels), find_members(records, levels))

    @property
    def mentioned(self) -> np.ndarray:
        """Every animal that a record reaches, as often as it is named, and some −1."""
        return np.concatenate([*self.by_link.values(), *self.members.values()])

    def incidence(self, term: RandomTermSpec, records: Records, size: int) -> Incidence:
        """Z of a genetic term, among `size` animals."""
        if not term.has_several_levels:
            return Incidence.of_single_levels(self.by_link[term.link], size)
        key = term.role, term.group
        return records.memberships[key].incidence(self.by_link[term.link], self.members[key], size)

    def cells(self, request: "Request", has_genes: np.ndarray | None = None) -> "Cells":
        """The cells of a genetic term, whose levels are the animals. One that lacks the term's genes is no level."""

        def levels(animals: np.ndarray) -> np.ndarray:
            return animals if has_genes is None else np.where(has_genes[animals], animals, -1)

        cells = Cells.of([levels(self.by_link[link]) for link in request.links])
        for key, term in {(term.role, term.group): term for term in request.terms if term.has_several_levels}.items():
            cells = cells.with_members(key, request.links.index(term.link), levels(self.members[key]))
        return cells


class ComponentIncidence(NamedTuple):
    """How one component of a `term` enters a `part` of its trait, times a `covariate` by row."""

    name: str
    trait: int
    part: str
    term: RandomTermSpec
    covariate: np.ndarray


FixedResiduals = Callable[[np.ndarray], np.ndarray]
"""Gives what least squares on a trait's fixed terms leaves of some columns, by column and record."""


@dataclass(frozen=True)
class Request:
    """`matrix` names the covariance matrix of the `terms`, and `rows` marks the records that they enter.

    If it `may_prune`, a relationship can leave out of the chain any levels that it can draw back exactly. The
    `components` and each trait's `fixed_residuals` tell it which effects without a prior the records could estimate.
    """

    matrix: str
    terms: list[RandomTermSpec]
    rows: np.ndarray
    model: Model
    records: Records
    animals: Animals
    may_prune: bool
    components: list[ComponentIncidence]
    fixed_residuals: Callable[[int], FixedResiduals]

    @property
    def links(self) -> list[Link]:
        """The distinct ways in which a record reaches a level, such as through its calf and through its dam."""
        return list(dict.fromkeys(term.link for term in self.terms))

    def information_by_cell(self, cells: "Cells") -> np.ndarray:
        """Roughly how much each cell's records say about its levels. If they share another effect, more add less."""
        weights = self.records.count * self.records.weight.max(axis=0)
        information = sums_by_code(cells.of_row, weights, cells.levels.shape[1])
        for of_members in cells.of_members.values():
            information += count_codes(of_members, len(information)) * (information == 0)
        columns = {term.group for term in self.terms if term.role == "animal" or not term.is_genetic}
        if any(term.group in columns and term not in self.terms for term in self.model.random_terms):
            return information / (1 + _SHARED_OVER_RESIDUAL * information / weights[weights > 0].mean())
        return information


class Cells(NamedTuple):
    """Rows that reach the same levels form a cell. `levels` goes by link and cell, and −1 is no cell or no level.

    They are `is_partial` if some records that count reach no level, as when an animal lacks a breed. `of_members` gives
    the cell of each member, for any terms that give a record several levels, by their role and group.
    """

    of_row: np.ndarray
    levels: np.ndarray
    is_partial: bool = False
    of_members: Mapping[Link, np.ndarray] = {}

    @classmethod
    def of(cls, levels_by_row: list[np.ndarray]) -> Self:
        """From each link's level in each row. Cells are numbered as they occur, so single records need no gathers."""
        by_link = np.array(levels_by_row)
        cell = by_link[0] + 1
        for levels in by_link[1:]:
            cell = pd.factorize(cell * np.int64(levels.max() + 2) + levels + 1)[0]
        cell, _ = renumbered(np.where(by_link.max(axis=0) >= 0, cell, -1))
        return cls(cell, by_link.take(first_places(cell), 1))

    def with_members(self, key: Link, link: int, member_levels: np.ndarray) -> Self:
        """Each member takes a cell that has its level through this link. A level without one gets a new cell."""
        known_levels = self.levels[link]
        new_levels = np.setdiff1d(member_levels[member_levels >= 0], known_levels)
        new_cells = np.full((len(self.levels), len(new_levels)), -1, self.levels.dtype)
        new_cells[link] = new_levels
        levels = np.hstack([self.levels, new_cells])

        cell_of_level = np.full(levels.max() + 2, -1)
        cell_of_level[levels[link]] = np.arange(levels.shape[1])
        cell_of_level[-1] = -1  # for members without a level
        return self._replace(levels=levels, of_members={**self.of_members, key: cell_of_level[member_levels]})
