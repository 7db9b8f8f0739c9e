"""Inbreeding coefficients, one sire at a time (Colleau's indirect method)."""

import numpy as np

from jaxgen.data.compiled import compiled_when_large


def inbreeding(
    parents: np.ndarray, shares: tuple[float, float], generation: np.ndarray, outbred: np.ndarray | None = None
) -> np.ndarray:
    """F of every animal, from the relationship between its two listed ancestors (−1 where unknown).

    Where animals would not all have variance 1 without inbreeding, but `outbred`, it is what inbreeding adds to that.
    """
    outbred = np.append(np.ones(len(generation)) if outbred is None else outbred, 0)
    crossed = np.flatnonzero((parents >= 0).all(axis=0))
    sires = parents[0, crossed]
    by_sire = crossed[np.lexsort((sires, generation[sires]))]
    ends = np.flatnonzero(np.diff(parents[0, by_sire], append=-1)) + 1
    return _by_sire(np.ascontiguousarray(parents.T, np.int32), *shares, by_sire, ends, outbred)[:-1]


@compiled_when_large
def _by_sire(
    parents: np.ndarray, first: float, second: float, offspring: np.ndarray, ends: np.ndarray, outbred: np.ndarray
) -> np.ndarray:
    """For each sire, older ones first, form his column of A = T D T′ over his and his mates' ancestors alone."""
    size = len(parents)
    # The spare last slot serves unknown parents, who pass on no variance.
    f, column, visitor = np.zeros(size + 1), np.zeros(size + 1), np.zeros(size + 1, np.int32)
    ancestors, stack = np.zeros(size, np.int32), np.zeros(size, np.int32)
    start = 0
    for turn in range(1, len(ends) + 1):
        end, count = ends[turn - 1], 0
        sire = parents[offspring[start], 0]
        visitor[size] = turn
        for at in range(start - 1, end):
            # List the sire's ancestors, then each mate's, with parents before offspring.
            stack[0] = sire if at < start else parents[offspring[at], 1]
            depth, listed = int(visitor[stack[0]] != turn), count
            while depth:
                animal = stack[depth - 1]
                parent = parents[animal, 0] if visitor[parents[animal, 0]] != turn else parents[animal, 1]
                if visitor[parent] != turn:
                    stack[depth] = parent
                    depth += 1
                else:
                    visitor[animal], ancestors[count], column[animal] = turn, animal, 0.0
                    count += 1
                    depth -= 1
            if at < start:
                column[sire] = 1.0
                for place in range(count - 1, -1, -1):
                    animal = ancestors[place]
                    one, other = parents[animal, 0], parents[animal, 1]
                    column[one] += first * column[animal]
                    column[other] += second * column[animal]
                    passed = first * first * (outbred[one] + f[one]) + second * second * (outbred[other] + f[other])
                    column[animal] *= outbred[animal] - passed
                column[size] = 0.0
            for place in range(listed, count):
                animal = ancestors[place]
                column[animal] += first * column[parents[animal, 0]] + second * column[parents[animal, 1]]
            if at >= start:
                f[offspring[at]] = 2 * first * second * column[parents[offspring[at], 1]]
        start = end
    return f
