"""The move that trades a mixture component's residual variance against the variance of its own independent effects."""

from __future__ import annotations

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxgen.distributions.noise import Noise
from jaxgen.linalg import blocks
from jaxgen.model.joint import Design
from jaxgen.model.position import Position
from jaxgen.model.terms import Effects
from jaxgen.moves.move import Move, State

_STEPS = 4
_STEP_SDS = 2.4  # the SD of a step, in approximate posterior SDs
_PRIOR_DEGREES_OF_FREEDOM = 8  # roughly what the priors are worth, where no level has two records


class TradeComponentVariances(Move):
    """Splits a component's variance anew between an independent term and the residual, with the term integrated out.

    Few cows have two records in a rare component, so the records tell the sum of these variances and little else. Given
    the cows' effects, however, both variances would be all but fixed.

    Given a cow's other effects, that in the component has variance τ. With v for the component's residual variance,
    random-walk steps (Metropolis et al. 1953) move log(v/τ) and keep v + τ, under the likelihood of a one-way layout:

        p(v, τ | y) ∝ p(v, τ) × v^(−df/2) exp(−SS/2v) × ∏ N(ȳᵢ; 0, τ + v/nᵢ)

    SS is the sum of squares within cows, with df degrees of freedom. Each effect then keeps its distance from its
    conditional mean, in conditional SDs, which makes the move a block update of the variances and the effects.

    `rows_of_matrix` gives the row of the term's G for each of the `components` that move. Those count from 0.
    """

    term: int = eqx.field(static=True)
    trait: int = eqx.field(static=True)
    components: tuple[int, ...] = eqx.field(static=True)
    rows_of_matrix: tuple[int, ...] = eqx.field(static=True)

    def apply(self, noise: Noise, state: State, design: Design) -> State:
        term = design.random[self.term]
        by_row = state.working_likelihood(design)
        deviations = design.deviations(state.errors)[self.trait]
        position = state.position
        for component, row in zip(self.components, self.rows_of_matrix, strict=True):
            predictor = term.predictors[row]
            weights = by_row.weights[predictor, predictor]
            score = by_row.score[predictor]
            records = _ComponentRecords(
                weights=term.grouping.total(weights),
                score=term.grouping.total(score),
                number=(weights > 0).sum(),
                sum_of_squares=blocks.inner(score[None], deviations[None])[0, 0],
            )
            position = self._traded(noise, component, row, records, position, design)

        change = term.cell_values(position.random[self.term]) - term.cell_values(state.position.random[self.term])
        return State(position, state.residual - term.grouping.to_rows(change, len(state.residual)))

    def _traded(
        self, noise: Noise, component: int, row: int, records: _ComponentRecords, position: Position, design: Design
    ) -> Position:
        """The position after one component's steps."""
        z, root = position.random[self.term]
        direction = blocks.inverse_root(root)[:, row]  # in which z moves when only this effect does
        effect_variance = 1 / (direction**2).sum()
        effects = effect_variance * blocks.times(direction[None], z)[0]  # less their means given the other effects
        layout = _OneWayLayout.of(records, effects, effect_variance)
        odds = self._residual_variance(component, position) / effect_variance

        def growths(step: Array) -> _Growths:
            of_effects = (1 + odds) / (1 + odds * jnp.exp(step))
            return _Growths(residual=of_effects * jnp.exp(step), effects=of_effects)

        def root_factor(growth: _Growths) -> Array:
            added_variance = (growth.effects - 1) * effect_variance
            return blocks.cholesky(blocks.identity(root) + added_variance * direction[:, None] * direction)

        def with_variances(growth: _Growths) -> tuple[Position, Array]:
            """The position with the new variances but the old z, and their log prior as a density on log(v/τ)."""
            new_root = blocks.product(root, root_factor(growth))
            moved = position.with_effects(self.term, Effects(z, new_root))
            moved, log_prior = self._with_residual_variance(component, jnp.log(growth.residual), moved, design)
            prior = design.random[self.term].prior
            assert prior is not None
            log_prior += prior.log_density(new_root) + design.log_location_prior(moved)
            return moved, log_prior + jnp.log(growth.effects)

        sd_of_log_residual = jnp.sqrt(2 / (layout.degrees_of_freedom + _PRIOR_DEGREES_OF_FREEDOM))
        step_sd = _STEP_SDS * 2 * sd_of_log_residual  # log τ falls about as much as log v rises

        def walk(carry: tuple[Array, Array], turn: tuple[Array, Array]) -> tuple[tuple[Array, Array], None]:
            step, log_density = carry
            stride, log_uniform = turn
            growth = growths(step + stride)
            _, log_prior = with_variances(growth)
            new_log_density = layout.log_likelihood_gain(growth) + log_prior
            is_accepted = log_uniform < new_log_density - log_density
            return (step + is_accepted * stride, jnp.where(is_accepted, new_log_density, log_density)), None

        # The first turn goes nowhere. It finds the density at the start, without a second copy of the code.
        strides = step_sd * noise.normal((_STEPS + 1,)) * (np.arange(_STEPS + 1) > 0)
        start = jnp.zeros_like(odds), jnp.full_like(odds, -jnp.inf)
        (step, _), _ = jax.lax.scan(walk, start, (strides, noise.log_uniform(strides.shape)))

        growth = growths(step)
        moved, _ = with_variances(growth)
        z += direction[:, None] * (layout.carried(effects, growth) - effects)
        z = blocks.times(blocks.inverse_root(root_factor(growth)), z)
        return moved.with_effects(self.term, Effects(z, moved.random[self.term].root))

    def _residual_variance(self, component: int, position: Position) -> Array:
        log_ratios = jnp.pad(position.traits[self.trait].parameters.log_ratios, (1, 0))
        return (position.residual_root[self.trait] ** 2).sum() * jnp.exp(log_ratios[component])

    def _with_residual_variance(
        self, component: int, log_growth: Array, position: Position, design: Design
    ) -> tuple[Position, Array]:
        """The position after one component's residual variance has grown, and the log prior of all their logs."""
        unknowns = position.traits[self.trait]
        log_ratios = unknowns.parameters.log_ratios
        log_prior: Array | int = 0
        if component == 0:  # its variance is R's, of which the others are multiples
            position, log_prior = design.with_residual_sd(position, self.trait, log_growth / 2)
            log_ratios -= log_growth
        else:
            log_ratios += log_growth * (np.arange(len(log_ratios)) == component - 1)
        parameters = unknowns.parameters.replace(log_ratios=log_ratios)
        position = position.with_trait_state(self.trait, unknowns._replace(parameters=parameters))
        return position, jnp.asarray(log_prior + design.families[self.trait].parameters.log_prior(parameters))


