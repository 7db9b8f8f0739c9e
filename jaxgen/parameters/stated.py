"""What `[known]` and `[prior]` say of single parameters, handed out by name as the model is built."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxgen.errors import suggest
from jaxgen.parameters.priors import ScalarPrior
from jaxgen.spec.model import Model
from jaxgen.spec.priors import ParameterPriorSpec
from jaxgen.spec.section import KeyProblem

Limits = tuple[float, float]


class Statement(NamedTuple):
    """A parameter's value or prior. `quantiles` are the prior's, at about 0, 1 and 2 SDs either side of its middle."""

    known: float | None = None
    prior: ParameterPriorSpec | None = None
    quantiles: np.ndarray = np.zeros(0)

    def __bool__(self) -> bool:
        return self.known is not None or self.prior is not None

    def scalar(self, unit: float = 1.0) -> ScalarPrior:
        assert self.prior is not None
        kind, numbers = self.prior.chosen
        return ScalarPrior(kind, np.array(list(numbers.values())), np.float64(unit))


class Stated:
    """`known` collects the values that were asked for, `priors` their quantile functions, and `descriptions` both."""

    def __init__(self, model: Model) -> None:
        self._keys = {section: {_spelt(key): key for key in getattr(model, section)} for section in ("known", "prior")}
        self._model, self._asked = model, list[str]()
        self.known, self.descriptions = dict[str, float](), list[str]()
        self.priors: dict[str, Callable[[np.ndarray], np.ndarray]] = {}

    def __call__(self, name: str, limits: Limits, *aliases: str) -> Statement:
        """The parameter lies strictly within `limits`."""
        self._asked += [name, *aliases]
        known, prior = (next((own[n] for n in (name, *aliases) if n in own), None) for own in self._keys.values())
        if known and prior:
            raise KeyProblem(("prior", prior), "a known parameter has no prior. Remove it here or under [known].")
        if known:
            value = self.known[name] = self._model.known[known]
            if not limits[0] < value < limits[1]:
                raise KeyProblem(("known", known), f"{value:g} is not between {limits[0]:g} and {limits[1]:g}.")
            self.descriptions.append(f"{name} = {value:g}")
            return Statement(value)
        if not prior:
            return Statement()
        kind, numbers = self._model.prior[prior].chosen
        if kind == "half_t" and not name.startswith("var["):
            raise KeyProblem(("prior", prior), "half_t is a prior for variances. Choose another for this parameter.")
        quantiles = quantiles_of(self._model.prior[prior], limits, np.array([0.025, 0.16, 0.5, 0.84, 0.975]))
        if not limits[0] < quantiles[2] < limits[1]:
            reason = f"this prior gives no weight to the parameter's range, {limits[0]:g} to {limits[1]:g}. Move it."
            raise KeyProblem(("prior", prior), reason)
        self.descriptions.append(f"{name}: {kind} ({', '.join(f'{k} {v:g}' for k, v in numbers.items())})")
        self.priors[name] = partial(quantiles_of, self._model.prior[prior], limits)
        return Statement(None, self._model.prior[prior], quantiles)

    def mentions(self, *names: str) -> bool:
        return any(name in own for own in self._keys.values() for name in names)

    def is_zero(self, *names: str) -> bool:
        """Whether one of these is known to be 0."""
        zeros = [n for n in names if n in self._keys["known"] and self._model.known[self._keys["known"][n]] == 0]
        self._asked += zeros
        return bool(zeros)

    def problem(self, name: str, reason: str) -> KeyProblem:
        section = "known" if name in self._keys["known"] else "prior"
        return KeyProblem((section, self._keys[section].get(name, name)), reason)

    def require_all_used(self, parameters: list[str]) -> None:
        for name in (name for own in self._keys.values() for name in own if name not in self._asked):
            if name in parameters:
                reason = "it follows from other parameters, or the model fixes it, so it cannot be set. Set those:"
            else:
                reason = "the model has no such parameter."
            raise self.problem(name, f"{reason} {suggest(name, [n for n in self._asked if n in parameters])}")


def with_known_keys(model: Model) -> Model:
    """With a known ν or Box-Cox λ moved to its trait's own key."""
    known, traits = dict(model.known), list(model.trait)
    for at, trait in enumerate(model.trait):
        is_estimated = {"nu": trait.tails != "normal" and trait.nu is None, "boxcox": trait.boxcox is True}
        for key in (key for key, own in is_estimated.items() if own and f"{key}[{trait.name}]" in known):
            name = f"{key}[{trait.name}]"
            try:
                traits[at] = traits[at].changed(**{key: known.pop(name)})
            except KeyProblem as problem:
                raise KeyProblem(("known", name), str(problem)) from None
    return model.model_copy(update={"trait": traits, "known": known})


def _spelt(key: str) -> str:
    return ",".join(part.strip() for part in key.split(","))


def quantiles_of(prior: ParameterPriorSpec, limits: Limits, shares: np.ndarray) -> np.ndarray:
    """Of the prior within the limits."""
    from scipy import stats  # here, since it takes a quarter of a second

    kind, numbers = prior.chosen
    a, b = numbers.values()
    distributions: dict[str, Any] = {
        "normal": lambda: stats.norm(a, b),
        "lognormal": lambda: stats.lognorm(b, scale=np.exp(a)),
        "gamma": lambda: stats.gamma(a, scale=1 / b),
        "inverse_gamma": lambda: stats.invgamma(a, scale=b),
        "uniform": lambda: stats.uniform(a, b - a),
        "beta": lambda: stats.beta(a, b),
        "half_t": lambda: stats.f(1, b, scale=a**2),
    }
    distribution = distributions[kind]()
    low, high = distribution.cdf(limits)
    return distribution.ppf(low + (high - low) * shares) if high > low else np.nan * shares
