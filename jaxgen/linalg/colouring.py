"""Graph colouring: dividing a term's levels into tiles, within which no two levels share an equation.

The levels of a tile are conditionally independent, so a Gibbs sampler can draw them all at once.
"""

import numpy as np
from scipy import sparse

from jaxgen.linalg.ordering import stable_order
from jaxgen.runtime.numba_loops import compiled_when_large


def colour(conflicts: sparse.csr_array, work: np.ndarray) -> np.ndarray:
    """The tile of each level, such that the levels' `work` adds up to about the same in all tiles.

    `conflicts` has an entry for each pair of levels that may not share a tile.
    """
    degree = np.diff(conflicts.indptr)
    highest_degree = degree.max(initial=0)
    most_conflicts_first = stable_order(highest_degree - degree)
    most_tiles = highest_degree + 1
    tile = np.full(len(degree), most_tiles, np.int32)  # one past the last tile means none yet
    _colour_greedily(
        most_conflicts_first,
        conflicts.indptr.astype(np.int64),
        conflicts.indices.astype(np.int32, copy=False),
        work.astype(np.int64),
        tile,
        int(most_tiles),
    )
    return tile


@compiled_when_large
def _colour_greedily(
    order: np.ndarray, starts: np.ndarray, neighbours: np.ndarray, work: np.ndarray, tile: np.ndarray, most_tiles: int
) -> None:
    """Fill in `tile`: each level joins the tile with least work that has none of its neighbours, or opens a new one."""
    work_of_tile = np.zeros(most_tiles, np.int64)
    closed_to = np.full(most_tiles + 1, -1)  # for each tile, the last level that had a neighbour in it
    tiles = 0
    for level in order:
        for entry in range(starts[level], starts[level + 1]):
            closed_to[tile[neighbours[entry]]] = level
        new_tile = tiles
        best = new_tile
        for candidate in range(tiles):
            if closed_to[candidate] != level and (best == new_tile or work_of_tile[candidate] < work_of_tile[best]):
                best = candidate
        if best == new_tile:
            tiles += 1
        tile[level] = best
        work_of_tile[best] += work[level]
