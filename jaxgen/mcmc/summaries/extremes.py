"""Each record's largest importance ratios, kept on the device.

A draw's log ratio for a record is −log p(y | θ). The largest few, and the log sum of all the others, are all that the
harmonic mean and Pareto smoothing need. XLA's sorting is slow on a CPU, so lists stay sorted by taking minima and
maxima, which vectorise over the records.

As many are kept of a million records as of a thousand, since Pareto k rests on them. Those of many records are held in
16 bits, as differences from the record's first log ratio. That rounds them by a few thousandths of their spread.
"""

from __future__ import annotations

import math
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxgen.linalg.arrays import Data
from jaxgen.runtime.control_flow import only_if

_KEPT_BY_ALL_SUPERCHAINS = 400  # twice the longest tail that is fitted
_MOST_KEPT = 48
_KEPT_PER_RECENT = 6
_MOST_IN_FULL = 3e7  # ratios, of all superchains and records, that are held in the working precision
_COMPACT = np.dtype("float16")
_WIDEST_DIFFERENCE = 6e4  # that float16 holds
_BLOCK = 2**15  # records of compact lists that are rewritten at once, so that this needs little memory


def kept_extremes(superchains: int) -> int:
    """By each superchain, for each record."""
    return min(math.ceil(_KEPT_BY_ALL_SUPERCHAINS / superchains), _MOST_KEPT)


def needs_compacting(superchains: int, records: int) -> bool:
    return superchains * kept_extremes(superchains) * records > _MOST_IN_FULL


def extremes_bytes(superchains: int, records: int, precision: str) -> int:
    """Of one slot."""
    kept = kept_extremes(superchains)
    empty = Extremes.empty(1, kept, records, precision, needs_compacting(superchains, records))
    return sum(leaf.nbytes for leaf in jax.tree.leaves(empty))


