"""Each record's largest importance ratios, kept on the device.

A draw's log ratio for a record is −log p(y | θ). The largest few, and the log sum of all the others, are all that the
harmonic mean and Pareto smoothing need.

As many are kept of a million records as of a thousand, since Pareto k rests on them. The lists of many records are
compact: they hold differences from the record's first log ratio, in 16 bits. That rounds them by a few thousandths of
their spread.
"""

from __future__ import annotations

import math
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxgen.linalg.arrays import Data, array_library
from jaxgen.mcmc.summaries.sorted_lists import merged
from jaxgen.runtime.control_flow import only_if

_KEPT_BY_ALL_SUPERCHAINS = 400  # twice the longest tail that is fitted
_MOST_KEPT = 48  # by one superchain
_KEPT_PER_RECENT = 6  # the long list is this many times as long as the short one
_MOST_IN_FULL = 3e7  # ratios, of all superchains and records, that are held in the working precision
_COMPACT = np.dtype("float16")
_WIDEST_DIFFERENCE = 6e4  # that float16 holds
_RECORDS_PER_BLOCK = 2**15  # compact lists are rewritten a block at a time, so that this needs little memory
_LOWEST_LOG = -1e30  # stands in for −∞ where that would be subtracted from itself


def kept_extremes(superchains: int) -> int:
    """The number of ratios that each superchain keeps for each record."""
    return min(math.ceil(_KEPT_BY_ALL_SUPERCHAINS / superchains), _MOST_KEPT)


def needs_compacting(superchains: int, records: int) -> bool:
    return superchains * kept_extremes(superchains) * records > _MOST_IN_FULL


def extremes_bytes(superchains: int, records: int, precision: str) -> int:
    """The memory that one slot's extremes take."""
    kept = kept_extremes(superchains)
    empty = Extremes.empty(1, kept, records, precision, needs_compacting(superchains, records))
    return sum(array.nbytes for array in jax.tree.leaves(empty))


