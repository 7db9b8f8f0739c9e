"""The rows of records that have not been made, read as a finished run read its own."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from pathlib import Path

import numpy as np
import pandas as pd

from jaxgen.errors import InputError, listing
from jaxgen.io.pedigree.breeds import read_breeds
from jaxgen.io.tables.codes import without_markers
from jaxgen.io.tables.faults import raise_any
from jaxgen.io.tables.reading import read_table
from jaxgen.io.tables.table import Column, Table
from jaxgen.io.text.headings import ANIMAL_HEADINGS, without_case
from jaxgen.records.lookup import breed_column
from jaxgen.records.population import Population, read_model_pedigree
from jaxgen.records.reading import animal_variables
from jaxgen.records.variables import (
    Classes,
    Covariates,
    Range,
    as_covariates,
    cross_covariates,
    read_offset,
    read_variable,
)
from jaxgen.results.predictions.animals import KnownEffects, Parents
from jaxgen.results.predictions.finished_model import FinishedModel
from jaxgen.spec.formula import BREED_FUNCTIONS, Term, Variable
from jaxgen.spec.model import Model
from jaxgen.spec.values import Source

_PARENT_COLUMNS = ("sire", "dam", "mgs")


class NewRows:
    """The file has the columns of the run's data, but for the traits' own. A new animal needs its `sire` or `dam`."""

    def __init__(self, model: FinishedModel, source: Source) -> None:
        self._model = model
        self.table = _read_columns(model, source)
        self.count = len(self.table)
        for trait in model.traits:
            for variable in trait.variables:
                if variable.function == "inbreeding":
                    self.table.columns[variable.column] = self._inbreeding(variable, trait.animal_column)

    def _inbreeding(self, variable: Variable, calf_column: str | None) -> Column:
        """That of each row's animal, which may be new, or of the animal in the variable's own column."""
        animals = self._model.animals
        if not animals.has_pedigree:
            raise InputError(
                f"{variable} came from the markers, which a run does not keep, so its new records cannot be predicted. "
                "Give each animal's inbreeding as a column of the data, and evaluate again."
            )
        if variable.animal in ("", calf_column):
            _, parents = self._calves(calf_column)
        else:
            parents = animals.parents_of(animals.find(self.table[variable.animal]))
        return Column.from_values(variable.column, self.table.origin, animals.inbreeding_of_calves(parents))

    def labels(self, columns: list[str]) -> Column:
        """Each row's level of these crossed columns, like `H1:2020`. It is empty if any of them is."""
        texts = [self.table[name].texts() for name in columns]
        is_whole = np.all([self.table[name].present for name in columns], axis=0)
        joined = reduce(lambda left, right: left + ":" + right, texts)
        codes, labels = pd.factorize(np.where(is_whole, joined, np.array(None)))
        return Column(":".join(columns), self.table.origin, codes, pd.Index(labels))

    def factors(self, trait: int, term: Term) -> list[str]:
        return [variable.column for variable in term if str(variable) in self._model.stored_traits[trait].factors]

    def covariates(self, trait: int, term: Term, origins: dict[str, list[float]] | None = None) -> Covariates:
        """The products of a term's covariates, by name. `origins` gives the zero and the unit of some columns."""
        factors = self._model.stored_traits[trait].factors
        readings = [self._covariate(trait, each, origins or {}) for each in term if str(each) not in factors]
        return cross_covariates(readings, self.count)

    def offset(self, trait: int) -> np.ndarray:
        """The sum of the trait's offsets."""
        variables = self._model.traits[trait].terms.offsets
        return sum((read_offset(each, self._whole_column(each.column)) for each in variables), np.zeros(self.count))

    def _whole_column(self, name: str) -> Column:
        column = self.table[name]
        message = f"the row has no value of '{column.name}'. Fill one in, or delete the row."
        raise_any(column.origin.empty_cell_faults(np.flatnonzero(~column.present), column.name, message))
        return column

    def slopes(self, trait: int, term: Term, classes: Callable[[str], list[str]]) -> Covariates:
        """What a random term's slopes multiply. `classes` gives the labels that the run has effects of, by column."""
        readings = []
        for variable in term:
            if str(variable) in self._model.stored_traits[trait].factors:
                readings.append(self._indicators(self._whole_column(variable.column), classes(variable.column)))
            else:
                readings.append(self._covariate(trait, variable, {}))
        return cross_covariates(readings, self.count)

    def _indicators(self, column: Column, labels: list[str]) -> Covariates:
        column.refuse(
            ~column.labels.isin(labels), f"is a class that the run has no effects of: it has {listing(labels)}."
        )
        return as_covariates(column.name, Classes.of(column.codes, column.labels), slice(None))

    def _covariate(self, trait: int, variable: Variable, origins: dict[str, list[float]]) -> Covariates:
        column = self._whole_column(variable.column)
        ends = self._model.run["basis"][self._model.traits[trait].name]["ranges"].get(str(variable))
        if ends:
            is_outside = (column.label_values < ends[0]) | (column.label_values > ends[1])
            column.refuse(is_outside, f"is outside the run's range of {Range(*ends)}. Correct it, or delete the row.")

        reading = read_variable(variable.as_covariate(), column, Range(*ends) if ends else None)
        assert isinstance(reading, dict)
        if variable.column in origins and variable.function in ("", "linear", "poly"):
            zero, unit = origins[variable.column]
            return {name: ((column.numbers() - zero) / unit) ** degree for degree, name in enumerate(reading, 1)}
        return reading

    def genetic_effects(self, trait: int, component: str, role: str, column: str) -> KnownEffects:
        """An animal that the run lacks has its parents' average. A parent that a row leaves out is the pedigree's."""
        animals = self._model.animals
        calves, parents = self._calves(self._model.traits[trait].animal_column)
        if role == "animal":
            of_known, of_new = animals.effects(component, calves), animals.effects_of_calves(component, parents)
            return KnownEffects(*np.where(calves >= 0, of_known, of_new))
        named = animals.find(self.table[column])
        return animals.effects(component, np.where(named >= 0, named, animals.in_role(role, parents)))

    def named_effects(self, component: str, column: str) -> KnownEffects:
        """Those of the animals that a column names."""
        animals = self._model.animals
        return animals.effects(component, animals.find(self.table[column]))

    def _calves(self, column: str | None) -> tuple[np.ndarray, Parents]:
        """Each row's animal, or −1 if it is new, and its parents."""
        animals = self._model.animals
        if column is None:
            unknown = np.full(self.count, -1)
            return unknown, Parents(unknown, unknown)
        roles = ("sire", animals.second_role)
        has_parent = np.any([self.table[role].as_ids().present for role in roles], axis=0)
        calves = animals.find(self.table[column], may_be_new=has_parent)
        named = [animals.find(self.table[role].where(calves < 0)) for role in roles]
        sires, seconds = np.where(calves >= 0, animals.parents_of(calves)[:2], named)
        return calves, Parents(sires, seconds, animals.second_role)


