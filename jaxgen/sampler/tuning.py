"""Tuning a cycle's Hamiltonian steps to where the chains are. It belongs to warm-up only."""

import equinox as eqx
from jaxtyping import Array

from jaxgen.model.joint import Design
from jaxgen.model.position import Position
from jaxgen.sampler.explore import Explore, Trials, Tuning
from jaxgen.sampler.move import Cycle
from jaxgen.sampler.traits import Distinct, DrawTrait


def _tunable(cycle: Cycle) -> list[tuple[Explore, Distinct]]:
    moves = [move for move in cycle.moves if isinstance(move, DrawTrait)]
    return [(step, move.distinct) for move in moves for step in move.steps if isinstance(step, Explore)]


def tunings(cycle: Cycle) -> list[Tuning]:
    return [step.tuning for step, _ in _tunable(cycle)]


def with_tunings(cycle: Cycle, new: list[Tuning]) -> Cycle:
    return eqx.tree_at(tunings, cycle, new) if new else cycle


def fitted(key: Array, cycle: Cycle, positions: Position, design: Design, trials: Trials) -> list[Tuning]:
    """`positions` is a stack of a few chains' positions."""
    return [step.tune(key, distinct, positions, design, trials) for step, distinct in _tunable(cycle)]
