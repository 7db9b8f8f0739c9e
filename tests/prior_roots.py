"""Draws of a case's covariance matrices from their prior: direct ones, or by Metropolis where they are constrained."""

import numpy as np
from scipy import stats

from jaxgen.model.covariances.priors import Conjugate, StructuredPrior
from tests import dense

_STEPS = 300
_STEP_LENGTH = 0.8


def draw_roots(case, problem, rng, count):
    """So many roots of each matrix, in the sampler's units. The residual's come last."""
    matrices = problem.parameters.matrices
    constrained = [matrix for matrix in matrices if _is_constrained(matrix)]
    sharing = [matrix for matrix in constrained if matrix.prior.form.shared]
    roots = _draw_by_metropolis(case, sharing, rng, count) if sharing else {}
    for matrix in constrained:
        if not matrix.prior.form.shared:
            roots |= _draw_by_metropolis(case, [matrix], rng, count)
    for matrix in matrices:
        if matrix.name not in roots:
            roots[matrix.name] = _draw_directly(case, matrix, rng, count)

    # Interweaving moves the diagonal of a random term's L through 0, and its density is the same on either side.
    for matrix in matrices[:-1]:
        if isinstance(matrix.prior, Conjugate):
            roots[matrix.name] = roots[matrix.name] * rng.choice([-1, 1], (count, 1, len(matrix.components)))
    return [roots[matrix.name] for matrix in matrices]


def _prior_units(matrix):
    """The units that the priors of its components are given in."""
    return matrix.units / [component.stretch for component in matrix.components]


def _slope_units(matrix):
    units = _prior_units(matrix)
    return np.array([units[effect] / units[cause] for cause, effect in matrix.pattern.paths])


def _is_constrained(matrix):
    if not isinstance(matrix.prior, StructuredPrior):
        return False
    form = matrix.prior.form
    return bool(form.shared or not matrix.pattern.is_saturated or len(form.free) < len(form.values))


def _draw_directly(case, matrix, rng, count):
    if matrix.prior is None:
        return np.broadcast_to(matrix.known_root, (count, *matrix.known_root.shape))
    covariances = dense.draw_prior(case.prior(matrix.level), rng, count)
    return np.linalg.cholesky(covariances) / _prior_units(matrix)[:, None]


def _draw_by_metropolis(case, matrices, rng, count):
    """Many independent random walks in the free coordinates. A shared λ is the first matrix's, in the user's units."""
    forms = [matrix.prior.form for matrix in matrices]
    step_sd = _STEP_LENGTH / sum(len(form.free) for form in forms) ** 0.5

    def propose(points):
        proposals = []
        for form, point in zip(forms, points, strict=True):
            is_free = np.isin(range(point.shape[1]), form.free)
            proposals.append(point + rng.normal(0, step_sd, point.shape) * is_free)
        for matrix, form, proposal in zip(matrices[1:], forms[1:], proposals[1:], strict=True):
            slopes = proposals[0][:, forms[0].shared] * _slope_units(matrices[0])
            proposal[:, form.shared] = slopes / _slope_units(matrix)
        return proposals

    def log_density(points):
        return sum(_log_density(case, matrix, point) for matrix, point in zip(matrices, points, strict=True))

    points = [np.tile(form.values, (count, 1)) for form in forms]
    current = log_density(points)
    for _ in range(_STEPS):
        proposals = propose(points)
        proposed = log_density(proposals)
        is_accepted = np.log(rng.random(count)) < proposed - current
        points = [np.where(is_accepted[:, None], new, old) for new, old in zip(proposals, points, strict=True)]
        current = np.where(is_accepted, proposed, current)

    roots = {}
    for matrix, form, point in zip(matrices, forms, points, strict=True):
        roots[matrix.name] = np.linalg.cholesky(form.covariance(point))
    return roots


def _log_density(case, matrix, point):
    """The whole prior as a density on log SDs, correlations and standardised λs, or one prior for each of them."""
    form = matrix.prior.form
    size = len(matrix.components)
    units = _prior_units(matrix)
    with np.errstate(all="ignore"):
        covariance = np.nan_to_num(form.covariance(point)) * np.outer(units, units)
    is_possible = np.all([np.linalg.det(covariance[:, :k, :k]) > 0 for k in range(1, size + 1)], axis=0)
    covariance = np.where(is_possible[:, None, None], covariance, np.eye(size))
    variances = np.diagonal(covariance, axis1=1, axis2=2)
    _, atanh_correlations, slopes = form.split(point)
    names = [component.name for component in matrix.components]

    total = np.log1p(-(np.tanh(atanh_correlations) ** 2)).sum(axis=1)
    for (cause, effect), slope in zip(form.paths, (slopes * _slope_units(matrix)).T, strict=True):
        normal = _stated_prior(case, f"lambda[{names[cause]},{names[effect]}]")
        if normal:
            total += stats.norm.logpdf(slope, *normal)
        else:
            total += 0.5 * np.log(variances[:, cause] / variances[:, effect])

    if matrix.level in case.priors:
        log_jacobian = (size + 1) / 2 * np.log(variances).sum(axis=1)
        total += _log_whole_prior(case.prior(matrix.level), covariance) + log_jacobian
    else:
        for name, variance, unit in zip(names, variances.T, units, strict=True):
            total += _log_prior_of_log_variance(_stated_prior(case, f"var[{name}]"), variance, unit)
    return np.where(is_possible, total, -np.inf)


def _stated_prior(case, name):
    """The parameters of the prior that the case states for this name, or None."""
    if name not in case.top.get("prior", {}):
        return None
    (parameters,) = case.top["prior"][name].values()
    return list(parameters.values())


def _log_prior_of_log_variance(lognormal, variance, unit):
    if lognormal:
        return stats.norm.logpdf(np.log(variance), *lognormal)
    return stats.t.logpdf(variance**0.5 / unit, 2) + np.log(variance) / 2


def _log_whole_prior(prior, covariance):
    ((kind, parameters),) = prior.items()
    df = parameters["df"]
    scale = np.array(parameters["scale"])
    size = covariance.shape[1]
    inverse = np.linalg.inv(covariance)
    _, log_determinant = np.linalg.slogdet(covariance)
    if kind == "inverse_wishart":
        return -0.5 * ((df + size + 1) * log_determinant + (inverse * scale).sum(axis=(1, 2)))
    rates = df * np.diagonal(inverse, axis1=1, axis2=2) + scale**-2.0
    return -0.5 * ((df + 2 * size) * log_determinant + (df + size) * np.log(rates).sum(axis=1))
