"""Moves of the fixed effects."""

from __future__ import annotations

from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import sparse

from jaxgen.distributions.noise import Noise
from jaxgen.linalg import blocks
from jaxgen.linalg.arrays import Data, LinearMap, linear_map, take
from jaxgen.model.joint import Design
from jaxgen.model.location_priors import EffectsPrior
from jaxgen.model.position import Position
from jaxgen.model.terms import Columns, Factor
from jaxgen.model.working_likelihood import WorkingLikelihood
from jaxgen.moves.collecting import Collector
from jaxgen.moves.move import Move, State, gaussian_step, restricted_step


class FixedDirections(eqx.Module):
    """Some directions of the fixed vector. `under_priors` holds their entries that each of the priors covers."""

    forward: LinearMap
    under_priors: dict[int, Float[Data, "column direction"]]

    @classmethod
    def plan(cls, directions: np.ndarray | sparse.sparray, design: Design) -> Self:
        matrix = sparse.csr_array(directions)
        under_priors = {
            at: matrix[prior.columns.start : prior.columns.stop].toarray()
            for at, prior in enumerate(design.location_priors)
            if isinstance(prior, EffectsPrior) and prior.columns
        }
        return cls(linear_map(matrix), under_priors)

    def step(
        self, noise: Noise, working_likelihood: WorkingLikelihood, position: Position, design: Design
    ) -> tuple[Array, Array]:
        """The step, and the fixed vector after it."""
        for at, directions in self.under_priors.items():
            prior = design.location_priors[at]
            assert isinstance(prior, EffectsPrior)
            working_likelihood += prior.working_likelihood(position, directions)
        step = gaussian_step(noise.normal(working_likelihood.score.shape), working_likelihood)
        return step, position.fixed + self.forward @ step


def step_factor(
    noise: Noise, factor: Factor, working_likelihood: WorkingLikelihood, free: Array, fixed: Array
) -> tuple[Array, Array]:
    """A step of a large factor's `free` effects, and the fixed vector after it. Any prior is in the rows' evidence."""
    step = restricted_step(noise.normal(free.shape), working_likelihood, free)
    return step, fixed.at[factor.place].add(step.ravel())


class Regressors(eqx.Module):
    """Columns of fitted values, and what the records say about a step along each."""

    columns: Columns
    products: Float[Data, "column column pattern"] | None

    @classmethod
    def plan(cls, columns: Columns, design: Design) -> Self:
        """Where weights never change, the precision is R⁻¹ times products that are summed once for each pattern."""
        residuals, traits = design.residuals, columns.traits
        if not all(design.families[trait].has_fixed_weights for trait in traits):
            return cls(columns, None)
        scaled = np.concatenate([own.values[:, own.cell] for own in columns.by_trait]) * residuals.scale[traits]
        order = np.argsort(residuals.pattern, kind="stable")
        ends = np.cumsum(residuals.patterns.counts[:-1]).astype(int)
        return cls(columns, np.stack([x @ x.T for x in np.split(scaled[:, order], ends, axis=1)], axis=-1))

    def working_likelihood(self, state: State, design: Design) -> WorkingLikelihood:
        traits, rows = self.columns.traits, state.working_likelihood(design)
        if self.products is None:
            each = [(t, take(own.values, own.cell)) for t, own in enumerate(self.columns.by_trait) if len(own)]
            precision = jnp.block([[blocks.inner(x * rows.weights[a, b], y) for b, y in each] for a, x in each])
        else:
            weights = design.residuals.patterns.precisions(state.position.residual_root)
            precision = (self.products * (weights if len(weights) == 1 else weights[traits][:, traits])).sum(axis=-1)
        return WorkingLikelihood(precision, self.columns.collect(rows.score[: len(design.families)]))

    def residual(self, step: Float[Array, " column"], state: State, design: Design) -> Float[Array, "predictor row"]:
        return state.residual - design.widened(self.columns.fitted(step))


class DrawColumns(Move):
    """Draw along several directions of the fixed vector as one block."""

    regressors: Regressors
    directions: FixedDirections

    @classmethod
    def plan(cls, columns: Columns, directions: np.ndarray | sparse.sparray, design: Design) -> Self:
        return cls(Regressors.plan(columns, design), FixedDirections.plan(directions, design))

    def apply(self, noise: Noise, state: State, design: Design) -> State:
        step, fixed = self.directions.step(
            noise, self.regressors.working_likelihood(state, design), state.position, design
        )
        return State(state.position._replace(fixed=fixed), self.regressors.residual(step, state, design))


class DrawFactor(Move):
    """Draw all levels of a large factor at once, each jointly over its traits and slopes."""

    factor: int = eqx.field(static=True)
    collect: Collector

    def apply(self, noise: Noise, state: State, design: Design) -> State:
        factor = design.factors[self.factor]
        working_likelihood = self.collect(factor.grouping, state, design)
        step, fixed = step_factor(noise, factor, working_likelihood, factor.free, state.position.fixed)
        return State(
            state.position._replace(fixed=fixed), state.residual - factor.grouping.to_rows(step, len(state.residual))
        )
