"""Levels that a user's own matrix relates."""

from __future__ import annotations

from jaxtyping import Array, Float
from scipy import sparse

from jaxgen.linalg import blocks
from jaxgen.linalg.arrays import Sparse
from jaxgen.model.precision import Precision


class SparsePrecision(Precision):
    """A⁻¹ is given."""

    inverse: Sparse

    @property
    def size(self) -> int:
        return self.inverse.height

    def times(self, effects: Float[Array, "component level"]) -> Float[Array, "component level"]:
        return self.inverse @ effects

    def quadratic_form(self, effects: Float[Array, "component level"]) -> Float[Array, "component component"]:
        products = blocks.inner(effects, self.inverse @ effects)
        return (products + products.T) / 2

    def as_sparse(self) -> sparse.csr_array:
        return sparse.csr_array((self.inverse.values, (self.inverse.rows, self.inverse.columns)), (self.size,) * 2)
