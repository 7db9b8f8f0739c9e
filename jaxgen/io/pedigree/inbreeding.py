"""Inbreeding coefficients, one sire at a time, by Colleau's indirect method.

An animal's F is half the relationship between its parents. So one column of A, the sire's, gives the F of a whole
half-sib family. With A = T D T′, that column takes one pass up the sire's pedigree and one pass down to his mates, and
both need only a list of these animals and their ancestors.

The passes go one animal at a time. They are written for Numba, which compiles them for a large pedigree.
"""

from functools import partial
from typing import NamedTuple, Self

import numpy as np

from jaxgen.linalg.ordering import stable_order
from jaxgen.runtime.cores import concurrently, cores
from jaxgen.runtime.numba_loops import compiled_when_large

# Places in a list of ancestors. The first is shared by all who pass on none of the sire's genes: unknown parents, and
# founders that are not his ancestors.
_UNRELATED = 0
_SIRE = 1
_NOT_IN_LIST = np.uint32(2**32 - 1)


class _Ancestors(NamedTuple):
    """One thread's list of a sire, his mates and their ancestors. It is filled afresh for each sire."""

    place: np.ndarray  # by animal
    animal: np.ndarray  # by place, as are the next three
    parent_places: np.ndarray
    generation: np.ndarray
    relationship: np.ndarray  # with the sire
    oldest_first: np.ndarray  # the places in order of generation
    generation_starts: np.ndarray  # among those

    @classmethod
    def empty(cls, generation: np.ndarray) -> Self:
        capacity = len(generation) + 2
        has_parents = np.append(generation > 0, False)
        return cls(
            place=np.where(has_parents, _NOT_IN_LIST, np.uint32(_UNRELATED)),
            animal=np.zeros(capacity, np.uint32),
            parent_places=np.zeros((capacity, 2), np.uint32),
            generation=np.zeros(capacity, np.uint16),
            relationship=np.zeros(capacity),
            oldest_first=np.zeros(capacity, np.uint32),
            generation_starts=np.zeros(generation.max() + 2, np.uint32),
        )


def inbreeding(
    parents: np.ndarray, shares: tuple[float, float], generation: np.ndarray, outbred: np.ndarray | float = 1
) -> np.ndarray:
    """Each animal's F, from the relationship between its two `parents` (−1 where unknown).

    `shares` are the shares of its genes that come from them, so the second may be a maternal grandsire. Where the
    animals' variances without inbreeding are not 1 but `outbred`, the result is what inbreeding adds to those.
    """
    size = len(generation)
    # Founders that were added later have generations below 0. Here, just the founders have 0.
    generation = np.where((parents >= 0).any(axis=0), generation - generation.min(), 0).astype(np.uint16)
    # Unknown parents get a spare last entry. Indices without a sign need no check for one.
    parents_by_animal = np.minimum(parents.T.astype(np.uint32, order="C"), size)
    outbred = np.pad(np.broadcast_to(np.asarray(outbred, float), size), (0, 1))
    offspring, families_by_generation = _half_sib_families(parents, generation)

    coefficients = np.zeros(size + 1)
    fill = partial(_fill_in_families, parents_by_animal, generation, shares, outbred, coefficients, offspring)
    lists_by_thread = [_Ancestors.empty(generation) for _ in range(cores())]
    # A sire needs only his ancestors' F, so the sires of one generation do not depend on each other.
    for families in families_by_generation:
        batches = zip(np.array_split(families, len(lists_by_thread)), lists_by_thread, strict=True)
        concurrently(*(partial(fill, batch, ancestors) for batch, ancestors in batches if len(batch)))
    return coefficients[:-1]


