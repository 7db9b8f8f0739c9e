"""Tiles: sets of related levels that share no equation, and so are drawn together."""

from __future__ import annotations

from functools import reduce
from itertools import count
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Int
from scipy import sparse

from jaxgen.cores import side_by_side
from jaxgen.data.ordering import first_places
from jaxgen.model import blocks
from jaxgen.model.arrays import Data, add_at, sum_by, take
from jaxgen.model.evidence import Evidence
from jaxgen.model.layout import Layout
from jaxgen.model.structures import Inheritance, Structure, weighted_sums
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
    core, structure = _without_leaves(term, leaves)
    inverse, reached = side_by_side(structure.precision, lambda: _reached(term, leaves, core))
    edges = sum(reached[1:], reached[0]).tocoo(copy=False)
    entries = inverse.tocoo(copy=False)

    work = np.diff(inverse.indptr) + 3 * np.bincount(edges.col, minlength=len(core)) + 3
    tile = colour(_conflicts(entries, edges), work)
    tiles = int(tile.max(initial=0)) + 1
    slots = Layout(tile, tiles)
    kinds, kind, share = _kinds(reached, edges)

    def tie_fields() -> dict[str, np.ndarray]:
        is_tie = entries.row != entries.col
        relative = core[entries.row[is_tie]]
        level = entries.col[is_tie]
        layout = Layout(tile[level], tiles, (relative, level))
        return {
            "relative_slot": layout.pad(slots.slot[level], -1),
            "relative": layout.pad(relative, -1),
            "relative_weight": layout.pad(entries.data[is_tie], 0),
        }

    def edge_fields() -> dict[str, np.ndarray]:
        layout = Layout(tile[edges.col], tiles, (edges.row, edges.col))
        return {
            "kind_and_slot": layout.pad(kind * np.int32(slots.shape[1]) + slots.slot[edges.col], -1),
            "cell": layout.pad(edges.row, -1),
            "share": layout.pad(share, 0),
        }

    of_ties, of_edges = side_by_side(tie_fields, edge_fields)
    return kinds, Tile(level=slots.pad(core, -1), diagonal=slots.pad(inverse.diagonal(), 1), **of_ties, **of_edges)


def _without_leaves(term: RandomTerm, leaves: Leaves | None) -> tuple[np.ndarray, Structure]:
    """The other levels, and how they are related."""
    structure = term.structure
    if leaves is None or not isinstance(structure, Inheritance):
        return np.arange(structure.size), structure
    is_core = np.ones(structure.size, bool)
    is_core[term.levels[leaves.link][leaves.inheritance.deviation > 0]] = False
    core = np.flatnonzero(is_core).astype(np.int32)
    return core, structure.among(core)


def _reached(term: RandomTerm, leaves: Leaves | None, core: np.ndarray) -> list[sparse.csr_array]:
    """For each link, the share that each cell has of each level of the core. A leaf's parents stand in for it."""
    place = np.full(term.structure.size + 1, -1, np.int32)
    place[core] = np.arange(len(core))
    reached = []
    for link, level in enumerate(term.levels):
        levels = [place[level]]
        shares = [levels[0] >= 0]
        if leaves is not None and link == leaves.link:
            levels += list(place[leaves.inheritance.parents])
            shares += list(leaves.inheritance.shares)
        reached.append(weighted_sums(levels, shares, len(core)))
        reached[-1].sum_duplicates()  # a selfed leaf's parent has one edge
    return reached


def _conflicts(inverse: sparse.coo_array, edges: sparse.coo_array) -> sparse.csr_array:
    """Which levels share an entry of A⁻¹ or a cell. A cell's edges follow each other."""
    ones, others = [inverse.row], [inverse.col]
    for gap in count(1):
        earlier = np.flatnonzero(edges.row[:-gap] == edges.row[gap:])
        if not len(earlier):
            break
        one = edges.col[earlier]
        other = edges.col[earlier + gap]
        ones += [one, other]
        others += [other, one]
    pairs = np.concatenate(ones), np.concatenate(others)
    return sparse.csr_array((np.ones(len(pairs[0]), bool), pairs), inverse.shape)


def _kinds(reached: list[sparse.csr_array], edges: sparse.coo_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct proportions between the links' shares, and each edge's kind and largest share."""
    if len(reached) == 1 or not edges.nnz:
        return np.ones((1, len(reached))), np.zeros(edges.nnz, np.int32), edges.data
    by_link = [link[edges.row, edges.col] for link in reached]
    share = reduce(np.maximum, by_link)
    kind = np.zeros(len(share), int)
    for shares in by_link:
        codes, distinct = pd.factorize(shares / share)
        kind = pd.factorize(kind * len(distinct) + codes)[0]
    first = first_places(kind)
    kinds = np.transpose([shares[first] / share[first] for shares in by_link])
    return kinds, kind, share
