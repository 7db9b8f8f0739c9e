"""Tiles: sets of related levels that share no equation, and so are drawn together."""

from __future__ import annotations

from typing import NamedTuple

import equinox as eqx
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
from jaxgen.model.terms import RandomTerm
from jaxgen.sampler.colouring import colour


class Tile(NamedTuple):
    """Levels, each in a slot, with their rows of A⁻¹ and the cells that they reach.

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

    def prior(self, z: Float[Array, "component level"]) -> Evidence:
        """What the relatives say about each slot."""
        own, ties = self.diagonal * take(z, self.level), self.relative_weight * take(z, self.relative)
        return Evidence(
            np.eye(len(z), dtype=z.dtype)[..., None] * self.diagonal, -add_at(own, self.relative_slot, ties)
        )

    def records(self, edges: Evidence, loadings: list[Array]) -> Evidence:
        """What the cells say, from their evidence by edge. `loadings` are by kind."""
        kinds, parts = len(loadings), (edges.precision * self.share**2, edges.gradient * self.share)
        sums = (jnp.split(sum_by(self.kind_and_slot, part, kinds * len(self.level)), kinds, axis=-1) for part in parts)
        first, *rest = (Evidence(*own).about(loading) for *own, loading in zip(*sums, loadings, strict=True))
        return sum(rest, first)

    def total(self, by_edge: Float[Array, " edge"], kinds: int) -> Float[Array, " slot"]:
        return sum_by(self.kind_and_slot, by_edge, kinds * len(self.level)).reshape(kinds, -1).sum(axis=0)

    def changes(self, step: Float[Array, "component slot"], loadings: list[Array]) -> Float[Array, "feature edge"]:
        """In each edge's cell."""
        values = jnp.concatenate([blocks.times(loading, step) for loading in loadings], axis=-1)
        return self.share * take(values, self.kind_and_slot)


def by_kind(kinds: Float[Array, "kind link"], by_link: list[Array]) -> list[Array]:
    """The loadings of each kind of edge."""
    return list(blocks.times(kinds[..., None, None], jnp.stack(by_link)))


class Leaves(eqx.Module):
    """The inheritance, by cell, of animals that have no offspring and no other cell. Other cells have deviation 0."""

    inheritance: Inheritance
    link: int = eqx.field(static=True)


def make_tiles(term: RandomTerm, leaves: Leaves | None) -> tuple[np.ndarray, Tile]:
    """The kinds of edge, and a stack of tiles that hold every level but the leaves."""
    core, inverse, stand_ins = _without_leaves(term, leaves)
    reached = [sparse.diags_array(1.0 * (level >= 0)) @ stand_ins[level] for level in term.levels]
    reach = sum(reached[1:], reached[0]).tocoo()

    work = np.bincount(inverse.row, minlength=len(core)) + 3 * np.bincount(reach.col, minlength=len(core)) + 3
    tile = colour((abs(inverse) + reach.T @ reach).tocsr(), work)
    tiles, tie = tile.max(initial=0) + 1, inverse.row != inverse.col
    ends = (core[inverse.col[tie]], inverse.row[tie]), (reach.row, reach.col)
    slots, ties, edges = Layout(tile, tiles), *(Layout(tile[own[1]], tiles, own) for own in ends)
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


def _without_leaves(term: RandomTerm, leaves: Leaves | None) -> tuple[np.ndarray, sparse.coo_array, sparse.csr_array]:
    """The other levels, their A⁻¹, and which of them stand in for each level: a leaf's parents do."""
    structure = term.structure
    if leaves is None or not isinstance(structure, Inheritance):
        return np.arange(structure.size), structure.precision().tocoo(), sparse.eye_array(structure.size, format="csr")
    is_leaf = np.zeros(structure.size)
    is_leaf[term.levels[leaves.link][leaves.inheritance.deviation > 0]] = 1
    core = np.flatnonzero(is_leaf == 0)
    equations = structure.whitening()[core][:, core]
    stand_ins = sparse.diags_array(1 - is_leaf) + sparse.diags_array(is_leaf) @ structure.transmission()
    return core, (equations.T @ equations).tocoo(), stand_ins.tocsr()[:, core]


def _kinds(by_link: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct proportions between the links' shares, and each edge's kind and largest share."""
    share, kind = np.max(by_link, axis=0), np.zeros(len(by_link[0]), int)
    for own in by_link:
        codes, distinct = pd.factorize(own / share)
        kind = pd.factorize(kind * len(distinct) + codes)[0]
    first = np.unique(kind, return_index=True)[1]
    kinds = (np.array(by_link)[:, first] / share[first]).T
    return kinds if len(kinds) else np.ones((1, len(by_link))), kind, share
