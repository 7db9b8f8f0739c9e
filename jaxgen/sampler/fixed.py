"""Moves of the fixed effects, under their flat prior."""

from __future__ import annotations

from typing import Self

import equinox as eqx
import numpy as np
from jaxtyping import Float

from jaxgen.model.arrays import Data, LinearMap
from jaxgen.model.evidence import Evidence
from jaxgen.model.joint import Design
from jaxgen.model.residuals import Residuals
from jaxgen.model.terms import Columns
from jaxgen.sampler.move import Move, State, gaussian_step, restricted_step
from jaxgen.sampler.noise import Noise


class DrawColumns(Move):
    """Draw along several directions of the fixed vector as one block. `columns` are the fitted values they change."""

    columns: Columns
    directions: LinearMap
    products: Float[Data, "column column pattern"]
    traits: tuple[int, ...] = eqx.field(static=True)

    @classmethod
    def plan(cls, columns: Columns, directions: LinearMap, residuals: Residuals) -> Self:
        """The block's precision is R⁻¹ times these weighted products, summed over the patterns of missing traits."""
        traits = np.repeat(np.arange(len(columns.by_trait)), [len(block) for block in columns.by_trait])
        scaled = np.concatenate(columns.by_trait) * residuals.scale[traits]
        order = np.argsort(residuals.pattern, kind="stable")
        by_pattern = np.split(scaled[:, order], np.cumsum(residuals.counts[:-1]).astype(int), axis=1)
        return cls(columns, directions, np.stack([x @ x.T for x in by_pattern], axis=-1), tuple(traits.tolist()))

    def apply(self, noise: Noise, state: State, design: Design) -> State:
        position, traits = state.position, np.array(self.traits)
        weights = design.residuals.precisions(position.residual_root)
        precision = (self.products * (weights if len(weights) == 1 else weights[traits][:, traits])).sum(axis=-1)
        gradient = self.columns.collect(state.evidence(design).gradient)
        step = gaussian_step(noise.normal(gradient.shape), Evidence(precision, gradient))
        fixed = position.fixed + self.directions @ step
        return State(position._replace(fixed=fixed), state.residual - self.columns.fitted(step))


class DrawFactor(Move):
    """Draw all levels of a large factor at once, each jointly over its traits and slopes."""

    factor: int = eqx.field(static=True)

    def apply(self, noise: Noise, state: State, design: Design) -> State:
        factor = design.factors[self.factor]
        evidence = factor.grouping.collect(state.evidence(design))
        step = restricted_step(noise.normal(factor.free.shape), evidence, factor.free)
        position = state.position._replace(fixed=state.position.fixed.at[factor.place].add(step.ravel()))
        return State(position, state.residual - factor.grouping.spread(step, len(state.residual)))
