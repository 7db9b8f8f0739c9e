"""How a family or a relationship declares parameters: their names, transform, prior and start.

All else follows from a declaration. The parameters are sampled, traced, summarised and checkpointed, `[known]` and
`[prior]` can name them, and `simulate` takes their true values.
"""

import abc
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from jaxgen.parameters.density import NormalEntries, RisingGaps, Transform
from jaxgen.parameters.given import GivenValues
from jaxgen.parameters.links import IdentityLink, ParameterLink
from jaxgen.parameters.priors import POSITIVE, Limits, ScalarPrior
from jaxgen.parameters.stated import Statement
from jaxgen.parameters.values import ParameterValues

Jitter = Callable[[int], np.ndarray]
"""Gives so many numbers between −1 and 1, by which the chains' starts differ."""


class Parameter(NamedTuple):
    """One parameter as users name it. It is `unit` times the `link`'s value at a weighted sum of its set's vector.

    It has the `default_prior` unless the model states another, and priors measure it in `prior_unit`. It has a
    `fixed_value` if a key of the model gives one. A simulation's truth may leave it out if it has a `neutral_value`.
    """

    name: str
    weights: np.ndarray
    limits: Limits
    link: ParameterLink = IdentityLink()
    default_prior: ScalarPrior | None = None
    unit: float = 1
    prior_unit: float = 1
    fixed_value: float | None = None
    neutral_value: float | None = None


class Restraint(NamedTuple):
    """A weighted sum of a set's vector is likely to lie between `low` and `high`, and sure to if they are equal."""

    weights: np.ndarray
    low: float
    high: float

    @property
    def is_exact(self) -> bool:
        return self.low == self.high


