"""Links between a parameter as users know it and the unbounded number that a chain holds for it."""

from __future__ import annotations

import abc

import equinox as eqx
import jax.scipy.special
import numpy as np
from jaxtyping import Array
from scipy import special

from jaxgen.linalg.arrays import Data, array_library


class ParameterLink(eqx.Module):
    """`value` takes NumPy's arrays and JAX's."""

    @abc.abstractmethod
    def held(self, value: np.ndarray) -> np.ndarray: ...

    @abc.abstractmethod
    def value(self, held: Data) -> Data: ...

    @abc.abstractmethod
    def log_slope(self, held: Array) -> Array | int:
        """The log derivative of `value`, up to a constant."""


class IdentityLink(ParameterLink):
    def held(self, value: np.ndarray) -> np.ndarray:
        return value

    def value(self, held: Data) -> Data:
        return held

    def log_slope(self, held: Array) -> int:
        return 0


class LogLink(ParameterLink):
    """The chain holds log(value − `floor`)."""

    floor: float = eqx.field(static=True, default=0)

    def held(self, value: np.ndarray) -> np.ndarray:
        return np.log(value - self.floor)

    def value(self, held: Data) -> Data:
        return array_library(held).exp(held) + self.floor

    def log_slope(self, held: Array) -> Array:
        return held


class ProbitLink(ParameterLink):
    """The chain holds the normal score of a proportion."""

    def held(self, value: np.ndarray) -> np.ndarray:
        return special.ndtri(value)

    def value(self, held: Data) -> Data:
        return jax.scipy.special.ndtr(held) if isinstance(held, jax.Array) else special.ndtr(held)

    def log_slope(self, held: Array) -> Array:
        return -0.5 * held**2
