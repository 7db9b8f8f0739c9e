"""The distribution of a log rate given its Poisson count: its mode, its integral and draws from it.

Before the count is seen, the log rate is N(mean, σ²). Given the count, its log density at a distance t from the mode
lies below that at the mode by

    drop(t) = rate × (exp(t) − 1 − t) + t² / (2σ²)

where the rate is that at the mode. The drop is convex, so the density is log-concave.
"""

from __future__ import annotations

from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxgen.families.observation import UniformSource
from jaxgen.linalg.arrays import add_at, take
from jaxgen.runtime.hardware import unfused

_NEWTON_STEPS_TO_MODE = 4
_NEWTON_STEPS_TO_BOUNDS = 2
_NEGLIGIBLE_RATE = 1e-30  # keeps a rate that has underflowed from a division by 0
_LARGEST_IN_SERIES = 0.2  # the |t| up to which exp(t) − 1 − t is taken from its series

# The trapezoid rule has so many nodes, and ends where the log density has dropped so far.
_NODES = 20
_DROP_AT_END_NODES = 14

# Each try of rejection sampling succeeds five times in six or more. So at most one row in 36 needs the retries, and
# there is room for far more. All tries fail less than once in 10⁷ draws.
_TRIES = 2
_RETRIES = 8
_ROWS_PER_RETRIED_ROW = 16
_SPARE_RETRIED_ROWS = 32


def exp_remainder(t: Array) -> Array:
    """exp(t) − 1 − t, by its series where that keeps more digits."""
    series = t**2 / 2 * (1 + t / 3 * (1 + t / 4 * (1 + t / 5 * (1 + t / 6 * (1 + t / 7)))))
    return jnp.where(jnp.abs(t) < _LARGEST_IN_SERIES, series, jnp.exp(t) - 1 - t)


class LogRateConditional(NamedTuple):
    """The density exp(−drop(t)) of a log rate's distance t from its mode.

    `rate` is the rate at the mode, and `precision` is 1 / σ².
    """

    rate: Float[Array, " row"]
    precision: Float[Array, " row"]

    @property
    def information(self) -> Array:
        """What the count adds to the curvature at the mode."""
        return self.rate

    @property
    def information_slope(self) -> Array:
        """The derivative of that in the log rate."""
        return self.rate

    @property
    def width(self) -> Array:
        """The SD of the normal distribution that has the same curvature."""
        return jax.lax.rsqrt(self.information + self.precision)

    def of_count(self, t: Array) -> tuple[Array, Array]:
        """The count's part of the drop, and that part's derivative in t."""
        drop = self.rate * exp_remainder(t)
        return drop, drop + self.rate * t

    def drop(self, t: Array) -> Array:
        """The log density at the mode, less that at t."""
        return self.of_count(t)[0] + 0.5 * self.precision * t**2

    def drop_derivative(self, t: Array) -> Array:
        return self.of_count(t)[1] + self.precision * t

    def bounds(self, drop: float) -> Float[Array, "2 row"]:
        """The t below the mode and the t above it at which the log density has dropped this far, or a little further.

        Newton's method starts from the normal approximation. Above the mode the drop grows exponentially, so a start
        from that term alone is taken if it is nearer.
        """
        if_normal = jnp.sqrt(2 * drop / (self.information + self.precision))
        below = -if_normal
        if_exponential = jnp.log(1 + if_normal + drop / (self.rate + _NEGLIGIBLE_RATE)) + 0.01
        t = jnp.stack([below, jnp.minimum(if_normal, if_exponential)])
        for _ in range(_NEWTON_STEPS_TO_BOUNDS):
            t -= (self.drop(t) - drop) / self.drop_derivative(t)
        return t

    def moments(self) -> tuple[Array, Array, Array]:
        """The integral of the density, and the means of the drop's derivative in the log rate and of t²."""
        width = self.width
        lower, upper = unfused(width * jax.lax.stop_gradient(self.bounds(_DROP_AT_END_NODES) / width))
        step = (upper - lower) / (_NODES - 1)
        t = lower + step * np.arange(_NODES, dtype=step.dtype)[:, None]
        drop, derivative = self.of_count(t)
        density = unfused(jnp.exp(-drop - 0.5 * self.precision * t**2))
        integrands = density, density * unfused(derivative - self.information * t), density * t**2
        total, of_slope, of_square = (reduce(jnp.add, by_node) for by_node in integrands)
        return step * total, of_slope / total, of_square / total

    def draw(self, uniform: UniformSource) -> Float[Array, " row"]:
        """A draw of t for each row. A row in which every try fails gets its mode."""
        t = self.draw_by_rejection(uniform, _TRIES)
        room = len(t) // _ROWS_PER_RETRIED_ROW + _SPARE_RETRIED_ROWS
        (failed_rows,) = jnp.nonzero(jnp.isnan(t), size=room, fill_value=-1)
        of_failed_rows = type(self)(take(self.rate, failed_rows), take(self.precision, failed_rows))
        retried = of_failed_rows.draw_by_rejection(uniform, _RETRIES)
        return add_at(jnp.nan_to_num(t), failed_rows, jnp.nan_to_num(retried))

    def draw_by_rejection(self, uniform: UniformSource, tries: int) -> Float[Array, " row"]:
        """A draw of t for each row, or NaN where all tries fail.

        The envelope is 1 from `lower` to `upper`. Beyond those it has exponential tails, whose logs are the tangents to
        the log density where that has dropped by 1. Proposals invert the envelope's distribution function.
        """
        for_proposal, for_acceptance = uniform(2 * tries * len(self.rate)).reshape(2, tries, -1)
        tangent_points = self.bounds(1)
        inverse_slopes = 1 / self.drop_derivative(tangent_points)
        corners = tangent_points - self.drop(tangent_points) * inverse_slopes
        tail_areas = jnp.abs(inverse_slopes)
        lower, upper = corners
        lower_area, upper_area = tail_areas
        area = lower_area + upper - lower + upper_area

        # The area on either side of a proposal, as a share of that side's tail. Within a tail, that is the envelope.
        share_below = area * for_proposal / lower_area
        share_above = area * (1 - for_proposal) / upper_area
        log_envelope = jnp.log(jnp.minimum(jnp.minimum(share_below, share_above), 1))
        between_corners = jnp.clip(lower - lower_area + area * for_proposal, lower, upper)
        into_tail = jnp.where(share_below < 1, lower_area, -upper_area) * log_envelope
        proposals = between_corners + into_tail

        t = jnp.full_like(lower, jnp.nan)
        acceptances = jnp.log(for_acceptance) + log_envelope < -self.drop(proposals)
        for proposal, is_accepted in zip(proposals, acceptances, strict=True):
            t = jnp.where(is_accepted, proposal, t)
        return t


