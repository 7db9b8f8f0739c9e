"""Once a model's tables have been refused, finding all else that is wrong with them.

Reading stops at the first step that fails, since later ones build on it. So the steps are then taken again, one by one
and each on whatever could be read. Sound tables pay nothing for this.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from jaxgen.errors import InputError
from jaxgen.families.interface import outcome_class
from jaxgen.families.outcomes.gaussian import read_censoring
from jaxgen.io.matrices.inverse import Inverse, read_matrix
from jaxgen.io.pedigree.groups import read_groups
from jaxgen.io.pedigree.pedigree import Pedigree
from jaxgen.io.tables.faults import BadData, Fault
from jaxgen.io.tables.table import Table
from jaxgen.records.links import require_animals
from jaxgen.records.lookup import look_up
from jaxgen.records.population import Population, population_of, read_model_pedigree
from jaxgen.records.reading import read_data, record_weights, with_breed_columns
from jaxgen.records.screening import record_faults, rows_with_any_record, traits_by_variable
from jaxgen.records.variables import check_spelling, read_variable
from jaxgen.spec.formula import INDEPENDENT, RandomTermSpec
from jaxgen.spec.model import GENETIC, Model
from jaxgen.spec.section import KeyProblem

Answer = TypeVar("Answer")


@contextmanager
def audited(model: Model) -> Iterator[None]:
    """Add all the other faults of the model's tables to any refusal of them that is raised inside."""
    try:
        yield
    except KeyProblem:
        raise
    except InputError as refusal:
        audit = _Audit(model)
        audit.run()
        audit.note(refusal)
        raise BadData(audit.faults, audit.messages) from None


class _Audit:
    """Collects the `faults` that have a place in a table, and the `messages` of all other errors."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.faults: list[Fault] = []
        self.messages: list[str] = []

    def note(self, error: InputError) -> None:
        if isinstance(error, BadData):
            self.faults += error.faults
        else:
            self.messages.append(str(error))

    def attempt(self, step: Callable[..., Answer], *arguments: Any) -> Answer | None:
        """The step's result, or None once its error has been noted."""
        try:
            return step(*arguments)
        except InputError as error:
            self.note(error)
            return None

    def run(self) -> None:
        model = self.model
        pedigree = self.attempt(read_model_pedigree, model, (), self.faults.extend)
        if pedigree is not None:
            self._check_cohorts(pedigree)
        matrices = {
            name: self.attempt(read_matrix, section) for name, section in model.covariance.items() if section.matrix
        }
        table = self.attempt(read_data, model, self.faults.extend)
        if table is None:
            return

        population = self.attempt(population_of, model, pedigree, table)
        if population is not None:
            table = self.attempt(with_breed_columns, model, table, population) or table
        observed = self._observed(table)
        self._check_values(table, observed)
        self.faults += record_faults(model, table, observed)
        self._check_levels(table, observed, self._list_of_animals(pedigree, population, matrices), matrices)

    def _check_cohorts(self, pedigree: Pedigree) -> None:
        if self.model.groups:
            self.attempt(read_groups, pedigree, self.model.groups)
        if self.model.publish.by:
            self.attempt(Population(pedigree, None).cohorts, self.model.publish.by)

    def _observed(self, table: Table) -> np.ndarray:
        """By trait and row, whether there is a record. One with a weight of 0 does not count."""
        observed = np.array([table[trait.name].present for trait in self.model.trait])
        for index, trait in enumerate(self.model.trait):
            weights = self.attempt(record_weights, self.model, trait, table, [])
            if weights is not None:
                observed[index] &= weights > 0
        return observed

    def _check_values(self, table: Table, observed: np.ndarray) -> None:
        for trait, rows in zip(self.model.trait, observed, strict=True):
            if rows.any():
                self.attempt(outcome_class(trait).read, trait, table[trait.name].where(rows))
            if trait.censored:
                self.attempt(read_censoring, table[trait.censored].where(rows))
        for variable, traits in traits_by_variable(self.model).items():
            rows = rows_with_any_record(observed[traits])
            if variable.column in table.columns and rows.any():
                self.attempt(read_variable, variable, table[variable.column].where(rows))

    def _list_of_animals(
        self, pedigree: Pedigree | None, population: Population | None, matrices: Mapping[str, Inverse | None]
    ) -> Pedigree | Inverse | None:
        """That in which the records' animals must be found, or None if it could not be read."""
        if GENETIC in matrices:
            return matrices[GENETIC]
        if population is not None:
            return population.pedigree
        if self.model.pedigree and self.model.pedigree.unlisted:
            return None  # The pedigree lacks the unlisted animals that were to be added to it.
        return pedigree

    def _check_levels(
        self,
        table: Table,
        observed: np.ndarray,
        animals: Pedigree | Inverse | None,
        matrices: Mapping[str, Inverse | None],
    ) -> None:
        """Look up the levels of each random term, or check their spelling if nothing lists them."""
        for trait, rows in zip(self.model.trait, observed, strict=True):
            for _, term in trait.random:
                name = term.name or term.group
                if term.role == INDEPENDENT and name in matrices and (len(term.columns) == 1 or term.weights):
                    if matrix := matrices[name]:
                        for column in term.columns:
                            self.attempt(look_up, table[column], rows, matrix)
                elif not term.is_genetic or term.mates:
                    for column in set(term.columns) - {*term.as_spelt, *self.model.animal_columns}:
                        self.attempt(check_spelling, table[column].where(rows_with_any_record(observed)))
                elif animals is not None:
                    self._check_animals(term, table, rows, animals)

    def _check_animals(self, term: RandomTermSpec, table: Table, rows: np.ndarray, animals: Pedigree | Inverse) -> None:
        """A record must name its animal, but a parent may be unknown, which 0 also says."""
        for column in map(table.__getitem__, term.columns):
            if term.role == "animal" and not term.weights:
                self.attempt(look_up, column, rows, animals)
                self.attempt(require_animals, column, rows, animals)
            else:
                self.attempt(look_up, column.without(["0"]), rows, animals)
