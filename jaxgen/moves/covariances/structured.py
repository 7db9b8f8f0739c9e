"""The move of covariance matrices that have no conjugate draw, given their effects or residuals."""

from __future__ import annotations

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxgen.distributions.noise import Noise
from jaxgen.linalg import blocks
from jaxgen.linalg.arrays import Data
from jaxgen.model.covariances import forms
from jaxgen.model.covariances.priors import Structured
from jaxgen.model.covariances.residuals import Patterns
from jaxgen.model.joint import Design
from jaxgen.model.position import Position
from jaxgen.model.terms import Effects
from jaxgen.moves.metropolis import hamiltonian_step
from jaxgen.moves.move import Move, State

_LEAPFROG_STEPS = 3
_STEP_SIZE = 0.5  # the median, in posterior standard deviations
_SQUARINGS = 10
_RETREATS = (0, 0.1, 0.5, 1)  # towards a valid point, from a rough one that may not be


class Sample(NamedTuple):
    """All that a matrix's effects or residuals say about it."""

    patterns: Patterns
    scatter: Float[Array, "p p pattern"]

    def rough(self) -> Float[Array, "p p"]:
        """Pairwise covariances, shrunk as far as their rows are few and as far as a proper matrix needs."""
        patterns, eye = self.patterns, blocks.identity(self.scatter[..., 0])
        together = patterns.observed[:, None] & patterns.observed
        squares, rows = ((x * together).sum(axis=-1) for x in (blocks.diagonal(self.scatter)[:, None], patterns.counts))
        deviation = jnp.sqrt(squares + 1e-20)
        pairwise = self.scatter.sum(axis=-1) / (deviation * deviation.T) * rows / (rows + 2 * len(eye))
        correlation = jnp.where(eye, 1, pairwise)
        correlation += eye * jnp.maximum(1e-4 - 2 * _below_least_eigenvalue(correlation), 0)
        deviation = blocks.diagonal(deviation) / jnp.sqrt(blocks.diagonal(rows))
        covariance = correlation * deviation[:, None] * deviation
        if patterns.shrinkage is None:
            return covariance
        typical = (patterns.shrinkage.T**2 * patterns.observed * patterns.counts).sum(axis=1) / blocks.diagonal(rows)
        return forms.shrunk(covariance, patterns.paths, typical**-0.5)

    def information(
        self, covariance: Float[Array, "p p"], slopes: Float[Array, "p p free"]
    ) -> Float[Array, "free free"]:
        """Fisher's ½ Σ n tr(R⁻¹ ∂R R⁻¹ ∂R), with a few complete rows for the prior."""

        def by_pattern(covariance: Array) -> Array:
            return jnp.concatenate([self.patterns.covariances(covariance), covariance[..., None]], axis=-1)

        matrices, linear = jax.linearize(by_pattern, covariance)
        inverse = blocks.inverse_root(blocks.cholesky(matrices))
        turned = jnp.einsum(
            "ijp,jkpa,lkp->ilpa", inverse, jax.vmap(linear, -1, -1)(slopes), inverse, precision="highest"
        )
        counts = jnp.append(self.patterns.counts, len(covariance) + 1)
        return 0.5 * jnp.einsum("ijpa,ijpb,p->ab", turned, turned, counts, precision="highest")