def recent_extremes(kept: int) -> int:
    return max(kept // _KEPT_PER_RECENT, 1)


class Extremes(NamedTuple):
    """Lists fall from their largest entry, and end in −∞ until they are full.

    New ratios wait in the short list `recent`, so that the long one is rewritten seldom. The log sum of those that
    drop out is held in two parts, so that float32 keeps its digits in a long run. Compact lists hold differences from
    an `origin`, and others have none.
    """

    largest: Float[Data, "slot kept record"]
    recent: Float[Data, "slot waiting record"]
    waiting: Int[Data, " slot"]
    dropped_in_batch: Float[Data, "slot record"]
    dropped_earlier: Float[Data, "slot record"]
    origin: Float[Data, "slot record"] | None

    @classmethod
    def empty(cls, slots: int, kept: int, records: int, dtype: Data, is_compact: bool = False) -> Extremes:
        def nothing(dtype: Data, *shape: int) -> np.ndarray:
            return np.broadcast_to(np.array(-np.inf, dtype), (slots, *shape, records))

        listed = _COMPACT if is_compact else dtype
        return cls(
            largest=nothing(listed, kept),
            recent=nothing(listed, recent_extremes(kept)),
            waiting=np.zeros(slots, np.int32),
            dropped_in_batch=nothing(dtype),
            dropped_earlier=nothing(dtype),
            origin=nothing(dtype) if is_compact else None,
        )

    def of_records(self, records: slice) -> Extremes:
        return jax.tree.map(lambda x: x[..., records] if x.ndim > 1 else x, self)

    def in_full(self) -> Extremes:
        """With the log ratios themselves in its lists."""
        return self._replace(largest=self._unpacked(self.largest), recent=self._unpacked(self.recent), origin=None)

    def compacted(self, origin: Float[Data, "slot record"]) -> Extremes:
        """Of lists that are in full."""
        compact = self._replace(origin=origin)
        return compact._replace(largest=compact._packed(self.largest), recent=compact._packed(self.recent))

    def _packed(self, ratios: Float[Data, "slot rank record"]) -> Float[Data, "slot rank record"]:
        if self.origin is None:
            return ratios
        library = self.origin.__array_namespace__()
        origin = library.where(self.origin == -np.inf, 0, self.origin)  # of a slot that has had no ratio yet
        differences = library.clip(ratios - origin[:, None], -_WIDEST_DIFFERENCE, _WIDEST_DIFFERENCE)
        return library.where(ratios == -np.inf, -np.inf, differences).astype(_COMPACT)

    def _unpacked(self, listed: Float[Data, "slot rank record"]) -> Float[Data, "slot rank record"]:
        return listed if self.origin is None else self.origin[:, None] + listed.astype(self.origin.dtype)

    def adding(self, ratios: Float[Array, "record slot member"], counted: Bool[Array, "slot member"]) -> Extremes:
        flushed = Extremes._flushed if self.origin is None else Extremes._flushed_by_block

        def add_member(extremes: Extremes, member: tuple[Array, Array]) -> tuple[Extremes, None]:
            ratio, is_counted = member
            ratio = jnp.where(is_counted[:, None], ratio, -jnp.inf)
            if extremes.origin is not None:
                extremes = extremes._replace(origin=jnp.where(extremes.origin == -jnp.inf, ratio, extremes.origin))
            recent = _merged(extremes.recent, extremes._packed(ratio[:, None]))
            extremes = extremes._replace(recent=recent, waiting=extremes.waiting + is_counted)
            return only_if((extremes.waiting == recent.shape[1]).any(), flushed, extremes), None

        return jax.lax.scan(add_member, self, (ratios.T, counted.T))[0]

    def _flushed(self) -> Extremes:
        # Each of the smallest that were kept meets one recent ratio, and the lesser of the two drops out.
        smallest = self.largest[:, ::-1][:, : self.recent.shape[1]]
        dropping = self._unpacked(jnp.minimum(smallest, self.recent))
        return self._replace(
            largest=_merged(self.largest, self.recent),
            recent=jnp.full_like(self.recent, -jnp.inf),
            waiting=jnp.zeros_like(self.waiting),
            dropped_in_batch=_log_sum([self.dropped_in_batch, *jnp.unstack(dropping, axis=1)]),
        )

    def _flushed_by_block(self) -> Extremes:
        def flush(at: Array, whole: Extremes) -> Extremes:
            return whole._with_block(whole._block(at)._flushed(), at)

        return jax.lax.fori_loop(0, self._blocks, flush, self)

    @property
    def _blocks(self) -> int:
        """The last one overlaps the one before it, which does no harm."""
        return math.ceil(self.largest.shape[-1] / _BLOCK)

    def _block(self, at: Array) -> Extremes:
        def part(whole: Array) -> Array:
            width = min(_BLOCK, whole.shape[-1])
            return jax.lax.dynamic_slice_in_dim(whole, at * _BLOCK, width, axis=-1) if whole.ndim > 1 else whole

        # Fused with its own rewriting, a block would be read from a copy of the whole.
        return jax.lax.optimization_barrier(jax.tree.map(part, self))

    def _with_block(self, block: Extremes, at: Array) -> Extremes:
        def rewritten(whole: Array, part: Array) -> Array:
            return jax.lax.dynamic_update_slice_in_dim(whole, part, at * _BLOCK, axis=-1) if part.ndim > 1 else part

        return jax.tree.map(rewritten, self, block)

    def with_batch_ended(self, ends: Bool[Array, " slot"]) -> Extremes:
        ended = jnp.where(ends[:, None], self.dropped_in_batch, -jnp.inf)
        return self._replace(
            dropped_in_batch=jnp.where(ends[:, None], -jnp.inf, self.dropped_in_batch),
            dropped_earlier=_log_sum([self.dropped_earlier, ended]),
        )

    def pooled(self, superchains: int) -> Extremes:
        """Of each superchain, whose slots are neighbours, with nothing left waiting.

        NumPy's full lists stay on the host.
        """
        if self.origin is not None:
            return self._pooled_by_block(superchains)
        library, (kept, records) = self.largest.__array_namespace__(), self.largest.shape[1:]
        ratios = library.concatenate([self.largest, self.recent], axis=1).reshape(superchains, -1, records)
        falling = library.sort(ratios, axis=1)[:, ::-1]
        sums = [part.reshape(superchains, -1, records) for part in (self.dropped_in_batch, self.dropped_earlier)]
        dropped = library.logaddexp.reduce(library.concatenate([falling[:, kept:], *sums], axis=1), axis=1)
        empty = Extremes.empty(superchains, kept, records, falling.dtype)
        return empty._replace(largest=falling[:, :kept], dropped_earlier=dropped)

    def _pooled_by_block(self, superchains: int) -> Extremes:
        def pool(at: Array, pooled: Extremes) -> Extremes:
            block = self._block(at)
            assert block.origin is not None
            origin = block.origin.reshape(superchains, -1, block.origin.shape[1]).max(axis=1)
            return pooled._with_block(block.in_full().pooled(superchains).compacted(origin), at)

        blank = jax.tree.map(lambda x: jnp.zeros_like(x[:superchains]), self)
        return jax.lax.fori_loop(0, self._blocks, pool, blank)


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
