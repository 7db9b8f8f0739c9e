"""How the levels of a random term are related: effects are N(0, A ⊗ G), and a structure is the A."""

from __future__ import annotations

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import sparse

from jaxgen.model.arrays import Data, add_at, take


class Independent(eqx.Module):
    """A = I."""

    size: int = eqx.field(static=True)

    def whiten(self, effects: Float[Array, "component level"]) -> Float[Array, "component level"]:
        return effects

    def precision_times(self, effects: Float[Array, "component level"]) -> Float[Array, "component level"]:
        return effects

    def whitening(self) -> sparse.csr_array:
        return sparse.eye_array(self.size, format="csr")


class Inheritance(eqx.Module):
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
        """A⁻¹ u."""
        total = own = self.whiten(effects) / self.deviation
        for share, parent in zip(self.shares, self.parents, strict=True):
            total = add_at(total, parent, -share * own)
        return total

    def transmission(self) -> sparse.csr_array:
        """`expected` as a matrix, for preparing moves on the host."""
        slot, level = np.nonzero(self.parents >= 0)
        return sparse.csr_array((self.shares[slot, level], (level, self.parents[slot, level])), (self.size, self.size))

    def whitening(self) -> sparse.csr_array:
        """`whiten` as a matrix."""
        return (sparse.diags_array(1 / self.deviation) @ (sparse.eye_array(self.size) - self.transmission())).tocsr()


Structure = Independent | Inheritance
