"""Random numbers for the moves.

On a CPU, `jax.random` runs Threefry as a loop that does not fuse, and each call site adds a quarter of a second to
compilation. Here the same cipher is unrolled, normals come by Box and Muller's method, and small requests share one
block. Measured with jax 0.10.2, which still has that loop: https://github.com/jax-ml/jax/pull/37872 unrolls it.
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

_SHARED_BLOCK = 256  # normals, which are drawn at once for requests of up to half as many
_GAMMA_TRIES = 8  # each succeeds 19 times in 20 or more, so all fail less than once in 10^10 draws

_THREEFRY_ROUNDS = 20
_THREEFRY_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_THREEFRY_PARITY = 0x1BD11BDA
_ROUNDS_PER_KEY = 4

# The Taylor series of sin(x) / x as a polynomial in x², from the highest power down.
_SINE_SERIES = [(-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(8))]


def threefry(key: UInt32[Array, "2"], first: Array, second: Array) -> tuple[Array, Array]:
    """Two random words for each pair of counters, by the cipher Threefry-2x32 with 20 rounds (Salmon et al. 2011)."""
    keys = (key[0], key[1], key[0] ^ key[1] ^ np.uint32(_THREEFRY_PARITY))
    x0, x1 = first + keys[0], second + keys[1]
    for round_index in range(_THREEFRY_ROUNDS):
        rotation = _THREEFRY_ROTATIONS[round_index % len(_THREEFRY_ROTATIONS)]
        x0 = x0 + x1
        x1 = ((x1 << rotation) | (x1 >> (32 - rotation))) ^ x0
        injection, rounds_since = divmod(round_index + 1, _ROUNDS_PER_KEY)
        if rounds_since == 0:
            x0 = x0 + keys[injection % 3]
            x1 = x1 + keys[(injection + 1) % 3] + np.uint32(injection)
    return x0, x1


def _to_unit_interval(words: UInt32[Array, " size"], dtype: DTypeLike) -> Float[Array, " size"]:
    """Uniform numbers from the top 31 bits of random words. They are never 0, but may round to 1."""
    return ((words >> 1).astype(jnp.int32).astype(dtype) + 0.5) * 2.0**-31


@jax.jit(static_argnums=(2, 3))
def _uniforms(key: UInt32[Array, "2"], stream: UInt32[Array, ""], size: int, dtype: DTypeLike) -> Array:
    words, _ = threefry(key, jnp.arange(size, dtype=jnp.uint32), stream)
    just_below_one = 1 - np.finfo(dtype).epsneg
    return unfused(jnp.minimum(_to_unit_interval(words, dtype), just_below_one))


@jax.jit(static_argnums=(2, 3))
def _normals(key: UInt32[Array, "2"], stream: UInt32[Array, ""], size: int, dtype: DTypeLike) -> Array:
    """Standard normals by Box and Muller's method: each call of the cipher gives a radius and an angle, and so two."""
    pairs = (size + 1) // 2
    for_radius, for_angle = threefry(key, jnp.arange(pairs, dtype=jnp.uint32), stream)
    # A CPU's kernel has one result, so the two uniforms are packed as one complex number, and the cipher runs once.
    # Measured with jax 0.10.2: try without the packing at 0.13.
    uniforms = unfused(jax.lax.complex(_to_unit_interval(for_radius, dtype), _to_unit_interval(for_angle, dtype)))
    radius = unfused(jnp.sqrt(-2 * jnp.log(uniforms.real)))
    return unfused(radius * _point_on_circle(uniforms.imag)).ravel()[:size]


def _point_on_circle(revolutions: Float[Array, " pair"]) -> Float[Array, "2 pair"]:
    """The cosines of an angle and of that angle plus a right angle, where 1 is a full revolution.

    Each is written as the sine of an angle between −π/2 and π/2, where a short series is accurate.
    """
    both = revolutions + np.array([[0], [0.25]], revolutions.dtype)
    angle = (jnp.abs(both - jnp.floor(both) - 0.5) - 0.25) * (2 * math.pi)
    series = _SINE_SERIES[0]
    for coefficient in _SINE_SERIES[1:]:
        series = series * angle**2 + coefficient
    return series * angle


