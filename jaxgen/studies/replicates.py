"""Fitting replicates side by side, and holding each fit against its truth."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from jaxgen.errors import InputError, SamplingError
from jaxgen.mcmc.chains.chains import Chains, plan_sampler
from jaxgen.mcmc.chains.chunk import Sampler
from jaxgen.mcmc.chains.placement import Placement
from jaxgen.mcmc.plan.cycle import plan_cycle
from jaxgen.mcmc.run import Run, Runner, run_together
from jaxgen.problem.problem import Problem
from jaxgen.results.criteria.criteria import Criteria
from jaxgen.results.tables.effects import EffectTables
from jaxgen.results.tables.summary import summary_table
from jaxgen.runtime.alarm import Alarm
from jaxgen.simulation.records import Simulated
from jaxgen.studies.plan import Job, Plan

ReplicateResult = dict[str, Any]


class _Replicate(NamedTuple):
    job: Job
    simulated: Simulated
    problem: Problem
    sampler: Sampler


def fit_together(
    plan: Plan, jobs: Sequence[Job], placement: Placement, alarm: Alarm
) -> Iterator[tuple[Job, ReplicateResult]]:
    """A replicate that cannot be fitted has an `error` for its outcome. After a signal, the unfinished have none."""
    by_shape: dict[object, list[_Replicate]] = {}
    for job in jobs:
        simulated = plan.simulated(job)
        try:
            problem = plan.problem(job, simulated.data)
        except InputError as error:
            yield job, {"error": str(error)}
            continue
        sampler = plan_sampler(problem, placement, partial(plan_cycle, padded=True))
        leaves, structure = jax.tree.flatten(sampler)
        by_shape.setdefault((structure, *map(np.shape, leaves)), []).append(
            _Replicate(job, simulated, problem, sampler)
        )
    for replicates in by_shape.values():
        yield from _fit(replicates, placement, alarm)


def _fit(replicates: list[_Replicate], placement: Placement, alarm: Alarm) -> Iterator[tuple[Job, ReplicateResult]]:
    if alarm.is_signalled():
        return
    chains = Chains([own.problem for own in replicates], placement, [own.sampler for own in replicates])
    chains.compile()
    runners = [Runner(own.problem, chains, at) for at, own in enumerate(replicates)]
    try:
        with alarm.listening():
            for _ in run_together(runners, chains, alarm.is_signalled, alarm.is_signalled):
                if alarm.is_signalled():
                    return
        outcomes = [
            _outcome(own.problem, runner.result(), own.simulated)
            for own, runner in zip(replicates, runners, strict=True)
        ]
    except SamplingError as error:
        if len(replicates) > 1:  # each alone, to find the one that fails
            yield from (found for own in replicates for found in _fit([own], placement, alarm))
            return
        outcomes = [{"error": str(error)}]
    yield from zip((own.job for own in replicates), outcomes, strict=True)


def _outcome(problem: Problem, run: Run, simulated: Simulated) -> ReplicateResult:
    summary = summary_table(run.parameters).dropna(subset="rhat")
    summary["truth"] = [simulated.truth.get(name, np.nan) for name in summary["parameter"]]
    summary["rank"] = [
        np.mean(run.parameters[name] < true) for name, true in summary[["parameter", "truth"]].to_numpy()
    ]
    values = EffectTables(problem, run.estimates.effects(), run.parameters).breeding_values()
    accuracy = [
        _accuracy(own.set_index("id"), simulated.merit[name]) | {"component": name}
        for name, own in values.groupby("component", sort=False)
        if name in simulated.merit
    ]
    kept = ["parameter", "truth", "mean", "sd", "q2.5", "median", "q97.5", "rank", "ess_bulk", "rhat"]
    return {
        "converged": bool(run.converged),
        "cycles": run.warmup + run.cycles,
        "kinds": [own.kind for own in problem.records.outcomes] + [int(problem.records.observed.sum())],
        "criteria": Criteria(problem, run, by_chain=False).record["criteria"],
        "estimates": summary[kept].to_dict("records"),
        "accuracy": accuracy,
    }


def _accuracy(estimated: pd.DataFrame, true: pd.Series) -> dict[str, float]:
    mean = estimated["mean"]
    return {
        "accuracy": mean.corr(true),
        "slope": mean.cov(true) / mean.var(),
        "reliability": estimated["reliability"].mean(),
    }