class Extremes(NamedTuple):
    """The largest log ratios of some slots, in lists that are in falling order and end in −∞ until they are full.

    New ratios wait in a short list, so that the long one is seldom rewritten. The log sum of the ratios that drop out
    is held in two parts, so that float32 keeps its digits in a long run.
    """

    largest: Float[Data, "slot kept record"]  # the long list
    recent: Float[Data, "slot waiting record"]  # the short list
    waiting: Int[Data, " slot"]  # the number of ratios in the short list
    dropped_in_batch: Float[Data, "slot record"]  # the log sum for the batch that is still open
    dropped_earlier: Float[Data, "slot record"]  # the log sum for the batches that have ended
    origin: Float[Data, "slot record"] | None  # from which compact lists hold differences; None for lists in full

    @classmethod
    def empty(cls, slots: int, kept: int, records: int, dtype: Data, is_compact: bool = False) -> Extremes:
        """The extremes of no draws. Their large arrays are broadcast, and so take no memory."""

        def minus_infinity(dtype: Data, *shape: int) -> np.ndarray:
            return np.broadcast_to(np.array(-np.inf, dtype), shape)

        list_dtype = _COMPACT if is_compact else dtype
        most_waiting = max(kept // _KEPT_PER_RECENT, 1)
        return cls(
            largest=minus_infinity(list_dtype, slots, kept, records),
            recent=minus_infinity(list_dtype, slots, most_waiting, records),
            waiting=np.zeros(slots, np.int32),
            dropped_in_batch=minus_infinity(dtype, slots, records),
            dropped_earlier=minus_infinity(dtype, slots, records),
            origin=minus_infinity(dtype, slots, records) if is_compact else None,
        )

    def of_records(self, records: slice) -> Extremes:
        return jax.tree.map(lambda array: array[..., records] if _is_by_record(array) else array, self)

    def in_full(self) -> Extremes:
        """The same extremes, with the log ratios themselves in their lists."""
        return self._replace(largest=self._unpacked(self.largest), recent=self._unpacked(self.recent), origin=None)

    def compacted(self, origin: Float[Data, "slot record"]) -> Extremes:
        """The same extremes with compact lists. They must now be in full."""
        compact = self._replace(origin=origin)
        return compact._replace(largest=compact._packed(self.largest), recent=compact._packed(self.recent))

    def _packed(self, ratios: Float[Data, "slot rank record"]) -> Float[Data, "slot rank record"]:
        """Log ratios in the form that the lists hold."""
        if self.origin is None:
            return ratios
        library = array_library(self.origin)
        origin = library.where(self.origin == -np.inf, 0, self.origin)  # −∞ marks a slot that has had no ratio yet
        differences = library.clip(ratios - origin[:, None], -_WIDEST_DIFFERENCE, _WIDEST_DIFFERENCE)
        return library.where(ratios == -np.inf, -np.inf, differences).astype(_COMPACT)

    def _unpacked(self, entries: Float[Data, "slot rank record"]) -> Float[Data, "slot rank record"]:
        """The log ratios for which entries of the lists stand."""
        if self.origin is None:
            return entries
        return self.origin[:, None] + entries.astype(self.origin.dtype)

    def adding(self, ratios: Float[Array, "record slot member"], counted: Bool[Array, "slot member"]) -> Extremes:
        """The extremes after one more log ratio for each record, from each chain that is `counted`."""
        flush = Extremes._flushed if self.origin is None else Extremes._flushed_by_block

        def add_member(extremes: Extremes, member: tuple[Array, Array]) -> tuple[Extremes, None]:
            ratio, is_counted = member
            ratio = jnp.where(is_counted[:, None], ratio, -jnp.inf)
            if extremes.origin is not None:
                extremes = extremes._replace(origin=jnp.where(extremes.origin == -jnp.inf, ratio, extremes.origin))
            recent = merged(extremes.recent, extremes._packed(ratio[:, None]))
            extremes = extremes._replace(recent=recent, waiting=extremes.waiting + is_counted)
            is_full = extremes.waiting == recent.shape[1]
            return only_if(is_full.any(), flush, extremes), None

        extremes, _ = jax.lax.scan(add_member, self, (ratios.T, counted.T))
        return extremes

    def _flushed(self) -> Extremes:
        """The extremes after the short list has been emptied into the long one."""
        # Each of the smallest that were kept meets one recent ratio, and the lesser of the two drops out.
        smallest = self.largest[:, ::-1][:, : self.recent.shape[1]]
        dropping = self._unpacked(jnp.minimum(smallest, self.recent))
        return self._replace(
            largest=merged(self.largest, self.recent),
            recent=jnp.full_like(self.recent, -jnp.inf),
            waiting=jnp.zeros_like(self.waiting),
            dropped_in_batch=_log_sum([self.dropped_in_batch, *jnp.unstack(dropping, axis=1)]),
        )

    def _flushed_by_block(self) -> Extremes:
        def flush_block(block_index: Array, extremes: Extremes) -> Extremes:
            return _with_block(extremes, _block_of(extremes, block_index)._flushed(), block_index)

        return jax.lax.fori_loop(0, _block_count(self), flush_block, self)

    def with_batch_ended(self, ends: Bool[Array, " slot"]) -> Extremes:
        """The extremes after the open batch has joined the earlier ones, in the slots where it `ends`."""
        ended = jnp.where(ends[:, None], self.dropped_in_batch, -jnp.inf)
        return self._replace(
            dropped_in_batch=jnp.where(ends[:, None], -jnp.inf, self.dropped_in_batch),
            dropped_earlier=_log_sum([self.dropped_earlier, ended]),
        )

    def pooled(self, superchains: int) -> Extremes:
        """Pool each superchain's slots, which must be neighbours, into one that has nothing waiting.

        Lists in full that are NumPy's arrays stay on the host.
        """
        if self.origin is not None:
            return self._pooled_by_block(superchains)
        library = array_library(self.largest)
        _, kept, records = self.largest.shape

        def by_superchain(by_slot: Data) -> Data:
            return by_slot.reshape(superchains, -1, records)

        ratios = by_superchain(library.concatenate([self.largest, self.recent], axis=1))
        falling = library.sort(ratios, axis=1)[:, ::-1]
        log_sums = [by_superchain(self.dropped_in_batch), by_superchain(self.dropped_earlier)]
        dropped = library.logaddexp.reduce(library.concatenate([falling[:, kept:], *log_sums], axis=1), axis=1)
        empty = Extremes.empty(superchains, kept, records, falling.dtype)
        return empty._replace(largest=falling[:, :kept], dropped_earlier=dropped)

    def _pooled_by_block(self, superchains: int) -> Extremes:
        def pool_block(block_index: Array, pooled: Extremes) -> Extremes:
            block = _block_of(self, block_index)
            assert block.origin is not None
            origin = block.origin.reshape(superchains, -1, block.origin.shape[1]).max(axis=1)
            return _with_block(pooled, block.in_full().pooled(superchains).compacted(origin), block_index)

        blank = jax.tree.map(lambda array: jnp.zeros_like(array[:superchains]), self)
        return jax.lax.fori_loop(0, _block_count(self), pool_block, blank)


def _is_by_record(field: Data) -> bool:
    """Whether a field of `Extremes` has the records as its last axis, which all but `waiting` do."""
    return field.ndim > 1


def _block_count(extremes: Extremes) -> int:
    """The number of blocks of records. The last one overlaps the one before it, which does no harm."""
    return math.ceil(extremes.largest.shape[-1] / _RECORDS_PER_BLOCK)


def _block_of(extremes: Extremes, block_index: Array) -> Extremes:
    def sliced(field: Array) -> Array:
        if not _is_by_record(field):
            return field
        width = min(_RECORDS_PER_BLOCK, field.shape[-1])
        return jax.lax.dynamic_slice_in_dim(field, block_index * _RECORDS_PER_BLOCK, width, axis=-1)

    # If XLA fused the reading of a block with its rewriting, it would read from a copy of the whole array.
    # Measured with jax 0.10.2 on a CPU: try without it at 0.13.
    return jax.lax.optimization_barrier(jax.tree.map(sliced, extremes))


def _with_block(extremes: Extremes, block: Extremes, block_index: Array) -> Extremes:
    def rewritten(field: Array, of_block: Array) -> Array:
        if not _is_by_record(field):
            return of_block
        return jax.lax.dynamic_update_slice_in_dim(field, of_block, block_index * _RECORDS_PER_BLOCK, axis=-1)

    return jax.tree.map(rewritten, extremes, block)


def _log_sum(logs: list[Array]) -> Array:
    """log Σ exp, elementwise over some arrays and without overflow."""
    largest = jnp.maximum(reduce(jnp.maximum, logs), _LOWEST_LOG)
    return largest + jnp.log(sum(jnp.exp(log - largest) for log in logs))
