"""Monte Carlo EM for mixtures (Gianola et al. 2004).

The E-step is the sampler's cycle over the effects and components, in every chain, at one value of the parameters.
The M-step maximises the chains' mean log density: over each covariance matrix given its effects, and then, by a Newton
step, over all parameters given the standardised effects. The second keeps EM from crawling.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from jaxgen.errors import SamplingError
from jaxgen.linalg.arrays import flattened
from jaxgen.mcmc.chains.chains import Chains, never, plan_sampler
from jaxgen.mcmc.chains.placement import place
from jaxgen.mcmc.convergence.diagnostics import diagnose
from jaxgen.mcmc.convergence.monitor import Monitor
from jaxgen.mcmc.mixtures.search import ModeSearch
from jaxgen.mcmc.plan.cycle import plan_effects
from jaxgen.mcmc.schedule import STRIDE
from jaxgen.mcmc.summaries.estimates import Estimates
from jaxgen.mme.variances.coordinates import Coordinates, parameter_keys
from jaxgen.mme.variances.values import VarianceParameters
from jaxgen.model.covariances.priors import Conjugate
from jaxgen.model.joint import Design
from jaxgen.model.position import Position
from jaxgen.problem.problem import Problem
from jaxgen.runtime import devices, transfer

_FIRST_WINDOW = 50
_MOST_ITERATIONS = 6400
_LEAST_ESS = 25  # of the iterates, which vary a third as much as the estimates' standard errors
_CONSTANT_RANGE = 1e-9  # iterates that vary no more are those of a known parameter
_SURVEYED_CHAINS = 4

_LONGEST_STEP = 0.2
_MOST_HALVINGS = 60
_DIFFERENCE_STEP = 1e-2
_EARLY_REFRESHES = (1, 2, 4, 8, 16)  # the information is found anew at these iterations, and at every `_FIRST_WINDOW`


class MonteCarloEstimate(NamedTuple):
    """The mean of the last window's iterates, and the `estimates` of the effects and locations over that window."""

    parameters: VarianceParameters
    estimates: Estimates
    iterations: int
    converged: bool
    locations: np.ndarray


