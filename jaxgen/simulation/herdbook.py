"""A simulated population, and genes dropped through it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxgen.io.pedigree.inbreeding import inbreeding
from jaxgen.io.pedigree.pedigree import UNKNOWN, Pedigree, generations
from jaxgen.io.tables.table import Table, TableOrigin

FIRST_YEAR = 2015  # the calendar year in which the founders are born
_FERTILE_YEARS = 4
_SIRE_EVENNESS = 3  # the Dirichlet parameter of the sires' shares of a year's births


@dataclass(frozen=True)
class Herdbook:
    """Animals in order of birth, with the sex, the herd and the year of birth of each. Year 0 holds the founders."""

    pedigree: Pedigree
    male: np.ndarray
    herd: np.ndarray
    year: np.ndarray

    def ids(self, animals: np.ndarray) -> np.ndarray:
        """The IDs of these animals, with '' for an unknown one."""
        return np.append(self.pedigree.ids, "")[animals]

    def table(self) -> pd.DataFrame:
        """The pedigree as a table of `id`, `sire` and `dam`."""
        sire, dam = self.ids(self.pedigree.parents)
        return pd.DataFrame({"id": self.pedigree.ids, "sire": sire, "dam": dam})

    def breeding_values(
        self, rng: np.random.Generator, covariance: ArrayLike, outbred: np.ndarray | None = None
    ) -> np.ndarray:
        """One draw from N(0, A ⊗ covariance), as (component, animal). `outbred` is A's diagonal without inbreeding."""
        pedigree = self.pedigree
        if outbred is None:
            mendelian_variances = pedigree.mendelian
        else:
            mendelian_variances = pedigree.mendelian_variances(outbred, pedigree.variances(outbred))
        mendelian_sampling = multivariate_normal(rng, covariance, len(self.year)) * np.sqrt(mendelian_variances)
        return self.inherited(mendelian_sampling)

    def inherited(self, deviations: np.ndarray) -> np.ndarray:
        """Values passed down the pedigree, as (component, animal): the parents' average plus the animal's deviation."""
        values = deviations.astype(float)
        for year in range(1, self.year.max() + 1):
            is_born = self.year == year
            values[:, is_born] += values[:, self.pedigree.parents[:, is_born]].mean(axis=1)
        return values


def multivariate_normal(rng: np.random.Generator, covariance: ArrayLike, count: int) -> np.ndarray:
    """Independent draws from N(0, covariance), as (component, draw)."""
    root = np.linalg.cholesky(np.atleast_2d(np.asarray(covariance, float)))
    return root @ rng.standard_normal((len(root), count))


def breed(rng: np.random.Generator, births: int, years: int, herds: int, sires: int) -> Herdbook:
    """A year of founders and then `years` of random mating, with `births` a year, of which half are male.

    Each year's `sires` serve all herds, unequally. Animals are born in their dam's herd, and breed for up to 4 years.
    """
    birth_year = np.repeat(np.arange(years + 1), births)
    animal_count = len(birth_year)
    male = np.arange(animal_count) % 2 == 0
    herd = rng.integers(herds, size=animal_count)
    parents = np.full((2, animal_count), UNKNOWN)
    sire, dam = parents
    for year in range(1, years + 1):
        is_born = birth_year == year
        is_fertile = (birth_year < year) & (birth_year >= year - _FERTILE_YEARS)
        bulls = rng.choice(np.flatnonzero(is_fertile & male), sires, replace=False)
        shares_of_births = rng.dirichlet(np.full(sires, _SIRE_EVENNESS))
        sire[is_born] = rng.choice(bulls, births, p=shares_of_births)
        dam[is_born] = rng.choice(np.flatnonzero(is_fertile & ~male), births)
        herd[is_born] = herd[dam[is_born]]
    return Herdbook(_pedigree_of(parents), male, herd, birth_year)


def _pedigree_of(parents: np.ndarray) -> Pedigree:
    """The pedigree of animals A1, A2 and so on, from their sires and dams."""
    animal_count = parents.shape[1]
    ids = np.array([f"A{number + 1}" for number in range(animal_count)], object)
    generation = generations(parents)
    inbreeding_coefficients = inbreeding(parents, (0.5, 0.5), generation)
    table = Table(TableOrigin("herdbook", "row", 1 + np.arange(animal_count)), {})
    return Pedigree("herdbook", ids, animal_count, "dam", parents, generation, inbreeding_coefficients, table)
