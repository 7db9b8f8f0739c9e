"""From a position to what users read: effects, probabilities, checks and each record's predictive density."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxgen.estimands.checks.statistics import Check, Replicate
from jaxgen.estimands.effects.marker_draws import MarkerDraw, MarkerReport
from jaxgen.estimands.effects.monitoring import GenotypedAnimals, MonitoredEffects
from jaxgen.estimands.effects.probabilities import CategoryProbabilities
from jaxgen.estimands.effects.recorded import Averages, RecordedDraw, ReportedEffects
from jaxgen.estimands.effects.single_records import SingleRecordEffect, summed_given_relatives
from jaxgen.estimands.effects.term_report import Published, TermReport
from jaxgen.estimands.fixed.locations import LocationTrace
from jaxgen.families.likelihood import ConditionalLikelihood
from jaxgen.families.modifiers.mixture import membership_probabilities
from jaxgen.linalg.arrays import LinearMap
from jaxgen.model.joint import Design
from jaxgen.model.position import Dispersion, Errors, Position
from jaxgen.relationships.completion import NormalSource


class Report(eqx.Module):
    """The arrays with which a chain turns its position into a recorded draw, or into a row of its trace.

    `fixed` gives the table of fixed effects from the fixed vector, and `base_to_fixed` adds a base's means to it.
    `monitored_fixed` and `monitored_random`, by term, give the effects that the stop rule follows. `random` goes by
    covariance matrix, and the dicts by trait. `traced` counts the first fixed effects, which the summary reads, as it
    does the `locations`.
    """

    fixed: LinearMap
    base_to_fixed: LinearMap | None
    monitored_fixed: LinearMap
    monitored_random: tuple[MonitoredEffects, ...]
    random: tuple[TermReport, ...]
    single_record_effects: dict[int, list[SingleRecordEffect]]
    category_probabilities: dict[int, CategoryProbabilities]
    checks: tuple[Check, ...]
    traced: int = eqx.field(static=True)
    genotyped: GenotypedAnimals | None = None
    markers: MarkerReport | None = None
    locations: LocationTrace | None = None

    def dispersion(self, normal: NormalSource, position: Position) -> Dispersion:
        """All that the summary reads of a position."""
        genotyped = None if self.genotyped is None else self.genotyped.covariance(position)
        locations = None if self.locations is None else self.locations(normal, position)
        traced = position.fixed[: self.traced]
        return position.dispersion._replace(fixed=traced, genotyped=genotyped, locations=locations)

    def trace(self, normal: NormalSource, position: Position) -> Float[Array, " quantity"]:
        """What is kept of every cycle: the dispersion, and the sample of effects that the stop rule follows."""
        dispersion = self.dispersion(normal, position)
        random = [monitored(effects) for monitored, effects in zip(self.monitored_random, position.random, strict=True)]
        fixed = self.monitored_fixed @ position.fixed
        return jnp.concatenate([array.ravel() for array in jax.tree.leaves((dispersion, fixed, random))])

    def recorded_draw(self, normal: NormalSource, position: Position, design: Design) -> RecordedDraw:
        errors = design.errors(position)
        published = [report.published(report.effects_by_term(normal, position)) for report in self.random]
        trend = self._trend(published)
        scalings = [[jnp.exp(log_scalings) for log_scalings in state.scalings] for state in position.traits]

        likelihoods = [design.conditional_likelihood(trait, errors) for trait in range(len(position.traits))]
        pointwise = self._log_predictive(likelihoods, position, design)
        effects = ReportedEffects.of(self.fixed @ position.fixed, self.base_to_fixed, published, scalings, trend)
        averages = self._averages(position, published, errors, likelihoods, design)
        return RecordedDraw(effects, averages, jnp.stack(pointwise), self._checks(normal, position, errors, design))

    def marker_draw(self, normal: NormalSource, position: Position) -> MarkerDraw:
        assert self.markers is not None and self.genotyped is not None
        genetic = self.random[self.markers.report]
        return self.markers(position, self.genotyped, genetic.published(genetic.effects_by_term(normal, position)))

    def _trend(self, published: list[Published]) -> list[Float[Array, "reported cohort"]]:
        """The mean breeding values of each cohort, or an empty list if the model has no cohorts."""
        trend = []
        for report, effects in zip(self.random, published, strict=True):
            if report.cohorts is not None:
                trend.append(jnp.stack([report.cohorts @ component for component in effects.values]))
        return trend

    def _log_predictive(
        self, likelihoods: list[ConditionalLikelihood], position: Position, design: Design
    ) -> list[Float[Array, " row"]]:
        """By trait, each record's log density, with any genetic effect that enters no other record integrated out."""
        densities = []
        for trait, likelihood in enumerate(likelihoods):
            integrated_out = summed_given_relatives(self.single_record_effects.get(trait, []), position, design)
            densities.append(likelihood.log_predictive(position.traits[trait], integrated_out))
        return densities

    def _averages(
        self,
        position: Position,
        published: list[Published],
        errors: Errors,
        likelihoods: list[ConditionalLikelihood],
        design: Design,
    ) -> Averages:
        states = position.traits
        mixtures = [trait for trait, family in enumerate(design.families) if family.mixture]
        with_classes = [trait for trait, family in enumerate(design.families) if family.membership]
        log_joints = {trait: likelihoods[trait].log_joint(states[trait]) for trait in with_classes}
        deviance = design.deviance(errors) if design.has_deviance else None
        weights = {
            trait: jnp.exp(-state.inflation) for trait, state in enumerate(states) if state.inflation is not None
        }

        cumulative = {}
        for trait, probabilities in self.category_probabilities.items():
            genetic = published[probabilities.report]
            cumulative[trait] = probabilities.cumulative(design.families[trait], states[trait], position.fixed, genetic)

        memberships = {trait: membership_probabilities(log_joints[trait]) for trait in with_classes}
        deviations = {trait: design.deviations(errors)[trait] for trait in mixtures}
        return Averages(errors, deviance, weights, cumulative, memberships, deviations)

    def _checks(
        self, normal: NormalSource, position: Position, errors: Errors, design: Design
    ) -> Float[Array, "check 2"]:
        if not self.checks:
            return jnp.zeros((0, 2), errors.root.dtype)
        replicate = Replicate.draw(normal, errors, design)
        return jnp.stack([check(replicate, position, design) for check in self.checks])
