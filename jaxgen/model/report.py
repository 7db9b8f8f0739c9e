"""From a position to what users read: effects, probabilities, checks and each record's predictive density."""

from __future__ import annotations

import math
from functools import reduce
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxgen.model import blocks
from jaxgen.model.arrays import Data, LinearMap, pick, take
from jaxgen.model.checks import Check, Replicate
from jaxgen.model.completion import Completion, Normal
from jaxgen.model.family import Family
from jaxgen.model.joint import Design
from jaxgen.model.likelihood import Given, Own
from jaxgen.model.mixture import log_add
from jaxgen.model.position import Errors, Position
from jaxgen.model.terms import Effects
from jaxgen.model.unknowns import Unknowns


class TermReport(eqx.Module):
    """The sum of one term's effects, or of those of each breed and pair of breeds.

    `combinations` gives the reported components, in the user's units, from a term's own. `base` averages the animals
    whose mean is published as 0, and `cohorts` those of each birth year.
    """

    completions: dict[int, Completion | None]  # by term
    combinations: Float[Data, "reported component"]
    base: Float[Data, " level"] | None = None
    cohorts: LinearMap | None = None

    def values(self, normal: Normal, position: Position) -> Float[Array, "reported level"]:
        parts = []
        for term, completion in self.completions.items():
            z, root = position.random[term]
            parts.append(
                blocks.times(blocks.product(self.combinations, root), completion(normal, z) if completion else z)
            )
        return sum(parts[1:], parts[0])

    def published(self, values: Float[Array, "reported level"]) -> Float[Array, "reported level"]:
        return values if self.base is None else values - blocks.inner(values, self.base[None])


class Watch(eqx.Module):
    """Some levels of a term, and then its genetic trend."""

    levels: Int[Data, " sample"]
    trend: Float[Data, " level"] | None

    def __call__(self, effects: Effects) -> Float[Array, "component sample"]:
        z = take(effects.standardised, self.levels)
        if self.trend is not None:
            z = jnp.concatenate([z, blocks.inner(effects.standardised, self.trend[None])], axis=1)
        return blocks.times(effects.root, z)


class OwnEffect(eqx.Module):
    """The genetic effects that enter one record only. Left in, they would make its harmonic mean unstable."""

    term: int = eqx.field(static=True)
    component: int = eqx.field(static=True)
    level: Int[Data, " row"]
    freedom: Float[Data, " row"]  # one over the diagonal of A⁻¹, or 0 where the effect enters other records too

    def given_relatives(self, position: Position, design: Design) -> Own:
        """Each effect's distance from what all other genetic effects predict, and its variance about that."""
        z, root = position.random[self.term]
        inverse = blocks.inverse_root(root)[:, self.component]
        pull = design.random[self.term].structure.precision_times(blocks.times(inverse[None], z))[0]
        variance = self.freedom / (inverse**2).sum()
        return take(pull, self.level) * variance, variance


class Chances(eqx.Module):
    """Category probabilities of a record with the average fixed effects and one genetic effect, but no other."""

    report: int = eqx.field(static=True)
    components: tuple[int, ...] = eqx.field(static=True)
    average_fixed: Float[Data, " fixed"]
    average_variance: Float[Data, " column"]

    def cumulative(self, family: Family, own: Unknowns, fixed: Data, values: Data) -> Array:
        """As (threshold, component, animal)."""
        margin = jnp.pad(own.shape.thresholds, (1, 0)) - (self.average_fixed * fixed).sum()
        sharpness = jnp.exp(-0.5 * (self.average_variance * own.shape.variance).sum())
        x = (margin[:, None, None] - pick(values, self.components)) * sharpness
        z = x if family.tails is None else family.tails.law(own.nu).score(x.ravel()).reshape(x.shape)
        return 0.5 * jax.lax.erfc(-z / math.sqrt(2))


