"""Tuning a cycle's Hamiltonian steps to where the chains are. It belongs to warm-up only."""

import equinox as eqx
from jaxtyping import Array

from jaxgen.model.joint import Design
from jaxgen.model.position import Position
from jaxgen.moves.move import Cycle
from jaxgen.moves.traits.hamiltonian import HamiltonianStep, Trials, Tuning
from jaxgen.moves.traits.latent import DrawTrait
from jaxgen.moves.traits.steps import DistinctRows


def tunable_steps(cycle: Cycle) -> list[tuple[HamiltonianStep, DistinctRows]]:
    """Each trait's Hamiltonian step, with the rows on which it works."""
    steps = []
    for move in cycle.moves:
        if isinstance(move, DrawTrait):
            steps += [(step, move.distinct) for step in move.steps if isinstance(step, HamiltonianStep)]
    return steps


def tunings(cycle: Cycle) -> list[Tuning]:
    return [step.tuning for step, _ in tunable_steps(cycle)]


def with_tunings(cycle: Cycle, new_tunings: list[Tuning]) -> Cycle:
    return eqx.tree_at(tunings, cycle, new_tunings) if new_tunings else cycle


def fit_tunings(key: Array, cycle: Cycle, positions: Position, design: Design, trials: Trials) -> list[Tuning]:
    """The tunings that suit a stack of a few chains' positions."""
    return [step.tune(key, distinct, positions, design, trials) for step, distinct in tunable_steps(cycle)]
