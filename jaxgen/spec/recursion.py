"""The section of a model that lets traits act on each other."""

import graphlib
from itertools import pairwise

from pydantic import Field, field_validator

from jaxgen.errors import suggest
from jaxgen.spec.section import KeyProblem, Section
from jaxgen.spec.trait import Trait
from jaxgen.spec.values import Names


class Recursion(Section):
    """Traits that act on others along `paths`, which are written like "size -> weight".

    `levels` names the covariance matrices whose λ is free; by default all do. With `equal`, they share one λ.
    """

    paths: Names = Field(min_length=1)
    levels: Names | None = None
    equal: bool = False

    @field_validator("paths")
    @classmethod
    def _are_paths(cls, paths: list[str]) -> list[str]:
        for path in paths:
            names = _traits_along(path)
            if len(names) < 2 or not all(names):
                raise ValueError(f"'{path:.80}' is not a path. Write it like \"size -> weight\".")
        return paths

    @property
    def arrows(self) -> list[tuple[str, str]]:
        """The cause and the effect of each distinct step of the paths."""
        steps = (step for path in self.paths for step in pairwise(_traits_along(path)))
        return list(dict.fromkeys(steps))


def _traits_along(path: str) -> list[str]:
    return [name.strip(" `") for name in path.split("->")]


def check_recursion(traits: list[Trait], recursion: Recursion | None) -> None:
    """Refuse a path through an unknown trait, and any loop. A trait among another's covariates acts on it too."""
    names = [trait.name for trait in traits]
    causes = {}
    for trait in traits:
        causes[trait.name] = {variable.column for variable in trait.variables} & set(names)
    arrows = recursion.arrows if recursion else []
    for cause, effect in arrows:
        for name in (cause, effect):
            if name not in names:
                raise KeyProblem(("recursion", "paths"), f"'{name}' is not a trait. {suggest(name, names)}")
        causes[effect].add(cause)
    try:
        graphlib.TopologicalSorter(causes).prepare()
    except graphlib.CycleError as error:
        loop = " -> ".join(error.args[1])
        key = ("recursion", "paths") if recursion else ("trait",)
        raise KeyProblem(key, f"{loop} is a loop, and feedback is not identified. Remove one of its steps.") from None
