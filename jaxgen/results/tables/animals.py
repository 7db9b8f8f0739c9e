"""The table of the pedigree's animals."""

import numpy as np
import pandas as pd

from jaxgen.linalg.ordering import tally
from jaxgen.problem.problem import Problem
from jaxgen.results.storage.files import empty_table


def animals_table(problem: Problem) -> pd.DataFrame:
    """A user's own matrix gives 1 + F as its diagonal. Only a pedigree names parents."""
    genetic = [term for term in problem.terms if term.is_genetic]
    if not genetic:
        return empty_table(["id", "inbreeding", "progeny", "generation"])
    ids, population = genetic[0].levels, problem.population
    inbreeding = genetic[0].relationship.inbreeding()
    progeny = np.bincount(np.concatenate([[-1], *_parents_of_recorded(problem)]) + 1, minlength=len(ids) + 1)[1:]
    generation = population.pedigree.generation.astype(int) if population else np.zeros(len(ids), int)
    columns = {"id": ids, "inbreeding": inbreeding, "progeny": progeny, "generation": generation}
    return pd.DataFrame({name: column[: len(ids)] for name, column in columns.items()}, copy=False)


def _parents_of_recorded(problem: Problem) -> list[np.ndarray]:
    """Of the animals of the pedigree that have records, or else of the records that name them."""
    by_role = {role: animals for (role, _), animals in reversed(problem.links.items())}
    if "animal" not in by_role or problem.population is None:
        return [by_role[role] for role in ("sire", "maternal") if role in by_role]
    pedigree, animals = problem.population.pedigree, by_role["animal"]
    sire, dam = pedigree.parents.compress(tally(animals, len(pedigree)) > 0, 1)
    return [sire, dam[(dam != sire) & (pedigree.second == "dam")]]
