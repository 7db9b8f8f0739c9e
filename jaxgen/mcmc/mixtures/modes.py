"""The modes of a mixture trait's posterior that are too probable to be left out.

A chain seldom passes from one mode to another, so R-hat can show that there are several only if chains start in each.
They are found in a plain mixture of what the fixed effects leave, and weighed by Laplace's approximation.
"""

import numpy as np

from jaxgen.design.families import LabelledFamily
from jaxgen.families.modifiers.mixture_parameters import ComponentRatios, proportions, variance_ratios
from jaxgen.mcmc.mixtures.clusters import Clusters, Histogram, PlainMixture
from jaxgen.mcmc.mixtures.posterior import MixtureMode, PlainMixturePosterior
from jaxgen.model.position import Dispersion
from jaxgen.problem.problem import Problem
from jaxgen.records.records import Records

_NEGLIGIBLE_LOG_ODDS = np.log(200)  # a mode with such odds against it, beside the greatest, is left out

# A mode's gain is what its last component adds to the log likelihood.
_GAIN_UNCERTAINTY = 0.15  # the fraction of it by which the other parts of a model may change it
_CLEAR_GAIN = 15  # which chance does not give
_RIVAL_GAIN = 1 / 3  # the fraction of the greatest mode's that a rival keeps, in a chain's residuals

_NU_FOR_NORMAL_TAILS = 1e7
_NU_FOR_HEAVY_TAILS = 5.0  # unless the model gives ν
_CLOSE_MEANS = 0.5  # SDs between the means of neighbouring components whose order is in doubt


def find_modes(problem: Problem, trait: int) -> list[MixtureMode]:
    """A trait's modes before any sampling, from the most probable.

    If the model is more than a plain mixture, their probabilities are in doubt, and so more of them are kept.
    """
    modes = _all_modes(problem.families[trait], problem.records, trait, problem.design.response[trait])
    greatest = modes[0]
    margin = _NEGLIGIBLE_LOG_ODDS if is_plain_mixture(problem, trait) else decisive_lead(greatest.gain)
    return [mode for mode in modes if mode.log_mass >= greatest.log_mass - margin]


def modes_in_residuals(
    family: LabelledFamily, records: Records, trait: int, residuals: np.ndarray
) -> list[MixtureMode]:
    """The modes that show clearly in a chain's residuals, from the most probable. There may be none.

    A chain's effects suit the mode that it is in, and make its rivals look far worse. So the margin is wide.
    """
    modes = _all_modes(family, records, trait, residuals)
    greatest = modes[0]
    margin = (1 - _RIVAL_GAIN) * greatest.gain
    return [mode for mode in modes if mode.gain > _CLEAR_GAIN and mode.log_mass >= greatest.log_mass - margin]


def is_plain_mixture(problem: Problem, trait_index: int) -> bool:
    """Whether the model is no more than the plain mixture in which a trait's modes are found."""
    model = problem.model
    trait = model.trait[trait_index]
    has_effects = problem.design.random or problem.fixed.size > 1 or trait.has_membership or trait.variance != "1"
    has_other_errors = trait.tails != "normal" or trait.boxcox is True or trait.censored
    has_weights = trait.weight or trait.mean_of
    has_statements = model.covariance or model.prior or model.known
    return not (has_effects or has_other_errors or has_weights or has_statements)


def decisive_lead(gain: float) -> float:
    """The lead in log probability that settles which mode is greater, where a model's other parts are ignored."""
    return _NEGLIGIBLE_LOG_ODDS + _GAIN_UNCERTAINTY * max(gain, 0)


def _all_modes(family: LabelledFamily, records: Records, trait: int, values: np.ndarray) -> list[MixtureMode]:
    """The modes of a plain mixture of these values, one for each row, from the most probable."""
    spec = family.trait
    nu = _NU_FOR_NORMAL_TAILS if spec.tails == "normal" else (spec.nu or _NU_FOR_HEAVY_TAILS)
    mixture = PlainMixture(_histogram(records, trait, values), nu, variances_differ=bool(spec.by_component))
    maxima, smaller_fit = mixture.maxima(spec.mixture_size)

    starts = []
    for maximum in maxima:
        starts.append(maximum)
        if mixture.variances_differ:
            starts += _with_close_neighbours_exchanged(maximum)
    log_likelihood_of_fewer = float(mixture.log_likelihood(smaller_fit))
    posterior = PlainMixturePosterior(mixture, spec.mixture_size, family.parameters.restraints, log_likelihood_of_fewer)
    return posterior.modes(starts)


