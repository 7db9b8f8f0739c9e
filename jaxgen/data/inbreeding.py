"""Inbreeding coefficients, one sire at a time (Colleau's indirect method)."""

from functools import partial
from typing import NamedTuple, Self

import numpy as np

from jaxgen.cores import cores, in_parallel
from jaxgen.data.compiled import compiled_when_large
from jaxgen.data.ordering import stable_order

_UNLISTED = np.uint32(2**32 - 1)


class _Workspace(NamedTuple):
    """One thread's list of a sire's and his mates' ancestors.

    Place 0 is for those who pass on none of his genes: unknown parents, and founders that are not his ancestors.
    """

    place: np.ndarray  # by animal
    listed: np.ndarray  # by place: the animal, its parents' places and its generation
    oldest_first: np.ndarray
    generation_starts: np.ndarray
    column: np.ndarray

    @classmethod
    def empty(cls, generation: np.ndarray) -> Self:
        animals = len(generation)
        return cls(
            place=np.append(generation > 0, False) * _UNLISTED,
            listed=np.zeros((animals + 2, 4), np.uint32),
            oldest_first=np.zeros(animals, np.uint32),
            generation_starts=np.zeros(generation.max() + 2, np.uint32),
            column=np.zeros(animals + 1),
        )


def inbreeding(
    parents: np.ndarray, shares: tuple[float, float], generation: np.ndarray, outbred: np.ndarray | None = None
) -> np.ndarray:
    """F of every animal, from the relationship between its two listed ancestors (−1 where unknown).

    Where animals would not all have variance 1 without inbreeding, but `outbred`, it is what inbreeding adds to that.
    """
    size = len(generation)
    outbred = np.append(np.ones(size) if outbred is None else outbred, 0)
    # Founders that were added later have generations below 0. Here, just the founders have 0.
    generation = np.where((parents >= 0).any(axis=0), generation - generation.min(), 0)
    lineage = np.stack([*parents, generation], axis=1, dtype=np.uint32, casting="unsafe")
    np.minimum(lineage[:, :2], size, out=lineage[:, :2])  # unknown parents get the spare last slot

    crossed = np.flatnonzero((parents >= 0).all(axis=0))
    sires = parents[0][crossed]
    order = stable_order(generation[sires] * size + sires)
    offspring = crossed[order]
    sires = sires[order]
    starts = np.flatnonzero(np.diff(sires, prepend=-1))
    families = np.column_stack([starts, np.append(starts, len(sires))[1:]])

    f = np.zeros(size + 1)
    fill = partial(_by_sire, lineage, *shares, outbred, offspring, f)
    workspaces = [_Workspace.empty(generation) for _ in range(cores())]
    # A sire's column needs only his ancestors' F, so the sires of one generation are independent.
    for contemporaries in np.split(families, np.flatnonzero(np.diff(generation[sires[starts]])) + 1):
        tasks = zip(np.array_split(contemporaries, len(workspaces)), workspaces, strict=True)
        in_parallel(lambda task: fill(task[0], *task[1]), (task for task in tasks if len(task[0])))
    return f[:-1]


@compiled_when_large
def _by_sire(
    lineage: np.ndarray,
    first: float,
    second: float,
    outbred: np.ndarray,
    offspring: np.ndarray,
    f: np.ndarray,
    families: np.ndarray,
    place: np.ndarray,
    listed: np.ndarray,
    oldest_first: np.ndarray,
    generation_starts: np.ndarray,
    column: np.ndarray,
) -> None:
    """For each sire, form his column of A = T D T′ over his and his mates' ancestors alone, and fill in `f`.

    `lineage` has each animal's parents and generation, and `families` the bounds of each sire's `offspring`.
    """
    for family in range(len(families)):
        start, end = families[family, 0], families[family, 1]

        # List the sire and his ancestors, then the mates and theirs. Going by breadth lets many reads overlap.
        sire = lineage[offspring[start], 0]
        place[sire] = 1
        listed[1, 0] = sire
        count = 2
        done = 1
        while done < count:
            animal = listed[done, 0]
            for side in range(2):
                parent = lineage[animal, side]
                if parent < len(lineage) and (place[parent] == 0 or place[parent] == _UNLISTED):
                    place[parent] = count
                    listed[count, 0] = parent
                    count += 1
                listed[done, 1 + side] = place[parent]
            listed[done, 3] = lineage[animal, 2]
            done += 1
        of_sire = count
        for at in range(start, end):
            mate = lineage[offspring[at], 1]
            if place[mate] == _UNLISTED:
                place[mate] = count
                listed[count, 0] = mate
                count += 1
        while done < count:
            animal = listed[done, 0]
            for side in range(2):  # without a branch, which would often be guessed wrongly
                parent = lineage[animal, side]
                found = min(place[parent], np.uint32(count))
                place[parent] = listed[done, 1 + side] = found
                listed[count, 0] = parent
                count += found == count
            listed[done, 3] = lineage[animal, 2]
            done += 1

        # Sort them by generation, by counting.
        generation_starts[:] = 0
        for at in range(1, count):
            generation_starts[listed[at, 3] + 1] += 1
        for generation in range(1, len(generation_starts)):
            generation_starts[generation] += generation_starts[generation - 1]
        for at in range(1, count):
            oldest_first[generation_starts[listed[at, 3]]] = at
            generation_starts[listed[at, 3]] += 1

        # Up the sire's pedigree with D T′, and down to the mates with T.
        column[:count] = 0.0
        column[1] = 1.0
        for turn in range(count - 2, -1, -1):
            at = oldest_first[turn]
            if at < of_sire:
                animal = listed[at, 0]
                one, other = lineage[animal, 0], lineage[animal, 1]
                column[listed[at, 1]] += first * column[at]
                column[listed[at, 2]] += second * column[at]
                passed = first * first * (outbred[one] + f[one]) + second * second * (outbred[other] + f[other])
                column[at] *= outbred[animal] - passed
        column[0] = 0.0
        for at in oldest_first[: count - 1]:
            column[at] += first * column[listed[at, 1]] + second * column[listed[at, 2]]

        for animal in offspring[start:end]:
            f[animal] = 2 * first * second * column[place[lineage[animal, 1]]]
        for at in range(1, count):
            place[listed[at, 0]] = _UNLISTED if listed[at, 3] else 0
