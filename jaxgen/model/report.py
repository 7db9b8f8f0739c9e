"""From a position to what users read: effects, category probabilities and each record's predictive density."""

from __future__ import annotations

import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxgen.model import blocks
from jaxgen.model.arrays import Data, LinearMap, pick, take
from jaxgen.model.completion import Completion, Normal
from jaxgen.model.family import Family, Unknowns
from jaxgen.model.joint import Design, Errors, Position
from jaxgen.model.terms import Effects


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


class OwnEffect(eqx.Module):
    """The genetic effects that enter one record only. Left in, they would make its harmonic mean unstable."""

    term: int = eqx.field(static=True)
    component: int = eqx.field(static=True)
    level: Int[Data, " row"]
    freedom: Float[Data, " row"]  # one over the diagonal of A⁻¹, or 0 where the effect enters other records too

    def given_relatives(self, position: Position, design: Design) -> tuple[Array, Array]:
        """Each effect's distance from what all other genetic effects predict, and its variance about that."""
        z, root = position.random[self.term]
        inverse = blocks.inverse_root(root)[:, self.component]
        pull = design.random[self.term].structure.precision_times(blocks.times(inverse[None], z))[0]
        variance = self.freedom / (inverse**2).sum()
        return take(pull, self.level) * variance, variance


class Chances(eqx.Module):
    """Category probabilities of a record with the average fixed effects and one genetic effect, but no other."""

    term: int = eqx.field(static=True)
    components: tuple[int, ...] = eqx.field(static=True)
    average_fixed: Float[Data, " fixed"]
    average_variance: Float[Data, " column"]

    def cumulative(self, family: Family, own: Unknowns, fixed: Array, values: Array) -> Array:
        """As (threshold, component, animal)."""
        margin = jnp.pad(own.shape.thresholds, (1, 0)) - (self.average_fixed * fixed).sum()
        sharpness = jnp.exp(-0.5 * (self.average_variance * own.shape.variance).sum())
        x = (margin[:, None, None] - pick(values, self.components)) * sharpness
        z = x if family.tails is None else family.tails.law(own.nu).score(x.ravel()).reshape(x.shape)
        return 0.5 * jax.lax.erfc(-z / math.sqrt(2))


class Averages(NamedTuple):
    """What is wanted only for its mean. The dicts go by trait."""

    errors: Errors
    deviance: Float[Data, ""] | None
    weights: dict[int, Float[Data, " row"]]
    cumulative: dict[int, Float[Data, "threshold component animal"]]


class Effect(NamedTuple):
    """What is wanted with its SD: fixed effects less their offsets, random effects by term, and scalings by trait."""

    fixed: Data
    random: list[Data]
    scalings: list[list[Data]]


class Report(eqx.Module):
    fixed: LinearMap
    watched_fixed: LinearMap
    random: tuple[TermReport, ...]
    own_effects: dict[int, OwnEffect]
    chances: dict[int, Chances]

    def look(
        self, normal: Normal, position: Position, design: Design
    ) -> tuple[Effect, Averages, Float[Array, "trait row"]]:
        """The last is each record's log predictive density, given the other traits of its row."""
        random = [report.values(normal, effects) for report, effects in zip(self.random, position.random, strict=True)]
        scalings = [[jnp.exp(values) for values in own.scalings] for own in position.traits]
        errors, pointwise = design.errors(position), []
        for trait, unknowns in enumerate(position.traits):
            own = self.own_effects[trait].given_relatives(position, design) if trait in self.own_effects else None
            pointwise.append(design.given(trait, errors).log_predictive(unknowns, own))
        averages = Averages(
            errors,
            design.deviance(errors) if design.has_deviance else None,
            {t: jnp.exp(-own.inflation) for t, own in enumerate(position.traits) if own.inflation is not None},
            {
                t: chances.cumulative(design.families[t], position.traits[t], position.fixed, random[chances.term])
                for t, chances in self.chances.items()
            },
        )
        return Effect(self.fixed @ position.fixed, random, scalings), averages, jnp.stack(pointwise)

    def watch(self, position: Position) -> Float[Array, " watched"]:
        """The sample of effects that the stop rule follows."""
        pairs = zip(self.random, position.random, strict=True)
        return jnp.concatenate([self.watched_fixed @ position.fixed, *(report.watch(u).ravel() for report, u in pairs)])