def _histogram(records: Records, trait: int, values: np.ndarray) -> Histogram:
    """The values of the rows that hold the trait. Its records count as rounded to the median gap between them."""
    observed = records.observed[trait]
    gaps = np.diff(np.unique(records.transformed_response[trait, observed])) / records.units[trait]
    rounding_step = float(np.median(gaps)) if len(gaps) else 0.0
    return Histogram.of(values[observed].astype(float), records.count[observed], rounding_step)


def _with_close_neighbours_exchanged(clusters: Clusters) -> list[Clusters]:
    """For each pair of neighbouring components with close means, the mixture in which they have each other's mean.

    Components are numbered by their means. So a narrow one inside a wide one makes a mode on either side of it.
    """
    wider_sds = np.sqrt(np.maximum(clusters.variances[1:], clusters.variances[:-1]))
    exchanged = []
    for lower in np.flatnonzero(np.diff(clusters.means) < _CLOSE_MEANS * wider_sds):
        order = np.arange(len(clusters.means))
        order[[lower, lower + 1]] = lower + 1, lower
        exchanged.append(clusters.in_order(order)._replace(means=clusters.means))
    return exchanged


def has_variance_ratios(family: LabelledFamily) -> bool:
    """Whether a mixture's components have different residual variances."""
    return family.parameters.count(ComponentRatios.key) > 0


def clusters_of(trait: int, dispersion: Dispersion) -> Clusters:
    """A trait's mixture in one draw, or in each of many. Its first mean is taken as 0."""
    parameters = dispersion.family_parameters[trait]
    first_mean = np.zeros_like(parameters.shifts[..., :1])
    residual_root = dispersion.roots[-1]
    first_variance = (residual_root[..., trait, :] ** 2).sum(axis=-1)
    return Clusters(
        proportions=np.stack(proportions(parameters, 0), axis=-1),
        means=np.concatenate([first_mean, parameters.shifts], axis=-1),
        variances=np.stack([first_variance * ratio for ratio in variance_ratios(parameters)], axis=-1),
    )


def with_first_mean(fixed: np.ndarray, constant: np.ndarray | None, mode: Clusters) -> np.ndarray:
    """The fixed effects, raised by a mode's first mean. `constant` is the change in them that adds 1, if one does."""
    return fixed if constant is None else fixed + mode.means[0] * constant


def distance_from_mode(problem: Problem, trait: int, clusters: Clusters, mode: Clusters) -> np.ndarray:
    """The Euclidean distance of a mixture, or of each of many, from a mode.

    It takes the shifts in residual SDs, the proportions as probits, and the logs of any ratios of residual variances.
    """
    differences = [(clusters.shifts - mode.shifts) / np.sqrt(mode.mean_variance), clusters.cuts - mode.cuts]
    if has_variance_ratios(problem.families[trait]):
        differences.append(clusters.log_ratios - mode.log_ratios)
    return np.linalg.norm(np.concatenate(differences, axis=-1), axis=-1)


def nearest_mode(problem: Problem, trait: int, clusters: Clusters, modes: list[Clusters]) -> np.ndarray:
    """The index of the mode that is nearest to a mixture, or to each of many."""
    return np.argmin([distance_from_mode(problem, trait, clusters, mode) for mode in modes], axis=0)


def describe_mode(problem: Problem, trait: int, mode: Clusters) -> str:
    """A mode in the user's units, as in 'proportions 0.67 / 0.33, shift 12'."""
    family = problem.families[trait]
    figures = {"proportions": mode.proportions, "shift": family.unit * mode.shifts}
    if has_variance_ratios(family):
        figures["variance ratio"] = np.exp(mode.log_ratios)
    phrases = []
    for name, values in figures.items():
        by_component = " / ".join(f"{value:.2g}" for value in values)
        phrases.append(f"{name} {by_component}")
    return ", ".join(phrases)
