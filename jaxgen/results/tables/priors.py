"""The prior of each parameter of the summary, as quantiles of draws from the model's priors."""

import jax
import numpy as np
import xarray as xr

from jaxgen.design.covariances.matrix import CovarianceMatrix
from jaxgen.families.modifiers.mixture_parameters import Cuts, MembershipEffects
from jaxgen.families.outcomes.ordinal import Thresholds
from jaxgen.families.state import TraitState
from jaxgen.model.covariances.priors import HalfT, InverseWishart, Structured
from jaxgen.model.location_priors import LocationPrior
from jaxgen.model.position import Dispersion
from jaxgen.parameters.values import ParameterValues
from jaxgen.problem.problem import Problem

QUANTILE_SHARES = np.linspace(0.0125, 0.9875, 40)
_MOST_DRAWS, _MOST_VALUES = 20_000, 1_000_000
_FEWEST_EFFECTIVE = 400
_at_each = jax.jit(jax.vmap(Structured.at, (None, 0)))


def prior_dataset(problem: Problem) -> xr.Dataset:
    """A parameter is left out if its prior is improper, or is too constrained to draw from."""
    rng, parameters = np.random.default_rng(0), problem.parameters
    count = int(np.clip(_MOST_VALUES / len(parameters.names), 2_000, _MOST_DRAWS))
    roots = [_roots(matrix, count, rng) for matrix in parameters.matrices]
    shapes = [labelled.parameters.draw_prior(rng, count) for labelled in problem.families]
    for prior in problem.design.location_priors:
        shapes[prior.trait] = _in_total_sds(prior, roots, shapes[prior.trait])
    estimated = ((at, term) for at, term in enumerate(problem.terms) if term.estimates_parameters)
    of_terms = {at: term.parameters.draw_prior(rng, count) for at, term in estimated}
    named = parameters(Dispersion(roots, shapes, np.full((count, len(parameters.template.fixed)), np.nan), of_terms))
    found = {name: np.quantile(own, QUANTILE_SHARES) for name, own in named.items() if np.isfinite(own).all()}
    if not any(own.power for own in problem.families):  # there, priors are stated on another scale
        found |= {name: quantiles(QUANTILE_SHARES) for name, quantiles in problem.stated.priors.items()}
    values = np.reshape(list(found.values()), (len(found), len(QUANTILE_SHARES)))
    return xr.Dataset(
        {"quantiles": (("parameter", "share"), values)},
        {"parameter": np.array(list(found), object), "share": QUANTILE_SHARES},
    )


def _roots(matrix: CovarianceMatrix, count: int, rng: np.random.Generator) -> np.ndarray:
    prior, p = matrix.prior, len(matrix.components)
    if matrix.known_root is not None:
        return np.broadcast_to(matrix.known_root, (count, p, p))
    if isinstance(prior, Structured):
        return _resampled(prior, count, rng)
    if isinstance(prior, HalfT):
        df, scale = prior.df + p - 1, np.eye(p) * prior.scale * np.sqrt(prior.df * rng.chisquare(1, (count, 1, p)))
    elif isinstance(prior, InverseWishart) and prior.df > 0:
        df, scale = prior.df, prior.scale_root
    else:
        return np.full((count, p, p), np.nan)
    pivots = np.sqrt(rng.chisquare(df - np.arange(p)[::-1], (count, 1, p)).clip(1e-100))
    return scale @ np.linalg.inv(np.eye(p) * pivots + np.tril(rng.standard_normal((count, p, p)), -1))


def _resampled(prior: Structured, count: int, rng: np.random.Generator) -> np.ndarray:
    """By importance, from heavy-tailed draws of the free coordinates."""
    free, steps = list(prior.form.free), rng.standard_t(3, (count, len(prior.form.free)))
    points = np.tile(centre := prior.form.values.copy(), (count, 1))
    if isinstance(whole := prior.whole, InverseWishart) and whole.df > 0:
        centre[: prior.form.size] = np.log((whole.scale_root**2).sum(axis=1) / whole.df) / 2
    points[:, free] = centre[free] + steps / np.sqrt(prior.stiffness[free])
    roots, logs = (np.asarray(x, float) for x in _at_each(prior, points))
    logs = np.where(np.isfinite(logs), logs + 2 * np.log1p(steps**2 / 3).sum(axis=1), -1e30)
    weights = np.exp(logs - logs.max())
    is_sound = (
        logs.max() > -1e30 and weights.sum() ** 2 > _FEWEST_EFFECTIVE * (weights**2).sum() and not prior.form.shared
    )
    return roots[rng.choice(count, count, p=weights / weights.sum())] if is_sound else np.nan * roots


def _in_total_sds(prior: LocationPrior, roots: list[np.ndarray], shape: ParameterValues) -> ParameterValues:
    """Scalings are taken to be 1."""
    total_sd = np.sqrt(prior.total_variance(roots, TraitState(shape, (), None, None)))[..., None]
    keys = [key for key in (Thresholds.key, Cuts.key, MembershipEffects.key) if key in shape]
    return shape.replace(**{key: shape[key] * total_sd for key in keys})
