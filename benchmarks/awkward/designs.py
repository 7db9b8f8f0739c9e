"""Who is recorded, in which classes, and how the animals are related. Every replicate of a design has the same."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

UNKNOWN = -1
CLASS_SD = 0.5  # of the true fixed classes, in residual SDs
SEX_EFFECT = 0.3


@dataclass(frozen=True)
class Design:
    """Parents come before their offspring. `rows` has a row for each record, and `fixed_part` its true fixed effects.

    The first animal of each of `litters` becomes a parent. It is the one with the best record.
    """

    parents: np.ndarray
    generation: np.ndarray
    rows: pd.DataFrame
    fixed_part: np.ndarray
    terms: str
    litters: np.ndarray = field(default_factory=lambda: np.zeros((0, 1), int))
    variance: str | None = None
    is_rare: bool = False

    @property
    def is_sire_model(self) -> bool:
        return "sire(" in self.terms

    @property
    def pedigree(self) -> pd.DataFrame:
        animals = np.unique(self.parents[0])[1:] if self.is_sire_model else np.arange(len(self.generation))
        sires, dams = self.parents[:, animals]
        return pd.DataFrame({"id": names(animals), "sire": names(sires), "dam": names(dams)})


def names(animals: np.ndarray) -> np.ndarray:
    return np.array(["" if animal == UNKNOWN else f"A{animal}" for animal in animals])


def progeny_test(sires: int, calves: int, herds: int, terms: str, sires_by_herd: bool = False) -> Design:
    """One record of each calf, and two calves of each dam. Sires serve all herds, unless `sires_by_herd`."""
    rng = np.random.default_rng(0)
    founders = sires + calves // 2
    herd = np.arange(calves) * herds // calves
    sire = np.arange(calves) * sires // calves
    if not sires_by_herd:
        sire = rng.permutation(sire)
    dam = sires + rng.permutation(calves) // 2
    is_male = rng.random(calves) < 0.5

    rows = pd.DataFrame({"animal": founders + np.arange(calves), "sire": names(sire)})
    rows["herd"] = [f"H{number}" for number in herd]
    rows["sex"] = np.where(is_male, "M", "F")
    return Design(
        parents=np.hstack([np.full((2, founders), UNKNOWN), [sire, dam]]),
        generation=np.repeat([0, 1], [founders, calves]),
        rows=rows,
        fixed_part=rng.normal(0, CLASS_SD, herds)[herd] + SEX_EFFECT * (is_male - 0.5),
        terms=terms,
    )


def easy() -> Design:
    """For comparison: a sire model of 3,000 calves of 60 sires, in 20 fixed herds."""
    return progeny_test(60, 3000, 20, "sex + herd + sire(sire)")


def few_records() -> Design:
    """150 calves of 15 sires, in 6 herds."""
    return progeny_test(15, 150, 6, "sex + herd + animal(id)")


def small_classes() -> Design:
    """1,500 calves of 60 sires, in 300 fixed classes of 5."""
    return progeny_test(60, 1500, 300, "sex + herd + animal(id)")


def few_sires() -> Design:
    """A sire model of 2,000 calves of 25 sires, in 400 fixed classes of 5."""
    return progeny_test(25, 2000, 400, "sex + herd + sire(sire)")


def rare() -> Design:
    """A sire model of 3,000 calves of 40 sires in 100 fixed classes, where one kind of record is rare."""
    return replace(progeny_test(40, 3000, 100, "sex + herd + sire(sire)"), is_rare=True)


def selected() -> Design:
    """Four generations of 40 litters of 6. The best of each litter breeds, while the environment improves too."""
    rng = np.random.default_rng(0)
    litters = 40
    litter_size = 6
    generations = 4
    breeders = np.arange(litters)
    parents = np.full((2, litters), UNKNOWN)
    for _ in range(generations):
        sires, dams = np.split(rng.permutation(breeders), 2)
        mates = np.array([np.tile(sires, 2), np.repeat(dams, 2)])
        breeders = parents.shape[1] + litter_size * np.arange(litters)
        parents = np.hstack([parents, np.repeat(mates, litter_size, axis=1)])

    generation = np.repeat(np.arange(generations + 1), [litters] + [litters * litter_size] * generations)
    recorded = np.flatnonzero(generation > 0)
    rows = pd.DataFrame({"animal": recorded, "year": [f"Y{number}" for number in generation[recorded]]})
    trend = 0.1 * generation[recorded] - 1.2  # which leaves the mean near 0 after the response
    return Design(parents, generation, rows, trend, "year + animal(id)", recorded.reshape(-1, litter_size))


def sex_limited() -> Design:
    """Two records of each of 600 cows, by 40 sires in 60 herds. No sire has a record."""
    heifers = progeny_test(40, 600, 60, "herd + (1 | id) + animal(id)")
    herd_effects = heifers.fixed_part - SEX_EFFECT * ((heifers.rows["sex"] == "M").to_numpy() - 0.5)
    return replace(heifers, rows=pd.concat([heifers.rows] * 2, ignore_index=True), fixed_part=np.tile(herd_effects, 2))


def scalings() -> Design:
    """The easy design, with residual variances that differ by sex and herd."""
    return replace(easy(), variance="sex + scaling(herd)")


DESIGNS: dict[str, Callable[[], Design]] = {
    design.__name__: design
    for design in (easy, few_records, small_classes, few_sires, rare, selected, sex_limited, scalings)
}
