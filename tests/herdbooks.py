"""A small, sound herdbook to spoil, and a way to follow the cure that a refusal gives."""

import re
import tomllib

import numpy as np
import pandas as pd
import pytest

import jaxgen
from jaxgen.problem.problem import read_problem
from jaxgen.simulation.herdbook import breed

FORMULA = "weight ~ sex + herd + linear(age) + animal(id)"


def sound_tables(seed=0, births=30, prefix="UK"):
    """The records and the pedigree, as text."""
    rng = np.random.default_rng(seed)
    book = breed(rng, births, years=3, herds=3, sires=3)
    ids = np.array([f"{prefix}{101 + number}" for number in range(len(book.year))] + ["0"])
    sire, dam = ids[book.pedigree.parents]
    sex = np.where(book.male, "M", "F")
    pedigree = pd.DataFrame({"id": ids[:-1], "sire": sire, "dam": dam, "born": 2010 + book.year, "sex": sex})
    calf = np.flatnonzero(book.year > 0)
    data = pd.DataFrame({"id": ids[calf], "sex": sex[calf], "herd": rng.choice(["Hill", "North", "Süd"], len(calf))})
    data["age"] = rng.integers(180, 225, len(calf))
    data["weight"] = rng.normal(250, 20, len(calf)).round(1)
    return data.astype(str), pedigree.astype(str)


def read(data, pedigree, formula=FORMULA, **keys):
    return read_problem(formula, data=data, pedigree=pedigree, **keys)


def refusal(data, pedigree, formula=FORMULA, **keys):
    """The error that reading these tables must raise."""
    with pytest.raises(jaxgen.InputError) as caught:
        read(data, pedigree, formula, **keys)
    return caught.value


def cured(table, error, key):
    """The table's section of a model, with what the message says to add under this key."""
    line = re.search(rf'add ({key} = (\{{.*?\}}|\[.*?\]|".*?"))', str(error))[1]
    return {"path": table} | tomllib.loads(line)


def lines_of(error, column=None):
    """The lines that an error reports, in any column or in this one."""
    problems = error.table()
    if column is not None:
        problems = problems[problems["column"] == column]
    return sorted(problems["line"])


def assert_read_alike(problem, expected):
    """Assert the same records, of the same animals, with the same parents, classes and covariates."""
    np.testing.assert_allclose(problem.records.response, expected.records.response)
    np.testing.assert_array_equal(problem.population.pedigree.parents, expected.population.pedigree.parents)
    np.testing.assert_array_equal(problem.links["animal", "id"], expected.links["animal", "id"])
    np.testing.assert_allclose(problem.fixed.response, expected.fixed.response, atol=1e-9)
    assert problem.fixed.contrasts.table["level"].tolist() == expected.fixed.contrasts.table["level"].tolist()
