"""From a position to what users read: effects, probabilities, checks and each record's predictive density."""

from __future__ import annotations

import math
from functools import reduce
from operator import add
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxgen.estimands.checks.statistics import Check, Replicate
from jaxgen.families.family import Family
from jaxgen.families.likelihood import ConditionalLikelihood, NormalPart
from jaxgen.families.modifiers.mixture import log_add
from jaxgen.families.state import TraitState
from jaxgen.linalg import blocks
from jaxgen.linalg.arrays import Data, LinearMap, pick, take
from jaxgen.model.joint import Design
from jaxgen.model.position import Errors, Position
from jaxgen.model.terms import Effects
from jaxgen.relationships.completion import Completion, NormalSource


class CommonLevel(eqx.Module):
    """The level that all of a term's unknown-parent groups have in common. The fixed effects hide it from the records.

    It is a weighted sum of the groups, which are the last levels. Each animal has its `share` of it: all, or with
    several breeds as much as it has of this one.
    """

    weights: Float[Data, " group"]
    share: Float[Data, " level"]

    def __call__(self, values: Float[Data, "reported level"]) -> Float[Data, "reported level"]:
        return (values[:, -len(self.weights) :] * self.weights).sum(axis=1, keepdims=True) * self.share


class Published(NamedTuple):
    """`values` are from the base, whose own mean is `base`. The variance of `comparable` is the PEV."""

    values: Float[Data, "reported level"]
    base: Float[Data, " reported"] | None
    comparable: Float[Data, "reported level"] | None


class TermReport(eqx.Module):
    """The sum of one term's effects, or of those of each breed and pair of breeds.

    `combinations` gives the reported components, in the user's units, from a term's own. `base` averages the animals
    whose mean is published as 0, and `cohorts` those of each birth year.
    """

    completions: dict[int, Completion | None]  # by term
    common_levels: dict[int, CommonLevel]
    combinations: Float[Data, "reported component"]
    base: Float[Data, " level"] | None = None
    cohorts: LinearMap | None = None

    @property
    def has_origin(self) -> bool:
        """Whether published values differ from those whose errors count against reliability."""
        return self.base is not None or bool(self.common_levels)

    def parts(self, normal: NormalSource, position: Position) -> dict[int, Float[Array, "reported level"]]:
        found = {}
        for term, completion in self.completions.items():
            z, root = position.random[term]
            found[term] = blocks.times(
                blocks.product(self.combinations, root), completion(normal, z) if completion else z
            )
        return found

    def published(self, parts: dict[int, Float[Data, "reported level"]]) -> Published:
        """This takes NumPy's arrays too."""
        values = reduce(add, parts.values())
        if not self.has_origin:
            return Published(values, None, None)
        comparable = values - sum(level(parts[term]) for term, level in self.common_levels.items())
        if self.base is None:
            return Published(values, None, comparable)
        base = values @ self.base if isinstance(values, np.ndarray) else blocks.inner(values, self.base[None])[:, 0]
        return Published(values - base[:, None], base, comparable)


class MonitoredEffects(eqx.Module):
    """Some levels of a term, and then its genetic trend."""

    levels: Int[Data, " sample"]
    trend: Float[Data, " level"] | None

    def __call__(self, effects: Effects) -> Float[Array, "component sample"]:
        z = take(effects.standardised, self.levels)
        if self.trend is not None:
            z = jnp.concatenate([z, blocks.inner(effects.standardised, self.trend[None])], axis=1)
        return blocks.times(effects.root, z)


class SingleRecordEffect(eqx.Module):
    """The genetic effects that enter one record only. Left in, they would make its harmonic mean unstable."""

    term: int = eqx.field(static=True)
    component: int = eqx.field(static=True)
    level: Int[Data, " row"]
    freedom: Float[Data, " row"]  # one over the diagonal of A⁻¹, or 0 where the effect enters other records too

    def given_relatives(self, position: Position, design: Design) -> NormalPart:
        """Each effect's distance from what all other genetic effects predict, and its variance about that."""
        z, root = position.random[self.term]
        inverse = blocks.inverse_root(root)[:, self.component]
        pull = design.random[self.term].precision.times(blocks.times(inverse[None], z))[0]
        variance = self.freedom / (inverse**2).sum()
        return take(pull, self.level) * variance, variance


class CategoryProbabilities(eqx.Module):
    """Category probabilities of a record with the average fixed effects and one genetic effect, but no other.

    The means of a base count as fixed effects. `of_base` gives what they add to the liability and to its log variance.
    """

    report: int = eqx.field(static=True)
    components: tuple[int, ...] = eqx.field(static=True)
    average_fixed: Float[Data, " fixed"]
    average_variance: Float[Data, " column"]
    of_base: Float[Data, "2 component"]

    def cumulative(self, family: Family, unknowns: TraitState, fixed: Data, published: Published) -> Array:
        """As (threshold, component, animal)."""
        liability = (self.average_fixed * fixed).sum()
        log_variance = (self.average_variance * unknowns.parameters.variance).sum()
        if published.base is not None:
            on_liability, on_log_variance = (self.of_base * published.base[: self.of_base.shape[1]]).sum(axis=1)
            liability += on_liability
            log_variance += on_log_variance
        margin = jnp.pad(unknowns.parameters.thresholds, (1, 0)) - liability
        x = (margin[:, None, None] - pick(published.values, self.components)) * jnp.exp(-0.5 * log_variance)
        z = x if family.tails is None else family.tails.distribution(unknowns.nu).score(x.ravel()).reshape(x.shape)
        return 0.5 * jax.lax.erfc(-z / math.sqrt(2))


