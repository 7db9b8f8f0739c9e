"""Preparing the move of a trait that is not plain."""

from functools import reduce

import jax
import numpy as np
import pandas as pd
from scipy import linalg

from jaxgen.model.covariances.priors import InverseWishart, Prior, Structured, is_scalable
from jaxgen.model.location_priors import EffectsPrior
from jaxgen.moves.traits.directions import Displacement, EffectDirections
from jaxgen.moves.traits.hamiltonian import HamiltonianStep, Tuning
from jaxgen.moves.traits.latent import DistinctRows, DrawTrait, RandomWalkMetropolis, TraitStep
from jaxgen.moves.traits.reparameterisation import Point
from jaxgen.problem.problem import Problem
from jaxgen.spec.trait import LOGVAR

_OVERHEAD = 1000  # rows that cost as much as a cycle's many small kernels


def plan_trait(trait: int, problem: Problem, padded: bool = False) -> DrawTrait:
    family = problem.design.families[trait]
    information = family.count * problem.records.outcomes[trait].variance_information
    steps: list[TraitStep] = [
        RandomWalkMetropolis(at, np.bincount(cell + 1, information)[1:]) for at, cell in enumerate(family.scalings)
    ]
    if family.tails and not family.alone:
        steps.append(RandomWalkMetropolis(None, information))
    distinct = _distinct(trait, problem, padded)
    if explore := _explore(distinct, problem):
        steps.append(explore)
    return DrawTrait(distinct, tuple(steps))


def redrawing(move: DrawTrait) -> DrawTrait:
    """Without the steps that move its trait's shape."""
    return DrawTrait(move.distinct, tuple(step for step in move.steps if isinstance(step, RandomWalkMetropolis)))


def _distinct(trait: int, problem: Problem, padded: bool) -> DistinctRows:
    """Rows are alike if all their columns and cells are. Merging them is worth its gathers if it halves them."""
    family, records = problem.design.families[trait], problem.records
    response, *columns = (records.table[name].codes for name in problem.model.trait[trait].columns)

    def crossed(kind: np.ndarray, codes: np.ndarray) -> np.ndarray:
        return pd.factorize(kind * (codes.max() + 2) + codes + 1)[0]

    setting = reduce(crossed, (*columns, *(t.grouping.cell for t in problem.design.random)), 1 * (family.count > 0))
    kind, outcomes = crossed(setting, response), len(records.categories.get(trait, response))
    size = np.minimum(np.bincount(setting), outcomes).sum() if padded else kind.max() + 1
    if not family.alone or 2 * (size - 1) > len(kind):
        return DistinctRows(trait, np.arange(len(kind)), family.count)
    first = np.unique(kind, return_index=True)[1]
    return DistinctRows(trait, np.pad(first, (0, size - len(first))), np.bincount(kind, family.count, size))


def _explore(distinct: DistinctRows, problem: Problem) -> HamiltonianStep | None:
    labelled, directions = problem.families[distinct.trait], _directions(distinct.trait, problem)
    family = labelled.arrays
    diagonal = _stiffness(distinct.trait, directions, problem)
    origin, stiffness = jax.tree.map(np.zeros_like, diagonal), np.diag(_flat(diagonal))

    known = []
    is_anchored = False  # by a known threshold, which cannot grow with the errors' width
    for key, parameter_set in labelled.parameters.sets.items():
        for restraint in labelled.parameters.restraints[key]:
            row = _flat(origin._replace(parameters=origin.parameters.replace(**{key: restraint.weights})))
            if restraint.is_exact:
                known.append(row)
                is_anchored |= parameter_set.transform.follows_error_width
            else:
                in_sds = row * 2 / parameter_set.width(restraint)
                stiffness += np.outer(in_sds, in_sds)
    free = _unconstrained(np.reshape(known, (-1, len(stiffness)))) if len(stiffness) else stiffness
    if not free.size:
        return None

    widening = None if is_anchored else labelled.error_width
    axes = free / np.sqrt(family.count.sum() + np.diag(free.T @ stiffness @ free))
    # Where a step is cheap beside the rest of a cycle, longer paths are worth their cost.
    leapfrog_steps = int(np.clip(2 * np.sqrt((len(family.count) + _OVERHEAD) / len(distinct.rows)), 2, 8))
    return HamiltonianStep(
        directions, widening, origin, free, stiffness, Tuning(axes, np.float64(0.3), np.float64(0)), leapfrog_steps
    )


