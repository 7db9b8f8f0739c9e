"""A model while it is being converted, in BLUPF90's terms: columns by position, and traits within effects."""

from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxgen.blupf90.blocks import Block
from jaxgen.errors import InputError
from jaxgen.spec.formula import INDEPENDENT
from jaxgen.spec.model import MAX_TRAITS


class Effect(NamedTuple):
    """Each trait's column of classes and of a covariate, where 0 is none. An effect without a role is fixed."""

    classes: list[int]
    covariates: list[int]
    role: str = ""

    def acts_on(self, trait: int) -> bool:
        return bool(self.covariates[trait] if any(self.covariates) else self.classes[trait])


class Group(NamedTuple):
    """Random effects with one covariance matrix. `numbers` are BLUPF90's own for them."""

    effects: list[Effect]
    start: Block | None
    numbers: list[int]
    inverse: dict[str, Any] | None = None


DAM = -1
"""Stands for a column that the data lack, since the pedigree supplies it."""


@dataclass
class Draft:
    folder: Path
    data: Path
    traits: list[int]
    weights: list[int]
    residual: Block
    skip: int = 0
    combined: dict[int, list[int]] = field(default_factory=dict)
    fixed: list[Effect] = field(default_factory=list)
    groups: list[Group] = field(default_factory=list)
    keys: dict[str, Any] = field(default_factory=dict)
    trait_keys: list[dict[str, Any]] = field(init=False)
    notes: list[str] = field(default_factory=list)
    missing: str = "0"
    is_known: bool = False
    ignored: list[Block] = field(default_factory=list)

    def __post_init__(self) -> None:
        if len(self.traits) > MAX_TRAITS or len(set(self.traits)) < len(self.traits) or 0 in self.traits:
            raise InputError(
                f"The traits' columns {self.traits!s:.80} must differ, and be {MAX_TRAITS} at most. Give each its own."
            )
        self.trait_keys = [{} for _ in self.traits]

    def note(self, block: Block, text: str) -> None:
        self.notes.append(f"{block}: {text}")

    def name(self, column: int) -> str:
        """The columns of the main roles are named for them, and others for their place."""
        if column in self.traits:
            return f"y{self.traits.index(column) + 1}"
        roles = {
            own.classes[t]: own.role
            for group in self.groups[::-1]
            for own in group.effects
            for t in range(len(self.traits))
            if own.role != INDEPENDENT
        }
        first = {role: column for column, role in reversed(roles.items()) if column}
        return next((name for role, name in _ROLE_COLUMNS.items() if first.get(role) == column), f"col{column}")

    def parts(self, column: int) -> list[str]:
        return [self.name(own) for own in self.combined.get(column, [column])]

    def components(self, group: Group) -> list[str | None]:
        """By row of the group's matrix: effects outermost, traits innermost. None where a trait lacks the effect."""
        names: list[str | None] = []
        for effect in group.effects:
            for t, column in enumerate(self.traits):
                label = ":".join(self.parts(effect.classes[t])) if effect.role == INDEPENDENT else effect.role
                slope = [self.name(effect.covariates[t])] * bool(effect.covariates[t])
                names.append(".".join([self.name(column), label, *slope]) if effect.acts_on(t) else None)
        return names


_ROLE_COLUMNS = {"animal": "id", "maternal": "dam", "sire": "sire", "mgs": "mgs"}


def width(path: Path, skip: int = 0) -> int:
    """The number of fields of a file's first record."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            return len(next(filter(None, map(str.split, islice(file, skip, None))), []))
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"Cannot read {path}: {error}. Its columns must be counted, so put it beside the parameter file."
        ) from None


def table(path: Path, names: dict[int, str], block: Block, skip: int = 0) -> dict[str, Any]:
    """A model's key for a file without a header."""
    if max(names) > (count := width(path, skip)):
        raise block.problem(f"It needs column {max(names)} of {path.name}, which has {count}. Correct the positions.")
    columns = [names.get(k + 1, f"col{k + 1}") for k in range(count)]
    return {"path": str(path.absolute()), "columns": columns} | ({"skip": skip} if skip else {})


def weights_of(block: Block | None, traits: int) -> list[int]:
    columns = block.whole() if block else [0]
    if block and len(columns) not in (1, traits):
        raise block.problem("Give one column, or one for each trait.")
    return np.resize(columns, traits).tolist()
