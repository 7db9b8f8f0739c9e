"""Each record's largest importance ratios, kept on the device.

A draw's log ratio for a record is −log p(y | θ). The largest few, and the log sum of all the others, are all that the
harmonic mean and Pareto smoothing need. XLA's sorting is slow on a CPU, so lists stay sorted by taking minima and
maxima, which vectorise over the records.
"""

from __future__ import annotations

from functools import reduce
from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxgen.model.arrays import Data
from jaxgen.model.loops import only_if

_ALL_KEPT = 3e7  # ratios, of all teams and records
_FEWEST_KEPT, _MOST_KEPT = 8, 48
_KEPT_PER_RECENT = 6


def kept_extremes(teams: int, records: int) -> int:
    return int(np.clip(_ALL_KEPT / (teams * records), _FEWEST_KEPT, _MOST_KEPT))


def recent_extremes(kept: int) -> int:
    return max(kept // _KEPT_PER_RECENT, 1)


class Extremes(NamedTuple):
    """Lists fall from their largest entry, and end in −∞ until they are full.

    New ratios wait in the short list `recent`, so that the long one is rewritten seldom. The log sum of those that
    drop out is held in two parts, so that float32 keeps its digits in a long run.
    """

    largest: Float[Data, "slot kept record"]
    recent: Float[Data, "slot waiting record"]
    waiting: Int[Data, " slot"]
    dropped_in_batch: Float[Data, "slot record"]
    dropped_earlier: Float[Data, "slot record"]

    @classmethod
    def empty(cls, slots: int, kept: int, records: int, dtype: Data) -> Extremes:
        def nothing(*shape: int) -> np.ndarray:
            return np.broadcast_to(np.array(-np.inf, dtype), (slots, *shape, records))

        return cls(nothing(kept), nothing(recent_extremes(kept)), np.zeros(slots, np.int32), nothing(), nothing())

    def adding(self, ratios: Float[Array, "record slot member"], counted: Bool[Array, "slot member"]) -> Extremes:
        def add_member(extremes: Extremes, member: tuple[Array, Array]) -> tuple[Extremes, None]:
            ratio, is_counted = member
            ratio = jnp.where(is_counted[:, None], ratio, -jnp.inf)
            recent = _merged(extremes.recent, ratio[:, None])
            extremes = extremes._replace(recent=recent, waiting=extremes.waiting + is_counted)
            return only_if((extremes.waiting == recent.shape[1]).any(), Extremes._flushed, extremes), None

        return jax.lax.scan(add_member, self, (ratios.T, counted.T))[0]

    def _flushed(self) -> Extremes:
        # Each of the smallest that were kept meets one recent ratio, and the lesser of the two drops out.
        smallest = self.largest[:, ::-1][:, : self.recent.shape[1]]
        dropped = _log_sum([self.dropped_in_batch, *jnp.unstack(jnp.minimum(smallest, self.recent), axis=1)])
        return self._replace(
            largest=_merged(self.largest, self.recent),
            recent=jnp.full_like(self.recent, -jnp.inf),
            waiting=jnp.zeros_like(self.waiting),
            dropped_in_batch=dropped,
        )

    def with_batch_ended(self, ends: Bool[Array, " slot"]) -> Extremes:
        ended = jnp.where(ends[:, None], self.dropped_in_batch, -jnp.inf)
        return self._replace(
            dropped_in_batch=jnp.where(ends[:, None], -jnp.inf, self.dropped_in_batch),
            dropped_earlier=_log_sum([self.dropped_earlier, ended]),
        )

    def pooled(self, teams: int) -> Extremes:
        """Of each team, whose slots are neighbours, with nothing left waiting. NumPy's arrays stay on the host."""
        library, (kept, records) = self.largest.__array_namespace__(), self.largest.shape[1:]
        ratios = library.concatenate([self.largest, self.recent], axis=1).reshape(teams, -1, records)
        falling = library.sort(ratios, axis=1)[:, ::-1]
        sums = [part.reshape(teams, -1, records) for part in (self.dropped_in_batch, self.dropped_earlier)]
        dropped = library.logaddexp.reduce(library.concatenate([falling[:, kept:], *sums], axis=1), axis=1)
        empty = Extremes.empty(teams, kept, records, falling.dtype)
        return empty._replace(largest=falling[:, :kept], dropped_earlier=dropped)


def _merged(
    long: Float[Array, "slot long record"], short: Float[Array, "slot short record"]
) -> Float[Array, "slot long record"]:
    """The largest of two falling lists.

    If j of the first k come from the short list, the k-th is the lesser of its j-th and the long list's (k − j)-th.
    The true j gives the greatest such value.
    """

    def ranks(first: int, end: int) -> Array:
        found = long[:, first:end]
        for j in range(1, min(short.shape[1], first + 1) + 1):
            candidate = short[:, j - 1 : j]
            found = _greater(found, candidate if j > first else _lesser(candidate, long[:, first - j : end - j]))
        return found

    spare, length = short.shape[1], long.shape[1]
    ends = sorted({*range(spare + 1), length})
    return jnp.concatenate([ranks(first, end) for first, end in pairwise(ends)], axis=1)


def _greater(a: Array, b: Array) -> Array:
    """One instruction, where `maximum` takes several to pass NaN on."""
    return jnp.where(a > b, a, b)


def _lesser(a: Array, b: Array) -> Array:
    return jnp.where(a < b, a, b)


def _log_sum(logs: list[Array]) -> Array:
    most = jnp.maximum(reduce(jnp.maximum, logs), -1e30)
    return most + jnp.log(sum(jnp.exp(log - most) for log in logs))