class _Growths(NamedTuple):
    """The factors by which v and τ grow."""

    residual: Float[Array, ""] | float
    effects: Float[Array, ""] | float


_NO_GROWTH = _Growths(residual=1, effects=1)


class _ComponentRecords(NamedTuple):
    """The records that are now in one component: each level's working weight and score, their number, and Σ e²/v."""

    weights: Float[Array, " level"]
    score: Float[Array, " level"]
    number: Array
    sum_of_squares: Array


class _OneWayLayout(NamedTuple):
    """Records in levels, at the present v and τ. For each level, `weights` is n/v, and `score` is nȳ/v."""

    weights: Float[Array, " level"]
    score: Float[Array, " level"]
    effect_variance: Float[Array, ""]
    degrees_of_freedom: Float[Array, ""]
    within: Float[Array, ""]  # SS/v

    @classmethod
    def of(cls, records: _ComponentRecords, effects: Float[Array, " level"], effect_variance: Array) -> _OneWayLayout:
        has_records = records.weights > 0
        between = (records.score**2 / jnp.where(has_records, records.weights, 1)).sum()
        degrees_of_freedom = (records.number - has_records.sum()).astype(effects.dtype)
        score = records.score + records.weights * effects
        return cls(records.weights, score, effect_variance, degrees_of_freedom, records.sum_of_squares - between)

    def _variance_of_means(self, growth: _Growths) -> Float[Array, " level"]:
        """The variance of each ȳ, over the present v/n."""
        return growth.residual + growth.effects * self.effect_variance * self.weights

    def log_likelihood_gain(self, growth: _Growths) -> Float[Array, ""]:
        """It is summed as a change in each level, so that float32 keeps its digits."""
        has_records = self.weights > 0
        before = self._variance_of_means(_NO_GROWTH)
        after = self._variance_of_means(growth)
        squares = self.score**2 / jnp.where(has_records, self.weights, 1)
        between = jnp.where(has_records, jnp.log(after / before) + squares * (1 / after - 1 / before), 0).sum()
        within = self.degrees_of_freedom * jnp.log(growth.residual) + self.within * (1 / growth.residual - 1)
        return -0.5 * (between + within)

    def carried(self, effects: Float[Array, " level"], growth: _Growths) -> Float[Array, " level"]:
        """The effects that lie as many conditional SDs from their conditional means, once the variances have grown."""
        before = self._variance_of_means(_NO_GROWTH)
        after = self._variance_of_means(growth)
        old_mean = self.effect_variance * self.score / before
        new_mean = growth.effects * self.effect_variance * self.score / after
        return new_mean + (effects - old_mean) * jnp.sqrt(growth.effects * growth.residual * before / after)
