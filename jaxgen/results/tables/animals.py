"""The table of the pedigree's animals."""

import numpy as np
import pandas as pd

from jaxgen.design.random import LabelledTerm
from jaxgen.linalg.ordering import count_codes
from jaxgen.records.links import Link
from jaxgen.records.population import Population
from jaxgen.results.storage.files import empty_table


def animals_table(
    terms: list[LabelledTerm], population: Population | None, links: dict[Link, np.ndarray]
) -> pd.DataFrame:
    """Each animal's inbreeding, number of recorded progeny and generation.

    A matrix that the user supplies gives 1 + F as its diagonal. Only a pedigree names parents.
    """
    genetic = next((term for term in terms if term.is_genetic), None)
    if genetic is None:
        return empty_table(["id", "inbreeding", "progeny", "generation"])

    named = len(genetic.levels)
    generation = population.pedigree.generation.astype(int) if population else np.zeros(named, int)
    columns = {
        "id": genetic.levels,
        "inbreeding": genetic.relationship.inbreeding()[:named],
        "progeny": _recorded_progeny(population, links, named),
        "generation": generation[:named],
    }
    return pd.DataFrame(columns, copy=False)


def _recorded_progeny(population: Population | None, links: dict[Link, np.ndarray], animals: int) -> np.ndarray:
    """The counts for the first so many animals."""
    parents = np.concatenate([[-1], *_parents_of_recorded(population, links)])  # −1 is an unknown parent
    return np.bincount(parents + 1, minlength=animals + 1)[1 : animals + 1]


def _parents_of_recorded(population: Population | None, links: dict[Link, np.ndarray]) -> list[np.ndarray]:
    """The sires and dams of the pedigree's animals that have records, or else those that the records name."""
    by_role: dict[str, np.ndarray] = {}
    for (role, _), animals in links.items():
        by_role.setdefault(role, animals)
    if "animal" not in by_role or population is None:
        return [by_role[role] for role in ("sire", "maternal") if role in by_role]

    pedigree = population.pedigree
    has_records = count_codes(by_role["animal"], len(pedigree)) > 0
    sires, dams = pedigree.parents.compress(has_records, axis=1)
    if pedigree.second_role != "dam":
        return [sires]
    return [sires, dams[dams != sires]]  # the offspring of selfing counts once
