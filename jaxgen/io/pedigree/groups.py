"""Unknown-parent groups."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from jaxgen.errors import InputError
from jaxgen.io.pedigree.pedigree import UNKNOWN, Pedigree
from jaxgen.io.tables.dates import is_year, refuse_other_than_years, years_of_labels
from jaxgen.io.tables.faults import raise_any
from jaxgen.io.tables.table import MISSING, Column, TableOrigin
from jaxgen.linalg.ordering import tally
from jaxgen.spec.model import Groups


@dataclass(frozen=True)
class ParentGroups:
    """The group that stands for each animal's two parents: MISSING where the parent is known or has no group."""

    labels: np.ndarray
    codes: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)


def read_groups(pedigree: Pedigree, groups: Groups) -> ParentGroups:
    """A founder without a row descends from the group that its first offspring's row gives for it."""
    table, unknown = pedigree.table, pedigree.parents == UNKNOWN
    if groups.by:
        needed = unknown[:, : pedigree.listed].any(axis=0)
        labels, by_row = _by_year(table[groups.by], groups.cuts, needed)
    else:
        names = ["sire", pedigree.second] if groups.codes else (groups.columns * 2)[:2]
        columns = [table[name].without(["0"]) for name in names]
        cells = np.concatenate([np.append(column.labels, "")[column.codes] for column in columns])
        joined = Column.from_values("", TableOrigin("", "", np.zeros(0)), cells).sorted()
        labels, by_row = joined.labels.to_numpy(object), joined.codes.reshape(2, -1)

    codes = np.pad(by_row, ((0, 0), (0, len(pedigree) - pedigree.listed)), constant_values=MISSING)
    for slot, child in pedigree.first_offspring(pedigree.listed):
        codes[:, pedigree.parents[slot, child]] = codes[slot, child]
    used, codes = np.unique(np.append(np.where(unknown, codes, MISSING), MISSING), return_inverse=True)
    if len(used) == 1:
        raise InputError(f"{pedigree.name}: no unknown parent has a group. Check 'groups', or remove it.")
    return ParentGroups(labels[used[1:]], codes[:-1].reshape(2, -1) - 1)


def _by_year(column: Column, cuts: list[float], needed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both parents go by their offspring's year. A cut's own year belongs to the later group."""
    undated = np.flatnonzero(needed & ~column.present)
    message = f"the animal has an unknown parent but no value of '{column.name}' to choose its group. Fill one in."
    raise_any(column.origin.faults(undated, column.name, [""] * len(undated), [message] * len(undated)))
    if is_year(np.array(cuts)).all():
        years = np.where(column.is_kept, column.label_values, years_of_labels(column))
        refuse_other_than_years(column, np.isnan(years) & (tally(column.codes[needed], len(years)) > 0))
        values = np.append(years, np.nan)[column.codes]
    else:
        values = column.numbers()
    between = [f"{low:g} to under {high:g}" for low, high in pairwise(cuts)]
    labels = np.array([f"under {cuts[0]:g}", *between, f"{cuts[-1]:g} and over"], object)
    codes = np.where(~np.isnan(values), np.searchsorted(cuts, values, side="right"), MISSING)
    return labels, np.array([codes, codes])
