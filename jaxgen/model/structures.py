"""How the levels of a random term are related: effects are N(0, A ⊗ G), and a structure is the A."""

from __future__ import annotations

import abc

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import sparse

from jaxgen.model import blocks
from jaxgen.model.arrays import Data, Sparse, add_at, take


class Structure(eqx.Module):
    """`precision`, `diagonal` and `pulls` serve planning, on the host."""

    @property
    @abc.abstractmethod
    def size(self) -> int: ...

    @abc.abstractmethod
    def precision_times(self, effects: Float[Array, "component level"]) -> Float[Array, "component level"]:
        """A⁻¹ u."""

    @abc.abstractmethod
    def scatter(self, effects: Float[Array, "component level"]) -> Float[Array, "component component"]:
        """u A⁻¹ u′."""

    @abc.abstractmethod
    def precision(self) -> sparse.csr_array: ...

    def diagonal(self) -> np.ndarray:
        """Of A⁻¹."""
        return self.precision().diagonal()

    def pulls(self, profiles: Float[np.ndarray, "profile level"]) -> Float[np.ndarray, "profile level"]:
        """A⁻¹ times each profile."""
        return profiles @ self.precision()


class Independent(Structure):
    """A = I."""

    levels: int = eqx.field(static=True)

    @property
    def size(self) -> int:
        return self.levels

    def precision_times(self, effects: Float[Array, "component level"]) -> Float[Array, "component level"]:
        return effects

    def scatter(self, effects: Float[Array, "component level"]) -> Float[Array, "component component"]:
        return blocks.inner(effects, effects)

    def precision(self) -> sparse.csr_array:
        return sparse.eye_array(self.size, format="csr")


class Related(Structure):
    """A⁻¹ is given."""

    inverse: Sparse

    @property
    def size(self) -> int:
        return self.inverse.height

    def precision_times(self, effects: Float[Array, "component level"]) -> Float[Array, "component level"]:
        return self.inverse @ effects

    def scatter(self, effects: Float[Array, "component level"]) -> Float[Array, "component component"]:
        products = blocks.inner(effects, self.inverse @ effects)
        return (products + products.T) / 2

    def precision(self) -> sparse.csr_array:
        return sparse.csr_array((self.inverse.values, (self.inverse.rows, self.inverse.columns)), (self.size,) * 2)


class Inheritance(Structure):
    """Each level is its share of two others, plus a Mendelian deviation. Unknown parents are −1, with share 0."""

    parents: Int[Data, "2 level"]
    shares: Float[Data, "2 level"]
    deviation: Float[Data, " level"]

    @property
    def size(self) -> int:
        return len(self.deviation)

    def expected(self, effects: Float[Array, "component any"]) -> Float[Array, "component level"]:
        sire, dam = (share * take(effects, parent) for share, parent in zip(self.shares, self.parents, strict=True))
        return jax.lax.optimization_barrier(sire + dam)  # gathers keep whatever is fused with them from vectorising

    def whiten(self, effects: Float[Array, "component level"]) -> Float[Array, "component level"]:
        """The standardised Mendelian deviations W u, where W′W = A⁻¹."""
        return (effects - self.expected(effects)) / self.deviation

    def precision_times(self, effects: Float[Array, "component level"]) -> Float[Array, "component level"]:
        total = own = self.whiten(effects) / self.deviation
        for share, parent in zip(self.shares, self.parents, strict=True):
            total = add_at(total, parent, -share * own)
        return total

    def scatter(self, effects: Float[Array, "component level"]) -> Float[Array, "component component"]:
        white = self.whiten(effects)
        return blocks.inner(white, white)

    def among(self, levels: np.ndarray) -> Inheritance:
        """The pedigree of these levels, which include all their parents."""
        place = np.full(self.size + 1, -1, np.int32)
        place[levels] = np.arange(len(levels))
        return Inheritance(place[self.parents.take(levels, 1)], self.shares.take(levels, 1), self.deviation[levels])

    def transmission(self) -> sparse.csr_array:
        """`expected` as a matrix."""
        return weighted_sums(self.parents, self.shares, self.size)

    def whitening(self) -> sparse.csr_array:
        """`whiten` as a matrix."""
        levels = np.vstack([self.parents, np.arange(self.size, dtype=np.int32)])
        weights = np.vstack([-self.shares, np.ones(self.size)])
        weights /= self.deviation
        return weighted_sums(levels, weights, self.size)

    def precision(self) -> sparse.csr_array:
        whitening = self.whitening()
        return whitening.T.tocsr() @ whitening

    def diagonal(self) -> np.ndarray:
        """Without forming the matrix. A parent in both places has one share, the sum of the two."""
        sire, dam = self.parents
        weights = self.deviation**-2.0
        squares = self.shares**2
        selfed = np.flatnonzero((sire == dam) & (sire >= 0))
        squares[0, selfed] = self.shares[:, selfed].sum(axis=0) ** 2
        squares[1, selfed] = 0
        return weights + self._to_parents(squares * weights)

    def pulls(self, profiles: Float[np.ndarray, "profile level"]) -> Float[np.ndarray, "profile level"]:
        """Without forming the matrix."""
        pulls = np.empty(profiles.shape)
        for at, profile in enumerate(profiles):
            mendelian = profile - (self.shares * profile[self.parents]).sum(axis=0)
            weighted = mendelian / self.deviation**2
            pulls[at] = weighted - self._to_parents(self.shares * weighted)
        return pulls

    def _to_parents(self, amounts: Float[np.ndarray, "2 level"]) -> Float[np.ndarray, " level"]:
        """What each level receives, if all give these amounts to their sires and dams."""
        return np.bincount(self.parents.ravel() + 1, amounts.ravel(), self.size + 1)[1:]

    def passed_down(self, mendelian: Float[np.ndarray, "component level"]) -> Float[np.ndarray, "component level"]:
        """The effects that have these Mendelian deviations, on the host."""
        effects = mendelian.copy()
        for levels, parents in reversed(self._youngest_first()):
            shares = self.shares.take(levels, 1)
            for component in effects:
                component[levels] += np.einsum("pl,pl->l", shares, component[parents])
        return effects

    def _youngest_first(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Sets of levels with their parents: those without offspring, those with none among the rest, and so on."""
        waves = []
        rest = np.arange(self.size, dtype=np.int32)
        parents = self.parents
        while len(rest):
            is_parent = np.zeros(self.size + 1, bool)
            is_parent[parents] = True
            stays = is_parent[rest]
            waves.append((rest.compress(~stays), parents.compress(~stays, 1)))
            rest = rest.compress(stays)
            parents = parents.compress(stays, 1)
        return waves


def weighted_sums(
    levels: Int[np.ndarray, "entry row"], weights: Float[np.ndarray, "entry row"], size: int
) -> sparse.csr_array:
    """The matrix with these weights of a few levels in each row. Level −1 is none, and has weight 0."""
    entries, rows = levels.shape
    index = sparse.get_index_dtype(maxval=max(levels.size, size))
    columns = np.maximum(levels.T, 0, dtype=index, order="C").ravel()
    starts = np.arange(0, levels.size + 1, entries, dtype=index)
    matrix = sparse.csr_array((weights.T.flatten(), columns, starts), (rows, size))
    matrix.eliminate_zeros()
    return matrix
