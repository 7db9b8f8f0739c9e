"""Worlds drawn from a case's prior, each with its parameters and its own records."""

from dataclasses import replace
from functools import lru_cache, partial
from unittest import mock

import equinox as eqx
import jax
import numpy as np
from scipy import special

import jaxgen
from jaxgen.design import location_priors
from jaxgen.design.fixed import pooled_classes, submodel_terms
from jaxgen.families.modifiers import mixture_parameters
from jaxgen.families.modifiers.boxcox import BoxCox
from jaxgen.families.outcomes import ordinal
from jaxgen.families.outcomes.gaussian import censored
from jaxgen.families.state import PseudoRecords, TraitState
from jaxgen.mcmc.plan.tuning import _tunable
from jaxgen.model.location_priors import EffectsPrior, MembershipPrior, TotalVariance
from jaxgen.model.position import Position
from jaxgen.model.terms import Effects
from jaxgen.moves.traits.hamiltonian import Tuning
from jaxgen.parameters.values import ParameterValues
from tests import cases
from tests.prior_roots import draw_roots

SD = 0.7  # of priors narrow enough that the records are seldom all alike
GAP_SD = 1.5


def _proper_priors(records, effects, terms, labelled_families):
    """A Box-Cox scale, a mixture and censoring all make the fixed effects' values matter, so they need a prior."""
    yield from location_priors.location_priors(records, effects, terms, labelled_families)
    if any(labelled.trait.is_transformed or labelled.trait.mixed > 1 for labelled in labelled_families):
        for trait in sorted(set(range(len(labelled_families))) - set(effects.with_priors)):
            columns = effects.dense_columns(trait)
            always_1 = TotalVariance({}, np.float64(1), None)
            yield EffectsPrior(trait, always_1, np.zeros(len(columns)), np.full(len(columns), SD**-2), columns)


def _posterior(case):
    """With Hamiltonian steps long enough to tell."""
    with (
        mock.patch.multiple(pooled_classes, POOLED_MEAN_VARIANCE=1, POOLED_SQUARES=2, POOLED_DF=8),
        mock.patch.multiple(location_priors, COLUMN_SD=SD, GAP_SD=GAP_SD, SUBMODEL_SD=SD),
        mock.patch.object(ordinal, "GAP_SD", GAP_SD),
        mock.patch.object(submodel_terms, "SUBMODEL_SD", SD),
        mock.patch.multiple(mixture_parameters, SHIFT_SD=2, COMPONENT_RATIO_SD=SD),
        mock.patch("jaxgen.problem.problem.location_priors", _proper_priors),
    ):
        posterior = jaxgen.Posterior(case.model())
    tunings = []
    for step, distinct in _tunable(posterior.cycle):
        firm = jax.tree.map(partial(np.add, float(distinct.counts.sum())), step.origin)
        if len(posterior.problem.fixed.bases[distinct.trait].sets) > 1:  # their effects are large, and nearly cancel
            firm.effects.absorber[1] *= 1000
        loose = {"log_nu": 1, "log_excess": 2, "power": 20}
        shape = firm.parameters.replace(
            **{key: step.origin.parameters[key] + loose[key] for key in loose.keys() & firm.parameters}
        )
        firm = np.concatenate([np.ravel(x) for x in jax.tree.leaves(firm._replace(parameters=shape))])
        axes = step.free / np.sqrt(np.diag(step.free.T @ (np.diag(firm) + step.stiffness) @ step.free))
        tunings.append(Tuning(np.float32(axes), np.float32(0.5), np.float32(0)))
    if tunings:
        posterior.cycle = eqx.tree_at(
            lambda cycle: [own.tuning for own, _ in _tunable(cycle)], posterior.cycle, tunings
        )
    return posterior


def _shape(labelled, rng, count):
    size, trait = labelled.parameters.count, labelled.trait

    def normal(field, sd):
        return rng.normal(0, sd, (count, size(field)))

    least = {"t": 2, "slash": 1}.get(trait.tails, 0)
    drawn = ParameterValues(
        thresholds=abs(normal("thresholds", GAP_SD)).cumsum(axis=1),
        log_nu=np.log(1 / rng.uniform(1 / 1001, 1 / (1 + least), (count, size("log_nu"))) - 1),
        variance=normal("variance", labelled.variance.precision**-0.5),
        log_excess=np.log(2 / rng.random((count, size("log_excess"))) - 2),
        power=rng.uniform(-3, 3, (count, size("power"))),
        shifts=abs(normal("shifts", 2)).cumsum(axis=1),
        log_ratios=normal("log_ratios", SD),
        cuts=np.sort(normal("cuts", SD if trait.has_membership else 1)),
        membership=normal("membership", labelled.membership.precision**-0.5),
    )
    return ParameterValues(**{key: drawn[key] for key in labelled.parameters.sets})


def _unknowns(labelled, shape, sides, rng):
    """A trait's own unknowns, what its components add to its rows' means, and the multipliers of their variances."""
    family, size = labelled.arrays, (len(shape.variance), len(labelled.arrays.count))
    multiplier = np.exp(shape.variance @ family.variance_columns + sides.get("logvar", 0))
    own, offset, scalings = TraitState(shape, (), None, None), 0.0, []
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
    if family.is_liability:
        category = (latent[..., None] > np.pad(own.parameters.thresholds, ((0, 0), (1, 0)))[:, None]).sum(axis=2)
        return np.zeros_like(latent), _stacked(map(outcome.observation, category)), None
    if outcome.kind == "count":
        return np.zeros_like(latent), _stacked(map(outcome.observation, rng.poisson(np.exp(latent.clip(max=25))))), None
    response, boxcox = latent, family.boxcox
    if boxcox:  # a world whose latent value is no record's transformation gets NaN, and is dropped
        with np.errstate(all="ignore"):
            logs = np.log1p(own.parameters.power * latent / boxcox.size) / own.parameters.power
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
        a = np.linalg.cholesky(np.linalg.inv(term.arrays.precision.as_sparse().toarray()))
        random.append(Effects(rng.standard_normal((*root.shape[:2], len(a))) @ a.T, root))
    return np.zeros((len(roots[0]), problem.fixed.size)), tuple(random)


