"""Whether Laplace's method or approximate EM can be trusted on these records.

Both take each effect's posterior to be normal, and the fixed effects' prior to be flat. That biases the variances where
a level or a fixed class has few records. The bias is estimated from the slope of what the approximation leaves out.
"""

from collections.abc import Iterator

import jax
import numpy as np
from scipy import special

from jaxgen.distributions.normal import LOG_PEAK
from jaxgen.errors import InputError
from jaxgen.mme.variances.estimation import Estimate, Evaluate
from jaxgen.mme.variances.laplace import Laplace, placed
from jaxgen.model.location_priors import EffectsPrior
from jaxgen.model.position import Dispersion
from jaxgen.problem.problem import Problem

LARGEST_BIAS = 0.5  # in standard errors, as estimated. The true bias can be twice as large.
FEWEST_FOR_A_LEVEL = 3  # records, on average
FEWEST_FOR_A_FIXED_EFFECT = 10
LARGEST_INFLATION = 0.2  # of a variance, by the fixed effects of scores
CURE = "Use 'jaxgen fit', and give that run's folder to --variances if you need solutions."

_STEP = 0.02  # in standard errors
_UNBOUNDED = 100  # the error variance of a predictor in a class whose records are all extreme


def sparse_designs(problem: Problem) -> Iterator[str]:
    """What rules the approximations out beforehand. Their estimates could end where no slope shows the bias."""
    records = problem.records
    for term in problem.terms:
        for k, component in enumerate(term.matrix.components):
            trait = component.trait
            rows = records.observed[trait]
            effects = problem.fixed.bases[trait].rank
            is_sparse = rows.sum() < FEWEST_FOR_A_LEVEL * len(np.unique(term.by_row(k)[rows]))
            is_crowded = rows.sum() < FEWEST_FOR_A_FIXED_EFFECT * effects
            sparse = f"{component.name} has fewer than {FEWEST_FOR_A_LEVEL} records for each level"
            crowded = f"{problem.model.names[trait]} has {effects:,} fixed effects for only {rows.sum():,} records"
            if trait in records.categories:
                if is_sparse:
                    yield sparse
                # Each fixed effect costs about the information of one Gaussian record, and a variance gains twice that.
                if 2 * effects > LARGEST_INFLATION * _information(records.response[trait, rows]):
                    yield crowded
            elif is_sparse and is_crowded and not problem.design.families[trait].is_gaussian:
                yield f"{sparse}, and {crowded}"


def _information(scores: np.ndarray) -> float:
    """About their liabilities' mean. It is their number times a share, which is small where one category has most."""
    shares = np.bincount(scores.astype(int)) / len(scores)
    heights = np.exp(LOG_PEAK - 0.5 * special.ndtri(np.cumsum(shares)[:-1]) ** 2)
    return len(scores) * (np.diff(heights, prepend=0, append=0) ** 2 / shares).sum()


def largest_bias(problem: Problem, found: Estimate, evaluate: Evaluate) -> float:
    """Of any parameter at the maximum of Laplace's likelihood, in its standard errors. A large one is refused."""
    biases = _biases(problem, found, evaluate)
    worst = max(biases, key=lambda name: abs(biases[name]), default="")
    bias = biases.get(worst, 0.0)
    if abs(bias) > LARGEST_BIAS:
        raise InputError(
            f"Laplace's approximation would put {worst} too {'high' if bias > 0 else 'low'}, by about {abs(bias):.1f} "
            f"times its standard error, since the levels or fixed classes have too few records each. {CURE}"
        )
    return abs(bias)


def distance(maximum: Estimate, other: Estimate) -> float:
    """In standard errors. It is taken from the likelihood, so that it holds on a boundary too."""
    return float(np.sqrt(2 * max(maximum.laplace.value - other.laplace.value, 0)))


def _biases(problem: Problem, found: Estimate, evaluate: Evaluate) -> dict[str, float]:
    """Of each estimated parameter, in its standard errors: one Newton step away from a better likelihood."""
    position = found.laplace.mode.position
    is_bounded = np.diagonal(found.laplace.error_covariances).T < _UNBOUNDED
    here = _better_likelihood(problem, found.laplace, is_bounded)

    sizes, axes = np.linalg.eigh(found.information)
    slopes = []
    dispersions = [found.coordinates.values(np.zeros(len(sizes)))]
    for one_error in (axes / np.sqrt(np.maximum(sizes, 1))).T:
        dispersions.append(found.coordinates.values(_STEP * one_error))
        there = _better_likelihood(problem, evaluate(placed(position, dispersions[-1])), is_bounded)
        slopes.append((there - here) / _STEP)

    fixed = position.fixed[: problem.reporting.report.traced]
    stacked = jax.tree.map(
        lambda *x: np.stack(x), *(Dispersion(v.roots, v.family_parameters, fixed) for v in dispersions)
    )
    biases = {}
    for name, values in problem.parameters.basic(stacked).items():
        changes = values[1:] - values[0]
        if np.linalg.norm(changes) > 1e-9 * abs(values[0]):
            biases[name] = -float(changes @ slopes / np.linalg.norm(changes))
    return biases


def _better_likelihood(problem: Problem, laplace: Laplace, is_bounded: np.ndarray) -> float:
    return laplace.value + laplace.next_order(is_bounded) - _gain_of_flat_priors(problem, laplace, is_bounded)


def _gain_of_flat_priors(problem: Problem, laplace: Laplace, is_bounded: np.ndarray) -> float:
    """Each fixed effect and threshold of scores multiplies the likelihood by the SD of the liability within classes."""
    total = 0.0
    position = laplace.mode.position
    no_effects = [0 * root for root in position.dispersion.roots]
    for prior in problem.design.location_priors:
        if not isinstance(prior, EffectsPrior) or prior.trait not in problem.records.categories:
            continue
        unknowns = position.traits[prior.trait]
        basis = problem.fixed.bases[prior.trait]
        rows = is_bounded[prior.trait, basis.rows]
        random_part, error_variances = (values[basis.rows] for values in laplace.random_part(prior.trait))
        within_classes = basis.fit(random_part)[1]
        variance = prior.total_variance(no_effects, unknowns) + np.mean((within_classes**2 + error_variances)[rows])
        total += (basis.rank * rows.mean() + len(unknowns.parameters.thresholds)) * np.log(variance) / 2
    return total