def _flat(point: Point) -> np.ndarray:
    return np.concatenate([np.ravel(part) for part in jax.tree.leaves(point)])


def _unconstrained(known: np.ndarray) -> np.ndarray:
    """A basis of the directions that keep these sums, in which the coordinates that they do not involve stand alone."""
    involved, eye = known.any(axis=0), np.eye(known.shape[1])
    within = eye[:, involved] @ linalg.null_space(known[:, involved]) if len(known) else eye[:, :0]
    return np.hstack([eye[:, ~involved], within * (abs(within) > 1e-12)])


def _directions(trait: int, problem: Problem) -> EffectDirections:
    fixed, basis, absorber = problem.fixed, problem.fixed.bases[trait], None
    if basis.absorbs and basis.free[0].sum() > 1:
        place = fixed.places[trait][basis.starts[0]]
        factor = max(at for at, factor in enumerate(fixed.factors) if factor.start <= place)
        absorber = factor, fixed.factor_features[factor].index((trait, ""))

    scales, offsets, pulls, family = [], [], {}, problem.design.families[trait]
    for at, labelled in enumerate(problem.terms):
        term, components = labelled.arrays, labelled.matrix.components
        for predictor in dict.fromkeys(
            c for c, own in zip(term.predictors, components, strict=True) if own.trait == trait
        ):
            rows = [k for k, own in enumerate(term.predictors) if own == predictor]
            # A term's own move rescales it just as well, unless latent values or components hold it back.
            is_held = family.observation is not None or components[rows[0]].part not in ("", LOGVAR)
            scales += [(at, predictor)] * (
                (is_held or isinstance(term.prior, Structured)) and is_scalable(term.prior, rows)
            )
            is_intercept = not components[rows[0]].slope and not term.grouping.is_partial
            if predictor != trait and is_intercept and not labelled.estimates_parameters:
                offsets.append((at, rows[0]))
                pulls[at] = term.precision.times_on_host(np.ones((1, term.precision.size)))[0]
    return EffectDirections(fixed.dense_columns(trait).start, absorber, tuple(scales), tuple(offsets), pulls)


def _stiffness(trait: int, directions: EffectDirections, problem: Problem) -> Point:
    """About what the default priors add to each coordinate's precision."""
    design, fixed, family = problem.design, problem.fixed, problem.design.families[trait]
    basis = fixed.bases[trait]
    priors = [prior for prior in design.location_priors if isinstance(prior, EffectsPrior) and prior.trait == trait]
    offsets = [directions.pulls[at].sum() * min(2, len(design.random[at].features)) for at, _ in directions.offsets]
    effects = Displacement(
        dense=sum((prior.precision[: len(basis.columns)] for prior in priors), np.full(len(basis.columns), 1e-3)),
        absorber=np.array([1e-3, 1.0]) if directions.absorber else np.zeros(0),
        scales=np.array([_of_log_deviation(design.random[at].prior) for at, _ in directions.scales]),
        offsets=np.array(offsets),
    )
    residual = [_of_log_deviation(design.residuals.prior)] * is_scalable(design.residuals.prior, [trait])
    return Point(
        effects, problem.families[trait].parameters.stiffness(), np.array(residual), np.ones((len(family.scalings), 2))
    )


def _of_log_deviation(prior: Prior | None) -> float:
    if isinstance(prior, Structured):
        return float(prior.stiffness[: prior.form.size].max())
    return max(1.0, 2 * float(prior.df)) if isinstance(prior, InverseWishart) else 1.0