def find_mode(count: Array, mean: Array, inverse_scale: Array) -> tuple[Array, LogRateConditional]:
    """The distance from each log rate's prior mean to its mode given the count, and its density about that mode.

    The mode is mean + σ² (count − rate). With w = σ² × rate, that is w + log w = x for x = log σ² + mean + σ² × count,
    which Newton's method solves for log w.
    """
    variance = inverse_scale**-2
    log_variance = -2 * jnp.log(inverse_scale)
    x = log_variance + mean + variance * count
    log_w = jnp.minimum(x, jnp.log(1 + jnp.abs(x)))
    for _ in range(_NEWTON_STEPS_TO_MODE):
        log_w -= (jnp.exp(log_w) + log_w - x) / (jnp.exp(log_w) + 1)
    rate = jnp.exp(log_w - log_variance)
    # The two forms are equal, and each is taken where it loses fewer digits.
    to_mode = jnp.where(log_w > 0, log_w - log_variance - mean, variance * (count - rate))
    to_mode, rate = unfused((to_mode, rate))
    return to_mode, LogRateConditional(rate, inverse_scale**2)


@jax.custom_jvp
def log_integral(conditional: LogRateConditional) -> Float[Array, " row"]:
    """The log of the integral of exp(−drop(t)) over t."""
    integral, _, _ = conditional.moments()
    return jnp.log(integral)


@log_integral.defjvp
def _log_integral_and_derivative(
    primals: tuple[LogRateConditional], tangents: tuple[LogRateConditional]
) -> tuple[Array, Array]:
    """The derivative is the mean of that of −drop(t), which the same nodes give."""
    (conditional,) = primals
    (change,) = tangents
    integral, mean_slope, mean_square = conditional.moments()
    log_rate_change = change.rate / (conditional.rate + _NEGLIGIBLE_RATE)
    return jnp.log(integral), -mean_slope * log_rate_change - 0.5 * mean_square * change.precision
