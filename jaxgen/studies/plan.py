"""A study file with its models read, and the replicates that it asks for."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxgen.errors import InputError, suggest
from jaxgen.mcmc.checkpoints.checkpoint import digest
from jaxgen.problem.problem import Problem, read_problem
from jaxgen.simulation.records import Simulated
from jaxgen.simulation.simulator import Simulator
from jaxgen.simulation.templates import generated_tables, on_tables, own_tables, resolve_for_simulation
from jaxgen.spec.model import Model
from jaxgen.spec.modelfile import read_file, with_paths_from
from jaxgen.spec.section import KeyProblem
from jaxgen.spec.study import Study

SHIPPED = {path.stem: path for path in sorted(Path(__file__).with_name("shipped").glob("*.toml"))}

_NEWER_KEYS = {"relationships", "keep", "allow", "decimal", "encoding"}


class Job(NamedTuple):
    scenario: str
    model: str
    replicate: int


@dataclass(frozen=True, eq=False)
class Plan:
    """All the replicates of a scenario share one design, and differ in their effects and records."""

    path: Path
    study: Study

    def jobs(self) -> Iterator[Job]:
        for scenario in self.study.scenario:
            for model in self.study.fitted(scenario):
                yield from (Job(scenario, model, k + 1) for k in range(self.study.replicates))

    def model(self, name: str, scenario: str) -> Model:
        given, settings = self.study.model[name], self.study.mcmc.model_dump(exclude_unset=True)
        try:
            source = self.path.parent / given if isinstance(given, str) else given
            return resolve_for_simulation(source, self.study.herd(scenario) is not None, **settings)
        except KeyProblem as problem:
            raise InputError(f"{self.path}, model '{name}': {problem}") from None

    def _rng(self, *key: str | int) -> np.random.Generator:
        return np.random.default_rng([self.study.seed, *(zlib.crc32(str(part).encode()) for part in key)])

    def _tables(self, scenario: str) -> dict[str, pd.DataFrame]:
        own, herd = self.study.scenario[scenario], self.study.herd(scenario)
        models = [self.model(name, scenario) for name in (own.model, *self.study.fitted(scenario))]
        return (
            own_tables(models)
            if herd is None
            else generated_tables(models, herd, self.study.true_values(scenario), self._rng())
        )

    @lru_cache(1)  # noqa: B019
    def simulator(self, scenario: str) -> Simulator:
        model, truth = self.model(self.study.scenario[scenario].model, scenario), self.study.true_values(scenario)
        source = f"{self.path}, scenario '{scenario}'"
        return Simulator(model, self._tables(scenario), [*truth, *model.prior, *model.known], source)

    def simulated(self, job: Job) -> Simulated:
        truth = self.study.true_values(job.scenario)
        return self.simulator(job.scenario).draw(truth, self._rng(job.scenario, job.replicate))

    def template(self, job: Job) -> Problem:
        """With stand-ins for the records."""
        return self.problem(job, self.simulator(job.scenario).stand_ins)

    def problem(self, job: Job, data: pd.DataFrame) -> Problem:
        """A replicate with an empty category is refused, where it would otherwise have fewer thresholds."""
        model, design = self.model(job.model, job.scenario), self.simulator(job.scenario).problem
        categories = {design.model.names[at]: labels for at, labels in design.records.categories.items()}
        traits = [
            t.changed(categories=categories[t.name]) if t.is_ordinal and t.name in categories else t
            for t in model.trait
        ]
        model = on_tables(model, self.simulator(job.scenario).tables | {"data": data})
        return read_problem(model, trait=traits, seed=int(self._rng(*job).integers(2**31)))

    def identity(self, scenario: str, model: str) -> str:
        """Of all that these jobs' results depend on."""
        own, tables = self.study.scenario[scenario], self.simulator(scenario).tables
        models = [_described(self.model(name, scenario)) for name in (own.model, model)]
        cells = [pd.util.hash_pandas_object(table).to_numpy() >> 11 for table in tables.values()]
        return digest([self.study.seed, self.study.true_values(scenario), models, *cells])


def _described(model: Model) -> dict[str, Any]:
    """A key that is newer than format 1 counts only if it is used, so that stored fits keep their identity."""
    keys = model.model_dump(mode="json", exclude={"data", "pedigree"})
    for section in keys["covariance"].values():
        for table in section, section["inverse"] or {}:
            for key in _NEWER_KEYS & table.keys():
                if not table[key]:
                    del table[key]
    return keys


def read_plan(study: str | Path, replicates: int | None = None) -> Plan:
    """From a file, or the name of a study that comes with jaxgen."""
    path = Path(study).expanduser()
    if not path.is_file() and not path.suffix and (path := SHIPPED.get(str(study), path)) not in SHIPPED.values():
        raise InputError(f"'{study}' is neither a file nor one of jaxgen's studies. {suggest(str(study), SHIPPED)}")
    file = read_file(path, "study file")
    keys: dict[str, Any] = file.keys() | ({"replicates": replicates} if replicates else {})
    for own in keys["model"].values() if isinstance(keys.get("model"), dict) else ():
        if isinstance(own, dict):
            with_paths_from(path.parent, own)
    try:
        return Plan(path, Study(**keys))
    except KeyProblem as problem:
        raise file.locate(problem) from None
