"""The mixed-model equations as an operator on the device: a Newton step's right side, its product and its solution."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float

from jaxgen.linalg import blocks
from jaxgen.linalg.arrays import Data, sum_by
from jaxgen.model.joint import Design
from jaxgen.model.position import Errors, Position
from jaxgen.model.terms import Effects
from jaxgen.model.working_likelihood import WorkingLikelihood
from jaxgen.parameters.values import ParameterValues
from jaxgen.runtime.hardware import unfused
from jaxgen.runtime.lanes import side_by_side

MOST_ITERATIONS = 20_000

_vjp: Any = jax.vjp  # whose annotations allow for one argument only


class Vector(NamedTuple):
    """A change in what the mode is taken over: the fixed vector, each term's z, and some directions of the shapes."""

    fixed: Float[Data, " fixed"]
    random: tuple[Float[Data, "component level"], ...]
    shape: Float[Data, " direction"]


class Expansion(NamedTuple):
    """The records' log likelihood to the second order, in each row's predictors and in those directions."""

    value: Float[Data, ""]
    rows: WorkingLikelihood
    shape: WorkingLikelihood
    cross: Float[Data, "direction trait row"]


class Solved(NamedTuple):
    """`size` is the right side's squared length under the preconditioner, and `left` that of what is left of it."""

    vector: Vector
    iterations: Data
    size: Data
    left: Data


