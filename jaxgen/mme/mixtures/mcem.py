"""Monte Carlo EM for mixtures (Gianola et al. 2004).

The E-step is the sampler's own cycle over the effects and components, in every chain, at one value of the parameters.
The M-step maximises the chains' mean log density: over each covariance matrix given its effects, and then, by a Newton
step, over all parameters given the standardised effects. The second keeps EM from crawling.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxgen.errors import SamplingError
from jaxgen.mcmc.chains.chains import Chains, never, plan_sampler
from jaxgen.mcmc.chains.placement import place
from jaxgen.mcmc.convergence.diagnostics import diagnose
from jaxgen.mcmc.mixtures.search import ModeSearch
from jaxgen.mcmc.plan.cycle import plan_effects
from jaxgen.mcmc.schedule import STRIDE
from jaxgen.mcmc.summaries.estimates import Estimates
from jaxgen.mme.variances.coordinates import Coordinates, Values, parameter_keys
from jaxgen.mme.variances.laplace import placed
from jaxgen.model.covariances.priors import Conjugate
from jaxgen.model.joint import Design
from jaxgen.model.position import Position
from jaxgen.problem.problem import Problem
from jaxgen.runtime import devices, transfer

_FIRST_WINDOW, _MOST_ITERATIONS = 50, 6400
_ESS = 25  # of the iterates, which vary a third as much as the estimates' standard errors
_SURVEYED = 4  # chains
_RADIUS, _NUDGE = 0.2, 1e-2


class Averaged(NamedTuple):
    """The mean of the last window's iterates, and the moments of the effects over it."""

    values: Values
    estimates: Estimates
    iterations: int
    converged: bool


def values_of(position: Position) -> Values:
    roots, shapes, *_ = jax.tree.map(lambda x: np.asarray(x, float), position.dispersion)
    return Values([root @ root.T for root in roots], shapes)


class MonteCarloEM:
    """All chains start at the parameters of the first of their `positions`."""

    def __init__(self, problem: Problem, positions: list[Position], precision: str, device: Any) -> None:
        start = values_of(positions[0])
        self._problem, self._setting = problem, (precision, device)
        placement = place(problem, precision, [device])
        self._chains = Chains([problem], placement, [plan_sampler(problem, placement, plan_effects)])
        self._design = transfer.put(problem.design, precision, device)
        self._coordinates = Coordinates.about(problem, start, parameter_keys(problem))
        self._point, self._inverse = np.zeros(self._coordinates.size), np.zeros(0)
        self._gradient = jax.jit(
            jax.grad(self._log_likelihood), compiler_options=devices.compiler_options(device.platform)
        )
        self._chains.compile()
        self._chains.positions = [placed(position, start) for position in positions]

    def survey(self, trait: int) -> ModeSearch:
        """Of the residuals that the chains now leave."""
        positions = self._chains.positions[:_SURVEYED]
        return ModeSearch(self._problem, trait, positions, self._chains.residuals(positions, trait))

    def _log_likelihood(self, point: Array, position: Position, design: Design) -> Array:
        return -0.5 * design.deviance(design.errors(placed(position, self._coordinates.values(point))))

    def _score(self, point: np.ndarray, positions: list[Position]) -> np.ndarray:
        cast = jnp.asarray(point, self._setting[0])
        return np.mean([self._gradient(cast, position, self._design) for position in positions], axis=0, dtype=float)

    def _given_effects(self, positions: list[Position]) -> list[Position]:
        """Each matrix without constraints becomes its effects' mean square."""
        values = self._coordinates.values(self._point)
        for at, term in enumerate(self._problem.design.random):
            precision = term.precision
            if isinstance(term.prior, Conjugate):
                effects = [own.random[at].root @ own.random[at].standardised for own in positions]
                values.covariances[at] = (
                    np.mean([precision.times_on_host(u) @ u.T for u in effects], axis=0) / precision.size
                )
                inverse = np.linalg.inv(np.linalg.cholesky(values.covariances[at]))
                pairs = zip(positions, effects, strict=True)
                positions = [
                    own.with_effects(at, own.random[at]._replace(standardised=inverse @ u)) for own, u in pairs
                ]
        self._point = self._coordinates.point(values)
        return positions

    def _maximise(self, refresh: bool) -> None:
        positions = self._given_effects(self._chains.positions)
        moved = transfer.put(positions, *self._setting)
        if refresh:
            nudges = _NUDGE * np.eye(len(self._point))
            bends = np.array(
                [
                    self._score(self._point - own, moved[:1]) - self._score(self._point + own, moved[:1])
                    for own in nudges
                ]
            )
            sizes, axes = np.linalg.eigh(np.nan_to_num(bends + bends.T) / (4 * _NUDGE))
            self._inverse = axes / np.maximum(abs(sizes), 1) @ axes.T
        step = self._inverse @ self._score(self._point, moved)
        if not np.isfinite(step).all():
            raise SamplingError("Monte Carlo EM reached a value that is not finite. Fit fewer components, or use MCMC.")
        step *= min(1, _RADIUS / np.linalg.norm(step))
        self._point = next(
            self._point + own for own in step * 0.5 ** np.arange(60)[:, None] if self._is_valid(self._point + own)
        )
        self._chains.positions = [placed(own, self._coordinates.values(self._point)) for own in positions]

    def _is_valid(self, point: np.ndarray) -> bool:
        """Components keep their order."""
        with np.errstate(invalid="ignore"):
            covariances, shapes = self._coordinates.values(point)
        by_trait = zip(self._problem.families, shapes, strict=True)
        is_proper = all(np.isfinite(own).all() and np.linalg.eigvalsh(own)[0] > 0 for own in covariances)
        return is_proper and all(family.parameters.are_valid(values) for family, values in by_trait)

    def run(self, show: Callable[[int], None], gives_up: Callable[[], bool] = never) -> Averaged:
        """The iterations double until those of the last half have settled."""
        done, window = 0, _FIRST_WINDOW
        while True:
            self._chains.forget_moments()
            iterates = []
            for turn in range(window):
                for _ in self._chains.advance(STRIDE):
                    pass
                self._maximise(refresh=turn % _FIRST_WINDOW == 0 or done + turn in (1, 2, 4, 8, 16))
                iterates.append(self._coordinates.values(self._point))
                if (turn + 1) % (window // 2) == 0:
                    self._chains.end_batch()
                show(done + turn + 1)
            done = done + window
            trace = np.array([np.concatenate(list(map(np.ravel, jax.tree.leaves(own)))) for own in iterates])
            settled = (
                bool(np.nanmin(diagnose(trace.T[np.ptp(trace, axis=0) > 1e-9, None]).ess_bulk) >= _ESS)
                and done > window
            )
            if settled or 2 * done > _MOST_ITERATIONS or gives_up():
                mean = jax.tree.map(lambda *values: np.mean(values, axis=0), *iterates)
                return Averaged(mean, self._chains.estimates(), done, settled)
            window = done
