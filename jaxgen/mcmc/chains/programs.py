"""The programs that run on the devices, each compiled for a placement."""

from __future__ import annotations

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxgen.distributions.noise import Noise
from jaxgen.estimands.effects.marker_draws import MarkerDraw
from jaxgen.estimands.effects.report import Report
from jaxgen.mcmc.chains.chunk import FOR_RECORDING, Group, Lanes, Sampler, Span, Traces, key_for, run_chunk
from jaxgen.mcmc.chains.placement import BY_SLOT, SHARED, Placement, split_by_lane
from jaxgen.mcmc.plan import tuning
from jaxgen.mcmc.summaries.moments import RunningMoments
from jaxgen.model.joint import Design
from jaxgen.model.position import Position
from jaxgen.moves.move import Cycle
from jaxgen.moves.traits.hamiltonian import Trials, Tuning
from jaxgen.runtime import devices, splitting
from jaxgen.runtime.hardware import LONG_SUM
from jaxgen.runtime.lanes import side_by_side

_GROUP_ARGUMENT = 3  # of `run_chunk`


def chunk(placement: Placement, shared: Sampler, lanes: Lanes, group: Group) -> jax.stages.Lowered:
    """`run_chunk`, lowered for arguments of these shapes. The program overwrites the group that it is called with."""
    arrays = jax.tree.leaves((shared.design, lanes.arrays.design, group.positions))
    has_long_sums = any(length >= LONG_SUM for array in arrays for length in array.shape)
    target = placement.platform, has_long_sums
    if placement.lane_sets == 1:
        run = splitting.in_parts(run_chunk, placement.devices)
        program = devices.compiled(run, *target, donate_argnums=_GROUP_ARGUMENT)
    else:
        run, shardings = _chunk_on_several_devices(placement, lanes, group)
        # Unless it is told to, JAX does not give these shardings to empty arrays.
        # Measured with jax 0.10.2 on a CPU: try without it at 0.13.
        program = devices.jitted(run, *target, donate_argnums=_GROUP_ARGUMENT, out_shardings=shardings)
    any_span = Span.of(0, 0, 1)
    return program.lower(shared, any_span, lanes, group)


def _chunk_on_several_devices(placement: Placement, lanes: Lanes, group: Group) -> tuple[Any, Any]:
    """`run_chunk` with its lanes split among the devices, and the shardings of its results."""

    def splits_by_lane(tree: Any) -> Any:
        return jax.tree.map(lambda array: split_by_lane(array.ndim), tree)

    group_splits = Group(splits_by_lane(group.positions), BY_SLOT)  # type: ignore[arg-type]
    trace_splits = Traces(split_by_lane(3), split_by_lane(4), split_by_lane(3))  # type: ignore[arg-type]
    in_specs = (SHARED, SHARED, splits_by_lane(lanes), group_splits)
    out_specs = (group_splits, trace_splits)
    sharded = jax.shard_map(run_chunk, mesh=placement.mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False)
    return sharded, jax.tree.map(placement.sharding, out_specs)


def batch_ended(placement: Placement) -> Any:
    """`RunningMoments.with_batch_ended`, which overwrites the moments that it is called with."""
    split = placement.sharding(BY_SLOT)
    return devices.compiled(RunningMoments.with_batch_ended, placement.platform, donate_argnums=0, out_shardings=split)


def pooled(placement: Placement, superchains: int) -> Any:
    """A program that pools some slots of some groups, and gives each superchain's moments."""
    program = devices.compiled(_pooled, placement.platform, static_argnums=0, out_shardings=placement.sharding(SHARED))
    return partial(program, superchains)


def _pooled(superchains: int, groups: list[RunningMoments], slots: Array) -> RunningMoments:
    of_slots = jax.tree.map(lambda *arrays: jnp.concatenate(arrays)[slots], *groups)
    return of_slots.pooled(superchains)


def tunings(placement: Placement) -> Any:
    """A program that tunes the Hamiltonian steps to a few chains, each given as its group's positions and its lane."""
    return devices.compiled(_tunings, placement.platform, out_shardings=placement.sharding(SHARED))


def _tunings(
    cycle: Cycle, trials: Trials, key: Array, lanes: list[tuple[Position, Array]], design: Design
) -> list[Tuning]:
    def position_in(positions: Position, lane: Array) -> Position:
        return jax.tree.map(partial(jnp.take, indices=lane, axis=-1, mode="clip"), positions)

    by_chain = [position_in(positions, lane) for positions, lane in lanes]
    stacked = jax.tree.map(lambda *arrays: jnp.stack(arrays), *by_chain)
    return tuning.fit_tunings(key, cycle, stacked, design, trials)


def marker_draws(placement: Placement) -> Any:
    """A program that reads a `MarkerDraw` from each lane of a group."""
    return devices.compiled(_marker_draws, placement.platform, out_shardings=placement.sharding(SHARED))


def _marker_draws(report: Report, cycle: Array, keys: Array, positions: Position) -> MarkerDraw:
    def draw_of_chain(key: Array, position: Position) -> MarkerDraw:
        noise = Noise(key_for(FOR_RECORDING, key, cycle), position.residual_root.dtype)
        return report.marker_draw(noise.normal, position)

    return side_by_side(draw_of_chain)(keys, positions)


def deviance(placement: Placement) -> Any:
    return devices.compiled(Design.deviance, placement.platform)


def residual(placement: Placement) -> Any:
    return devices.compiled(Design.residual, placement.platform, out_shardings=placement.sharding(SHARED))
