"""`fit` and `check`: the way from a model to its results."""

import os
import platform
import time
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax

from jaxgen.design.problem import Problem, read_problem
from jaxgen.errors import ConvergenceWarning
from jaxgen.progress import Display
from jaxgen.results.animals import animals_table
from jaxgen.results.criteria import Criteria
from jaxgen.results.description import describe
from jaxgen.results.draws import checks_dataset, posterior_dataset
from jaxgen.results.effects import EffectTables
from jaxgen.results.findings import mixture_warnings, typical_records
from jaxgen.results.fit import FORMAT, Fit
from jaxgen.results.folder import check_destination
from jaxgen.results.records import records_table
from jaxgen.results.scales import Scales
from jaxgen.results.summary import checks_table, summary_table
from jaxgen.sampler import devices
from jaxgen.sampler.chains import Chains
from jaxgen.sampler.run import Run, Runner
from jaxgen.spec.modelfile import ModelLike


def check(model: ModelLike, *, precision: str = "float32", **keys: Any) -> str:
    """Read a model and its data without sampling, and describe what was found. Arguments are as for `fit`."""
    devices.check_precision(precision)
    return describe(read_problem(model, **keys), precision)


def fit(
    model: ModelLike,
    *,
    out: str | os.PathLike[str] | None = None,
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
    problem = read_problem(model, **keys)
    if out is not None:
        check_destination(Path(out).expanduser(), overwrite, _inputs(problem))

    devices.keep_compiled_code()
    with jax.enable_x64(precision == "float64"), Display(quiet) as display:
        display.say(describe(problem, precision))
        chains, prepared = Chains(problem, precision, chosen), time.perf_counter()
        chains.compile()
        seconds = {"prepare": prepared - began, "compile": time.perf_counter() - prepared}
        run = Runner(problem, chains, display.show).run()
        setting = {"device": chosen.platform, "device_kind": chosen.device_kind, "precision": precision}
        result = _gathered(problem, run, _record(problem, run, setting, seconds))

    if out is not None:
        result.save(out, overwrite)
    if not result.converged:
        warnings.warn(result.verdict(), ConvergenceWarning, stacklevel=2)
    return result


def _gathered(problem: Problem, run: Run, record: dict[str, Any]) -> Fit:
    criteria, averages, (checks,) = Criteria(problem, run), run.moments.averages(), run.moments.checks.arrays()
    effects = EffectTables(problem, run.moments.effects(), run.parameters)
    tables = {
        "summary": summary_table(run.parameters),
        "breeding_values": effects.breeding_values(),
        "animals": animals_table(problem),
        "probabilities": effects.probabilities(averages),
        "effects": effects.effects(),
        "records": records_table(problem, averages, Scales(problem, run.parameters), criteria.pointwise),
        "trend": effects.trend(),
        "checks": checks_table(problem.reporting.checks, checks),
    }
    record |= criteria.record | {"warnings": list(mixture_warnings(problem, run.parameters))}
    record["boxcox"] = typical_records(problem, averages, run.parameters)
    return Fit(tables, posterior_dataset(problem, run), checks_dataset(problem.reporting.checks, checks), record)


def _inputs(problem: Problem) -> list[str]:
    sources = problem.model.sources
    return [str(Path(source.path).absolute()) for source in sources if isinstance(source.path, str)]


def _record(problem: Problem, run: Run, setting: dict[str, str], seconds: dict[str, float]) -> dict[str, Any]:
    mcmc, matrices = problem.model.mcmc, problem.parameters.matrices
    versions = {name: version(name) for name in ("jaxgen", "jax", "jaxlib", "numpy")} | {
        "python": platform.python_version()
    }
    return {
        "format": FORMAT,
        "converged": bool(run.converged),
        "mixing": run.mixing._asdict(),
        "seed": mcmc.seed,
        "chains": mcmc.chains,
        "warmup": run.warmup,
        "cycles": run.cycles,
        "thin": run.thin,
        "seconds": {phase: round(spent, 4) for phase, spent in (seconds | run.seconds).items()},
        **setting,
        "versions": versions,
        "model": problem.model.model_dump(mode="json"),
        "inputs": _inputs(problem),
        "covariances": {
            m.name: {"components": [c.name for c in m.components], "prior": m.description} for m in matrices
        },
        "dropped": problem.records.dropped,
        "aliased": problem.fixed.contrasts.aliasing,
    }
