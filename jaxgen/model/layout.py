"""Tiles of one shape, so that a `lax.scan` over them compiles once whatever the data's size."""

import numpy as np

_NEARBY = 4096  # elements that share a processor's nearest cache


def _rank_within(group: np.ndarray, key: np.ndarray | int = 0) -> np.ndarray:
    order, rank = (
        np.argsort(group.astype(np.int64) * (1 + np.max(key, initial=0)) + key, kind="stable"),
        np.empty(len(group), int),
    )
    places = np.arange(len(group))
    rank[order] = places - np.maximum.accumulate(places * (np.diff(group[order], prepend=-1) != 0))
    return rank


class Layout:
    """Places items in rows of equal width, one row for each tile.

    Items may each read a `source` and add to a `target`. They then go roughly in order of the first, which suits the
    cache, and those with one target are kept apart, so that no addition waits for the one before.
    """

    def __init__(self, tile: np.ndarray, tiles: int, ends: tuple[np.ndarray, np.ndarray] | None = None) -> None:
        self.tile, key = tile, np.zeros(len(tile), int)
        if ends is not None:
            region, target = (ends[0] // _NEARBY).astype(np.int64), ends[1]
            turn = _rank_within(region * (1 + target.max(initial=0)) + target)
            key = region * (1 + turn.max(initial=0)) + turn
        self.slot = _rank_within(tile, key)
        self.shape = (tiles, 1 + self.slot.max(initial=0))

    def pad(self, values: np.ndarray, filler: float) -> np.ndarray:
        """Values by item, with any leading axes, as (tile, ..., slot)."""
        padded = np.full((*values.shape[:-1], *self.shape), filler, values.dtype)
        padded[..., self.tile, self.slot] = values
        return np.ascontiguousarray(np.moveaxis(padded, -2, 0))
