"""Checking that sires are males and dams females, unless the species lets one parent be both."""

from collections.abc import Iterator

import numpy as np

from jaxgen.io.pedigree.rows import UNKNOWN, PedigreeRows
from jaxgen.io.tables.faults import Fault
from jaxgen.linalg.ordering import count_codes

_SHARE_IN_BOTH_ROLES = 0.25  # of parents, from which the species is taken to allow that
_SHARE_OF_USUAL_SEX = 0.8  # of parents, from which a column of sexes is taken to tell sires from dams


class ParentSexes:
    """What a pedigree shows of its parents' sexes.

    `allow_both_roles` says whether one parent may be both a sire and a dam, as most plants can. That is so if many
    are, if several are selfed, or if the user allows it. A bull may always be both a sire and a maternal grandsire.
    """

    def __init__(self, rows: PedigreeRows) -> None:
        self._rows = rows
        self._sex_codes = None
        self._selfed = np.zeros(0, int)
        self.allow_both_roles = True
        if rows.has_grandsires or "both_sexes" in rows.origin.allowed:
            return
        self._sex_codes = _codes_of_male_and_female(rows)
        if self._sex_codes is None:  # where there are plainly two sexes, selfing is a fault
            self._selfed = _selfed_parents(rows)
        self.allow_both_roles = _many_have_both_roles(rows.offspring_counts) or len(self._selfed) > 1

    def faults(self) -> Iterator[Fault]:
        if not self.allow_both_roles:
            yield from _both_roles_faults(self._rows, self._selfed)
        if self._sex_codes is not None:
            yield from _wrong_sex_faults(self._rows, self._sex_codes)


def _codes_of_male_and_female(rows: PedigreeRows) -> tuple[int, int] | None:
    """The codes of the sires' and the dams' usual sex, if these clearly differ. So any language or coding serves."""
    if rows.sex is None or len(rows.sex.labels) < 2:
        return None
    sex = rows.sex.codes[rows.first_row]
    counts = np.array([count_codes(sex[is_parent], len(rows.sex.labels)) for is_parent in _has_only_role(rows)])
    male, female = counts.argmax(axis=1).tolist()
    usual_counts = counts.max(axis=1)
    is_clear = usual_counts.all() and usual_counts.sum() >= _SHARE_OF_USUAL_SEX * counts.sum()
    return (male, female) if is_clear and male != female else None


def _has_only_role(rows: PedigreeRows) -> np.ndarray:
    """Which listed animals are parents in one role and not in the other, as (slot, animal)."""
    has_role = rows.offspring_counts[:, : rows.listed] > 0
    has_other_role = has_role[::-1]
    return has_role & ~has_other_role


def _selfed_parents(rows: PedigreeRows) -> np.ndarray:
    """The listed animals that are both the sire and the dam of one offspring."""
    sire, dam = rows.parents
    return np.unique(sire[(sire == dam) & (sire != UNKNOWN) & (sire < rows.listed)])


def _many_have_both_roles(offspring_counts: np.ndarray) -> bool:
    in_both_roles = np.count_nonzero(offspring_counts.all(axis=0))
    in_any_role = np.count_nonzero(offspring_counts.any(axis=0))
    return bool(in_both_roles >= _SHARE_IN_BOTH_ROLES * in_any_role)


def _both_roles_faults(rows: PedigreeRows, selfed: np.ndarray) -> Iterator[Fault]:
    """The faults of listed animals that are both a sire and a dam, on the rows where each has its rarer role."""
    has_both_roles = np.append(rows.offspring_counts.all(axis=0), False)
    has_both_roles[rows.listed :] = False
    has_both_roles[selfed] = False
    if not has_both_roles.any():
        return
    as_sire, as_dam = rows.offspring_counts
    rarer_slot = np.append(np.where(as_sire < as_dam, 0, 1), 0)
    cure = rows.origin.cure("allow", ["both_sexes"])
    for slot, role in enumerate(rows.roles):
        other_slot = 1 - slot
        parents = rows.parents_by_row[slot]
        bad_rows = np.flatnonzero(has_both_roles[parents] & (rarer_slot[parents] == slot))
        names = rows.names(parents[bad_rows])
        rows_in_other_role = _first_rows_as_parent(rows, other_slot)[parents[bad_rows]]
        messages = [
            f"{name} is a {role} here, but a {rows.roles[other_slot]} on {rows.origin.line(row)}. Correct the wrong "
            f"one or, if it can be both, {cure}."
            for name, row in zip(names, rows_in_other_role, strict=True)
        ]
        yield from rows.origin.faults(bad_rows, role, names, messages)


def _wrong_sex_faults(rows: PedigreeRows, sex_codes: tuple[int, int]) -> Iterator[Fault]:
    """The faults of sires that have the dams' sex, and of dams that have the sires'."""
    assert rows.sex is not None
    sex = rows.sex.codes[rows.first_row]
    cure = rows.origin.cure("allow", ["both_sexes"])
    for slot, is_parent in enumerate(_has_only_role(rows)):
        wrong_code = sex_codes[1 - slot]
        animals = np.flatnonzero(is_parent & (sex == wrong_code))
        if not len(animals):
            continue
        wrong_sex = rows.sex.labels[wrong_code]
        rows_as_parent = _first_rows_as_parent(rows, slot)[animals]
        messages = [
            f"{name} has the sex '{wrong_sex}', but is a {rows.roles[slot]} on {rows.origin.line(row)}. Correct the "
            f"wrong one or, if it can be both, {cure}."
            for name, row in zip(rows.names(animals), rows_as_parent, strict=True)
        ]
        yield from rows.origin.faults(rows.first_row[animals], "sex", [wrong_sex] * len(animals), messages)


def _first_rows_as_parent(rows: PedigreeRows, slot: int) -> np.ndarray:
    """For each animal, the first row that has it as the parent in this slot."""
    row_count = len(rows.animal_by_row)
    first_rows = np.full(len(rows.ids) + 1, row_count)
    np.minimum.at(first_rows, rows.parents_by_row[slot], np.arange(row_count))
    return first_rows
