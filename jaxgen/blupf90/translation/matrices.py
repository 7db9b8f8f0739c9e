"""The covariance matrices of the converted model, each made of one or more of BLUPF90's random groups."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jaxgen.blupf90.inputs.records import Records
from jaxgen.blupf90.inputs.tables import NONE, Field
from jaxgen.blupf90.parameter_file.draft import Effect, RandomGroup
from jaxgen.design.fixed.effects import MAX_COMPONENTS


@dataclass(frozen=True)
class Member:
    """One effect on one trait, which is a `row` of its group's matrix."""

    group: RandomGroup
    row: int
    effect: Effect
    trait: int
    classes: Field


def members_of(group: RandomGroup, effects: list[Effect], records: Records) -> Iterator[Member]:
    """For these of the group's effects."""
    trait_count = len(records.traits)
    for effect in effects:
        first_row = (effect.number - group.effects[0].number) * trait_count
        for trait in range(trait_count):
            if effect.acts_on(trait):
                yield Member(group, first_row + trait, effect, trait, records.classes(effect, trait))


def with_zeros_filled(members: list[Member], records: Records) -> Field:
    """The column of classes that these members share, for a term that needs a real level in every record.

    A record that lacks the effect gets the first level that another has. Its slope is 0, so any would do.
    """
    classes = members[0].classes
    levels = classes.text[records.observed[[member.trait for member in members]].any(axis=0)]
    is_zero = levels == NONE
    if is_zero.all() or not is_zero.any():
        return classes
    return replace(classes, text=np.where(classes.text == NONE, levels[~is_zero][0], classes.text))


@dataclass(frozen=True)
class Component:
    """A member as a term of jaxgen: its role, the columns of its levels, and those whose product is its slope."""

    member: Member
    role: str
    levels: tuple[str, ...]
    slope: tuple[str, ...]

    @property
    def trait(self) -> int:
        return self.member.trait


@dataclass
class Matrix:
    """Components of different groups are uncorrelated. `related_by` has any key `inverse` or `relationships`."""

    name: str
    related_by: dict[str, Any] = field(default_factory=dict)
    components: list[Component] = field(default_factory=list)

    def twin_of(self, component: Component) -> Component | None:
        """The one that jaxgen would take for the same term."""
        for other in self.components:
            if (other.trait, other.role, other.slope) == (component.trait, component.role, component.slope):
                return other
        return None

    def add(self, component: Component) -> None:
        block = component.member.effect.block
        if permanent := self.twin_of(component):
            raise block.problem(
                f"It gives trait {component.trait + 1} the same random term as line "
                f"{permanent.member.effect.block.number} does, with the same relationships. Keep one of the two."
            )
        if len(self.components) == MAX_COMPONENTS:
            raise block.problem(f"A covariance matrix of jaxgen has {MAX_COMPONENTS} rows at most. Use fewer effects.")
        self.components.append(component)
