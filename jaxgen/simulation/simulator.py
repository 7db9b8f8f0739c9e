"""A design that has been read once, from which any number of data sets are drawn."""

from functools import cached_property

import numpy as np
import pandas as pd

from jaxgen.errors import InputError
from jaxgen.families.interface import outcome_class
from jaxgen.problem.earlier_run import EarlierRun
from jaxgen.problem.problem import Problem, read_problem
from jaxgen.simulation.effects import named_terms
from jaxgen.simulation.records import Simulated, World
from jaxgen.simulation.templates import on_tables
from jaxgen.simulation.truth import Truth, completed
from jaxgen.spec.model import Model

_MOST_TRIES = 30  # for errors that leave a Box-Cox record possible


class Simulator:
    """It reads the design once, with stand-ins for the records. Rows that count several become single ones."""

    def __init__(
        self,
        model: Model,
        tables: dict[str, pd.DataFrame],
        names: list[str],
        source: str,
        earlier: EarlierRun | None = None,
    ) -> None:
        self._source, self._data, rng = source, tables["data"], np.random.default_rng(0)
        self._pedigree = tables["pedigree"] if model.pedigree else None
        self.tables = tables
        if count := model.trait[0].count:
            counts = read_problem(
                on_tables(model, tables | {"data": self._stand_ins(model, names, rng)}), False, earlier
            ).records
            self._data = self._data.iloc[np.repeat(counts.input_rows - 1, counts.count.astype(int))].assign(
                **{count: "1"}
            )
        self._data = self._data.reset_index(drop=True)
        self.stand_ins = self._stand_ins(model, names, rng)
        self.problem: Problem = read_problem(on_tables(model, tables | {"data": self.stand_ins}), False, earlier)

    def _stand_ins(self, model: Model, names: list[str], rng: np.random.Generator) -> pd.DataFrame:
        """Of the right kind, and missing where the user's own are."""
        data = self._data.copy()
        for trait in model.trait:
            present = data[trait.name] != "" if trait.name in data else np.ones(len(data), bool)
            if trait.censored and trait.censored not in data:
                data[trait.censored] = ""
            if not (trait.is_ordinal and trait.name in data):  # the user's own scores name the categories
                values = outcome_class(trait).stand_ins(trait, len(data), names, rng)
                data[trait.name] = pd.Series(values, data.index).where(present)
        return data

    @cached_property
    def fixed_names(self) -> list[str]:
        terms = (named_terms(own.terms.fixed, self.problem.records, own.name) for own in self.problem.model.trait)
        return [name for own in terms for term in own for name in term.names]

    def draw(self, stated: Truth, rng: np.random.Generator, is_rough: bool = False) -> Simulated:
        """Parameters with a stated prior and no value are drawn from it. A rough truth need not be consistent."""
        problem = self.problem
        drawn = {
            name: float(own(rng.random(1))[0]) for name, own in problem.stated.priors.items() if name not in stated
        }
        truth = completed(problem, drawn | stated, self._source, None if is_rough else self.fixed_names)
        world = World(problem, truth, self._data, rng)
        for _ in range(_MOST_TRIES):
            if not (impossible := world.observe()).any():
                return world.result(self._pedigree)
            if impossible.mean() > 0.05:
                break
            world.normals[:, impossible] = rng.standard_normal((len(world.normals), impossible.sum()))
        raise InputError(
            f"{self._source}: many values lie outside the Box-Cox scale, where 1 + λx ≤ 0. Change mean[trait]."
        )
