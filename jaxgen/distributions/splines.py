"""Families of increasing functions, tabulated once on the host and read by cubic splines.

Distribution functions with a free shape are slow in JAX or lack a derivative in that shape. A table has neither fault.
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

_PIECES, _SHAPES = 256, 48
_COARSE = 8  # comparing with every eighth knot vectorises, and beats five steps of bisection


@jax.custom_jvp
def _nothing_with_slope(shape: Array, slope: Array) -> Array:
    return jnp.zeros_like(slope)


_nothing_with_slope.defjvps(lambda change, _, shape, slope: change * slope, None)


def _cubic(coefficients: list[Array], t: Array, derivative: bool = False) -> Array:
    a, b, c, d = coefficients
    return (3 * a * t + 2 * b) * t + c if derivative else ((a * t + b) * t + c) * t + d


def _piece(position: Array, span: tuple[float, float], pieces: int) -> tuple[Array, Array]:
    scaled = jnp.clip((position - span[0]) * (pieces / (span[1] - span[0])), 0, pieces)
    piece = jnp.minimum(scaled.astype(jnp.int32), pieces - 1)
    return piece, scaled - piece.astype(scaled.dtype)


class Curve(NamedTuple):
    """One member of a family. Beyond `span` it is constant."""

    coefficients: Float[Array, "4 piece"]
    slopes: Float[Array, "4 piece"]  # of the coefficients in the shape, which spares gradients a scatter
    shape: Float[Array, ""]
    span: tuple[float, float]

    def _read(self, x: Array, derivative: bool) -> Array:
        piece, t = _piece(x, self.span, _PIECES)
        value, slope = (_cubic([take(row, piece) for row in table], t, derivative) for table in self[:2])
        return value + _nothing_with_slope(self.shape, slope)

    def __call__(self, x: Float[Array, " row"]) -> Float[Array, " row"]:
        return self._read(x, derivative=False)

    def derivative(self, x: Float[Array, " row"]) -> Float[Array, " row"]:
        return self._read(x, derivative=True) * (_PIECES / (self.span[1] - self.span[0]))

    def inverse(self, y: Float[Array, " row"]) -> Float[Array, " row"]:
        """By a search for the piece, and Newton's method inside it."""
        knots, step = self.coefficients[3], _COARSE
        piece = sum(jnp.where(knots[at] <= y, np.int32(step), np.int32(0)) for at in range(step, _PIECES, step))
        piece = unfused(jnp.asarray(piece))
        while step := step // 2:
            piece = jnp.where(take(knots, piece + step) <= y, piece + step, piece)
        own = unfused([take(row, piece) for row in self.coefficients])
        t = jnp.zeros_like(y)
        for _ in range(3):
            t = jnp.clip(t - (_cubic(own, t) - y) / _cubic(own, t, derivative=True), 0, 1)
        return self.span[0] + (piece.astype(y.dtype) + t) * ((self.span[1] - self.span[0]) / _PIECES)


class Surface(eqx.Module):
    coefficients: Float[Data, "shape 4 4 piece"]
    span: tuple[float, float] = eqx.field(static=True)
    shapes: tuple[float, float] = eqx.field(static=True)

    @classmethod
    def tabulate(
        cls,
        function: Callable[[np.ndarray, np.ndarray], np.ndarray],
        span: tuple[float, float],
        shapes: tuple[float, float],
    ) -> Self:
        from scipy.interpolate import CubicSpline  # slow to import, and most models do without

        values = function(*np.meshgrid(np.linspace(*span, _PIECES + 1), np.linspace(*shapes, _SHAPES + 1)))
        along_x = CubicSpline(np.arange(_PIECES + 1), values, axis=1).c
        return cls(np.swapaxes(CubicSpline(np.arange(_SHAPES + 1), along_x, axis=2).c, 0, 1), span, shapes)

    def at(self, shape: Float[Array, ""]) -> Curve:
        piece, t = _piece(jax.lax.stop_gradient(shape), self.shapes, _SHAPES)
        own, per_unit = list(jnp.asarray(self.coefficients)[piece]), _SHAPES / (self.shapes[1] - self.shapes[0])
        values, slopes = unfused((_cubic(own, t), _cubic(own, t, derivative=True) * per_unit))
        return Curve(values, slopes, shape, self.span)
