"""Estimating variances: the maximum of Laplace's likelihood, or the fixed point of the approximate EM algorithm."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from typing import NamedTuple

import jax
import numpy as np
from scipy import optimize

from jaxgen.mme.variances.coordinates import Coordinates, Values
from jaxgen.mme.variances.laplace import NUDGE, Laplace, placed
from jaxgen.model.position import Position

# The squared distance to the maximum, in standard errors, at which a search ends, by whether the likelihood is exact.
_DECREMENT = {True: 1e-9, False: 1e-4}
_RADIUS, _MOST_ITERATIONS = 0.3, 200
_WIDE_NUDGE = 1e-3

Evaluate = Callable[[Position], Laplace]


class Estimate(NamedTuple):
    """`coordinates` have their origin at the estimate, and `information` is in them."""

    coordinates: Coordinates
    laplace: Laplace
    information: np.ndarray
    evaluations: int
    converged: bool


@dataclass(frozen=True)
class _Trial:
    """The likelihood at a point, with its slopes when they are asked for."""

    search: "_Search"
    point: np.ndarray
    laplace: Laplace

    def _covariances(self, step: np.ndarray) -> list[np.ndarray]:
        return self.search.coordinates.values(self.point + NUDGE * step).covariances

    @cached_property
    def _slopes(self) -> list[np.ndarray]:
        """Of each matrix, by coordinate."""
        ends = [[self._covariances(sign * unit) for unit in np.eye(len(self.point))] for sign in (1, -1)]
        return [
            (np.array(ahead) - behind) / (2 * NUDGE)
            for ahead, behind in zip(*(zip(*own, strict=True) for own in ends), strict=True)
        ]

    @cached_property
    def gradient(self) -> np.ndarray:
        laplace, coordinates = self.laplace, self.search.coordinates
        gradient = np.sum([np.tensordot(a, b) for a, b in zip(self._slopes, laplace.gradients, strict=True)], axis=0)
        for at in np.flatnonzero(coordinates.moves(-1)):
            nudges = (sign * NUDGE * np.eye(len(gradient))[at] for sign in (1, -1))
            gradient[at] = laplace.slope(laplace.change(*(self.search.start(self.point + own, self) for own in nudges)))
        return gradient

    @cached_property
    def information(self) -> np.ndarray:
        """Average information where it applies, and elsewhere the differences of the gradient."""
        units, search, gradients = np.eye(len(self.point)), self.search, self.laplace.gradients
        information = self.laplace.average_information(self._slopes)

        def linear(step: np.ndarray) -> float:
            return sum((a * b).sum() for a, b in zip(self._covariances(step), gradients, strict=True))

        for a, b in combinations_with_replacement(np.flatnonzero(~search.irregular), 2):  # the coordinates' own bend
            bend = sum(s * t * linear(s * units[a] + t * units[b]) for s in (1, -1) for t in (1, -1)) / (4 * NUDGE**2)
            information[a, b] = information[b, a] = information[a, b] - bend
        for at in np.flatnonzero(search.irregular):
            if (beside := search.tried(self.point + _WIDE_NUDGE * units[at], self)) is not None:
                information[at] = information[:, at] = (self.gradient - beside.gradient) / _WIDE_NUDGE
        return information

    @cached_property
    def step(self) -> np.ndarray:
        """Newton's, made to go uphill."""
        sizes, axes = np.linalg.eigh(self.information)
        return axes @ (self.gradient @ axes / np.maximum(abs(sizes), 1e-6))

    @property
    def is_final(self) -> bool:
        return bool(self.gradient @ self.step < self.search.decrement)


class _Search:
    def __init__(self, evaluate: Evaluate, coordinates: Coordinates, start: Position, is_gaussian: bool) -> None:
        self._evaluate, self.coordinates, self.evaluations = evaluate, coordinates, 1
        self.decrement = _DECREMENT[is_gaussian or not len(start.random)]
        self.irregular = coordinates.moves(-1) | (coordinates.moves(-2) & (not is_gaussian))
        origin = np.zeros(coordinates.size)
        self.best = _Trial(self, origin, evaluate(placed(start, coordinates.values(origin))))
        self._last: tuple[np.ndarray, _Trial | None] = origin, self.best

    def start(self, point: np.ndarray, near: _Trial) -> Position:
        """The shapes' entries that belong to the mode are taken from a trial's."""
        values, position = self.coordinates.values(point), near.laplace.mode.position
        shapes = jax.tree.map(
            lambda mode, here, there: mode + here - there,
            position.dispersion.family_parameters,
            values.family_parameters,
            self.coordinates.values(near.point).family_parameters,
        )
        return placed(position, Values(values.covariances, shapes))

    def tried(self, point: np.ndarray, near: _Trial) -> _Trial | None:
        """None where a matrix or the equations are not positive definite."""
        self.evaluations += 1
        with contextlib.suppress(np.linalg.LinAlgError), np.errstate(invalid="ignore"):
            if np.isfinite((laplace := self._evaluate(self.start(point, near))).value):
                return _Trial(self, point, laplace)
        return None

    def _at(self, point: np.ndarray) -> _Trial | None:
        if np.array_equal(point, self.best.point):
            return self.best
        if not np.array_equal(point, self._last[0]):
            self._last = point.copy(), self.tried(point.copy(), self.best)
        return self._last[1]

    def _accept(self, point: np.ndarray) -> None:
        self.best = self._at(point) or self.best
        if self.best.is_final:
            raise StopIteration

    def maximise(self) -> None:
        optimize.minimize(
            lambda point: -trial.laplace.value if (trial := self._at(point)) else np.inf,
            self.best.point,
            method="trust-exact",
            jac=lambda point: -(self._at(point) or self.best).gradient,
            hess=lambda point: (self._at(point) or self.best).information,
            callback=self._accept,
            options={"initial_trust_radius": _RADIUS, "gtol": 0, "maxiter": _MOST_ITERATIONS},
        )

    def settle(self) -> None:
        """Where the slopes vanish. They are no function's, so there is nothing to maximise."""

        def newton(point: np.ndarray) -> np.ndarray:
            step = self.best.step * min(1, _RADIUS / np.linalg.norm(self.best.step))
            self._accept(
                next((point + own for own in step * 0.5 ** np.arange(10)[:, None] if self._at(point + own)), point)
            )
            return self.best.point

        with contextlib.suppress(StopIteration, RuntimeError):
            optimize.fixed_point(newton, self.best.point, xtol=1e-14, maxiter=_MOST_ITERATIONS, method="iteration")


def estimate(evaluate: Evaluate, coordinates: Coordinates, start: Position, is_gaussian: bool, is_em: bool) -> Estimate:
    search = _Search(evaluate, coordinates, start, is_gaussian)
    if not coordinates.size:
        return Estimate(coordinates, search.best.laplace, np.zeros((0, 0)), 1, True)
    if not search.best.is_final:
        (search.settle if is_em and not is_gaussian else search.maximise)()
    best = search.best
    is_near = best.gradient @ best.step < 1e3 * search.decrement  # rounding may stop the search a little short
    centred = coordinates.moved(best.point, best.laplace.mode.position.dispersion.family_parameters)
    return Estimate(
        centred, best.laplace, best.information, search.evaluations, bool(is_near and best.laplace.mode.converged)
    )
