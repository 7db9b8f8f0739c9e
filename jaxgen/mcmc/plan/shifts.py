"""Finding the terms that are confounded, and the moves that free them."""

from collections.abc import Iterator

import numpy as np

from jaxgen.design.random import Feature, LabelledTerm
from jaxgen.linalg.aliasing import independent_columns
from jaxgen.model.grouping import Grouping
from jaxgen.model.terms import Columns
from jaxgen.moves.effects.shifts import ShiftAgainstColumns, ShiftNested
from jaxgen.moves.move import Move
from jaxgen.moves.terms.steps import AbsorbedPermanentEnvironment
from jaxgen.problem.problem import Problem
from jaxgen.spec.trait import LOGVAR

_MOST_GROUP_PROFILES, _MOST_ENTRIES = 48, 2e7  # beyond these, neighbouring groups share a profile
_NEARLY_MIMICKED = 0.5  # of a column's length


def plan_shifts(problem: Problem) -> Iterator[Move]:
    for at in range(len(problem.terms)):
        yield from _nested_shifts(at, problem)
        if not problem.terms[at].estimates_parameters:
            yield from _column_shifts(at, problem)


def _within(inner: Grouping, outer: Grouping) -> np.ndarray | None:
    """The outer cell of each inner cell, if none lies in two."""
    both = (inner.cell >= 0) & (outer.cell >= 0)
    within = np.zeros(inner.size, int)
    within[inner.cell[both]] = outer.cell[both]
    return within if (within[inner.cell[both]] == outer.cell[both]).all() else None


def find_permanent_environment(related: LabelledTerm, terms: list[LabelledTerm]) -> AbsorbedPermanentEnvironment | None:
    pairs, cells = zip(related.arrays.features, related.matrix.components, strict=True), related.arrays.grouping
    features = [related.features[k] for k in sorted({feature for feature, c in pairs if c.part != LOGVAR})]
    for at, term in enumerate(() if related.is_independent else terms):
        levels = term.arrays.grouping
        if term.is_independent and set(term.features) <= set(features) and (levels.cell >= 0).all():
            if (level_of_cell := _within(cells, levels)) is None:
                continue
            cell_of_level = np.full(levels.size, -1)
            cell_of_level[level_of_cell] = np.arange(cells.size)
            if (cell_of_level[levels.cell] == cells.cell).all():
                return AbsorbedPermanentEnvironment(
                    at, tuple(map(features.index, term.features)), level_of_cell, cell_of_level
                )
    return None


def _nested_shifts(at: int, problem: Problem) -> Iterator[Move]:
    inner, fixed = problem.terms[at], problem.fixed
    if not inner.is_independent:
        return
    outers: list[tuple[int, bool, Grouping, list[Feature]]] = [
        *((k, True, factor.grouping, fixed.factor_features[k]) for k, factor in enumerate(fixed.factors)),
        *(
            (k, False, t.arrays.grouping, t.features)
            for k, t in enumerate(problem.terms)
            if t.is_independent and k != at
        ),
    ]
    for outer, is_fixed, grouping, features in outers:
        shared = [feature for feature in inner.features if feature in features and not feature[1]]
        if shared and (within := _within(inner.arrays.grouping, grouping)) is not None:
            components = (tuple(map(own.index, shared)) for own in (inner.features, features))
            members = 1.0 * np.bincount(within, minlength=grouping.size)
            yield ShiftNested(at, outer, is_fixed, next(components), next(components), within, members)


def _column_shifts(at: int, problem: Problem) -> Iterator[Move]:
    term, fixed, rows = problem.terms[at], problem.fixed, len(problem.records)
    grouping, groups, profiles, directions = term.arrays.grouping, _group_profiles(term), [], []
    left: list[list[np.ndarray]] = [[] for _ in fixed.bases]
    for k, (feature, component) in enumerate(zip(term.arrays.features, term.matrix.components, strict=True)):
        basis = fixed.bases[component.trait]
        level = term.by_row(k)[basis.rows]
        covariate = (level >= 0) * (1.0 if grouping.covariates is None else grouping.covariates[feature, basis.rows])
        if component.part:
            candidates = np.zeros((0, term.arrays.precision.size))
        else:
            candidates = _candidates(term, [covariate, *basis.natural], covariate, level)
            columns, limit = candidates[:, level] * covariate, 1e-9 if term.is_independent else _NEARLY_MIMICKED
            mimicked = [_is_below(basis.fit(column)[1], limit, column) for column in columns]
            candidates = np.concatenate([candidates[mimicked], groups])
        profiles.append(np.linalg.qr(candidates[independent_columns(candidates)].T)[0].T)
        for column in profiles[-1][:, level] * covariate:
            coordinates, rest = basis.fit(column)
            directions.append(fixed.placed(component.trait, coordinates))
            left[component.trait].append(np.zeros(rows))
            left[component.trait][-1][basis.rows] = 0 if _is_below(rest, 1e-9, column) else rest
    if directions:
        leftover = Columns.of(np.reshape(own, (-1, rows)) for own in left) if any(map(np.any, left)) else None
        yield ShiftAgainstColumns.plan(at, profiles, np.array(directions).T, leftover, problem.design)


def _candidates(term: LabelledTerm, columns: list[np.ndarray], covariate: np.ndarray, level: np.ndarray) -> np.ndarray:
    """For related levels, their shares of the genes. For independent ones, any effects that reproduce a column."""
    size = term.arrays.precision.size
    if not term.is_independent:
        return term.relationship.common_profiles()
    squares = np.maximum(np.bincount(level, covariate**2, size), 1e-300)
    fits = ((column, np.bincount(level, covariate * column, size) / squares) for column in columns)
    return np.reshape([fit for x, fit in fits if _is_below(x - fit[level] * covariate, 1e-9, x)], (-1, size))


def _group_profiles(term: LabelledTerm) -> np.ndarray:
    """Each animal's share of the genes of each unknown-parent group."""
    entries_of_each = len(term.matrix.components) * (term.arrays.precision.size + len(term.arrays.grouping.cell))
    return term.relationship.group_profiles(int(np.clip(_MOST_ENTRIES / entries_of_each, 1, _MOST_GROUP_PROFILES)))


def _is_below(left: np.ndarray, share: float, column: np.ndarray) -> bool:
    return bool(np.linalg.norm(left) < share * np.linalg.norm(column))
