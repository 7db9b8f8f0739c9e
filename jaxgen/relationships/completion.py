"""Drawing back the animals that were pruned from the chain."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
from jaxtyping import Array, Float, Int

from jaxgen.linalg.arrays import Data, add_at, sum_by, take

NormalSource = Callable[[tuple[int, ...]], Array]


class Wave(NamedTuple):
    """Animals that are each a weighted sum of three others, already known, plus noise."""

    animal: Int[Data, " slot"]
    sources: Int[Data, "3 slot"]
    weights: Float[Data, "3 slot"]
    deviation: Float[Data, " slot"]


class Completion(eqx.Module):
    """Draws the animals that were pruned from the chain, given those that it holds."""

    held: Int[Data, " level"]
    waves: Wave
    size: int = eqx.field(static=True)

    def __call__(self, normal: NormalSource, z: Float[Array, "component level"]) -> Float[Array, "component animal"]:
        def draw_wave(z: Array, inputs: tuple[Wave, Array]) -> tuple[Array, None]:
            wave, noise = inputs
            mean = sum(weight * take(z, source) for source, weight in zip(wave.sources, wave.weights, strict=True))
            return add_at(z, wave.animal, mean + wave.deviation * noise), None

        waves, slots = self.waves.animal.shape
        return jax.lax.scan(draw_wave, sum_by(self.held, z, self.size), (self.waves, normal((waves, len(z), slots))))[0]
