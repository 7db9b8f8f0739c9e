"""From a position to the effects that users read."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxgen.model import blocks
from jaxgen.model.arrays import Data, LinearMap, add_at, sum_by, take
from jaxgen.model.joint import Position
from jaxgen.model.terms import Effects

Normal = Callable[[tuple[int, ...]], Array]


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

    def __call__(self, normal: Normal, z: Float[Array, "component level"]) -> Float[Array, "component animal"]:
        def draw_wave(z: Array, inputs: tuple[Wave, Array]) -> tuple[Array, None]:
            wave, noise = inputs
            mean = sum(weight * take(z, source) for source, weight in zip(wave.sources, wave.weights, strict=True))
            return add_at(z, wave.animal, mean + wave.deviation * noise), None

        waves, slots = self.waves.animal.shape
        return jax.lax.scan(draw_wave, sum_by(self.held, z, self.size), (self.waves, normal((waves, len(z), slots))))[0]


class TermReport(eqx.Module):
    """`combinations` gives the reported components, in the user's units, from the term's own."""

    combinations: Float[Data, "reported component"]
    completion: Completion | None
    watched: Int[Data, " sample"]
    trend: Float[Data, " level"] | None

    def values(self, normal: Normal, effects: Effects) -> Float[Array, "reported level"]:
        z = effects.standardised if self.completion is None else self.completion(normal, effects.standardised)
        return blocks.times(blocks.product(self.combinations, effects.root), z)

    def watch(self, effects: Effects) -> Float[Array, "component sample"]:
        """Some levels' effects, and then the genetic trend."""
        z = take(effects.standardised, self.watched)
        if self.trend is not None:
            z = jnp.concatenate([z, blocks.inner(effects.standardised, self.trend[None])], axis=1)
        return blocks.times(effects.root, z)


class Report(eqx.Module):
    fixed: LinearMap
    watched_fixed: LinearMap
    random: tuple[TermReport, ...]

    def effects(self, normal: Normal, position: Position) -> list[Array]:
        """The fixed effects, less their least-squares offsets, and then every random term's."""
        pairs = zip(self.random, position.random, strict=True)
        return [self.fixed @ position.fixed, *(report.values(normal, effects) for report, effects in pairs)]

    def watch(self, position: Position) -> Float[Array, " watched"]:
        """The sample of effects that the stop rule follows."""
        pairs = zip(self.random, position.random, strict=True)
        return jnp.concatenate([self.watched_fixed @ position.fixed, *(report.watch(u).ravel() for report, u in pairs)])
