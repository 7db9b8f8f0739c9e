"""Finding each record's animal, dam, sire and grandsire in the pedigree."""

import numpy as np

from jaxgen.io.matrices.inverse import Inverse
from jaxgen.io.pedigree.pedigree import UNKNOWN, Pedigree
from jaxgen.io.tables.faults import raise_any
from jaxgen.io.tables.table import Column
from jaxgen.records.lookup import look_up
from jaxgen.records.records import Records
from jaxgen.spec.formula import GENETIC_ROLES
from jaxgen.spec.trait import Trait

Link = tuple[str, str]
"""A genetic role and the column that names its animal."""


def find_links(traits: list[Trait], records: Records, pedigree: Pedigree) -> tuple[dict[Link, np.ndarray], Pedigree]:
    """Each link's animal by row, and the pedigree with a founder added wherever a record's parent is unknown."""
    links, blank = _named(traits, records, pedigree, ("animal",))
    calf = np.full(len(records), UNKNOWN)
    for (role, _), animals in links.items():
        calf = np.where(calf == UNKNOWN, animals, calf) if role == "animal" else calf
    for link, animals in links.items():
        pedigree = _fill_unknown(link[0], animals, blank[link], calf, pedigree)
    return links, pedigree


def links_to_inverse(traits: list[Trait], records: Records, inverse: Inverse) -> dict[Link, np.ndarray]:
    """A matrix has no place for a founder, so every animal must be named."""
    return _named(traits, records, inverse, GENETIC_ROLES)[0]


def _named(
    traits: list[Trait], records: Records, animals: Pedigree | Inverse, required: tuple[str, ...]
) -> tuple[dict[Link, np.ndarray], dict[Link, np.ndarray]]:
    """The animals that the records name, and the rows that name none, which the `required` roles may not have."""
    uses = [(term, rows) for trait, rows in zip(traits, records.observed, strict=True) for _, term in trait.random]
    links, blank = {}, {}
    for role, name in dict.fromkeys((term.role, term.group) for term, _ in uses if term.is_genetic):
        column, on_column = records.table[name], [(term.role, rows) for term, rows in uses if term.group == name]
        needed = np.sum([rows for own, rows in on_column if own == role], axis=0) > 0
        links[role, name] = look_up(column, needed, animals)
        is_recorded = np.any([rows for _, rows in on_column], axis=0)
        blank[role, name] = np.flatnonzero(is_recorded & ~column.present)
        if role in required:
            require_animals(column, is_recorded, animals)
    return links, blank


def require_animals(column: Column, needed: np.ndarray, among: Pedigree | Inverse) -> None:
    rows = np.flatnonzero(needed & ~column.present)
    message = (
        f"the record has no animal in column '{column.name}'. Give it an ID that is in {among.name}, or delete the row."
    )
    raise_any(column.origin.faults(rows, column.name, [""] * len(rows), [message] * len(rows)))


def _fill_unknown(role: str, animals: np.ndarray, rows: np.ndarray, calf: np.ndarray, pedigree: Pedigree) -> Pedigree:
    """Give these rows the calf's parent in the pedigree, or else a new founder for each calf. In place."""
    if not len(rows):
        return pedigree
    slot = {"sire": 0, {"dam": "maternal", "mgs": "mgs"}[pedigree.second]: 1}.get(role)
    named, nameless = rows[calf[rows] != UNKNOWN], rows[calf[rows] == UNKNOWN]
    calves, which = np.unique(calf[named], return_inverse=True)
    if slot is not None:
        orphans = calves[pedigree.parents[slot, calves] == UNKNOWN]
        pedigree = pedigree.with_founders(len(orphans), orphans, slot)
        animals[named] = pedigree.parents[slot, calf[named]]
    elif role == "mgs":
        pedigree = _fill_unknown("maternal", animals, named, calf, pedigree)
        pedigree = _fill_unknown("sire", animals, named, animals.copy(), pedigree)
    else:
        animals[named] = len(pedigree) + which
        pedigree = pedigree.with_founders(len(calves))
    animals[nameless] = len(pedigree) + np.arange(len(nameless))
    return pedigree.with_founders(len(nameless))
