"""What a run reports of the effects, and the sample of them that its stop rule follows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from jaxgen.data.pedigree import Pedigree
from jaxgen.design.families import LabelledFamily
from jaxgen.design.fixed import FixedEffects
from jaxgen.design.parameters import reported_components
from jaxgen.design.random import GENETIC, LabelledTerm
from jaxgen.model.arrays import linear_map
from jaxgen.model.report import Chances, OwnEffect, Report, TermReport

_WATCHED = 8  # effects of each term, and twice as many fixed ones


@dataclass(frozen=True)
class Reporting:
    """A `Report` with its labels: the fixed effects' rows and offsets, each term's components, and what is watched."""

    report: Report
    fixed: pd.DataFrame
    contrasts: sparse.csr_array
    components: list[list[str]]
    watched: list[str]
    aliasing: list[str]


def plan_reporting(
    fixed: FixedEffects, terms: list[LabelledTerm], families: list[LabelledFamily], pedigree: Pedigree | None
) -> Reporting:
    table, contrasts, aliasing = fixed.contrasts()
    # Every small term before a second level of any large one.
    turn = table[np.diff(contrasts.indptr) > 0].groupby("component", sort=False).cumcount()
    rows = turn.sort_values(kind="stable").index[: 2 * _WATCHED].to_numpy()
    watched = [f"{component}[{level}]" for component, level in table.loc[rows, ["component", "level"]].to_numpy()]

    reports, components = [], []
    for term in terms:
        reported = reported_components(term.matrix, [family.trait.name for family in families])
        sample = _sample(term, np.flatnonzero(term.held < len(term.levels)))
        trend = None if term.completion is None or pedigree is None else _trend(pedigree.generation[term.held])
        combinations = np.array(list(reported.values())) * term.matrix.units
        reports.append(TermReport(combinations, term.completion, sample, trend))
        components.append(list(reported))
        labels = [*term.levels[term.held[sample]], *([] if trend is None else ["trend"])]
        watched += [f"{component.name}[{label}]" for component in term.matrix.components for label in labels]

    own_effects, chances = {}, {}
    for at, term in enumerate(terms):
        for trait, family in enumerate(families if term.matrix.name == GENETIC else []):
            intercepts = tuple(k for k, c in enumerate(term.matrix.components) if c.trait == trait and not c.slope)
            if own := _own_effect(at, term, intercepts, family.family.count):
                own_effects[trait] = own
            if intercepts and family.trait.is_ordinal:
                chances[trait] = Chances(at, intercepts, fixed.average(trait), family.classes[""])
    report = Report(linear_map(contrasts), linear_map(contrasts[rows]), tuple(reports), own_effects, chances)
    return Reporting(report, table, contrasts, components, watched, aliasing)


def _own_effect(at: int, labelled: LabelledTerm, intercepts: tuple[int, ...], count: np.ndarray) -> OwnEffect | None:
    term = labelled.term
    for component in (k for k in intercepts if labelled.matrix.components[k].role == "animal"):
        level = term.levels[term.links[component]][term.grouping.cell]
        only = (np.bincount(level + 1, count)[level + 1] == 1) & (count == 1)
        if only.any():
            return OwnEffect(at, component, level, only / (term.structure.whitening() ** 2).sum(axis=0)[level])
    return None


def _sample(term: LabelledTerm, named: np.ndarray) -> np.ndarray:
    """Levels from the best connected to the least, leaning to the former, which mix slowest and matter most."""
    ties = np.bincount(term.term.structure.whitening().indices)
    reached = np.array(term.term.levels)[:, term.term.grouping.cell].ravel()
    ranking = named[np.argsort(-(ties + np.bincount(reached + 1, minlength=len(ties) + 1)[1:])[named], kind="stable")]
    count = max(2, _WATCHED // len(term.matrix.components))
    return ranking[np.unique(np.geomspace(1, max(len(named), 1), count).astype(int) - 1)[: len(named)]]


def _trend(generation: np.ndarray) -> np.ndarray | None:
    """The weights of the regression of genetic value on generation."""
    centred = generation - generation.mean()
    return centred / (centred @ centred) if centred.any() else None
