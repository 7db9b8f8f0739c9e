"""A⁻¹ of a pedigree, through each animal's Mendelian deviation from its parents (Henderson 1976)."""

from __future__ import annotations

from collections.abc import Callable
from itertools import product

import numpy as np
from jaxtyping import Array, Float, Int
from scipy import sparse

from jaxgen.linalg import blocks
from jaxgen.linalg.arrays import Data, add_at, take, weighted_sums
from jaxgen.model.precision import Precision
from jaxgen.runtime.cores import spans
from jaxgen.runtime.hardware import unfused

_LEVELS_AT_ONCE = 2**16  # in passes on the host, so that they need no fresh memory


class Inheritance(Precision):
    """Each level is its share of two others, plus a Mendelian deviation. Unknown parents are −1, with share 0."""

    parents: Int[Data, "2 level"]
    shares: Float[Data, "2 level"]
    deviation: Float[Data, " level"]

    @property
    def size(self) -> int:
        return len(self.deviation)

    def expected(self, effects: Float[Array, "component any"]) -> Float[Array, "component level"]:
        sire, dam = (share * take(effects, parent) for share, parent in zip(self.shares, self.parents, strict=True))
        return unfused(sire + dam)  # gathers keep whatever is fused with them from vectorising

    def whiten(self, effects: Float[Array, "component level"]) -> Float[Array, "component level"]:
        """The standardised Mendelian deviations W u, where W′W = A⁻¹."""
        return (effects - self.expected(effects)) / self.deviation

    def times(self, effects: Float[Array, "component level"]) -> Float[Array, "component level"]:
        total = own = self.whiten(effects) / self.deviation
        for share, parent in zip(self.shares, self.parents, strict=True):
            total = add_at(total, parent, -share * own)
        return total

    def quadratic_form(self, effects: Float[Array, "component level"]) -> Float[Array, "component component"]:
        white = self.whiten(effects)
        return blocks.inner(white, white)

    def with_ancestors(self, levels: np.ndarray) -> np.ndarray:
        is_needed = np.zeros(self.size + 1, bool)
        is_needed[-1] = True  # the spare slot takes unknown parents
        newcomers = np.unique(levels)
        while len(newcomers):
            is_needed[newcomers] = True
            parents = self.parents[:, newcomers].ravel()
            newcomers = np.unique(parents[~is_needed[parents]])
        return np.flatnonzero(is_needed[:-1])

    def products(self) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        """The function that gives left A right′, with A = T D T′. T′ hands each animal's sum up to its parents."""
        of_parents = weighted_sums(list(self.parents), list(self.shares), self.size)
        waves: list[tuple[np.ndarray, np.ndarray, sparse.csr_array]] = []
        for offspring in reversed(self.waves()):
            shares = of_parents[offspring]
            parents = np.unique(shares.indices)
            waves.append((offspring, parents, shares[:, parents].T))

        def on_mendelian_deviations(sums: np.ndarray) -> np.ndarray:
            by_animal = sums.T.copy()
            for offspring, parents, shares in waves:
                by_animal[parents] += shares @ by_animal[offspring]
            return by_animal * self.deviation[:, None]

        def products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
            of_left = on_mendelian_deviations(left)
            return of_left.T @ (of_left if right is left else on_mendelian_deviations(right))

        return products

    def among(self, levels: np.ndarray) -> Inheritance:
        """The pedigree of these levels, which include all their parents."""
        place = np.full(self.size + 1, -1, np.int32)
        place[levels] = np.arange(len(levels))
        return Inheritance(place[self.parents.take(levels, 1)], self.shares.take(levels, 1), self.deviation[levels])

    def whitening(self) -> sparse.csr_array:
        """`whiten` as a matrix."""
        scale = 1 / self.deviation
        levels = [*self.parents, np.arange(self.size, dtype=np.int32)]
        return weighted_sums(levels, [*(self.shares * -scale), scale], self.size)

    def as_sparse(self) -> sparse.csr_array:
        whitening = self.whitening()
        return whitening.T.tocsr() @ whitening

    def diagonal(self) -> np.ndarray:
        """Without forming the matrix. A parent in both places has one share, the sum of the two."""
        weights = self.deviation**-2.0
        from_offspring = np.zeros(self.size + 1)  # the spare slot takes unknown parents
        for side, some in product(range(2), spans(self.size, _LEVELS_AT_ONCE)):
            sire, dam = self.parents[:, some]
            if_selfed = self.shares[:, some].sum(axis=0) if side == 0 else 0
            share = np.where(sire == dam, if_selfed, self.shares[side, some])
            np.add.at(from_offspring, self.parents[side, some], share**2 * weights[some])
        weights += from_offspring[:-1]
        return weights

    def times_on_host(self, profiles: Float[np.ndarray, "profile level"]) -> Float[np.ndarray, "profile level"]:
        """Without forming the matrix."""
        pulls = np.zeros(profiles.shape)
        for (profile, pull), some in product(zip(profiles, pulls, strict=True), spans(self.size, _LEVELS_AT_ONCE)):
            parents = self.parents[:, some]
            shares = self.shares[:, some]
            mendelian = profile[some] - (shares * profile[parents]).sum(axis=0)
            weighted = mendelian / self.deviation[some] ** 2
            pull[some] += weighted
            np.subtract.at(pull, parents.ravel(), (shares * weighted).ravel())
        return pulls

    def passed_down(
        self, mendelian: Float[np.ndarray, "component level"], waves: list[np.ndarray] | None = None
    ) -> Float[np.ndarray, "component level"]:
        """The effects that have these Mendelian deviations, on the host. Repeated calls can share the `waves`."""
        effects = mendelian.copy()
        for levels in waves or self.waves():
            inherited = self.shares.take(levels, 1) * effects.take(self.parents.take(levels, 1), 1)
            for component, (from_sire, from_dam) in zip(effects, inherited, strict=True):
                component[levels] += from_sire + from_dam
        return effects

    def waves(self) -> list[np.ndarray]:
        """All levels, in sets whose parents are in earlier sets. They are peeled off from the youngest."""
        waves = []
        rest = np.arange(self.size)
        parents = self.parents
        while len(rest):
            is_parent = np.zeros(self.size + 1, bool)
            is_parent[parents] = True
            stays = is_parent[rest]
            youngest = rest[~stays]
            waves += [youngest[some] for some in spans(len(youngest), _LEVELS_AT_ONCE)]
            rest = rest[stays]
            parents = self.parents.take(rest, 1)
        return waves[::-1]
