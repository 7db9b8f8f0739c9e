"""One overrelaxed Gibbs pass over related levels, a tile at a time.

The working weights and score of each level are summed once, before the pass. A tile then needs only corrections: for
its relatives' present values, and for the steps of earlier tiles that share a cell with it.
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
from jaxgen.model.working_likelihood import WorkingLikelihood
from jaxgen.moves.overrelaxation import Overrelaxation
from jaxgen.moves.tiles.stacks import EdgePairs, TilePlaces, TileStack, TileTies, plan_stacks
from jaxgen.moves.tiles.tiling import Tiling, loadings_by_kind
from jaxgen.runtime.hardware import on_cpu, unfused

# Tiles that each have separate code need no padding and fewer kernels, but take longer to compile than a loop.
_MOST_UNROLLED = 24
_MOST_UNROLLED_IF_BRIEF = 8
_BRIEF_BELOW_EDGES = 200_000  # on a CPU, a run with fewer edges is so brief that compiling outweighs it


class GaussSeidel(eqx.Module):
    """The plan of a pass. `level` and `diagonal` give the term's level at each place, and its diagonal entry of A⁻¹.

    `edges` gives the kind and place of each cell's first edge, its second and so on, and `shares` their shares. An edge
    that a cell lacks adds 0 to some place. Skipping it would cost a CPU more, since it cannot foresee which to skip.

    If some levels are left for another step to draw, `is_drawn` is 0 at their places and 1 elsewhere.
    """

    level: Int[Data, " place"]
    diagonal: Float[Data, " place"]
    kinds: Float[Data, "kind link"]
    edges: tuple[Int[Data, " cell"], ...]
    shares: tuple[Float[Data, " cell"], ...]
    stacks: tuple[TileStack, ...]
    is_drawn: Float[Data, " place"] | None

    @classmethod
    def plan(cls, tiling: Tiling, cells: int, left_out: np.ndarray | None = None) -> Self:
        edges = tiling.edges
        is_brief = on_cpu() and len(edges.cell) < _BRIEF_BELOW_EDGES
        most_unrolled = _MOST_UNROLLED_IF_BRIEF if is_brief else _MOST_UNROLLED
        is_looped = tiling.tile_count > most_unrolled
        places = TilePlaces.plan(tiling, is_looped)
        stacks = plan_stacks(tiling, places, is_looped)

        rank = _rank_in_cell(edges.cell)
        shape = (rank.max(initial=0) + 1, cells)
        any_place = np.arange(cells) % places.size
        level = _scattered(tiling.core, places.of_level, places.size, filler=-1)
        return cls(
            level=level,
            diagonal=_scattered(tiling.diagonal, places.of_level, places.size, filler=1),
            kinds=tiling.kinds,
            edges=tuple(_scattered(places.of_edge, (rank, edges.cell), shape, filler=any_place)),
            shares=tuple(_scattered(edges.share, (rank, edges.cell), shape, filler=0)),
            stacks=stacks,
            is_drawn=None if left_out is None else np.isin(level, left_out, invert=True).astype(float),
        )

    def draw(
        self,
        noise: Noise,
        z: Float[Array, "component level"],
        by_cell: WorkingLikelihood,
        loadings_by_link: list[Array],
    ) -> Float[Array, "component level"]:
        """z after each level of the tiling has been overrelaxed under its Gaussian full conditional."""
        loadings = loadings_by_kind(self.kinds, loadings_by_link)
        start = take(z, self.level)
        by_place = self._by_kind_and_place(by_cell)
        precision = np.eye(len(z), dtype=z.dtype)[..., None] * self.diagonal
        for kind, loading in enumerate(loadings):
            of_kind = WorkingLikelihood(by_place.weights[:, :, kind], by_place.score[:, kind])
            precision += of_kind.projected(loading).weights
        overrelaxation = Overrelaxation.of(noise.normal(start.shape), precision)
        if self.is_drawn is not None:
            overrelaxation = Overrelaxation(overrelaxation.gain * self.is_drawn, overrelaxation.noise * self.is_drawn)

        gibbs_pass = _Pass(start, loadings, by_cell.weights, unfused(overrelaxation))
        progress = _Progress(
            values=start,
            changes=jnp.zeros_like(by_place.score),
            prior_gradient=-self.diagonal * start,
            score=by_place.score,
        )
        for stack in self.stacks:
            progress = gibbs_pass.draw_stack(progress, stack)
        return add_at(z, self.level, progress.values - start)

    def _by_kind_and_place(self, by_cell: WorkingLikelihood) -> WorkingLikelihood:
        """The cells' working weights and scores, summed over the edges of each kind and place."""
        features = len(by_cell.score)
        shape = (len(self.kinds), len(self.diagonal))
        flat_weights = by_cell.weights.reshape(features**2, -1)
        sums = jnp.zeros((features**2 + features, math.prod(shape)), flat_weights.dtype)
        for edge, share in zip(self.edges, self.shares, strict=True):
            sums = add_at(sums, edge, jnp.concatenate([share**2 * flat_weights, share * by_cell.score]))
        weights = sums[:-features].reshape(features, features, *shape)
        return WorkingLikelihood(weights, sums[-features:].reshape(features, *shape))


