"""Each animal's breeds, and how the variances of breeds and of their segregation make up its own (Lo et al. 1993)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Self

import numpy as np

from jaxgen.errors import InputError, listing
from jaxgen.io.pedigree.pedigree import UNKNOWN, Pedigree
from jaxgen.io.tables.table import Column

MAX_BREEDS = 30
_ROUNDING = 0.02  # of shares as people write them


@dataclass(frozen=True)
class Breeds:
    """`lineage` holds the breed shares of each animal's sire and dam, as (parent, breed, animal)."""

    names: list[str]
    lineage: np.ndarray

    @property
    def shares(self) -> np.ndarray:
        return self.lineage.mean(axis=0)

    @property
    def heterozygosity(self) -> np.ndarray:
        """The chance that an animal's two genes at a locus come from different breeds."""
        return 1 - (self.lineage[0] * self.lineage[1]).sum(axis=0)

    @property
    def epistasis(self) -> np.ndarray:
        """The sum of the products of each two breeds' shares."""
        return (1 - (self.shares**2).sum(axis=0)) / 2

    def covariate(self, function: str, breed: str) -> np.ndarray:
        folded = [name.casefold() for name in self.names]
        return self.shares[folded.index(breed.casefold())] if breed else getattr(self, function)

    def sources(self) -> Iterator[tuple[str, np.ndarray]]:
        """Each breed and each pair of breeds, with its variance's coefficient in each animal if that is not inbred."""
        yield from zip(self.names, self.shares, strict=True)
        for a, b in combinations(range(len(self.names)), 2):
            yield f"{self.names[a]}:{self.names[b]}", 2 * (self.lineage[:, a] * self.lineage[:, b]).sum(axis=0)

    def typical(self, crossed: list[tuple[int, int]]) -> tuple[list[str], Self]:
        """One animal of each pure breed, and an F1 and an F2 of each of these pairs."""
        pure = np.eye(len(self.names))
        kinds = {name: (own, own) for name, own in zip(self.names, pure, strict=True)}
        for a, b in crossed:
            pair = f".{self.names[a]}:{self.names[b]}" if len(pure) > 2 else ""
            kinds |= {f"F1{pair}": (pure[a], pure[b]), f"F2{pair}": ((pure[a] + pure[b]) / 2,) * 2}
        return list(kinds), replace(self, lineage=np.moveaxis(np.array(list(kinds.values())), 0, -1))

    def extended(self, pedigree: Pedigree) -> Self:
        """With the founders that were added since: each is as its offspring implies, or else an average animal."""
        known = self.lineage.shape[2]
        added = np.broadcast_to(self.shares.mean(axis=1)[:, None], (2, len(self.names), len(pedigree) - known))
        lineage = np.concatenate([self.lineage, added], axis=2)
        for slot, child in pedigree.first_offspring(known):
            lineage[:, :, pedigree.parents[slot, child]] = lineage[slot, :, child].T
        return replace(self, lineage=lineage)


def read_breeds(pedigree: Pedigree, columns: list[str]) -> Breeds:
    """From one column of founders' breeds, or a column of shares for each breed."""
    read = [pedigree.table[name] for name in columns]
    parents = pedigree.parents
    needed = (parents[:, : pedigree.listed] == UNKNOWN).any(axis=0)
    founder = parents.max(axis=0) == UNKNOWN
    if len(read) == 1:
        names, given = _by_name(read[0].where(needed), founder[: pedigree.listed])
    else:
        names, given = _by_share([column.where(needed) for column in read])
    lineage = np.pad(given, ((0, 0), (0, 0), (0, len(pedigree) - pedigree.listed)))
    is_given = lineage.sum(axis=(0, 1)) > 0
    for animal in np.flatnonzero(founder & ~is_given)[:1]:
        where = pedigree.table.origin.at(animal) if animal < pedigree.listed else pedigree.name
        cure = f"Fill in {listing(columns)}." if animal < pedigree.listed else "Add a row for it, with its breed."
        raise InputError(f"{where}: {pedigree.ids[animal]} has no known parent and no breed. {cure}")

    for born in pedigree.by_generation()[1:]:
        known = parents[:, born] != UNKNOWN
        inherited = np.moveaxis(lineage[:, :, parents[:, born]].mean(axis=0), 1, 0)
        mate = inherited[::-1]
        implied: np.ndarray = np.where(is_given[born], 2 * lineage[:, :, born].mean(axis=0) - mate, mate)
        for animal in born[(~known & (implied.min(axis=1) < -2 * _ROUNDING)).any(axis=0)][:1]:
            raise InputError(
                f"{pedigree.table.origin.at(animal)}: {pedigree.ids[animal]} cannot have these breeds, since half its "
                f"genes come from {pedigree.ids[parents[:, animal].max()]}. Correct them, or leave them empty."
            )
        implied = np.where(implied < _ROUNDING * is_given[born], 0, implied)
        implied /= np.maximum(implied.sum(axis=1, keepdims=True), 1e-9)
        lineage[:, :, born] = np.where(known[:, None], inherited, implied)
    return Breeds(names, lineage)


def _by_name(column: Column, founder: np.ndarray) -> tuple[list[str], np.ndarray]:
    """`Angus:Nelore` is the F1 of the two."""
    halves = [[half.strip() for half in label.split(":")] for label in column.labels]
    column.refuse(np.array([len(own) > 2 or not all(own) for own in halves], bool), "is not a breed or a pair of two.")
    spelling: dict[str, str] = {}
    for code in np.unique(column.codes[founder & column.present]):
        spelling |= {half.casefold(): spelling.get(half.casefold(), half) for half in halves[code]}
    keys = sorted(spelling)
    names = _checked([spelling[key] for key in keys], column)
    column.refuse(
        np.array([any(half.casefold() not in spelling for half in own) for own in halves], bool),
        f"is not one of the founders' breeds, {listing(names, 30)}. Leave it empty for a cross with a known parent.",
    )
    by_label = np.zeros((2, len(names), len(halves) + 1))
    for code, own in enumerate(halves):
        by_label[[0, 1], [keys.index(own[0].casefold()), keys.index(own[-1].casefold())], code] = 1
    return names, by_label[..., column.codes]


def _by_share(columns: list[Column]) -> tuple[list[str], np.ndarray]:
    """Shares may be fractions or percentages."""
    columns = sorted(columns, key=lambda column: column.name.casefold())
    shares = np.nan_to_num([column.numbers() for column in columns])
    for column in columns:
        column.refuse(column.label_values < 0, "is negative, and a breed's share cannot be. Correct it.")
    total = shares.sum(axis=0)
    whole = 100 if total.max() > 50 else 1
    for row in np.flatnonzero((total > 0) & (abs(total / whole - 1) > _ROUNDING))[:1]:
        raise InputError(
            f"{columns[0].origin.at(row)}: the breeds' shares add up to {total[row]:g}, not {whole}. Correct them, or "
            "list every breed's column under 'breeds'."
        )
    return _checked([column.name for column in columns], columns[0]), np.array([shares / (total + (total == 0))] * 2)


def _checked(names: list[str], column: Column) -> list[str]:
    if not 2 <= len(names) <= MAX_BREEDS:
        raise InputError(
            f"{column.origin.name}: the founders have {len(names):,} breeds ({listing(names)}), and 'breeds' takes 2 "
            f"to {MAX_BREEDS}. Check that '{column.name}' is the right column, or remove 'breeds'."
        )
    return names