def _half_sib_families(parents: np.ndarray, generation: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """The animals with both parents known, sire by sire, and each family's start and end among them.

    The families come in one array for each generation of sires.
    """
    offspring = np.flatnonzero((parents >= 0).all(axis=0))
    sires = parents[0][offspring]
    offspring = offspring[stable_order(generation[sires] * np.int64(len(generation)) + sires)]
    sires = parents[0][offspring]
    starts = np.flatnonzero(np.diff(sires, prepend=np.int32(-1)))
    ends = np.append(starts, len(sires))[1:]
    first_of_generation = np.flatnonzero(np.diff(generation[sires[starts]])) + 1
    return offspring, np.split(np.column_stack([starts, ends]), first_of_generation)


def _list_sires_ancestors(ancestors: _Ancestors, parents: np.ndarray, sire: int) -> int:
    """Begin the list with a sire and all his ancestors, and return the next free place."""
    place_of = ancestors.place
    place_of[sire] = _SIRE
    ancestors.animal[_SIRE] = sire
    place = _SIRE
    end = _SIRE + 1
    while place < end:
        for slot in range(2):
            parent = parents[ancestors.animal[place], slot]
            is_known = parent < len(parents)
            if is_known and (place_of[parent] == _UNRELATED or place_of[parent] == _NOT_IN_LIST):
                place_of[parent] = end
                ancestors.animal[end] = parent
                end += 1
            ancestors.parent_places[place, slot] = place_of[parent]
        place += 1
    return end


def _list_mates_ancestors(ancestors: _Ancestors, parents: np.ndarray, half_sibs: np.ndarray, end: int) -> int:
    """Add the sire's mates and their ancestors from the free place `end` on, and return the next free place.

    Going breadth first, and without branches, lets many reads of memory overlap.
    """
    place_of = ancestors.place
    place = end
    for animal in half_sibs:
        mate = parents[animal, 1]
        if place_of[mate] == _NOT_IN_LIST:
            place_of[mate] = end
            ancestors.animal[end] = mate
            end += 1
    while place < end:
        animal = ancestors.animal[place]
        for slot in range(2):
            parent = parents[animal, slot]
            parent_place = min(int(place_of[parent]), end)  # which is `end` if the parent is new to the list
            place_of[parent] = parent_place
            ancestors.parent_places[place, slot] = parent_place
            ancestors.animal[end] = parent  # the next parent overwrites this, unless it was new
            end += parent_place == end
        place += 1
    return end


def _sort_by_generation(ancestors: _Ancestors, generation: np.ndarray, end: int) -> np.ndarray:
    """The list's places, oldest first, by a counting sort."""
    starts = ancestors.generation_starts
    starts[:] = 0
    for place in range(_SIRE, end):
        born = generation[ancestors.animal[place]]
        ancestors.generation[place] = born
        starts[born + 1] += 1
    for born in range(1, len(starts)):
        starts[born] += starts[born - 1]
    for place in range(_SIRE, end):
        born = ancestors.generation[place]
        ancestors.oldest_first[starts[born]] = place
        starts[born] += 1
    return ancestors.oldest_first[: end - _SIRE]


def _clear_list(ancestors: _Ancestors, end: int) -> None:
    for place in range(_SIRE, end):
        is_founder = ancestors.generation[place] == 0
        ancestors.place[ancestors.animal[place]] = _UNRELATED if is_founder else _NOT_IN_LIST


@partial(compiled_when_large, helpers=(_list_sires_ancestors, _list_mates_ancestors, _sort_by_generation, _clear_list))
def _fill_in_families(
    parents: np.ndarray,
    generation: np.ndarray,
    shares: tuple[float, float],
    outbred: np.ndarray,
    coefficients: np.ndarray,
    offspring: np.ndarray,
    families: np.ndarray,
    ancestors: _Ancestors,
) -> None:
    """Write these families' F into `coefficients`, from each sire's column of A = T D T′ over the listed ancestors."""
    sire_share, dam_share = shares
    column = ancestors.relationship
    parent_places = ancestors.parent_places
    for family in range(len(families)):
        half_sibs = offspring[families[family, 0] : families[family, 1]]
        end_of_sires_ancestors = _list_sires_ancestors(ancestors, parents, parents[half_sibs[0], 0])
        end = _list_mates_ancestors(ancestors, parents, half_sibs, end_of_sires_ancestors)
        oldest_first = _sort_by_generation(ancestors, generation, end)

        # Up the sire's pedigree with D T′, where D holds the Mendelian sampling variances.
        column[:end] = 0.0
        column[_SIRE] = 1.0
        for place in oldest_first[::-1]:
            if place < end_of_sires_ancestors:
                column[parent_places[place, 0]] += sire_share * column[place]
                column[parent_places[place, 1]] += dam_share * column[place]
                animal = ancestors.animal[place]
                sire = parents[animal, 0]
                dam = parents[animal, 1]
                from_sire = sire_share * sire_share * (outbred[sire] + coefficients[sire])
                from_dam = dam_share * dam_share * (outbred[dam] + coefficients[dam])
                column[place] *= outbred[animal] - (from_sire + from_dam)

        # Down to his mates with T.
        column[_UNRELATED] = 0.0
        for place in oldest_first:
            column[place] += sire_share * column[parent_places[place, 0]] + dam_share * column[parent_places[place, 1]]
        for animal in half_sibs:
            mate_place = ancestors.place[parents[animal, 1]]
            coefficients[animal] = 2 * sire_share * dam_share * column[mate_place]

        _clear_list(ancestors, end)
