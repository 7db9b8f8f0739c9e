"""Tuning a cycle's Hamiltonian steps to where the chains are. It belongs to warm-up only."""

import equinox as eqx
from jaxtyping import Array

from jaxgen.model.joint import Design
from jaxgen.model.position import Position
from jaxgen.moves.move import Cycle
from jaxgen.moves.traits.hamiltonian import HamiltonianStep, Trials, Tuning
from jaxgen.moves.traits.latent import DistinctRows, DrawTrait


def _tunable(cycle: Cycle) -> list[tuple[HamiltonianStep, DistinctRows]]:
    moves = [move for move in cycle.moves if isinstance(move, DrawTrait)]
    return [(step, move.distinct) for move in moves for step in move.steps if isinstance(step, HamiltonianStep)]


def tunings(cycle: Cycle) -> list[Tuning]:
    return [step.tuning for step, _ in _tunable(cycle)]


def with_tunings(cycle: Cycle, new: list[Tuning]) -> Cycle:
    return eqx.tree_at(tunings, cycle, new) if new else cycle


def fitted(key: Array, cycle: Cycle, positions: Position, design: Design, trials: Trials) -> list[Tuning]:
    """`positions` is a stack of a few chains' positions."""
    return [step.tune(key, distinct, positions, design, trials) for step, distinct in _tunable(cycle)]
