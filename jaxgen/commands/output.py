"""Claiming a run's folder before the work, and saving the result in it afterwards."""

import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

from jaxgen.errors import ConvergenceWarning
from jaxgen.problem.problem import Problem
from jaxgen.results.gathering import inputs
from jaxgen.results.result import Result
from jaxgen.results.storage.folder import Folder, claimed
from jaxgen.runtime import cluster, devices

Finished = TypeVar("Finished", bound=Result)


def claim_output(problem: Problem, out: Folder | None, overwrite: bool) -> ExitStack:
    """Before any long work, make sure that its results can be written, and that nothing else writes there.

    The folder stays claimed until the context that is returned is left.
    """
    devices.keep_compiled_code()
    stack = ExitStack()
    if out is not None and cluster.is_leader():
        stack.enter_context(claimed(Path(out).expanduser(), overwrite, inputs(problem)))
    return stack


def save_and_warn(result: Finished, out: Folder | None) -> Finished:
    """Return the result, after saving it in `out` and warning if it has not converged."""
    if out is not None and cluster.is_leader():
        result.save(out, overwrite=True)
    if not result.converged:
        warnings.warn(" ".join([result.verdict(), *result.advice()]), ConvergenceWarning, stacklevel=3)
    return result
