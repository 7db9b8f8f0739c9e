"""Levels that are unrelated: A = I."""

from __future__ import annotations

import equinox as eqx
from jaxtyping import Array, Float
from scipy import sparse

from jaxgen.linalg import blocks
from jaxgen.model.precision import Precision


class IdentityPrecision(Precision):
    """A = I."""

    levels: int = eqx.field(static=True)

    @property
    def size(self) -> int:
        return self.levels

    def times(self, effects: Float[Array, "component level"]) -> Float[Array, "component level"]:
        return effects

    def quadratic_form(self, effects: Float[Array, "component level"]) -> Float[Array, "component component"]:
        return blocks.inner(effects, effects)

    def as_sparse(self) -> sparse.csr_array:
        return sparse.eye_array(self.size, format="csr")
