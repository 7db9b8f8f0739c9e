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
from jaxgen.spec.syntax.arithmetic import without_spaces

Truth = dict[str, float]
TruthLike = Mapping[str, float] | Result | str | os.PathLike[str]

_TRAIT_SETTINGS = ("mean", "lowest", "highest")  # a truth may give these too, as in mean[milk]
_AGREEMENT = 0.01  # the share by which a given value may differ from the one that the others imply


def read_truth(truth: TruthLike) -> tuple[Truth, str, EarlierRun | None]:
    """The values, their source's name for messages, and the run whose estimates they are, if any.

    A run's estimates need not agree exactly with each other.
    """
    if isinstance(truth, Mapping):
        return _checked_numbers(dict(truth), "The truth"), "The truth", None
    if isinstance(truth, Result) or Path(truth).expanduser().is_dir():
        run = truth if isinstance(truth, Result) else load(truth)
        values = _values_of_run(run)
        return values, "The run", EarlierRun(run.run, values, "The run")
    file = read_file(Path(truth).expanduser(), "file of true values")
    try:
        return _checked_numbers(json.loads(file.text), str(truth)), str(truth), None
    except (ValueError, RecursionError) as error:
        raise InputError(f'{truth} is not valid JSON: {error}. Write it like {{"var[milk.animal]": 20}}.') from None


def _values_of_run(run: Result) -> Truth:
    """A run's estimates and effects, and each trait's mean less any offset. A mixture's is its first component's."""
    records = run.records()
    means = (records["fitted"] - records.get("offset", 0)).groupby(records["trait"]).mean()
    estimates = run.estimates()
    for name, value in estimates.items():
        if name.startswith("shift["):  # Fitted values include the components' shifts.
            component = name.removeprefix("shift[").removesuffix("]")
            trait = component.rpartition(".")[0]
            means[trait] -= value * estimates[f"proportion[{component}]"]
    effects = {f"{effect.component}[{effect.level}]": effect.mean for effect in run.effects().itertuples()}
    return estimates | effects | {f"mean[{trait}]": mean for trait, mean in means.items()}


def _checked_numbers(values: object, source: str) -> Truth:
    """The values as floats, under names without spaces around their commas."""
    if not isinstance(values, dict):
        raise InputError(f'{source} must map names to numbers, like {{"var[milk.animal]": 20}}.')
    for name, value in values.items():
        is_number = isinstance(value, int | float | np.number) and not isinstance(value, bool)
        if not is_number or not np.isfinite(value):
            raise InputError(f"{source}: {name} is {value!r:.80}, not a number. Correct it.")
    return {without_spaces(name): float(value) for name, value in values.items()}


def roughly_completed(problem: Problem, truth: Truth, source: str) -> Truth:
    """The truth with every parameter of the summary. Given values give way to those that the others imply."""
    implied = _implied_parameters(problem, truth, source)
    return _without_outcomes(problem, truth, implied) | implied


def completed(problem: Problem, truth: Truth, source: str, fixed_effect_names: list[str]) -> Truth:
    """The truth with every parameter of the summary. It is refused unless all of its values can be honoured."""
    implied = _implied_parameters(problem, truth, source)
    truth = _without_outcomes(problem, truth, implied)
    settings = [f"{setting}[{trait}]" for setting in _TRAIT_SETTINGS for trait in problem.model.names]
    allowed = {*implied, *fixed_effect_names, *settings}
    for key, value in truth.items():
        name = key if key in allowed else _with_components_swapped(key)
        if name not in allowed:
            raise InputError(f"{source}: the model has no parameter or fixed effect '{key}'. {suggest(key, allowed)}")
        if value and name in implied and abs(implied[name] / value - 1) > _AGREEMENT:
            raise InputError(
                f"{source}: {key} is {value:g}, but the model and the other values make it {implied[name]:g}. "
                "Remove it, and set the variances that it follows from."
            )
    # A parameter that is given as 0 keeps its implied value, since a variance must stay above 0.
    return implied | {name: value for name, value in truth.items() if value or name not in implied}


def _without_outcomes(problem: Problem, truth: Truth, implied: Truth) -> Truth:
    """The truth less what each draw of the effects decides anew, like the genotyped animals' variance."""
    outcomes = set(problem.parameters.names) - set(implied)
    return {name: value for name, value in truth.items() if name not in outcomes}


def _implied_parameters(problem: Problem, truth: Truth, source: str) -> Truth:
    """All the parameters of the summary, as they follow from the truth and from what the model has as known."""
    values = GivenValues(problem.parameters.known | truth, source, strict=False)
    parameters = problem.parameters(dispersion_from(problem, values))
    return {name: float(value) for name, value in parameters.items()}


def _with_components_swapped(name: str) -> str:
    """cov[b,a] for cov[a,b], and likewise for a correlation. Any other name stays."""
    return re.sub(r"^(co[vr])\[(.*),(.*)\]$", r"\1[\3,\2]", name)
