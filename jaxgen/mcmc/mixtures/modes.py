"""The modes of a mixture trait's posterior that are too probable to be left out.

A chain seldom passes from one mode to another, so R-hat can show that there are several only if chains start in each.
They are found in a plain mixture of what the fixed effects leave, and weighed by Laplace's approximation.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from jaxgen.families.modifiers.mixture_parameters import (
    COMPONENT_RATIO_SD,
    SHIFT_SD,
    ComponentRatios,
    proportions,
    variance_ratios,
)
from jaxgen.mcmc.mixtures.clusters import Clusters, Histogram, PlainMixture
from jaxgen.model.position import Dispersion
from jaxgen.parameters.interface import Restraint
from jaxgen.problem.problem import Problem

_NEGLIGIBLE = np.log(200)  # a mode this much less probable than the greatest is left out
_DOUBT = 0.15  # how far the rest of a model may change what the last component adds to the log likelihood
_CLEAR_GAIN = 15  # in log likelihood, from the last component, which chance does not give
_RIVAL_GAIN = 1 / 3  # of the greatest
_NORMAL_NU, _HEAVY_NU = 1e7, 5.0
_CLOSE = 0.5  # SDs between the means of neighbours whose order is in doubt
_LEAST_GAP = 0.05  # SDs between the means that a search starts from
_SAME_MODE = 2  # posterior SDs
_SLOPE_STEP, _CURVE_STEP = 1e-5, 1e-3
_FAR = 30  # no coordinate goes beyond this
_LEAST_CURVATURE = 0.1  # about what the priors alone give


class MixtureMode(NamedTuple):
    """In the sampler's units, with rising means.

    `gain` is its log likelihood over the best of one component fewer. `log_mass` is its log probability, but
    for a constant.
    """

    clusters: Clusters
    gain: float
    log_mass: float


def clusters_of(problem: Problem, trait: int, dispersion: Dispersion) -> Clusters:
    """Of one draw, or of each of many. The first mean is taken as 0."""
    shape = dispersion.family_parameters[trait]
    shares = np.stack(proportions(shape, 0), axis=-1)
    means = np.concatenate([np.zeros_like(shape.shifts[..., :1]), shape.shifts], axis=-1)
    variance = (dispersion.roots[-1][..., trait, :] ** 2).sum(axis=-1)
    return Clusters(shares, means, np.stack([variance * ratio for ratio in variance_ratios(shape)], axis=-1))


def distance(problem: Problem, trait: int, place: Clusters, mode: Clusters) -> np.ndarray:
    """By the shifts in residual SDs, the proportions as probits, and the logs of any ratios of residual variances."""
    differences = [(place.shifts - mode.shifts) / np.sqrt(mode.shares @ mode.variances), place.cuts - mode.cuts]
    if problem.families[trait].parameters.count(ComponentRatios.key):
        differences.append(place.log_ratios - mode.log_ratios)
    return np.linalg.norm(np.concatenate(differences, axis=-1), axis=-1)


def nearest_mode(problem: Problem, trait: int, modes: list[Clusters], place: Clusters) -> np.ndarray:
    return np.argmin([distance(problem, trait, place, mode) for mode in modes], axis=0)


def describe_mode(problem: Problem, trait: int, mode: Clusters) -> str:
    labelled = problem.families[trait]
    figures = {"proportions": mode.shares, "shift": labelled.unit * mode.shifts}
    if labelled.parameters.count(ComponentRatios.key):
        figures["variance ratio"] = np.exp(mode.log_ratios)
    return ", ".join(f"{name} {' / '.join(f'{value:.2g}' for value in values)}" for name, values in figures.items())


def is_plain_mixture(problem: Problem, trait: int) -> bool:
    """Whether the model is no more than the mixture in which its modes are found."""
    model = problem.model
    said = model.trait[trait]
    has_more_terms = problem.design.random or problem.fixed.size > 1 or said.has_membership or said.variance != "1"
    has_other_errors = said.tails != "normal" or said.boxcox is True or said.censored or said.weight or said.mean_of
    return not (has_more_terms or has_other_errors or model.covariance or model.prior or model.known)


def doubt(gain: float) -> float:
    """The lead in log probability that settles which mode is greater, where the rest of a model is not allowed for."""
    return _NEGLIGIBLE + _DOUBT * max(gain, 0)


def find_modes(problem: Problem, trait: int) -> list[MixtureMode]:
    """From the most probable. The more there is to the model, the less this can tell, and the more are kept."""
    modes = _search(problem, trait, problem.design.response[trait])
    margin = _NEGLIGIBLE if is_plain_mixture(problem, trait) else doubt(modes[0].gain)
    return [mode for mode in modes if mode.log_mass >= modes[0].log_mass - margin]


def modes_in_residuals(problem: Problem, trait: int, residuals: np.ndarray) -> list[MixtureMode]:
    """The clear ones, if any. A chain's effects suit the mode that it is in, so they make its rivals look far worse."""
    modes = _search(problem, trait, residuals)
    greatest = modes[0]
    margin = (1 - _RIVAL_GAIN) * greatest.gain
    return [mode for mode in modes if mode.gain > _CLEAR_GAIN and mode.log_mass >= greatest.log_mass - margin]


