"""Hamiltonian Monte Carlo on a trait's few parameters, and its tuning."""

from __future__ import annotations

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int

from jaxgen.distributions.noise import Noise
from jaxgen.linalg import blocks
from jaxgen.linalg.arrays import Data
from jaxgen.model.covariances.forms import sandwich
from jaxgen.model.joint import Design
from jaxgen.model.location_priors import Widening
from jaxgen.model.position import Position
from jaxgen.moves.metropolis import hamiltonian_step
from jaxgen.moves.traits.directions import EffectDirections
from jaxgen.moves.traits.latent import DistinctRows, TraitStep
from jaxgen.moves.traits.reparameterisation import Moved, Point, Reparameterisation
from jaxgen.runtime.control_flow import only_if

_JITTER = 0.25  # the SD of the log step size
_LONGEST_STEP = 1.1
TRIALS = 48
_REFUSALS = 0.5  # over the number of leapfrog steps: a longer path can afford to be finer
_NUDGE = 0.01  # for differences that stand in for derivatives


class Tuning(NamedTuple):
    """`axes` turns standard normal coordinates into a point. Sums of log likelihoods are taken about `typical`."""

    axes: Float[Data, "point free"]
    step_size: Float[Data, ""]
    typical: Float[Data, ""]


class Trials(NamedTuple):
    """Some of a tuning's trial steps. On a large model, all at once would keep a stop signal waiting."""

    first: Int[Data, ""] = 0
    end: Int[Data, ""] = TRIALS


class HamiltonianStep(TraitStep):
    """Moves a trait's shape, its dense fixed effects and each term's scale together.

    `free` spans the directions that known parameters leave. `stiffness` is about what priors add to the precision.
    """

    directions: EffectDirections
    widening: Widening | None
    origin: Point
    free: Float[Data, "point free"]
    stiffness: Float[Data, "point point"]
    tuning: Tuning
    leapfrog_steps: int = eqx.field(static=True)

    def __call__(self, noise: Noise, distinct: DistinctRows, position: Position, design: Design) -> Position:
        reparameterisation = Reparameterisation(self.directions, self.widening, distinct, position, design)
        end, info = self._transition(noise, reparameterisation, distinct, self.tuning)
        moved = self._at(reparameterisation, end).position
        return jax.tree.map(
            lambda new, old: old if new is old else jnp.where(info.is_accepted, new, old), moved, position
        )

    def _at(self, reparameterisation: Reparameterisation, vector: Float[Array, " point"]) -> Moved:
        return reparameterisation.at(ravel_pytree(self.origin)[1](vector))

    def _transition(
        self, noise: Noise, reparameterisation: Reparameterisation, distinct: DistinctRows, tuning: Tuning
    ) -> tuple[Array, Any]:
        def log_density(vector: Float[Array, " point"]) -> Float[Array, ""]:
            moved = self._at(reparameterisation, vector)
            records = blocks.inner(distinct.counts[None], moved.records[None] - tuning.typical)[0, 0]
            return records + sum(level.sum() for level in moved.levels) + moved.rest

        step_size = tuning.step_size * jnp.exp(_JITTER * noise.normal(()))
        return hamiltonian_step(noise, log_density, tuning.axes, step_size, self.leapfrog_steps)

    def tune(self, key: Array, distinct: DistinctRows, positions: Position, design: Design, trials: Trials) -> Tuning:
        """From a stack of positions: the metric from their records' scores, then the step size by Robbins-Monro."""

        def reparameterisation_at(position: Position) -> Reparameterisation:
            return Reparameterisation(self.directions, self.widening, distinct, position, design)

        def with_metric(tuning: Tuning) -> Tuning:
            information, typical = jax.lax.map(
                lambda each: self._information(reparameterisation_at(each), distinct), positions
            )
            root = blocks.cholesky(sandwich(self.free.T, information.mean(axis=0) + self.stiffness))
            axes = jnp.matmul(self.free, blocks.inverse_root(root).T, precision="highest")
            return Tuning(axes, tuning.step_size, typical.mean())

        def after_trial(turn: Array, tuning: Tuning) -> Tuning:
            reparameterisation, dtype = (
                reparameterisation_at(jax.tree.map(lambda x: x[turn % len(x)], positions)),
                tuning.step_size.dtype,
            )
            _, decision = self._transition(Noise(key, dtype).for_turn(turn), reparameterisation, distinct, tuning)
            surplus = decision.acceptance_rate - 1 + _REFUSALS / self.leapfrog_steps
            step_size = tuning.step_size * jnp.exp(surplus * 3 / (3 + turn).astype(dtype))
            return tuning._replace(step_size=jnp.minimum(step_size, _LONGEST_STEP))

        tuning = only_if(jnp.equal(trials.first, 0), with_metric, self.tuning)
        return jax.lax.fori_loop(trials.first, trials.end, after_trial, tuning)

    def _information(self, reparameterisation: Reparameterisation, distinct: DistinctRows) -> tuple[Array, Array]:
        """The outer product of the scores of records and levels, and the records' mean log likelihood."""

        def terms(vector: Array) -> Array:
            moved = self._at(reparameterisation, vector)
            return jnp.concatenate([moved.records, *moved.levels])

        size, rows = len(self.tuning.axes), len(distinct.counts)
        values = jax.lax.map(terms, _NUDGE * jnp.eye(size + 1, size, dtype=distinct.counts.dtype))
        counts = jnp.pad(distinct.counts, (0, values.shape[1] - rows), constant_values=1)
        scores = (values[:-1] - values[-1]) / _NUDGE
        return blocks.inner(scores * counts, scores), jnp.average(values[-1, :rows], weights=distinct.counts)