def total_sd(prior, roots, unknowns=None):
    """Of a liability, by world."""
    parts = prior.total_variance
    variance = np.full(len(roots[0]), parts.residual)
    if parts.widening is not None:
        variance *= np.exp(unknowns.parameters.variance @ parts.widening.average_variance)
        variance *= np.prod([np.exp(logs.mean(axis=1)) for logs in unknowns.scalings], axis=0)
        if parts.widening.of_tails:
            variance *= np.exp(2 * parts.widening.of_tails / np.exp(unknowns.parameters.log_nu[:, 0]))
    for term, weights in parts.weights.items():
        variance += np.einsum("ab,wak,wbk->w", weights, roots[term], roots[term])
    return np.sqrt(variance)[:, None]


def _priors(problem, trait, kind):
    return [prior for prior in problem.design.location_priors if isinstance(prior, kind) and prior.trait == trait]


def _with_locations(prior, problem, roots, unknowns, effects, rng):
    """Fills in the dense coefficients, and stretches the gaps that are not stated. Returns what the rows gain too."""
    scale, count = total_sd(prior, roots, unknowns), len(prior.columns)
    coefficients = scale * rng.normal(prior.centre[:count], prior.precision[:count] ** -0.5, (len(scale), count))
    effects[:, prior.columns] = coefficients
    if "thresholds" in unknowns.parameters:
        gaps = np.diff(unknowns.parameters.thresholds, prepend=0) * np.where(prior.precision[count:] > 0, scale, 1)
        unknowns = unknowns._replace(parameters=unknowns.parameters.replace(thresholds=gaps.cumsum(axis=1)))
    block = problem.fixed.columns.by_trait[prior.trait]
    return unknowns, coefficients @ block.values[:, block.cell]


def _with_pooled_classes(trait, problem, predictors, effects, rng):
    """Fills in the large factors' effects that give their classes the levels drawn. Returns phantoms and predictors."""
    pooled, basis, count = problem.design.families[trait].pooled, problem.fixed.bases[trait], len(predictors)
    columns = [(classes.cell == np.arange(len(classes.squares))[:, None]) * classes.covariate for classes in pooled]
    regressions = [np.linalg.pinv(x) for x in columns]
    variances = [classes.spread_squares / rng.chisquare(classes.spread_df, (count, 1)) for classes in pooled]
    means = [rng.normal(0, np.sqrt(c.mean_variance * s)) for c, s in zip(pooled, variances, strict=True)]
    levels = [rng.normal(m, s**0.5, (count, len(x))) for m, s, x in zip(means, variances, columns, strict=True)]

    to_levels, design = np.hstack(regressions), np.vstack(columns)
    lacking = np.hstack(levels) - (predictors - pooled[0].centre) @ to_levels
    found = lacking @ np.linalg.inv(design @ to_levels)
    effects[:, problem.fixed.places[trait][basis.starts[0] :][np.concatenate(basis.free)]] = found
    predictors = predictors + found @ design

    precision = weighted_values = 0
    for classes, x, regression, mean, variance in zip(pooled, columns, regressions, means, variances, strict=True):
        row_variance = variance * classes.squares[classes.cell]
        values = rng.normal(predictors, row_variance**0.5)
        values -= ((values - classes.centre) @ regression - mean) @ x
        precision = precision + (classes.covariate != 0) / row_variance
        weighted_values = weighted_values + values * (classes.covariate != 0) / row_variance
    return PseudoRecords(precision, weighted_values), predictors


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
        sides = {side: predictors[:, channel] for side, channel in labelled.arrays.other_predictors}
        for prior in _priors(problem, at, MembershipPrior):
            scale = total_sd(prior, roots)
            shape = shape.replace(membership=scale * shape.membership, cuts=scale * shape.cuts)
        own, offset, multiplier = _unknowns(labelled, shape, sides, rng)
        for prior in _priors(problem, at, EffectsPrior):
            own, gained = _with_locations(prior, problem, roots, own, positions.fixed, rng)
            predictors[:, at] += gained
        if labelled.arrays.pooled:
            phantoms, predictors[:, at] = _with_pooled_classes(at, problem, predictors[:, at], positions.fixed, rng)
            own = own._replace(pseudo_records=phantoms)
        latent = (predictors[:, at] + offset + errors[:, at] * multiplier**0.5) * (labelled.arrays.count > 0)
        traits.append(own if labelled.arrays.observation is None else own._replace(latent=latent))
        records.append(_observe(labelled.arrays, problem.records.outcomes[at], own, latent, rng))
    possible = np.all(
        [(abs(boxcox.logs) < 3).all(axis=1) for *_, boxcox in records if boxcox] or [[True] * count], axis=0
    )
    drawn = positions._replace(traits=tuple(traits)), records
    return posterior, *jax.tree.map(lambda x: x[possible] if x.dtype == bool else np.float32(x[possible]), drawn)
