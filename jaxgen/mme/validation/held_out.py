"""How well a partial evaluation predicts the records that were hidden from it."""

from collections.abc import Iterator

import jax
import numpy as np
from jaxtyping import Float

from jaxgen.distributions import normal
from jaxgen.families.likelihood import ConditionalLikelihood
from jaxgen.families.state import TraitState
from jaxgen.mme.equations.matrix_free import MixedModelEquations
from jaxgen.mme.validation.evaluations import Evaluation
from jaxgen.mme.validation.linear_regression import Statistic
from jaxgen.model.joint import Design
from jaxgen.model.position import Position
from jaxgen.problem.problem import Problem
from jaxgen.spec.trait import ZERO

_INESTIMABLE = 1e3  # an error variance, in units of the trait's variance, that only a class without records has
_LEAST_VARIANCE = 1e-20
_NODES, _WEIGHTS = normal.quadrature(15)


class HeldOutRecords:
    """Gathers, by trait and row, what each fold's evaluation said of its hidden records. The rest stays NaN."""

    def __init__(self, problem: Problem, whole: Evaluation, log_jacobians: np.ndarray) -> None:
        self._problem = problem
        self._log_jacobians = log_jacobians
        self._beyond_fixed = _records_beyond_fixed_effects(problem, whole)
        self._genetic, self._corrected, self._log_scores = np.full((3, *log_jacobians.shape), np.nan)
        self._whole = whole

    def add(self, partial: Evaluation, is_hidden: np.ndarray) -> None:
        position = partial.mode.position
        is_genetic = [term.is_genetic for term in self._problem.terms]
        genetic = _part_of_predictors(partial, _with_terms(position, is_genetic))
        other_random = _part_of_predictors(partial, _with_terms(position, [not each for each in is_genetic]))

        rows = np.flatnonzero(is_hidden)
        matrices = [matrix[rows] for matrix in partial.solver.assembled.predictor_matrices(position)]
        pairs = _pairs_of_predictors(self._problem.design)
        by_pair = np.zeros((len(pairs), len(is_hidden)))
        inverse = partial.solver.inverter.at(partial.mode)
        by_pair[:, rows] = inverse.covariances([(matrices[first], matrices[second]) for first, second in pairs])
        log_densities = self._whole.solver.finder.call(
            _log_predictive, position, dict(zip(pairs, by_pair, strict=True))
        )

        is_scored = self._problem.records.observed & is_hidden
        self._genetic[is_scored] = genetic[is_scored]
        self._corrected[is_scored] = (self._beyond_fixed - other_random)[is_scored]
        is_scored &= by_pair[: len(is_scored)] < _INESTIMABLE
        self._log_scores[is_scored] = (np.asarray(log_densities) - self._log_jacobians)[is_scored]

    def statistics(self, units: np.ndarray, is_included: np.ndarray) -> Iterator[Statistic]:
        """Two for each trait, from these rows. Their standard errors take the `units` as independent."""
        counts = self._problem.records.count
        for trait, name in enumerate(self._problem.model.names):
            rows = is_included & ~np.isnan(self._genetic[trait])
            correlation = _correlation(self._genetic[trait, rows], self._corrected[trait, rows], units[rows])
            yield Statistic(name, "predictive_correlation", *correlation)
            rows = is_included & ~np.isnan(self._log_scores[trait])
            yield Statistic(name, "log_score", *_mean(self._log_scores[trait, rows], counts[rows], units[rows]))


def _with_terms(position: Position, is_kept: list[bool]) -> Position:
    """The position with only these terms' effects."""
    by_term = zip(position.random, is_kept, strict=True)
    random = tuple(effects._replace(standardised=effects.standardised * kept) for effects, kept in by_term)
    return position._replace(fixed=0 * position.fixed, random=random)


def _part_of_predictors(evaluation: Evaluation, position: Position) -> Float[np.ndarray, "trait row"]:
    predictors = evaluation.solver.finder.call(MixedModelEquations.linear_predictors, position)
    return np.asarray(predictors, float)[: len(position.traits)]


