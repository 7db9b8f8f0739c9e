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
    """Levels, each in a slot, with their rows of A⁻¹ and the cells that they reach."""

    level: Int[Data, " slot"]
    diagonal: Float[Data, " slot"]
    relative_slot: Int[Data, " tie"]
    relative: Int[Data, " tie"]
    relative_weight: Float[Data, " tie"]
    kind_and_slot: Int[Data, " edge"]
    cell: Int[Data, " edge"]
    share: Float[Data, " edge"]

    @classmethod
    def stack(cls, tiling: Tiling) -> Tile:
        """Every tile, padded to one shape."""
        ties, edges, slots = tiling.ties, tiling.edges, TileLayout(tiling.tile, tiling.tiles)
        relative = tiling.core[ties.relative]
        of_ties = TileLayout(tiling.tile[ties.level], tiling.tiles, (relative, ties.level))
        of_edges = TileLayout(tiling.tile[edges.level], tiling.tiles, (edges.cell, edges.level))
        return cls(
            level=slots.pad(tiling.core, -1),
            diagonal=slots.pad(tiling.diagonal, 1),
            relative_slot=of_ties.pad(slots.slot[ties.level], -1),
            relative=of_ties.pad(relative, -1),
            relative_weight=of_ties.pad(ties.weight, 0),
            kind_and_slot=of_edges.pad(edges.kind * slots.shape[1] + slots.slot[edges.level], -1),
            cell=of_edges.pad(edges.cell, -1),
            share=of_edges.pad(edges.share, 0),
        )

    def prior(self, z: Float[Array, "component level"]) -> WorkingLikelihood:
        """What the relatives say about each slot."""
        own, ties = self.diagonal * take(z, self.level), self.relative_weight * take(z, self.relative)
        return WorkingLikelihood(
            np.eye(len(z), dtype=z.dtype)[..., None] * self.diagonal, -add_at(own, self.relative_slot, ties)
        )

    def records(self, edges: WorkingLikelihood, loadings: list[Array]) -> WorkingLikelihood:
        """What the cells say, from their evidence by edge. `loadings` are by kind."""
        kinds, parts = len(loadings), (edges.weights * self.share**2, edges.score * self.share)
        sums = (jnp.split(sum_by(self.kind_and_slot, part, kinds * len(self.level)), kinds, axis=-1) for part in parts)
        first, *rest = (WorkingLikelihood(*own).about(loading) for *own, loading in zip(*sums, loadings, strict=True))
        return sum(rest, first)

    def total(self, by_edge: Float[Array, " edge"], kinds: int) -> Float[Array, " slot"]:
        return sum_by(self.kind_and_slot, by_edge, kinds * len(self.level)).reshape(kinds, -1).sum(axis=0)

    def changes(self, step: Float[Array, "component slot"], loadings: list[Array]) -> Float[Array, "feature edge"]:
        """In each edge's cell."""
        values = jnp.concatenate([blocks.times(loading, step) for loading in loadings], axis=-1)
        return self.share * take(values, self.kind_and_slot)
