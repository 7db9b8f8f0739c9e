"""Each animal's breeds, and how the variances of breeds and of their segregation make up its genetic variance.

The model is that of Lo et al. (1993).
"""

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
_LEAST_TOTAL = 1e-9  # of shares, which keeps 0 out of a divisor


@dataclass(frozen=True)
class Breeds:
    """The breeds' `names`, and in `lineage` the breed shares of each animal's sire and dam as (slot, breed, animal)."""

    names: list[str]
    lineage: np.ndarray

    @property
    def shares(self) -> np.ndarray:
        """The share of each animal's genes that come from each breed, as (breed, animal)."""
        return self.lineage.mean(axis=0)

    @property
    def heterozygosity(self) -> np.ndarray:
        """The probability that an animal's two genes at a locus come from different breeds."""
        of_sire, of_dam = self.lineage
        return 1 - (of_sire * of_dam).sum(axis=0)

    @property
    def epistasis(self) -> np.ndarray:
        """For each animal, the sum over pairs of breeds of the product of their shares."""
        return (1 - (self.shares**2).sum(axis=0)) / 2

    def covariate(self, function: str, breed: str) -> np.ndarray:
        """Each animal's value of a formula's share(breed) or, with no breed, its heterozygosity() or epistasis()."""
        if not breed:
            return getattr(self, function)
        folded_names = [name.casefold() for name in self.names]
        return self.shares[folded_names.index(breed.casefold())]

    def sources(self) -> Iterator[tuple[str, np.ndarray]]:
        """The name of each source of genetic variance, and its coefficient in each animal if that is not inbred.

        The sources are the breeds, and then the segregation between each pair of them, named like `Angus:Nelore`.
        """
        yield from zip(self.names, self.shares, strict=True)
        for first, second in combinations(range(len(self.names)), 2):
            segregation = 2 * (self.lineage[:, first] * self.lineage[:, second]).sum(axis=0)
            yield self._pair_name(first, second), segregation

    def _pair_name(self, first: int, second: int) -> str:
        return f"{self.names[first]}:{self.names[second]}"

    def typical(self, crossed: list[tuple[int, int]]) -> tuple[list[str], Self]:
        """The names and breeds of one animal of each pure breed, and of an F1 and an F2 of each `crossed` pair."""
        pure = np.eye(len(self.names))
        parents_by_kind = {name: (purebred, purebred) for name, purebred in zip(self.names, pure, strict=True)}
        for first, second in crossed:
            suffix = f".{self._pair_name(first, second)}" if len(self.names) > 2 else ""
            halfbred = (pure[first] + pure[second]) / 2
            parents_by_kind[f"F1{suffix}"] = (pure[first], pure[second])
            parents_by_kind[f"F2{suffix}"] = (halfbred, halfbred)
        lineage = np.moveaxis(np.array(list(parents_by_kind.values())), 0, -1)
        return list(parents_by_kind), replace(self, lineage=lineage)

    def extended(self, pedigree: Pedigree) -> Self:
        """The breeds of a pedigree that has gained founders. Each is as its offspring implies, or else average."""
        old_size = self.lineage.shape[2]
        average_shares = self.shares.mean(axis=1)
        added = np.broadcast_to(average_shares[:, None], (2, len(self.names), len(pedigree) - old_size))
        lineage = np.concatenate([self.lineage, added], axis=2)
        for slots, offspring in pedigree.first_offspring(old_size):
            lineage[:, :, pedigree.parents[slots, offspring]] = lineage[slots, :, offspring].T
        return replace(self, lineage=lineage)


def read_breeds(pedigree: Pedigree, columns: list[str]) -> Breeds:
    """All animals' breeds, from one column that names the founders' breeds or from a column of shares for each breed.

    The columns are read only for animals with an unknown parent. The others' breeds follow from their parents'.
    """
    has_unknown_parent = (pedigree.parents[:, : pedigree.listed_count] == UNKNOWN).any(axis=0)
    is_founder = pedigree.parents.max(axis=0) == UNKNOWN
    if len(columns) == 1:
        column = pedigree.table[columns[0]].where(has_unknown_parent)
        names, lineage = _lineage_from_names(column, is_founder[: pedigree.listed_count])
    else:
        names, lineage = _lineage_from_shares([pedigree.table[name].where(has_unknown_parent) for name in columns])
    lineage = np.pad(lineage, ((0, 0), (0, 0), (0, len(pedigree) - pedigree.listed_count)))
    is_stated = lineage.sum(axis=(0, 1)) > 0
    _refuse_founders_without_breed(pedigree, np.flatnonzero(is_founder & ~is_stated), columns)
    for animals in pedigree.by_generation()[1:]:
        lineage[:, :, animals] = _lineage_from_parents(pedigree, animals, lineage, is_stated[animals])
    return Breeds(names, lineage)


