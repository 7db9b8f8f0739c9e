"""The inheritance of a pedigree whose oldest levels, its metafounders, are related to each other."""

from __future__ import annotations

from typing import Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import sparse

from jaxgen.linalg.arrays import Data, add_at, take, triangular_inverse
from jaxgen.relationships.pedigree.inheritance import Inheritance


class InheritanceFromMetafounders(Inheritance):
    """The `metafounders` have no `parents`. Each descends from all the earlier ones, by its row of `regressions`.

    Its `deviation` is the SD that they leave. So any positive definite Γ is a small pedigree, and W stays triangular.
    """

    metafounders: Int[Data, " metafounder"]
    regressions: Float[Data, "metafounder earlier"]

    @classmethod
    def of(cls, pedigree: Inheritance, metafounders: np.ndarray, gamma: np.ndarray) -> Self:
        """The pedigree in which these founders have the relationships `gamma`."""
        root = np.linalg.cholesky(gamma)
        regressions = -np.tril(root.diagonal()[:, None] * triangular_inverse(root), -1)
        deviation = pedigree.deviation.copy()
        deviation[metafounders] = root.diagonal()
        return cls(pedigree.parents, pedigree.shares, deviation, metafounders.astype(np.int32), regressions)

    def expected(self, effects: Float[Array, "component any"]) -> Float[Array, "component level"]:
        from_earlier = jnp.matmul(take(effects, self.metafounders), self.regressions.T, precision="highest")
        return add_at(super().expected(effects), self.metafounders, from_earlier)

    def _less_passed_up(self, weighted: Float[Array, "component level"]) -> Float[Array, "component level"]:
        to_earlier = jnp.matmul(take(weighted, self.metafounders), self.regressions, precision="highest")
        return add_at(super()._less_passed_up(weighted), self.metafounders, -to_earlier)

    def with_ancestors(self, levels: np.ndarray) -> np.ndarray:
        """These levels, their ancestors and all metafounders, in rising order."""
        return super().with_ancestors(np.append(levels, self.metafounders))

    def among(self, levels: np.ndarray) -> InheritanceFromMetafounders:
        """The pedigree of these levels, which include all their parents and all metafounders."""
        pedigree = super().among(levels)
        new_level = np.full(self.size, -1, np.int32)
        new_level[levels] = np.arange(len(levels))
        metafounders = new_level[self.metafounders]
        return type(self)(pedigree.parents, pedigree.shares, pedigree.deviation, metafounders, self.regressions)

    def _on_all_levels(self, among_metafounders: np.ndarray) -> sparse.csr_array:
        later, earlier = np.nonzero(among_metafounders)
        places = self.metafounders[later], self.metafounders[earlier]
        return sparse.csr_array((among_metafounders[later, earlier], places), (self.size, self.size))

    @property
    def _whitened_regressions(self) -> np.ndarray:
        return self.regressions / self.deviation[self.metafounders, None]

    def parent_shares(self) -> sparse.csr_array:
        return super().parent_shares() + self._on_all_levels(self.regressions)

    def whitening(self) -> sparse.csr_array:
        return super().whitening() - self._on_all_levels(self._whitened_regressions)

    def diagonal(self) -> np.ndarray:
        diagonal = super().diagonal()
        diagonal[self.metafounders] += (self._whitened_regressions**2).sum(axis=0)
        return diagonal

    def times_on_host(self, profiles: Float[np.ndarray, "profile level"]) -> Float[np.ndarray, "profile level"]:
        if_unrelated = np.diag(1 / self.deviation[self.metafounders])
        whitening = if_unrelated - self._whitened_regressions
        correction = whitening.T @ whitening - if_unrelated**2
        products = super().times_on_host(profiles)
        products[:, self.metafounders] += profiles[:, self.metafounders] @ correction
        return products

    def passed_down(
        self, mendelian: Float[np.ndarray, "component level"], waves: list[np.ndarray] | None = None
    ) -> Float[np.ndarray, "component level"]:
        effects = mendelian.copy()
        for metafounder, regressions in zip(self.metafounders, self.regressions, strict=True):
            effects[:, metafounder] += effects[:, self.metafounders] @ regressions
        return super().passed_down(effects, waves)

    def waves(self) -> list[np.ndarray]:
        """Each metafounder is a set of its own, before all animals."""
        of_animals = (wave[np.isin(wave, self.metafounders, invert=True)] for wave in super().waves())
        return [*self.metafounders[:, None], *(wave for wave in of_animals if len(wave))]
