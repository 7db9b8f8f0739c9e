"""Colouring: levels that share no equation form a tile, and are drawn together."""

import numpy as np
from scipy import sparse

from jaxgen.linalg.ordering import stable_order
from jaxgen.runtime.numba_loops import compiled_when_large


def colour(conflicts: sparse.csr_array, work: np.ndarray) -> np.ndarray:
    """A tile for each level, with no conflict inside a tile and about equal work in all."""
    degree = np.diff(conflicts.indptr)
    order = stable_order(degree.max(initial=0) - degree)
    most_tiles = degree.max(initial=0) + 1
    tile = np.full(len(order), most_tiles, np.int32)
    load = np.zeros(most_tiles, np.int64)
    barred = np.full(most_tiles + 1, -1)
    starts = conflicts.indptr.astype(np.int64)
    _greedy(order, starts, conflicts.indices.astype(np.int32, copy=False), work.astype(np.int64), tile, load, barred)
    return tile


@compiled_when_large
def _greedy(
    order: np.ndarray,
    starts: np.ndarray,
    neighbours: np.ndarray,
    work: np.ndarray,
    tile: np.ndarray,
    load: np.ndarray,
    barred: np.ndarray,
) -> None:
    """Each level joins the lightest tile that holds none of its neighbours, or opens a new one. Fills in `tile`."""
    tiles = 0
    for level in order:
        for at in range(starts[level], starts[level + 1]):
            barred[tile[neighbours[at]]] = level
        best = tiles
        for candidate in range(tiles):
            if barred[candidate] != level and (best == tiles or load[candidate] < load[best]):
                best = candidate
        if best == tiles:
            tiles += 1
        tile[level] = best
        load[best] += work[level]
