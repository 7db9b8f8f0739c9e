"""The compiled unit of work: a bounded number of cycles of one chain, and what is kept of them."""

from __future__ import annotations

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32

from jaxgen.model.arrays import Data
from jaxgen.model.joint import Design
from jaxgen.model.position import Position
from jaxgen.model.report import Averages, Effect, Look, Report
from jaxgen.sampler.move import Cycle, State
from jaxgen.sampler.noise import Noise


class Span(NamedTuple):
    """`count` cycles from the `first`, with a look at the effects after every `stride` of them."""

    first: Data
    count: Data  # type: ignore[assignment]
    stride: Data

    @classmethod
    def of(cls, *numbers: int) -> Span:
        return cls(*map(np.int32, numbers))


class Kept(NamedTuple):
    pointwise: Float[Data, "look trait row"]
    checks: Float[Data, "look check 2"]
    saved: list[Float[Data, "look level"]]


class Tally(NamedTuple):
    """Over a chunk's looks: Welford's means and sums of squares, and what is kept of each look."""

    means: Effect
    squares: Effect
    averages: Averages
    kept: Kept

    def cut(self, looks: int) -> Tally:
        return self._replace(kept=jax.tree.map(lambda x: x[:looks], self.kept))


class Chunk(eqx.Module):
    """Runs up to `length` cycles, with looks at least `stride` apart, and keeps the `saved` components of each."""

    cycle: Cycle
    design: Design
    report: Report
    saved: tuple[tuple[int, int], ...] = eqx.field(static=True)
    length: int = eqx.field(static=True)
    stride: int = eqx.field(static=True)

    def __call__(self, key: UInt32[Array, "2"], position: Position, span: Span) -> tuple[Position, Array, Tally]:
        """For the chain with this key. Returns a row of the trace for each cycle."""
        dtype, (first, count, stride) = self.design.response.dtype, span

        def key_of(cycle: Array, purpose: int) -> Array:
            return key + jnp.stack([np.uint32(purpose), (first + cycle).astype(jnp.uint32)])

        @jax.jit  # so that it is traced once, though its shapes are needed first
        def look(key: Array, position: Position, report: Report, design: Design) -> Look:
            return report.look(Noise(key, dtype).normal, position, design)

        def run_cycle(at: Array, carry: tuple[Position, Array]) -> tuple[Position, Array]:
            position = self.cycle(key_of(at, 0), State(carry[0], self.design.response), self.design).position
            return position, jax.lax.dynamic_update_index_in_dim(carry[1], self.report.trace(position), at, 0)

        def run_stride(at: Array, carry: tuple[Position, Array, Tally]) -> tuple[Position, Array, Tally]:
            begin = at * stride
            position, trace = jax.lax.fori_loop(begin, jnp.minimum(begin + stride, count), run_cycle, carry[:2])
            return (
                position,
                trace,
                self._added(carry[2], at, look(key_of(begin, 1), position, self.report, self.design)),
            )

        shapes = look.eval_shape(key, position, self.report, self.design)
        blank = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
        kept = jax.tree.map(lambda x: jnp.zeros((self.length // self.stride, *x.shape), dtype), self._kept(blank))
        trace = jnp.zeros((self.length, self.report.trace(position).size), dtype)
        empty = Tally(blank.effects, blank.effects, blank.averages, kept)
        return jax.lax.fori_loop(0, -(-count // stride), run_stride, (position, trace, empty))

    def _kept(self, look: Look) -> Kept:
        return Kept(look.pointwise, look.checks, [look.effects.random[at][row] for at, row in self.saved])

    def _added(self, tally: Tally, at: Array, look: Look) -> Tally:
        weight = 1 / (at + 1).astype(look.pointwise.dtype)
        means = jax.tree.map(lambda mean, x: mean + weight * (x - mean), (tally.means, tally.averages), look[:2])
        squares = jax.tree.map(
            lambda own, mean, x: own + (1 - weight) * (x - mean) ** 2, tally.squares, tally.means, look.effects
        )
        kept = jax.tree.map(
            lambda own, row: jax.lax.dynamic_update_index_in_dim(own, row, at, 0), tally.kept, self._kept(look)
        )
        return Tally(means[0], squares, means[1], kept)
