"""Finding the animals that a column of the records names, and the covariates that their breeds give."""

import numpy as np

from jaxgen.errors import InputError, suggest
from jaxgen.io.matrices.inverse import Inverse
from jaxgen.io.pedigree.pedigree import UNKNOWN, Pedigree
from jaxgen.io.tables.codes import codes_for_unknown
from jaxgen.io.tables.table import Column
from jaxgen.io.text.spellings import other_spellings
from jaxgen.linalg.ordering import tally
from jaxgen.records.population import Population
from jaxgen.spec.formula import Variable


def look_up(column: Column, needed: np.ndarray, among: Pedigree | Inverse) -> np.ndarray:
    """Each row's animal, or UNKNOWN. Those of the `needed` rows must be there."""
    animals = among.find(column)
    is_absent = (animals == UNKNOWN) & (tally(column.codes[needed], len(animals)) > 0)
    if is_absent.any():
        _refuse_strangers(column.where(needed & column.holds(is_absent)), among)
    return np.append(animals, UNKNOWN)[column.codes]


def _refuse_strangers(column: Column, among: Pedigree | Inverse) -> None:
    alike = other_spellings(column.labels, among.ids)
    codes = set(column.labels[codes_for_unknown(column.labels, among.ids)])
    cure = "Correct the ID, or add a row for it there"
    if isinstance(among, Pedigree):
        cure += f". To take all such animals as founders, {among.table.origin.cure('unlisted', 'founders')}"

    def reason(label: str) -> str:
        if label in codes:
            as_missing = column.origin.cure("missing", {column.name: [label]})
            return f"is not in {among.name}. If it means unknown, {as_missing}; if not, add a row for it there."
        if label in alike:
            return f"is not in {among.name}, though {alike[label]!r} is. Spell them alike, or add a row for it there."
        return f"is not in {among.name}. {cure}."

    column.refuse(np.ones(len(column.labels), bool), reason)


def breed_column(variable: Variable, animals: Column, needed: np.ndarray, population: Population | None) -> Column:
    assert population is not None and population.breeds is not None
    if variable.breed.casefold() not in {name.casefold() for name in ["", *population.breeds.names]}:
        known = suggest(variable.breed, population.breeds.names)
        raise InputError(f"{variable}: {population.pedigree.name} has no breed '{variable.breed}'. {known}")
    values = population.breeds.covariate(variable.function, variable.breed)
    by_row = np.append(values, np.nan)[look_up(animals.without(["0"]), needed, population.pedigree)]
    return Column.from_values(variable.column, animals.origin, by_row)
