"""Preparing a trait's Hamiltonian step: its coordinates, which of them are free, and a first tuning."""

import jax
import numpy as np
from scipy import linalg

from jaxgen.design.families import LabelledFamily
from jaxgen.design.fixed.effects import FixedEffects
from jaxgen.design.random import LabelledTerm
from jaxgen.linalg.arrays import flattened
from jaxgen.model.covariances.priors import CovariancePrior, InverseWishart, StructuredPrior, is_scalable
from jaxgen.model.joint import Design
from jaxgen.model.location_priors import EffectsPrior
from jaxgen.moves.traits.directions import CommonRise, Displacement, EffectDirections
from jaxgen.moves.traits.hamiltonian import HamiltonianStep, Tuning
from jaxgen.moves.traits.reparameterisation import Point
from jaxgen.moves.traits.steps import DistinctRows
from jaxgen.parameters.declaration import Declaration
from jaxgen.spec.trait import LOGVAR

_FIRST_STEP_SIZE = 0.3
_FEWEST_LEAPFROG_STEPS = 2
_MOST_LEAPFROG_STEPS = 8
_OVERHEAD_ROWS = 1000  # cost as much as a cycle's many small kernels
_FLAT_PRIOR_STIFFNESS = 1e-3
_ROUNDING = 1e-12


def plan_hamiltonian_step(
    distinct: DistinctRows, family: LabelledFamily, fixed: FixedEffects, terms: list[LabelledTerm], design: Design
) -> HamiltonianStep | None:
    """The step of the trait whose rows these are, or None if it would have nothing to move."""
    directions = _directions(distinct.trait, fixed, terms, design)
    default_stiffness = _default_stiffness(distinct.trait, directions, family.parameters, fixed, design)
    origin = jax.tree.map(np.zeros_like, default_stiffness)
    stiffness = np.diag(flattened(default_stiffness))
    if not stiffness.size:
        return None

    known_sums = []
    has_known_threshold = False  # which cannot grow with the errors' width
    for key, parameter_set in family.parameters.sets.items():
        for restraint in family.parameters.restraints[key]:
            weights = flattened(origin._replace(parameters=origin.parameters.replace(**{key: restraint.weights})))
            if restraint.is_exact:
                known_sums.append(weights)
                has_known_threshold |= parameter_set.transform.follows_error_width
            else:
                in_prior_sds = weights * 2 / parameter_set.width(restraint)
                stiffness += np.outer(in_prior_sds, in_prior_sds)
    free = _free_directions(np.reshape(known_sums, (-1, len(stiffness))))
    if not free.size:
        return None

    counts = family.arrays.count
    axes = free / np.sqrt(counts.sum() + np.diag(free.T @ stiffness @ free))  # as if a record gave unit information
    return HamiltonianStep(
        directions=directions,
        widening=None if has_known_threshold else family.error_width,
        origin=origin,
        free=free,
        stiffness=stiffness,
        tuning=Tuning(axes, step_size=np.float64(_FIRST_STEP_SIZE), typical=np.float64(0)),
        leapfrog_steps=_leapfrog_steps(len(counts), len(distinct.rows)),
    )


def _leapfrog_steps(rows: int, distinct_rows: int) -> int:
    """Where a leapfrog step is cheap beside the other moves of a cycle, longer paths are worth their cost."""
    relative_cost_of_cycle = (rows + _OVERHEAD_ROWS) / distinct_rows
    return int(np.clip(2 * np.sqrt(relative_cost_of_cycle), _FEWEST_LEAPFROG_STEPS, _MOST_LEAPFROG_STEPS))


def _free_directions(known_sums: np.ndarray) -> np.ndarray:
    """A basis of the directions that keep these weighted sums. Coordinates that they do not involve stand alone."""
    identity = np.eye(known_sums.shape[1])
    is_involved = known_sums.any(axis=0)
    if len(known_sums):
        among_involved = identity[:, is_involved] @ linalg.null_space(known_sums[:, is_involved])
    else:
        among_involved = identity[:, :0]
    return np.hstack([identity[:, ~is_involved], among_involved * (abs(among_involved) > _ROUNDING)])


