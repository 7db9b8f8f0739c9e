"""The random groups that follow a pedigree, as jaxgen's one genetic matrix."""

from dataclasses import replace
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from jaxgen.blupf90.inputs.ancestry import Ancestry, read_ancestry, with_assigned_groups
from jaxgen.blupf90.inputs.columns import Columns
from jaxgen.blupf90.inputs.records import Records
from jaxgen.blupf90.inputs.tables import NONE, Field
from jaxgen.blupf90.parameter_file.draft import DAM, Draft, PedigreeFile, RandomGroup
from jaxgen.blupf90.translation.matrices import Component, Matrix, Member, members_of, with_zeros_filled
from jaxgen.blupf90.translation.relationships import inverse_if_different, pedigree_keys
from jaxgen.io.pedigree.pedigree import UNKNOWN
from jaxgen.spec.model import GENETIC

_COLUMN_OF_ROLE = {"animal": "id", "maternal": "dam", "sire": "sire", "mgs": "mgs"}
_LEAST_SHARE_OF_TRUE_PARENTS = 0.1  # with embryo transfer, most records may name a foster dam


class Genetics(NamedTuple):
    """`keys` are the model's keys for its pedigree."""

    matrix: Matrix
    keys: dict[str, Any]
    does_pedigree_give_dams: bool


def convert_genetic_groups(draft: Draft, records: Records, columns: Columns) -> Genetics | None:
    groups = [group for group in draft.random if group.pedigree]
    if not groups:
        return None
    file = _the_one_pedigree(groups)
    in_the_data = [
        member
        for group in groups
        for member in members_of(group, [effect for effect in group.effects if DAM not in effect.classes], records)
    ]
    if not in_the_data:
        raise groups[0].block.problem("No trait has this effect. Give it a column, or remove it.")

    ancestry = read_ancestry(file, in_the_data[0].effect.has_numeric_classes, draft)
    animals_in_the_file = len(ancestry)
    ancestry = _with_recorded_animals(ancestry, in_the_data, records, draft)
    if any(DAM in effect.classes for effect in draft.effects):
        records.dams = _dams(ancestry, in_the_data, file, records)
        ancestry = ancestry.with_founders(records.dams.text[records.observed.any(axis=0)])
    unlisted = len(ancestry) - animals_in_the_file
    if unlisted:
        draft.note(file.file, f"{unlisted:,} recorded animals have no row, and are founders.")
    ancestry = _within_depth(ancestry, in_the_data, file, records, draft)
    ancestry = with_assigned_groups(ancestry, file)
    _require_random_groups(ancestry, file, draft)

    inverse = inverse_if_different(ancestry, file, draft)
    matrix = Matrix(GENETIC, {"inverse": inverse} if inverse else {})
    members = [member for group in groups for member in members_of(group, group.effects, records)]
    roles = _roles(members, ancestry, file, records)
    for member in members:
        role = roles[member.classes.position]
        classes = member.classes
        if role == "animal" or inverse:  # only a parent in a pedigree may be unknown
            classes = with_zeros_filled(_on_column(members, classes.position), records)
        name = columns.add(classes, _COLUMN_OF_ROLE[role])
        slope = columns.add_covariates(member.effect, member.trait, member.classes, [name])
        matrix.add(Component(member, role, (name,), tuple(slope)))

    keys = pedigree_keys(ancestry, file)
    if not inverse:  # which holds these animals and the groups itself
        if unlisted:
            keys["pedigree"]["unlisted"] = "founders"
        if ancestry.has_groups:
            keys["groups"] = ["sire_group", "dam_group"]
    does_pedigree_give_dams = DAM in roles and "foster_dam" not in file.positions and not inverse
    return Genetics(matrix, keys, does_pedigree_give_dams)


def _on_column(members: list[Member], position: int) -> list[Member]:
    return [member for member in members if member.classes.position == position]


def _the_one_pedigree(groups: list[RandomGroup]) -> PedigreeFile:
    first, *others = (group.pedigree for group in groups if group.pedigree)
    for other in others:
        if other.file.path() != first.file.path() or other.inbreeding_block.choice != first.inbreeding_block.choice:
            raise other.file.problem(
                f"A model of jaxgen has one pedigree, and line {first.file.number} gives another file or type. Use "
                "the same for both, or give this one's inverse as a user_file."
            )
    return first


def _with_recorded_animals(ancestry: Ancestry, members: list[Member], records: Records, draft: Draft) -> Ancestry:
    """renumf90 makes a founder of a recorded animal that the pedigree lacks."""
    for member in members:
        needed = records.observed[member.trait] & (member.classes.text != NONE)
        if draft.is_renumbered:
            member.classes.refuse(
                needed & (ancestry.find(member.classes.text) == UNKNOWN),
                f"has no row in {ancestry.table.path.name}, so BLUPF90 would treat its effect as fixed. Give it a "
                "row with parents 0 0.",
            )
        ancestry = ancestry.with_founders(member.classes.text[needed])
    return ancestry


