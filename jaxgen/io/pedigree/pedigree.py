"""A pedigree, read in any order and checked."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from jaxgen.errors import InputError
from jaxgen.io.pedigree.checks import pedigree_faults
from jaxgen.io.pedigree.inbreeding import inbreeding
from jaxgen.io.pedigree.rows import UNKNOWN, read_pedigree_rows
from jaxgen.io.pedigree.unlisted import misspellings
from jaxgen.io.tables.codes import codes_for_unknown
from jaxgen.io.tables.faults import FaultHandler, raise_any
from jaxgen.io.tables.table import MISSING, Column, Table
from jaxgen.io.text.labels import as_labels, joined
from jaxgen.io.text.numbering import places
from jaxgen.linalg.ordering import stable_order, tally
from jaxgen.spec.values import Source

MAX_GENERATIONS = 5_000

SHARES = {"dam": (0.5, 0.5), "mgs": (0.5, 0.25)}


@dataclass(frozen=True)
class Pedigree:
    """Listed animals in the order of their rows, then parents and recorded animals without one, then nameless founders.

    `parents` holds each animal's sire and its dam or, where `second` is "mgs", its maternal grandsire. `table` has a
    row for each listed animal, with any other columns that the model reads.
    """

    name: str
    ids: pd.Index
    listed: int
    second: str
    parents: np.ndarray
    generation: np.ndarray
    inbreeding: np.ndarray
    table: Table

    def __len__(self) -> int:
        return self.parents.shape[1]

    @property
    def shares(self) -> np.ndarray:
        """What an animal expects of each parent's value: 0 where the parent is unknown."""
        return np.array(SHARES[self.second])[:, None] * (self.parents != UNKNOWN)

    @property
    def mendelian(self) -> np.ndarray:
        """Each animal's variance given its known parents, as a share of the genetic variance."""
        return self.given_parents(np.ones(len(self)), 1 + self.inbreeding)

    def variances(self, outbred: np.ndarray) -> np.ndarray:
        """Each animal's variance, from what it would be without inbreeding."""
        return outbred + inbreeding(self.parents, SHARES[self.second], self.generation, outbred)

    def given_parents(self, outbred: np.ndarray, variances: np.ndarray) -> np.ndarray:
        variances = np.append(variances, 0)  # the spare slot serves unknown parents
        sire_share, second_share = SHARES[self.second]
        sire, second = self.parents
        return outbred - (sire_share**2 * variances[sire] + second_share**2 * variances[second])

    def by_generation(self) -> list[np.ndarray]:
        return by_generation(self.generation)

    def first_offspring(self, first: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The slot and the animal that first name each parent from `first` on, with offspring before their parents."""
        child, slot = np.nonzero(first <= self.parents.T)
        earliest = np.unique(self.parents[slot, child], return_index=True)[1]
        slot, child = slot[earliest], child[earliest]
        for own in child < first, child >= first:
            yield slot[own], child[own]

    def find(self, column: Column) -> np.ndarray:
        """The animal that each label of a column names, or UNKNOWN."""
        return places(column.labels, self.ids)

    def with_unlisted(self, column: Column) -> Self:
        """Add a founder for each animal of this column that the pedigree lacks."""
        is_unlisted = self.find(column) == UNKNOWN
        labels = column.labels[is_unlisted]
        doubts = misspellings(labels, self.ids)
        for code in labels[codes_for_unknown(labels, self.ids)]:
            cure = column.origin.cure("missing", {column.name: [code]})
            doubts[code] = f"looks like a code for an unknown animal. If it is, {cure}; if not, give it a pedigree row."
        column.refuse(column.labels.isin(list(doubts)), doubts.__getitem__)
        added = len(labels)
        return replace(
            self,
            ids=as_labels(joined(self.ids, labels)),
            parents=np.pad(self.parents, ((0, 0), (0, added)), constant_values=UNKNOWN),
            generation=np.pad(self.generation, (0, added)),
            inbreeding=np.pad(self.inbreeding, (0, added)),
        )

    def among(self, ids: pd.Index) -> Self:
        """What it says of these animals, in their order. Others are left out, and so are not parents."""
        animal = places(ids, self.ids)
        new_place = np.append(places(self.ids, ids), UNKNOWN)
        row = np.where(animal < self.listed, animal, MISSING)
        origin = replace(self.table.origin, numbers=np.append(self.table.origin.numbers, 0)[row])
        is_left = new_place[: self.listed] != UNKNOWN
        columns = {}
        for name, column in self.table.columns.items():
            left = column.where(is_left)
            columns[name] = replace(left, origin=origin, codes=np.append(left.codes, MISSING)[row])
        return replace(
            self,
            ids=ids,
            listed=len(ids),
            parents=np.where(animal == UNKNOWN, UNKNOWN, new_place[self.parents[:, animal]]),
            generation=np.append(self.generation, 0)[animal],
            inbreeding=np.append(self.inbreeding, 0)[animal],
            table=Table(origin, columns),
        )

    def with_founders(self, count: int, offspring: np.ndarray | None = None, slot: int = 0) -> Self:
        """Add unrelated, nameless founders, each the missing parent of one of `offspring` if these are given."""
        parents = np.pad(self.parents, ((0, 0), (0, count)), constant_values=UNKNOWN)
        if offspring is not None:
            parents[slot, offspring] = len(self) + np.arange(count)
        generation = np.pad(self.generation, (0, count), constant_values=self.generation.min() - 1)
        return replace(self, parents=parents, generation=generation, inbreeding=np.pad(self.inbreeding, (0, count)))


def read_pedigree(
    source: Source,
    others: Sequence[str] = (),
    group_codes: str = "",
    births: Sequence[str] = (),
    report: FaultHandler = raise_any,
) -> Pedigree:
    """Parents that are `group_codes`, negative or unlisted, are unknown. The table keeps them under their headings.

    It also keeps the `others`, of which `births` may say when the animals were born.
    """
    rows = read_pedigree_rows(source, others, births, group_codes, report)
    generation = generations(rows.parents)
    if generation.max() >= MAX_GENERATIONS:
        raise InputError(
            f"{rows.origin.name}: {rows.ids[generation.argmax()]} has {MAX_GENERATIONS:,} generations of ancestors, "
            "which is the limit. Check that the parents' columns are not shifted by a row."
        )
    is_looped = generation < 0
    report(pedigree_faults(rows, is_looped))
    rows.parents[:, is_looped] = UNKNOWN  # for a report that lets the reading go on
    generation[is_looped] = 0

    second = rows.roles[1]
    table = Table(rows.origin, rows.kept).at(rows.first_row)
    ids = rows.ids
    listed = rows.listed
    parents = rows.parents
    del rows  # before inbreeding, which takes the most memory
    f = inbreeding(parents, SHARES[second], generation)
    return Pedigree(table.origin.name, ids, listed, second, parents, generation, f, table)


def by_generation(generation: np.ndarray) -> list[np.ndarray]:
    """The animals of each generation, oldest first."""
    by_age = stable_order(generation - generation.min())
    return np.split(by_age, np.flatnonzero(np.diff(generation[by_age])) + 1)


def generations(parents: np.ndarray) -> np.ndarray:
    """0 for founders, one more than the later parent for others, and −1 in and below a loop."""
    size = parents.shape[1]
    child = stable_order(parents.ravel() + 1).astype(np.int32) % size  # by parent, with the unknown first
    starts = np.cumsum(np.append(np.count_nonzero(parents == UNKNOWN), tally(parents, size)), dtype=np.int32)
    waiting = (parents != UNKNOWN).sum(axis=0, dtype=np.int8)
    generation = np.full(size, -1, np.int32)
    ready = np.flatnonzero(waiting == 0)
    now = 0
    while len(ready) and now <= MAX_GENERATIONS:
        generation[ready] = now
        counts = starts[ready + 1] - starts[ready]
        born = child[np.repeat(starts[ready + 1] - np.cumsum(counts), counts) + np.arange(counts.sum())]
        np.subtract.at(waiting, born, np.int8(1))
        ready = np.sort(born[waiting[born] == 0])
        ready = ready[np.diff(ready, prepend=-1) > 0]  # those with both parents in this generation came twice
        now += 1
    return generation
