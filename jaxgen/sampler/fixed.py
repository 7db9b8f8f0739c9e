"""Moves of the fixed effects."""

from __future__ import annotations

from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import sparse

from jaxgen.model import blocks
from jaxgen.model.arrays import Data, LinearMap, linear_map, take
from jaxgen.model.evidence import Evidence
from jaxgen.model.joint import Design
from jaxgen.model.terms import Columns, Factor
from jaxgen.sampler.move import Move, State, gaussian_step, restricted_step
from jaxgen.sampler.noise import Noise


class Directions(eqx.Module):
    """Some directions of the fixed vector, and what its prior, if it has one, says about a step along them."""

    forward: LinearMap
    backward: LinearMap | None
    stiffness: Float[Data, "direction direction"] | None

    @classmethod
    def plan(cls, directions: np.ndarray | sparse.sparray, design: Design) -> Self:
        matrix = sparse.csr_array(directions)
        if design.fixed_prior is None:
            return cls(linear_map(matrix), None, None)
        stiffness = matrix.T @ sparse.diags_array(design.fixed_prior.precision) @ matrix
        return cls(linear_map(matrix), linear_map(matrix.T), stiffness.toarray())

    def step(self, noise: Noise, evidence: Evidence, fixed: Array, design: Design) -> tuple[Array, Array]:
        """The step, and the fixed vector after it."""
        if design.fixed_prior is not None and self.backward is not None and self.stiffness is not None:
            pull = self.backward @ design.fixed_prior.gradient(fixed)
            evidence = Evidence(evidence.precision + self.stiffness, evidence.gradient + pull)
        step = gaussian_step(noise.normal(evidence.gradient.shape), evidence)
        return step, fixed + self.forward @ step


def step_factor(
    noise: Noise, factor: Factor, evidence: Evidence, free: Array, fixed: Array, design: Design
) -> tuple[Array, Array]:
    """A step of a large factor's `free` effects under their prior, and the fixed vector after it."""
    if (prior := design.fixed_prior) is not None:
        precision = evidence.precision + blocks.identity(evidence.precision) * factor.effects(prior.precision)
        evidence = Evidence(precision, evidence.gradient + factor.effects(prior.gradient(fixed)))
    step = restricted_step(noise.normal(free.shape), evidence, free)
    return step, fixed.at[factor.place].add(step.ravel())


class DrawColumns(Move):
    """Draw along several directions of the fixed vector as one block. `columns` are the fitted values they change."""

    columns: Columns
    directions: Directions
    products: Float[Data, "column column pattern"] | None

    @classmethod
    def plan(cls, columns: Columns, directions: np.ndarray | sparse.sparray, design: Design) -> Self:
        """Where weights never change, the precision is R⁻¹ times products that are summed once for each pattern."""
        residuals, products = design.residuals, None
        if all(design.families[trait].has_fixed_scale for trait in columns.traits):
            scaled = (
                np.concatenate([own.values[:, own.cell] for own in columns.by_trait]) * residuals.scale[columns.traits]
            )
            order = np.argsort(residuals.pattern, kind="stable")
            by_pattern = np.split(scaled[:, order], np.cumsum(residuals.counts[:-1]).astype(int), axis=1)
            products = np.stack([x @ x.T for x in by_pattern], axis=-1)
        return cls(columns, Directions.plan(directions, design), products)

    def apply(self, noise: Noise, state: State, design: Design) -> State:
        position, traits, rows = state.position, self.columns.traits, state.evidence(design)
        if self.products is None:
            columns = jnp.concatenate([take(own.values, own.cell) for own in self.columns.by_trait])
            precision = jnp.stack(
                [self.columns.collect(x * rows.precision[t]) for x, t in zip(columns, traits, strict=True)]
            )
        else:
            weights = design.residuals.precisions(position.residual_root)
            precision = (self.products * (weights if len(weights) == 1 else weights[traits][:, traits])).sum(axis=-1)
        evidence = Evidence(precision, self.columns.collect(rows.gradient))
        step, fixed = self.directions.step(noise, evidence, position.fixed, design)
        return State(position._replace(fixed=fixed), state.residual - self.columns.fitted(step))


class DrawFactor(Move):
    """Draw all levels of a large factor at once, each jointly over its traits and slopes."""

    factor: int = eqx.field(static=True)

    def apply(self, noise: Noise, state: State, design: Design) -> State:
        factor = design.factors[self.factor]
        evidence = factor.grouping.collect(state.evidence(design))
        step, fixed = step_factor(noise, factor, evidence, factor.free, state.position.fixed, design)
        return State(
            state.position._replace(fixed=fixed), state.residual - factor.grouping.spread(step, len(state.residual))
        )
