"""Draws of a case's covariance matrices from their prior: direct ones, or by Metropolis where they are constrained."""

import numpy as np
from scipy import stats

from jaxgen.model.covariances.priors import Conjugate, Structured
from tests import dense

_STEPS = 300


def draw_roots(case, problem, rng, count):
    """In the sampler's units, the residual's last."""
    roots, matrices = {}, problem.parameters.matrices
    constrained = [matrix for matrix in matrices if _is_constrained(matrix)]
    for group in (
        [m for m in constrained if m.prior.form.shared],
        *([m] for m in constrained if not m.prior.form.shared),
    ):
        roots |= _walked(case, group, rng, count) if group else {}
    for matrix in (matrix for matrix in matrices if matrix.name not in roots):
        if matrix.prior is None:
            roots[matrix.name] = np.broadcast_to(matrix.known_root, (count, *matrix.known_root.shape))
        else:
            roots[matrix.name] = (
                np.linalg.cholesky(dense.draw_prior(case.prior(matrix.level), rng, count)) / _units(matrix)[:, None]
            )
    for matrix in (matrix for matrix in matrices[:-1] if isinstance(matrix.prior, Conjugate)):
        # Interweaving moves L's diagonal through 0, and its density is the same on either side.
        roots[matrix.name] = roots[matrix.name] * rng.choice([-1, 1], (count, 1, len(matrix.components)))
    return [roots[matrix.name] for matrix in matrices]


def _units(matrix):
    """Those that priors are given in."""
    return matrix.units / [component.stretch for component in matrix.components]


def _is_constrained(matrix):
    if not isinstance(matrix.prior, Structured):
        return False
    form = matrix.prior.form
    return bool(form.shared or not matrix.pattern.is_saturated or len(form.free) < len(form.values))


def _walked(case, group, rng, count):
    """Many independent random walks in the free coordinates. A shared λ is the first matrix's, in the user's units."""
    forms = [matrix.prior.form for matrix in group]

    def tied(points):
        for matrix, form, point in zip(group[1:], forms[1:], points[1:], strict=True):
            point[:, form.shared] = points[0][:, forms[0].shared] * _slope_units(group[0]) / _slope_units(matrix)
        return points

    def log_density(points):
        return sum(_log_density(case, matrix, point) for matrix, point in zip(group, points, strict=True))

    points = [np.tile(form.values, (count, 1)) for form in forms]
    current, size = log_density(points), sum(len(form.free) for form in forms)
    for _ in range(_STEPS):
        steps = [
            rng.normal(0, 0.8 / size**0.5, own.shape) * np.isin(range(own.shape[1]), f.free)
            for own, f in zip(points, forms, strict=True)
        ]
        proposed = tied([point + step for point, step in zip(points, steps, strict=True)])
        density = log_density(proposed)
        accepted = np.log(rng.random(count)) < density - current
        points = [np.where(accepted[:, None], new, old) for new, old in zip(proposed, points, strict=True)]
        current = np.where(accepted, density, current)
    return {m.name: np.linalg.cholesky(m.prior.form.covariance(point)) for m, point in zip(group, points, strict=True)}


def _slope_units(matrix):
    return np.array([_units(matrix)[effect] / _units(matrix)[cause] for cause, effect in matrix.pattern.paths])


def _log_density(case, matrix, point):
    """The whole prior as a density on log SDs, correlations and standardised λs, or one prior for each of them."""
    form, names, p = matrix.prior.form, [c.name for c in matrix.components], len(matrix.components)
    with np.errstate(all="ignore"):
        g = np.nan_to_num(form.covariance(point)) * np.outer(_units(matrix), _units(matrix))
    possible = np.all([np.linalg.det(g[:, :k, :k]) > 0 for k in range(1, p + 1)], axis=0)
    g = np.where(possible[:, None, None], g, np.eye(p))
    variances, (_, stretched, slopes) = np.diagonal(g, axis1=1, axis2=2), form.split(point)
    total = np.log1p(-(np.tanh(stretched) ** 2)).sum(axis=1)
    stated = {name: next(iter(own.items())) for name, own in case.top.get("prior", {}).items()}
    for (a, b), slope in zip(form.paths, (slopes * _slope_units(matrix)).T, strict=True):
        normal = stated.get(f"lambda[{names[a]},{names[b]}]")
        total += (
            stats.norm.logpdf(slope, *normal[1].values()) if normal else 0.5 * np.log(variances[:, a] / variances[:, b])
        )
    if matrix.level in case.priors:
        total += _log_whole(case.prior(matrix.level), g) + (p + 1) / 2 * np.log(variances).sum(axis=1)
    for name, own, unit in (
        zip(names, variances.T, _units(matrix), strict=True) if matrix.level not in case.priors else ()
    ):
        lognormal = stated.get(f"var[{name}]")
        total += (
            stats.norm.logpdf(np.log(own), *lognormal[1].values())
            if lognormal
            else stats.t.logpdf(own**0.5 / unit, 2) + np.log(own) / 2
        )
    return np.where(possible, total, -np.inf)


def _log_whole(prior, g):
    (kind, own), p, inverse = *prior.items(), g.shape[1], np.linalg.inv(g)
    if kind == "inverse_wishart":
        return -0.5 * ((own["df"] + p + 1) * np.linalg.slogdet(g)[1] + (inverse * own["scale"]).sum(axis=(1, 2)))
    rates = own["df"] * np.diagonal(inverse, axis1=1, axis2=2) + np.array(own["scale"]) ** -2.0
    return -0.5 * ((own["df"] + 2 * p) * np.linalg.slogdet(g)[1] + (own["df"] + p) * np.log(rates).sum(axis=1))
