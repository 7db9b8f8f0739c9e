"""The tables and the record that every run has, however it was made."""

import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr

from jaxgen import __version__
from jaxgen.estimands.effects.magnitudes import in_users_units
from jaxgen.estimands.effects.report import Averages, ReportedEffects
from jaxgen.estimands.parameters.heritability import NamedValues
from jaxgen.mcmc.chains.placement import Placement
from jaxgen.mcmc.run import Run
from jaxgen.problem.earlier_run import BASIS
from jaxgen.problem.problem import Problem
from jaxgen.problem.reuse.stored_basis import basis_record
from jaxgen.results.criteria.criteria import Criteria
from jaxgen.results.description import sections
from jaxgen.results.fit import Fit
from jaxgen.results.result import RUN_FORMAT
from jaxgen.results.tables.animals import animals_table
from jaxgen.results.tables.draws import checks_dataset, posterior_dataset
from jaxgen.results.tables.effects import EffectTables
from jaxgen.results.tables.findings import mixture_warnings, typical_records
from jaxgen.results.tables.priors import prior_dataset
from jaxgen.results.tables.records import records_table
from jaxgen.results.tables.scales import Scales
from jaxgen.results.tables.summary import checks_table, summary_table


def common_tables(
    problem: Problem,
    parameters: NamedValues,
    effects: tuple[ReportedEffects, ReportedEffects, ReportedEffects],
    averages: Averages,
    pointwise: dict[str, np.ndarray],
) -> dict[str, pd.DataFrame]:
    tables = EffectTables(problem, effects, parameters)
    return {
        "breeding_values": tables.breeding_values(),
        "animals": animals_table(problem),
        "probabilities": tables.probabilities(averages),
        "effects": tables.effects(),
        "records": records_table(problem, averages, Scales(problem, parameters), pointwise),
        "trend": tables.trend(),
    }


class PosteriorSummary(NamedTuple):
    """What a fit keeps of its run. The rest can go before the tables are made, which need as much memory again."""

    parameters: NamedValues
    effects: tuple[ReportedEffects, ReportedEffects, ReportedEffects]
    averages: Averages
    pointwise: dict[str, np.ndarray]
    checks: np.ndarray
    posterior: xr.Dataset
    record: dict[str, Any]

    @classmethod
    def of(cls, problem: Problem, run: Run) -> Self:
        criteria, estimates = Criteria(problem, run), run.estimates
        record = {"method": "mcmc", "converged": bool(run.converged), "mixing": run.mixing._asdict()}
        record |= {"chains": problem.model.mcmc.chains, "warmup": run.warmup, "cycles": run.cycles, "thin": run.thin}
        record["modes"] = run.obstacle and run.obstacle._asdict()
        draws = run.checks, posterior_dataset(problem, run)
        return cls(
            run.parameters,
            in_users_units(estimates.effects(), problem.fixed.contrasts.matrix),
            estimates.averages(),
            criteria.pointwise,
            *draws,
            record | criteria.record,
        )


def gather_fit(
    problem: Problem, own: PosteriorSummary, placement: Placement, seconds: dict[str, float], identity: Any
) -> Fit:
    tables = {"summary": summary_table(own.parameters), "checks": checks_table(problem.reporting.checks, own.checks)}
    tables |= common_tables(problem, own.parameters, own.effects, own.averages, own.pointwise)
    setting = placement.devices[0], placement.precision, seconds
    record = own.record | common_record(problem, own.parameters, own.effects[0], own.averages, *setting)
    record |= {"devices": len(placement.devices), "predicted_bytes": round(placement.host_bytes)}
    record |= {"identity": identity, "description": sections(problem, with_priors=True)}
    return Fit(
        tables, record, own.posterior, checks_dataset(problem.reporting.checks, own.checks), prior_dataset(problem)
    )


def inputs(problem: Problem) -> list[str]:
    return [str(Path(source.path).absolute()) for source in problem.model.sources if isinstance(source.path, str)]


def common_record(
    problem: Problem,
    parameters: NamedValues,
    effects: ReportedEffects,
    averages: Averages,
    device: Any,
    precision: str,
    seconds: dict[str, float],
) -> dict[str, Any]:
    versions = {"jaxgen": __version__} | {name: version(name) for name in ("jax", "jaxlib", "numpy")}
    matrices = problem.parameters.matrices
    return {
        "format": RUN_FORMAT,
        "seed": problem.model.mcmc.seed,
        "seconds": {phase: round(spent, 4) for phase, spent in seconds.items()},
        "device": device.platform,
        "device_kind": device.device_kind,
        "precision": precision,
        "versions": versions | {"python": platform.python_version()},
        "model": problem.model.model_dump(mode="json"),
        "inputs": inputs(problem),
        "covariances": {
            m.name: {"components": [c.name for c in m.components], "prior": m.description} for m in matrices
        },
        BASIS: basis_record(problem, parameters),
        "dropped": problem.records.dropped,
        "aliased": problem.fixed.contrasts.aliasing,
        "warnings": list(mixture_warnings(problem, parameters)),
        "boxcox": typical_records(problem, effects, averages, parameters),
    }