def _read_columns(model: FinishedModel, source: Source) -> Table:
    """Headings, codes for no value and the decimal mark are also taken from the run's data."""
    variables = animal_variables(model.traits)
    of_animals = {variable.column for variable in variables}
    of_breeds = {variable: column for variable, column in variables.items() if variable.function in BREED_FUNCTIONS}
    formulas = [formula for trait in model.traits for formula in trait.formulas.values()]
    in_formulas = [name for formula in formulas for name in formula.columns[1:]]
    required = [name for name in dict.fromkeys(in_formulas) if name not in of_animals]
    has_calves = all(trait.animal_column for trait in model.traits)
    optional = [name for name in _PARENT_COLUMNS if has_calves or name not in required]

    of_run = Source(**model.run["model"]["data"])
    mapping = of_run.columns if isinstance(of_run.columns, dict) else {}
    wanted = {}
    for name in dict.fromkeys([*required, *optional]):
        wanted[name] = (*filter(None, [mapping.get(name)]), *ANIMAL_HEADINGS.get(name, (name,)))
    source = source.model_copy(update={"decimal": source.decimal or of_run.decimal})
    table = read_table(source, "data", wanted, optional)

    genetic_terms = [term for trait in model.traits for _, term in trait.random if term.is_genetic]
    ids = {name for term in genetic_terms for name in term.level_columns}
    for name in wanted:
        column = table.columns.get(name, Column(name, table.origin, np.full(len(table), -1), pd.Index([], str)))
        column = column.without_values(_listed_for(name, of_run.missing, mapping))
        column = replace(column, kept=[*column.kept, *_listed_for(name, of_run.keep, mapping)])
        table.columns[name] = column if name in ids else without_markers(column)
    return _with_breed_columns(model, table, of_breeds) if of_breeds else table


def _listed_for(name: str, listed: list[str] | dict[str, list[str]], mapping: dict[str, str]) -> list[str]:
    if isinstance(listed, list):
        return listed
    aliases = {without_case(name), without_case(mapping.get(name, name))}
    return [value for heading, values in listed.items() if without_case(heading) in aliases for value in values]


def _with_breed_columns(model: FinishedModel, table: Table, variables: dict[Variable, str]) -> Table:
    """The animals' breeds are in the run's pedigree, which is read again."""
    keys = model.run["model"]
    paths = [path for path in model.run["inputs"] if Path(path).name == Path(keys["pedigree"]["path"]).name]
    if not paths:
        raise InputError("The run's pedigree was a data frame, so its breeds cannot be read again. Give it as a file.")
    spec = Model(**keys | {"pedigree": keys["pedigree"] | {"path": paths[-1]}})
    pedigree = read_model_pedigree(spec)
    assert pedigree is not None
    population = Population(pedigree, read_breeds(pedigree, spec.breeds))
    for variable, animal_column in variables.items():
        animals = table[animal_column]
        table.columns[variable.column] = breed_column(variable, animals, animals.present, population)
    return table
