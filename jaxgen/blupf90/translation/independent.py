"""The random groups without a pedigree, as terms like (1 | herd).

jaxgen has one covariance matrix for each column of levels. Groups on one column share it where they can. Otherwise the
later group gets a copy of the column, so that no term is merged with another.
"""

from jaxgen.blupf90.inputs.columns import Columns
from jaxgen.blupf90.inputs.records import Records
from jaxgen.blupf90.inputs.tables import NONE
from jaxgen.blupf90.inputs.user_file import read_user_file
from jaxgen.blupf90.parameter_file.draft import Draft, RandomGroup
from jaxgen.blupf90.translation.matrices import Component, Matrix, Member, members_of, with_zeros_filled
from jaxgen.spec.formula import INDEPENDENT


def convert_independent_groups(draft: Draft, records: Records, columns: Columns) -> list[Matrix]:
    matrices: dict[str, Matrix] = {}
    for group in draft.random:
        if group.pedigree:
            continue
        members = _members_on_one_column(group, records)
        if group.user_file:
            matrix = _with_user_file(group, members, draft, records, columns)
            matrices[matrix.name] = matrix
            continue

        components = _components(members, columns.add_random_levels(members[0].classes), columns)
        matrix = matrices.setdefault(_name(components), Matrix(_name(components)))
        if permanent := next(filter(None, map(matrix.twin_of, components)), None):
            copy = columns.add(members[0].classes, is_shared=False)
            _account_for_repeat(members[0], permanent.member, copy, draft)
            components = _components(members, [copy], columns)
            matrix = matrices.setdefault(copy, Matrix(copy))
        for component in components:
            matrix.add(component)
    return list(matrices.values())


def _members_on_one_column(group: RandomGroup, records: Records) -> list[Member]:
    members = list(members_of(group, group.effects, records))
    if not members:
        raise group.block.problem("No trait has this effect. Give it a column, or remove it.")
    for member in members:
        if member.classes.position != members[0].classes.position:
            raise member.effect.block.problem(
                "Without a pedigree, jaxgen correlates only effects whose levels are in one column. Use one column "
                "for all effects and traits of the group, or give each column a group of its own."
            )
    return members


def _components(members: list[Member], levels: list[str], columns: Columns) -> list[Component]:
    components = []
    for member in members:
        slope = columns.add_covariates(member.effect, member.trait, member.classes, levels)
        components.append(Component(member, INDEPENDENT, tuple(levels), tuple(slope)))
    return components


def _name(components: list[Component]) -> str:
    return ":".join(components[0].levels)


def _account_for_repeat(member: Member, earlier: Member, copy: str, draft: Draft) -> None:
    repeat = f"the same random term as on line {earlier.effect.block.number}"
    if not draft.options.are_variances_known:
        raise member.effect.block.problem(
            f"It is {repeat}, and no data can tell their variances apart. Keep one of the two."
        )
    draft.note(member.effect.block, f"this is {repeat}. It is kept apart, on the column {copy}.")


def _with_user_file(
    group: RandomGroup, members: list[Member], draft: Draft, records: Records, columns: Columns
) -> Matrix:
    """It shares its column with no other random term. On the animal's, it would count as a permanent environment."""
    assert group.user_file is not None
    user_file = read_user_file(group.user_file, group.is_user_file_inverse)
    for member in members:
        member.classes.refuse(
            records.observed[member.trait] & ~member.classes.is_among([NONE, *user_file.levels]),
            f"has no entry on the diagonal of {group.user_file.path().name}, so BLUPF90 would treat its effect as "
            "fixed. Add the entry.",
        )
    classes = with_zeros_filled(members, records)
    other_effects = [effect for other in draft.random if other is not group for effect in other.effects]
    is_alone = not any(classes.position in effect.classes for effect in other_effects)
    name = columns.add(classes, is_shared=is_alone)

    matrix = Matrix(name, user_file.keys)
    for component in _components(members, [name], columns):
        matrix.add(component)
    return matrix
