"""Families of increasing functions, tabulated once on the host and read by cubic splines.

Distribution functions with a free parameter, such as the t's ν, are slow in JAX or lack a derivative in that
parameter. A table has neither fault.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxgen.linalg.arrays import Data, take
from jaxgen.runtime.hardware import unfused

# The numbers of cubic pieces of equal width, along the function's argument and along the family's parameter.
_PIECES = 256
_PARAMETER_PIECES = 48

# An inverse compares with every eighth knot before it bisects. That vectorises, and beats five more steps of bisection.
_COARSE_STEP = 8
_BISECTION_STEPS = (4, 2, 1)
_NEWTON_STEPS = 3


@jax.custom_jvp
def _zero_with_derivative(parameter: Array, derivative: Array) -> Array:
    """Zero, but with this derivative in the parameter."""
    return jnp.zeros_like(derivative)


_zero_with_derivative.defjvps(lambda change, _, parameter, derivative: change * derivative, None)


def _cubic(coefficients: list[Array], t: Array) -> Array:
    a, b, c, d = coefficients
    return ((a * t + b) * t + c) * t + d


def _cubic_derivative(coefficients: list[Array], t: Array) -> Array:
    a, b, c, _ = coefficients
    return (3 * a * t + 2 * b) * t + c


def _pieces_per_unit(span: tuple[float, float], pieces: int) -> float:
    lower, upper = span
    return pieces / (upper - lower)


def _locate(x: Array, span: tuple[float, float], pieces: int) -> tuple[Array, Array]:
    """The piece in which x lies, and how far along it, from 0 to 1."""
    scaled = jnp.clip((x - span[0]) * _pieces_per_unit(span, pieces), 0, pieces)
    piece = jnp.minimum(scaled.astype(jnp.int32), pieces - 1)
    return piece, scaled - piece.astype(scaled.dtype)


def _of_piece(coefficients: Float[Array, "4 piece"], piece: Array) -> list[Array]:
    return [take(row, piece) for row in coefficients]


class Curve(NamedTuple):
    """The member of a family at one value of its parameter: a cubic spline on `span`, which is constant beyond it.

    `slopes` are the derivatives of the coefficients in the parameter. A gradient in the parameter is read from them,
    which spares it a scatter into the coefficients.
    """

    coefficients: Float[Array, "4 piece"]
    slopes: Float[Array, "4 piece"]
    parameter: Float[Array, ""]
    span: tuple[float, float]

    def __call__(self, x: Float[Array, " row"]) -> Float[Array, " row"]:
        return self._evaluate(_cubic, x)

    def derivative(self, x: Float[Array, " row"]) -> Float[Array, " row"]:
        """The derivative in x."""
        return self._evaluate(_cubic_derivative, x) * _pieces_per_unit(self.span, _PIECES)

    def _evaluate(self, polynomial: Callable[[list[Array], Array], Array], x: Array) -> Array:
        piece, t = _locate(x, self.span, _PIECES)
        value = polynomial(_of_piece(self.coefficients, piece), t)
        slope = polynomial(_of_piece(self.slopes, piece), t)
        return value + _zero_with_derivative(self.parameter, slope)

    def inverse(self, y: Float[Array, " row"]) -> Float[Array, " row"]:
        """The x at which the curve is y, by a search for the piece and Newton's method inside it."""
        piece = self._piece_reaching(y)
        coefficients = unfused(_of_piece(self.coefficients, piece))
        t = jnp.zeros_like(y)
        for _ in range(_NEWTON_STEPS):
            t = jnp.clip(t - (_cubic(coefficients, t) - y) / _cubic_derivative(coefficients, t), 0, 1)
        lower, upper = self.span
        piece_width = (upper - lower) / _PIECES
        return lower + (piece.astype(y.dtype) + t) * piece_width

    def _piece_reaching(self, y: Float[Array, " row"]) -> Array:
        """The last piece that starts at or below y."""
        starting_values = self.coefficients[3]
        coarse_knots = range(_COARSE_STEP, _PIECES, _COARSE_STEP)
        coarse = sum(
            jnp.where(starting_values[knot] <= y, np.int32(_COARSE_STEP), np.int32(0)) for knot in coarse_knots
        )
        piece = unfused(jnp.asarray(coarse))
        for step in _BISECTION_STEPS:
            piece = jnp.where(take(starting_values, piece + step) <= y, piece + step, piece)
        return piece


class Surface(eqx.Module):
    """A family of functions f(x, parameter), as a bicubic spline over `span` and `parameter_span`."""

    coefficients: Float[Data, "parameter_piece 4 4 piece"]
    span: tuple[float, float] = eqx.field(static=True)
    parameter_span: tuple[float, float] = eqx.field(static=True)

    @classmethod
    def tabulate(
        cls,
        function: Callable[[np.ndarray, np.ndarray], np.ndarray],
        span: tuple[float, float],
        parameter_span: tuple[float, float],
    ) -> Self:
        from scipy.interpolate import CubicSpline  # slow to import, and most models do without

        x_knots = np.linspace(*span, _PIECES + 1)
        parameter_knots = np.linspace(*parameter_span, _PARAMETER_PIECES + 1)
        values = function(*np.meshgrid(x_knots, parameter_knots))
        along_x = CubicSpline(np.arange(_PIECES + 1), values, axis=1).c
        along_both = CubicSpline(np.arange(_PARAMETER_PIECES + 1), along_x, axis=2).c
        return cls(np.swapaxes(along_both, 0, 1), span, parameter_span)

    def at(self, parameter: Float[Array, ""]) -> Curve:
        """The family's member at this value of the parameter."""
        piece, t = _locate(jax.lax.stop_gradient(parameter), self.parameter_span, _PARAMETER_PIECES)
        cubics = list(jnp.asarray(self.coefficients)[piece])  # one in the parameter for each coefficient of the curve
        coefficients = _cubic(cubics, t)
        slopes = _cubic_derivative(cubics, t) * _pieces_per_unit(self.parameter_span, _PARAMETER_PIECES)
        coefficients, slopes = unfused((coefficients, slopes))
        return Curve(coefficients, slopes, parameter, self.span)
