"""Unknown-parent groups."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from jaxgen.errors import InputError
from jaxgen.io.pedigree.pedigree import UNKNOWN, Pedigree
from jaxgen.io.tables.dates import is_year, refuse_undated, years_of_labels
from jaxgen.io.tables.faults import raise_any
from jaxgen.io.tables.table import MISSING, Column, TableOrigin
from jaxgen.linalg.ordering import count_codes, crossed_codes
from jaxgen.spec.groups import Groups

_ONLY_GROUP = "base"


@dataclass(frozen=True)
class ParentGroups:
    """The groups' `labels`, and the group that stands for each parent of each animal.

    `codes` is (slot, animal), and MISSING where the parent is known or has no group.
    """

    labels: np.ndarray
    codes: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)


def read_groups(pedigree: Pedigree, groups: Groups) -> ParentGroups:
    """The groups of a pedigree's unknown parents.

    A founder without a row descends from the group that its first offspring's row gives for it.
    """
    table = pedigree.table
    is_unknown = pedigree.parents == UNKNOWN
    if groups.by:
        needs_group = is_unknown[:, : pedigree.listed_count].any(axis=0)
        labels, codes_by_row = _groups_by_year(table[groups.by], groups.cuts, needs_group)
    elif groups.codes:
        labels, codes_by_row = _groups_by_name(table["sire"], table[pedigree.second_role])
    elif groups.columns:  # one column may serve both parents
        labels, codes_by_row = _groups_by_name(table[groups.columns[0]], table[groups.columns[-1]])
    else:
        labels, codes_by_row = np.array([_ONLY_GROUP], object), np.zeros((2, pedigree.listed_count), int)

    for name in groups.within:
        labels, codes_by_row = _divided(labels, codes_by_row, *_classes(table[name], codes_by_row, pedigree))
    if groups.by_parent:
        roles = np.array(["sire", pedigree.second_role], object)
        labels, codes_by_row = _divided(labels, codes_by_row, roles, np.arange(2)[:, None])

    codes = np.pad(codes_by_row, ((0, 0), (0, len(pedigree) - pedigree.listed_count)), constant_values=MISSING)
    for slots, offspring in pedigree.first_offspring(pedigree.listed_count):
        codes[:, pedigree.parents[slots, offspring]] = codes[slots, offspring]
    codes[~is_unknown] = MISSING

    # Only groups that stand for some unknown parent are kept. MISSING is appended so that it always has rank 0.
    used, ranks = np.unique(np.append(codes, MISSING), return_inverse=True)
    used_groups = used[1:]
    if not len(used_groups):
        raise InputError(f"{pedigree.name}: no unknown parent has a group. Check 'groups', or remove it.")
    return ParentGroups(labels[used_groups], ranks[:-1].reshape(2, -1) - 1)


def _classes(column: Column, codes_by_row: np.ndarray, pedigree: Pedigree) -> tuple[np.ndarray, np.ndarray]:
    """The labels and codes of a column that divides the groups. Each animal whose parent has a group needs a value."""
    is_unknown = pedigree.parents[:, : pedigree.listed_count] == UNKNOWN
    needs_class = (is_unknown & (codes_by_row != MISSING)).any(axis=0)
    _require_values(column, needs_class)
    classes = column.sorted()
    return classes.labels.to_numpy(object), classes.codes


def _divided(
    labels: np.ndarray, codes: np.ndarray, class_labels: np.ndarray, class_codes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The combinations of groups and classes that occur, with labels like `under 2000:F`."""
    divided, groups, classes = crossed_codes(codes, class_codes, len(class_labels))
    prefixes = np.array([""] if list(labels) == [_ONLY_GROUP] else [f"{label}:" for label in labels], object)
    return prefixes[groups] + class_labels[classes], divided


def _require_values(column: Column, needs_group: np.ndarray) -> None:
    message = f"the animal has an unknown parent but no value of '{column.name}' to choose its group. Fill one in."
    raise_any(column.origin.empty_cell_faults(np.flatnonzero(needs_group & ~column.present), column.name, message))


def _groups_by_name(of_sires: Column, of_second_parents: Column) -> tuple[np.ndarray, np.ndarray]:
    """The sorted labels of the groups that two columns name, and their codes as (slot, row). 0 names no group."""
    columns = [of_sires.without(["0"]), of_second_parents.without(["0"])]
    cells = np.concatenate([column.texts() for column in columns])
    stacked = Column.from_values("", TableOrigin("", "", np.zeros(0)), cells).sorted()
    return stacked.labels.to_numpy(object), stacked.codes.reshape(2, -1)


def _groups_by_year(column: Column, cuts: list[float], needs_group: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The labels of the periods between the cuts, and their codes as (slot, row).

    Both parents go by their offspring's year, or other number. The year of a cut belongs to the later group.
    """
    _require_values(column, needs_group)
    if is_year(np.array(cuts)).all():
        years = np.where(column.is_kept, column.label_values, years_of_labels(column))
        is_label_needed = count_codes(column.codes[needs_group], len(years)) > 0
        refuse_undated(column, np.isnan(years) & is_label_needed)
        values = np.append(years, np.nan)[column.codes]
    else:
        values = column.numbers()
    between = [f"{low:g} to under {high:g}" for low, high in pairwise(cuts)]
    labels = np.array([f"under {cuts[0]:g}", *between, f"{cuts[-1]:g} and over"], object)
    codes = np.where(np.isnan(values), MISSING, np.searchsorted(cuts, values, side="right"))
    return labels, np.array([codes, codes])
