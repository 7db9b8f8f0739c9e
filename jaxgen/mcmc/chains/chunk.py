"""The compiled unit of work: some cycles of a group of chains, side by side, and what is kept of them."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxgen.distributions.noise import Noise
from jaxgen.estimands.effects.report import RecordedDraw, Report
from jaxgen.linalg.arrays import Data
from jaxgen.mcmc.summaries.moments import RunningMoments
from jaxgen.model.joint import Design
from jaxgen.model.position import Position
from jaxgen.moves.move import Cycle, State
from jaxgen.runtime.control_flow import only_if
from jaxgen.runtime.hardware import unfused
from jaxgen.runtime.lanes import side_by_side

FOR_CYCLE, FOR_RECORDING, FOR_TUNING = range(3)


def key_for(purpose: int, chain_key: UInt32[Data, "2"], cycle: Data) -> UInt32[Array, "2"]:
    """A cycle's random numbers follow from its chain and its number, however the run is divided."""
    return chain_key + np.array([purpose, 0], np.uint32) + np.array([0, 1], np.uint32) * cycle.astype(np.uint32)


class Sampler(eqx.Module):
    """All that one chain needs. A chunk has at most `length` cycles and `recorded_draws` looks at all the effects."""

    cycle: Cycle
    design: Design
    report: Report
    saved: tuple[tuple[int, int], ...] = eqx.field(static=True)
    length: int = eqx.field(static=True)
    recorded_draws: int = eqx.field(static=True)

    def advance(self, key: UInt32[Array, "2"], position: Position) -> tuple[Position, Float[Array, " quantity"]]:
        """By one cycle. The second result is its row of the trace."""
        position = self.cycle(key, State(position, self.design.response), self.design).position
        return position, self.report.trace(position)

    @jax.jit  # so that it is traced once, though its shapes are needed first
    def recorded_draw(self, key: UInt32[Array, "2"], position: Position) -> RecordedDraw:
        return self.report.recorded_draw(Noise(key, self.design.response.dtype).normal, position, self.design)


class Span(NamedTuple):
    """Cycles from `first` up to `end`. A look follows each cycle whose number, from 1, is a multiple of `stride`."""

    first: Int[Data, ""]
    end: Int[Data, ""]
    stride: Int[Data, ""]

    @classmethod
    def of(cls, first: int, end: int, stride: int) -> Span:
        return cls(np.int32(first), np.int32(end), np.int32(stride))

    @property
    def recorded_draws(self) -> Int[Data, ""]:
        return self.end // self.stride - self.first // self.stride


class Lanes(NamedTuple):
    """What tells a group's chains apart. `arrays` holds those of the sampler that differ between replicates."""

    arrays: Sampler
    keys: UInt32[Data, "2 lane"]
    counted: Bool[Data, " lane"]  # whether its looks add to the moments


class Group(NamedTuple):
    """What stays on the device between chunks. The positions have the lanes last, a slot's members being neighbours."""

    positions: Position
    moments: RunningMoments


class Traces(NamedTuple):
    """All that the host gets of a chunk."""

    parameters: Float[Data, "cycle quantity lane"]
    checks: Float[Data, "look check 2 lane"]
    saved: list[Float[Data, "look level lane"]]


def run_chunk(shared: Sampler, span: Span, lanes: Lanes, group: Group) -> tuple[Group, Traces]:
    def advance(cycle: Array, arrays: Sampler, key: Array, position: Position) -> tuple[Position, Array]:
        return eqx.combine(shared, arrays).advance(key_for(FOR_CYCLE, key, cycle), position)

    def recorded_draw(cycle: Array, arrays: Sampler, key: Array, position: Position) -> RecordedDraw:
        return eqx.combine(shared, arrays).recorded_draw(key_for(FOR_RECORDING, key, cycle), position)

    def run_cycle(cycle: Array, carry: tuple[Position, Array]) -> tuple[Position, Array]:
        positions, trace = carry
        with jax.named_scope("cycle"):
            positions, row = side_by_side(partial(advance, cycle))(lanes.arrays, lanes.keys, positions)
            return positions, _with_row(trace, row, cycle - span.first)

    def add_look(
        cycle: Array, positions: Position, carry: tuple[RunningMoments, Traces]
    ) -> tuple[RunningMoments, Traces]:
        moments, traces = carry
        seen = side_by_side(partial(recorded_draw, cycle))(lanes.arrays, lanes.keys, positions)
        row = span._replace(end=cycle).recorded_draws - 1
        checks = _with_row(traces.checks, seen.checks, row)
        saved = [_with_row(*pair, row) for pair in zip(traces.saved, _saved(shared, seen), strict=True)]
        return _with_look(moments, seen, lanes.counted), traces._replace(checks=checks, saved=saved)

    def run_to_next_look(carry: tuple[Array, Group, Traces]) -> tuple[Array, Group, Traces]:
        first, (positions, moments), traces = carry
        end = jnp.minimum(first + span.stride - first % span.stride, span.end)
        positions, trace = jax.lax.fori_loop(first, end, run_cycle, (positions, traces.parameters))
        is_due = (end % span.stride == 0) & lanes.counted.any()
        moments, traces = only_if(is_due, partial(add_look, end, positions), (moments, traces))
        return end, Group(positions, moments), traces._replace(parameters=trace)

    start = span.first, group, _blank_traces(shared, lanes, group.positions)
    _, group, traces = jax.lax.while_loop(lambda carry: carry[0] < span.end, run_to_next_look, start)
    return group, traces


def _saved(sampler: Sampler, recorded_draw: RecordedDraw) -> list[Array]:
    return [recorded_draw.effects.random[term][component] for term, component in sampler.saved]


def _with_row(table: Array, row: Array, at: Array) -> Array:
    return jax.lax.dynamic_update_index_in_dim(table, row, at, 0, allow_negative_indices=False)


def _with_look(moments: RunningMoments, recorded_draw: RecordedDraw, counted: Bool[Array, " lane"]) -> RunningMoments:
    counted = counted.reshape(len(moments.origin), -1)

    def by_slot(array: Array) -> Array:
        return array.reshape(array.size // counted.size, *counted.shape)

    # Fused into the joining, the parts would be computed one value at a time.
    parts, log_densities = unfused((jax.tree.leaves(recorded_draw[:2]), recorded_draw.pointwise))
    values = unfused(jnp.concatenate([by_slot(part) for part in parts]))
    return moments.adding(values, by_slot(log_densities), counted)


def _blank_traces(shared: Sampler, lanes: Lanes, positions: Position) -> Traces:
    def blank(arrays: Sampler, key: Array, position: Position) -> Traces:
        sampler = eqx.combine(shared, arrays)
        recorded_draw = sampler.recorded_draw(key, position)
        return Traces(sampler.report.trace(position), recorded_draw.checks, _saved(sampler, recorded_draw))

    def table(rows: int, row: jax.ShapeDtypeStruct) -> Array:
        return jnp.zeros((rows, *row.shape, len(lanes.counted)), row.dtype)

    one_lane = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[:-1], x.dtype), (*lanes[:2], positions))
    row = jax.eval_shape(blank, *one_lane)
    saved = [table(shared.recorded_draws, component) for component in row.saved]
    return Traces(table(shared.length, row.parameters), table(shared.recorded_draws, row.checks), saved)
