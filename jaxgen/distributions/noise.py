"""Random numbers for the moves.

On a CPU, `jax.random` runs Threefry as a loop that does not fuse, and each call site adds a quarter of a second to
compilation. Here the same cipher is unrolled, normals come by Box and Muller's method, and small requests share one
block.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, UInt32

from jaxgen.runtime.hardware import unfused

Carry = TypeVar("Carry")

_SHARED_BLOCK = 256
_GAMMA_TRIES = 8  # each succeeds 19 times in 20 or more, so all fail less than once in 10^10 draws
_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_SINE_SERIES = [(-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(8))]


def threefry(key: UInt32[Array, "2"], first: Array, second: Array) -> tuple[Array, Array]:
    """Threefry-2x32 with 20 rounds (Salmon et al. 2011), applied to pairs of counters."""
    schedule = (key[0], key[1], key[0] ^ key[1] ^ np.uint32(0x1BD11BDA))
    a, b = first + schedule[0], second + schedule[1]
    for turn in range(20):
        bits = _ROTATIONS[turn % 8]
        a = a + b
        b = ((b << bits) | (b >> (32 - bits))) ^ a
        if turn % 4 == 3:
            step = turn // 4 + 1
            a, b = a + schedule[step % 3], b + schedule[(step + 1) % 3] + np.uint32(step)
    return a, b


def _uniform(bits: UInt32[Array, " size"], dtype: DTypeLike) -> Float[Array, " size"]:
    return ((bits >> 1).astype(jnp.int32).astype(dtype) + 0.5) * 2.0**-31


@jax.jit(static_argnums=(2, 3))
def _uniforms(key: UInt32[Array, "2"], stream: UInt32[Array, ""], size: int, dtype: DTypeLike) -> Array:
    bits, _ = threefry(key, jnp.arange(size, dtype=jnp.uint32), stream)
    return unfused(jnp.minimum(_uniform(bits, dtype), 1 - np.finfo(dtype).epsneg))


@jax.jit(static_argnums=(2, 3))
def _normals(key: UInt32[Array, "2"], stream: UInt32[Array, ""], size: int, dtype: DTypeLike) -> Array:
    """Each call of the cipher gives a radius and an angle, and so two normals."""
    for_radius, for_angle = threefry(key, jnp.arange((size + 1) // 2, dtype=jnp.uint32), stream)
    # A CPU's kernel has one result. Packed as one, the two words need the cipher only once.
    uniforms = unfused(jax.lax.complex(_uniform(for_radius, dtype), _uniform(for_angle, dtype)))
    radius = unfused(jnp.sqrt(-2 * jnp.log(uniforms.real)))
    # The sine and cosine of a full turn, each folded into the quarter turns either side of 0.
    turn = uniforms.imag + np.array([[0], [0.25]], dtype)
    angle = (jnp.abs(turn - jnp.floor(turn) - 0.5) - 0.25) * (2 * math.pi)
    sine = _SINE_SERIES[0]
    for coefficient in _SINE_SERIES[1:]:
        sine = sine * angle**2 + coefficient
    return unfused(radius * (sine * angle)).ravel()[:size]


def log_excess_over_normal(t: Array, d: Array) -> Array:
    """The log density of t, where d (1 + t)³ is a gamma of shape d + ⅓, less that of N(0, 1 / 9d).

    It is arranged so that float32 keeps its digits at a million degrees of freedom.
    """
    return 3 * d * (jnp.log1p(t) - t * (1 - t * (1 / 2 - t / 3)))


class Noise:
    """Hands out the random numbers of one key, never the same twice.

    It counts while a function is traced, so draw before a `lax.scan` or `lax.cond`, not inside it.
    """

    def __init__(self, key: Array, dtype: DTypeLike) -> None:
        self._key, self._dtype, self._streams = jax.random.key_data(key), np.dtype(dtype), 0
        self._shared, self._used = jnp.zeros(0), _SHARED_BLOCK

    def _stream(self) -> np.uint32:
        self._streams += 1
        return np.uint32(self._streams)

    def for_turn(self, turn: Array) -> Noise:
        """Fresh noise for each turn of a loop."""
        words = jnp.stack(threefry(self._key, jnp.uint32(0), jnp.asarray(self._stream())))
        return Noise(words + turn.astype(words.dtype) * np.array([0, 1], words.dtype), self._dtype)

    def repeat(self, count: int, step: Callable[[Noise, Carry], Carry], carry: Carry) -> Carry:
        """Take a step `count` times, compiled once."""
        if count == 1:
            return step(self, carry)
        return jax.lax.fori_loop(0, np.int32(count), lambda turn, carry: step(self.for_turn(turn), carry), carry)

    def normal(self, shape: tuple[int, ...]) -> Float[Array, "..."]:
        size = math.prod(shape)
        if size > _SHARED_BLOCK // 2:
            return _normals(self._key, self._stream(), size, self._dtype).reshape(shape)
        if self._used + max(size, 1) > _SHARED_BLOCK:
            self._shared, self._used = jax.lax.optimization_barrier(self.normal((_SHARED_BLOCK,))), 0
        self._used += size
        return self._shared[self._used - size : self._used].reshape(shape)

    def uniform(self, size: int) -> Float[Array, " size"]:
        """Strictly between 0 and 1."""
        return _uniforms(self._key, self._stream(), size, self._dtype)

    def log_uniform(self, shape: tuple[int, ...] = ()) -> Float[Array, "..."]:
        """Two squared normals make an exponential."""
        pair = self.normal((2, *shape))
        return -0.5 * (pair[0] ** 2 + pair[1] ** 2)

    def chisquare(self, df: Float[Array, " *shape"]) -> Float[Array, " *shape"]:
        """Marsaglia and Tsang's (2000) gamma of one shape more, times U^(1/shape), which serves every df > 0."""
        shape, tries = df / 2, (_GAMMA_TRIES, *df.shape)
        d = shape + 2 / 3
        t = self.normal(tries) * jax.lax.rsqrt(9 * d)
        accepted = self.log_uniform(tries) < log_excess_over_normal(t, d)
        chosen = jnp.zeros_like(d)
        for attempt in range(_GAMMA_TRIES):
            chosen = jnp.where(accepted[attempt], t[attempt], chosen)
        return unfused(2 * d * (1 + chosen) ** 3 * jnp.exp(self.log_uniform(df.shape) / shape))
