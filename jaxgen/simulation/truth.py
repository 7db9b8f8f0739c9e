"""The true values of a simulation: as the user gives them, and completed."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from jaxgen.errors import InputError, suggest
from jaxgen.parameters.given import GivenValues
from jaxgen.problem.earlier_run import EarlierRun
from jaxgen.problem.given_values import dispersion_from
from jaxgen.problem.problem import Problem
from jaxgen.results.loading import load
from jaxgen.results.result import Result
from jaxgen.spec.modelfile import read_file

Truth = dict[str, float]
TruthLike = Mapping[str, float] | Result | str | os.PathLike[str]
_SETTINGS = ("mean", "lowest", "highest")  # of each trait


def read_truth(truth: TruthLike) -> tuple[Truth, str, EarlierRun | None]:
    """With its name for messages, and the run whose estimates it is, if any. Those need not agree exactly."""
    if isinstance(truth, Mapping):
        return _numbers(dict(truth), "The truth"), "The truth", None
    if isinstance(truth, Result) or Path(truth).expanduser().is_dir():
        run = truth if isinstance(truth, Result) else load(truth)
        means, estimates = run.records().groupby("trait")["fitted"].mean(), run.estimates()
        for name in (name for name in estimates if name.startswith("shift[")):  # fitted values include these
            means[name[6:].rpartition(".")[0]] -= estimates[name] * estimates[f"proportion{name[5:]}"]
        effects = {f"{own.component}[{own.level}]": own.mean for own in run.effects().itertuples()}
        values = estimates | effects | {f"mean[{name}]": mean for name, mean in means.items()}
        return values, "The run", EarlierRun(run.run, values, "The run")
    file = read_file(Path(truth).expanduser(), "file of true values")
    try:
        return _numbers(json.loads(file.text), str(truth)), str(truth), None
    except (ValueError, RecursionError) as error:
        raise InputError(f'{truth} is not valid JSON: {error}. Write it like {{"var[milk.animal]": 20}}.') from None


def _numbers(values: object, source: str) -> Truth:
    if not isinstance(values, dict):
        raise InputError(f'{source} must map names to numbers, like {{"var[milk.animal]": 20}}.')
    for name, value in values.items():
        if not isinstance(value, int | float | np.number) or isinstance(value, bool) or not np.isfinite(value):
            raise InputError(f"{source}: {name} is {value!r:.80}, not a number. Correct it.")
    return {re.sub(r"\s*,\s*", ",", name): float(value) for name, value in values.items()}


def completed(problem: Problem, truth: Truth, source: str, others: list[str] | None) -> Truth:
    """Every parameter of the summary. With the `others` that may be named, what was given must all be honoured."""
    given = GivenValues(problem.parameters.known | truth, source, strict=False)
    found = {name: float(value) for name, value in problem.parameters(dispersion_from(problem, given)).items()}
    if others is None:
        return truth | found
    allowed = {*found, *others, *(f"{kind}[{name}]" for kind in _SETTINGS for name in problem.model.names)}
    for key, value in truth.items():
        name = key if key in allowed else re.sub(r"^(co[vr])\[(.*),(.*)\]$", r"\1[\3,\2]", key)
        if name not in allowed:
            raise InputError(f"{source}: the model has no parameter or fixed effect '{key}'. {suggest(key, allowed)}")
        if value and abs(found.get(name, value) / value - 1) > 0.01:
            raise InputError(
                f"{source}: {key} is {value:g}, but the model and the other values make it {found[name]:g}. Remove it, "
                "and set the variances that it follows from."
            )
    return found | {name: value for name, value in truth.items() if value or name not in found}
