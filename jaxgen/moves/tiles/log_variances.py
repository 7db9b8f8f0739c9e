"""Tiles for effects on log variances. Their likelihood is not quadratic, so each tile reads its cells afresh."""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxgen.linalg import blocks
from jaxgen.linalg.arrays import Data, add_at, sum_by, take
from jaxgen.linalg.tile_layout import TileLayout
from jaxgen.model.working_likelihood import WorkingLikelihood
from jaxgen.moves.tiles.tiling import Tiling


class Tile(NamedTuple):
    """Levels, each in a slot, with their rows of A⁻¹ and their edges to the cells that they reach.

    The `loadings` that its methods take are by kind of edge.
    """

    level: Int[Data, " slot"]
    diagonal: Float[Data, " slot"]
    tie_slot: Int[Data, " tie"]
    relative: Int[Data, " tie"]
    tie_weight: Float[Data, " tie"]
    kind_and_slot: Int[Data, " edge"]
    cell: Int[Data, " edge"]
    share: Float[Data, " edge"]

    @classmethod
    def stack(cls, tiling: Tiling) -> Tile:
        """Every tile, padded to one shape, along a leading axis."""
        ties = tiling.ties
        edges = tiling.edges
        relative = tiling.core[ties.relative]
        level_layout = TileLayout(tiling.tile, tiling.tile_count)
        tie_layout = TileLayout(tiling.tile[ties.level], tiling.tile_count, (relative, ties.level))
        edge_layout = TileLayout(tiling.tile[edges.level], tiling.tile_count, (edges.cell, edges.level))
        _, slots = level_layout.shape
        return cls(
            level=level_layout.pad(tiling.core, -1),
            diagonal=level_layout.pad(tiling.diagonal, 1),
            tie_slot=tie_layout.pad(level_layout.slot[ties.level], -1),
            relative=tie_layout.pad(relative, -1),
            tie_weight=tie_layout.pad(ties.weight, 0),
            kind_and_slot=edge_layout.pad(edges.kind * slots + level_layout.slot[edges.level], -1),
            cell=edge_layout.pad(edges.cell, -1),
            share=edge_layout.pad(edges.share, 0),
        )

    def prior(self, z: Float[Array, "component level"]) -> WorkingLikelihood:
        """The precision and gradient of each slot's prior, given its relatives."""
        on_diagonal = self.diagonal * take(z, self.level)
        off_diagonal = self.tie_weight * take(z, self.relative)
        precision = np.eye(len(z), dtype=z.dtype)[..., None] * self.diagonal
        return WorkingLikelihood(precision, -add_at(on_diagonal, self.tie_slot, off_diagonal))

    def likelihood(self, by_edge: WorkingLikelihood, loadings: list[Array]) -> WorkingLikelihood:
        """The working likelihood of each slot's z, from that of each edge's cell."""
        kinds = len(loadings)
        edge_weights = by_edge.weights * self.share**2
        edge_scores = by_edge.score * self.share
        weights = jnp.split(self._sum_by_kind_and_slot(edge_weights, kinds), kinds, axis=-1)
        scores = jnp.split(self._sum_by_kind_and_slot(edge_scores, kinds), kinds, axis=-1)
        by_kind = [WorkingLikelihood(weights[kind], scores[kind]).projected(loadings[kind]) for kind in range(kinds)]
        return sum(by_kind[1:], by_kind[0])

    def sum_by_slot(self, by_edge: Float[Array, " edge"], kinds: int) -> Float[Array, " slot"]:
        return self._sum_by_kind_and_slot(by_edge, kinds).reshape(kinds, -1).sum(axis=0)

    def _sum_by_kind_and_slot(self, by_edge: Float[Array, "*shape edge"], kinds: int) -> Array:
        return sum_by(self.kind_and_slot, by_edge, kinds * len(self.level))

    def cell_changes(self, step: Float[Array, "component slot"], loadings: list[Array]) -> Float[Array, "feature edge"]:
        """The change that a step of the slots' z makes in each edge's cell."""
        by_kind_and_slot = jnp.concatenate([blocks.times(loading, step) for loading in loadings], axis=-1)
        return self.share * take(by_kind_and_slot, self.kind_and_slot)
