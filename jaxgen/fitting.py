"""`fit` and `check`: the way from a model to its results."""

import os
import time
import warnings
from pathlib import Path
from typing import Any, TypeVar

import jax

from jaxgen.design.problem import Problem, read_problem
from jaxgen.errors import ConvergenceWarning
from jaxgen.progress import Display
from jaxgen.results.criteria import Criteria
from jaxgen.results.description import describe
from jaxgen.results.draws import checks_dataset, posterior_dataset
from jaxgen.results.fit import Fit
from jaxgen.results.folder import check_destination
from jaxgen.results.gathering import common_record, common_tables, inputs
from jaxgen.results.result import Result
from jaxgen.results.summary import checks_table, summary_table
from jaxgen.sampler import devices
from jaxgen.sampler.chains import Chains
from jaxgen.sampler.run import Run, Runner
from jaxgen.spec.modelfile import ModelLike

Folder = str | os.PathLike[str]
Finished = TypeVar("Finished", bound=Result)


def check(model: ModelLike, *, precision: str = "float32", **keys: Any) -> str:
    """Read a model and its data without sampling, and describe what was found. Arguments are as for `fit`."""
    devices.check_precision(precision)
    return describe(read_problem(model, **keys), precision)


def fit(
    model: ModelLike,
    *,
    out: Folder | None = None,
    overwrite: bool = False,
    device: str | None = None,
    precision: str = "float32",
    quiet: bool = False,
    **keys: Any,
) -> Fit:
    """Sample a model's posterior until the chains converge, and save the results in `out` if it is given.

    `model` is a `Model`, the path of a model file, or a formula. `keys` are top-level keys of a model (`data`,
    `pedigree`, ...) and keys of its `[mcmc]` section (`chains`, `seed`, ...), and they override the model's own.
    """
    began, chosen = time.perf_counter(), devices.choose_device(device, precision)
    problem = prepared(read_problem(model, **keys), out, overwrite)
    with jax.enable_x64(precision == "float64"), Display(quiet) as display:
        display.say(describe(problem, precision))
        chains, ready = Chains(problem, precision, chosen), time.perf_counter()
        chains.compile()
        seconds = {"prepare": ready - began, "compile": time.perf_counter() - ready}
        run = Runner(problem, chains, display.show).run()
        record = common_record(
            problem, run.parameters, run.moments.averages(), chosen, precision, seconds | run.seconds
        )
        result = _gathered(problem, run, record)
    return delivered(result, out, overwrite)


def prepared(problem: Problem, out: Folder | None, overwrite: bool) -> Problem:
    """Before any long work, make sure that its results can be written."""
    if out is not None:
        check_destination(Path(out).expanduser(), overwrite, inputs(problem))
    devices.keep_compiled_code()
    return problem


def delivered(result: Finished, out: Folder | None, overwrite: bool) -> Finished:
    if out is not None:
        result.save(out, overwrite)
    if not result.converged:
        warnings.warn(result.verdict(), ConvergenceWarning, stacklevel=3)
    return result


def _gathered(problem: Problem, run: Run, record: dict[str, Any]) -> Fit:
    criteria, names, (checks,) = Criteria(problem, run), problem.reporting.checks, run.moments.checks.arrays()
    tables = {"summary": summary_table(run.parameters), "checks": checks_table(names, checks)}
    tables |= common_tables(problem, run.parameters, run.moments.effects(), run.moments.averages(), criteria.pointwise)
    own = {"method": "mcmc", "converged": bool(run.converged), "mixing": run.mixing._asdict()}
    own |= {"chains": problem.model.mcmc.chains, "warmup": run.warmup, "cycles": run.cycles, "thin": run.thin}
    return Fit(tables, own | record | criteria.record, posterior_dataset(problem, run), checks_dataset(names, checks))
