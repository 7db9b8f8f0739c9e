"""From parameters by name, in the user's units, back to the matrices and shapes that give them."""

import graphlib

import numpy as np

from jaxgen.design.covariances.matrix import CovarianceMatrix
from jaxgen.design.variance_shares import split
from jaxgen.errors import InputError, listing
from jaxgen.model.covariances.priors import Structured
from jaxgen.model.position import Dispersion
from jaxgen.parameters.given import GivenValues
from jaxgen.problem.problem import Problem
from jaxgen.spec.model import RESIDUAL
from jaxgen.spec.trait import MEMBERSHIP

FLOOR = 1e-9  # added to every variance, so that a matrix on the boundary has a root


def dispersion_from(problem: Problem, given: GivenValues) -> Dispersion:
    """Known matrices stay as they are."""
    shapes = [labelled.parameters.from_named(given) for labelled in problem.families]
    factors, roots = [own.factor(shape) for own, shape in zip(problem.families, shapes, strict=True)], []
    covariances = [
        None if own.prior is None else _covariance(own, problem, given) for own in problem.parameters.matrices
    ]
    of_terms = {
        at: term.parameters.from_named(given) for at, term in enumerate(problem.terms) if term.estimates_parameters
    }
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
        if problem.families[at].arrays.mixture is None:
            continue
        random = split(problem.terms, at, [MEMBERSHIP], problem.records, None).of(in_units).get("total", 0)
        shapes[at] = shape.replace(cuts=shape.cuts * np.sqrt(1 + random + (shape.membership**2).sum()))
    return Dispersion(roots, shapes, fixed, of_terms)


def _covariance(matrix: CovarianceMatrix, problem: Problem, given: GivenValues) -> np.ndarray:
    """Causes first. An effect's covariances are as given, or else those that its λs imply."""
    names, paths, free = [c.name for c in matrix.components], matrix.pattern.paths, matrix.pattern.correlated()
    causes = {k: [cause for cause, effect in paths if effect == k] for k in range(len(names))}
    covariance, done = np.zeros((len(names), len(names))), list[int]()
    for k in graphlib.TopologicalSorter(causes).static_order():
        slopes, component = np.zeros(len(names)), matrix.components[k]
        slopes[causes[k]] = [given.find(f"lambda[{names[cause]},{names[k]}]") or 0 for cause in causes[k]]
        implied, own = covariance @ slopes, given.find(f"var_own[{names[k]}]")
        if component.role == RESIDUAL and problem.design.families[component.trait].is_liability:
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
