"""The priors and known values of the parameters in a trait's shape."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from jaxgen.design.fixed.submodel_terms import SubmodelTerms
from jaxgen.distributions.heavy_tails import TAILS
from jaxgen.families.state import Belief, Shape
from jaxgen.parameters.priors import DEFAULT_SHAPE, ScalarPrior
from jaxgen.parameters.stated import Limits, Stated
from jaxgen.spec.trait import MAX_NU, MAX_POWER, Trait

RISING = ("thresholds", "shifts")  # from 0, and moved by the logs of their gaps

COMPONENT_RATIO_SD = 1.5  # of the normal prior on the log of each ratio of a mixture's residual variances

_POSITIVE = (0, np.inf)


class _Entry(NamedTuple):
    """A parameter. `held` takes its value, over its unit, to a weighted sum of a field of the shape."""

    name: str
    field: str
    weights: np.ndarray
    limits: Limits
    held: Callable[[np.ndarray], np.ndarray] = np.positive
    default: ScalarPrior | None = None
    unit: float = 1
    prior_unit: float = 1


class Restraint(NamedTuple):
    """A weighted sum of a field lies between `low` and `high`: surely if they are equal, and otherwise likely."""

    field: str
    weights: np.ndarray
    low: float
    high: float


@dataclass(frozen=True)
class Beliefs:
    priors: tuple[Belief, ...]
    restraints: list[Restraint]
    has_own_ratios: bool

    def met(self, shape: Shape) -> Shape:
        """The nearest shape that the restraints allow."""
        for field in {restraint.field for restraint in self.restraints}:
            _, weights, low, high = zip(*(own for own in self.restraints if own.field == field), strict=True)
            before = getattr(shape, field)
            sums = np.array(weights) @ before
            after = before + np.linalg.lstsq(np.array(weights), np.clip(sums, low, high) - sums)[0]
            if field in RISING:
                after[len(sums) :] += after[len(sums) - 1] - before[len(sums) - 1]
            shape = shape._replace(**{field: np.sort(after) if field in RISING else after})
        return shape


def read_beliefs(
    trait: Trait, blank: Shape, variance: SubmodelTerms, units: tuple[float, float], stated: Stated
) -> Beliefs:
    """If any ratio of `variance` is stated, each has a prior of its own, in place of the one on all of them."""
    has_own_ratios = stated.mentions(*(f"ratio[{trait.name}.{label}]" for label in variance.contrasts))
    priors, restraints = [], list[Restraint]()
    for entry in _entries(trait, blank, variance, units, has_own_ratios):
        said = stated(entry.name, entry.limits)
        earlier = [own for own in restraints if own.field == entry.field]
        if said and entry.field in RISING:
            is_known = [own.low == own.high for own in earlier]
            if len(earlier) < entry.weights.argmax() or (said.known is not None and not all(is_known)):
                raise stated.problem(entry.name, "the ones below it must be stated too, and known if it is known.")
            if said.known is not None and earlier and said.known / entry.unit <= earlier[-1].low:
                raise stated.problem(entry.name, f"{said.known:g} is not above the one before it. Put them in order.")
        if said and earlier and entry.field == "cuts":
            raise stated.problem(entry.name, "the other proportion is stated, and this is the rest. Remove one.")
        if said:
            ends = said.quantiles[[1, 3]] / entry.prior_unit if said.prior else np.full(2, said.known) / entry.unit
            restraints.append(Restraint(entry.field, entry.weights, *entry.held(ends)))
        if said.known is None and (prior := said.scalar(entry.prior_unit) if said.prior else entry.default):
            priors.append(Belief(entry.field, entry.weights, prior))
    return Beliefs(tuple(priors), restraints, has_own_ratios)


def _scalar(kind: str, first: float = 0, second: float = 0) -> ScalarPrior:
    return ScalarPrior(kind, np.array([first, second], float), np.float64(1))


def _entries(
    trait: Trait, blank: Shape, variance: SubmodelTerms, units: tuple[float, float], has_own_ratios: bool
) -> Iterator[_Entry]:
    name, one = trait.name, np.ones(1)
    for k, weights in enumerate(np.eye(len(blank.thresholds)), 2):
        yield _Entry(f"threshold[{name}.{k}]", "thresholds", weights, _POSITIVE)
    if trait.tails in TAILS and trait.nu is None:
        yield _Entry(f"nu[{name}]", "log_nu", one, (TAILS[trait.tails].least, MAX_NU), np.log, _scalar(DEFAULT_SHAPE))
    for label, weights in variance.contrasts.items():
        default = _scalar("lognormal", 0, variance.prior_sd(label)) if has_own_ratios else None
        yield _Entry(f"ratio[{name}.{label}]", "variance", weights, _POSITIVE, np.log, default)
    for group, weights in zip(trait.scalings, np.eye(len(trait.scalings)), strict=True):
        limits, default = (1, np.inf), _scalar(DEFAULT_SHAPE)
        yield _Entry(f"alpha[{name}.{group}]", "log_excess", weights, limits, lambda x: np.log(x - 1), default)
    if trait.boxcox is True:
        limits = -MAX_POWER, MAX_POWER
        yield _Entry(f"boxcox[{name}]", "power", one, limits, default=_scalar("uniform", *limits))
    for k, weights in enumerate(np.eye(len(blank.shifts)) if trait.boxcox is not True else (), 2):
        yield _Entry(f"shift[{name}.{k}]", "shifts", weights, _POSITIVE, np.positive, None, *units)
    for k, weights in enumerate(np.eye(len(blank.log_ratios)), 2):
        default = _scalar("lognormal", 0, COMPONENT_RATIO_SD)
        yield _Entry(f"ratio[{name}.{k}]", "log_ratios", weights, _POSITIVE, np.log, default)
    if trait.mixed == 2 and not trait.has_membership:
        yield _Entry(f"proportion[{name}.1]", "cuts", one, (0, 1), special.ndtri)
        yield _Entry(f"proportion[{name}.2]", "cuts", -one, (0, 1), special.ndtri)
