"""Hamiltonian Monte Carlo on a trait's few parameters, and its tuning."""

from __future__ import annotations

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int

from jaxgen.distributions.noise import Noise
from jaxgen.linalg import blocks
from jaxgen.linalg.arrays import Data
from jaxgen.model.covariances.forms import transformed_covariance
from jaxgen.model.joint import Design
from jaxgen.model.location_priors import Widening
from jaxgen.model.position import Position
from jaxgen.moves.hamiltonian import Decision, hamiltonian_step
from jaxgen.moves.traits.directions import EffectDirections
from jaxgen.moves.traits.reparameterisation import EvaluatedPoint, Point, Reparameterisation
from jaxgen.moves.traits.steps import DistinctRows, TraitStep
from jaxgen.runtime.control_flow import only_if

TUNING_TRIALS = 48
"""The number of trial transitions from which a step size is tuned."""

_LOG_STEP_SIZE_SD = 0.2
_LARGEST_STEP_SIZE = 1.2  # in radians: two such steps end nearly opposite their start
_LONGEST_PATH = 4.0  # in radians: under a normal density, a path of 2π would end where it began
_REJECTIONS = 0.5  # over the number of leapfrog steps, this is the rate aimed at: a longer path can afford to be finer
_GAIN_HALVES_AFTER = 3  # trials, in the Robbins-Monro updates of the step size
_DIFFERENCE = 0.01  # the step of the finite differences that stand in for derivatives


class Tuning(NamedTuple):
    """What warm-up fits. `axes` turns standard normal coordinates into a point.

    `typical` is a record's mean log likelihood. Sums of log likelihoods are taken about it, to keep their digits.
    """

    axes: Float[Data, "point free"]
    step_size: Float[Data, ""]
    typical: Float[Data, ""]


class Trials(NamedTuple):
    """A range of a tuning's trial transitions. On a large model, all at once would keep a stop signal waiting."""

    first: Int[Data, ""] = 0
    end: Int[Data, ""] = TUNING_TRIALS


class HamiltonianStep(TraitStep):
    """Hamiltonian Monte Carlo (Neal 2011) on a family's parameters, its small fixed terms and each term's scale.

    A `Point` x displaces the unknowns from θ to θ(x), and the step leaves unchanged

        p(x) ∝ p(y | θ(x)) p(θ(x)) |∂θ(x)/∂θ|

    as a generalised Gibbs step does (Liu and Sabatti 2000). The latent values are integrated out of the likelihood, so
    they cannot hold the thresholds back (Cowles 1996).

    `origin` is the point 0, and `free` spans the directions that known parameters leave. `stiffness` is roughly what
    the priors add to the precision.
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
        end, decision = self._transition(noise, reparameterisation, distinct, self.tuning)

        def decided(proposed: Array, current: Array) -> Array:
            return current if proposed is current else jnp.where(decision.is_accepted, proposed, current)

        return jax.tree.map(decided, self._evaluate(reparameterisation, end).position, position)

    def _evaluate(self, reparameterisation: Reparameterisation, vector: Float[Array, " point"]) -> EvaluatedPoint:
        _, as_point = ravel_pytree(self.origin)
        return reparameterisation.at(as_point(vector))

    def _transition(
        self, noise: Noise, reparameterisation: Reparameterisation, distinct: DistinctRows, tuning: Tuning
    ) -> tuple[Float[Array, " point"], Decision]:
        def log_density(vector: Float[Array, " point"]) -> Float[Array, ""]:
            point = self._evaluate(reparameterisation, vector)
            log_likelihood = blocks.inner(distinct.counts[None], point.by_row[None] - tuning.typical)[0, 0]
            return log_likelihood + sum(by_level.sum() for by_level in point.by_level) + point.other_terms

        step_size = tuning.step_size * jnp.exp(_LOG_STEP_SIZE_SD * noise.normal(()))
        return hamiltonian_step(noise, log_density, tuning.axes, step_size, self.leapfrog_steps)

    def tune(self, key: Array, distinct: DistinctRows, positions: Position, design: Design, trials: Trials) -> Tuning:
        """The tuning that suits a stack of positions.

        Before the first trial, the metric is taken from the records' scores. Each trial then adjusts the step size by
        the method of Robbins and Monro (1951).
        """

        def reparameterisation_at(position: Position) -> Reparameterisation:
            as_seen = distinct.design_of_steps(position, design)
            return Reparameterisation(self.directions, self.widening, distinct, position, as_seen)

        def information_at(position: Position) -> tuple[Array, Array]:
            return self._information(reparameterisation_at(position), distinct)

        def with_metric(tuning: Tuning) -> Tuning:
            information, typical = jax.lax.map(information_at, positions)
            root = blocks.cholesky(transformed_covariance(self.free.T, information.mean(axis=0) + self.stiffness))
            axes = jnp.matmul(self.free, blocks.inverse_root(root).T, precision="highest")
            return Tuning(axes, tuning.step_size, typical.mean())

        def after_trial(trial: Array, tuning: Tuning) -> Tuning:
            dtype = tuning.step_size.dtype
            position = jax.tree.map(lambda stacked: stacked[trial % len(stacked)], positions)
            reparameterisation = reparameterisation_at(position)
            _, decision = self._transition(Noise(key, dtype).for_iteration(trial), reparameterisation, distinct, tuning)
            excess_acceptance = decision.acceptance_rate - 1 + _REJECTIONS / self.leapfrog_steps
            log_change = excess_acceptance * _GAIN_HALVES_AFTER / (_GAIN_HALVES_AFTER + trial).astype(dtype)
            largest = min(_LARGEST_STEP_SIZE, _LONGEST_PATH / self.leapfrog_steps)
            return tuning._replace(step_size=jnp.minimum(tuning.step_size * jnp.exp(log_change), largest))

        tuning = only_if(jnp.equal(trials.first, 0), with_metric, self.tuning)
        return jax.lax.fori_loop(trials.first, trials.end, after_trial, tuning)

    def _information(self, reparameterisation: Reparameterisation, distinct: DistinctRows) -> tuple[Array, Array]:
        """The sum of the outer products of the scores of records and levels, and the records' mean log likelihood."""

        def log_density_terms(vector: Array) -> Array:
            point = self._evaluate(reparameterisation, vector)
            return jnp.concatenate([point.by_row, *point.by_level])

        size = len(self.tuning.axes)
        rows = len(distinct.counts)
        vectors = _DIFFERENCE * jnp.eye(size + 1, size, dtype=distinct.counts.dtype)  # the last is the origin
        terms = jax.lax.map(log_density_terms, vectors)
        counts = jnp.pad(distinct.counts, (0, terms.shape[1] - rows), constant_values=1)
        scores = (terms[:-1] - terms[-1]) / _DIFFERENCE
        return blocks.inner(scores * counts, scores), jnp.average(terms[-1, :rows], weights=distinct.counts)