def _search(problem: Problem, trait: int, values: np.ndarray) -> list[MixtureMode]:
    components = problem.model.trait[trait].mixed
    mixture = _plain_mixture(problem, trait, values)
    maxima, one_fewer = mixture.maxima(components)
    restraints = problem.families[trait].parameters.restraints
    posterior = _Posterior(mixture, components, restraints, float(mixture.log_likelihood(one_fewer)))
    return posterior.modes([start for clusters in maxima for start in _likely_orders(clusters, mixture)])


def _plain_mixture(problem: Problem, trait: int, values: np.ndarray) -> PlainMixture:
    records, said = problem.records, problem.model.trait[trait]
    observed = records.observed[trait]
    steps = np.diff(np.unique(records.held[trait, observed])) / records.units[trait]
    step = float(np.median(steps)) if len(steps) else 0.0
    histogram = Histogram.of(values[observed].astype(float), records.count[observed], step)
    nu = _NORMAL_NU if said.tails == "normal" else said.nu or _HEAVY_NU
    return PlainMixture(histogram, nu, variances_differ=bool(said.by_component))


def _likely_orders(clusters: Clusters, mixture: PlainMixture) -> list[Clusters]:
    """Components are numbered by their means. So a narrow one inside a wide one makes a mode on either side of it."""
    orders = [clusters]
    if mixture.variances_differ:
        deviations = np.sqrt(np.maximum(clusters.variances[1:], clusters.variances[:-1]))
        for lower in np.flatnonzero(np.diff(clusters.means) < _CLOSE * deviations):
            order = np.arange(len(clusters.means))
            order[[lower, lower + 1]] = lower + 1, lower
            orders.append(clusters.in_order(order)._replace(means=clusters.means))
    return orders


