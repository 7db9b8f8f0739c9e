"""A pedigree as BLUPF90 understands it: its animals, their parents, and the groups of those that are unknown."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from jaxgen.blupf90.inputs.tables import NONE, Field, TextTable
from jaxgen.blupf90.parameter_file.draft import Draft, PedigreeFile
from jaxgen.io.pedigree.pedigree import UNKNOWN

NO_GROUP = ""

_RENUMBERED_WIDTH = 10  # of the pedigrees that renumf90 writes, which end with the original ID


@dataclass(frozen=True)
class Ancestry:
    """The animals that have a row come first, and `rows` holds their fields by name. Any others are founders.

    `parents` and `groups` are by parent and animal. It `is_as_written` while the file itself says just this.
    """

    table: TextTable
    rows: dict[str, Field]
    ids: pd.Index
    parents: np.ndarray
    groups: np.ndarray
    is_as_written: bool

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def listed(self) -> int:
        return len(self.rows["id"].text)

    @property
    def has_groups(self) -> bool:
        return bool((self.groups != NO_GROUP).any())

    def find(self, labels: np.ndarray) -> np.ndarray:
        """The animal that each label names, or UNKNOWN."""
        return self.ids.get_indexer(pd.Index(labels, dtype=object))

    def labels(self, animals: np.ndarray) -> np.ndarray:
        return np.append(self.ids.to_numpy(object), NONE)[animals]

    def with_founders(self, labels: np.ndarray) -> Self:
        """With those of these animals that it lacks."""
        new = pd.unique(labels[(self.find(labels) == UNKNOWN) & (labels != NONE)])
        return replace(
            self,
            ids=self.ids.append(pd.Index(new, dtype=object)),
            parents=np.hstack([self.parents, np.full((2, len(new)), UNKNOWN)]),
            groups=np.hstack([self.groups, np.full((2, len(new)), NO_GROUP, object)]),
        )

    def ancestors(self, animals: np.ndarray, generations: int) -> np.ndarray:
        """Which are these animals, or their ancestors within so many generations."""
        is_reached = np.zeros(len(self), bool)
        newest = animals
        for _ in range(generations + 1):
            newest = np.unique(newest[newest != UNKNOWN])
            newest = newest[~is_reached[newest]]
            if not len(newest):
                break
            is_reached[newest] = True
            newest = self.parents[:, newest].ravel()
        return is_reached

    def without(self, is_removed: np.ndarray) -> Self:
        """Their offspring get unknown parents."""
        is_kept = ~is_removed
        new_place = np.append(np.where(is_kept, np.cumsum(is_kept) - 1, UNKNOWN), UNKNOWN)
        return replace(
            self,
            rows={name: field.at(is_kept[: self.listed]) for name, field in self.rows.items()},
            ids=self.ids[is_kept],
            parents=new_place[self.parents[:, is_kept]],
            groups=self.groups[:, is_kept],
            is_as_written=False,
        )


def read_ancestry(file: PedigreeFile, has_numeric_ids: bool, draft: Draft) -> Ancestry:
    """It has the groups that stand in the parents' columns. `with_assigned_groups` gives the other kinds."""
    table = TextTable(file.file.path(), file.file, file.skip, draft.is_renumbered)
    rows = {name: table.field(position, file.file) for name, position in file.positions.items()}
    is_as_written = table.is_plain
    for name in [name for name in rows if name in ("id", "sire", "dam", "mgs", "foster_dam")]:
        as_written = rows[name]
        if not draft.is_renumbered:
            as_written.require_distinct_labels(True, draft.options.longest_label)
        if has_numeric_ids:
            rows[name] = as_written.as_whole_numbers(needed=draft.is_renumbered)
            is_as_written = is_as_written and np.array_equal(as_written.text, rows[name].text)
    rows = _one_row_each(rows, draft)
    if draft.is_renumbered and table.width == _RENUMBERED_WIDTH:
        draft.note(file.file, "results carry the renumbered IDs. The file's last column has the original ones.")

    ids = pd.Index(rows["id"].text, dtype=object)
    parent_fields = [rows["sire"], rows[file.second_parent]]
    parent_labels = np.array([field.text for field in parent_fields])
    is_group = np.array([_is_group(field, ids, file, draft) for field in parent_fields])
    groups = np.where(is_group, parent_labels, NO_GROUP)
    parent_labels = np.where(is_group, NONE, parent_labels)

    ancestry = Ancestry(table, rows, ids, np.full(parent_labels.shape, UNKNOWN), groups, is_as_written)
    ancestry = ancestry.with_founders(parent_labels.ravel())
    ancestry.parents[:, : ancestry.listed] = [ancestry.find(labels) for labels in parent_labels]
    return ancestry


