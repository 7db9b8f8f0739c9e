"""Tiles of one shape, so that a `lax.scan` over them compiles once whatever the data's size."""

import numpy as np


def _rank_within(group: np.ndarray, key: np.ndarray) -> np.ndarray:
    order, counts, rank = np.lexsort((key, group)), np.bincount(group), np.empty(len(group), int)
    rank[order] = np.arange(len(group)) - np.repeat(np.cumsum(counts) - counts, counts)
    return rank


class Layout:
    """Places items in rows of equal width, one row for each tile.

    Items that will be summed into the same `target` are kept apart, so that no addition waits for the one before.
    """

    def __init__(self, tile: np.ndarray, tiles: int, target: np.ndarray | None = None) -> None:
        self.tile = tile
        self.slot = _rank_within(tile, np.zeros_like(tile) if target is None else _rank_within(target, tile))
        self.shape = (tiles, 1 + self.slot.max(initial=0))

    def pad(self, values: np.ndarray, filler: float) -> np.ndarray:
        """Values by item, with any leading axes, as (tile, ..., slot)."""
        padded = np.full((*values.shape[:-1], *self.shape), filler, values.dtype)
        padded[..., self.tile, self.slot] = values
        return np.ascontiguousarray(np.moveaxis(padded, -2, 0))
