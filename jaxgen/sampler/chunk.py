"""The compiled unit of work: a bounded number of cycles of one chain, and what is kept of them."""

from __future__ import annotations

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32

from jaxgen.model.arrays import Data
from jaxgen.model.joint import Design, Position
from jaxgen.model.report import Averages, Effect, Report
from jaxgen.sampler.move import Cycle, State
from jaxgen.sampler.noise import Noise

STRIDE = 5
"""Cycles between looks at all the effects. It is odd, so that overrelaxation leaves the looks' errors opposed."""


class Tally(NamedTuple):
    """Over a chunk's looks: Welford's means and sums of squares, and what is kept of each look."""

    means: Effect
    squares: Effect
    averages: Averages
    pointwise: Float[Data, "look trait row"]
    saved: list[Float[Data, "look level"]]


class Chunk(eqx.Module):
    """Runs up to `length` cycles. With `saved` components, every cycle is looked at."""

    cycle: Cycle
    design: Design
    report: Report
    saved: tuple[tuple[int, int], ...] = eqx.field(static=True)
    length: int = eqx.field(static=True)

    @property
    def stride(self) -> int:
        return 1 if self.saved else STRIDE

    def __call__(
        self, key: UInt32[Array, "2"], position: Position, first: Array, count: Array
    ) -> tuple[Position, Array, Tally]:
        """Cycles `first` to `first + count` of the chain with this key. Returns a row of the trace for each."""
        dtype = self.design.response.dtype

        def key_of(cycle: Array, purpose: int) -> Array:
            return key + jnp.stack([np.uint32(purpose), (first + cycle).astype(jnp.uint32)])

        @jax.jit  # so that it is traced once, though its shapes are needed first
        def look(key: Array, position: Position, report: Report, design: Design) -> tuple[Effect, Averages, Array]:
            return report.look(Noise(key, dtype).normal, position, design)

        def run_cycle(at: Array, carry: tuple[Position, Array]) -> tuple[Position, Array]:
            position = self.cycle(key_of(at, 0), State(carry[0], self.design.response), self.design).position
            return position, jax.lax.dynamic_update_index_in_dim(carry[1], self._trace_row(position), at, 0)

        def run_stride(at: Array, carry: tuple[Position, Array, Tally]) -> tuple[Position, Array, Tally]:
            begin = at * self.stride
            position, trace = jax.lax.fori_loop(begin, jnp.minimum(begin + self.stride, count), run_cycle, carry[:2])
            return (
                position,
                trace,
                self._added(carry[2], at, *look(key_of(begin, 1), position, self.report, self.design)),
            )

        shapes = look.eval_shape(key, position, self.report, self.design)
        effects, averages, pointwise = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
        looks = self.length // self.stride
        saved = [jnp.zeros((looks, effects.random[term].shape[1]), dtype) for term, _ in self.saved]
        empty = Tally(effects, effects, averages, jnp.zeros((looks, *pointwise.shape), dtype), saved)
        trace = jnp.zeros((self.length, self._trace_row(position).size), dtype)
        return jax.lax.fori_loop(0, -(-count // self.stride), run_stride, (position, trace, empty))

    def _trace_row(self, position: Position) -> Array:
        return jnp.concatenate([*map(jnp.ravel, jax.tree.leaves(position.dispersion)), self.report.watch(position)])

    def _added(self, tally: Tally, at: Array, effects: Effect, averages: Averages, pointwise: Array) -> Tally:
        weight = 1 / (at + 1).astype(pointwise.dtype)
        means = jax.tree.map(
            lambda mean, x: mean + weight * (x - mean), (tally.means, tally.averages), (effects, averages)
        )
        squares = jax.tree.map(
            lambda own, mean, x: own + (1 - weight) * (x - mean) ** 2, tally.squares, tally.means, effects
        )
        rows = [tally.pointwise, *tally.saved], [pointwise, *(effects.random[term][row] for term, row in self.saved)]
        kept, *saved = jax.tree.map(lambda kept, row: jax.lax.dynamic_update_index_in_dim(kept, row, at, 0), *rows)
        return Tally(means[0], squares, means[1], kept, saved)
