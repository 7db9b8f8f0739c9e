"""Merging lists that are in falling order, for all records at once.

XLA's sorting is slow on a CPU (jax-ml/jax#10434). So the lists stay sorted by taking minima and maxima, which vectorise
over the records.
"""

from __future__ import annotations

from itertools import pairwise

import jax.numpy as jnp
from jaxtyping import Array, Float


def merged(
    long: Float[Array, "slot long record"], short: Float[Array, "slot short record"]
) -> Float[Array, "slot long record"]:
    """The largest entries of two falling lists, as a falling list of the long one's length.

    If j of the first k come from the short list, the k-th is the lesser of its j-th and the long list's (k − j)-th.
    The true j gives the greatest such value.
    """
    short_length = short.shape[1]

    def merged_ranks(first: int, end: int) -> Array:
        entries = long[:, first:end]  # for j = 0
        for j in range(1, min(short_length, first + 1) + 1):
            candidate = short[:, j - 1 : j]
            if j <= first:  # or else all come from the short list
                candidate = _lesser(candidate, long[:, first - j : end - j])
            entries = _greater(entries, candidate)
        return entries

    # Each of the first ranks allows one more j than the last. The later ranks allow all, and are found together.
    bounds = sorted({*range(short_length + 1), long.shape[1]})
    return jnp.concatenate([merged_ranks(first, end) for first, end in pairwise(bounds)], axis=1)


def _greater(first: Array, second: Array) -> Array:
    """The maximum in one instruction, where `jnp.maximum` takes several so as to pass NaN on.

    Measured with jax 0.10.2 on a CPU: try without it at 0.13.
    """
    return jnp.where(first > second, first, second)


def _lesser(first: Array, second: Array) -> Array:
    return jnp.where(first < second, first, second)
