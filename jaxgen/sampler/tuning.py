"""Tuning a cycle's Hamiltonian steps to where the chains are. It belongs to warm-up only."""

from typing import Any

import equinox as eqx
import jax
from jaxtyping import Array

from jaxgen.model.joint import Design
from jaxgen.model.position import Position
from jaxgen.sampler import devices
from jaxgen.sampler.explore import Explore, Tuning
from jaxgen.sampler.move import Cycle
from jaxgen.sampler.traits import Distinct, DrawTrait


def _tunable(cycle: Cycle) -> list[tuple[Explore, Distinct]]:
    moves = [move for move in cycle.moves if isinstance(move, DrawTrait)]
    return [(step, move.distinct) for move in moves for step in move.steps if isinstance(step, Explore)]


def needs_tuning(cycle: Cycle) -> bool:
    return bool(_tunable(cycle))


def _tunings(key: Array, cycle: Cycle, positions: Position, design: Design) -> list[Tuning]:
    return [step.tune(key, distinct, positions, design) for step, distinct in _tunable(cycle)]


def tuned(key: Any, cycle: Cycle, positions: Position, design: Design, platform: str) -> Cycle:
    """`positions` is a stack of a few chains' positions."""
    if not needs_tuning(cycle):
        return cycle
    tunings = devices.compiled(_tunings, platform)(key, cycle, positions, design)
    return eqx.tree_at(
        lambda cycle: [step.tuning for step, _ in _tunable(cycle)], cycle, jax.block_until_ready(tunings)
    )
