"""How the levels of a random term are related: effects are N(0, A ⊗ G), and a structure is the A."""

from __future__ import annotations

import abc

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float
from scipy import sparse


class Precision(eqx.Module):
    """`precision`, `diagonal` and `pulls` serve planning, on the host."""

    @property
    @abc.abstractmethod
    def size(self) -> int: ...

    @abc.abstractmethod
    def times(self, effects: Float[Array, "component level"]) -> Float[Array, "component level"]:
        """A⁻¹ u."""

    @abc.abstractmethod
    def quadratic_form(self, effects: Float[Array, "component level"]) -> Float[Array, "component component"]:
        """u A⁻¹ u′."""

    @abc.abstractmethod
    def as_sparse(self) -> sparse.csr_array: ...

    def diagonal(self) -> np.ndarray:
        """Of A⁻¹."""
        return self.as_sparse().diagonal()

    def pulls(self, profiles: Float[np.ndarray, "profile level"]) -> Float[np.ndarray, "profile level"]:
        """A⁻¹ times each profile."""
        return profiles @ self.as_sparse()
