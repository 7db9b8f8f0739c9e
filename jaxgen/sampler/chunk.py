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
from jaxgen.model.report import Report
from jaxgen.sampler.move import Cycle, State
from jaxgen.sampler.noise import Noise

STRIDE = 5
"""Cycles between looks at all the effects. It is odd, so that overrelaxation leaves the looks' errors opposed."""


class Tally(NamedTuple):
    """Welford's sums over the looks at the reported effects and then the residuals, and the log of Σ 1/p(y | θ)."""

    means: list[Array]
    squares: list[Array]
    surprise: Float[Array, "trait row"]
    saved: list[Float[Data, "cycle level"]]


def _log_add(a: Array, b: Array) -> Array:
    """`jnp.logaddexp` without its log1p, which is five times slower."""
    return jnp.maximum(a, b) + jnp.log(1 + jnp.exp(-jnp.abs(a - b)))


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

        def key_of(cycle: Array, purpose: int) -> Array:
            return key + jnp.stack([np.uint32(purpose), (first + cycle).astype(jnp.uint32)])

        def run_cycle(at: Array, carry: tuple[Position, Array]) -> tuple[Position, Array]:
            position = self.cycle(key_of(at, 0), State(carry[0], self.design.response), self.design).position
            return position, jax.lax.dynamic_update_index_in_dim(carry[1], self._trace_row(position), at, 0)

        def run_stride(at: Array, carry: tuple[Position, Array, Tally]) -> tuple[Position, Array, Tally]:
            begin = at * self.stride
            position, trace = jax.lax.fori_loop(begin, jnp.minimum(begin + self.stride, count), run_cycle, carry[:2])
            return position, trace, self._look(key_of(begin, 1), position, carry[2], at)

        trace = jnp.zeros((self.length, self._trace_row(position).size), self.design.response.dtype)
        return jax.lax.fori_loop(0, -(-count // self.stride), run_stride, (position, trace, self._empty_tally()))

    def _trace_row(self, position: Position) -> Array:
        roots = [*(effects.root for effects in position.random), position.residual_root]
        return jnp.concatenate([*(root.ravel() for root in roots), self.report.watch(position)])

    def _empty_tally(self) -> Tally:
        response, pairs = self.design.response, zip(self.report.random, self.design.random, strict=True)
        shapes = [(len(r.combinations), (r.completion or term.structure).size) for r, term in pairs]
        zeros = [jnp.zeros(shape, response.dtype) for shape in ((self.report.fixed.height,), *shapes, response.shape)]
        saved = [jnp.zeros((self.length, shapes[term][1]), response.dtype) for term, _ in self.saved]
        return Tally(zeros, zeros[:-1], jnp.full_like(response, -jnp.inf), saved)

    def _look(self, key: Array, position: Position, tally: Tally, looks: Array) -> Tally:
        residual = self.design.residual(position)
        values = [*self.report.effects(Noise(key, residual.dtype).normal, position), residual]
        weight = 1 / (looks + 1).astype(residual.dtype)
        gaps = [value - mean for value, mean in zip(values, tally.means, strict=True)]
        return Tally(
            [mean + weight * gap for mean, gap in zip(tally.means, gaps, strict=True)],
            [squares + (1 - weight) * gap**2 for squares, gap in zip(tally.squares, gaps, strict=False)],
            _log_add(tally.surprise, -self.design.residuals.pointwise(position.residual_root, residual)),
            [
                kept.at[looks].set(values[1 + term][row])
                for kept, (term, row) in zip(tally.saved, self.saved, strict=True)
            ],
        )
