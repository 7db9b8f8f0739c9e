"""The draw of related effects: parents tile by tile, with the animals that have no offspring integrated out."""

from __future__ import annotations

from typing import Self

import jax
import numpy as np
from jaxtyping import Array, Float

from jaxgen.model import blocks
from jaxgen.model.arrays import Data, add_at, take
from jaxgen.model.evidence import Evidence
from jaxgen.model.structures import Inheritance
from jaxgen.model.terms import Effects, RandomTerm
from jaxgen.sampler.move import gaussian_step, with_standard_prior
from jaxgen.sampler.noise import Noise
from jaxgen.sampler.random_terms import Step
from jaxgen.sampler.tiles import Leaves, Tile, by_kind, make_tiles

_FEWEST_LEAVES = 0.05  # of the cells: integrating out fewer is not worth a pass over them all


class Sweep(Step[Evidence]):
    """Overrelax each leaf's Mendelian deviation, then each other animal while the leaves follow their means."""

    leaves: Leaves | None
    kinds: Float[Data, "kind link"]
    tiles: Tile

    @classmethod
    def plan(cls, term: RandomTerm) -> Self:
        leaves = (
            _find_leaves(np.array(term.levels), term.structure) if isinstance(term.structure, Inheritance) else None
        )
        return cls(leaves, *make_tiles(term, leaves))

    def __call__(self, noise: Noise, term: RandomTerm, effects: Effects, evidence: Evidence) -> Effects:
        z, loadings = effects.standardised, term.loadings(effects.root)
        if self.leaves is None:
            return Effects(self._draw_tiles(noise, z, evidence, loadings)[0], effects.root)

        leaves, link = self.leaves.inheritance, self.leaves.link
        loading, before = loadings[link][..., None] * leaves.deviation, term.linked(z)[link]
        mendelian = (before - leaves.expected(z)) / (leaves.deviation + (leaves.deviation == 0))
        reduced = evidence.integrating(loading, mendelian)
        mendelian += gaussian_step(
            noise.normal(mendelian.shape), with_standard_prior(evidence.about(loading), mendelian)
        )

        z, gradient = self._draw_tiles(noise, z, reduced, loadings)
        mendelian += blocks.times(blocks.transposed(loading), gradient - reduced.gradient)
        change = (leaves.expected(z) + leaves.deviation * mendelian - before) * (leaves.deviation > 0)
        return Effects(add_at(z, term.levels[link], change), effects.root)

    def _draw_tiles(self, noise: Noise, z: Array, evidence: Evidence, by_link: list[Array]) -> tuple[Array, Array]:
        loadings = by_kind(self.kinds, by_link)

        def draw_tile(carry: tuple[Array, Array], inputs: tuple[Tile, Array]) -> tuple[tuple[Array, Array], None]:
            (z, gradient), (tile, normal) = carry, inputs
            edges = Evidence(take(evidence.precision, tile.cell), take(gradient, tile.cell))
            step = gaussian_step(normal, tile.prior(z) + tile.records(edges, loadings))
            lost = blocks.times(edges.precision, tile.changes(step, loadings))
            return (add_at(z, tile.level, step), add_at(gradient, tile.cell, -lost)), None

        tiles, slots = self.tiles.level.shape
        return jax.lax.scan(draw_tile, (z, evidence.gradient), (self.tiles, noise.normal((tiles, len(z), slots))))[0]


def _find_leaves(levels: np.ndarray, inheritance: Inheritance) -> Leaves | None:
    """Leaves are taken from the link that has most of them, so that no two share a cell."""
    uses = np.bincount(
        np.concatenate([levels.ravel(), inheritance.parents.ravel()]) + 1, minlength=inheritance.size + 1
    )
    alone = (uses[levels + 1] == 1) & (levels >= 0)
    link = int(alone.sum(axis=1).argmax())
    level, is_leaf = levels[link], alone[link]
    if is_leaf.mean() < _FEWEST_LEAVES:
        return None
    own = Inheritance(
        np.where(is_leaf, inheritance.parents[:, level], -1),
        inheritance.shares[:, level] * is_leaf,
        inheritance.deviation[level] * is_leaf,
    )
    return Leaves(own, link)