def _one_row_each(rows: dict[str, Field], draft: Draft) -> dict[str, Field]:
    ids = rows["id"]
    ids.refuse(ids.text == NONE, "means an unknown animal, which cannot have a row. Delete it, or give it an ID.")
    is_repeat = pd.Index(ids.text, dtype=object).duplicated()
    if draft.is_renumbered:
        ids.refuse(is_repeat, "has an earlier row too, and BLUPF90 would add both to A⁻¹. Delete one.")
    elif is_repeat.any():
        is_copy = pd.DataFrame({name: field.text for name, field in rows.items()}).duplicated().to_numpy()
        ids.refuse(is_repeat & ~is_copy, "has an earlier row that says otherwise. Delete the wrong one.")
    return {name: field.at(~is_repeat) for name, field in rows.items()}


def _is_group(parents: Field, ids: pd.Index, file: PedigreeFile, draft: Draft) -> np.ndarray:
    if file.groups == "in_pedigrees":
        return parents.numbers() < 0
    if not draft.is_renumbered:
        return np.zeros(len(parents.text), bool)
    has_no_row = ~parents.is_among(ids) & (parents.text != NONE)
    if not file.groups:
        parents.refuse(
            has_no_row,
            "is a parent without a row, which BLUPF90 then treats as a fixed group and not as a founder. Give it a "
            "row with parents 0 0.",
        )
    return has_no_row


def with_assigned_groups(ancestry: Ancestry, file: PedigreeFile) -> Ancestry:
    """With the groups that renumf90 assigns from a year of birth, or from columns of the pedigree."""
    block = file.groups_block
    if block is None or file.groups in ("unlisted", "in_pedigrees"):
        return ancestry
    if len(ancestry) > ancestry.listed:
        raise block.problem(
            f"{ancestry.ids[ancestry.listed]:.80} has no row in {ancestry.table.path.name}, so the groups of its "
            "parents are not known. Give it a row."
        )
    is_unknown = ancestry.parents == UNKNOWN
    if file.groups == "yob":
        labels = _by_year(ancestry.rows["born"], block.whole_numbers(block.words[1:]), is_unknown.any(axis=0))
        groups = np.array([labels, labels])
    else:
        names = ["sire_group", "dam_group"] if file.groups == "group_sex" else ["group", "group"]
        groups = np.array([ancestry.rows[name].text for name in names])
        is_unknown = is_unknown & (groups != NONE)
        if file.groups != "group_unisex":
            groups = np.array(["sires_" + groups[0], "dams_" + groups[1]])
    return replace(ancestry, groups=np.where(is_unknown, groups, NO_GROUP))


def _by_year(born: Field, cuts: list[int], needed: np.ndarray) -> np.ndarray:
    """A cut's own year belongs to the later group."""
    years = born.numbers()
    born.refuse(needed & ~(years > 0), "is no year, and the animal needs one for its parents' group. Fill one in.")
    cuts = sorted(set(cuts))
    labels = np.array(["earliest", *(f"from_{cut}" for cut in cuts)], object)
    return labels[np.searchsorted(cuts, years, side="right")]
