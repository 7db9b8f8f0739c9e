"""The rows that a model can use, with its traits, weights and variables read from them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from jaxgen.errors import InputError, listing
from jaxgen.families.interface import LatentOutcome, Outcome, outcome_class
from jaxgen.families.modifiers.boxcox import BoxCoxScale
from jaxgen.families.outcomes.gaussian import read_censoring
from jaxgen.io.tables.codes import without_markers
from jaxgen.io.tables.faults import FaultHandler, raise_any
from jaxgen.io.tables.reading import read_table
from jaxgen.io.tables.table import MISSING, Column, Table
from jaxgen.io.text.headings import ANIMAL_HEADINGS
from jaxgen.io.text.labels import as_labels
from jaxgen.records import amounts
from jaxgen.records.lookup import breed_column
from jaxgen.records.population import Population
from jaxgen.records.screening import record_faults, rows_of, users_of_variables
from jaxgen.records.variables import (
    Classes,
    Covariates,
    Range,
    check_spelling,
    cross_classes,
    cross_covariates,
    read_variable,
)
from jaxgen.runtime.cores import in_parallel
from jaxgen.spec.formula import BREED_FUNCTIONS, SCALING, RandomTermSpec, Term, Variable
from jaxgen.spec.model import Model
from jaxgen.spec.trait import Trait

PARENT_ROLES = ("maternal", "sire", "mgs")
LARGE = 32  # a term with more classes is kept as levels, and not made into columns
MAX_REPEATS = 20_000_000


@dataclass(frozen=True)
class Records:
    """The rows with at least one usable record. Arrays are by trait and row; a missing record has weight 0.

    A row stands for `count` records, and a record for the mean of some `items`. `earlier_ranges` are those that
    Legendre polynomials keep from an earlier run.
    """

    table: Table
    input_rows: np.ndarray
    response: np.ndarray
    weight: np.ndarray
    items: np.ndarray
    censoring: np.ndarray
    count: np.ndarray
    outcomes: list[Outcome]
    powers: dict[int, BoxCoxScale]
    variables: dict[Variable, Classes | Covariates]
    dropped: list[str]
    earlier_ranges: dict[Variable, Range] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.table)

    @property
    def observed(self) -> np.ndarray:
        return self.weight > 0

    @cached_property
    def hidden(self) -> dict[int, LatentOutcome]:
        return {at: own for at, own in enumerate(self.outcomes) if isinstance(own, LatentOutcome)}

    @cached_property
    def categories(self) -> dict[int, list[str]]:
        return {at: own.categories for at, own in enumerate(self.outcomes) if own.categories}

    @cached_property
    def held(self) -> np.ndarray:
        """The response, on each trait's Box-Cox scale if it has one."""
        if not self.powers:
            return self.response
        return np.array([self.powers[at].held(y) if at in self.powers else y for at, y in enumerate(self.response)])

    def stretch(self, trait: int) -> float:
        return self.powers[trait].stretch if trait in self.powers else 1.0

    @cached_property
    def units(self) -> np.ndarray:
        """Each trait's standard deviation, which is its unit inside the sampler. A latent scale has its own."""
        spread = np.std(self.held, axis=1, where=self.observed)
        return np.array([own if own > 0 and at not in self.hidden else 1.0 for at, own in enumerate(spread)])

    def factors(self, term: Term) -> Term:
        return tuple(variable for variable in term if isinstance(self.variables[variable], Classes))

    def classes(self, term: Term, rows: np.ndarray | None = None) -> Classes:
        """The combinations of a term's classes, in all rows or in some. A term without classes has one level."""
        classes = [reading for reading in map(self.variables.get, term) if isinstance(reading, Classes)]
        classes = classes or [Classes(np.zeros(len(self), np.int32), np.array([""], object), np.zeros((0, 1), bool))]
        return cross_classes([c if rows is None or not len(c.is_base) else c.among(rows) for c in classes])

    def covariates(self, term: Term) -> Covariates:
        return cross_covariates(
            [reading for reading in map(self.variables.get, term) if isinstance(reading, dict)], len(self)
        )

    def groups(self, term: RandomTermSpec, are_ids: bool = False) -> Classes:
        """The levels of an independent or scaling term."""
        for name in term.columns:
            if not are_ids and name not in term.as_spelt:
                check_spelling(self.table[name])
        columns = [self.table[name].sorted() for name in term.columns]
        return cross_classes([Classes.of(column.codes, column.labels) for column in columns])

    def at(self, rows: np.ndarray) -> Self:
        """These rows, which may repeat. The variables are yet to be read from them."""
        names = "input_rows", "response", "weight", "items", "censoring", "count"
        arrays = {name: getattr(self, name).take(rows, -1) for name in names}
        return replace(self, table=self.table.at(rows), variables={}, **arrays)

    def reading(self, users: dict[Variable, list[int]]) -> Self:
        """Each variable is read in the rows of the traits that use it."""

        def read(variable: Variable) -> Classes | Covariates:
            column = self.table[variable.column].where(rows_of(self.observed[users[variable]]))
            return read_variable(variable, column, self.earlier_ranges.get(variable))

        return replace(self, variables=dict(zip(users, in_parallel(read, users), strict=True)))

    def holding(self, values: dict[Variable, dict[str, float]]) -> Self:
        """As if some covariates had these values in every row."""
        held = {v: {name: np.full(len(self), value) for name, value in own.items()} for v, own in values.items()}
        return replace(self, variables=self.variables | held)


