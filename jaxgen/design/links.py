"""Finding each record's animal, dam, sire and grandsire in the pedigree."""

import numpy as np

from jaxgen.data.pedigree import UNKNOWN, Pedigree, respelt
from jaxgen.data.table import Column
from jaxgen.design.records import Records
from jaxgen.errors import InputError, listing
from jaxgen.spec.formula import INDEPENDENT
from jaxgen.spec.model import Trait

Link = tuple[str, str]
"""A genetic role and the column that names its animal."""


def find_links(traits: list[Trait], records: Records, pedigree: Pedigree) -> tuple[dict[Link, np.ndarray], Pedigree]:
    """Each link's animal by row, and the pedigree with a founder added wherever a record's parent is unknown."""
    uses = [(term, rows) for trait, rows in zip(traits, records.observed, strict=True) for term in trait.terms.random]
    links, blank = {}, {}
    for role, name in dict.fromkeys((term.role, term.group) for term, _ in uses if term.role != INDEPENDENT):
        column, on_column = records.table[name], [(term.role, rows) for term, rows in uses if term.group == name]
        needed = np.sum([rows for own, rows in on_column if own == role], axis=0) > 0
        links[role, name] = _look_up(column, needed, pedigree)
        blank[role, name] = np.flatnonzero(np.any([rows for _, rows in on_column], axis=0) & ~column.present)

    calf = np.full(len(records), UNKNOWN)
    for (role, name), animals in links.items():
        if role == "animal":
            calf = np.where(calf == UNKNOWN, animals, calf)
            for row in blank[role, name][:1]:
                raise InputError(
                    f"{records.table.origin.at(row)}: the record has no animal in column '{name}'. Give it an ID "
                    "that is in the pedigree, or delete the row."
                )
    for link, animals in links.items():
        pedigree = _fill_unknown(link[0], animals, blank[link], calf, pedigree)
    return links, pedigree


def _look_up(column: Column, needed: np.ndarray, pedigree: Pedigree) -> np.ndarray:
    animals = pedigree.find(column)
    absent = (animals == UNKNOWN) & (np.bincount(column.codes[needed] + 1, minlength=len(animals) + 1)[1:] > 0)
    if absent.any():
        first, *others = column.labels[absent]
        alike = [label for label in pedigree.ids if respelt(label) == respelt(first)]
        column.where(needed).refuse(
            absent[np.unique(column.codes[needed & column.present])],
            f"is not in {pedigree.name}{f', though {alike[0]!r} is' if alike else ''}"
            f"{f'; nor are {listing(others, most=10)}' if others else ''}. "
            "Correct the ID, or add a row for it there (its parents may be empty).",
        )
    return np.append(animals, UNKNOWN)[column.codes]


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
