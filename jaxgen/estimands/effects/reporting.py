"""What a run reports of the effects, and the sample of them that its stop rule follows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from jaxgen.design.covariances.components import reported_components
from jaxgen.design.families import LabelledFamily
from jaxgen.design.fixed.effects import Contrasts, FixedEffects
from jaxgen.design.random import LabelledTerm
from jaxgen.estimands.checks.plan import plan_checks
from jaxgen.estimands.effects.magnitudes import within_float32
from jaxgen.estimands.effects.origins import common_level, into_average_record, into_fixed_effects
from jaxgen.estimands.effects.report import (
    CategoryProbabilities,
    MonitoredEffects,
    Report,
    SingleRecordEffect,
    TermReport,
)
from jaxgen.estimands.publishing import base_weights, cohorts, indices
from jaxgen.linalg.arrays import linear_map
from jaxgen.linalg.ordering import at_ranks, tally
from jaxgen.records.population import Population
from jaxgen.records.records import Records
from jaxgen.spec.model import Model

_WATCHED = 8  # effects of each term, and twice as many fixed ones


@dataclass(frozen=True)
class Reported:
    """The effects of one covariance matrix or, with several breeds, the sums of those of all genetic ones.

    `components` holds each reported one's weights on a term's own.
    """

    terms: dict[int, LabelledTerm]
    components: dict[str, np.ndarray]

    @property
    def first(self) -> LabelledTerm:
        return next(iter(self.terms.values()))

    def scales(self, factors: np.ndarray) -> np.ndarray:
        """What carries each component to its trait's final Box-Cox scale, given each trait's factor."""
        own = [factors[c.trait] if c.is_on_mean else 1 for c in self.first.matrix.components]
        return np.array([own[abs(weights).argmax()] for weights in self.components.values()])


@dataclass(frozen=True)
class Reporting:
    """A `Report` with the labels of its random effects, its trend, its checks and what it watches."""

    report: Report
    random: list[Reported]
    cohorts: pd.DataFrame | None
    checks: list[str]
    watched: list[str]
    base_to_fixed: sparse.csr_array | None


def plan_reporting(
    model: Model,
    records: Records,
    fixed: FixedEffects,
    terms: list[LabelledTerm],
    families: list[LabelledFamily],
    population: Population | None,
    traced: int,
) -> Reporting:
    random, reports, trend = _reported(model, terms), [], None
    base_to_fixed = None
    for own in random:
        first, base = own.first, None
        if first.is_genetic:
            base = base_weights(model, first.levels, first.size, population)
            trend = cohorts(model, first.size, population)
        if base is not None:
            base_to_fixed = into_fixed_effects(first.matrix.components, fixed, records)
            base_to_fixed.resize(base_to_fixed.shape[0], len(own.components))  # indices and the like add nothing
        common_levels = {at: level for at, term in own.terms.items() if (level := common_level(term))}
        completions = {at: term.relationship.completion for at, term in own.terms.items()}
        combinations = np.array(list(own.components.values())) * first.matrix.units
        by_year = linear_map(trend[1]) if trend and first.is_genetic else None
        reports.append(TermReport(completions, common_levels, combinations, base, by_year))

    rows, watched = _watched_fixed(fixed.contrasts)
    watches = tuple(_watch(term, trend and trend[1]) for term in terms)
    for term, watch in zip(terms, watches, strict=True):
        labels = [*term.levels[term.held[watch.levels]], *([] if watch.trend is None else ["trend"])]
        watched += [f"{component.name}[{label}]" for component in term.matrix.components for label in labels]

    single_record_effects, category_probabilities = {}, {}
    for at, own in ((at, own) for at, own in enumerate(random) if own.first.is_genetic):
        for trait, family in enumerate(families):
            components = enumerate(own.first.matrix.components)
            intercepts = tuple(k for k, c in components if c.trait == trait and not c.slope and not c.part)
            single_record_effects[trait] = [
                *filter(
                    None, (_single_record_effect(*part, intercepts, family.arrays.count) for part in own.terms.items())
                )
            ]
            if intercepts and family.arrays.is_liability:
                additions = into_average_record(trait, own.first.matrix.components, records)
                category_probabilities[trait] = CategoryProbabilities(
                    at, intercepts, fixed.average(trait), family.variance.classes[""], additions
                )

    checks, contrasts = plan_checks(model, terms, records), fixed.contrasts.matrix
    matrix = within_float32(contrasts, contrasts)
    of_base = None if base_to_fixed is None else linear_map(within_float32(base_to_fixed, contrasts))
    maps = linear_map(matrix), of_base, linear_map(matrix[rows])
    report = Report(
        *maps, watches, tuple(reports), single_record_effects, category_probabilities, tuple(checks.values()), traced
    )
    return Reporting(report, random, trend and trend[0], list(checks), watched, base_to_fixed)


def _reported(model: Model, terms: list[LabelledTerm]) -> list[Reported]:
    found = []
    for level in dict.fromkeys(term.matrix.level for term in terms):
        own = Reported({at: term for at, term in enumerate(terms) if term.matrix.level == level}, {})
        own.components.update(reported_components(own.first.matrix.components, model.names))
        own.components.update(indices(model, own.components) if own.first.is_genetic else {})
        found.append(own)
    return found


def _watched_fixed(contrasts: Contrasts) -> tuple[np.ndarray, list[str]]:
    """Every small term comes before a second level of any large one."""
    table = contrasts.table
    turn = table[np.diff(contrasts.matrix.indptr) > 0].groupby("component", sort=False).cumcount()
    rows = turn.sort_values(kind="stable").index[: 2 * _WATCHED].to_numpy()
    return rows, [f"{component}[{level}]" for component, level in table.loc[rows, ["component", "level"]].to_numpy()]


def _single_record_effect(
    at: int, term: LabelledTerm, intercepts: tuple[int, ...], count: np.ndarray
) -> SingleRecordEffect | None:
    if term.estimates_parameters:
        return None
    for component in (k for k in intercepts if term.matrix.components[k].role == "animal"):
        level = term.by_row(component)
        only = (np.bincount(level + 1, count)[level + 1] == 1) & (count == 1) & (level >= 0)
        if only.any():
            return SingleRecordEffect(at, component, level, only / term.diagonal[level])
    return None


def _watch(term: LabelledTerm, years: sparse.csr_array | None) -> MonitoredEffects:
    """Levels from the best connected to the least, leaning to the former, which mix slowest and matter most."""
    named = np.flatnonzero(term.held < len(term.levels))
    reached = np.concatenate([level[term.arrays.grouping.cell] for level in term.arrays.levels])
    connections = term.diagonal + tally(reached, len(term.held))
    count = max(2, _WATCHED // len(term.matrix.components))
    ranks = np.unique(np.geomspace(1, max(len(named), 1), count).astype(int) - 1)[: len(named)]
    sample = named[at_ranks(-connections[named], ranks)]
    generations = term.relationship.generations()
    if generations is None:
        return MonitoredEffects(sample, None)
    # The trend is the regression of genetic value on birth year, or else on generation.
    time = generations if years is None else np.arange(1, years.shape[0] + 1) @ (years > 0)
    time, dated = time[term.held], years is None or time[term.held] > 0
    centred = (time - np.mean(time, where=dated)) * dated if np.any(dated) else 0 * time
    return MonitoredEffects(sample, centred / (centred @ centred) if centred.any() else None)
