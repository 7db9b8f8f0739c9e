"""Tiles: sets of related levels that share no equation, and so are drawn together."""

from __future__ import annotations

from functools import reduce
from typing import NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float
from scipy import sparse

from jaxgen.cores import side_by_side
from jaxgen.data.ordering import first_places
from jaxgen.model import blocks
from jaxgen.model.structures import Inheritance, Structure, weighted_sums
from jaxgen.model.terms import RandomTerm
from jaxgen.sampler.colouring import colour


class Leaves(eqx.Module):
    """The inheritance, by cell, of animals that have no offspring and no other cell. Other cells have deviation 0."""

    inheritance: Inheritance
    link: int = eqx.field(static=True)


class Edges(NamedTuple):
    """An edge joins a cell to a level that it reaches. They are listed cell by cell.

    Its kind says through which links, in what proportions, and its share how strongly. Evidence is summed by kind and
    level, so that the matrix products are made for each level and not for each edge.
    """

    cell: np.ndarray
    level: np.ndarray
    kind: np.ndarray
    share: np.ndarray


class Ties(NamedTuple):
    """The entries of A⁻¹ off its diagonal."""

    level: np.ndarray
    relative: np.ndarray
    weight: np.ndarray


class Tiling(NamedTuple):
    """The `core` is every level but the leaves, and all else here counts levels by their places in it."""

    core: np.ndarray
    tile: np.ndarray
    diagonal: np.ndarray
    ties: Ties
    edges: Edges
    kinds: Float[np.ndarray, "kind link"]

    @classmethod
    def plan(cls, term: RandomTerm, leaves: Leaves | None) -> Self:
        core, structure = _without_leaves(term, leaves)
        inverse, reached = side_by_side(structure.precision, lambda: _reached(term, leaves, core))
        reach = sum(reached[1:], reached[0])
        edges = reach.tocoo()

        work = np.diff(inverse.indptr) + 3 * np.bincount(edges.col, minlength=len(core)) + 3
        tile = colour(inverse.astype(bool) + _sharing_cells(reach), work)
        kinds, kind, share = _kinds([link[edges.row, edges.col] if edges.nnz else np.zeros(0) for link in reached])
        entries = inverse.tocoo()
        is_tie = entries.row != entries.col
        ties = Ties(entries.col[is_tie], entries.row[is_tie], entries.data[is_tie])
        return cls(core, tile, inverse.diagonal(), ties, Edges(edges.row, edges.col, kind, share), kinds)

    @property
    def tiles(self) -> int:
        return self.tile.max(initial=0) + 1


def by_kind(kinds: Float[Array, "kind link"], by_link: list[Array]) -> list[Array]:
    """The loadings of each kind of edge."""
    return list(blocks.times(kinds[..., None, None], jnp.stack(by_link)))


def _without_leaves(term: RandomTerm, leaves: Leaves | None) -> tuple[np.ndarray, Structure]:
    """The other levels, and how they are related."""
    structure = term.structure
    if leaves is None or not isinstance(structure, Inheritance):
        return np.arange(structure.size), structure
    is_core = np.ones(structure.size, bool)
    is_core[term.levels[leaves.link][leaves.inheritance.deviation > 0]] = False
    core = np.flatnonzero(is_core)
    return core, structure.among(core)


def _reached(term: RandomTerm, leaves: Leaves | None, core: np.ndarray) -> list[sparse.csr_array]:
    """For each link, the share that each cell has of each level of the core. A leaf's parents stand in for it."""
    place = np.full(term.structure.size + 1, -1)
    place[core] = np.arange(len(core))
    reached = []
    for link, level in enumerate(term.levels):
        levels = place[level][None]
        shares = 1.0 * (levels >= 0)
        if leaves is not None and link == leaves.link:
            levels = np.vstack([levels, place[leaves.inheritance.parents]])
            shares = np.vstack([shares, leaves.inheritance.shares])
        reached.append(weighted_sums(levels, shares, len(core)))
        reached[-1].sum_duplicates()  # a selfed leaf's parent has one edge
    return reached


def _sharing_cells(reach: sparse.csr_array) -> sparse.csr_array:
    """Which levels reach a cell together."""
    reaches = reach.astype(bool)
    return reaches.T.tocsr() @ reaches


def _kinds(by_link: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct proportions between the links' shares, and each edge's kind and largest share."""
    share = reduce(np.maximum, by_link)
    kind = np.zeros(len(share), int)
    for shares in by_link:
        codes, distinct = pd.factorize(shares / share)
        kind = pd.factorize(kind * len(distinct) + codes)[0]
    first = first_places(kind)
    kinds = np.transpose([shares[first] / share[first] for shares in by_link])
    return kinds if len(kinds) else np.ones((1, len(by_link))), kind, share