class MixedModelEquations(eqx.Module):
    """`directions` span the shapes' entries that belong to the mode. `diagonals` are those of each A⁻¹.

    The fixed effects have normal priors about `centre`, whose `precision` is 0 or nearly so.
    """

    design: Design
    directions: Float[Data, "entry direction"]
    free: Bool[Data, " fixed"]
    centre: Float[Data, " fixed"]
    precision: Float[Data, " fixed"]
    diagonals: tuple[Float[Data, " level"], ...]

    def _shapes(self, position: Position, step: Float[Array, " direction"]) -> list[ParameterValues]:
        flat, unravel = ravel_pytree(position.dispersion.family_parameters)
        return unravel(flat + (self.directions * step).sum(axis=1))

    def moved(self, position: Position, step: Vector, length: Float[Array, ""]) -> Position:
        random = (Effects(z + length * own, root) for (z, root), own in zip(position.random, step.random, strict=True))
        shapes = zip(position.traits, self._shapes(position, length * step.shape), strict=True)
        traits = tuple(own._replace(parameters=shape) for own, shape in shapes)
        return Position(position.fixed + length * step.fixed, tuple(random), position.residual_root, traits)

    def linear_predictors(self, position: Position) -> Float[Array, "trait row"]:
        return self.design.linear_predictors(position)

    def _spread(self, position: Position, vector: Vector) -> Float[Array, "trait row"]:
        random = tuple(Effects(z, own.root) for z, own in zip(vector.random, position.random, strict=True))
        return self.design.linear_predictors(position._replace(fixed=vector.fixed, random=random))

    def _collected(self, position: Position, by_row: Float[Array, "trait row"], shape: Array) -> Vector:
        """The transpose of `_spread`."""
        blank = Vector(position.fixed, tuple(own.standardised for own in position.random), shape)
        (vector,) = jax.vjp(lambda vector: self._spread(position, vector), blank)[1](by_row)
        return Vector(vector.fixed * self.free, vector.random, shape)

    def _prior_times(self, vector: Vector) -> Vector:
        pairs = zip(self.design.random, vector.random, strict=True)
        fixed = vector.fixed * self.precision * self.free
        return Vector(fixed, tuple(term.precision.times(z) for term, z in pairs), 0 * vector.shape)

    def expand(self, position: Position, offset: Float[Array, "trait row"]) -> Expansion:
        """With `offset` added to the predictors."""
        design, no_step = self.design, jnp.zeros(self.directions.shape[1], offset.dtype)

        def log_likelihood(linear_predictors: Array, step: Array) -> Array:
            shapes = zip(position.traits, self._shapes(position, step), strict=True)
            traits = tuple(own._replace(parameters=shape) for own, shape in shapes)
            return -0.5 * design.deviance(
                Errors(design.latent(traits) - linear_predictors, position.residual_root, traits)
            )

        def slopes(linear_predictors: Array, step: Array) -> tuple[tuple[Array, Array], Array]:
            value, gradients = jax.value_and_grad(log_likelihood, (0, 1))(linear_predictors, step)
            return gradients, value

        linear_predictors, traits = unfused(design.linear_predictors(position) + offset), len(offset)
        (by_row, by_shape), pull_back, value = _vjp(slopes, linear_predictors, no_step, has_aux=True)
        # Rows do not meet, so one pass finds a column of every row's block.
        units = -jnp.eye(traits + len(no_step), dtype=offset.dtype)
        rows, shape = jax.lax.map(lambda unit: pull_back((unit[:traits, None] + 0 * offset, unit[traits:])), units)
        return Expansion(
            value, WorkingLikelihood(rows[:traits], by_row), WorkingLikelihood(shape[traits:], by_shape), rows[traits:]
        )

    def survey(self, position: Position, offset: Float[Array, "trait row"]) -> tuple[Expansion, Array, Vector]:
        """The expansion, and the log density of the records and effects with its gradient."""
        expansion = self.expand(position, offset)
        own = tuple(effects.standardised for effects in position.random)
        here = Vector(position.fixed - self.centre, own, expansion.shape.score)
        pull = self._prior_times(here)
        gradient = self._collected(position, expansion.rows.score, expansion.shape.score)
        return expansion, expansion.value - 0.5 * dot(here, pull), jax.tree.map(jnp.subtract, gradient, pull)

    def _times(self, position: Position, expansion: Expansion, vector: Vector) -> Vector:
        change = unfused(self._spread(position, vector))
        by_row = blocks.times(expansion.rows.weights, change) + (expansion.cross * vector.shape[:, None, None]).sum(
            axis=0
        )
        shape = (expansion.cross * change).sum(axis=(1, 2)) + (expansion.shape.weights * vector.shape).sum(axis=1)
        return jax.tree.map(jnp.add, self._collected(position, by_row, shape), self._prior_times(vector))

    def blocks(self, position: Position, expansion: Expansion) -> Vector:
        """The inverses of the equations' diagonal blocks, one for each level. Fixed effects and shapes stand alone."""
        design, rows = self.design, expansion.rows
        each = enumerate(design.columns.by_trait)
        fixed = [replace(own, values=own.values**2).collect(rows.weights[t, t]) for t, own in each]
        fixed += [blocks.diagonal(factor.grouping.to_cells(rows).weights).ravel() for factor in design.factors]
        random = []
        for term, effects, diagonal in zip(design.random, position.random, self.diagonals, strict=True):
            cells, links = term.grouping.to_cells(rows), zip(term.levels, term.loadings(effects.root), strict=True)
            total = sum(sum_by(level, cells.about(loading).weights, len(diagonal)) for level, loading in links)
            inverse = blocks.inverse_root(blocks.cholesky(total + blocks.identity(total) * diagonal))
            random.append(blocks.square(blocks.transposed(inverse)))
        fixed_inverse = jnp.where(self.free, 1 / (jnp.concatenate(fixed) + self.precision), 0)
        return Vector(fixed_inverse, tuple(random), 1 / jnp.abs(jnp.diag(expansion.shape.weights)))

    def solve(
        self, position: Position, expansion: Expansion, right: Vector, relative: Array, absolute: Array
    ) -> Solved:
        """By preconditioned conjugate gradients, until little is left to solve or the curvature is negative."""
        # An outlier under heavy tails has a negative weight, and a preconditioner must be positive.
        weights = expansion.rows.weights
        weights -= 2 * blocks.identity(weights) * jnp.minimum(weights, 0)
        inverses = unfused(self.blocks(position, expansion._replace(rows=expansion.rows._replace(weights=weights))))
        size = dot(right, first := preconditioned(inverses, right))

        def is_unfinished(carry: tuple[Solved, Vector, Vector, Array]) -> Array:
            solved, *_, is_convex = carry
            return (
                (solved.left > jnp.maximum(relative**2 * size, absolute))
                & is_convex
                & (solved.iterations < MOST_ITERATIONS)
            )

        def iterate(carry: tuple[Solved, Vector, Vector, Array]) -> tuple[Solved, Vector, Vector, Array]:
            (vector, iterations, _, left), remainder, direction, _ = carry
            product = self._times(position, expansion, direction)
            curvature = dot(direction, product)
            length = jnp.where(curvature > 0, left / curvature, iterations == 0)
            remainder = _added(remainder, -length, product)
            new_left = dot(remainder, turned := preconditioned(inverses, remainder))
            solved = Solved(_added(vector, length, direction), iterations + 1, size, new_left)
            return solved, remainder, _added(turned, new_left / left, direction), curvature > 0

        start = Solved(jax.tree.map(jnp.zeros_like, right), jnp.int32(0), size, size), right, first, jnp.array(True)
        return jax.lax.while_loop(is_unfinished, iterate, start)[0]

    def solve_side_by_side(self, position: Position, expansion: Expansion, rights: Vector, relative: Array) -> Vector:
        """For several right sides, which lie along the last axis and share each pass over the equations."""
        return side_by_side(lambda right: self.solve(position, expansion, right, relative, 0 * relative).vector)(rights)

    def solve_roughly(self, *arguments: Any) -> Solved:
        """In float32, which halves the bytes that each iteration moves."""
        narrow = jax.tree.map(lambda x: x.astype(jnp.float32) if x.dtype.kind == "f" else x, (self, *arguments))
        return MixedModelEquations.solve(*narrow)

    def perturbation(self, position: Position, expansion: Expansion, normal: Array, of_priors: Vector) -> Vector:
        """A right side from N(0, C), given one from the priors and `normal` by trait and direction, and row."""
        traits, rows = expansion.rows.score.shape
        root, count = blocks.cholesky(expansion.rows.weights), len(expansion.cross)
        loads = (
            blocks.solve_lower(root, blocks.transposed(expansion.cross)) if count else expansion.cross.swapaxes(0, 1)
        )
        by_row, shape = normal[: traits * rows].reshape(traits, rows), normal[traits * rows :]
        if count:
            rest = expansion.shape.weights - jnp.einsum("tar,tbr->ab", loads, loads, precision="highest")
            shape = (loads * by_row[:, None]).sum(axis=(0, 2)) + blocks.times(blocks.cholesky(rest), shape)
        return jax.tree.map(jnp.add, self._collected(position, blocks.times(root, by_row), shape), of_priors)


def preconditioned(inverses: Vector, vector: Vector) -> Vector:
    random = tuple(map(blocks.times, inverses.random, vector.random))
    return Vector(inverses.fixed * vector.fixed, random, inverses.shape * vector.shape)


def dot(first: Vector, second: Vector) -> Float[Array, ""]:
    pairs = zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True)
    return jnp.stack([blocks.inner(a.reshape(1, -1), b.reshape(1, -1))[0, 0] for a, b in pairs]).sum()


def _added(vector: Vector, length: Array, direction: Vector) -> Vector:
    return jax.tree.map(lambda x, y: x + length * y, vector, direction)
