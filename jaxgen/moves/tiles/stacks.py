"""Laying out tiles for the Gauss-Seidel pass: where their levels are held, and what corrects their gradients."""

from __future__ import annotations

from typing import NamedTuple, Self

import equinox as eqx
import numpy as np
from jaxtyping import Float, Int

from jaxgen.linalg.arrays import Data
from jaxgen.linalg.tile_layout import TileLayout
from jaxgen.moves.tiles.tiling import Edges, Tiling, edges_sharing_a_cell
from jaxgen.runtime.cores import concurrently


class TilePlaces(NamedTuple):
    """Levels have their places in the order of the tiles, so that a tile is a slice: `widths` places from its first.

    Sums over edges have a row of places for each kind of edge, and `of_edge` counts through all those rows.
    """

    firsts: Int[np.ndarray, " tile"]
    widths: Int[np.ndarray, " tile"]
    of_level: Int[np.ndarray, " level"]
    of_edge: Int[np.ndarray, " edge"]

    @classmethod
    def plan(cls, tiling: Tiling, is_looped: bool) -> Self:
        """Tiles that are drawn in a loop are padded to one width."""
        slots = TileLayout(tiling.tile, tiling.tile_count)
        widths = np.full(tiling.tile_count, slots.shape[1]) if is_looped else np.maximum(slots.counts, 1)
        firsts = np.cumsum(widths) - widths
        of_level = (firsts[tiling.tile] + slots.slot).astype(np.int32)
        of_edge = (tiling.edges.kind * int(widths.sum()) + of_level[tiling.edges.level]).astype(np.int32)
        return cls(firsts, widths, of_level, of_edge)

    @property
    def size(self) -> int:
        return int(self.widths.sum())


class TileTies(NamedTuple):
    """A tile's rows of A⁻¹, without the diagonal. Levels and their relatives are given by their places."""

    place: Int[Data, " tie"]
    relative: Int[Data, " tie"]
    weight: Float[Data, " tie"]


class EdgePairs(NamedTuple):
    """Pairs of edges of one cell, the `later` in this tile and the `earlier` in one that is drawn before it.

    Each edge is given by its kind and place, as in `TilePlaces.of_edge`.
    """

    later: Int[Data, " pair"]
    earlier: Int[Data, " pair"]
    cell: Int[Data, " pair"]
    weight: Float[Data, " pair"]  # the product of their shares


class TileStack(eqx.Module):
    """Consecutive tiles of `width` places each, from the `first`. Its ties and pairs have a leading axis of tiles."""

    ties: TileTies
    pairs: EdgePairs
    first: int = eqx.field(static=True)
    width: int = eqx.field(static=True)


def plan_stacks(tiling: Tiling, places: TilePlaces, is_looped: bool) -> tuple[TileStack, ...]:
    """One padded stack of all tiles if they are drawn in a loop, and otherwise a stack without padding for each."""
    (ties, tie_counts), (pairs, pair_counts) = concurrently(
        lambda: _ties_by_tile(tiling, places),
        lambda: _pairs_by_tile(tiling, places),
    )
    if is_looped:
        return (TileStack(ties, pairs, first=0, width=int(places.widths[0])),)
    stacks = []
    for tile in range(tiling.tile_count):
        tile_ties = TileTies(*(padded[tile : tile + 1, : tie_counts[tile]].copy() for padded in ties))
        tile_pairs = EdgePairs(*(padded[tile : tile + 1, : pair_counts[tile]].copy() for padded in pairs))
        stacks.append(TileStack(tile_ties, tile_pairs, int(places.firsts[tile]), int(places.widths[tile])))
    return tuple(stacks)


def _ties_by_tile(tiling: Tiling, places: TilePlaces) -> tuple[TileTies, np.ndarray]:
    """The ties, padded to one number for all tiles, and how many each tile has."""
    ties = tiling.ties
    place = places.of_level[ties.level]
    relative = places.of_level[ties.relative]
    layout = TileLayout(tiling.tile[ties.level], tiling.tile_count, (relative, place))
    padded = TileTies(layout.pad(place, -1), layout.pad(relative, -1), layout.pad(ties.weight, 0))
    return padded, layout.counts


def _pairs_by_tile(tiling: Tiling, places: TilePlaces) -> tuple[EdgePairs, np.ndarray]:
    """The pairs of edges, padded to one number for all tiles, and how many each tile has."""
    edges = tiling.edges
    later, earlier = _later_and_earlier(edges, tiling.tile)
    cell = edges.cell[later]
    layout = TileLayout(tiling.tile[edges.level[later]], tiling.tile_count, (cell, places.of_edge[later]))
    padded = EdgePairs(
        later=layout.pad(places.of_edge[later], -1),
        earlier=layout.pad(places.of_edge[earlier], -1),
        cell=layout.pad(cell, -1),
        weight=layout.pad(edges.share[later] * edges.share[earlier], 0),
    )
    return padded, layout.counts


def _later_and_earlier(edges: Edges, tile: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of every two edges of one cell, the one whose level is in the later tile, and the other."""
    first, second = edges_sharing_a_cell(edges.cell)
    is_first_later = tile[edges.level[first]] > tile[edges.level[second]]
    return np.where(is_first_later, first, second), np.where(is_first_later, second, first)
