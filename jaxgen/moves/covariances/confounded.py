"""The move that trades variance between sources that add to the same records, such as additive and epistatic genes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxgen.distributions.noise import Noise
from jaxgen.linalg import blocks
from jaxgen.linalg.arrays import Data, pick
from jaxgen.model.joint import Design
from jaxgen.model.position import Position
from jaxgen.model.working_likelihood import WorkingLikelihood
from jaxgen.moves.covariances.sources import VarianceSource
from jaxgen.moves.metropolis import Proposal
from jaxgen.moves.move import Move, State
from jaxgen.moves.overrelaxation import RELAXATION

_ROUNDS = 6  # so that the trades, and not the way to their axes and back, take most of the time
_PRIOR_INFORMATION = 4  # on each coordinate of the variances, which keeps steps finite where the records say nothing

Pair = Float[Array, "2"]
Vector = Float[Array, " axis"]
LogPrior = Callable[[Array], Array]  # of some variances


class ChangeOfAxes(eqx.Module):
    """A dense `matrix` and its `inverse`. Without them, the axes stay as they are."""

    matrix: Float[Data, "new old"] | None = None
    inverse: Float[Data, "old new"] | None = None

    def forward(self, vector: Vector) -> Vector:
        return vector if self.matrix is None else blocks.matrix_times_rows(self.matrix, vector[None])[0]

    def back(self, vector: Vector) -> Vector:
        return vector if self.inverse is None else blocks.matrix_times_rows(self.inverse, vector[None])[0]


class CommonAxes(eqx.Module):
    """Axes along which the effects of two sources are independent, with their variances times the `shares`."""

    from_home: ChangeOfAxes
    shares: Float[Data, "2 axis"]

    def moved_variances(self, noise: Noise, variances: Pair, sums: Vector, log_prior: LogPrior) -> Pair:
        """A Metropolis-Hastings step given the `sums` of the two sources' effects, which Fisher's scoring proposes.

        It is taken in the log of the total variance, and in the angle whose cosine and sine divide the total SD. The
        ridge is then nearly straight, and a variance of 0 is no obstacle.
        """

        def variances_at(point: Pair) -> Pair:
            log_total, angle = point
            return jnp.exp(log_total) * jnp.stack([jnp.cos(angle), jnp.sin(angle)]) ** 2

        def log_prior_at(point: Pair) -> Array:
            log_total, angle = point
            log_jacobian = 2 * log_total + jnp.log(jnp.abs(jnp.sin(2 * angle)))
            return log_prior(variances_at(point)) + log_jacobian

        def scoring(point: Pair, variances_of_sums: Vector) -> WorkingLikelihood:
            log_total, angle = point
            by_angle = jnp.exp(log_total) * jnp.sin(2 * angle) * (self.shares[1] - self.shares[0]) / variances_of_sums
            slopes = jnp.stack([jnp.ones_like(by_angle), by_angle])  # of the log of each sum's variance
            information = 0.5 * blocks.inner(slopes, slopes)
            gradient = 0.5 * blocks.inner(slopes, (sums**2 / variances_of_sums - 1)[None])[:, 0]
            return WorkingLikelihood(information + _PRIOR_INFORMATION * blocks.identity(information), gradient)

        # In vectors of 512 bits, jax 0.10.2 computes `arctan` wrongly, and `arctan2` rightly.
        first_sd, second_sd = jnp.sqrt(variances)
        start = jnp.stack([jnp.log(variances.sum()), jnp.arctan2(second_sd, first_sd)])
        before = blocks.combination(variances, self.shares)
        here = scoring(start, before)
        proposal = Proposal.choose(noise)
        step = proposal.step(noise.normal(start.shape), here)
        end = start + step
        after = blocks.combination(variances_at(end), self.shares)

        log_ratio = -0.5 * (jnp.log(after / before) + sums**2 * (1 / after - 1 / before)).sum()
        log_ratio += log_prior_at(end) - log_prior_at(start) + proposal.log_ratio(step, here, scoring(end, after))
        return jnp.where(noise.log_uniform() < log_ratio, variances_at(end), variances)

    def first_given_sums(self, variances: Pair, sums: Vector) -> tuple[Array, Array]:
        """The conditional mean and SD of the first source's effects."""
        first, second = variances[:, None] * self.shares
        regression = first / (first + second)
        return regression * sums, jnp.sqrt(regression * second)


