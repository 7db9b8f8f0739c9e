"""Worlds drawn from a case's prior, each with its parameters and its own records."""

from dataclasses import replace
from functools import lru_cache, partial
from unittest import mock

import equinox as eqx
import jax
import numpy as np
from scipy import special

import jaxgen
from jaxgen.design import beliefs, families, fixed, side_terms
from jaxgen.families.continuous import censored
from jaxgen.model.boxcox import BoxCox
from jaxgen.model.position import Position
from jaxgen.model.terms import Effects, FixedPrior
from jaxgen.model.unknowns import Shape, Unknowns
from jaxgen.sampler.explore import Tuning
from jaxgen.sampler.tuning import _tunable
from tests import cases
from tests.prior_roots import draw_roots

SD = 0.7  # of priors narrow enough that the records are seldom all alike


class ProperEffects(fixed.FixedEffects):
    """A Box-Cox scale, a mixture and censoring all make the fixed effects' values matter, so they need a prior."""

    def __init__(self, traits, records):
        super().__init__(traits, records)
        if any(trait.is_transformed or trait.mixed > 1 for trait in traits):
            self.prior = FixedPrior(np.zeros(self.size), np.full(self.size, SD**-2))


def _posterior(case):
    """With Hamiltonian steps long enough to tell."""
    with (
        mock.patch.multiple(fixed, COLUMN_SD=SD, LEVEL_SD=0.5),
        mock.patch.multiple(families, GAP_SD=1.5, SHIFT_SD=2, SIDE_SD=SD),
        mock.patch.object(side_terms, "SIDE_SD", SD),
        mock.patch.object(beliefs, "COMPONENT_RATIO_SD", SD),
        mock.patch("jaxgen.design.problem.FixedEffects", ProperEffects),
    ):
        posterior = jaxgen.Posterior(case.model())
    tunings = []
    for step, distinct in _tunable(posterior.cycle):
        firm = jax.tree.map(partial(np.add, float(distinct.counts.sum())), step.origin)
        loose = {"log_nu": 1, "log_excess": 2, "power": 20}
        shape = firm.shape._replace(**{name: getattr(step.origin.shape, name) + own for name, own in loose.items()})
        firm = np.concatenate([np.ravel(x) for x in jax.tree.leaves(firm._replace(shape=shape))])
        axes = step.free / np.sqrt(np.diag(step.free.T @ (np.diag(firm) + step.stiffness) @ step.free))
        tunings.append(Tuning(np.float32(axes), np.float32(0.5), np.float32(0)))
    if tunings:
        posterior.cycle = eqx.tree_at(
            lambda cycle: [own.tuning for own, _ in _tunable(cycle)], posterior.cycle, tunings
        )
    return posterior


def _shape(labelled, rng, count):
    family, blank, trait = labelled.family, labelled.blank, labelled.trait

    def normal(field, sd):
        return rng.normal(0, sd, (count, len(getattr(blank, field))))

    least = {"t": 2, "slash": 1}.get(trait.tails, 0)
    return Shape(
        thresholds=abs(normal("thresholds", family.gap_precision**-0.5)).cumsum(axis=1),
        log_nu=np.log(1 / rng.uniform(1 / 1001, 1 / (1 + least), (count, len(blank.log_nu))) - 1),
        variance=normal("variance", labelled.variance.precision**-0.5),
        log_excess=np.log(2 / rng.random((count, len(blank.log_excess))) - 2),
        power=rng.uniform(-3, 3, (count, len(blank.power))),
        shifts=abs(normal("shifts", 2)).cumsum(axis=1),
        log_ratios=normal("log_ratios", SD),
        cuts=np.sort(normal("cuts", SD if trait.has_membership else 1)),
        membership=normal("membership", labelled.membership.precision**-0.5),
    )


def _unknowns(labelled, shape, sides, rng):
    """A trait's own unknowns, what its components add to its rows' means, and the multipliers of their variances."""
    family, size = labelled.family, (len(shape.variance), len(labelled.family.count))
    multiplier = np.exp(shape.variance @ family.variance_columns + sides.get("logvar", 0))
    own, offset, scalings = Unknowns(shape, (), None, None), 0.0, []
    for excess, cell in zip(np.exp(shape.log_excess.T[..., None]), family.scalings, strict=True):
        scalings.append(excess / rng.gamma(1 + excess, size=(size[0], cell.max() + 1)))
        multiplier *= scalings[-1][:, cell]
    if family.tails:
        nu = np.exp(shape.log_nu)
        weights = rng.gamma(nu / 2, 2 / nu, size) if labelled.trait.tails == "t" else rng.beta(nu, 1, size)
        multiplier, own = multiplier / weights, own._replace(inflation=-np.log(weights))
    if family.mixture:
        liability = shape.membership @ family.mixture.columns + sides.get("membership", 0) + rng.standard_normal(size)
        component = (liability[..., None] > shape.cuts[:, None]).sum(axis=2)
        own = own._replace(component=component, liability=liability if "membership" in sides else None)
        for k in range(labelled.trait.mixed):
            offset += (component == k) * (sides.get(str(k + 1), 0) + (shape.shifts[:, k - 1 : k] if k else 0))
            multiplier *= np.exp((component == k) * shape.log_ratios[:, k - 1 : k].sum(axis=1, keepdims=True) * (k > 0))
    return own._replace(scalings=tuple(map(np.log, scalings))), offset, multiplier


