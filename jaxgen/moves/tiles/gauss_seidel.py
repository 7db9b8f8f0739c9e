"""One overrelaxed Gibbs pass over related levels, a tile at a time.

What the records say about each level is summed once, before the pass. A tile then needs only corrections: for its
relatives' present values, and for the steps of earlier tiles that share a cell with it. Levels have their `places` in
the order of the tiles, so that a tile is a slice.
"""

from __future__ import annotations

import math
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxgen.distributions.noise import Noise
from jaxgen.linalg import blocks
from jaxgen.linalg.arrays import Data, add_at, take
from jaxgen.linalg.tile_layout import TileLayout
from jaxgen.model.working_likelihood import WorkingLikelihood
from jaxgen.moves.move import Overrelaxation
from jaxgen.moves.tiles.tiling import Edges, Tiling, by_kind
from jaxgen.runtime.cores import concurrently
from jaxgen.runtime.hardware import on_cpu, unfused

# Tiles that each have code of their own need no padding and fewer kernels, but take longer to compile than a loop.
_MOST_UNROLLED = 24
_MOST_UNROLLED_IF_BRIEF, _BRIEF = 8, 200_000  # on a CPU, with fewer edges than this, compiling outweighs running


class TileTies(NamedTuple):
    """A tile's rows of A⁻¹, without the diagonal."""

    place: Int[Data, " tie"]
    relative: Int[Data, " tie"]
    weight: Float[Data, " tie"]


class EdgePairs(NamedTuple):
    """Two edges of one cell, the `later` in this tile. Each is given by its kind and place."""

    later: Int[Data, " pair"]
    earlier: Int[Data, " pair"]
    cell: Int[Data, " pair"]
    weight: Float[Data, " pair"]  # the product of their shares


class Stack(eqx.Module):
    """Consecutive tiles of `width` places each, from the `first`. Its ties and pairs have an axis of tiles."""

    ties: TileTies
    pairs: EdgePairs
    first: int = eqx.field(static=True)
    width: int = eqx.field(static=True)


class _Progress(NamedTuple):
    """By place, or by kind and place."""

    values: Float[Array, "component place"]
    changes: Float[Array, "feature kind place"]  # in a cell that has a whole share of the level
    prior_gradient: Float[Array, "component place"]
    records_gradient: Float[Array, "feature kind place"]


