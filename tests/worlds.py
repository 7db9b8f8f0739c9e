"""Parameters and records drawn from a case's priors and model, with NumPy and SciPy alone."""

from dataclasses import replace
from functools import lru_cache
from unittest import mock

import equinox as eqx
import jax
import numpy as np

import jaxgen
from jaxgen.design import families, fixed
from jaxgen.model.family import Shape, Unknowns
from jaxgen.model.joint import Position
from jaxgen.model.terms import Effects
from jaxgen.sampler.explore import Tuning
from jaxgen.sampler.tuning import _tunable
from tests import cases, dense


def _posterior(case):
    """With priors narrow enough that the records are seldom all alike, and Hamiltonian steps long enough to tell."""
    with (
        mock.patch.multiple(fixed, COLUMN_SD=0.7, LEVEL_SD=0.5),
        mock.patch.multiple(families, GAP_SD=1.5, LOG_VARIANCE_SD=0.7),
    ):
        posterior = jaxgen.Posterior(case.model())
    tunings = []
    for step, distinct in _tunable(posterior.cycle):
        own, rows = step.stiffness, float(distinct.counts.sum())
        firm = jax.tree.map(lambda x, rows=rows: x + rows, own)._replace(
            nu=own.nu + 1, alpha=own.alpha + 2, scalings=own.scalings + 20
        )
        axes = np.diag(np.concatenate([np.ravel(part) for part in firm]) ** -0.5)
        tunings.append(Tuning(np.float32(axes), np.float32(0.5), np.float32(0)))
    if tunings:
        posterior.cycle = eqx.tree_at(
            lambda cycle: [step.tuning for step, _ in _tunable(cycle)], posterior.cycle, tunings
        )
    return posterior


def _root(case, problem, matrix, rng, count):
    """Where R is constrained, the prior is conditioned on that by keeping the draws that come close."""
    if matrix.prior is None:
        return np.broadcast_to(matrix.known_root, (count, *matrix.known_root.shape))
    p, observed = len(matrix.components), problem.design.residuals.observed
    zero, unit = np.zeros((p, p), bool), np.zeros(p, bool)
    if matrix.name == "residual":
        zero, unit = ~(observed @ observed.T), np.isin(range(p), list(problem.records.categories))
    draws = dense.draw_prior(case.prior(matrix.name), rng, count * (100 if zero.any() or unit.any() else 1))
    deviation = np.sqrt(np.diagonal(draws, axis1=1, axis2=2))
    correlation = draws / deviation[:, None] / deviation[..., None]
    distance = np.maximum(np.abs(correlation * zero).max(axis=(1, 2)), np.abs(np.log(deviation) * unit).max(axis=1))
    near = np.argsort(distance, kind="stable")[:count]
    return (
        np.linalg.cholesky(correlation[near] * ~zero) * (np.where(unit, 1, deviation[near]) / matrix.units)[..., None]
    )


def _unknowns(labelled, rows, rng, count):
    """A trait's own unknowns, and the multipliers of its rows' residual variances."""
    family, blank = labelled.family, labelled.blank
    gaps = np.abs(rng.normal(0, family.gap_precision**-0.5, (count, len(blank.thresholds))))
    least = {"t": 2, "slash": 1}.get(labelled.trait.tails, 0)
    nu = 1 / rng.uniform(1 / 1001, 1 / (1 + least), (count, len(blank.log_nu))) - 1
    alpha = 2 / rng.random((count, len(blank.log_excess))) - 1
    coefficients = rng.normal(0, family.variance_precision**-0.5, (count, len(blank.variance)))
    multiplier, scalings, inflation = np.exp(coefficients @ family.variance_columns), [], None
    for own, cell in zip(alpha.T, family.scalings, strict=True):
        scalings.append((own[:, None] - 1) / rng.gamma(own[:, None], size=(count, cell.max() + 1)))
        multiplier *= scalings[-1][:, cell]
    if least:
        weights = rng.gamma(nu / 2, 2 / nu, (count, rows)) if least == 2 else rng.beta(nu, 1, (count, rows))
        multiplier, inflation = multiplier / weights, -np.log(weights)
    shape = Shape(np.cumsum(gaps, axis=1), np.log(nu), coefficients, np.log(alpha - 1))
    return Unknowns(shape, tuple(map(np.log, scalings)), None, inflation), multiplier


def _observe(family, own, latent, rng):
    """What is recorded of the latent values: the response, and the intervals."""
    if family.intervals is None:
        return latent, None
    if family.is_ordinal:
        category = (latent[..., None] > np.pad(own.shape.thresholds, ((0, 0), (1, 0)))[:, None]).sum(axis=2)
        response = np.zeros_like(latent)
        intervals = [families.category_intervals(row, own.shape.thresholds.shape[1] + 2) for row in category]
    else:
        low, high = rng.normal(-1, 0.3, latent.shape[1]), rng.uniform(0.3, 1, latent.shape[1])
        response, sides = np.clip(latent, low, high), 1 * (latent > high) - (latent < low)
        intervals = list(map(families.censoring_intervals, response, sides))
    return response, type(intervals[0])(
        *(None if part[0] is None else np.array(part) for part in zip(*intervals, strict=True))
    )


@lru_cache(3)
def worlds(name):
    """A posterior, then positions, and then records in the sampler's units: responses and each trait's intervals."""
    case, rng = cases.case(name), np.random.default_rng(7)
    count = 5_000 if case.keys else 20_000  # each world with heavy tails needs tables of its own
    posterior, model = _posterior(case), dense.MixedModel(case)
    problem, random, scale = posterior.problem, [], posterior.problem.design.residuals.scale
    *roots, residual_root = (_root(case, problem, matrix, rng, count) for matrix in problem.parameters.matrices)
    for term, root in zip(problem.terms, roots, strict=True):
        levels = term.levels[term.held]
        a = np.linalg.cholesky(model.structure(term.matrix.name).loc[levels, levels])
        random.append(Effects(rng.standard_normal((*root.shape[:2], len(levels))) @ a.T, root))
    effects = np.zeros((count, problem.fixed.size))
    if (prior := problem.fixed.prior) is not None:
        proper = prior.precision > 0
        effects[:, proper] = rng.normal(prior.centre[proper], prior.precision[proper] ** -0.5, (count, proper.sum()))
        for factor in problem.fixed.factors:
            effects[:, factor.place] *= factor.free.ravel()

    traits, multipliers = zip(
        *(_unknowns(family, scale.shape[1], rng, count) for family in problem.families), strict=True
    )
    positions = Position(effects, tuple(random), residual_root, traits)
    errors = residual_root @ rng.standard_normal((count, *scale.shape)) * np.stack(multipliers, axis=1) ** 0.5
    no_records = replace(posterior.design, response=0 * posterior.design.response)
    latent = errors / np.where(scale, scale, 1) - np.asarray(jax.jit(jax.vmap(no_records.residual))(positions))
    by_trait = list(zip(problem.design.families, traits, latent.swapaxes(0, 1), strict=True))
    responses, intervals = zip(*(_observe(*own, rng) for own in by_trait), strict=True)
    traits = tuple(own if family.intervals is None else own._replace(latent=values) for family, own, values in by_trait)
    drawn = positions._replace(traits=traits), (np.stack(responses, axis=1), list(intervals))
    return posterior, *jax.tree.map(lambda x: x if x.dtype == bool else np.float32(x), drawn)
