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
    """`precision` and `diagonal` serve planning, on the host."""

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

    def transmission(self) -> sparse.csr_array:
        """`expected` as a matrix."""
        slot, level = np.nonzero(self.parents >= 0)
        return sparse.csr_array((self.shares[slot, level], (level, self.parents[slot, level])), (self.size, self.size))

    def whitening(self) -> sparse.csr_array:
        """`whiten` as a matrix."""
        return (sparse.diags_array(1 / self.deviation) @ (sparse.eye_array(self.size) - self.transmission())).tocsr()

    def precision(self) -> sparse.csr_array:
        whitening = self.whitening()
        return (whitening.T @ whitening).tocsr()

    def diagonal(self) -> np.ndarray:
        """Without forming the matrix. A parent in both places has one share, the sum of the two."""
        (sire, dam), weights = self.parents, self.deviation**-2.0
        shares = np.where(sire == dam, [self.shares.sum(axis=0), 0 * weights], self.shares)
        return weights + np.bincount(self.parents.ravel() + 1, (shares**2 * weights).ravel(), self.size + 1)[1:]

    def passed_down(self, own: Float[np.ndarray, "component level"]) -> Float[np.ndarray, "component level"]:
        """The effects that have these Mendelian deviations, on the host."""
        transmission, effects, passing = self.transmission(), own.T.copy(), own.T
        while (passing := transmission @ passing).any():  # a generation at a time
            effects += passing
        return effects.T
