"""Tiles: sets of related levels that share no equation, and so are drawn together."""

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
    """The `core` lists the levels that are drawn, and all else here counts levels by their places in it."""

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
    def plan(cls, core: np.ndarray, inverse: sparse.csr_array, reached: list[sparse.csr_array]) -> Self:
        """`inverse` is A⁻¹ among the core. For each link, `reached` holds each cell's share of each of its levels."""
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
