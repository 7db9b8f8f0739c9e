"""From parameters by name, in the user's units, back to the matrices and shapes that give them."""

import graphlib
from collections.abc import Mapping

import numpy as np
from scipy import special

from jaxgen.design.covariances.matrix import CovarianceMatrix
from jaxgen.design.families import LabelledFamily
from jaxgen.design.fixed.submodel_terms import SubmodelTerms
from jaxgen.design.variance_shares import split
from jaxgen.errors import InputError, listing
from jaxgen.families.state import Shape
from jaxgen.model.covariances.priors import Structured
from jaxgen.model.position import Dispersion
from jaxgen.problem.problem import Problem
from jaxgen.spec.model import RESIDUAL
from jaxgen.spec.trait import MEMBERSHIP

FLOOR = 1e-9  # added to every variance, so that a matrix on the boundary has a root


class GivenValues:
    """Unless it is `strict`, covariances and effects that are not mentioned are 0, and ratios 1."""

    def __init__(self, values: Mapping[str, float], source: str, strict: bool) -> None:
        self.values, self.source, self._strict, self.lacking = values, source, strict, list[str]()

    def find(self, *names: str) -> float | None:
        return next((self.values[name] for name in names if name in self.values), None)

    def __call__(self, *names: str, default: float | None = None, above: float = -np.inf) -> float:
        """What is lacking is noted, so that one message can list it all."""
        if (value := self.find(*names)) is not None:
            if not above < value < np.inf:
                raise InputError(f"{self.source}: {names[0]} = {value:g} is not above {above:g}. Correct it.")
            return value
        self.lacking += names[: default is None or self._strict]
        return max(above, 0) + 0.5 if default is None else default


def dispersion_from(problem: Problem, given: GivenValues) -> Dispersion:
    """Known matrices stay as they are."""
    shapes = [_shape(labelled, given) for labelled in problem.families]
    factors, roots = [own.factor(shape) for own, shape in zip(problem.families, shapes, strict=True)], []
    covariances = [
        None if own.prior is None else _covariance(own, problem, given) for own in problem.parameters.matrices
    ]
    observed = problem.parameters.observed
    slopes = [given.find(name) or 0 for name, _ in observed.named(observed.offsets)]
    if given.lacking:
        raise InputError(
            f"{given.source} has no value of {listing(given.lacking, 20)}. Add them, or state them as known."
        )
    for matrix, covariance in zip(problem.parameters.matrices, covariances, strict=True):
        units = matrix.units * [factors[c.trait] ** c.is_on_mean for c in matrix.components]
        roots.append(
            matrix.known_root if covariance is None else _root(matrix, covariance / np.outer(units, units), given)
        )
    fixed = np.linalg.lstsq(observed.weights, slopes - observed.offsets)[0] if slopes else np.zeros(0)
    in_units = problem.parameters.covariances(Dispersion(roots, shapes, fixed))
    for at, shape in enumerate(shapes):
        random = split(problem.terms, at, [MEMBERSHIP], problem.records, None).of(in_units).get("total", 0)
        shapes[at] = shape._replace(cuts=shape.cuts * np.sqrt(1 + random + (shape.membership**2).sum()))
    return Dispersion(roots, shapes, fixed)


