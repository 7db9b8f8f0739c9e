"""The modes of a plain mixture's posterior, each with its probability by Laplace's approximation."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from jaxgen.families.modifiers.mixture_parameters import COMPONENT_RATIO_SD, SHIFT_SD, ComponentRatios, Cuts, Shifts
from jaxgen.mcmc.mixtures.clusters import Clusters, PlainMixture
from jaxgen.parameters.interface import Restraint

_LEAST_STARTING_GAP = 0.05  # SDs between the means that a search starts from
_SAME_MODE = 2  # posterior SDs, within which two modes are one
_KNOWN_VALUE_SD = 0.1  # over the root of the number of records, this is the prior SD that stands for a known value
_GRADIENT_STEP = 1e-5
_CURVATURE_STEP = 1e-3
_LEAST_CURVATURE = 0.1  # about what the priors alone give
_LARGEST_COORDINATE = 30
_OPTIMISER_OPTIONS = {"gtol": 0.02, "ftol": 1e-12, "maxcor": 30, "maxiter": 200}


class MixtureMode(NamedTuple):
    """A mode, whose `clusters` are in the sampler's units and have rising means.

    `gain` is its log likelihood over that of the best fit with one component fewer. `log_mass` is its log probability,
    up to a constant.
    """

    clusters: Clusters
    gain: float
    log_mass: float


class _Coordinates(NamedTuple):
    """The parts of a point at which the posterior is evaluated. Several points may be stacked along leading axes.

    After the first component's mean and log variance come, for each later component, the log of its gap from the one
    before, the log of its proportion over the first's, and the log of its variance over the first's if these differ.
    """

    first_mean: np.ndarray
    log_variance: np.ndarray
    log_gaps: np.ndarray
    log_odds: np.ndarray
    log_ratios: np.ndarray

    def clusters(self) -> Clusters:
        def after_zero(later: np.ndarray) -> np.ndarray:
            return np.concatenate([np.zeros_like(self.first_mean), later], axis=-1)

        proportions = special.softmax(after_zero(self.log_odds), axis=-1)
        means = self.first_mean + np.cumsum(after_zero(np.exp(self.log_gaps)), axis=-1)
        variances = np.exp(self.log_variance + after_zero(self.log_ratios))
        return Clusters(proportions, means, np.broadcast_to(variances, means.shape))


class _NormalApproximation(NamedTuple):
    """The posterior about one mode."""

    centre: np.ndarray
    precision: np.ndarray

    def covers(self, point: np.ndarray) -> bool:
        deviation = point - self.centre
        return deviation @ self.precision @ deviation < _SAME_MODE**2


@dataclass(frozen=True)
class PlainMixturePosterior:
    """A plain mixture under the default priors. What the model states, in its `restraints`, is taken as normal.

    `log_likelihood_of_fewer` is that of the best fit with one component fewer.
    """

    mixture: PlainMixture
    components: int
    restraints: dict[str, list[Restraint]]
    log_likelihood_of_fewer: float

    def modes(self, starts: list[Clusters]) -> list[MixtureMode]:
        """The distinct modes that these starts lead to, from the most probable."""
        maxima = [self._maximise_from(start) for start in starts]
        approximations: list[_NormalApproximation] = []
        for point in sorted(maxima, key=self._log_density, reverse=True):
            if not any(higher.covers(point) for higher in approximations):
                approximations.append(_NormalApproximation(point, self._curvature(point)))
        return sorted(map(self._mode, approximations), key=lambda mode: -mode.log_mass)

    def _mode(self, approximation: _NormalApproximation) -> MixtureMode:
        clusters = self._coordinates(approximation.centre).clusters()
        gain = float(self.mixture.log_likelihood(clusters)) - self.log_likelihood_of_fewer
        log_determinant = np.linalg.slogdet(approximation.precision).logabsdet
        return MixtureMode(clusters, gain, self._log_density(approximation.centre) - log_determinant / 2)

    def _point(self, clusters: Clusters) -> np.ndarray:
        """The coordinates of one mixture, as a vector."""
        proportions, means, variances = clusters
        gaps = np.maximum(np.diff(means), _LEAST_STARTING_GAP * np.sqrt(variances.min()))
        odds = proportions[1:] / proportions[0]
        ratios = variances[1:] / variances[0] if self.mixture.variances_differ else []
        return np.array([means[0], *np.log([variances[0], *gaps, *odds, *ratios])])

    def _coordinates(self, points: np.ndarray) -> _Coordinates:
        later_components = self.components - 1
        ends = np.cumsum([1, 1, later_components, later_components])
        return _Coordinates(*np.split(points, ends, axis=-1))

    def _log_density(self, points: np.ndarray) -> np.ndarray:
        """The log posterior density of the coordinates, up to a constant."""
        coordinates = self._coordinates(points)
        clusters = coordinates.clusters()
        log_variance = coordinates.log_variance[..., 0]
        log_gaps = coordinates.log_gaps

        total = self.mixture.log_likelihood(clusters)
        total += log_variance / 2 - 1.5 * np.log1p(np.exp(log_variance) / 2)  # a half-t SD, on 2 degrees of freedom
        total += (log_gaps - (np.exp(log_gaps) / SHIFT_SD) ** 2 / 2).sum(axis=-1)  # half-normal gaps
        total += np.log(clusters.proportions).sum(axis=-1)  # uniform proportions
        total -= ((coordinates.log_ratios / COMPONENT_RATIO_SD) ** 2).sum(axis=-1) / 2  # normal log ratios

        known_value_sd = _KNOWN_VALUE_SD / np.sqrt(self.mixture.histogram.counts.sum())
        vectors = {Shifts.key: clusters.shifts, Cuts.key: clusters.cuts, ComponentRatios.key: clusters.log_ratios}
        for key, vector in vectors.items():
            for weights, low, high in self.restraints[key]:
                prior_mean = (low + high) / 2
                prior_sd = max((high - low) / 2, known_value_sd)
                total -= ((vector @ weights - prior_mean) / prior_sd) ** 2 / 2
        return total

    def _gradient(self, point: np.ndarray) -> np.ndarray:
        """The gradient of the log density, by central differences."""
        steps = _GRADIENT_STEP * np.eye(len(point))
        return (self._log_density(point + steps) - self._log_density(point - steps)) / (2 * _GRADIENT_STEP)

    def _curvature(self, point: np.ndarray) -> np.ndarray:
        """Minus the Hessian of the log density, made positive definite."""
        steps = _CURVATURE_STEP * np.eye(len(point))
        differences = [self._gradient(point - step) - self._gradient(point + step) for step in steps]
        curvature = np.array(differences) / (2 * _CURVATURE_STEP)
        eigenvalues, eigenvectors = np.linalg.eigh((curvature + curvature.T) / 2)
        return (eigenvectors * np.maximum(eigenvalues, _LEAST_CURVATURE)) @ eigenvectors.T

    def _maximise_from(self, start: Clusters) -> np.ndarray:
        first_point = self._point(start)
        optimum = optimize.minimize(
            lambda point: -self._log_density(point),
            first_point,
            jac=lambda point: -self._gradient(point),
            method="L-BFGS-B",
            bounds=[(-_LARGEST_COORDINATE, _LARGEST_COORDINATE)] * len(first_point),
            options=_OPTIMISER_OPTIONS,
        )
        return optimum.x
