"""Tiles: sets of related levels that share no entry of A⁻¹ and no record.

The levels of a tile are independent given all the others, so a Gibbs sampler can draw them together.
"""

from __future__ import annotations

from functools import reduce
from itertools import count
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float
from scipy import sparse

from jaxgen.linalg import blocks
from jaxgen.linalg.arrays import weighted_sums
from jaxgen.linalg.colouring import colour
from jaxgen.linalg.ordering import first_places
from jaxgen.model.terms import RandomTerm

# The work of drawing a level, in units of one entry of A⁻¹.
_WORK_OF_LEVEL = 3
_WORK_OF_EDGE = 3


class Edges(NamedTuple):
    """The entries of the incidence matrix, listed cell by cell. An edge joins a cell to a level that it reaches.

    Its `kind` says through which links and in what proportions, and its `share` how strongly. Working weights and
    scores are summed by kind and level, so that matrix products are made for each level and not for each edge.
    """

    cell: np.ndarray
    level: np.ndarray
    kind: np.ndarray
    share: np.ndarray


class Ties(NamedTuple):
    """The entries of A⁻¹ off its diagonal. Each ties a level to a relative."""

    level: np.ndarray
    relative: np.ndarray
    weight: np.ndarray


class Tiling(NamedTuple):
    """The `tile` of each level, with its part of A⁻¹ and of the incidence matrix.

    `core` lists the term's levels that are drawn, and all other fields number levels by their places in that list.
    `kinds` holds the proportions between the links for each kind of edge.
    """

    core: np.ndarray
    tile: np.ndarray
    diagonal: np.ndarray
    ties: Ties
    edges: Edges
    kinds: Float[np.ndarray, "kind link"]

    @classmethod
    def of_all_levels(cls, term: RandomTerm) -> Self:
        size = term.precision.size
        inverse = term.precision.as_sparse()
        assert inverse is not None, "only a sparse inverse can be drawn by tiles"
        incidences = [weighted_sums([level], [level >= 0], size) for level in term.levels]
        return cls.plan(np.arange(size), inverse, incidences)

    @classmethod
    def plan(cls, core: np.ndarray, inverse: sparse.csr_array, incidences: list[sparse.csr_array]) -> Self:
        """`inverse` is A⁻¹ among the core. For each link, `incidences` holds each cell's share of each core level."""
        edges = sum(incidences[1:], incidences[0]).tocoo(copy=False)
        entries = inverse.tocoo(copy=False)

        work = np.diff(inverse.indptr) + _WORK_OF_EDGE * np.bincount(edges.col, minlength=len(core)) + _WORK_OF_LEVEL
        tile = colour(_conflicts(entries, edges), work)
        kinds, kind, share = _kinds(incidences, edges)
        is_tie = entries.row != entries.col
        ties = Ties(entries.col[is_tie], entries.row[is_tie], entries.data[is_tie])
        return cls(core, tile, inverse.diagonal(), ties, Edges(edges.row, edges.col, kind, share), kinds)

    @property
    def tile_count(self) -> int:
        """The number of tiles."""
        return int(self.tile.max(initial=0)) + 1


def loadings_by_kind(kinds: Float[Array, "kind link"], loadings_by_link: list[Array]) -> list[Array]:
    """For each kind of edge, the matrix that takes a level's z to the features of a cell with a whole share of it."""
    return list(blocks.times(kinds[..., None, None], jnp.stack(loadings_by_link)))


def edges_sharing_a_cell(cell: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first and the second of every two edges of one cell. `cell` is that of each edge, in rising order."""
    firsts = []
    seconds = []
    for gap in count(1):
        first = np.flatnonzero(cell[:-gap] == cell[gap:])
        firsts.append(first)
        seconds.append(first + gap)
        if not len(first):
            break
    return np.concatenate(firsts), np.concatenate(seconds)


def _conflicts(inverse: sparse.coo_array, edges: sparse.coo_array) -> sparse.csr_array:
    """A matrix with an entry for every two levels that share an entry of A⁻¹ or a cell."""
    first_level, second_level = (edges.col[edge] for edge in edges_sharing_a_cell(edges.row))
    rows = np.concatenate([inverse.row, first_level, second_level])
    columns = np.concatenate([inverse.col, second_level, first_level])
    return sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), inverse.shape)


def _kinds(incidences: list[sparse.csr_array], edges: sparse.coo_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct proportions between the links' shares, each edge's kind among these, and its largest share."""
    if len(incidences) == 1 or not edges.nnz:
        return np.ones((1, len(incidences))), np.zeros(edges.nnz, np.int32), edges.data
    shares_by_link = [incidence[edges.row, edges.col] for incidence in incidences]
    largest_share = reduce(np.maximum, shares_by_link)
    kind = np.zeros(len(largest_share), int)
    for shares in shares_by_link:
        codes, proportions = pd.factorize(shares / largest_share)
        kind, _ = pd.factorize(kind * len(proportions) + codes)
    example = first_places(kind)
    kinds = np.transpose([shares[example] / largest_share[example] for shares in shares_by_link])
    return kinds, kind, largest_share
