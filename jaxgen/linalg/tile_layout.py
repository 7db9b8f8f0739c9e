"""Tiles of one shape, so that a `lax.scan` over them compiles once whatever the data's size."""

import numpy as np

from jaxgen.linalg.ordering import stable_order
from jaxgen.runtime.cores import in_parallel, spans

_NEARBY = 4096  # elements that share a processor's nearest cache
_ITEMS_AT_ONCE = 2**17  # so that sorting them stays in a core's cache


class TileLayout:
    """Places items in rows of equal width, one row for each tile.

    Items may each read a `source` and add to a `target`. They should come in order of the first, and roughly keep
    it, which suits the cache. Those with one target are kept apart, so that no addition waits for the one before.
    """

    def __init__(self, tile: np.ndarray, tiles: int, ends: tuple[np.ndarray, np.ndarray] | None = None) -> None:
        parts = spans(len(tile), _ITEMS_AT_ONCE)
        counts = np.reshape([np.bincount(tile[part], minlength=tiles) for part in parts], (-1, tiles)).astype(int)
        first_slots = np.cumsum(counts, axis=0) - counts
        self.counts = counts.sum(axis=0)
        self.shape = (tiles, self.counts.max(initial=1))
        self.slot = np.empty(len(tile), np.int32)
        self._tile = tile

        def place(at: int) -> None:
            part = parts[at]
            keys = tile[part] if ends is None else _pairs(tile[part], _precedence(ends[0][part], ends[1][part]))
            self.slot[part] = first_slots[at][tile[part]] + _ranks(stable_order(keys), counts[at])

        in_parallel(place, range(len(parts)))

    def pad(self, values: np.ndarray, filler: float) -> np.ndarray:
        """Values by item, with any leading axes, as (tile, ..., slot)."""
        padded = np.full((*values.shape[:-1], *self.shape), filler, values.dtype)
        padded[..., self._tile, self.slot] = values
        return np.ascontiguousarray(np.moveaxis(padded, -2, 0))


def _precedence(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Region by region of the sources, every target has its first turn before any has its second."""
    region = source // _NEARBY
    group = _pairs(region, target)
    order = stable_order(group)
    starts = np.flatnonzero(np.diff(group[order], prepend=-1))
    turn = _ranks(order, np.diff(starts, append=len(group)))
    return _pairs(region, turn)


def _pairs(major: np.ndarray, minor: np.ndarray) -> np.ndarray:
    """One number for each pair, which sorts as the pairs do."""
    return major * np.int64(1 + minor.max(initial=0)) + minor


def _ranks(order: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Each item's place in its group, where `order` lists one group after another and `counts` are their sizes."""
    ranks = np.empty(len(order), int)
    ranks[order] = np.arange(len(order)) - np.repeat(np.cumsum(counts) - counts, counts)
    return ranks
