"""`fit` and `check`: the way from a model to its results."""

import time
import warnings
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import Any, TypeVar

import jax

from jaxgen.commands.checkpointing import Checkpointer
from jaxgen.commands.preparation import Store
from jaxgen.commands.progress import Display
from jaxgen.errors import ConvergenceWarning, InputError
from jaxgen.mcmc.chains.chains import Chains, never, plan_sampler
from jaxgen.mcmc.chains.placement import Placement, default_chains, place
from jaxgen.mcmc.checkpoints import checkpoint
from jaxgen.mcmc.checkpoints.editions import EDITION
from jaxgen.mcmc.checkpoints.file import read_header
from jaxgen.mcmc.run import Runner, run_together
from jaxgen.problem.identification.trials import require_identified
from jaxgen.problem.problem import Problem, read_problem
from jaxgen.results.description import describe
from jaxgen.results.fit import Fit
from jaxgen.results.gathering import PosteriorSummary, gather_fit, inputs
from jaxgen.results.result import Result
from jaxgen.results.storage.folder import CHECKPOINT, Folder, claimed
from jaxgen.results.storage.problems import problems_written
from jaxgen.runtime import cluster, devices
from jaxgen.runtime.alarm import Alarm, Duration
from jaxgen.runtime.memory import give_back
from jaxgen.spec.modelfile import ModelLike, resolve_model

Finished = TypeVar("Finished", bound=Result)


def check(
    model: ModelLike,
    *,
    out: Folder | None = None,
    overwrite: bool = False,
    device: str | None = None,
    precision: str = "float32",
    memory: float | None = None,
    **keys: Any,
) -> str:
    """Read a model and its data without sampling, and describe what was found. Arguments are as for `fit`.

    `out` gets problems.csv, with a row for each problem of each line.
    """
    chosen = devices.choose_devices(device, precision)
    with problems_written(model, keys, out, overwrite):
        problem = _with_chains(read_problem(model, **keys), chosen)
        require_identified(problem)
    try:
        return describe(problem, _memory(problem, place(problem, precision, chosen, memory)))
    except InputError as refusal:
        return describe(problem, str(refusal))


def fit(
    model: ModelLike,
    *,
    out: Folder | None = None,
    overwrite: bool = False,
    resume: bool = False,
    max_time: Duration | None = None,
    checkpoint_every: Duration = 300,
    device: str | None = None,
    precision: str | None = None,
    memory: float | None = None,
    quiet: bool = False,
    **keys: Any,
) -> Fit:
    """Sample a model's posterior until the chains converge, and save the results in `out` if it is given.

    `model` is a `Model`, the path of a model file, or a formula. `keys` are top-level keys of a model (`data`,
    `pedigree`, ...) and keys of its `[mcmc]` section (`chains`, `seed`, ...), and they override the model's own.
    With `out`, a run that is interrupted or reaches `max_time` raises `Stopped`, and `resume` goes on with it.
    """
    began, alarm, file = time.perf_counter(), Alarm(max_time, checkpoint_every), _checkpoint_file(out, resume, max_time)
    earlier = read_header(file) if file and resume and file.exists() else None
    precision = precision or (earlier["identity"]["precision"] if earlier else "float32")
    chosen = devices.choose_devices(device, precision)
    keys = _inherited(model, keys, earlier)
    store = Store(file.parent, resolve_model(model, **keys)[0], precision) if file else None
    found = store.load() if store and earlier else None
    problem = _with_chains(found.problem if found else read_problem(model, **keys), chosen)
    if not found:
        require_identified(problem)
    identity = found.identity | checkpoint.settings(problem) if found else checkpoint.identity(problem, precision)
    header = {"edition": EDITION, "identity": identity, "mcmc": problem.model.mcmc.model_dump(exclude_unset=True)}
    if file and earlier:
        checkpoint.require_same(file, earlier["identity"], identity)
    is_resumed = bool(file and earlier and _can_go_on(file, problem))
    placement = place(problem, precision, chosen, memory)
    with ExitStack() as held, jax.enable_x64(precision == "float64"):
        with cluster.together():
            held.enter_context(made_ready(problem, out, overwrite or bool(earlier)))
        with Display(quiet or not cluster.is_leader()) as display:
            display.say(describe(problem, _memory(problem, placement)))
            chains = Chains([problem], placement, [plan_sampler(problem, placement, found.plan if found else None)])
            unsaved = None if found else store
            checkpointer = Checkpointer(file, header, alarm, is_resumed, problem, unsaved) if file else None
            del found  # the devices have their own copy of its cycle
            posterior_summary, seconds = _sample(problem, chains, display, checkpointer, began)
            del chains  # with the moments, before the tables are made
        if store and posterior_summary.record["converged"] and cluster.is_leader():
            store.clear()
        give_back()
        return delivered(gather_fit(problem, posterior_summary, placement, seconds, identity), out)