def _dams(ancestry: Ancestry, members: list[Member], file: PedigreeFile, records: Records) -> Field:
    """The dam of each record's animal, or its foster dam if it has one."""
    animals = members[0].classes
    if any(member.classes.position != animals.position for member in members):
        raise members[0].effect.block.problem("With maternal effects, all traits need the same column of animals.")
    dams = ancestry.labels(ancestry.parents[1])
    if "foster_dam" in ancestry.rows:
        foster_dams = ancestry.rows["foster_dam"].text
        dams[: ancestry.listed] = np.where(foster_dams == NONE, dams[: ancestry.listed], foster_dams)
    by_record = np.append(dams, NONE)[ancestry.find(animals.text)]
    if file.groups:
        animals.refuse(
            records.observed.any(axis=0) & (animals.text != NONE) & (by_record == NONE),
            "has an unknown dam, whose group jaxgen cannot give a maternal effect. Give the dam an ID and a row.",
        )
    return replace(animals, position=DAM, text=by_record)


def _within_depth(
    ancestry: Ancestry, members: list[Member], file: PedigreeFile, records: Records, draft: Draft
) -> Ancestry:
    """Without the ancestors beyond PED_DEPTH. Animals with no recorded descendant stay, since they change nothing."""
    if not file.depth:
        return ancestry
    rows = records.observed.any(axis=0) if draft.options.removes_empty_rows else slice(None)
    recorded = np.concatenate([ancestry.find(member.classes.text[rows]) for member in members])
    dams = ancestry.find(records.dams.text[rows]) if records.dams else recorded[:0]
    is_near = ancestry.ancestors(recorded, file.depth) | ancestry.ancestors(dams, file.depth - 1)
    is_distant = ancestry.ancestors(np.append(recorded, dams), len(ancestry)) & ~is_near
    if not is_distant.any():
        return ancestry
    draft.note(
        file.file,
        f"{is_distant.sum():,} ancestors lie more than {file.depth} generations behind the recorded animals, and are "
        "left out as by renumf90. To keep them, give PED_DEPTH 0.",
    )
    return ancestry.without(is_distant)


def _require_random_groups(ancestry: Ancestry, file: PedigreeFile, draft: Draft) -> None:
    if file.groups_block and ancestry.has_groups and not draft.options.are_groups_random:
        raise file.groups_block.problem(
            "BLUPF90's unknown-parent groups are fixed, and jaxgen has only random ones so far. To fit them as "
            "random, with the genetic variance, add the line 'OPTION random_upg'."
        )


def _roles(members: list[Member], ancestry: Ancestry, file: PedigreeFile, records: Records) -> dict[int, str]:
    """Whose genes each column of the data stands for. The heritabilities depend on it."""
    by_position = {member.classes.position: member for member in members}
    if file.second_parent == "mgs":
        roles = dict(zip(by_position, ["sire", "mgs"], strict=False))
    else:
        roles = _roles_in_an_animal_model(by_position, ancestry, records)
    for position, member in by_position.items():
        if position in roles:
            continue
        its_traits = {other.trait for other in _on_column(members, position)}
        if any(other.trait in its_traits and other.classes.position != position for other in members):
            raise member.effect.block.problem(
                f"Column {position} holds neither the recorded animal nor its dam or sire. jaxgen has no term yet "
                "for the genes of others, such as social effects or a service sire's. Leave it out, or use add_sire "
                "for sires and maternal grandsires."
            )
        roles[position] = "sire" if file.second_parent == "mgs" else "animal"
    return roles


def _roles_in_an_animal_model(by_position: dict[int, Member], ancestry: Ancestry, records: Records) -> dict[int, str]:
    """The animal's column is the one whose parents are in the others, or else the first."""
    first = next(iter(by_position))
    if DAM in by_position:
        return {first: "animal", DAM: "maternal"}
    roles: dict[int, str] = {}
    for young, old in permutations(by_position, 2):
        if roles and roles.get(young) != "animal":
            continue
        for slot, role in enumerate(["sire", "maternal"]):
            if _holds_parents(by_position[old], by_position[young], slot, ancestry, records):
                roles |= {young: "animal", old: role}
    return roles or {first: "animal"}


def _holds_parents(old: Member, young: Member, slot: int, ancestry: Ancestry, records: Records) -> bool:
    rows = records.observed[old.trait] | records.observed[young.trait]
    named = ancestry.find(old.classes.text[rows])
    parents = np.append(ancestry.parents[slot], UNKNOWN)[ancestry.find(young.classes.text[rows])]
    are_both_known = (named != UNKNOWN) & (parents != UNKNOWN)
    return are_both_known.any() and np.mean((named == parents)[are_both_known]) >= _LEAST_SHARE_OF_TRUE_PARENTS