class _Progress(NamedTuple):
    """The `variances` of all sources and their effects `at_home`, and each partner's effects `on_own_axes`."""

    variances: Float[Array, " source"]
    at_home: list[Vector]
    on_own_axes: list[Vector]


class TradeConfounded(Move):
    """Moves two variances given only the sum of their effects, and then divides that sum anew (Liu 1994).

    The records show such a sum well, but hardly how it divides. Given each source's own effects, its variance could
    move only in small steps. Along their common axes, though, the sums are independent:

        sum ~ N(0, σ₁² share₁ + σ₂² share₂)

    The effects keep their standardised deviations from their means given the sums, and these are then overrelaxed.

    The first of the `sources` trades in this way with each of the others, its partners, which have one of `axes` each.
    Between trades, all effects are held on the first of those axes, to which `to_home` leads from the cells.
    """

    sources: tuple[VarianceSource, ...]
    to_home: ChangeOfAxes
    axes: tuple[CommonAxes, ...]

    def apply(self, noise: Noise, state: State, design: Design) -> State:
        position = state.position
        variances = jnp.stack([source.variance(position) for source in self.sources])
        at_home = [self.to_home.forward(source.by_cell(state)) for source in self.sources]
        on_own_axes = [axes.from_home.forward(effects) for axes, effects in zip(self.axes, at_home[1:], strict=True)]

        def log_prior(variances: Float[Array, " source"]) -> Array:
            total = jnp.asarray(design.log_location_prior(self._with_variances(position, variances)))
            for source, variance in zip(self.sources, variances, strict=True):
                total += source.prior.log_density(jnp.sqrt(variance).reshape(1, 1))
            return total

        def take_round(noise: Noise, progress: _Progress) -> _Progress:
            for partner in range(len(self.axes)):
                progress = self._traded(noise, partner, progress, log_prior)
            return progress

        progress = noise.repeat(_ROUNDS, take_round, _Progress(variances, at_home, on_own_axes))
        position = self._with_variances(position, progress.variances)
        for source, effects in zip(self.sources, progress.at_home, strict=True):
            position = source.with_cells(position, self.to_home.back(effects))
        return State.at(position, design)

    def _with_variances(self, position: Position, variances: Float[Array, " source"]) -> Position:
        for source, variance in zip(self.sources, variances, strict=True):
            position = source.with_variance(position, variance)
        return position

    def _traded(self, noise: Noise, partner: int, progress: _Progress, log_prior: LogPrior) -> _Progress:
        axes = self.axes[partner]
        second = 1 + partner  # among the sources
        at_home = list(progress.at_home)
        on_own_axes = list(progress.on_own_axes)

        def with_pair(pair: Pair) -> Float[Array, " source"]:
            return progress.variances.at[0].set(pair[0]).at[second].set(pair[1])

        of_first = axes.from_home.forward(at_home[0])
        sums = of_first + on_own_axes[partner]
        pair = pick(progress.variances, (0, second))
        mean, sd = axes.first_given_sums(pair, sums)
        deviations = (of_first - mean) / sd
        deviations = RELAXATION * deviations + math.sqrt(1 - RELAXATION**2) * noise.normal(deviations.shape)

        pair = axes.moved_variances(noise, pair, sums, lambda pair: log_prior(with_pair(pair)))
        mean, sd = axes.first_given_sums(pair, sums)
        step = mean + sd * deviations - of_first
        step_at_home = axes.from_home.back(step)
        at_home[0] += step_at_home
        at_home[second] -= step_at_home
        on_own_axes[partner] -= step
        return _Progress(with_pair(pair), at_home, on_own_axes)