class ParameterSet(abc.ABC):
    """Parameters that a chain holds as one vector, under `key`. `initial` is a valid value of that vector.

    A subclass lists its `parameters`, and overrides whichever of the other methods do not suit it.
    """

    key: str
    initial: np.ndarray
    transform: Transform = Transform()

    @abc.abstractmethod
    def parameters(self) -> list[Parameter]:
        """Those that `[known]` and `[prior]` can name."""

    def joint_prior(self, restraints: list[Restraint]) -> NormalEntries | None:
        """A prior on the whole vector, beside those of single parameters. The restraints show what is stated."""
        return None

    def describe(self) -> Iterator[str]:
        """The default priors in words, for `check`."""
        yield from ()

    def start(self, jitter: Jitter) -> np.ndarray:
        """Where a chain begins."""
        return self.initial

    def stiffness(self) -> np.ndarray:
        """Roughly what the default priors add to the precision of each of the transform's coordinates."""
        return np.ones(len(self.initial))

    def width(self, restraint: Restraint) -> float:
        """The distance between a restraint's ends, in the transform's coordinates."""
        return restraint.high - restraint.low

    def objection(self, parameter: Parameter, statement: Statement, earlier: list[Restraint]) -> str:
        """Why this statement cannot stand beside those on the set's earlier parameters, or ''."""
        return ""

    def is_valid(self, vector: np.ndarray) -> bool:
        return True

    def nearest_allowed(self, vector: np.ndarray, restraints: list[Restraint]) -> np.ndarray:
        weights, lows, highs = map(np.array, zip(*restraints, strict=True))
        sums = weights @ vector
        return vector + np.linalg.lstsq(weights, np.clip(sums, lows, highs) - sums)[0]

    def named(self, values: ParameterValues) -> Iterator[tuple[str, np.ndarray]]:
        """The rows of the summary, in the user's units."""
        for parameter in self.parameters():
            value = parameter.unit * parameter.link.value(values[self.key] @ parameter.weights)
            if parameter.fixed_value is not None:
                value = np.full_like(value, parameter.fixed_value)
            yield parameter.name, value

    def from_named(self, given: GivenValues, earlier: ParameterValues) -> np.ndarray:
        """The vector at which the parameters have their given values. `earlier` holds the sets before this one."""
        values = [_given_value(parameter, given) / parameter.unit for parameter in self.parameters()]
        return self._vector_at(np.array(values))

    def draw_prior(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """So many vectors from the default priors."""
        values = np.empty((len(self.parameters()), count))
        for row, parameter in zip(values, self.parameters(), strict=True):
            assert parameter.default_prior is not None
            row[:] = parameter.default_prior.quantiles(parameter.limits, rng.random(count)) / parameter.prior_unit
        return self._vector_at(values).T

    def _vector_at(self, values: np.ndarray) -> np.ndarray:
        """From each parameter's value over its unit, or from a row of such values for each."""
        parameters = self.parameters()
        if not parameters:
            return values
        sums = [parameter.link.held(value) for parameter, value in zip(parameters, values, strict=True)]
        weights = [parameter.weights for parameter in parameters]
        return np.linalg.lstsq(np.array(weights), np.array(sums))[0]


def _given_value(parameter: Parameter, given: GivenValues) -> float:
    if parameter.fixed_value is not None:
        return parameter.fixed_value
    lowest, highest = parameter.limits
    value = given(parameter.name, default=parameter.neutral_value, above=lowest)
    with np.errstate(all="ignore"):
        if not np.isfinite(parameter.link.held(np.array(value / parameter.unit))):
            raise given.problem(f"{parameter.name} = {value:g} is not below {highest:g}. Correct it.")
    return value


class OneParameter(ParameterSet):
    """A set of one parameter with a default prior. Chains start within ½ of its `typical` value, as it is held."""

    def __init__(
        self, key: str, name: str, limits: Limits, link: ParameterLink, prior: ScalarPrior, typical: float
    ) -> None:
        self.key = key
        self.initial = link.held(np.array([typical], float))
        self._parameter = Parameter(name, np.ones(1), limits, link, prior)

    def parameters(self) -> list[Parameter]:
        return [self._parameter]

    def start(self, jitter: Jitter) -> np.ndarray:
        return self.initial + 0.5 * jitter(1)


class RisingSet(ParameterSet):
    """Values that rise from 0, with half-normal gaps of scale `gap_sd`. They are named `kind[trait.2]` and onwards."""

    transform = RisingGaps()

    def __init__(self, kind: str, trait: str, count: int, gap_sd: float) -> None:
        self.initial = 1.0 + np.arange(count)
        self.gap_sd = gap_sd
        self.names = [f"{kind}[{trait}.{number}]" for number in range(2, count + 2)]

    def parameters(self) -> list[Parameter]:
        return [Parameter(name, weights, POSITIVE) for name, weights in zip(self.names, self._units(), strict=True)]

    def _units(self) -> np.ndarray:
        return np.eye(len(self.names))

    def width(self, restraint: Restraint) -> float:
        return np.log(restraint.high / restraint.low)

    def objection(self, parameter: Parameter, statement: Statement, earlier: list[Restraint]) -> str:
        is_known = statement.known is not None
        skips_one = len(earlier) < self.names.index(parameter.name)
        if skips_one or (is_known and not all(restraint.is_exact for restraint in earlier)):
            return "the ones below it must be stated too, and known if it is known."
        if statement.known is not None and earlier and statement.known / parameter.unit <= earlier[-1].low:
            return f"{statement.known:g} is not above the one before it. Put them in order."
        return ""

    def is_valid(self, vector: np.ndarray) -> bool:
        return bool((np.diff(vector, prepend=0) > 0).all())

    def nearest_allowed(self, vector: np.ndarray, restraints: list[Restraint]) -> np.ndarray:
        """The stated values come first, and the others keep their distance from the last of those."""
        allowed = super().nearest_allowed(vector, restraints)
        last = len(restraints) - 1
        allowed[last + 1 :] += allowed[last] - vector[last]
        return np.sort(allowed)

    def from_named(self, given: GivenValues, earlier: ParameterValues) -> np.ndarray:
        values = np.array([given(name, above=0) for name in self.names])
        if not given.lacking and not self.is_valid(values):
            raise given.problem(f"the values of {self.names[0]} and onwards do not rise. Put them in order.")
        return values

    def draw_prior(self, rng: np.random.Generator, count: int) -> np.ndarray:
        gaps = abs(rng.normal(0, self.gap_sd, (count, len(self.names))))
        return gaps.cumsum(axis=1)
