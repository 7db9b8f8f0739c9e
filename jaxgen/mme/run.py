"""From a problem to its estimates, its effects and their standard errors."""

import time
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxgen.errors import InputError
from jaxgen.estimands.effects.marker_draws import MarkerDraw
from jaxgen.estimands.effects.recorded import Averages, ReportedEffects
from jaxgen.estimands.effects.term_report import Published
from jaxgen.estimands.error_variances.cells import WorkingModel
from jaxgen.estimands.error_variances.sharpening import sharpened
from jaxgen.families.modifiers.mixture import membership_probabilities
from jaxgen.mcmc.start import Starts
from jaxgen.mcmc.summaries.effects import sharpened_effects
from jaxgen.mme.equations.assembled import AssembledEquations
from jaxgen.mme.equations.choice import choose_inverter
from jaxgen.mme.equations.inverse import EquationsInverse, Inverter
from jaxgen.mme.equations.matrix_free import MixedModelEquations, with_positive_weights
from jaxgen.mme.equations.matrix_free_inverse import DrawSettings, affordable_draws
from jaxgen.mme.equations.mode import POSITION, JointMode, ModeFinder
from jaxgen.mme.equations.progress import SolveProgress
from jaxgen.mme.methods import Method, divide_family_parameters
from jaxgen.mme.mixtures.maxima import highest_maximum
from jaxgen.mme.readout import Readout, ReportedErrors
from jaxgen.mme.variances.coordinates import Coordinates, family_directions
from jaxgen.mme.variances.delta_method import NUDGE, NudgedPair, nudged_in_mode, nudged_in_variances, with_locations
from jaxgen.mme.variances.estimation import Estimate, em_fixed_point, maximum_likelihood, monte_carlo_reml
from jaxgen.mme.variances.laplace import MarginalLikelihood
from jaxgen.mme.variances.likelihood_ratios import likelihood_ratios
from jaxgen.mme.variances.simulated import SimulatedLikelihood, affordable_sets
from jaxgen.mme.variances.soundness import LARGEST_BIAS, distance, largest_bias
from jaxgen.mme.variances.values import VarianceParameters
from jaxgen.mme.wald import wald_tests
from jaxgen.model.position import Dispersion, Errors, Position
from jaxgen.problem.problem import Problem


@dataclass(frozen=True)
class SolvedRun:
    """All that a solution's tables are made from. `record` goes into run.json.

    `effects` holds their estimates, standard errors and Monte Carlo errors. `nudged` holds pairs of dispersions that
    lie `nudge` standard errors either side of the estimate, for the delta method. It is None without standard errors,
    as are the `marker_draws`. `variance_errors` are the Monte Carlo errors of the breeding values' error variances.
    `location_root` is a root of the locations' error covariance matrix, and `wald` the table of Wald tests.
    """

    dispersion: Dispersion
    nudged: list[NudgedPair] | None
    effects: tuple[ReportedEffects, ReportedEffects, ReportedEffects]
    averages: Averages
    record: dict[str, Any]
    tests: pd.DataFrame | None = None
    seconds: dict[str, float] = field(default_factory=dict)
    marker_draws: MarkerDraw | None = None
    nudge: float = NUDGE
    variance_errors: np.ndarray | float = np.nan
    location_root: np.ndarray | None = None
    wald: pd.DataFrame | None = None


def by_monte_carlo_em(problem: Problem, precision: str, device: Any, progress: SolveProgress) -> SolvedRun:
    maximum, rivals = highest_maximum(problem, precision, device, partial(progress.show, "Monte Carlo EM"))
    record = {
        "converged": maximum.converged,
        "estimation": {"iterations": maximum.iterations},
        "standard_errors": "draws",
        "modes": None if rivals is None else rivals._asdict(),
        "draws": int(maximum.estimates.recorded_draws.sum()),
    }
    no_fixed_effects = np.full(problem.reporting.report.traced, np.nan)
    dispersion = maximum.parameters.as_dispersion(no_fixed_effects)._replace(locations=maximum.locations)
    effects, variance_errors = sharpened_effects(problem, maximum.estimates, list(map(np.asarray, dispersion.roots)))
    return SolvedRun(dispersion, None, effects, maximum.estimates.averages(), record, variance_errors=variance_errors)


@dataclass(frozen=True)
class Solved:
    """The mode, with what run.json says of how it was found, and the `estimate` of any variances that were unknown."""

    mode: JointMode
    record: dict[str, Any]
    estimate: Estimate | None = None
    tests: pd.DataFrame | None = None


