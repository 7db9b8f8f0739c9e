"""Running sums of the effects, kept on the device, from which their means, SDs and Monte Carlo errors follow.

A slot holds the sums of some chains of one superchain.
Float32 keeps its digits because the sums are of deviations from the
slot's first draw, and because they start afresh with each batch of cycles.
"""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxgen.linalg.arrays import Data
from jaxgen.mcmc.summaries.extremes import Extremes


class Sums(NamedTuple):
    """The values are the effects, and then what is wanted only for its mean."""

    recorded_draws: Int[Data, " slot"]
    deviations: Float[Data, "slot value"]
    squares: Float[Data, "slot effect"]

    @property
    def of_effects(self) -> Float[Data, "slot effect"]:
        return self.deviations[:, : self.squares.shape[1]]

    def about(self, shift: Float[Data, "slot value"]) -> Sums:
        """The same sums, from an origin that is lower by `shift`."""
        recorded_draws = self.recorded_draws[:, None].astype(shift.dtype)
        return Sums(
            self.recorded_draws, self.deviations + recorded_draws * shift, self.squares + self.growth_of_squares(shift)
        )

    def growth_of_squares(self, shift: Float[Data, "slot value"]) -> Float[Data, "slot effect"]:
        shift = shift[:, : self.squares.shape[1]]
        return shift * (2 * self.of_effects + self.recorded_draws[:, None].astype(shift.dtype) * shift)


class RunningMoments(NamedTuple):
    """`batch_squares` sums each ended batch's squared mean deviation, times its looks."""

    origin: Float[Data, "slot value"]
    in_batch: Sums
    earlier: Sums
    batches: Int[Data, " slot"]
    batch_squares: Float[Data, "slot effect"]
    extremes: Extremes

    @classmethod
    def empty(cls, effects: int, averages: int, extremes: Extremes) -> RunningMoments:
        slots = len(extremes.largest)
        zero = np.zeros((), extremes.dropped_earlier.dtype)
        by_value, by_effect = (np.broadcast_to(zero, (slots, size)) for size in (effects + averages, effects))
        none = np.zeros(slots, np.int32)
        sums = Sums(none, by_value, by_effect)
        return cls(by_value, sums, sums, none, by_effect, extremes)

    @property
    def recorded_draws(self) -> Int[Data, " slot"]:
        return self.in_batch.recorded_draws + self.earlier.recorded_draws

    def slot(self, at: int) -> RunningMoments:
        return jax.tree.map(lambda x: x[at : at + 1], self)

    def adding(
        self,
        values: Float[Array, "value slot member"],
        log_densities: Float[Array, "record slot member"],
        counted: Bool[Array, "slot member"],
    ) -> RunningMoments:
        """One look at each chain."""
        origin = jnp.where(self.recorded_draws[:, None] == 0, values[..., 0].T, self.origin)
        deviations = jnp.where(counted, values - origin.T[..., None], 0)
        squares = deviations[: self.batch_squares.shape[1]] ** 2
        recorded_draw = Sums(counted.sum(axis=1, dtype=jnp.int32), deviations.sum(axis=2).T, squares.sum(axis=2).T)
        return self._replace(
            origin=origin,
            in_batch=jax.tree.map(jnp.add, self.in_batch, recorded_draw),
            extremes=self.extremes.adding(-log_densities, counted),
        )

    def with_batch_ended(self, ends: Bool[Array, " slot"]) -> RunningMoments:
        ended = jax.tree.map(lambda sums: jnp.where(ends, sums.T, 0).T, self.in_batch)
        recorded_draws = jnp.maximum(ended.recorded_draws, 1)[:, None].astype(self.origin.dtype)
        return RunningMoments(
            origin=self.origin,
            in_batch=jax.tree.map(jnp.subtract, self.in_batch, ended),
            earlier=jax.tree.map(jnp.add, self.earlier, ended),
            batches=self.batches + (ended.recorded_draws > 0),
            batch_squares=self.batch_squares + ended.of_effects**2 / recorded_draws,
            extremes=self.extremes.with_batch_ended(ends),
        )

    def pooled(self, superchains: int) -> RunningMoments:
        """Of each superchain, whose slots are neighbours."""
        parts = len(self.origin) // superchains
        origin = self.origin[::parts]
        shift = self.origin - jnp.repeat(origin, parts, axis=0)
        by_slot = (
            self.in_batch.about(shift),
            self.earlier.about(shift),
            self.batches,
            self.batch_squares + self.earlier.growth_of_squares(shift),
        )
        in_batch, earlier, batches, batch_squares = jax.tree.map(
            lambda x: x.reshape(superchains, parts, *x.shape[1:]).sum(axis=1, dtype=x.dtype), by_slot
        )
        return RunningMoments(origin, in_batch, earlier, batches, batch_squares, self.extremes.pooled(superchains))
