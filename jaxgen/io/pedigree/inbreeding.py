"""Inbreeding coefficients, one sire at a time (Colleau's indirect method)."""

from functools import partial
from typing import NamedTuple, Self

import numpy as np

from jaxgen.linalg.ordering import stable_order
from jaxgen.runtime.cores import concurrently, cores
from jaxgen.runtime.numba_loops import compiled_when_large

_UNLISTED = np.uint32(2**32 - 1)


class _Ancestors(NamedTuple):
    """One thread's list of a sire, his mates and their ancestors. The sire has place 1.

    Place 0 is for all who pass on none of his genes: unknown parents, and founders that are not his ancestors.
    """

    place: np.ndarray  # by animal; the rest are by place
    animal: np.ndarray
    parent_places: np.ndarray
    generation: np.ndarray
    relationship: np.ndarray  # with the sire
    oldest_first: np.ndarray
    generation_starts: np.ndarray

    @classmethod
    def empty(cls, generation: np.ndarray) -> Self:
        room = len(generation) + 2
        return cls(
            place=np.append(generation > 0, False) * _UNLISTED,
            animal=np.zeros(room, np.uint32),
            parent_places=np.zeros((room, 2), np.uint32),
            generation=np.zeros(room, np.uint16),
            relationship=np.zeros(room),
            oldest_first=np.zeros(room, np.uint32),
            generation_starts=np.zeros(generation.max() + 2, np.uint32),
        )


def inbreeding(
    parents: np.ndarray, shares: tuple[float, float], generation: np.ndarray, outbred: np.ndarray | float = 1
) -> np.ndarray:
    """F of every animal, from the relationship between its two listed ancestors (−1 where unknown).

    Where animals would not all have variance 1 without inbreeding, but `outbred`, it is what inbreeding adds to that.
    """
    size = len(generation)
    # Founders that were added later have generations below 0. Here, just the founders have 0.
    generation = np.where((parents >= 0).any(axis=0), generation - generation.min(), 0).astype(np.uint16)
    # Unknown parents get a spare last slot. Indices without a sign need no check for one.
    by_animal = np.minimum(parents.T.astype(np.uint32, order="C"), size)
    outbred = np.pad(np.broadcast_to(np.asarray(outbred, float), size), (0, 1))
    offspring, cohorts = _half_sib_families(parents, generation)

    f = np.zeros(size + 1)
    fill = partial(_fill, by_animal, generation, shares, outbred, f, offspring)
    lists = [_Ancestors.empty(generation) for _ in range(cores())]
    # A sire needs only his ancestors' F, so the sires of one generation do not depend on each other.
    for families in cohorts:
        parts = zip(np.array_split(families, len(lists)), lists, strict=True)
        concurrently(*(partial(fill, some, ancestors) for some, ancestors in parts if len(some)))
    return f[:-1]


def _half_sib_families(parents: np.ndarray, generation: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """The animals with both parents known, sire by sire, and for each generation of sires their families' bounds."""
    offspring = np.flatnonzero((parents >= 0).all(axis=0))
    sires = parents[0][offspring]
    offspring = offspring[stable_order(generation[sires] * np.int64(len(generation)) + sires)]
    sires = parents[0][offspring]
    starts = np.flatnonzero(np.diff(sires, prepend=np.int32(-1)))
    families = np.column_stack([starts, np.append(starts, len(sires))[1:]])
    return offspring, np.split(families, np.flatnonzero(np.diff(generation[sires[starts]])) + 1)


def _list_sires_side(ancestors: _Ancestors, parents: np.ndarray, sire: int) -> int:
    """Returns the next free place."""
    place = ancestors.place
    place[sire] = 1
    ancestors.animal[1] = sire
    at = 1
    end = 2
    while at < end:
        for side in range(2):
            parent = parents[ancestors.animal[at], side]
            if parent < len(parents) and (place[parent] == 0 or place[parent] == _UNLISTED):
                place[parent] = end
                ancestors.animal[end] = parent
                end += 1
            ancestors.parent_places[at, side] = place[parent]
        at += 1
    return end


def _list_mates_side(ancestors: _Ancestors, parents: np.ndarray, offspring: np.ndarray, end: int) -> int:
    """From the free place `end` on. Going by breadth, and without branches, lets many reads of memory overlap."""
    place = ancestors.place
    at = end
    for animal in offspring:
        mate = parents[animal, 1]
        if place[mate] == _UNLISTED:
            place[mate] = end
            ancestors.animal[end] = mate
            end += 1
    while at < end:
        animal = ancestors.animal[at]
        for side in range(2):
            parent = parents[animal, side]
            found = min(int(place[parent]), end)
            place[parent] = ancestors.parent_places[at, side] = found
            ancestors.animal[end] = parent  # the next one writes over it, unless it was unlisted
            end += found == end
        at += 1
    return end


def _oldest_first(ancestors: _Ancestors, generation: np.ndarray, end: int) -> np.ndarray:
    """The places in order of generation, by a counting sort."""
    starts = ancestors.generation_starts
    starts[:] = 0
    for at in range(1, end):
        ancestors.generation[at] = born = generation[ancestors.animal[at]]
        starts[born + 1] += 1
    for born in range(1, len(starts)):
        starts[born] += starts[born - 1]
    for at in range(1, end):
        born = ancestors.generation[at]
        ancestors.oldest_first[starts[born]] = at
        starts[born] += 1
    return ancestors.oldest_first[: end - 1]


@partial(compiled_when_large, helpers=(_list_sires_side, _list_mates_side, _oldest_first))
def _fill(
    parents: np.ndarray,
    generation: np.ndarray,
    shares: tuple[float, float],
    outbred: np.ndarray,
    f: np.ndarray,
    offspring: np.ndarray,
    families: np.ndarray,
    ancestors: _Ancestors,
) -> None:
    """Fill in these families' F. Each sire's column of A = T D T′ is formed over the listed ancestors alone."""
    first, second = shares
    column = ancestors.relationship
    parent_places = ancestors.parent_places
    for family in range(len(families)):
        half_sibs = offspring[families[family, 0] : families[family, 1]]
        end_of_sires_side = _list_sires_side(ancestors, parents, parents[half_sibs[0], 0])
        end = _list_mates_side(ancestors, parents, half_sibs, end_of_sires_side)
        order = _oldest_first(ancestors, generation, end)

        # Up the sire's pedigree with D T′.
        column[:end] = 0.0
        column[1] = 1.0
        for at in order[::-1]:
            if at < end_of_sires_side:
                column[parent_places[at, 0]] += first * column[at]
                column[parent_places[at, 1]] += second * column[at]
                animal = ancestors.animal[at]
                sire = parents[animal, 0]
                dam = parents[animal, 1]
                passed = first * first * (outbred[sire] + f[sire]) + second * second * (outbred[dam] + f[dam])
                column[at] *= outbred[animal] - passed

        # Down to his mates with T.
        column[0] = 0.0
        for at in order:
            column[at] += first * column[parent_places[at, 0]] + second * column[parent_places[at, 1]]
        for animal in half_sibs:
            f[animal] = 2 * first * second * column[ancestors.place[parents[animal, 1]]]

        for at in range(1, end):
            ancestors.place[ancestors.animal[at]] = _UNLISTED if ancestors.generation[at] else 0
