"""Reading a model's records from its table of data."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxgen.errors import InputError, listing
from jaxgen.families.interface import outcome_class
from jaxgen.families.modifiers.boxcox import BoxCoxScale
from jaxgen.families.outcomes.gaussian import read_censoring
from jaxgen.io.tables.codes import without_markers
from jaxgen.io.tables.faults import FaultHandler, raise_any
from jaxgen.io.tables.reading import read_table
from jaxgen.io.tables.table import MISSING, Column, Table
from jaxgen.io.text.headings import ANIMAL_HEADINGS
from jaxgen.io.text.labels import as_labels
from jaxgen.records import amounts
from jaxgen.records.inbreeding import inbreeding_column
from jaxgen.records.lookup import breed_column
from jaxgen.records.memberships import Memberships, read_memberships
from jaxgen.records.population import Population
from jaxgen.records.records import MOST_SMALL_CLASSES, Records
from jaxgen.records.screening import record_faults, rows_with_any_record, traits_by_variable
from jaxgen.records.variables import (
    Range,
    check_spelling,
)
from jaxgen.spec.formula import ANIMAL_FUNCTIONS, BREED_FUNCTIONS, SCALING, SOCIAL, Variable
from jaxgen.spec.model import Model
from jaxgen.spec.trait import Trait

MAX_REPEATS = 20_000_000


def read_data(model: Model, report: FaultHandler = raise_any, optional: Sequence[str] = ()) -> Table:
    """The model's columns, and any of the `optional` ones. Those that the pedigree may supply are empty if absent."""
    of_animals = {variable.column for variable in animal_variables(model.trait)}
    names = [name for trait in model.trait for name in trait.columns if name not in of_animals]
    headings = {name: ANIMAL_HEADINGS.get(name, (name,)) for name in (*names, *optional)}
    table = read_table(model.data, "data", headings, [*model.inherited_columns, *optional], report)
    for name in table.columns.keys() - model.animal_columns:
        table.columns[name] = without_markers(table[name])
    for name in model.inherited_columns:
        table.columns.setdefault(name, Column(name, table.origin, np.full(len(table), MISSING), as_labels([])))
    return table


def read_records(
    model: Model, table: Table, population: Population | None, earlier_ranges: dict[Variable, Range] | None = None
) -> Records:
    """Screen the table from `read_data`, and read the model's traits and variables from its usable rows."""
    table = with_breed_columns(model, table, population)
    of_others = [term for term in model.random_terms if term.is_genetic and term.link[0] != "animal"]
    may_be_unknown = {name for term in of_others for name in term.columns}  # which 0 also says
    table = replace(table, columns=table.columns | {name: table[name].as_ids() for name in may_be_unknown})

    for name in {name for term in model.random_terms if term.mates for name in term.columns}:
        if not any(name in term.as_spelt for term in model.random_terms):
            check_spelling(table[name])

    records = _read_traits(model, table, earlier_ranges or {})
    is_used = rows_with_any_record(records.observed)
    if not is_used.all():
        records = records.at(np.flatnonzero(is_used))
    traits_of = traits_by_variable(model)
    records = records.with_variables(traits_of)
    if model.count_column and _needs_single_residuals(model, records):
        records = _one_row_for_each_record(records, traits_of)
    return replace(records, memberships=_memberships(model, table, records))


def _memberships(model: Model, table: Table, records: Records) -> dict[tuple[str, str], Memberships]:
    """The `table` has all the data's rows, since a pen mate needs no record."""
    terms = {(term.role, term.group): term for term in model.random_terms if term.has_several_levels}
    memberships = {}
    for key, term in terms.items():
        has_term = [any((each.role, each.group) == key for _, each in trait.random) for trait in model.trait]
        is_needed = rows_with_any_record(records.observed[has_term])
        memberships[key] = read_memberships(term, table, records.input_rows - 1, is_needed)
    return memberships


def _read_traits(model: Model, table: Table, earlier_ranges: dict[Variable, Range]) -> Records:
    """The records of all the table's rows, usable or not, and without any variables."""
    dropped: list[str] = []
    weight = np.array([record_weights(model, trait, table, dropped) for trait in model.trait])
    observed = weight > 0
    raise_any(record_faults(model, table, observed))

    response = np.zeros(weight.shape)
    items = np.ones(weight.shape)
    censoring = np.zeros(weight.shape, np.int8)
    outcomes = []
    powers = {}
    for index, (trait, rows) in enumerate(zip(model.trait, observed, strict=True)):
        outcome, response[index] = outcome_class(trait).read(trait, table[trait.name].where(rows))
        outcomes.append(outcome)
        dropped += outcome.notes
        if trait.is_transformed:
            powers[index] = BoxCoxScale.of(response[index, rows], trait.boxcox)
        if trait.mean_of:
            items[index, rows] = amounts.read_items(table[trait.mean_of].where(rows))[rows]
        if trait.censored:
            censoring[index] = read_censoring(table[trait.censored].where(rows))
    dropped += _notes_on_blanks(model, table)

    if model.count_column:
        count = amounts.read_counts(table[model.count_column].where(rows_with_any_record(observed)))
    else:
        count = np.ones(len(table))
    input_rows = np.arange(len(table), dtype=np.int32) + 1
    return Records(
        table, input_rows, response, weight, items, censoring, count, outcomes, powers, {}, dropped, earlier_ranges
    )


