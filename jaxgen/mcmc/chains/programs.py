"""The programs that run on the devices, each compiled for a placement."""

from __future__ import annotations

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxgen.mcmc.chains.chunk import Group, Lanes, Sampler, Span, Traces, run_chunk
from jaxgen.mcmc.chains.placement import BY_SLOT, SHARED, Placement, by_lane
from jaxgen.mcmc.plan import tuning
from jaxgen.mcmc.summaries.moments import RunningMoments
from jaxgen.model.joint import Design
from jaxgen.model.position import Position
from jaxgen.moves.move import Cycle
from jaxgen.moves.traits.hamiltonian import Trials, Tuning
from jaxgen.runtime import devices


def chunk(placement: Placement, shared: Sampler, lanes: Lanes, group: Group) -> jax.stages.Lowered:
    """For arguments like these. It overwrites the group that it is given."""
    arguments = shared, Span.of(0, 0, 1), lanes, group
    if len(placement.devices) == 1:
        return devices.compiled(run_chunk, placement.platform, placement.lanes, donate_argnums=3).lower(*arguments)

    of_group = Group(jax.tree.map(by_lane, group.positions), BY_SLOT)  # type: ignore[arg-type]
    of_traces = Traces(by_lane(3), by_lane(4), by_lane(3))  # type: ignore[arg-type]
    in_specs, out_specs = (SHARED, SHARED, jax.tree.map(by_lane, lanes), of_group), (of_group, of_traces)
    split = jax.shard_map(run_chunk, mesh=placement.mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False)
    shardings = jax.tree.map(placement.sharding, out_specs)  # which JAX would not give to empty arrays
    program = devices.jitted(split, placement.platform, placement.lanes, donate_argnums=3, out_shardings=shardings)
    return program.lower(*arguments)


def batch_ended(placement: Placement) -> Any:
    split = placement.sharding(BY_SLOT)
    return devices.compiled(RunningMoments.with_batch_ended, placement.platform, donate_argnums=0, out_shardings=split)


def pooled(placement: Placement, superchains: int) -> Any:
    """The moments of each superchain, from some groups and the places of the superchains' slots among theirs."""
    program = devices.compiled(_pooled, placement.platform, static_argnums=0, out_shardings=placement.sharding(SHARED))
    return partial(program, superchains)


def _pooled(superchains: int, groups: list[RunningMoments], slots: Array) -> RunningMoments:
    return jax.tree.map(lambda *x: jnp.concatenate(x)[slots], *groups).pooled(superchains)


def tunings(placement: Placement) -> Any:
    return devices.compiled(_tunings, placement.platform, out_shardings=placement.sharding(SHARED))


def _tunings(
    cycle: Cycle, trials: Trials, key: Array, lanes: list[tuple[Position, Array]], design: Design
) -> list[Tuning]:
    """From a few chains, each given as its group's positions and its lane."""
    chains = [jax.tree.map(partial(jnp.take, indices=lane, axis=-1, mode="clip"), group) for group, lane in lanes]
    return tuning.fitted(key, cycle, jax.tree.map(lambda *x: jnp.stack(x), *chains), design, trials)


def deviance(placement: Placement) -> Any:
    return devices.compiled(Design.deviance, placement.platform)


def residual(placement: Placement) -> Any:
    return devices.compiled(Design.residual, placement.platform, out_shardings=placement.sharding(SHARED))
