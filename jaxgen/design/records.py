"""The rows that a model can use, with its traits, weights and variables read from them."""

from dataclasses import dataclass, replace

import numpy as np

from jaxgen.data.reading import read_table
from jaxgen.data.table import Column, Table
from jaxgen.design.variables import Classes, Covariates, cross_classes, cross_covariates, read_variable
from jaxgen.errors import InputError, listing
from jaxgen.spec.formula import Term, Variable
from jaxgen.spec.model import Model, Trait

PARENT_ROLES = ("maternal", "sire", "mgs")


@dataclass(frozen=True)
class Records:
    """The rows with at least one usable record. Arrays are by trait and row; a missing record has weight 0."""

    table: Table
    input_rows: np.ndarray
    response: np.ndarray
    weight: np.ndarray
    variables: dict[Variable, Classes | Covariates]
    dropped: list[str]

    def __len__(self) -> int:
        return len(self.table)

    @property
    def observed(self) -> np.ndarray:
        return self.weight > 0

    @property
    def units(self) -> np.ndarray:
        """Each trait's standard deviation, which is its unit inside the sampler."""
        spread = np.std(self.response, axis=1, where=self.observed)
        return np.where(spread > 0, spread, 1)

    def factors(self, term: Term) -> Term:
        return tuple(variable for variable in term if isinstance(self.variables[variable], Classes))

    def classes(self, term: Term, rows: np.ndarray | None = None) -> Classes:
        """The combinations of a term's classes, in all rows or in some. A term without classes has one level."""
        classes = [reading for reading in map(self.variables.get, term) if isinstance(reading, Classes)]
        classes = classes or [Classes(np.zeros(len(self), int), np.array([""], object), np.zeros((0, 1), bool))]
        return cross_classes([c if rows is None or not len(c.is_base) else c.among(rows) for c in classes])

    def covariates(self, term: Term) -> Covariates:
        return cross_covariates(
            [reading for reading in map(self.variables.get, term) if isinstance(reading, dict)], len(self)
        )


def read_records(model: Model) -> Records:
    table = read_table(model.data, "data", {name: (name,) for trait in model.trait for name in trait.columns})
    random = [term for trait in model.trait for term in trait.terms.random]
    parents = {term.group for term in random if term.role in PARENT_ROLES}
    animals = {term.group for term in random if term.role == "animal"}
    table = replace(table, columns=table.columns | {name: table[name].without(["0"]) for name in parents})

    dropped: list[str] = []
    response = np.array([table[trait.name].numbers() for trait in model.trait])
    weight = np.array([_weights(trait, table, parents | animals, dropped) for trait in model.trait])
    used = weight.sum(axis=0) > 0
    if empty := np.isnan(response).all(axis=0).sum():
        dropped.append(f"{empty:,} rows hold no record of any trait")

    origin = replace(table.origin, numbers=table.origin.numbers[used])
    columns = {name: column.where(used) for name, column in table.columns.items()}
    table = Table(origin, {name: replace(c, origin=origin, codes=c.codes[used]) for name, c in columns.items()})
    variables = {v: read_variable(v, table[v.column]) for trait in model.trait for v in trait.terms.variables}
    response = np.where(weight > 0, response, 0)[:, used]
    return Records(table, np.flatnonzero(used) + 1, response, weight[:, used], variables, dropped)


def _weights(trait: Trait, table: Table, pedigree_columns: set[str], dropped: list[str]) -> np.ndarray:
    """A trait's weights, 0 for the records that lack something it needs. These are noted in `dropped`."""
    usable, weight = table[trait.name].present, np.ones(len(table))
    in_terms = {variable.column for variable in trait.terms.variables}
    in_terms |= {column for term in trait.terms.random if len(term.columns) > 1 for column in term.columns}
    needed = [name for name in trait.columns[1:] if name in in_terms or name not in pedigree_columns]
    reasons = {f"no value of '{name}'": ~table[name].present for name in needed}
    if trait.weight:
        weight = _checked_weights(table[trait.weight].where(usable))
        reasons["a weight of 0"] = weight == 0
    for reason, lacking in reasons.items():
        if lines := list(table.origin.numbers[usable & lacking]):
            dropped.append(
                f"{len(lines):,} records of {trait.name} have {reason} ({table.origin.unit} {listing(lines)})"
            )
        usable &= ~lacking
    if not usable.any():
        why = f": {'; '.join(dropped)}" if dropped else ""
        raise InputError(f"{table.origin.name} holds no usable record of '{trait.name}'{why}. Check the columns.")
    return np.where(usable, weight, 0)


def _checked_weights(column: Column) -> np.ndarray:
    weights = column.numbers()
    column.refuse(column.label_values < 0, "is negative, and a weight cannot be. Correct it.")
    return weights