class GaussSeidel(eqx.Module):
    """`edges` gives the kind and place of each cell's first edge, its second and so on, and `shares` their shares.

    A missing edge adds nothing to some place. Skipping it would cost a CPU more, since it cannot foresee which.
    """

    level: Int[Data, " place"]
    diagonal: Float[Data, " place"]
    kinds: Float[Data, "kind link"]
    edges: tuple[Int[Data, " cell"], ...]
    shares: tuple[Float[Data, " cell"], ...]
    stacks: tuple[Stack, ...]

    @classmethod
    def plan(cls, tiling: Tiling, cells: int) -> Self:
        slots, edges = TileLayout(tiling.tile, tiling.tiles), tiling.edges
        is_brief = on_cpu() and len(edges.cell) < _BRIEF
        is_looped = tiling.tiles > (_MOST_UNROLLED_IF_BRIEF if is_brief else _MOST_UNROLLED)
        widths = np.full(tiling.tiles, slots.shape[1]) if is_looped else np.maximum(slots.counts, 1)
        firsts, places = np.cumsum(widths) - widths, int(widths.sum())
        place = (firsts[tiling.tile] + slots.slot).astype(np.int32)
        kind_and_place = (edges.kind * places + place[edges.level]).astype(np.int32)

        def ties_by_tile() -> tuple[TileTies, np.ndarray]:
            level, relative = place[tiling.ties.level], place[tiling.ties.relative]
            layout = TileLayout(tiling.tile[tiling.ties.level], tiling.tiles, (relative, level))
            return TileTies(
                layout.pad(level, -1), layout.pad(relative, -1), layout.pad(tiling.ties.weight, 0)
            ), layout.counts

        def pairs_by_tile() -> tuple[EdgePairs, np.ndarray]:
            later, earlier = _pairs_of_edges(edges, tiling.tile)
            cell, weight = edges.cell[later], edges.share[later] * edges.share[earlier]
            layout = TileLayout(tiling.tile[edges.level[later]], tiling.tiles, (cell, kind_and_place[later]))
            indices = (layout.pad(index, -1) for index in (kind_and_place[later], kind_and_place[earlier], cell))
            return EdgePairs(*indices, weight=layout.pad(weight, 0)), layout.counts  # type: ignore[misc]

        (ties, tie_counts), (pairs, pair_counts) = concurrently(ties_by_tile, pairs_by_tile)
        stacks = [Stack(ties, pairs, 0, int(widths[0]))] if is_looped else []
        for tile in range(0 if is_looped else tiling.tiles):
            its_ties = TileTies(*(part[tile : tile + 1, : tie_counts[tile]].copy() for part in ties))
            its_pairs = EdgePairs(*(part[tile : tile + 1, : pair_counts[tile]].copy() for part in pairs))
            stacks.append(Stack(its_ties, its_pairs, int(firsts[tile]), int(widths[tile])))

        by_cell = _rank_in_cell(edges.cell), edges.cell
        shape = by_cell[0].max(initial=0) + 1, cells
        return cls(
            level=_filled(places, -1, place, tiling.core),
            diagonal=_filled(places, 1, place, tiling.diagonal),
            kinds=tiling.kinds,
            edges=tuple(_filled(shape, np.arange(cells) % places, by_cell, kind_and_place)),
            shares=tuple(_filled(shape, 0, by_cell, edges.share)),
            stacks=tuple(stacks),
        )

    def drawn(
        self,
        noise: Noise,
        z: Float[Array, "component level"],
        working_likelihood: WorkingLikelihood,
        by_link: list[Array],
    ) -> Float[Array, "component level"]:
        """z, with each level of the core moved under its Gaussian full conditional given the cells'
        `working_likelihood`.
        """
        loadings, start = by_kind(self.kinds, by_link), take(z, self.level)
        records = self._by_level(working_likelihood)
        precision = np.eye(len(z), dtype=z.dtype)[..., None] * self.diagonal
        for kind, loading in enumerate(loadings):
            precision += WorkingLikelihood(records.weights[:, :, kind], records.score[:, kind]).about(loading).weights
        overrelaxation = unfused(Overrelaxation.of(noise.normal(start.shape), precision))

        def draw_tile(progress: _Progress, first: Data, width: int, ties: TileTies, pairs: EdgePairs) -> _Progress:
            def in_tile(by_place: Array) -> Array:
                return jax.lax.dynamic_slice_in_dim(by_place, first, width, -1, allow_negative_indices=False)

            def with_tile(by_place: Array, part: Array) -> Array:
                return jax.lax.dynamic_update_slice_in_dim(by_place, part, first, -1, allow_negative_indices=False)

            progress = _corrected(progress, ties, pairs, working_likelihood.weights)
            gradient = in_tile(progress.prior_gradient)
            for kind, loading in enumerate(loadings):
                gradient += blocks.times(loading.T, in_tile(progress.records_gradient)[:, kind])
            step = jax.tree.map(in_tile, overrelaxation).step(gradient)
            changes = jnp.stack([blocks.times(loading, step) for loading in loadings], axis=1)
            values, changes = unfused((in_tile(start) + step, changes))
            return progress._replace(
                values=with_tile(progress.values, values), changes=with_tile(progress.changes, changes)
            )

        progress = _Progress(start, jnp.zeros_like(records.score), -self.diagonal * start, records.score)
        for stack in self.stacks:
            progress = _through(stack, draw_tile, progress)
        return add_at(z, self.level, progress.values - start)

    def _by_level(self, cells: WorkingLikelihood) -> WorkingLikelihood:
        """With axes of kind and place."""
        features, shape = len(cells.score), (len(self.kinds), len(self.diagonal))
        precision = cells.weights.reshape(features**2, -1)
        sums = jnp.zeros((features**2 + features, math.prod(shape)), precision.dtype)
        for edge, share in zip(self.edges, self.shares, strict=True):
            sums = add_at(sums, edge, jnp.concatenate([share**2 * precision, share * cells.score]))
        return WorkingLikelihood(
            sums[:-features].reshape(features, features, *shape), sums[-features:].reshape(features, *shape)
        )


def _through(stack: Stack, draw_tile: Data, progress: _Progress) -> _Progress:
    def turn(progress: _Progress, tile: tuple[Data, TileTies, EdgePairs]) -> tuple[_Progress, None]:
        return draw_tile(progress, tile[0], stack.width, *tile[1:]), None

    firsts = stack.first + stack.width * np.arange(len(stack.ties.weight), dtype=np.int32)
    tiles = firsts, stack.ties, stack.pairs
    if len(firsts) == 1:
        return turn(progress, jax.tree.map(lambda part: part[0], tiles))[0]
    return jax.lax.scan(turn, progress, tiles)[0]


def _corrected(progress: _Progress, ties: TileTies, pairs: EdgePairs, precision: Array) -> _Progress:
    """With the gradients of one tile brought up to date."""
    prior = add_at(progress.prior_gradient, ties.place, -ties.weight * take(progress.values, ties.relative))
    features = len(precision)
    change = pairs.weight * take(progress.changes.reshape(features, -1), pairs.earlier)
    lost = blocks.times(take(precision, pairs.cell), change)
    records = add_at(progress.records_gradient.reshape(features, -1), pairs.later, -lost)
    return progress._replace(prior_gradient=prior, records_gradient=records.reshape(progress.changes.shape))


def _rank_in_cell(cell: np.ndarray) -> np.ndarray:
    counts = np.bincount(cell)
    return np.arange(len(cell)) - (np.cumsum(counts) - counts)[cell]


def _pairs_of_edges(edges: Edges, tile: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every two edges of one cell: the one in the later tile, and the other."""
    rank = _rank_in_cell(edges.cell)
    seconds = [np.flatnonzero(rank >= gap) for gap in range(1, rank.max(initial=0) + 2)]
    second = np.concatenate(seconds)
    first = np.concatenate([edge - gap for gap, edge in enumerate(seconds, 1)])
    is_later = tile[edges.level[first]] > tile[edges.level[second]]
    return np.where(is_later, first, second), np.where(is_later, second, first)


def _filled(shape: Data, filler: Data, index: Data, values: np.ndarray) -> np.ndarray:
    array = np.full(shape, filler, values.dtype)
    array[index] = values
    return array
