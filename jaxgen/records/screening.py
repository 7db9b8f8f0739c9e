"""Screening the records for what could be read and fitted, but cannot be meant."""

from collections.abc import Iterator

import numpy as np

from jaxgen.io.tables.codes import class_code_faults
from jaxgen.io.tables.faults import Fault
from jaxgen.io.tables.strays import stray_faults
from jaxgen.io.tables.table import Column, Table
from jaxgen.records.repeats import repeated_rows
from jaxgen.spec.formula import BREED_FUNCTIONS, Variable
from jaxgen.spec.model import Model
from jaxgen.spec.trait import Trait

_COMMON_ZEROS = 0.2  # of a covariate's rows, as where it applies to one class only


def record_faults(model: Model, table: Table, observed: np.ndarray) -> Iterator[Fault]:
    """`observed` is by trait and row. A column is screened in the rows that use it."""
    for trait, rows in zip(model.trait, observed, strict=True):
        yield from _trait_faults(trait, table, rows)
    for variable, traits in users_of_variables(model).items():
        if variable.function not in BREED_FUNCTIONS and variable.column not in model.names:
            yield from _variable_faults(variable, table[variable.column].where(rows_of(observed[traits])))
    is_used = rows_of(observed)
    formulas = (formula for trait in model.trait for formula in trait.formulas.values())
    groupings = dict.fromkeys(name for formula in formulas for term in formula.random for name in term.columns)
    for name in groupings:
        if name not in model.animal_columns and name not in model.names:
            yield from _class_faults(table[name].where(is_used))
    yield from repeated_rows(model, table, is_used)


def users_of_variables(model: Model) -> dict[Variable, list[int]]:
    """The traits that use each variable."""
    users: dict[Variable, list[int]] = {}
    for at, trait in enumerate(model.trait):
        for variable in trait.variables:
            users.setdefault(variable, []).append(at)
    return users


def rows_of(observed: np.ndarray) -> np.ndarray:
    """Those that have a record of any of these traits."""
    return np.logical_or.reduce(observed)


def _trait_faults(trait: Trait, table: Table, rows: np.ndarray) -> Iterator[Fault]:
    """The limits of censored records may lie anywhere, and a count or a score may always be 0."""
    for name in filter(None, (trait.weight, trait.mean_of)):
        yield from stray_faults(table[name].where(rows), common_zeros=0)
    if trait.categories:
        return
    is_exact = rows & ~table[trait.censored].present if trait.censored else rows
    common_zeros = 1 if trait.family in ("gaussian", "mixture") else 0
    yield from stray_faults(table[trait.name].where(is_exact), common_zeros, trait.tails != "normal")


def _variable_faults(variable: Variable, column: Column) -> list[Fault]:
    is_bare_class = not variable.function and (len(column.labels) <= 2 or np.isnan(column.label_values).any())
    if variable.function == "factor" or is_bare_class:
        return _class_faults(column)
    return stray_faults(column, _COMMON_ZEROS)


def _class_faults(column: Column) -> list[Fault]:
    return [] if "outliers" in column.origin.allowed else class_code_faults(column)
