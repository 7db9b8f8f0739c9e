"""The prior of a matrix that has zeros, paths, or statements about its single parameters.

Such a matrix is held as the coordinates of a `Form`: its log standard deviations, the atanh of its correlations, and
then its paths' λs.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from jaxgen.design.covariances.components import Component, prior_units, units
from jaxgen.design.covariances.patterns import Pattern
from jaxgen.model.covariances import priors
from jaxgen.model.covariances.forms import Form
from jaxgen.parameters.priors import UNLIMITED, HalfTOfRoot, InverseGamma, Limits, PriorInUnits
from jaxgen.parameters.stated import Stated, Statement

_LARGEST_COORDINATE = 30  # the ends of a prior's likely range are clipped to this, since they may be infinite
_NARROWEST_RANGE = 1e-6
_MOST_ADJUSTMENTS = 40  # in the search for a valid point
_ADJUSTMENT = 0.3  # of a log standard deviation
_LEAST_EIGENVALUE = 1e-4  # of a correlation matrix that counts as regular


class _Parameter(NamedTuple):
    """The variance, correlation or λ behind one coordinate.

    It has several `names` if its components can be given in either order, and none if users cannot set it.
    `to_coordinate` takes its value in the sampler's units. Known values are divided by `unit` to reach those, and
    priors by `prior_unit`.
    """

    names: tuple[str, ...]
    limits: Limits
    to_coordinate: Callable[[np.ndarray], np.ndarray]
    unit: float
    prior_unit: float


def _log_deviation(variance: np.ndarray) -> np.ndarray:
    return np.log(variance) / 2


def _parameters(components: list[Component], pattern: Pattern) -> list[_Parameter]:
    """The parameter of each coordinate.

    Where a path leads to a component, its correlations are those of its remainder, and these have no names.
    """
    names = [component.name for component in components]
    unit = units(components)
    prior_unit = prior_units(components)
    path_ends = {effect for _, effect in pattern.paths}

    parameters = []
    for index, name in enumerate(names):
        squared_units = unit[index] ** 2, prior_unit[index] ** 2
        parameters.append(_Parameter((f"var[{name}]",), (0, np.inf), _log_deviation, *squared_units))
    for first, second in pattern.pairs:
        both_orders = f"cor[{names[first]},{names[second]}]", f"cor[{names[second]},{names[first]}]"
        is_of_remainder = first in path_ends or second in path_ends
        parameters.append(_Parameter(() if is_of_remainder else both_orders, (-1, 1), np.arctanh, 1, 1))
    for cause, effect in pattern.paths:
        name = f"lambda[{names[cause]},{names[effect]}]"
        unit_ratios = unit[effect] / unit[cause], prior_unit[effect] / prior_unit[cause]
        parameters.append(_Parameter((name,), UNLIMITED, np.positive, *unit_ratios))
    return parameters


@dataclass(frozen=True)
class SingleParameters:
    """A matrix's parameters, each with what `[known]` or `[prior]` states about it.

    The design fixes the variances of the components in `unit_variances` at 1. A matrix `shares_paths` if its λs are
    also those of the other matrices.
    """

    pattern: Pattern
    parameters: list[_Parameter]
    statements: list[Statement]
    unit_variances: Sequence[int]
    shares_paths: bool

    @classmethod
    def read(
        cls,
        components: list[Component],
        pattern: Pattern,
        stated: Stated,
        unit_variances: Sequence[int],
        shares_paths: bool,
    ) -> Self:
        parameters = _parameters(components, pattern)
        statements = []
        for index, parameter in enumerate(parameters):
            if parameter.names and index not in unit_variances:
                name, *aliases = parameter.names
                statements.append(stated(name, parameter.limits, *aliases))
            else:
                statements.append(Statement())
        return cls(pattern, parameters, statements, unit_variances, shares_paths)

    def stated_names(self) -> list[str]:
        """The names of the parameters that have a known value or a stated prior."""
        return [parameter.names[0] for parameter, statement in self._with_statements() if statement]

    def names_with_priors(self) -> list[str]:
        return [parameter.names[0] for parameter, statement in self._with_statements() if statement.prior is not None]

    def _with_statements(self) -> list[tuple[_Parameter, Statement]]:
        return list(zip(self.parameters, self.statements, strict=True))

    @property
    def is_unconstrained(self) -> bool:
        """Whether the matrix may take any value, and no single parameter is stated, fixed or shared."""
        return self.pattern.is_saturated and not (self.stated_names() or self.unit_variances or self.shares_paths)

    def conjugate(self) -> priors.Conjugate | None:
        """A lone variance's stated prior as the prior of a 1 × 1 matrix, if it is inverse gamma or half-t."""
        if len(self.statements) > 1:
            return None
        prior = self.statements[0].prior
        unit = self.parameters[0].prior_unit
        if isinstance(prior, InverseGamma):
            return priors.InverseWishart(np.sqrt([[2 * prior.scale / unit]]), 2 * prior.shape)
        if isinstance(prior, HalfTOfRoot):
            return priors.HalfT(np.array([prior.scale / unit**0.5]), prior.df)
        return None

    def structured(self, whole_prior: priors.Conjugate) -> priors.StructuredPrior | None:
        """The prior of the coordinates, or None if the statements are not possible together.

        It is `whole_prior`, conditioned on the form, unless some single parameter has a stated prior. The other
        variances then get half-t standard deviations, and the other correlations are uniform.
        """
        values, stiffness = self._values_and_stiffness()
        form = self._valid_form(values)
        if form is None:
            return None
        stated_priors = self._stated_priors()
        if stated_priors:
            default = PriorInUnits(HalfTOfRoot(1.0, 2.0), np.float64(1))
            of_variances = {index: default for index in form.free if index < self.pattern.size}
            return priors.StructuredPrior(form, None, of_variances | stated_priors, stiffness, tuple(stated_priors))
        if isinstance(whole_prior, priors.InverseWishart):
            is_variance = np.arange(len(values)) < self.pattern.size
            stiffness = np.maximum(1, whole_prior.df * np.where(is_variance, 2, 1))
        return priors.StructuredPrior(form, whole_prior, {}, stiffness, ())

    def _stated_priors(self) -> dict[int, PriorInUnits]:
        """The priors that the user states, by coordinate."""
        stated_priors = {}
        for index, (parameter, statement) in enumerate(self._with_statements()):
            if statement.prior is not None:
                stated_priors[index] = PriorInUnits(statement.prior, np.float64(parameter.prior_unit))
        return stated_priors

    def _values_and_stiffness(self) -> tuple[np.ndarray, np.ndarray]:
        """A value for each coordinate, and roughly what a stated prior adds to its precision, which is at least 1.

        The value is the known one, or else the nearest to 0 that any stated prior makes likely.
        """
        values = np.zeros(len(self.parameters))
        stiffness = np.ones(len(self.parameters))
        for index, (parameter, statement) in enumerate(self._with_statements()):
            if statement.known is not None:
                values[index] = parameter.to_coordinate(np.array(statement.known / parameter.unit))
            elif statement.prior is not None:
                with np.errstate(all="ignore"):
                    likely_range = parameter.to_coordinate(statement.likely_range / parameter.prior_unit)
                lower, upper = likely_range.clip(-_LARGEST_COORDINATE, _LARGEST_COORDINATE)
                values[index] = np.clip(0, lower, upper)
                two_deviations = max(upper - lower, _NARROWEST_RANGE)
                stiffness[index] = max(1, 4 / two_deviations**2)
        return values, stiffness

    def _valid_form(self, values: np.ndarray) -> Form | None:
        """The form, with these values adjusted in place until they make a valid matrix. None if they never do.

        An effect's variance must exceed what its causes give it. So it is raised, or else its cause's is lowered.
        """
        paths = self.pattern.paths
        count = len(values)
        unknown = [index for index, statement in enumerate(self.statements) if statement.known is None]
        free = tuple(index for index in unknown if index not in self.unit_variances)
        adjustable = {index for index in free if not self.statements[index]}
        shared = tuple(range(count - len(paths), count)) if self.shares_paths else ()
        for _ in range(_MOST_ADJUSTMENTS):
            form = Form(values, self.pattern.pairs, paths, free, shared)
            if root_of(form, values) is not None:
                return form
            for cause, effect in paths:
                if effect in adjustable:
                    values[effect] += _ADJUSTMENT
                elif cause in adjustable:
                    values[cause] -= _ADJUSTMENT
        return None


def root_of(form: Form, coordinates: np.ndarray) -> np.ndarray | None:
    """The Cholesky root of the matrix at these coordinates, or None if it would be singular or nearly so."""
    with np.errstate(all="ignore"):
        covariance = form.covariance(coordinates)
    if not np.isfinite(covariance).all():
        return None
    margin = _LEAST_EIGENVALUE * np.diag(np.diag(covariance))
    if np.linalg.eigvalsh(covariance - margin)[0] <= 0:
        return None
    return np.linalg.cholesky(covariance)
