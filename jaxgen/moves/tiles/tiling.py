"""Tiles: sets of related levels that share no equation, and so are drawn together."""

from __future__ import annotations

from functools import reduce
from itertools import count
from typing import NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float
from scipy import sparse

from jaxgen.linalg import blocks
from jaxgen.linalg.arrays import weighted_sums
from jaxgen.linalg.colouring import colour
from jaxgen.linalg.ordering import first_places
from jaxgen.model.precision import Precision
from jaxgen.model.terms import RandomTerm
from jaxgen.relationships.pedigree.inheritance import Inheritance
from jaxgen.runtime.cores import concurrently


class NonParents(eqx.Module):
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
    def plan(cls, term: RandomTerm, non_parents: NonParents | None) -> Self:
        core, structure = _without_non_parents(term, non_parents)
        inverse, reached = concurrently(structure.as_sparse, lambda: _reached(term, non_parents, core))
        edges = sum(reached[1:], reached[0]).tocoo(copy=False)
        entries = inverse.tocoo(copy=False)

        work = np.diff(inverse.indptr) + 3 * np.bincount(edges.col, minlength=len(core)) + 3
        tile = colour(_conflicts(entries, edges), work)
        kinds, kind, share = _kinds(reached, edges)
        is_tie = entries.row != entries.col
        ties = Ties(entries.col[is_tie], entries.row[is_tie], entries.data[is_tie])
        return cls(core, tile, inverse.diagonal(), ties, Edges(edges.row, edges.col, kind, share), kinds)

    @property
    def tiles(self) -> int:
        return int(self.tile.max(initial=0)) + 1


def by_kind(kinds: Float[Array, "kind link"], by_link: list[Array]) -> list[Array]:
    """The loadings of each kind of edge."""
    return list(blocks.times(kinds[..., None, None], jnp.stack(by_link)))


def _without_non_parents(term: RandomTerm, non_parents: NonParents | None) -> tuple[np.ndarray, Precision]:
    """The other levels, and how they are related."""
    structure = term.precision
    if non_parents is None or not isinstance(structure, Inheritance):
        return np.arange(structure.size), structure
    is_core = np.ones(structure.size, bool)
    is_core[term.levels[non_parents.link][non_parents.inheritance.deviation > 0]] = False
    core = np.flatnonzero(is_core).astype(np.int32)
    return core, structure.among(core)


def _reached(term: RandomTerm, non_parents: NonParents | None, core: np.ndarray) -> list[sparse.csr_array]:
    """For each link, the share that each cell has of each level of the core. A leaf's parents stand in for it."""
    place = np.full(term.precision.size + 1, -1, np.int32)
    place[core] = np.arange(len(core))
    reached = []
    for link, level in enumerate(term.levels):
        levels = [place[level]]
        shares = [levels[0] >= 0]
        if non_parents is not None and link == non_parents.link:
            levels += list(place[non_parents.inheritance.parents])
            shares += list(non_parents.inheritance.shares)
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
