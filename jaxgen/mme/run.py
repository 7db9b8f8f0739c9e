"""From a problem to its estimates, its effects and their standard errors."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxgen.errors import InputError
from jaxgen.estimands.effects.report import Averages, Published, ReportedEffects
from jaxgen.estimands.publishing import cohorts
from jaxgen.linalg.sparse_cholesky import TooLarge
from jaxgen.mme.equations.assembled import AssembledEquations, EquationLayout
from jaxgen.mme.equations.matrix_free import MixedModelEquations
from jaxgen.mme.equations.mode import JointMode, ModeFinder
from jaxgen.mme.methods import fields
from jaxgen.mme.mixtures.maxima import highest_maximum
from jaxgen.mme.prediction_errors import Readout, Variances
from jaxgen.mme.variances.coordinates import Coordinates, Values, shape_directions
from jaxgen.mme.variances.estimation import Estimate, estimate
from jaxgen.mme.variances.laplace import Laplace, placed
from jaxgen.mme.variances.likelihood_ratios import likelihood_ratios
from jaxgen.mme.variances.soundness import LARGEST_BIAS, distance, largest_bias
from jaxgen.model.position import Dispersion, Errors, Position
from jaxgen.problem.problem import Problem

_NUDGE = 1e-3  # of a standard error

Show = Callable[[str, int, int | None], None]


@dataclass(frozen=True)
class SolvedRun:
    """`nudged` holds pairs of dispersions about the estimate, whose differences' squares sum to sampling variances.

    `effects` are their estimates, standard errors and Monte Carlo errors. `record` goes into run.json.
    """

    dispersion: Dispersion
    nudged: list[tuple[Dispersion, Dispersion]] | None
    effects: tuple[ReportedEffects, ReportedEffects, ReportedEffects]
    averages: Averages
    record: dict[str, Any]
    tests: pd.DataFrame | None = None
    seconds: dict[str, float] = field(default_factory=dict)
    nudge: float = _NUDGE


def by_monte_carlo_em(problem: Problem, precision: str, device: Any, show: Show) -> SolvedRun:
    found, rivals = highest_maximum(problem, precision, device, lambda done: show("Monte Carlo EM", done, None))
    record = {"converged": found.converged, "estimation": {"iterations": found.iterations}, "standard_errors": "draws"}
    dispersion = Dispersion(
        found.values.roots, found.values.family_parameters, np.full(problem.reporting.report.traced, np.nan)
    )
    record["modes"] = rivals and rivals._asdict()
    record["draws"] = int(found.estimates.recorded_draws.sum())
    return SolvedRun(dispersion, None, found.estimates.effects(), found.estimates.averages(), record)


class Solver:
    """For every model but a mixture."""

    def __init__(self, problem: Problem, precision: str, device: Any, show: Show) -> None:
        self._problem, self._show, self._evaluations = problem, show, 0
        self._finder = ModeFinder(problem, shape_directions(problem, fields(problem)[0]), precision, device)
        self._layout = EquationLayout(problem, self._finder.host)

    @cached_property
    def _equations(self) -> AssembledEquations | None:
        try:
            return AssembledEquations(self._problem, self._finder.host, self._layout)
        except TooLarge:
            return None

    def _evaluate(self, position: Position, exact: bool = True) -> Laplace:
        if (equations := self._equations) is None:
            raise InputError(
                f"Estimating variances needs a factorisation, and these {self._layout.size:,} equations are too many "
                "or too full for one. Use 'jaxgen fit', or estimate them on fewer records and give that run's folder."
            )
        self._evaluations += 1
        self._show("estimating variances", self._evaluations, None)
        return Laplace(self._problem, self._finder, equations, position, exact)

    def _estimate(self, coordinates: Coordinates, start: Position, is_em: bool) -> Estimate:
        evaluate = partial(self._evaluate, exact=not is_em)
        return estimate(evaluate, coordinates, start, self._finder.is_quadratic, is_em)

    def _sound_estimate(self, coordinates: Coordinates, start: Position, method: str) -> tuple[Estimate, str]:
        """With the method that made it. EM's fixed point stands only where it is near the likelihood's maximum."""
        maximum = self._estimate(coordinates, start, is_em=False)
        if self._finder.is_quadratic or not self._problem.terms:
            return maximum, method
        bias = largest_bias(self._problem, maximum, self._evaluate)
        if method != "em":
            return maximum, method
        fixed_point = self._estimate(maximum.coordinates, maximum.laplace.mode.position, is_em=True)
        if fixed_point.converged and bias + distance(maximum, fixed_point) <= LARGEST_BIAS:
            return fixed_point, method
        return maximum, "laplace"

    def run(self, start: Position, values: Values, method: str, test: bool, draws: int) -> SolvedRun:
        problem, began, found, tests = self._problem, time.perf_counter(), None, None
        record: dict[str, Any] = {"converged": True}
        if method in ("known", "earlier"):
            self._show("solving", 0, None)
            mode = self._finder.find(placed(start, values))
        else:
            coordinates = Coordinates.about(problem, values, fields(problem)[1])
            found, used = self._sound_estimate(coordinates, start, method)
            mode = found.laplace.mode
            record = {"converged": found.converged, "estimation": {"iterations": found.evaluations}}
            if used != method:
                record |= {"method": used, "in_place_of": method}
        if found and test:
            tests, settled = likelihood_ratios(problem, found, lambda null: self._estimate(null, mode.position, False))
            record["converged"] &= settled
        solved = time.perf_counter()

        readout, flat = self._readout(mode)
        variances, record["standard_errors"] = self._variances(readout, mode, found, draws)
        record |= {
            "converged": bool(record["converged"] and mode.converged),
            "draws": draws * (record["standard_errors"] == "draws"),
        }
        record["solver"] = {
            "equations": self._layout.size,
            "newton_steps": mode.steps,
            "iterations": mode.iterations,
            "residual": mode.residual,
        }
        means = readout.effects(flat)
        sds = jax.tree.map(np.sqrt, variances.effects) if variances else jax.tree.map(lambda x: np.nan * x, means)
        effects, dispersion = (means, sds, jax.tree.map(np.zeros_like, means)), self._traced(mode.position)
        averages, nudged = self._averages(mode, readout.published(flat)), self._nudged(dispersion, found, variances)
        seconds = {"solve": solved - began, "standard_errors": time.perf_counter() - solved}
        return SolvedRun(dispersion, nudged, effects, averages, record, tests, seconds)

    def _readout(self, mode: JointMode) -> tuple[Readout, np.ndarray]:
        problem, position = self._problem, mode.position
        size = next((term.size for term in problem.terms if term.is_genetic), 0)
        years = cohorts(problem.model, size, problem.population)
        flat = np.concatenate(
            [position.fixed, *(z.ravel() for z, _ in position.random), np.zeros(len(mode.expansion.cross))]
        )
        return Readout(problem, self._layout, mode, years and years[1]), flat

    def _variances(
        self, readout: Readout, mode: JointMode, found: Estimate | None, draws: int
    ) -> tuple[Variances | None, str]:
        if found:
            return readout.exact(found.laplace.factorisation), "exact"
        if draws and (equations := self._equations) is not None:
            by_trait = equations.by_trait([own.root for own in mode.position.random])
            return readout.exact(equations.factorise(by_trait, mode.expansion)), "exact"
        if draws:
            return readout.sampled(
                self._finder, draws, lambda done: self._show("drawing standard errors", done, draws)
            ), "draws"
        return None, "none"

    def _traced(self, position: Position) -> Dispersion:
        return position.dispersion._replace(fixed=position.fixed[: self._problem.reporting.report.traced])

    def _nudged(
        self, at: Dispersion, found: Estimate | None, variances: Variances | None
    ) -> list[tuple[Dispersion, Dispersion]] | None:
        if variances is None:
            return None
        (leaves, layout), directions = jax.tree.flatten(at.family_parameters), self._finder.host.directions

        def in_mode(step: np.ndarray) -> Dispersion:
            parts = np.split(directions @ step[len(at.fixed) :], np.cumsum([len(leaf) for leaf in leaves])[:-1])
            return Dispersion(
                at.roots, jax.tree.unflatten(layout, map(np.add, leaves, parts)), at.fixed + step[: len(at.fixed)]
            )

        pairs = [(in_mode(_NUDGE * step), in_mode(-_NUDGE * step)) for step in variances.leading]
        if found:
            sizes, axes = np.linalg.eigh(found.information)
            for step in (axes / np.sqrt(np.maximum(sizes, 1e-6))).T:
                ahead, behind = (found.coordinates.values(sign * _NUDGE * step) for sign in (1, -1))
                pairs.append(
                    (
                        Dispersion(ahead.roots, ahead.family_parameters, at.fixed),
                        Dispersion(behind.roots, behind.family_parameters, at.fixed),
                    )
                )
        return pairs

    def _averages(self, mode: JointMode, published: list[Published]) -> Averages:
        """A latent value is taken to be its predictor."""
        design, report, position = self._problem.design, self._problem.reporting.report, mode.position
        linear_predictors = np.asarray(self._finder.call(MixedModelEquations.linear_predictors, position), float)
        is_hidden = np.isin(range(len(linear_predictors)), list(self._problem.records.hidden))
        residual = np.where(is_hidden[:, None], 0, np.asarray(design.latent(position.traits)) - linear_predictors)
        each = zip(position.traits, linear_predictors, is_hidden, strict=True)
        traits = tuple(own._replace(latent=row) if is_latent else own for own, row, is_latent in each)
        cumulative = {
            t: np.asarray(
                own.cumulative(
                    jax.tree.map(jax.numpy.asarray, design.families[t]),
                    traits[t],
                    position.fixed,
                    published[own.report],
                )
            )
            for t, own in report.category_probabilities.items()
        }
        weights = {t: np.nan * linear_predictors[t] for t, family in enumerate(design.families) if family.tails}
        return Averages(
            Errors(residual, position.residual_root, traits), -2 * mode.expansion.value, weights, cumulative, {}, {}
        )
