"""`solve`: the way from a model to its solutions, without sampling."""

import time
from dataclasses import replace
from typing import Any

import jax

from jaxgen.commands.fit import delivered, made_ready
from jaxgen.commands.progress import Display
from jaxgen.errors import InputError
from jaxgen.estimands.effects.magnitudes import in_users_units
from jaxgen.mcmc.start import Starts
from jaxgen.mme.methods import check_method, fields, name_method
from jaxgen.mme.run import SolvedRun, Solver, by_monte_carlo_em
from jaxgen.mme.variances.coordinates import Values
from jaxgen.mme.variances.earlier import earlier_values
from jaxgen.mme.variances.likelihood_ratios import COLUMNS
from jaxgen.problem.earlier_run import EarlierRun
from jaxgen.problem.identification.trials import require_identified
from jaxgen.problem.problem import Problem, read_problem
from jaxgen.results.criteria.criteria import log_units
from jaxgen.results.description import describe, sections
from jaxgen.results.gathering import common_record, common_tables
from jaxgen.results.loading import load
from jaxgen.results.result import Result
from jaxgen.results.solution import Solution
from jaxgen.results.storage.files import empty_table
from jaxgen.results.storage.folder import Folder
from jaxgen.results.tables.estimates import estimates_table
from jaxgen.runtime import devices
from jaxgen.spec.modelfile import ModelLike

_FEWEST_DRAWS = 10


def solve(
    model: ModelLike,
    *,
    variances: Folder | Result | None = None,
    test: bool = False,
    draws: int = 50,
    out: Folder | None = None,
    overwrite: bool = False,
    device: str | None = None,
    precision: str | None = None,
    quiet: bool = False,
    **keys: Any,
) -> Solution:
    """BLUP, or a threshold model's joint mode, at the model's known variances.

    `variances` supplies the others: "reml", "laplace", "em" or "mcem" estimates them, and an earlier run or its folder
    gives them. `test` adds likelihood-ratio tests. Standard errors come from `draws` where exact ones are out of
    reach, and 0 asks for none. The other arguments are as for `fit`.
    """
    began, method = time.perf_counter(), name_method(variances)
    chosen = devices.choose_device(device, precision or "float32")
    precision = precision or ("float32" if chosen.platform == "tpu" or method == "mcem" else "float64")
    if precision == "float32" and method in ("reml", "laplace", "em"):
        raise InputError(f"--variances {method} needs float64. Use that precision, on a CPU or GPU.")
    if draws and draws < _FEWEST_DRAWS:
        raise InputError(f"draws = {draws} is too few. Give {_FEWEST_DRAWS} or more, or 0 for no standard errors.")
    earlier = _earlier_run(variances) if method == "earlier" and variances is not None else None
    problem = read_problem(model, method == "mcem", earlier, **keys)
    start = Starts(problem).central()
    values = Values([root @ root.T for root in start.dispersion.roots], start.dispersion.family_parameters)
    check_method(problem, method, values, test)
    in_mode, _ = fields(problem)
    if method not in ("known", "earlier") or "variance" in in_mode:
        require_identified(problem, uses_priors=False)
    if earlier:
        values = earlier_values(problem, values, earlier)

    with made_ready(problem, out, overwrite), jax.enable_x64(precision == "float64"), Display(quiet) as display:
        display.say(describe(problem))
        seconds = {"prepare": time.perf_counter() - began}
        if method == "mcem":
            outcome = by_monte_carlo_em(problem, precision, chosen, display.count)
            outcome = replace(outcome, effects=in_users_units(outcome.effects, problem.fixed.contrasts.matrix))
        else:
            outcome = Solver(problem, precision, chosen, display.count).run(start, values, method, test, draws)
        result = _gathered(problem, method, outcome, (chosen, precision, seconds | outcome.seconds))
        return delivered(result, out)


def _earlier_run(run: Folder | Result) -> EarlierRun:
    result = run if isinstance(run, Result) else load(run)
    return EarlierRun(result.run, result.estimates(), "The earlier run" if result is run else str(run))


def _gathered(
    problem: Problem, method: str, outcome: SolvedRun, setting: tuple[Any, str, dict[str, float]]
) -> Solution:
    named, averages = problem.parameters(outcome.dispersion), outcome.averages
    summary, boundaries = estimates_table(problem, outcome, named)
    tables = {"summary": summary, "tests": empty_table(COLUMNS) if outcome.tests is None else outcome.tests}
    tables |= common_tables(problem, named, outcome.effects, averages, {})
    record: dict[str, Any] = {"method": method} | outcome.record
    record |= common_record(problem, named, outcome.effects[0], averages, *setting)
    record["description"] = sections(problem, with_priors=False)
    record["warnings"] += boundaries
    if method != "mcem" and averages.deviance is not None:
        counts = problem.records.observed * problem.records.count
        record["log_likelihood"] = float(-averages.deviance / 2 - (counts * log_units(problem.records)).sum())
    return Solution(tables, record)
