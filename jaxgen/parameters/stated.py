"""What `[known]` and `[prior]` say of single parameters, handed out by name as the model is built."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from jaxgen.errors import suggest
from jaxgen.parameters.priors import HalfTOfRoot, Limits, ScalarPrior, prior_from
from jaxgen.spec.model import Model
from jaxgen.spec.section import KeyProblem
from jaxgen.spec.syntax.arithmetic import without_spaces

_MEDIAN_AND_ONE_SD = np.array([0.16, 0.5, 0.84])


class Statement(NamedTuple):
    """A parameter's value, or its prior with the `likely_range` that holds about two thirds of it. Neither is false."""

    known: float | None = None
    prior: ScalarPrior | None = None
    likely_range: np.ndarray = np.zeros(0)

    def __bool__(self) -> bool:
        return self.known is not None or self.prior is not None


class Stated:
    """Of the parameters asked for so far, `known` holds the values and `priors` the quantile functions."""

    def __init__(self, model: Model) -> None:
        self.known: dict[str, float] = {}
        self.priors: dict[str, Callable[[np.ndarray], np.ndarray]] = {}
        self.descriptions: list[str] = []
        self._model = model
        self._known_keys = {without_spaces(key): key for key in model.known}
        self._prior_keys = {without_spaces(key): key for key in model.prior}
        self._asked: list[str] = []

    def __call__(self, name: str, limits: Limits, *aliases: str) -> Statement:
        names = [name, *aliases]
        self._asked += names
        known_key = _first_key(self._known_keys, names)
        prior_key = _first_key(self._prior_keys, names)
        if known_key and prior_key:
            raise KeyProblem(("prior", prior_key), "a known parameter has no prior. Remove it here or under [known].")
        if known_key:
            return self._known_value(name, known_key, limits)
        if prior_key:
            return self._stated_prior(name, prior_key, limits)
        return Statement()

    def _known_value(self, name: str, key: str, limits: Limits) -> Statement:
        value = self._model.known[key]
        lowest, highest = limits
        if not lowest < value < highest:
            raise KeyProblem(("known", key), f"{value:g} is not between {lowest:g} and {highest:g}.")
        self.known[name] = value
        self.descriptions.append(f"{name} = {value:g}")
        return Statement(value)

    def _stated_prior(self, name: str, key: str, limits: Limits) -> Statement:
        prior = prior_from(self._model.prior[key])
        if isinstance(prior, HalfTOfRoot) and not name.startswith("var["):
            raise KeyProblem(("prior", key), "half_t is a prior for variances. Choose another for this parameter.")
        lowest, highest = limits
        below, median, above = prior.quantiles(limits, _MEDIAN_AND_ONE_SD)
        if not lowest < median < highest:
            reason = f"this prior gives no weight to the parameter's range, {lowest:g} to {highest:g}. Move it."
            raise KeyProblem(("prior", key), reason)
        distribution, numbers = self._model.prior[key].chosen
        arguments = ", ".join(f"{argument} {number:g}" for argument, number in numbers.items())
        self.descriptions.append(f"{name}: {distribution} ({arguments})")
        self.priors[name] = partial(prior.quantiles, limits)
        return Statement(None, prior, np.array([below, above]))

    def mentions(self, *names: str) -> bool:
        return any(name in self._known_keys or name in self._prior_keys for name in names)

    def is_zero(self, *names: str) -> bool:
        """Whether one of these is known to be 0."""
        zeros = [name for name in names if self._model.known.get(self._known_keys.get(name, "")) == 0]
        self._asked += zeros
        return bool(zeros)

    def problem(self, name: str, reason: str) -> KeyProblem:
        """An error that points to where the model states this parameter."""
        if name in self._known_keys:
            return KeyProblem(("known", self._known_keys[name]), reason)
        return KeyProblem(("prior", self._prior_keys.get(name, name)), reason)

    def require_all_used(self, parameters: list[str]) -> None:
        """Refuse a statement that nothing has asked for. `parameters` are those of the summary."""
        for name in (*self._known_keys, *self._prior_keys):
            if name in self._asked:
                continue
            if name in parameters:
                reason = "it follows from other parameters, or the model fixes it, so it cannot be set. Set those:"
            else:
                reason = "the model has no such parameter."
            settable = [asked for asked in self._asked if asked in parameters]
            raise self.problem(name, f"{reason} {suggest(name, settable)}")


def with_known_keys(model: Model) -> Model:
    """The model with each known ν or Box-Cox λ moved from `[known]` to its trait's key."""
    known = dict(model.known)
    traits = []
    for trait in model.trait:
        is_estimated = {"nu": trait.tails != "normal" and trait.nu is None, "boxcox": trait.boxcox is True}
        for key in is_estimated:
            name = f"{key}[{trait.name}]"
            if not (is_estimated[key] and name in known):
                continue
            try:
                trait = trait.changed(**{key: known.pop(name)})
            except KeyProblem as problem:
                raise KeyProblem(("known", name), str(problem)) from None
        traits.append(trait)
    return model.model_copy(update={"trait": traits, "known": known})


def _first_key(keys: dict[str, str], names: list[str]) -> str | None:
    return next((keys[name] for name in names if name in keys), None)