def _observe(family, outcome, own, latent, rng):
    """What is recorded of the latent values: the response, the observation and the Box-Cox arrays, by world."""
    if family.is_ordinal:
        category = (latent[..., None] > np.pad(own.shape.thresholds, ((0, 0), (1, 0)))[:, None]).sum(axis=2)
        return np.zeros_like(latent), _stacked(map(outcome.observation, category)), None
    if outcome.kind == "count":
        return np.zeros_like(latent), _stacked(map(outcome.observation, rng.poisson(np.exp(latent.clip(max=25))))), None
    response, boxcox = latent, family.boxcox
    if boxcox:  # a world whose latent value is no record's transformation gets NaN, and is dropped
        with np.errstate(all="ignore"):
            logs = np.log1p(own.shape.power * latent / boxcox.size) / own.shape.power
        response = boxcox.size * special.boxcox(np.exp(logs), boxcox.first_estimate)
    intervals = None
    if family.observation is not None:
        low, high = rng.normal(-1, 0.3, latent.shape[1]), rng.uniform(0.3, 1, latent.shape[1])
        sides = 1 * (response > high) - (response < low)
        if boxcox:  # beyond the transformation's range, a record is censored all the same
            sides = np.where(np.isnan(response), np.sign(latent), sides)
            response = np.where(np.isnan(response), latent, response)
        response = np.clip(response, low, high)
        intervals = _stacked(map(censored, response, sides))
    if boxcox:
        logs = np.log(special.inv_boxcox(response / boxcox.size, boxcox.first_estimate))
        boxcox = BoxCox(
            logs, response / boxcox.size, *(np.full(len(logs), x) for x in (boxcox.first_estimate, boxcox.size))
        )
    return response, intervals, boxcox


def _stacked(trees):
    return jax.tree.map(lambda *own: np.array(own), *trees)


def _effects(problem, roots, rng):
    random = []
    for term, root in zip(problem.terms, roots, strict=True):
        a = np.linalg.cholesky(np.linalg.inv(term.term.structure.precision().toarray()))
        random.append(Effects(rng.standard_normal((*root.shape[:2], len(a))) @ a.T, root))
    effects = np.zeros((len(roots[0]), problem.fixed.size))
    if (prior := problem.fixed.prior) is not None:
        proper = prior.precision > 0
        effects[:, proper] = rng.normal(prior.centre[proper], prior.precision[proper] ** -0.5, effects[:, proper].shape)
        for factor in problem.fixed.factors:
            effects[:, factor.place] *= factor.free.ravel()
    return effects, tuple(random)


def _errors(problem, root, rng):
    """Before weights and variance models. Of a mean, only what its one cause does not explain shrinks."""
    errors = root @ rng.standard_normal((len(root), *problem.design.response.shape))
    for trait, own in enumerate(problem.model.trait):
        if own.mean_of:
            covariance, cause = root @ root.mT, 1 - trait
            explained = (covariance[:, trait, cause] / covariance[:, cause, cause])[:, None] * errors[:, cause]
            errors[:, trait] = explained + (errors[:, trait] - explained) / np.sqrt(problem.records.items[trait])
    scale = problem.design.residuals.scale
    return errors / np.where(scale, scale, 1)


@lru_cache(2)
def worlds(name):
    """A posterior, then positions, and then records in the sampler's units, as `_observe` gives them by trait."""
    case, rng = cases.case(name), np.random.default_rng(7)
    count = 5_000 if case.keys else 20_000  # each world with heavy tails needs tables of its own
    posterior = _posterior(case)
    problem, design = posterior.problem, posterior.design
    *roots, residual_root = draw_roots(case, problem, rng, count)
    positions = Position(*_effects(problem, roots, rng), residual_root, ())
    plain = tuple(replace(family, observation=None, boxcox=None) for family in design.families)
    no_records = replace(design, response=0 * design.response, families=plain)
    predictors = -np.asarray(jax.jit(jax.vmap(no_records.residual))(positions), float)
    errors, traits, records = _errors(problem, residual_root, rng), [], []
    for at, labelled in enumerate(problem.families):
        shape = _shape(labelled, rng, count)
        shape = case.shape(shape, labelled.variance.contrasts, rng) if case.shape and not at else shape
        sides = {side: predictors[:, channel] for side, channel in labelled.family.sides}
        own, offset, multiplier = _unknowns(labelled, shape, sides, rng)
        latent = (predictors[:, at] + offset + errors[:, at] * multiplier**0.5) * (labelled.family.count > 0)
        traits.append(own if labelled.family.observation is None else own._replace(latent=latent))
        records.append(_observe(labelled.family, problem.records.outcomes[at], own, latent, rng))
    possible = np.all(
        [(abs(boxcox.logs) < 3).all(axis=1) for *_, boxcox in records if boxcox] or [[True] * count], axis=0
    )
    drawn = positions._replace(traits=tuple(traits)), records
    return posterior, *jax.tree.map(lambda x: x[possible] if x.dtype == bool else np.float32(x[possible]), drawn)
