"""Which of a matrix's covariances are free, which are 0, and which follow from recursive paths."""

from itertools import combinations, permutations
from typing import NamedTuple

import numpy as np

from jaxgen.design.covariances.components import Component
from jaxgen.model.covariances.forms import Form, Pairs
from jaxgen.spec.model import Model


class Pattern(NamedTuple):
    """The own parts of the components in `pairs` are correlated, and each of `paths` leads from cause to effect."""

    size: int
    pairs: Pairs
    paths: Pairs

    @property
    def is_saturated(self) -> bool:
        """Whether it allows any covariance matrix."""
        return len(self.pairs) + len(self.paths) == self.size * (self.size - 1) // 2

    def correlated(self) -> list[tuple[int, int]]:
        """The pairs whose covariance need not be 0."""
        point = np.concatenate([np.zeros(self.size), np.full(len(self.pairs) + len(self.paths), 1e-3)])
        covariance = Form(point, self.pairs, self.paths, (), ()).covariance(point)
        return [pair for pair in combinations(range(self.size), 2) if covariance[pair]]


def has_paths(model: Model, name: str) -> bool:
    return model.recursion is not None and (model.recursion.levels is None or name in model.recursion.levels)


def recursive_paths(model: Model, components: list[Component]) -> Pairs:
    """From each effect on a cause to the same effect on the trait that it acts on."""
    arrows = set(model.arrows)
    return tuple(
        (a, b)
        for (a, cause), (b, effect) in permutations(enumerate(components), 2)
        if (cause.trait, effect.trait) in arrows and cause.counterpart == effect.counterpart and not cause.part
    )


def find_pattern(model: Model, name: str, components: list[Component], zeros: set[frozenset[int]]) -> Pattern:
    """The traits of a recursion are related by its paths alone, and only in the matrices that are among its levels."""
    recursive = {trait for arrow in model.arrows for trait in arrow}
    inside = [component.trait in recursive and not component.part for component in components]
    pairs = tuple(
        (a, b)
        for a, b in combinations(range(len(components)), 2)
        if {a, b} not in zeros and not (inside[a] and inside[b] and components[a].trait != components[b].trait)
    )
    paths = recursive_paths(model, components) if has_paths(model, name) else ()
    return Pattern(len(components), pairs, tuple(path for path in paths if set(path) not in zeros))
