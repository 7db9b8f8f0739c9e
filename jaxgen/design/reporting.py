"""What a run reports of the effects, and the sample of them that its stop rule follows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from jaxgen.data.pedigree import Pedigree
from jaxgen.design.parameters import reported_components
from jaxgen.design.random import LabelledTerm
from jaxgen.model.arrays import linear_map
from jaxgen.model.report import Report, TermReport

_WATCHED = 8  # effects of each term, and twice as many fixed ones


@dataclass(frozen=True)
class Reporting:
    """A `Report` with its labels: the fixed effects' rows and offsets, each term's components, and what is watched."""

    report: Report
    fixed: pd.DataFrame
    contrasts: sparse.csr_array
    components: list[list[str]]
    watched: list[str]


def plan_reporting(
    fixed: pd.DataFrame,
    contrasts: sparse.csr_array,
    terms: list[LabelledTerm],
    traits: list[str],
    pedigree: Pedigree | None,
) -> Reporting:
    # Every small term before a second level of any large one.
    varying = fixed[np.diff(contrasts.indptr) > 0]
    rows = (
        varying.groupby("component", sort=False).cumcount().sort_values(kind="stable").index[: 2 * _WATCHED].to_numpy()
    )
    watched = [f"{component}[{level}]" for component, level in fixed.loc[rows, ["component", "level"]].to_numpy()]

    reports, components = [], []
    for term in terms:
        reported = reported_components(term.matrix, traits)
        held = term.held
        sample = _sample(term, np.flatnonzero(held < len(term.levels)))
        trend = None if term.completion is None or pedigree is None else _trend(pedigree.generation[held])
        reports.append(
            TermReport(np.array(list(reported.values())) * term.matrix.units, term.completion, sample, trend)
        )
        components.append(list(reported))
        labels = [*term.levels[held[sample]], *([] if trend is None else ["trend"])]
        watched += [f"{component.name}[{label}]" for component in term.matrix.components for label in labels]
    return Reporting(
        Report(linear_map(contrasts), linear_map(contrasts[rows]), tuple(reports)),
        fixed,
        contrasts,
        components,
        watched,
    )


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
