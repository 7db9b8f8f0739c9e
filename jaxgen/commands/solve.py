"""`solve`: the way from a model to its solutions, without sampling."""

import time
from contextlib import ExitStack, nullcontext
from functools import cache, partial
from typing import Any

import jax
import numpy as np

from jaxgen.commands.checkpointing import ShownProgress, SolveCheckpointer, checkpoint_file, header_to_resume
from jaxgen.commands.equations import RunLike, SolveSettings, pose_equations
from jaxgen.commands.output import claim_output, save_and_warn
from jaxgen.commands.progress import Display
from jaxgen.errors import InputError
from jaxgen.mcmc.checkpoints.identity import digest, identity_of, require_same_identity
from jaxgen.mme.methods import Method, divide_family_parameters
from jaxgen.mme.run import SolvedRun, Solver, by_monte_carlo_em
from jaxgen.mme.variances.likelihood_ratios import TEST_COLUMNS
from jaxgen.mme.variances.values import VarianceParameters, parameter_entries
from jaxgen.problem.problem import Problem
from jaxgen.results.criteria.criteria import log_unit_jacobians
from jaxgen.results.description import describe, sections
from jaxgen.results.gathering import common_record, common_tables, marker_results
from jaxgen.results.movers import movers_table
from jaxgen.results.rankings import matched_values
from jaxgen.results.solution import Solution
from jaxgen.results.storage.files import empty_table
from jaxgen.results.storage.folder import Folder
from jaxgen.results.tables.catalogue import Herdbook, herdbook_of
from jaxgen.results.tables.curves import correlations_of_estimates
from jaxgen.results.tables.estimates import estimates_table, standard_errors
from jaxgen.results.tables.means import means_of_solution
from jaxgen.results.tables.scales import Scales
from jaxgen.runtime import cluster
from jaxgen.runtime.alarm import Alarm, Duration
from jaxgen.spec.modelfile import ModelLike

_FEWEST_DRAWS = 10
_DECIMALS = 9  # of the variances in an identity, so that another machine's rounding does not count


def solve(
    model: ModelLike,
    *,
    variances: RunLike | None = None,
    start: RunLike | None = None,
    test: bool = False,
    draws: int | None = None,
    out: Folder | None = None,
    overwrite: bool = False,
    resume: bool = False,
    max_time: Duration | None = None,
    checkpoint_every: Duration = 300,
    device: str | None = None,
    precision: str | None = None,
    quiet: bool = False,
    **keys: Any,
) -> Solution:
    """BLUP, or a threshold model's joint mode, at the model's known variances.

    `variances` supplies the others: "reml", "laplace", "em" or "mcem" estimates them, and an earlier run or its folder
    gives them. The search begins from the solutions of any run that is given as `start`. `test` adds Wald tests of the
    fixed terms, and likelihood-ratio tests of any estimated variances. Standard errors come from `draws` where exact
    ones are out of reach, and 0 asks for none. The other arguments are as for `fit`.
    """
    began = time.perf_counter()
    alarm = Alarm(max_time, checkpoint_every)
    settings = SolveSettings.of(variances, device, precision)
    runs_chains = settings.method is Method.MONTE_CARLO_EM
    if draws and draws < _FEWEST_DRAWS:
        raise InputError(f"draws = {draws} is too few. Give {_FEWEST_DRAWS} or more, or 0 for no standard errors.")
    if runs_chains and (start is not None or resume or max_time):
        raise InputError("mcem takes no 'start', 'resume' or 'max_time'. Leave them out, or use 'jaxgen fit'.")
    file = checkpoint_file(out, resume, max_time)
    earlier_header = header_to_resume(file, resume, "solve")

    problem, position, parameters, last_run = pose_equations(model, keys, variances, start, test)
    herdbook = herdbook_of(problem)
    header = cache(partial(_header, problem, settings, parameters, draws))
    if file and earlier_header:
        require_same_identity(file, earlier_header["identity"], header()["identity"])

    with ExitStack() as stack, jax.enable_x64(settings.precision == "float64"):
        with cluster.failing_together():
            stack.enter_context(claim_output(problem, out, overwrite or bool(earlier_header)))
        with Display(quiet or not cluster.is_leader()) as display:
            display.say(describe(problem))
            seconds = {"prepare": time.perf_counter() - began}
            progress = ShownProgress(display)
            if runs_chains:
                run = by_monte_carlo_em(problem, settings.precision, settings.device, progress)
            else:
                if file:
                    progress = SolveCheckpointer(display, file, header, alarm, is_resumed=bool(earlier_header))
                with alarm.listening() if file else nullcontext():
                    solver = Solver(problem, settings.precision, settings.device, draws, progress)
                    run = solver.run(position, parameters, settings.method, test)
                del solver, progress  # to free the equations before the tables are made
        solution = _solution(problem, settings, run, herdbook, seconds | run.seconds)
        if last_run:
            solution.tables["movers"] = movers_table(matched_values({"before": last_run, "after": solution}))
        return save_and_warn(solution, out)


def _header(
    problem: Problem, settings: SolveSettings, parameters: VarianceParameters, draws: int | None
) -> dict[str, Any]:
    """What a checkpoint says of its run. Its identity holds all that the results depend on."""
    in_mode = divide_family_parameters(problem.families, problem.terms).in_mode  # which only start the search
    of_families = [trait[key] for trait in parameters.family_parameters for key in trait if key not in in_mode]
    of_terms = parameter_entries(parameters.term_parameters)
    given = {
        "the variances": digest([settings.method.value, *map(_rounded, parameters.covariances)]),
        "the other parameters": digest(map(_rounded, [*of_families, of_terms])),
        "draws": draws,
    }
    return {"command": "solve", "identity": identity_of(problem, settings.precision) | given}


def _rounded(values: np.ndarray) -> np.ndarray:
    return np.round(values, _DECIMALS)


def _solution(
    problem: Problem, settings: SolveSettings, run: SolvedRun, herdbook: Herdbook, seconds: dict[str, float]
) -> Solution:
    """A run's tables, and its record for run.json."""
    method, device, precision = settings
    estimates = problem.parameters(run.dispersion)
    summary, boundary_warnings = estimates_table(problem, run, estimates)
    tables = {"summary": summary, "tests": empty_table(TEST_COLUMNS) if run.tests is None else run.tests}
    if run.wald is not None:
        tables["wald"] = run.wald
    tables |= common_tables(problem, estimates, run.effects, run.variance_errors, run.averages, {}, herdbook)
    tables |= correlations_of_estimates(problem, estimates, partial(standard_errors, problem.parameters, run))
    tables |= means_of_solution(problem, run, Scales(problem.records, problem.model.names, estimates))

    solutions, _, _ = run.effects
    markers = marker_results(problem, estimates, solutions, run.marker_draws)
    record: dict[str, Any] = {"method": method.value} | run.record | markers.record
    record |= common_record(problem, estimates, solutions, run.averages, device, precision, seconds)
    record["description"] = sections(problem, with_priors=False)
    record["warnings"] += boundary_warnings
    if method is not Method.MONTE_CARLO_EM and run.averages.deviance is not None:
        counts = problem.records.observed * problem.records.count
        change_of_units = (counts * log_unit_jacobians(problem.records)).sum()
        record["log_likelihood"] = float(-run.averages.deviance / 2 - change_of_units)
    return Solution(tables | markers.tables, record, marker_model=markers.model)