def read_data(model: Model, report: FaultHandler = raise_any) -> Table:
    """The columns that the model reads from its data. Those that the pedigree may supply are empty if absent."""
    supplied = _breed_variables(model)
    names = (name for trait in model.trait for name in trait.columns if name not in supplied)
    wanted = {name: ANIMAL_HEADINGS.get(name, (name,)) for name in names}
    table = read_table(model.data, "data", wanted, model.inherited_columns, report)
    for name in table.columns.keys() - model.animal_columns:
        table.columns[name] = without_markers(table[name])
    for name in model.inherited_columns:
        table.columns.setdefault(name, Column(name, table.origin, np.full(len(table), MISSING), as_labels([])))
    return table


def read_records(
    model: Model, table: Table, population: Population | None, earlier_ranges: dict[Variable, Range] | None = None
) -> Records:
    parents = {term.group for trait in model.trait for _, term in trait.random if term.role in PARENT_ROLES}
    table = with_breed_columns(model, table, population)
    table = replace(table, columns=table.columns | {name: table[name].as_ids() for name in parents})

    dropped, outcomes, powers = list[str](), list[Outcome](), dict[int, BoxCoxScale]()
    weight = np.array([record_weights(model, trait, table, dropped) for trait in model.trait])
    raise_any(record_faults(model, table, weight > 0))
    response, items, censoring = np.zeros(weight.shape), np.ones(weight.shape), np.zeros(weight.shape, np.int8)
    for at, (trait, usable) in enumerate(zip(model.trait, weight > 0, strict=True)):
        outcome, response[at] = outcome_class(trait).read(trait, table[trait.name].where(usable))
        outcomes.append(outcome)
        dropped += outcome.notes
        if trait.is_transformed:
            powers[at] = BoxCoxScale.of(response[at, usable], trait.boxcox)
        if trait.mean_of:
            items[at, usable] = amounts.read_items(table[trait.mean_of].where(usable))[usable]
        if trait.censored:
            censoring[at] = read_censoring(table[trait.censored].where(usable))
    dropped += [
        f"no record names its {name}, so the pedigree does"
        for name in model.inherited_columns
        if not len(table[name].labels)
    ]
    if empty := len(table) - np.any([table[trait.name].present for trait in model.trait], axis=0).sum():
        dropped.append(f"{empty:,} rows hold no record of any trait")

    counted, used, rows = model.trait[0].count, weight.sum(axis=0) > 0, np.arange(len(table), dtype=np.int32) + 1
    count = amounts.read_counts(table[counted].where(used)) if counted else np.ones(len(table))
    variables = users_of_variables(model)
    records = Records(
        table, rows, response, weight, items, censoring, count, outcomes, powers, {}, dropped, earlier_ranges or {}
    )
    records = (records if used.all() else records.at(np.flatnonzero(used))).reading(variables)
    return _repeated(records, variables) if counted and _reads_residuals(model, records) else records


def _breed_variables(model: Model) -> dict[str, tuple[Variable, Trait]]:
    return {v.column: (v, trait) for trait in model.trait for v in trait.variables if v.function in BREED_FUNCTIONS}


def with_breed_columns(model: Model, table: Table, population: Population | None) -> Table:
    recorded = np.any([table[trait.name].present for trait in model.trait], axis=0)
    columns = {
        name: breed_column(variable, table[variable.animal or str(trait.animal_column)], recorded, population)
        for name, (variable, trait) in _breed_variables(model).items()
    }
    return replace(table, columns=table.columns | columns)


def _reads_residuals(model: Model, records: Records) -> bool:
    """Whether any move needs each record's own residual. An ordinal trait with a few fixed effects has none."""
    trait, *others = model.trait
    has_levels = trait.random or any(len(records.classes(term)) > LARGE for term in trait.terms.fixed)
    return bool(others or has_levels or not trait.is_ordinal)


def _repeated(records: Records, variables: dict[Variable, list[int]]) -> Records:
    if (total := records.count.sum()) > MAX_REPEATS:
        raise InputError(
            f"{records.table.origin.name}: the counts add up to {total:,.0f} records, and this model needs a residual "
            f"for each; the limit is {MAX_REPEATS:,}. Check the column of counts."
        )
    records = records.at(np.repeat(np.arange(len(records)), records.count.astype(int))).reading(variables)
    return replace(records, count=np.ones(len(records)))


def record_weights(model: Model, trait: Trait, table: Table, dropped: list[str]) -> np.ndarray:
    """A trait's weights, 0 for the records that lack something it needs. These are noted in `dropped`."""
    usable, weight = table[trait.name].present, np.ones(len(table))
    in_terms = {variable.column for variable in trait.variables}
    grouped = [
        term for own in trait.formulas.values() for term in own.random if len(term.columns) > 1 or term.role == SCALING
    ]
    in_terms |= {column for term in grouped for column in term.columns}
    may_lack = {*model.animal_columns, trait.censored} - in_terms
    needed = [name for name in trait.columns[1:] if name in table.columns and name not in may_lack]
    reasons = {f"no value of '{name}'": ~table[name].present for name in needed}
    if trait.weight:
        weight = amounts.read_weights(table[trait.weight].where(usable))
        reasons["a weight of 0"] = weight == 0
    if trait.mean_of:
        reasons["no items"] = amounts.read_items(table[trait.mean_of].where(usable)) == 0
    if trait.count:
        reasons["a count of 0"] = amounts.read_counts(table[trait.count].where(usable)) == 0
    for reason, lacking in reasons.items():
        if lines := list(table.origin.numbers[usable & lacking]):
            where = f"{table.origin.unit} {listing(lines)}"
            dropped.append(f"{len(lines):,} records of {trait.name} have {reason} ({where})")
        usable &= ~lacking
    if not usable.any():
        why = f": {'; '.join(dropped)}" if dropped else ""
        raise InputError(f"{table.origin.name} holds no usable record of '{trait.name}'{why}. Check the columns.")
    return np.where(usable, weight, 0)