@dataclass(frozen=True)
class _Posterior:
    """A plain mixture under the default priors, with what the user has stated taken as normal.

    A point holds the first mean and its log variance, and then for each later component the log of its gap from the one
    before, the log of its share over the first's, and the log of its variance over the first's if these differ.
    """

    mixture: PlainMixture
    components: int
    restraints: dict[str, list[Restraint]]
    log_likelihood_of_fewer: float

    def modes(self, starts: list[Clusters]) -> list[MixtureMode]:
        """The distinct ones that these lead to, from the most probable."""
        found: list[tuple[MixtureMode, np.ndarray, np.ndarray]] = []
        for point in sorted(map(self._climbed, starts), key=self._log_density, reverse=True):
            distances = [(point - higher) @ curvature @ (point - higher) for _, higher, curvature in found]
            if min(distances, default=np.inf) < _SAME_MODE**2:
                continue
            curvature = self._curvature(point)
            clusters = self._clusters(point)
            log_mass = self._log_density(point) - np.linalg.slogdet(curvature).logabsdet / 2
            gain = float(self.mixture.log_likelihood(clusters)) - self.log_likelihood_of_fewer
            found.append((MixtureMode(clusters, gain, log_mass), point, curvature))
        return sorted((mode for mode, _, _ in found), key=lambda mode: -mode.log_mass)

    def _point(self, clusters: Clusters) -> np.ndarray:
        shares, means, variances = clusters
        gaps = np.maximum(np.diff(means), _LEAST_GAP * np.sqrt(variances.min()))
        ratios = variances[1:] / variances[0] if self.mixture.variances_differ else []
        return np.array([means[0], *np.log([variances[0], *gaps, *(shares[1:] / shares[0]), *ratios])])

    def _parts(self, points: np.ndarray) -> list[np.ndarray]:
        later = self.components - 1
        return np.split(points, [1, 2, 2 + later, 2 + 2 * later], axis=-1)

    def _clusters(self, points: np.ndarray) -> Clusters:
        first_mean, log_variance, log_gaps, log_odds, log_ratios = self._parts(points)
        zero = np.zeros_like(first_mean)
        means = first_mean + np.cumsum(np.concatenate([zero, np.exp(log_gaps)], axis=-1), axis=-1)
        shares = special.softmax(np.concatenate([zero, log_odds], axis=-1), axis=-1)
        variances = np.exp(log_variance + np.concatenate([zero, log_ratios], axis=-1))
        return Clusters(shares, means, np.broadcast_to(variances, means.shape))

    def _log_density(self, points: np.ndarray) -> np.ndarray:
        _, log_variance, log_gaps, _, log_ratios = self._parts(points)
        clusters = self._clusters(points)
        total = self.mixture.log_likelihood(clusters)
        total += log_variance[..., 0] / 2 - 1.5 * np.log1p(np.exp(log_variance[..., 0]) / 2)  # a half-t SD
        total += (log_gaps - (np.exp(log_gaps) / SHIFT_SD) ** 2 / 2).sum(axis=-1)
        total += np.log(clusters.shares).sum(axis=-1)  # uniform proportions
        total -= ((log_ratios / COMPONENT_RATIO_SD) ** 2).sum(axis=-1) / 2

        fields = {"shifts": clusters.shifts, "cuts": clusters.cuts, "log_ratios": clusters.log_ratios}
        firmest = 0.1 / np.sqrt(self.mixture.histogram.counts.sum())  # the SD that stands for a known value
        for field in fields:
            for weights, low, high in self.restraints[field]:
                deviation = max((high - low) / 2, firmest)
                total -= ((fields[field] @ weights - (low + high) / 2) / deviation) ** 2 / 2
        return total

    def _slope(self, point: np.ndarray) -> np.ndarray:
        steps = _SLOPE_STEP * np.eye(len(point))
        return (self._log_density(point + steps) - self._log_density(point - steps)) / (2 * _SLOPE_STEP)

    def _curvature(self, point: np.ndarray) -> np.ndarray:
        """Minus the second derivatives."""
        steps = _CURVE_STEP * np.eye(len(point))
        bends = np.array([self._slope(point - step) - self._slope(point + step) for step in steps]) / (2 * _CURVE_STEP)
        sizes, axes = np.linalg.eigh((bends + bends.T) / 2)
        return axes * np.maximum(sizes, _LEAST_CURVATURE) @ axes.T

    def _climbed(self, start: Clusters) -> np.ndarray:
        point = self._point(start)
        found = optimize.minimize(
            lambda point: -self._log_density(point),
            point,
            jac=lambda point: -self._slope(point),
            method="L-BFGS-B",
            bounds=[(-_FAR, _FAR)] * len(point),
            options={"gtol": 0.02, "ftol": 1e-12, "maxcor": 30, "maxiter": 200},
        )
        return found.x