class Averages(NamedTuple):
    """What is wanted only for its mean. The dicts go by trait, and `deviations` holds those of mixtures."""

    errors: Errors
    deviance: Float[Data, ""] | None
    weights: dict[int, Float[Data, " row"]]
    cumulative: dict[int, Float[Data, "threshold component animal"]]
    memberships: dict[int, Float[Data, "component row"]]
    deviations: dict[int, Float[Data, " row"]]


class ReportedEffects(NamedTuple):
    """What is wanted with its SD: fixed effects less their offsets, random ones, scalings by trait, and the trend.

    The last three lists hold one array for the genetic effects, or none if the model has no need of it.
    """

    fixed: Data
    random: list[Data]
    scalings: list[list[Data]]
    trend: list[Data]
    base: list[Data]
    comparable: list[Data]

    @classmethod
    def of(
        cls, fixed: Data, base_to_fixed: Data, published: list[Published], scalings: list[list[Data]], trend: list[Data]
    ) -> ReportedEffects:
        """The fixed effects gain the base's means, if there is a base."""
        base = [effects.base for effects in published if effects.base is not None]
        comparable = [effects.comparable for effects in published if effects.comparable is not None]
        if base:
            fixed = fixed + base_to_fixed @ base[0]
        return cls(fixed, [effects.values for effects in published], scalings, trend, base, comparable)


class RecordedDraw(NamedTuple):
    """`pointwise` is each record's log predictive density, given the other traits of its row."""

    effects: ReportedEffects
    averages: Averages
    pointwise: Float[Data, "trait row"]
    checks: Float[Data, "check 2"]


class Report(eqx.Module):
    """`traced` counts the first fixed effects, which the summary reads. `base_to_fixed` adds a base's means to them."""

    fixed: LinearMap
    base_to_fixed: LinearMap | None
    watched_fixed: LinearMap
    watches: tuple[MonitoredEffects, ...]
    random: tuple[TermReport, ...]
    single_record_effects: dict[int, list[SingleRecordEffect]]
    category_probabilities: dict[int, CategoryProbabilities]
    checks: tuple[Check, ...]
    traced: int = eqx.field(static=True)

    def recorded_draw(self, normal: NormalSource, position: Position, design: Design) -> RecordedDraw:
        errors = design.errors(position)
        published = [report.published(report.parts(normal, position)) for report in self.random]
        pairs = zip(self.random, published, strict=True)
        trend = [
            jnp.stack([report.cohorts @ row for row in effects.values]) for report, effects in pairs if report.cohorts
        ]
        scalings = [[jnp.exp(logs) for logs in own.scalings] for own in position.traits]
        givens = [design.conditional_likelihood(trait, errors) for trait in range(len(position.traits))]
        pointwise = [
            given.log_predictive(position.traits[t], self._own(t, position, design)) for t, given in enumerate(givens)
        ]
        effects = ReportedEffects.of(self.fixed @ position.fixed, self.base_to_fixed, published, scalings, trend)
        averages = self._averages(position, published, errors, givens, design)
        return RecordedDraw(effects, averages, jnp.stack(pointwise), self._checks(normal, position, errors, design))

    def _own(self, trait: int, position: Position, design: Design) -> NormalPart | None:
        parts = [own.given_relatives(position, design) for own in self.single_record_effects.get(trait, ())]
        return jax.tree.map(lambda first, *rest: sum(rest, first), *parts) if parts else None

    def _averages(
        self,
        position: Position,
        published: list[Published],
        errors: Errors,
        givens: list[ConditionalLikelihood],
        design: Design,
    ) -> Averages:
        traits = position.traits
        joint = {t: given.log_joint(traits[t]) for t, given in enumerate(givens) if given.family.mixture}
        return Averages(
            errors,
            design.deviance(errors) if design.has_deviance else None,
            {t: jnp.exp(-own.inflation) for t, own in enumerate(traits) if own.inflation is not None},
            {
                t: own.cumulative(design.families[t], traits[t], position.fixed, published[own.report])
                for t, own in self.category_probabilities.items()
            },
            {t: jnp.exp(jnp.stack(own[1:]) - reduce(log_add, own)) for t, own in joint.items()},
            {t: design.deviations(errors)[t] for t in joint},
        )

    def _checks(
        self, normal: NormalSource, position: Position, errors: Errors, design: Design
    ) -> Float[Array, "check 2"]:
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
