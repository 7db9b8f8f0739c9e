"""A simulated population, and genes dropped through it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxgen.io.pedigree.inbreeding import inbreeding
from jaxgen.io.pedigree.pedigree import UNKNOWN, Pedigree, generations
from jaxgen.io.tables.table import Table, TableOrigin


@dataclass(frozen=True)
class Herdbook:
    """Animals in order of birth. Year 0 holds the founders."""

    pedigree: Pedigree
    male: np.ndarray
    herd: np.ndarray
    year: np.ndarray

    def ids(self, animals: np.ndarray) -> np.ndarray:
        return np.append(self.pedigree.ids, "")[animals]

    def table(self) -> pd.DataFrame:
        sire, dam = self.ids(self.pedigree.parents)
        return pd.DataFrame({"id": self.pedigree.ids, "sire": sire, "dam": dam})

    def breeding_values(
        self, rng: np.random.Generator, covariance: ArrayLike, outbred: np.ndarray | None = None
    ) -> np.ndarray:
        """One draw from N(0, A ⊗ covariance), as (component, animal). `outbred` is A's diagonal without inbreeding."""
        pedigree = self.pedigree
        mendelian = (
            pedigree.mendelian if outbred is None else pedigree.given_parents(outbred, pedigree.variances(outbred))
        )
        return self.inherited(correlated(rng, covariance, len(self.year)) * np.sqrt(mendelian))

    def inherited(self, own: np.ndarray) -> np.ndarray:
        """Each animal's own values, plus the mean of its parents' totals."""
        values = own.astype(float)
        for year in range(1, self.year.max() + 1):
            born = self.year == year
            values[:, born] += values[:, self.pedigree.parents[:, born]].mean(axis=1)
        return values


def correlated(rng: np.random.Generator, covariance: ArrayLike, count: int) -> np.ndarray:
    root = np.linalg.cholesky(np.atleast_2d(np.asarray(covariance, float)))
    return root @ rng.standard_normal((len(root), count))


def breed(rng: np.random.Generator, births: int, years: int, herds: int, sires: int) -> Herdbook:
    """`births` a year. Each year's `sires` serve all herds, unequally; dams breed in their own for up to four years."""
    year = np.repeat(np.arange(years + 1), births)
    male, herd = np.arange(len(year)) % 2 == 0, rng.integers(herds, size=len(year))
    parents = np.full((2, len(year)), UNKNOWN)
    for now in range(1, years + 1):
        born, fertile = year == now, (year < now) & (year >= now - 4)
        bulls = rng.choice(np.flatnonzero(fertile & male), sires, replace=False)
        parents[0, born] = rng.choice(bulls, births, p=rng.dirichlet(np.full(sires, 3)))
        parents[1, born] = rng.choice(np.flatnonzero(fertile & ~male), births)
        herd[born] = herd[parents[1, born]]
    ids, generation = np.array([f"A{number + 1}" for number in range(len(year))], object), generations(parents)
    f = inbreeding(parents, (0.5, 0.5), generation)
    table = Table(TableOrigin("herdbook", "row", 1 + np.arange(len(ids))), {})
    pedigree = Pedigree("herdbook", ids, len(ids), "dam", parents, generation, f, table)
    return Herdbook(pedigree, male, herd, year)