class Averages(NamedTuple):
    """What is wanted only for its mean. The dicts go by trait, and `deviations` holds those of mixtures."""

    errors: Errors
    deviance: Float[Data, ""] | None
    weights: dict[int, Float[Data, " row"]]
    cumulative: dict[int, Float[Data, "threshold component animal"]]
    memberships: dict[int, Float[Data, "component row"]]
    deviations: dict[int, Float[Data, " row"]]


class Effect(NamedTuple):
    """What is wanted with its SD: fixed effects less their offsets, random ones, scalings by trait, and the trend."""

    fixed: Data
    random: list[Data]
    scalings: list[list[Data]]
    trend: list[Data]


class Look(NamedTuple):
    """`pointwise` is each record's log predictive density, given the other traits of its row."""

    effects: Effect
    averages: Averages
    pointwise: Float[Data, "trait row"]
    checks: Float[Data, "check 2"]


class Report(eqx.Module):
    """`traced` counts the first fixed effects, which the summary reads."""

    fixed: LinearMap
    watched_fixed: LinearMap
    watches: tuple[Watch, ...]
    random: tuple[TermReport, ...]
    own_effects: dict[int, list[OwnEffect]]
    chances: dict[int, Chances]
    checks: tuple[Check, ...]
    traced: int = eqx.field(static=True)

    def look(self, normal: Normal, position: Position, design: Design) -> Look:
        values, errors = [report.values(normal, position) for report in self.random], design.errors(position)
        published = [report.published(own) for report, own in zip(self.random, values, strict=True)]
        pairs = zip(self.random, published, strict=True)
        trend = [jnp.stack([report.cohorts @ row for row in own]) for report, own in pairs if report.cohorts]
        scalings = [[jnp.exp(logs) for logs in own.scalings] for own in position.traits]
        givens = [design.given(trait, errors) for trait in range(len(position.traits))]
        pointwise = [
            given.log_predictive(position.traits[t], self._own(t, position, design)) for t, given in enumerate(givens)
        ]
        effects = Effect(self.fixed @ position.fixed, published, scalings, trend)
        averages = self._averages(position, values, errors, givens, design)
        return Look(effects, averages, jnp.stack(pointwise), self._checks(normal, position, errors, design))

    def _own(self, trait: int, position: Position, design: Design) -> Own | None:
        parts = [own.given_relatives(position, design) for own in self.own_effects.get(trait, ())]
        return jax.tree.map(lambda first, *rest: sum(rest, first), *parts) if parts else None

    def _averages(
        self, position: Position, values: list[Array], errors: Errors, givens: list[Given], design: Design
    ) -> Averages:
        traits = position.traits
        joint = {t: given.log_joint(traits[t]) for t, given in enumerate(givens) if given.family.mixture}
        return Averages(
            errors,
            design.deviance(errors) if design.has_deviance else None,
            {t: jnp.exp(-own.inflation) for t, own in enumerate(traits) if own.inflation is not None},
            {
                t: own.cumulative(design.families[t], traits[t], position.fixed, values[own.report])
                for t, own in self.chances.items()
            },
            {t: jnp.exp(jnp.stack(own[1:]) - reduce(log_add, own)) for t, own in joint.items()},
            {t: design.deviations(errors)[t] for t in joint},
        )

    def _checks(self, normal: Normal, position: Position, errors: Errors, design: Design) -> Float[Array, "check 2"]:
        if not self.checks:
            return jnp.zeros((0, 2), errors.root.dtype)
        replicate = Replicate.draw(normal, errors, design)
        return jnp.stack([check(replicate, position, design) for check in self.checks])

    def trace(self, position: Position) -> Float[Array, " quantity"]:
        """What is kept of every cycle: the dispersion, and the sample of effects that the stop rule follows."""
        dispersion = position.dispersion._replace(fixed=position.fixed[: self.traced])
        watched = [watch(effects) for watch, effects in zip(self.watches, position.random, strict=True)]
        return jnp.concatenate(
            [x.ravel() for x in jax.tree.leaves((dispersion, self.watched_fixed @ position.fixed, watched))]
        )