def log_excess_over_normal(t: Array, d: Array) -> Array:
    """The log density of t, where d (1 + t)³ is a gamma variate of shape d + ⅓, less that of N(0, 1 / 9d).

    This is the log acceptance probability of Marsaglia and Tsang's (2000) method. It is arranged so that float32 keeps
    its digits at a million degrees of freedom.
    """
    return 3 * d * (jnp.log1p(t) - t * (1 - t * (1 / 2 - t / 3)))


class Noise:
    """Hands out the random numbers of one key, never the same twice.

    Each request takes the key's next stream. Streams are counted while a function is traced, so draw before a
    `lax.scan` or `lax.cond` and not inside it, or else use `for_iteration`.
    """

    def __init__(self, key: Array, dtype: DTypeLike) -> None:
        self._key = jax.random.key_data(key)
        self._dtype = np.dtype(dtype)
        self._streams_used = 0
        self._block = jnp.zeros(0)
        self._block_used = _SHARED_BLOCK  # so that the first small request draws a block

    def _next_stream(self) -> np.uint32:
        self._streams_used += 1
        return np.uint32(self._streams_used)

    def for_iteration(self, turn: Array) -> Noise:
        """Noise for the inside of a compiled loop, which differs with the loop's counter `turn`."""
        loop_key = jnp.stack(threefry(self._key, jnp.uint32(0), jnp.asarray(self._next_stream())))
        offset = turn.astype(loop_key.dtype) * np.array([0, 1], loop_key.dtype)
        return Noise(loop_key + offset, self._dtype)

    def repeat(self, count: int, step: Callable[[Noise, Carry], Carry], carry: Carry) -> Carry:
        """Take a step `count` times, each with fresh noise, but compile it only once."""
        if count == 1:
            return step(self, carry)
        return jax.lax.fori_loop(0, np.int32(count), lambda turn, carry: step(self.for_iteration(turn), carry), carry)

    def normal(self, shape: tuple[int, ...]) -> Float[Array, "..."]:
        """Standard normal draws."""
        size = math.prod(shape)
        if size > _SHARED_BLOCK // 2:
            return _normals(self._key, self._next_stream(), size, self._dtype).reshape(shape)
        if self._block_used + max(size, 1) > _SHARED_BLOCK:
            self._block = jax.lax.optimization_barrier(self.normal((_SHARED_BLOCK,)))
            self._block_used = 0
        first = self._block_used
        self._block_used += size
        return self._block[first : first + size].reshape(shape)

    def uniform(self, size: int) -> Float[Array, " size"]:
        """Uniform draws, strictly between 0 and 1."""
        return _uniforms(self._key, self._next_stream(), size, self._dtype)

    def log_uniform(self, shape: tuple[int, ...] = ()) -> Float[Array, "..."]:
        """Logarithms of uniform draws. They are made from normals, since −2 log U is χ² with 2 degrees of freedom."""
        pair = self.normal((2, *shape))
        return -0.5 * (pair[0] ** 2 + pair[1] ** 2)

    def chisquare(self, df: Float[Array, " *shape"]) -> Float[Array, " *shape"]:
        """χ² draws for any df > 0, as twice a gamma variate of shape df/2.

        That is one of shape df/2 + 1 by Marsaglia and Tsang's (2000) method, times U^(2/df). All its tries are made at
        once, and the last that is accepted is kept.
        """
        gamma_shape = df / 2
        d = gamma_shape + 2 / 3
        tries = (_GAMMA_TRIES, *df.shape)
        proposals = self.normal(tries) * jax.lax.rsqrt(9 * d)
        is_accepted = self.log_uniform(tries) < log_excess_over_normal(proposals, d)
        t = jnp.zeros_like(d)
        for attempt in range(_GAMMA_TRIES):
            t = jnp.where(is_accepted[attempt], proposals[attempt], t)
        return unfused(2 * d * (1 + t) ** 3 * jnp.exp(self.log_uniform(df.shape) / gamma_shape))
