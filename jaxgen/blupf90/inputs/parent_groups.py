"""The unknown-parent groups that renumf90 assigns from a year of birth, or from columns of the pedigree."""

from dataclasses import replace

import numpy as np

from jaxgen.blupf90.inputs.ancestry import DAM_ROW, NO_GROUP, SIRE_ROW, Ancestry
from jaxgen.blupf90.inputs.columns import ABSENT, TextColumn
from jaxgen.blupf90.parameter_file.contents import PedigreeFile
from jaxgen.io.pedigree.pedigree import UNKNOWN

_GROUPINGS_IN_THE_PARENTS_COLUMNS = ("unlisted", "in_pedigrees")


def with_assigned_groups(ancestry: Ancestry, pedigree_file: PedigreeFile) -> Ancestry:
    """The pedigree with a group for its unknown parents, if UPG_TYPE says how to assign one."""
    block = pedigree_file.grouping_block
    grouping = pedigree_file.grouping
    if block is None or grouping in _GROUPINGS_IN_THE_PARENTS_COLUMNS:
        return ancestry
    if len(ancestry) > ancestry.row_count:
        first_without_a_row = ancestry.ids[ancestry.row_count]
        raise block.error(
            f"{first_without_a_row:.80} has no row in {ancestry.table.path.name}, so the groups of its "
            "parents are not known. Give it a row."
        )

    is_grouped = ancestry.parents == UNKNOWN
    if grouping == "yob":
        first_years = block.whole_numbers(block.arguments)
        by_year = _groups_by_year(ancestry.columns["born"], first_years, needed=is_grouped.any(axis=0))
        groups = np.array([by_year, by_year])
    else:
        names = ["sire_group", "dam_group"] if grouping == "group_sex" else ["group", "group"]
        groups = np.array([ancestry.columns[name].text for name in names])
        is_grouped &= groups != ABSENT
        if grouping != "group_unisex":
            groups = np.array(["sires_" + groups[SIRE_ROW], "dams_" + groups[DAM_ROW]])
    return replace(ancestry, groups=np.where(is_grouped, groups, NO_GROUP))


def _groups_by_year(born: TextColumn, first_years: list[int], needed: np.ndarray) -> np.ndarray:
    """The group of each animal's unknown parents. Each of `first_years` starts a group, and belongs to it."""
    years = born.numbers()
    born.refuse(needed & ~(years > 0), "is no year, and the animal needs one for its parents' group. Fill one in.")
    first_years = sorted(set(first_years))
    labels = np.array(["earliest", *(f"from_{year}" for year in first_years)], object)
    return labels[np.searchsorted(first_years, years, side="right")]