def _directions(trait: int, fixed: FixedEffects, terms: list[LabelledTerm], design: Design) -> EffectDirections:
    has_latent_values = design.families[trait].observation is not None
    scales = []
    offsets = []
    rises = {}
    for term_index, term in enumerate(terms):
        arrays = term.arrays
        for predictor, components in _components_by_predictor(term, trait).items():
            first = term.matrix.components[components[0]]
            # `DrawTerm` rescales a term just as well, unless latent values or a mixture's components hold it back.
            is_held_back = has_latent_values or first.part not in ("", LOGVAR)
            if (is_held_back or isinstance(arrays.prior, StructuredPrior)) and is_scalable(arrays.prior, components):
                scales.append((term_index, predictor))

            is_intercept = not first.slope and not arrays.grouping.is_partial
            if predictor != trait and is_intercept and (rise := _common_rise(term)):
                offsets.append((term_index, components[0]))
                rises[term_index] = rise
    first_column = fixed.dense_columns(trait).start
    return EffectDirections(first_column, _absorber(trait, fixed), tuple(scales), tuple(offsets), rises)


def _common_rise(term: LabelledTerm) -> CommonRise | None:
    if term.estimates_parameters:
        return None
    precision = term.arrays.precision
    profiles = np.ones((1, precision.size)) if term.has_free_levels else term.relationship.common_profiles()
    if not len(profiles):
        return None
    (weighted,) = precision.times_on_host(profiles)
    return CommonRise(None if term.has_free_levels else profiles[0], weighted, weighted @ profiles[0])


def _components_by_predictor(term: LabelledTerm, trait: int) -> dict[int, list[int]]:
    """The term's components that add to each of a trait's linear predictors."""
    by_predictor: dict[int, list[int]] = {}
    for index, (predictor, component) in enumerate(zip(term.arrays.predictors, term.matrix.components, strict=True)):
        if component.trait == trait:
            by_predictor.setdefault(predictor, []).append(index)
    return by_predictor


def _absorber(trait: int, fixed: FixedEffects) -> tuple[int, int] | None:
    """The factor that absorbs the trait's intercept and the trait's feature in it, if that has several free levels."""
    basis = fixed.bases[trait]
    if not basis.absorbs or basis.free[0].sum() <= 1:
        return None
    place_of_first_level = fixed.places[trait][basis.starts[0]]
    factor_index = max(index for index, factor in enumerate(fixed.factors) if factor.start <= place_of_first_level)
    return factor_index, fixed.factor_features[factor_index].index((trait, ""))


def _default_stiffness(
    trait: int, directions: EffectDirections, parameters: Declaration, fixed: FixedEffects, design: Design
) -> Point:
    """Roughly what the default priors add to each coordinate's precision."""
    dense = np.full(len(fixed.bases[trait].columns), _FLAT_PRIOR_STIFFNESS)
    for prior in design.location_priors:
        if isinstance(prior, EffectsPrior) and prior.trait == trait:
            dense += prior.precision[: len(dense)]
    absorber = [] if directions.absorber is None else [_FLAT_PRIOR_STIFFNESS, 1.0]
    scales = [_stiffness_of_log_sd(design.random[term_index].prior) for term_index, _ in directions.scales]
    offsets = []
    for term_index, _ in directions.offsets:
        components = len(design.random[term_index].features)
        offsets.append(directions.rises[term_index].square * min(2, components))

    residual_prior = design.residuals.prior
    residual = [_stiffness_of_log_sd(residual_prior)] if is_scalable(residual_prior, [trait]) else []
    return Point(
        effects=Displacement(dense, np.array(absorber), np.array(scales), np.array(offsets)),
        parameters=parameters.stiffness(),
        residual=np.array(residual),
        scalings=np.ones((len(design.families[trait].scalings), 2)),
    )


def _stiffness_of_log_sd(prior: CovariancePrior | None) -> float:
    if isinstance(prior, StructuredPrior):
        return float(prior.stiffness[: prior.form.size].max())
    if isinstance(prior, InverseWishart):
        return max(1.0, 2 * float(prior.df))
    return 1.0
