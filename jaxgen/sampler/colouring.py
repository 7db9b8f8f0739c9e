"""Colouring: levels that share no equation form a tile, and are drawn together."""

import numpy as np
from scipy import sparse

from jaxgen.data.compiled import compiled_when_large


def colour(conflicts: sparse.csr_array, work: np.ndarray) -> np.ndarray:
    """A tile for each level, with no conflict inside a tile and about equal work in all."""
    degree = np.diff(conflicts.indptr)
    order = np.argsort(-degree, kind="stable")
    return _greedy(order, conflicts.indptr.astype(np.int64), conflicts.indices.astype(np.int32), work.astype(np.int64))


@compiled_when_large
def _greedy(order: np.ndarray, starts: np.ndarray, neighbours: np.ndarray, work: np.ndarray) -> np.ndarray:
    """Each level joins the lightest tile that holds none of its neighbours, or opens a new one."""
    size, tiles = len(order), 0
    tile, load, barred = np.full(size, size), np.zeros(size, np.int64), np.full(size + 1, -1)
    for level in order:
        for at in range(starts[level], starts[level + 1]):
            barred[tile[neighbours[at]]] = level
        best = tiles
        for candidate in range(tiles):
            if barred[candidate] != level and (best == tiles or load[candidate] < load[best]):
                best = candidate
        tile[level], tiles = best, max(tiles, best + 1)
        load[best] += work[level]
    return tile
