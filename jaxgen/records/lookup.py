"""Finding the animals that a column of the records names, and the covariates that their breeds give."""

import numpy as np

from jaxgen.errors import InputError, suggest
from jaxgen.io.pedigree.pedigree import UNKNOWN, Pedigree
from jaxgen.io.tables.codes import codes_for_unknown
from jaxgen.io.tables.levels import ADD_A_ROW, ListedLevels
from jaxgen.io.tables.table import Column
from jaxgen.io.text.spellings import other_spellings
from jaxgen.linalg.ordering import count_codes
from jaxgen.records.population import Population
from jaxgen.spec.formula import Variable


def look_up(column: Column, needed: np.ndarray, among: Pedigree | ListedLevels) -> np.ndarray:
    """The index of each row's animal, or UNKNOWN. An ID in one of the `needed` rows must be among the animals."""
    animal_of_label = among.find(column)
    is_needed = count_codes(column.codes[needed], len(animal_of_label)) > 0
    is_absent = is_needed & (animal_of_label == UNKNOWN)
    if is_absent.any():
        _refuse_absent(column.where(needed & column.holds(is_absent)), among)
    return np.append(animal_of_label, UNKNOWN)[column.codes]  # the spare entry serves blank rows


def _refuse_absent(column: Column, among: Pedigree | ListedLevels) -> None:
    """Refuse every ID in the column, each with the likeliest reason for its absence."""
    spellings = other_spellings(column.labels, among.ids)
    unknown_codes = set(column.labels[codes_for_unknown(column.labels, among.ids)])
    how_to_add = ADD_A_ROW if isinstance(among, Pedigree) else among.how_to_add
    cure = f"Correct the ID, or {how_to_add}"
    if isinstance(among, Pedigree):
        cure += f". To take all such animals as founders, {among.table.origin.cure('unlisted', 'founders')}"

    def reason(label: str) -> str:
        if label in unknown_codes:
            as_missing = column.origin.cure("missing", {column.name: [label]})
            return f"is not in {among.name}. If it means unknown, {as_missing}; if not, {how_to_add}."
        if label in spellings:
            spelling = spellings[label]
            return f"is not in {among.name}, though {spelling!r} is. Spell them alike, or {how_to_add}."
        return f"is not in {among.name}. {cure}."

    column.refuse(np.ones(len(column.labels), bool), reason)


def breed_column(variable: Variable, animals: Column, needed: np.ndarray, population: Population | None) -> Column:
    """The column of a breed function, such as `share(Angus)`, for each row's animal. It is blank without an animal."""
    assert population is not None and population.breeds is not None
    breeds = population.breeds
    if variable.breed and variable.breed.casefold() not in {name.casefold() for name in breeds.names}:
        suggestion = suggest(variable.breed, breeds.names)
        raise InputError(f"{variable}: {population.pedigree.name} has no breed '{variable.breed}'. {suggestion}")
    by_animal = breeds.covariate(variable.function, variable.breed)
    animal_of_row = look_up(animals.without(["0"]), needed, population.pedigree)
    return Column.from_values(variable.column, animals.origin, np.append(by_animal, np.nan)[animal_of_row])