def _shape(labelled: LabelledFamily, given: GivenValues) -> Shape:
    """Its cuts are those of a liability with variance 1."""
    name, family, shape = labelled.trait.name, labelled.arrays, labelled.blank

    def rising(kind: str, count: int) -> np.ndarray:
        values = np.array([given(f"{kind}[{name}.{k + 2}]", above=0) for k in range(count)])
        if not given.lacking and (np.diff(values) <= 0).any():
            raise InputError(
                f"{given.source}: the values of {kind}[{name}.2] and onwards do not rise. Put them in order."
            )
        return values

    if family.tails and family.estimates_nu:
        shape = shape._replace(log_nu=np.log([given(f"nu[{name}]", above=family.tails.least)]))
    if family.boxcox:
        shape = shape._replace(power=np.array([given(f"boxcox[{name}]")]))
    later = [given(f"proportion[{name}.{k + 2}]", above=0) for k in range(len(shape.cuts))]
    if not given.lacking and sum(later) >= 1:
        raise InputError(f"{given.source}: the proportions of {name} leave none for its first component. Lower them.")
    ratios = [given(f"ratio[{name}.{label}]", default=1, above=0) for label in labelled.variance.contrasts]
    members = [given(f"{MEMBERSHIP}[{name}.{label}]", default=0) for label in labelled.membership.contrasts]
    return shape._replace(
        thresholds=rising("threshold", len(shape.thresholds)),
        variance=_coefficients(labelled.variance, np.log(ratios)),
        log_excess=np.log([given(f"alpha[{name}.{group}]", above=1) - 1 for group in labelled.scalings]),
        shifts=rising("shift", len(shape.shifts)) / (labelled.unit * labelled.factor(shape)),
        log_ratios=np.log([_component_ratio(name, k + 2, given) for k in range(len(shape.log_ratios))]),
        cuts=special.ndtri(1 - np.cumsum(later[::-1])[::-1]),
        membership=_coefficients(labelled.membership, np.array(members)),
    )


def _coefficients(terms: SubmodelTerms, contrasts: np.ndarray) -> np.ndarray:
    return np.linalg.lstsq(np.array(list(terms.contrasts.values())), contrasts)[0] if len(contrasts) else np.zeros(0)


def _component_ratio(trait: str, k: int, given: GivenValues) -> float:
    own, first = (given.find(f"var[{trait}.{number}.{RESIDUAL}]") for number in (k, 1))
    return given(f"ratio[{trait}.{k}]", default=own / first if own and first else 1, above=0)


def _covariance(matrix: CovarianceMatrix, problem: Problem, given: GivenValues) -> np.ndarray:
    """Causes first. An effect's covariances are as given, or else those that its λs imply."""
    names, paths, free = [c.name for c in matrix.components], matrix.pattern.paths, matrix.pattern.correlated()
    causes = {k: [cause for cause, effect in paths if effect == k] for k in range(len(names))}
    covariance, done = np.zeros((len(names), len(names))), list[int]()
    for k in graphlib.TopologicalSorter(causes).static_order():
        slopes, component = np.zeros(len(names)), matrix.components[k]
        slopes[causes[k]] = [given.find(f"lambda[{names[cause]},{names[k]}]") or 0 for cause in causes[k]]
        implied, own = covariance @ slopes, given.find(f"var_own[{names[k]}]")
        if component.role == RESIDUAL and problem.model.trait[component.trait].is_ordinal:
            covariance[k, k] = 1
        elif own is None or given.find(f"var[{names[k]}]") is not None:
            covariance[k, k] = given(f"var[{names[k]}]", above=-FLOOR)
        else:
            covariance[k, k] = own + implied @ slopes
        for j in (j for j in done if (min(j, k), max(j, k)) in free):
            both = f"[{names[j]},{names[k]}]", f"[{names[k]},{names[j]}]"
            correlation = given.find(*(f"cor{pair}" for pair in both))
            default = implied[j] if correlation is None else correlation * np.sqrt(covariance[j, j] * covariance[k, k])
            covariance[j, k] = covariance[k, j] = given(*(f"cov{pair}" for pair in both), default=default)
        done.append(k)
    return covariance


def _root(matrix: CovarianceMatrix, covariance: np.ndarray, given: GivenValues) -> np.ndarray:
    covariance += np.diag(FLOOR + 1e-8 * np.diag(covariance))  # a run holds nine digits, and may be on a boundary
    if isinstance(matrix.prior, Structured) and np.linalg.eigvalsh(covariance)[0] > 0:
        covariance = matrix.prior.form.covariance(matrix.prior.form.coordinates(covariance))
    if not np.isfinite(covariance).all() or np.linalg.eigvalsh(covariance)[0] <= 0:
        raise InputError(
            f"{given.source}: the values of '{matrix.name}' are not possible together. Lower its covariances."
        )
    return np.linalg.cholesky(covariance)
