"""The draw of genetic effects: parents tile by tile, with the animals that have no offspring integrated out."""

from __future__ import annotations

from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Int
from scipy import sparse

from jaxgen.model import blocks
from jaxgen.model.arrays import Data, add_at, sum_by, take
from jaxgen.model.evidence import Evidence
from jaxgen.model.layout import Layout
from jaxgen.model.structures import Inheritance
from jaxgen.model.terms import Effects, RandomTerm
from jaxgen.sampler.colouring import colour
from jaxgen.sampler.move import gaussian_step, with_standard_prior
from jaxgen.sampler.noise import Noise
from jaxgen.sampler.random_terms import Step

_FEWEST_LEAVES = 0.05  # of the cells: integrating out fewer is not worth a pass over them all


class Tile(NamedTuple):
    """Levels that share no equation, each in a slot, with their rows of A⁻¹ and the cells that they reach.

    An edge joins a level to a cell. Its kind says through which links, in what proportions, and its share how strongly.
    Evidence is summed by kind and slot, so that the matrix products are made for each level and not for each edge.
    """

    level: Int[Data, " slot"]
    diagonal: Float[Data, " slot"]
    relative_slot: Int[Data, " tie"]
    relative: Int[Data, " tie"]
    relative_weight: Float[Data, " tie"]
    kind_and_slot: Int[Data, " edge"]
    cell: Int[Data, " edge"]
    share: Float[Data, " edge"]

    def draw(self, normal: Array, z: Array, evidence: Evidence, loadings: list[Array]) -> tuple[Array, Array]:
        """The new z, and the cells' gradient there. `loadings` are by kind."""
        kinds, slots = len(loadings), len(self.level)
        reached = take(evidence.precision, self.cell) * self.share
        edges = reached * self.share, take(evidence.gradient, self.cell) * self.share
        sums = (jnp.split(sum_by(self.kind_and_slot, part, kinds * slots), kinds, axis=-1) for part in edges)
        by_kind = [Evidence(*own).about(loading) for *own, loading in zip(*sums, loadings, strict=True)]
        records = jax.tree.map(lambda first, *rest: sum(rest, first), *by_kind)
        pull = add_at(
            self.diagonal * take(z, self.level), self.relative_slot, self.relative_weight * take(z, self.relative)
        )

        precision = records.precision + blocks.identity(records.precision) * self.diagonal
        step = gaussian_step(normal, Evidence(precision, records.gradient - pull))
        values = jnp.concatenate([blocks.times(loading, step) for loading in loadings], axis=-1)
        change = blocks.times(reached, take(values, self.kind_and_slot))
        return add_at(z, self.level, step), add_at(evidence.gradient, self.cell, -change)


class Leaves(eqx.Module):
    """The inheritance, by cell, of animals that have no offspring and no other cell. Other cells have deviation 0."""

    inheritance: Inheritance
    link: int = eqx.field(static=True)


class Sweep(Step):
    """Overrelax each leaf's Mendelian deviation, then each other animal while the leaves follow their means."""

    leaves: Leaves | None
    kinds: Float[Data, "kind link"]
    tiles: Tile

    @classmethod
    def plan(cls, term: RandomTerm) -> Self:
        assert isinstance(term.structure, Inheritance)
        leaves = _find_leaves(np.array(term.levels), term.structure)
        return cls(leaves, *_make_tiles(np.array(term.levels), term.structure, leaves))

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
        loadings = list(blocks.times(self.kinds[..., None, None], jnp.stack(by_link)))

        def draw_tile(carry: tuple[Array, Array], inputs: tuple[Tile, Array]) -> tuple[tuple[Array, Array], None]:
            (z, gradient), (tile, normal) = carry, inputs
            return tile.draw(normal, z, Evidence(evidence.precision, gradient), loadings), None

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


def _make_tiles(levels: np.ndarray, inheritance: Inheritance, leaves: Leaves | None) -> tuple[np.ndarray, Tile]:
    is_leaf = np.zeros(inheritance.size)
    if leaves is not None:
        is_leaf[levels[leaves.link, leaves.inheritance.deviation > 0]] = 1
    core = np.flatnonzero(is_leaf == 0)
    equations = inheritance.whitening()[core][:, core]
    inverse = (equations.T @ equations).tocoo()

    # A leaf's cell reaches its parents in its place.
    stand_ins = (sparse.diags_array(1 - is_leaf) + sparse.diags_array(is_leaf) @ inheritance.transmission()).tocsr()
    reached = [sparse.diags_array(1.0 * (level >= 0)) @ stand_ins[level][:, core] for level in levels]
    reach = sum(reached[1:], reached[0]).tocoo()

    work = np.bincount(inverse.row, minlength=len(core)) + 3 * np.bincount(reach.col, minlength=len(core)) + 3
    tile = colour((abs(inverse) + reach.T @ reach).tocsr(), work)
    tiles, tie = tile.max(initial=0) + 1, inverse.row != inverse.col
    slots, ties, edges = Layout(tile, tiles), *(Layout(tile[of], tiles, of) for of in (inverse.row[tie], reach.col))
    kinds, kind, share = _kinds([link.tocsr()[reach.row, reach.col] if reach.nnz else np.zeros(0) for link in reached])
    return kinds, Tile(
        level=slots.pad(core, -1),
        diagonal=slots.pad(inverse.diagonal(), 1),
        relative_slot=ties.pad(slots.slot[inverse.row[tie]], -1),
        relative=ties.pad(core[inverse.col[tie]], -1),
        relative_weight=ties.pad(inverse.data[tie], 0),
        kind_and_slot=edges.pad(kind * slots.shape[1] + slots.slot[reach.col], -1),
        cell=edges.pad(reach.row, -1),
        share=edges.pad(share, 0),
    )


def _kinds(by_link: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct proportions between the links' shares, and each edge's kind and largest share."""
    share, kind = np.max(by_link, axis=0), np.zeros(len(by_link[0]), int)
    for own in by_link:
        codes, distinct = pd.factorize(own / share)
        kind = pd.factorize(kind * len(distinct) + codes)[0]
    first = np.unique(kind, return_index=True)[1]
    kinds = (np.array(by_link)[:, first] / share[first]).T
    return kinds if len(kinds) else np.ones((1, len(by_link))), kind, share
