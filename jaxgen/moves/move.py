"""What every move is, and the Gaussian step that most of them take."""

from __future__ import annotations

import abc
import math
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxgen.distributions.noise import Noise
from jaxgen.linalg import blocks
from jaxgen.model.joint import Design
from jaxgen.model.position import Errors, Position
from jaxgen.model.working_likelihood import WorkingLikelihood

RELAXATION = -0.75
"""The correlation of a new value with the old, about their conditional mean. 0 would be a plain Gibbs draw."""

ROOT_RELAXATION = -0.9
"""That correlation for the moves that rescale effects or residuals together with their covariance matrix."""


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


def gaussian_step(
    normal: Float[Array, "n *batch"], conditional: WorkingLikelihood, relaxation: float = RELAXATION
) -> Array:
    """The change that Adler's (1981) overrelaxation makes, given a Gaussian's precision C and its gradient g here:

        Δ ~ N((1 − α) C⁻¹g, (1 − α²) C⁻¹),    where α is the `relaxation`

    The step overshoots the mean, so that a chain keeps its direction where plain draws would wander back and forth.
    It is reversible with respect to that Gaussian. `normal` holds standard normal draws.
    """
    root = blocks.cholesky(conditional.weights)
    to_mean = blocks.solve_lower(root, conditional.score)
    return blocks.solve_upper(root, (1 - relaxation) * to_mean + math.sqrt(1 - relaxation**2) * normal)


def restricted_step(
    normal: Float[Array, "n batch"], conditional: WorkingLikelihood, is_free: Bool[Array, "n batch"]
) -> Array:
    """A `gaussian_step` in the free coordinates alone."""
    precision = jnp.where(is_free[:, None] & is_free, conditional.weights, blocks.identity(conditional.weights))
    step = gaussian_step(normal, WorkingLikelihood(precision, conditional.score * is_free))
    return jnp.where(is_free, step, 0)


class Overrelaxation(NamedTuple):
    """A `gaussian_step` that is made ready before the gradient is known. It is `gain` × gradient + `noise`."""

    gain: Float[Array, "n n batch"]
    noise: Float[Array, "n batch"]

    @classmethod
    def of(cls, normal: Float[Array, "n batch"], precision: Float[Array, "n n batch"]) -> Overrelaxation:
        covariance_root = blocks.transposed(blocks.inverse_root(blocks.cholesky(precision)))
        noise = math.sqrt(1 - RELAXATION**2) * blocks.times(covariance_root, normal)
        return cls((1 - RELAXATION) * blocks.square(covariance_root), noise)

    def step(self, gradient: Float[Array, "n batch"]) -> Float[Array, "n batch"]:
        return blocks.times(self.gain, gradient) + self.noise


def with_standard_prior(likelihood: WorkingLikelihood, values: Float[Array, "n *batch"]) -> WorkingLikelihood:
    """The precision and gradient of the full conditional of N(0, I) effects that now have these values."""
    return WorkingLikelihood(likelihood.weights + blocks.identity(likelihood.weights), likelihood.score - values)