def _sample(
    problem: Problem, chains: Chains, display: Display, checkpointer: Checkpointer | None, began: float
) -> tuple[PosteriorSummary, dict[str, float]]:
    """Signals are held back only while the chains run. At any other time there is nothing new to save."""
    ready = time.perf_counter()
    chains.compile()
    runner = Runner(problem, chains)
    if checkpointer and checkpointer.is_resumed:
        checkpoint.restore(checkpointer.file, problem, runner, chains)
    else:
        runner.decide()
    seconds = {"prepare": ready - began, "compile": time.perf_counter() - ready}

    def show() -> None:
        display.show(runner.status)

    show()
    must_rest, must_stop = (
        (checkpointer.alarm.rings, checkpointer.alarm.is_signalled) if checkpointer else (never, never)
    )
    with checkpointer.alarm.listening() if checkpointer else nullcontext():
        for _ in run_together([runner], chains, must_rest, must_stop, show):
            show()
            if checkpointer:
                checkpointer.pause(runner, chains)
    return PosteriorSummary.of(problem, runner.result()), seconds | runner.history.seconds


def _can_go_on(file: Path, problem: Problem) -> bool:
    if checkpoint.is_of_this_posterior(file, problem):
        return True
    warnings.warn(
        f"{file} is from an earlier jaxgen, which gave this model another posterior. So that the two are not pooled, "
        "the chains start afresh. The results in the folder stand until the new ones replace them.",
        stacklevel=3,
    )
    return False


def _checkpoint_file(out: Folder | None, resume: bool, max_time: Duration | None) -> Path | None:
    if out is None and (resume or max_time):
        raise InputError("'resume' and 'max_time' need 'out', the folder for the checkpoint.")
    return None if out is None else Path(out).expanduser() / CHECKPOINT


def _inherited(model: ModelLike, keys: dict[str, Any], earlier: dict[str, Any] | None) -> dict[str, Any]:
    """A resumed run keeps the settings that are not given anew. A new kind of end replaces the old."""
    if earlier is None:
        return keys
    given, stored = resolve_model(model, **keys)[0].mcmc.model_dump(exclude_unset=True), dict(earlier["mcmc"])
    if any(given.get(key, stored.get(key)) != stored.get(key) for key in checkpoint.EXTENDING):
        stored.pop("max_cycles" if given.get("cycles") else "cycles", None)
    return keys | stored | given


def _with_chains(problem: Problem, chosen: list[Any]) -> Problem:
    is_given = "chains" in problem.model.mcmc.model_fields_set
    return problem if is_given else problem.with_mcmc(chains=default_chains(problem, chosen))


def _memory(problem: Problem, placement: Placement) -> str:
    chains = problem.model.mcmc.chains
    where = f"{min(chains, placement.at_a_time)} at a time on the {placement.platform}"
    return f"about {placement.host_bytes / 1e9:.1f} GB for {chains} chains, {where}"


def made_ready(problem: Problem, out: Folder | None, overwrite: bool) -> ExitStack:
    """Before any long work, make sure that its results can be written, and that nothing else writes there."""
    devices.keep_compiled_code()
    held = ExitStack()
    if out is not None and cluster.is_leader():
        held.enter_context(claimed(Path(out).expanduser(), overwrite, inputs(problem)))
    return held


def delivered(result: Finished, out: Folder | None) -> Finished:
    if out is not None and cluster.is_leader():
        result.save(out, overwrite=True)
    if not result.converged:
        warnings.warn(" ".join([result.verdict(), *result.advice()]), ConvergenceWarning, stacklevel=3)
    return result
