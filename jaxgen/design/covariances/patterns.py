"""Which of a matrix's covariances are free, which are 0, and which follow from recursive paths.

Along a path, an effect is λ times its cause plus a remainder. A component that no path leads to is all remainder.
"""

from collections.abc import Collection
from itertools import combinations, permutations
from typing import NamedTuple

import numpy as np

from jaxgen.design.covariances.components import Component
from jaxgen.model.covariances.forms import Form, Pairs
from jaxgen.spec.model import Model
from jaxgen.spec.trait import MEAN

_SMALL_COEFFICIENT = 1e-3  # as every correlation and λ, it gives a valid matrix whose only zeros are structural


class Pattern(NamedTuple):
    """The structure of a covariance matrix of `size` components.

    The remainders of the components in each of `pairs` are correlated. Each of `paths` leads from a cause to an effect.
    """

    size: int
    pairs: Pairs
    paths: Pairs

    @property
    def covariance_count(self) -> int:
        """The number of entries above the diagonal."""
        return self.size * (self.size - 1) // 2

    @property
    def is_saturated(self) -> bool:
        """Whether it allows any covariance matrix."""
        return len(self.pairs) + len(self.paths) == self.covariance_count

    def correlated(self) -> list[tuple[int, int]]:
        """The pairs of components whose covariance need not be 0."""
        log_deviations = np.zeros(self.size)
        coefficients = np.full(len(self.pairs) + len(self.paths), _SMALL_COEFFICIENT)
        coordinates = np.concatenate([log_deviations, coefficients])
        covariance = Form(coordinates, self.pairs, self.paths, (), ()).covariance(coordinates)
        return [pair for pair in combinations(range(self.size), 2) if covariance[pair] != 0]


def recursive_paths(model: Model, components: list[Component]) -> Pairs:
    """The paths from each effect on a causal trait's mean to the same effect on the trait that it acts on."""
    arrows = set(model.arrows)
    paths = []
    for (cause_index, cause), (effect_index, effect) in permutations(enumerate(components), 2):
        is_same_effect = cause.part == MEAN and cause.counterpart == effect.counterpart
        if is_same_effect and (cause.trait, effect.trait) in arrows:
            paths.append((cause_index, effect_index))
    return tuple(paths)


def estimated_pattern(model: Model, matrix: str, components: list[Component], zeros: set[frozenset[int]]) -> Pattern:
    """The pattern of a matrix that is estimated, in which the pairs in `zeros` have neither a correlation nor a path.

    The traits of a recursion are related by its paths alone, and only in the matrices that are among its levels.
    """
    recursive_traits = model.recursive_traits
    is_recursive = [component.trait in recursive_traits and component.part == MEAN for component in components]
    pairs = []
    for first, second in combinations(range(len(components)), 2):
        are_of_two_traits = components[first].trait != components[second].trait
        is_left_to_paths = are_of_two_traits and is_recursive[first] and is_recursive[second]
        if not is_left_to_paths and {first, second} not in zeros:
            pairs.append((first, second))
    paths = [path for path in _paths_in(model, matrix, components) if set(path) not in zeros]
    return Pattern(len(components), tuple(pairs), tuple(paths))


def known_pattern(
    model: Model, matrix: str, components: list[Component], uncorrelated: Collection[tuple[int, int]]
) -> Pattern:
    """The pattern of a matrix whose value is given: any pair may be correlated, unless the design rules it out."""
    pairs = tuple(pair for pair in combinations(range(len(components)), 2) if pair not in uncorrelated)
    return Pattern(len(components), pairs, _paths_in(model, matrix, components))


def _paths_in(model: Model, matrix: str, components: list[Component]) -> Pairs:
    """The recursion's paths among these components, or none if their matrix is not among its levels."""
    if model.recursion is None:
        return ()
    if model.recursion.levels is not None and matrix not in model.recursion.levels:
        return ()
    return recursive_paths(model, components)
