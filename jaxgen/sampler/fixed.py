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
from jaxgen.sampler.collecting import Collector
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
            evidence += Evidence(self.stiffness, pull)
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


class Regressors(eqx.Module):
    """Columns of fitted values, and what the records say about a step along each."""

    columns: Columns
    products: Float[Data, "column column pattern"] | None

    @classmethod
    def plan(cls, columns: Columns, design: Design) -> Self:
        """Where weights never change, the precision is R⁻¹ times products that are summed once for each pattern."""
        residuals, traits = design.residuals, columns.traits
        if not all(design.families[trait].has_fixed_scale for trait in traits):
            return cls(columns, None)
        scaled = np.concatenate([own.values[:, own.cell] for own in columns.by_trait]) * residuals.scale[traits]
        order = np.argsort(residuals.pattern, kind="stable")
        ends = np.cumsum(residuals.patterns.counts[:-1]).astype(int)
        return cls(columns, np.stack([x @ x.T for x in np.split(scaled[:, order], ends, axis=1)], axis=-1))

    def evidence(self, state: State, design: Design) -> Evidence:
        traits, rows = self.columns.traits, state.evidence(design)
        if self.products is None:
            each = [(t, take(own.values, own.cell)) for t, own in enumerate(self.columns.by_trait) if len(own)]
            precision = jnp.block([[blocks.inner(x * rows.precision[a, b], y) for b, y in each] for a, x in each])
        else:
            weights = design.residuals.patterns.precisions(state.position.residual_root)
            precision = (self.products * (weights if len(weights) == 1 else weights[traits][:, traits])).sum(axis=-1)
        return Evidence(precision, self.columns.collect(rows.gradient[: len(design.families)]))

    def residual(self, step: Float[Array, " column"], state: State, design: Design) -> Float[Array, "channel row"]:
        return state.residual - design.widened(self.columns.fitted(step))


class DrawColumns(Move):
    """Draw along several directions of the fixed vector as one block."""

    regressors: Regressors
    directions: Directions

    @classmethod
    def plan(cls, columns: Columns, directions: np.ndarray | sparse.sparray, design: Design) -> Self:
        return cls(Regressors.plan(columns, design), Directions.plan(directions, design))

    def apply(self, noise: Noise, state: State, design: Design) -> State:
        step, fixed = self.directions.step(noise, self.regressors.evidence(state, design), state.position.fixed, design)
        return State(state.position._replace(fixed=fixed), self.regressors.residual(step, state, design))


class DrawFactor(Move):
    """Draw all levels of a large factor at once, each jointly over its traits and slopes."""

    factor: int = eqx.field(static=True)
    collect: Collector

    def apply(self, noise: Noise, state: State, design: Design) -> State:
        factor = design.factors[self.factor]
        evidence = self.collect(factor.grouping, state, design)
        step, fixed = step_factor(noise, factor, evidence, factor.free, state.position.fixed, design)
        return State(
            state.position._replace(fixed=fixed), state.residual - factor.grouping.spread(step, len(state.residual))
        )