def _notes_on_blanks(model: Model, table: Table) -> list[str]:
    """Notes on the parents' columns that are empty, and on the rows without any trait."""
    notes = []
    for name in model.inherited_columns:
        if not len(table[name].labels):
            notes.append(f"no record names its {name}, so the pedigree does")
    empty_count = len(table) - _has_any_trait(model, table).sum()
    if empty_count:
        notes.append(f"{empty_count:,} rows hold no record of any trait")
    return notes


def _has_any_trait(model: Model, table: Table) -> np.ndarray:
    return np.any([table[trait.name].present for trait in model.trait], axis=0)


def animal_variables(traits: list[Trait]) -> dict[Variable, str]:
    """The variables that describe animals, such as a breed's share, each with the column that names those animals."""
    columns = {}
    for trait in traits:
        for variable in trait.variables:
            if variable.function in ANIMAL_FUNCTIONS:
                columns[variable] = variable.animal or str(trait.animal_column)
    return columns


def with_breed_columns(model: Model, table: Table, population: Population | None) -> Table:
    """The table with a column for each breed share, heterozygosity, epistasis or inbreeding in the formulas."""
    is_recorded = _has_any_trait(model, table)
    columns = dict(table.columns)
    for variable, animal_column in animal_variables(model.trait).items():
        animals = table[animal_column]
        if variable.function in BREED_FUNCTIONS:
            columns[variable.column] = breed_column(variable, animals, is_recorded, population)
        else:
            columns[variable.column] = inbreeding_column(variable, animals, is_recorded, model, population)
    return replace(table, columns=columns)


def _needs_single_residuals(model: Model, records: Records) -> bool:
    """Whether some move needs a residual for every record. Only one ordinal trait with small fixed terms does not."""
    trait, *other_traits = model.trait
    if other_traits or trait.random or not trait.is_ordinal:
        return True
    return any(len(records.classes(term)) > MOST_SMALL_CLASSES for term in trait.terms.fixed)


def _one_row_for_each_record(records: Records, traits_of: dict[Variable, list[int]]) -> Records:
    """The records with each row repeated as often as its count says."""
    total = records.count.sum()
    if total > MAX_REPEATS:
        raise InputError(
            f"{records.table.origin.name}: the counts add up to {total:,.0f} records, and this model needs a residual "
            f"for each; the limit is {MAX_REPEATS:,}. Check the column of counts."
        )
    records = records.at(np.repeat(np.arange(len(records)), records.count.astype(int)))
    records = records.with_variables(traits_of)
    return replace(records, count=np.ones(len(records)))


def record_weights(model: Model, trait: Trait, table: Table, dropped: list[str]) -> np.ndarray:
    """A trait's weights, which are 0 for the records that lack something it needs. These are noted in `dropped`."""
    is_usable = table[trait.name].present
    required = [name for name in _required_columns(model, trait) if name in table.columns]
    rows_by_reason = {f"no value of '{name}'": ~table[name].present for name in required}
    for term in trait.terms.random:
        if term.weights and term.role != SOCIAL:
            has_level = np.any([table[name].present for name in term.columns], axis=0)
            rows_by_reason[f"no level of '{term.group}'"] = ~has_level
    weight = np.ones(len(table))
    if trait.weight:
        weight = amounts.read_weights(table[trait.weight].where(is_usable))
        rows_by_reason["a weight of 0"] = weight == 0
    if trait.mean_of:
        rows_by_reason["no items"] = amounts.read_items(table[trait.mean_of].where(is_usable)) == 0
    if trait.count:
        rows_by_reason["a count of 0"] = amounts.read_counts(table[trait.count].where(is_usable)) == 0

    for reason, is_lacking in rows_by_reason.items():
        lines = list(table.origin.numbers[is_usable & is_lacking])
        if lines:
            where = f"{table.origin.unit} {listing(lines)}"
            dropped.append(f"{len(lines):,} records of {trait.name} have {reason} ({where})")
        is_usable &= ~is_lacking
    if not is_usable.any():
        why = f": {'; '.join(dropped)}" if dropped else ""
        raise InputError(f"{table.origin.name} holds no usable record of '{trait.name}'{why}. Check the columns.")
    return np.where(is_usable, weight, 0)


def _required_columns(model: Model, trait: Trait) -> list[str]:
    """The columns, other than the trait's, in which a usable record needs a value.

    A column of animals or of censoring may be blank, unless it also serves as a variable, in an interaction of levels
    or in a scaling factor. So may each of the columns that give a record several levels, and their weights.
    """
    may_be_blank = {*model.animal_columns, trait.censored}
    for term in trait.terms.random:
        if term.weights:
            may_be_blank |= {*term.columns, *term.weight_columns}
    may_be_blank |= {variable.animal for variable in trait.variables if variable.function == "inbreeding"}
    may_be_blank -= {variable.column for variable in trait.variables}
    for formula in trait.formulas.values():
        for term in formula.random:
            is_on_animals = len(term.columns) == 1 and term.group in model.animal_columns and term.role != SCALING
            if not term.weights and not is_on_animals:
                may_be_blank -= set(term.columns)
    return [name for name in trait.columns[1:] if name not in may_be_blank]