class Solver:
    """Solves any model but a mixture. Standard errors that cannot be exact come from so many `draws`."""

    def __init__(
        self,
        problem: Problem,
        precision: str,
        device: Any,
        draws: int | None,
        progress: SolveProgress,
        least_fixed_precision: float = 0.0,
    ) -> None:
        self._problem = problem
        self._progress = progress
        self._family_keys = divide_family_parameters(problem.families, problem.terms)
        directions = family_directions(problem.families, self._family_keys.in_mode)
        self.finder = ModeFinder(
            problem.design, problem.fixed, problem.terms, directions, precision, device, progress, least_fixed_precision
        )
        self._draws = affordable_draws(self.finder) if draws is None else draws
        self.assembled = AssembledEquations(self.finder.equations, problem.terms, self.finder.layout)

    @cached_property
    def readout(self) -> Readout:
        problem = self._problem
        return Readout(problem.reporting, problem.fixed.contrasts.matrix, self.finder.layout)

    @cached_property
    def inverter(self) -> Inverter:
        draws = DrawSettings(self._draws, self._problem.model.mcmc.seed)
        return choose_inverter(self.assembled, self.readout.read_together(), self.finder, self._problem.terms, draws)

    def run(self, start: Position, parameters: VarianceParameters, method: Method, test: bool) -> SolvedRun:
        """Solve at the `parameters`, or from them if the method is an estimator. `test` adds the tests."""
        began = time.perf_counter()
        solved = self.solved(start, parameters, method, test)
        solved_at = time.perf_counter()

        position = solved.mode.position
        dispersion = position.dispersion._replace(fixed=position.fixed[: self._problem.reporting.report.traced])
        locations = self.readout.locations(position)
        inverse = self._inverse(solved)
        errors = None if inverse is None else self.readout.errors(position, inverse, self._problem.model.mcmc.seed)
        published = self.readout.published(position)
        solutions = self.readout.effects(position, published)
        if errors is None:
            standard_errors = jax.tree.map(lambda values: np.nan * values, solutions)
            variance_errors: np.ndarray | float = np.nan
            nudged = None
        else:
            standard_errors, variance_errors = self._standard_errors(errors, solved.mode)
            nudged = nudged_in_mode(dispersion, errors.parameter_root, self.finder.equations.family_directions)
        if solved.estimate is not None:
            nudged = (nudged or []) + nudged_in_variances(solved.estimate, dispersion.fixed)
        location_root = None if errors is None else errors.location_root
        nudged = nudged and with_locations(nudged, locations, location_root)
        dispersion = dispersion._replace(locations=locations)
        wald = self._wald_tests(solved, inverse) if test else None

        effects = (solutions, standard_errors, jax.tree.map(np.zeros_like, solutions))
        averages = self._averages(solved.mode, published)
        seconds = {"solve": solved_at - began, "standard_errors": time.perf_counter() - solved_at}
        record = self._record(solved, inverse)
        marker_draws = None if errors is None else errors.marker_draws
        run = SolvedRun(dispersion, nudged, effects, averages, record, solved.tests, seconds, marker_draws)
        return replace(run, variance_errors=variance_errors, location_root=location_root, wald=wald)

    def _wald_tests(self, solved: Solved, inverse: EquationsInverse | None) -> pd.DataFrame:
        fixed = np.asarray(solved.mode.position.fixed)
        reml = solved.estimate if self.finder.is_gaussian else None
        with self._progress.uninterrupted():
            inverse = inverse or self.inverter.at(solved.mode)
            return wald_tests(self._problem, fixed, inverse, self.finder.layout.size, reml)

    def solved(self, start: Position, parameters: VarianceParameters, method: Method, test: bool = False) -> Solved:
        """Only the mode. The search begins at the start's effects, or where a stopped run left it."""
        self._progress.show("solving", 0)
        position = self._progress.resumed(POSITION, parameters.put_into(start))
        parameters = VarianceParameters.of(position.dispersion)
        if any(np.any(effects.standardised) for effects in position.random):
            position = self.finder.better_start(position, parameters.put_into(Starts(self._problem).central()))
        if method.is_estimator:
            return self._at_estimates(position, parameters, method, test)
        return Solved(self.finder.find(position), {"converged": True})

    def _standard_errors(self, errors: ReportedErrors, mode: JointMode) -> tuple[ReportedEffects, np.ndarray | float]:
        problem = self._problem
        sds = jax.tree.map(np.sqrt, errors.variances)
        if not errors.noise:
            return sds, 0.0
        roots = [np.asarray(effects.root) for effects in mode.position.random]
        weights = np.asarray(with_positive_weights(mode.expansion).rows.weights)
        model = WorkingModel(problem.terms, roots, problem.design.factors, weights)
        return sharpened(sds, errors.noise, problem.reporting, model)

    def _at_estimates(self, start: Position, parameters: VarianceParameters, method: Method, test: bool) -> Solved:
        problem = self._problem
        matrices = problem.parameters.matrices
        family_keys = self._family_keys.with_variances
        coordinates = Coordinates.about(parameters, matrices, problem.families, family_keys, problem.terms)
        likelihood = MarginalLikelihood(self.finder, self.assembled, self.inverter, problem.records.observed)
        if not self.inverter.has_log_determinant:
            return self._at_simulated_estimates(likelihood, start, coordinates, test)

        estimate, method_used = self._sound_estimate(likelihood, coordinates, start, method)
        mode = estimate.laplace.mode

        record: dict[str, Any] = {"converged": estimate.converged, "estimation": {"iterations": estimate.evaluations}}
        if method_used is not method:
            record |= {"method": method_used.value, "in_place_of": method.value}
        if not test:
            return Solved(mode, record, estimate)

        refit = partial(maximum_likelihood, likelihood, start=mode.position)
        with self._progress.uninterrupted():
            tests, refits_converged = likelihood_ratios(matrices, estimate, refit)
        record["converged"] &= refits_converged
        return Solved(mode, record, estimate, tests)

    def _at_simulated_estimates(
        self, exact: MarginalLikelihood, start: Position, coordinates: Coordinates, test: bool
    ) -> Solved:
        problem = self._problem
        no_factor = f"these {self.finder.layout.size:,} equations are too many or too full for one"
        if not self.finder.is_gaussian:
            raise InputError(
                f"Estimating the variances of traits that are not Gaussian needs a factorisation, and {no_factor}. "
                "Use 'jaxgen fit', or estimate them on fewer records and give that run's folder."
            )
        if test:
            raise InputError(f"Likelihood-ratio tests need a factorisation, and {no_factor}. Leave out --test.")

        sets = max(affordable_sets(self.finder.work), self._draws)
        likelihood = SimulatedLikelihood(exact, problem.terms, sets, problem.model.mcmc.seed)
        estimate = monte_carlo_reml(likelihood, coordinates, start)
        estimation = {"iterations": estimate.evaluations, "simulations": sets}
        return Solved(estimate.laplace.mode, {"converged": estimate.converged, "estimation": estimation}, estimate)

    def _sound_estimate(
        self, likelihood: MarginalLikelihood, coordinates: Coordinates, start: Position, method: Method
    ) -> tuple[Estimate, Method]:
        """An estimate with the method that made it. EM's stands only where it is near the likelihood's maximum."""
        maximum = maximum_likelihood(likelihood, coordinates, start)
        if self.finder.is_gaussian or not self._problem.terms:
            return maximum, method
        bias = largest_bias(self._problem, maximum, likelihood)
        if method is not Method.EM:
            return maximum, method
        fixed_point = em_fixed_point(likelihood, maximum.coordinates, maximum.laplace.mode.position)
        if fixed_point.converged and bias + distance(maximum, fixed_point) <= LARGEST_BIAS:
            return fixed_point, method
        return maximum, Method.LAPLACE

    def _inverse(self, solved: Solved) -> EquationsInverse | None:
        """None if no standard errors are wanted. An exact estimate has its inverse already, and always gives them."""
        if solved.estimate is not None and self.inverter.has_log_determinant:
            return solved.estimate.laplace.inverse
        return self.inverter.at(solved.mode) if self._draws else None

    def _record(self, solved: Solved, inverse: EquationsInverse | None) -> dict[str, Any]:
        mode = solved.mode
        return solved.record | {
            "converged": bool(solved.record["converged"] and mode.converged),
            "standard_errors": "none" if inverse is None else inverse.name,
            "draws": 0 if inverse is None else inverse.draws,
            "solver": {
                "equations": self.finder.layout.size,
                "newton_steps": mode.steps,
                "iterations": mode.iterations,
                "residual": mode.residual,
            },
        }

    def _averages(self, mode: JointMode, published: list[Published]) -> Averages:
        """What a chain would average over its draws, at the mode. A latent value is taken to be its predictor."""
        design = self._problem.design
        position = mode.position
        predictors = np.asarray(self.finder.call(MixedModelEquations.linear_predictors, position), float)
        residuals = np.asarray(design.widened(design.latent(position.traits))) - predictors
        states = list(position.traits)
        for trait in self._problem.records.latent_outcomes:
            residuals[trait] = 0
            states[trait] = states[trait]._replace(latent=predictors[trait])

        cumulative = {}
        for trait, probabilities in self._problem.reporting.report.category_probabilities.items():
            family = jax.tree.map(jax.numpy.asarray, design.families[trait])
            genetic = published[probabilities.report]
            cumulative[trait] = np.asarray(probabilities.cumulative(family, states[trait], position.fixed, genetic))

        no_weights = {trait: np.nan * predictors[trait] for trait, family in enumerate(design.families) if family.tails}
        errors = Errors(residuals, position.residual_root, tuple(states))
        deviance = -2 * mode.expansion.value
        with_zeros = any(family.zeros for family in design.families)
        extra_zeros = self.finder.call(_chances_of_extra_zeros, position) if with_zeros else {}
        return Averages(errors, deviance, no_weights, cumulative, jax.tree.map(np.asarray, extra_zeros), {})


def _chances_of_extra_zeros(equations: MixedModelEquations, position: Position) -> dict[int, jax.Array]:
    design = equations.design
    errors = design.errors(position)
    chances = {}
    for trait, state in enumerate(position.traits):
        if design.families[trait].zeros:
            chances[trait] = membership_probabilities(design.conditional_likelihood(trait, errors).log_joint(state))
    return chances
