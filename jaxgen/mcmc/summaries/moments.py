"""Running sums of the effects, kept on the device, from which their means, SDs and Monte Carlo errors follow.

A slot holds the sums of some chains of one superchain, which are its members. A recorded draw is one vector of values:
first the effects, and then the averages, which are wanted only for their means.

Float32 keeps its digits because the sums are of deviations from the slot's first draw, and because they start afresh
with each batch of cycles.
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
    """The number of draws, the sums of their deviations from an origin, and the sums of the effects' squared ones."""

    recorded_draws: Int[Data, " slot"]
    deviations: Float[Data, "slot value"]
    squares: Float[Data, "slot effect"]

    @property
    def of_effects(self) -> Float[Data, "slot effect"]:
        """The sums of the effects' deviations."""
        return self.deviations[:, : self.squares.shape[1]]

    def about(self, shift: Float[Data, "slot value"]) -> Sums:
        """The sums of the same draws, about an origin that is lower by `shift`."""
        draw_count = self.recorded_draws[:, None].astype(shift.dtype)
        return Sums(
            recorded_draws=self.recorded_draws,
            deviations=self.deviations + draw_count * shift,
            squares=self.squares + self.growth_of_squares(shift),
        )

    def growth_of_squares(self, shift: Float[Data, "slot value"]) -> Float[Data, "slot effect"]:
        """Σ(d + s)² − Σd² = s(2Σd + ns), for n deviations d and the shift s."""
        shift = shift[:, : self.squares.shape[1]]
        return shift * (2 * self.of_effects + self.recorded_draws[:, None].astype(shift.dtype) * shift)


class RunningMoments(NamedTuple):
    """All that some slots keep of their recorded draws."""

    origin: Float[Data, "slot value"]  # from which the deviations are taken
    in_batch: Sums  # of the batch that is still open
    earlier: Sums  # of the batches that have ended
    batches: Int[Data, " slot"]  # that have ended
    batch_squares: Float[Data, "slot effect"]  # Σ n d̄² over them, for a batch of n draws with mean deviation d̄
    extremes: Extremes

    @classmethod
    def empty(cls, effects: int, averages: int, extremes: Extremes) -> RunningMoments:
        """The moments of no draws. Their large arrays are broadcast, and so take no memory."""
        slots = len(extremes.largest)
        zero = np.zeros((), extremes.dropped_earlier.dtype)
        by_value = np.broadcast_to(zero, (slots, effects + averages))
        by_effect = np.broadcast_to(zero, (slots, effects))
        counts = np.zeros(slots, np.int32)
        sums = Sums(counts, by_value, by_effect)
        return cls(
            origin=by_value, in_batch=sums, earlier=sums, batches=counts, batch_squares=by_effect, extremes=extremes
        )

    @property
    def recorded_draws(self) -> Int[Data, " slot"]:
        return self.in_batch.recorded_draws + self.earlier.recorded_draws

    def slot(self, index: int) -> RunningMoments:
        """The moments of one slot, which keep a first axis of length 1."""
        return jax.tree.map(lambda array: array[index : index + 1], self)

    def adding(
        self,
        values: Float[Array, "value slot member"],
        log_densities: Float[Array, "record slot member"],
        counted: Bool[Array, "slot member"],
    ) -> RunningMoments:
        """The moments after one more recorded draw of each chain that is `counted`."""
        is_first_draw = self.recorded_draws[:, None] == 0
        origin = jnp.where(is_first_draw, values[..., 0].T, self.origin)
        deviations = jnp.where(counted, values - origin.T[..., None], 0)
        squares = deviations[: self.batch_squares.shape[1]] ** 2
        new_sums = Sums(counted.sum(axis=1, dtype=jnp.int32), deviations.sum(axis=2).T, squares.sum(axis=2).T)
        return self._replace(
            origin=origin,
            in_batch=jax.tree.map(jnp.add, self.in_batch, new_sums),
            extremes=self.extremes.adding(-log_densities, counted),
        )

    def with_batch_ended(self, ends: Bool[Array, " slot"]) -> RunningMoments:
        """The moments after the open batch has joined the earlier ones, in the slots where it `ends`."""
        ended = jax.tree.map(lambda sums: jnp.where(ends, sums.T, 0).T, self.in_batch)
        draw_count = jnp.maximum(ended.recorded_draws, 1)[:, None].astype(self.origin.dtype)
        return RunningMoments(
            origin=self.origin,
            in_batch=jax.tree.map(jnp.subtract, self.in_batch, ended),
            earlier=jax.tree.map(jnp.add, self.earlier, ended),
            batches=self.batches + (ended.recorded_draws > 0),
            batch_squares=self.batch_squares + ended.of_effects**2 / draw_count,
            extremes=self.extremes.with_batch_ended(ends),
        )

    def pooled(self, superchains: int) -> RunningMoments:
        """Pool each superchain's slots, which must be neighbours, into one that has the origin of the first."""
        slots_per_superchain = len(self.origin) // superchains

        def sum_by_superchain(by_slot: Array) -> Array:
            grouped = by_slot.reshape(superchains, slots_per_superchain, *by_slot.shape[1:])
            return grouped.sum(axis=1, dtype=by_slot.dtype)

        origin = self.origin[::slots_per_superchain]
        shift = self.origin - jnp.repeat(origin, slots_per_superchain, axis=0)
        about_common_origin = (
            self.in_batch.about(shift),
            self.earlier.about(shift),
            self.batches,
            self.batch_squares + self.earlier.growth_of_squares(shift),
        )
        in_batch, earlier, batches, batch_squares = jax.tree.map(sum_by_superchain, about_common_origin)
        return RunningMoments(origin, in_batch, earlier, batches, batch_squares, self.extremes.pooled(superchains))
