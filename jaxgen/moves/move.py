"""What every move is, and the Gaussian step that most of them take."""

from __future__ import annotations

import abc
from typing import NamedTuple

import equinox as eqx
from jaxtyping import Array, Float

from jaxgen.distributions.noise import Noise
from jaxgen.model.joint import Design
from jaxgen.model.position import Errors, Position
from jaxgen.model.working_likelihood import WorkingLikelihood


class State(NamedTuple):
    """A position with its residuals, which each move keeps up to date."""

    position: Position
    residual: Float[Array, "predictor row"]

    @classmethod
    def at(cls, position: Position, design: Design) -> State:
        """The state with its residuals computed afresh."""
        return cls(position, design.residual(position))

    @property
    def errors(self) -> Errors:
        return Errors(self.residual, self.position.residual_root, self.position.traits)

    def working_likelihood(self, design: Design) -> WorkingLikelihood:
        """The working weights and score of each row."""
        return design.working_likelihood(self.errors)


class Move(eqx.Module):
    """A transition of one chain that leaves the posterior unchanged: a pure `(key, state, design) -> state`."""

    def __call__(self, key: Array, state: State, design: Design) -> State:
        return self.apply(Noise(key, state.residual.dtype), state, design)

    @abc.abstractmethod
    def apply(self, noise: Noise, state: State, design: Design) -> State: ...


class Cycle(Move):
    """One iteration of the sampler. Each of its moves leaves the posterior unchanged, so they all do (Tierney 1994).

    The residuals are first computed afresh, so that rounding cannot build up in them.
    """

    moves: tuple[Move, ...]

    def apply(self, noise: Noise, state: State, design: Design) -> State:
        return _in_turn(self.moves, noise, State.at(state.position, design), design)


class Repeat(Move):
    """Makes its moves in turn, `count` times over, which leaves the posterior unchanged just as a `Cycle` does.

    It holds the moves that are worth making several times for each turn of the more expensive ones.
    """

    moves: tuple[Move, ...]
    count: int = eqx.field(static=True)

    def apply(self, noise: Noise, state: State, design: Design) -> State:
        return noise.repeat(self.count, lambda noise, state: _in_turn(self.moves, noise, state, design), state)


def _in_turn(moves: tuple[Move, ...], noise: Noise, state: State, design: Design) -> State:
    for move in moves:
        state = move.apply(noise, state, design)
    return state