def _below_least_eigenvalue(correlation: Float[Array, "p p"]) -> Float[Array, ""]:
    """Just below it. Each squaring of I − C / p brings its largest eigenvalue further to the fore."""

    def squared(turn: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        power, log_largest = blocks.square(carry[0]), carry[1]
        trace = blocks.diagonal(power).sum()
        return power / trace, log_largest + jnp.log(trace) * 0.5 ** (turn + 1).astype(trace.dtype)

    size = len(correlation)
    if size <= 2:
        return 1 - jnp.abs(correlation[0, 1:]).sum()
    start = blocks.identity(correlation) - correlation / size, jnp.zeros((), correlation.dtype)
    return -size * jnp.expm1(jax.lax.fori_loop(0, _SQUARINGS, squared, start)[1])


class MovedMatrix(eqx.Module):
    """A term's matrix, or without one the residual's. Its free coordinates are `factors` times a point's `places`."""

    term: int | None = eqx.field(static=True)
    places: tuple[int, ...] = eqx.field(static=True)
    prior: Structured
    factors: Float[Data, " free"]

    def coordinates(self, point: Float[Array, " point"]) -> Float[Array, " coordinate"]:
        form = self.prior.form
        return jnp.asarray(form.values).at[np.array(form.free)].set(self.factors * point[np.array(self.places)])

    def entered(
        self, point: Float[Array, " point"], coordinates: Float[Array, " coordinate"]
    ) -> Float[Array, " point"]:
        return point.at[np.array(self.places)].set(coordinates[np.array(self.prior.form.free)] / self.factors)

    def covariance(self, point: Float[Array, " point"]) -> Float[Array, "p p"]:
        return self.prior.form.covariance(self.coordinates(point))

    def root(self, position: Position) -> Float[Array, "p p"]:
        return position.dispersion.roots[-1 if self.term is None else self.term]

    def sample(self, state: State, design: Design) -> Sample:
        if self.term is None:
            residuals = design.scaled(state.errors)
            return Sample(residuals.patterns, residuals.scatter(design.deviations(state.errors)))
        (z, root), structure = state.position.random[self.term], design.precision(self.term, state.position)
        patterns = Patterns(np.ones((len(z), 1), bool), np.full(1, structure.size, z.dtype))
        return Sample(patterns, forms.sandwich(root, structure.quadratic_form(z))[..., None])

    def moved(self, position: Position, root: Float[Array, "p p"]) -> Position:
        """With the effects as they were."""
        if self.term is None:
            return position._replace(residual_root=root)
        z, before = position.random[self.term]
        return position.with_effects(self.term, Effects(blocks.times(blocks.solve_lower(root, before), z), root))


class HamiltonianCovariances(Move):
    """Hamiltonian Monte Carlo on one matrix, or on several that share λs. Missing records are never filled in.

    The metric is Fisher's information at rough estimates from the effects. They stay, so the move needs no tuning.
    """

    members: tuple[MovedMatrix, ...]

    def apply(self, noise: Noise, state: State, design: Design) -> State:
        position, samples = state.position, [member.sample(state, design) for member in self.members]
        start = self._point([blocks.square(member.root(position)) for member in self.members])

        def log_density(step: Float[Array, " point"]) -> Float[Array, ""]:
            total = jnp.zeros_like(step[0])
            moved = position
            for member, sample in zip(self.members, samples, strict=True):
                root, log_prior = member.prior.at(member.coordinates(start + step))
                total += log_prior + sample.patterns.log_likelihood(root, sample.scatter)
                if member.term is not None:
                    moved = moved.with_effects(member.term, moved.random[member.term]._replace(root=root))
            return total if moved is position else total + design.log_location_prior(moved)

        axes = blocks.inverse_root(blocks.cholesky(self._metric(samples))).T
        step_size = _STEP_SIZE * jnp.exp(0.4 * noise.normal(()))
        step, info = hamiltonian_step(noise, log_density, axes, step_size, _LEAPFROG_STEPS)
        for member in self.members:
            root = member.prior.at(member.coordinates(start + step))[0]
            position = member.moved(position, jnp.where(info.is_accepted, root, member.root(position)))
        return State(position, state.residual)

    def _joined(self, coordinates: list[Array]) -> Float[Array, " point"]:
        point = jnp.zeros(1 + max(max(member.places) for member in self.members), coordinates[0].dtype)
        for member, own in zip(self.members, coordinates, strict=True):
            point = member.entered(point, own)
        return point

    def _point(self, covariances: list[Array]) -> Float[Array, " point"]:
        return self._joined([m.prior.form.coordinates(own) for m, own in zip(self.members, covariances, strict=True)])

    def _metric(self, samples: list[Sample]) -> Float[Array, "point point"]:
        point = rough = self._point([sample.rough() for sample in samples])
        if any(len(member.prior.form.pairs) > 1 or member.prior.form.paths for member in self.members):
            valid = self._joined([member.prior.form.values for member in self.members])
            points = rough + np.array(_RETREATS, rough.dtype)[:, None] * (valid - rough)
            densities = jax.vmap(lambda own: sum(m.prior.at(m.coordinates(own))[1] for m in self.members))(points)
            point = points[jnp.isfinite(densities).argmax()]
        total = jnp.zeros((len(point), len(point)), point.dtype)
        for member, sample in zip(self.members, samples, strict=True):
            places, stiffness = np.array(member.places), member.prior.stiffness[np.array(member.prior.form.free)]
            total += sample.information(member.covariance(point), jax.jacfwd(member.covariance)(point))
            total = total.at[places, places].add((stiffness - 1) * member.factors**2)
        return total