class MonteCarloEM:
    """One climb of the likelihood. All chains start at the parameters of the first of their `positions`."""

    def __init__(self, problem: Problem, positions: list[Position], precision: str, device: Any) -> None:
        self._problem = problem
        self._precision = precision
        placement = place(problem, precision, [device])
        self._chains = Chains([problem], placement, [plan_sampler(problem, placement, plan_effects)])
        self._design = transfer.put(problem.design, precision, device)

        start = VarianceParameters.of(positions[0].dispersion)
        families = problem.families
        self._coordinates = Coordinates.about(start, problem.parameters.matrices, families, parameter_keys(families))
        self._point = np.zeros(self._coordinates.size)
        self._inverse_information = np.zeros(0)
        self._monitor = Monitor(problem)
        self._locations: list[np.ndarray] = []  # their mean in each iteration of the present window
        options = devices.compiler_options(device.platform)
        self._gradient = jax.jit(jax.grad(self._log_likelihood), compiler_options=options)

        self._chains.compile()
        self._chains.positions = [start.put_into(position) for position in positions]

    def survey(self, trait: int) -> ModeSearch:
        """Search for the modes of a mixture in the residuals that the chains now leave."""
        positions = self._chains.positions[:_SURVEYED_CHAINS]
        return ModeSearch(self._problem, trait, positions, self._chains.residuals(positions, trait))

    def run(self, show: Callable[[int], None], gives_up: Callable[[], bool] = never) -> MonteCarloEstimate:
        """The iterations double until those of the last half have settled."""
        done = 0
        window = _FIRST_WINDOW
        while True:
            iterates = self._run_window(done, window, show)
            is_first_window = done == 0
            done += window
            has_settled = _have_settled(iterates) and not is_first_window
            if has_settled or 2 * done > _MOST_ITERATIONS or gives_up():
                mean = jax.tree.map(lambda *values: np.mean(values, axis=0), *iterates)
                return MonteCarloEstimate(
                    mean, self._chains.estimates(), done, has_settled, np.mean(self._locations, axis=0)
                )
            window = done

    def _run_window(self, done: int, window: int, show: Callable[[int], None]) -> list[VarianceParameters]:
        """So many more iterates. The effects' moments are summed afresh over them, in two batches."""
        self._chains.forget_moments()
        self._locations.clear()
        iterates = []
        for iteration in range(done, done + window):
            self._expectation_step()
            self._maximisation_step(refresh=iteration % _FIRST_WINDOW == 0 or iteration in _EARLY_REFRESHES)
            iterates.append(self._coordinates.parameters(self._point))
            if len(iterates) % (window // 2) == 0:
                self._chains.end_batch()
            show(iteration + 1)
        return iterates

    def _expectation_step(self) -> None:
        trace = np.concatenate([progress.trace for (progress,) in self._chains.advance(STRIDE)], axis=1)
        self._locations.append(np.mean(np.asarray(self._monitor.dispersion(trace).locations, float), axis=(0, 1)))

    def _maximisation_step(self, refresh: bool) -> None:
        """With `refresh`, the information that scales Newton's step is found anew."""
        positions = self._maximise_given_effects(self._chains.positions)
        cast_positions = transfer.cast(positions, self._precision)
        if refresh:
            self._inverse_information = self._invert_information(cast_positions[0])
        step = self._inverse_information @ self._mean_score(self._point, cast_positions)
        if not np.isfinite(step).all():
            raise SamplingError("Monte Carlo EM reached a value that is not finite. Fit fewer components, or use MCMC.")

        step *= min(1, _LONGEST_STEP / np.linalg.norm(step))
        candidates = (self._point + step * 0.5**halvings for halvings in range(_MOST_HALVINGS))
        self._point = next(filter(self._is_valid, candidates))
        parameters = self._coordinates.parameters(self._point)
        self._chains.positions = [parameters.put_into(position) for position in positions]

    def _maximise_given_effects(self, positions: list[Position]) -> list[Position]:
        """Set each matrix without constraints to its effects' mean square, and standardise the effects by it."""
        parameters = self._coordinates.parameters(self._point)
        positions = list(positions)
        for term_index, term in enumerate(self._problem.design.random):
            if not isinstance(term.prior, Conjugate):
                continue
            by_chain = [position.random[term_index] for position in positions]
            values = [effects.root @ effects.standardised for effects in by_chain]
            sums_of_squares = [term.precision.times_on_host(u) @ u.T for u in values]
            covariance = np.mean(sums_of_squares, axis=0) / term.precision.rank
            parameters.covariances[term_index] = covariance

            inverse_root = np.linalg.inv(np.linalg.cholesky(covariance))
            for chain, u in enumerate(values):
                restandardised = by_chain[chain]._replace(standardised=inverse_root @ u)
                positions[chain] = positions[chain].with_effects(term_index, restandardised)
        self._point = self._coordinates.point(parameters)
        return positions

    def _log_likelihood(self, point: Array, position: Position, design: Design) -> Array:
        """The records' log likelihood at a point, given a position's standardised effects."""
        return -0.5 * design.deviance(design.errors(self._coordinates.parameters(point).put_into(position)))

    def _mean_score(self, point: np.ndarray, positions: list[Position]) -> np.ndarray:
        cast_point = point.astype(self._precision)
        scores = [self._gradient(cast_point, position, self._design) for position in positions]
        return np.mean(scores, axis=0, dtype=float)

    def _invert_information(self, position: Position) -> np.ndarray:
        """The inverse of one chain's information, from differences of its score. No eigenvalue counts as below 1."""
        differences = np.zeros((len(self._point), len(self._point)))
        for coordinate, step in enumerate(_DIFFERENCE_STEP * np.eye(len(self._point))):
            behind = self._mean_score(self._point - step, [position])
            ahead = self._mean_score(self._point + step, [position])
            differences[coordinate] = behind - ahead
        information = np.nan_to_num(differences + differences.T) / (4 * _DIFFERENCE_STEP)
        eigenvalues, axes = np.linalg.eigh(information)
        return axes / np.maximum(abs(eigenvalues), 1) @ axes.T

    def _is_valid(self, point: np.ndarray) -> bool:
        """Whether the matrices are positive definite, and a mixture's components keep their order."""
        with np.errstate(invalid="ignore"):
            covariances, family_parameters, *_ = self._coordinates.parameters(point)
        if not all(np.isfinite(matrix).all() and np.linalg.eigvalsh(matrix)[0] > 0 for matrix in covariances):
            return False
        by_trait = zip(self._problem.families, family_parameters, strict=True)
        return all(family.parameters.are_valid(values) for family, values in by_trait)


def _have_settled(iterates: list[VarianceParameters]) -> bool:
    """Whether every parameter that varies has a large enough effective sample."""
    trace = np.array([flattened(iterate) for iterate in iterates])
    varies = np.ptp(trace, axis=0) > _CONSTANT_RANGE
    as_one_chain = trace.T[varies, None]
    return bool(np.nanmin(diagnose(as_one_chain).ess_bulk) >= _LEAST_ESS)