def _refuse_founders_without_breed(pedigree: Pedigree, founders: np.ndarray, columns: list[str]) -> None:
    if not len(founders):
        return
    founder = founders[0]
    if founder < pedigree.listed_count:
        where = pedigree.table.origin.at(founder)
        cure = f"Fill in {listing(columns)}."
    else:
        where = pedigree.name
        cure = "Add a row for it, with its breed."
    raise InputError(f"{where}: {pedigree.ids[founder]} has no known parent and no breed. {cure}")


def _lineage_from_parents(
    pedigree: Pedigree, animals: np.ndarray, lineage: np.ndarray, is_stated: np.ndarray
) -> np.ndarray:
    """The lineage of one generation's animals, once `lineage` is complete for their ancestors.

    An unknown parent has the breeds that the animal's stated ones imply, or else those of its mate.
    """
    parents = pedigree.parents[:, animals]
    is_known = parents != UNKNOWN
    parent_shares = np.moveaxis(lineage[:, :, parents].mean(axis=0), 1, 0)
    mate_shares = parent_shares[::-1]
    stated_shares = lineage[:, :, animals].mean(axis=0)
    implied: np.ndarray = np.where(is_stated, 2 * stated_shares - mate_shares, mate_shares)

    is_impossible = (~is_known & (implied.min(axis=1) < -2 * _ROUNDING)).any(axis=0)
    if is_impossible.any():
        animal = animals[is_impossible][0]
        known_parent = pedigree.parents[:, animal].max()
        raise InputError(
            f"{pedigree.table.origin.at(animal)}: {pedigree.ids[animal]} cannot have these breeds, since half its "
            f"genes come from {pedigree.ids[known_parent]}. Correct them, or leave them empty."
        )

    least_share = np.where(is_stated, _ROUNDING, 0)  # anything less comes of rounding in the stated shares
    implied = np.where(implied < least_share, 0, implied)
    implied /= np.maximum(implied.sum(axis=1, keepdims=True), _LEAST_TOTAL)
    return np.where(is_known[:, None], parent_shares, implied)


def _lineage_from_names(column: Column, is_founder: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The breeds' names and each row's lineage, from labels like `Angus`, or `Angus:Nelore` for the F1 of the two."""
    breeds_by_label = [[breed.strip() for breed in label.split(":")] for label in column.labels]
    is_malformed = np.array([len(breeds) > 2 or not all(breeds) for breeds in breeds_by_label], bool)
    column.refuse(is_malformed, "is not a breed or a pair of two.")

    # Letter case does not matter, and a breed is spelt as the first founder has it.
    spellings: dict[str, str] = {}
    for code in np.unique(column.codes[is_founder & column.present]):
        spellings = {breed.casefold(): breed for breed in breeds_by_label[code]} | spellings
    breed_index = {folded: index for index, folded in enumerate(sorted(spellings))}
    names = [spellings[folded] for folded in breed_index]
    _require_several_breeds(names, column)

    has_other_breed = [any(breed.casefold() not in spellings for breed in breeds) for breeds in breeds_by_label]
    column.refuse(
        np.array(has_other_breed, bool),
        f"is not one of the founders' breeds, {listing(names, 30)}. Leave it empty for a cross with a known parent.",
    )
    lineage_by_label = np.zeros((2, len(names), len(breeds_by_label) + 1))
    for code, breeds in enumerate(breeds_by_label):
        lineage_by_label[0, breed_index[breeds[0].casefold()], code] = 1
        lineage_by_label[1, breed_index[breeds[-1].casefold()], code] = 1
    return names, lineage_by_label[..., column.codes]


def _lineage_from_shares(columns: list[Column]) -> tuple[list[str], np.ndarray]:
    """The breeds' names and each row's lineage, from fractions or percentages. Both parents get the row's shares."""
    columns = sorted(columns, key=lambda column: column.name.casefold())
    shares = np.nan_to_num([column.numbers() for column in columns])
    for column in columns:
        column.refuse(column.label_values < 0, "is negative, and a breed's share cannot be. Correct it.")

    total = shares.sum(axis=0)
    are_percentages = total.max() > 50
    whole = 100 if are_percentages else 1
    has_wrong_total = (total > 0) & (abs(total / whole - 1) > _ROUNDING)
    if has_wrong_total.any():
        row = int(has_wrong_total.argmax())
        raise InputError(
            f"{columns[0].origin.at(row)}: the breeds' shares add up to {total[row]:g}, not {whole}. Correct them, or "
            "list every breed's column under 'breeds'."
        )
    names = [column.name for column in columns]
    _require_several_breeds(names, columns[0])
    shares /= np.where(total == 0, 1, total)
    return names, np.array([shares, shares])


def _require_several_breeds(names: list[str], column: Column) -> None:
    if not 2 <= len(names) <= MAX_BREEDS:
        raise InputError(
            f"{column.origin.name}: the founders have {len(names):,} breeds ({listing(names)}), and 'breeds' takes 2 "
            f"to {MAX_BREEDS}. Check that '{column.name}' is the right column, or remove 'breeds'."
        )