class _Progress(NamedTuple):
    """What changes from tile to tile. The gradients at a tile's places are corrected just before it is drawn."""

    values: Float[Array, "component place"]
    changes: Float[Array, "feature kind place"]  # in a cell that has a whole share of the level
    prior_gradient: Float[Array, "component place"]
    score: Float[Array, "feature kind place"]


class _Pass(NamedTuple):
    """What stays the same from tile to tile. `start` is z before the pass, and `loadings` are by kind of edge."""

    start: Float[Array, "component place"]
    loadings: list[Array]
    cell_weights: Float[Array, "feature feature cell"]
    overrelaxation: Overrelaxation

    def draw_stack(self, progress: _Progress, stack: TileStack) -> _Progress:
        def correct_and_draw(progress: _Progress, tile: tuple[Data, TileTies, EdgePairs]) -> tuple[_Progress, None]:
            first, ties, pairs = tile
            return self._draw_tile(self._corrected(progress, ties, pairs), first, stack.width), None

        firsts = stack.first + stack.width * np.arange(len(stack.ties.weight), dtype=np.int32)
        tiles = (firsts, stack.ties, stack.pairs)
        if len(firsts) == 1:
            progress, _ = correct_and_draw(progress, jax.tree.map(lambda by_tile: by_tile[0], tiles))
        else:
            progress, _ = jax.lax.scan(correct_and_draw, progress, tiles)
        return progress

    def _corrected(self, progress: _Progress, ties: TileTies, pairs: EdgePairs) -> _Progress:
        """The progress with the gradients of one tile brought up to date."""
        from_relatives = -ties.weight * take(progress.values, ties.relative)
        prior_gradient = add_at(progress.prior_gradient, ties.place, from_relatives)
        features = len(self.cell_weights)
        earlier_change = pairs.weight * take(progress.changes.reshape(features, -1), pairs.earlier)
        lost_score = blocks.times(take(self.cell_weights, pairs.cell), earlier_change)
        score = add_at(progress.score.reshape(features, -1), pairs.later, -lost_score)
        return progress._replace(prior_gradient=prior_gradient, score=score.reshape(progress.changes.shape))

    def _draw_tile(self, progress: _Progress, first: Data, width: int) -> _Progress:
        def in_tile(by_place: Array) -> Array:
            return jax.lax.dynamic_slice_in_dim(by_place, first, width, -1, allow_negative_indices=False)

        def with_tile(by_place: Array, of_tile: Array) -> Array:
            return jax.lax.dynamic_update_slice_in_dim(by_place, of_tile, first, -1, allow_negative_indices=False)

        gradient = in_tile(progress.prior_gradient)
        for kind, loading in enumerate(self.loadings):
            gradient += blocks.times(loading.T, in_tile(progress.score)[:, kind])
        step = jax.tree.map(in_tile, self.overrelaxation).step(gradient)
        changes = jnp.stack([blocks.times(loading, step) for loading in self.loadings], axis=1)
        values, changes = unfused((in_tile(self.start) + step, changes))
        values = with_tile(progress.values, values)
        return progress._replace(values=values, changes=with_tile(progress.changes, changes))


def _rank_in_cell(cell: np.ndarray) -> np.ndarray:
    """How many edges of the same cell come before each edge."""
    counts = np.bincount(cell)
    first_edges = np.cumsum(counts) - counts
    return np.arange(len(cell)) - first_edges[cell]


def _scattered(values: np.ndarray, index: Data, shape: Data, filler: Data) -> np.ndarray:
    """An array that has the values at this index, and the filler elsewhere."""
    array = np.full(shape, filler, values.dtype)
    array[index] = values
    return array