def _pairs_of_predictors(design: Design) -> list[tuple[int, int]]:
    """Those whose error covariances a log score needs: each with itself, and any other with its trait's mean."""
    pairs = [(predictor, predictor) for predictor in range(design.predictor_count)]
    for trait, family in enumerate(design.families):
        pairs += [(trait, predictor) for _, predictor in family.other_predictors]
    return pairs


def _records_beyond_fixed_effects(problem: Problem, whole: Evaluation) -> Float[np.ndarray, "trait row"]:
    """The random effects plus the residual. That of a latent value is its score over the trait's mean weight."""
    position = whole.mode.position
    residuals = np.asarray(problem.design.latent(position.traits)) - _part_of_predictors(whole, position)
    weights, scores = whole.mode.expansion.rows
    for trait in problem.records.latent_outcomes:
        residuals[trait] = scores[trait] / np.mean(weights[trait, trait], where=problem.records.observed[trait])
    return residuals + _part_of_predictors(whole, _with_terms(position, [True] * len(position.random)))


def _log_predictive(
    equations: MixedModelEquations, position: Position, error_covariances: dict[tuple[int, int], jax.Array]
) -> jax.Array:
    """Each record's log density, given no other record of its row, with its predictors' errors integrated out."""
    design = equations.design
    errors = design.errors(position)
    by_trait = []
    for trait, state in enumerate(position.traits):
        marginal = design.conditional_likelihood(trait, errors)._replace(conditional_mean=None, conditional_sd=None)
        variances = error_covariances[trait, trait].clip(0, _INESTIMABLE)
        zero = dict(marginal.family.other_predictors).get(ZERO)
        if zero is None:
            by_trait.append(marginal.log_predictive(state, (0 * variances, variances)))
        else:
            of_zeros = error_covariances[zero, zero], error_covariances[trait, zero]
            by_trait.append(_over_errors_of_zeros(marginal, state, variances, *of_zeros))
    return jax.numpy.stack(by_trait)


def _over_errors_of_zeros(
    likelihood: ConditionalLikelihood,
    state: TraitState,
    variances: jax.Array,
    variances_of_zeros: jax.Array,
    covariances: jax.Array,
) -> jax.Array:
    """Gauss-Hermite quadrature over the error of the liability of extra zeros, on which the log rate's is regressed."""
    sds = jax.numpy.sqrt(variances_of_zeros.clip(_LEAST_VARIANCE))
    slopes = covariances / sds
    remainders = (variances - slopes**2).clip(0)

    def at_node(node: jax.Array) -> jax.Array:
        shifted = likelihood._replace(other_predictors={ZERO: likelihood.other_predictors[ZERO] + node * sds})
        return shifted.log_predictive(state, (-node * slopes, remainders))

    by_node = jax.lax.map(at_node, _NODES.astype(sds.dtype))
    return jax.nn.logsumexp(by_node, axis=0, b=_WEIGHTS.astype(sds.dtype)[:, None])


def _mean(values: np.ndarray, counts: np.ndarray, units: np.ndarray) -> tuple[float, float, int]:
    """The mean, its standard error from the sums of the units, and their number."""
    distinct, unit_of_value = np.unique(units, return_inverse=True)
    if len(distinct) < 2:
        return (np.average(values, weights=counts) if len(values) else np.nan), np.nan, len(distinct)
    mean = np.average(values, weights=counts)
    by_unit = np.bincount(unit_of_value, counts * (values - mean))
    return mean, by_unit.std(ddof=1) * len(distinct) ** 0.5 / counts.sum(), len(distinct)


def _correlation(x: np.ndarray, y: np.ndarray, units: np.ndarray) -> tuple[float, float, int]:
    """As `_mean`, by each pair's influence on the correlation."""
    if len(x) < 3 or not x.std() * y.std():
        return np.nan, np.nan, len(np.unique(units))
    x, y = ((values - values.mean()) / values.std() for values in (x, y))
    correlation = np.mean(x * y)
    _, se, count = _mean(x * y - correlation * (x**2 + y**2) / 2, np.ones(len(x)), units)
    return correlation, se, count
