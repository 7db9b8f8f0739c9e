"""Choosing a model's moves, from which of its terms are confounded."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from jaxgen.design.aliasing import independent_columns
from jaxgen.design.problem import Problem
from jaxgen.design.random import Feature, LabelledTerm
from jaxgen.model.evidence import Grouping
from jaxgen.model.structures import Independent
from jaxgen.model.terms import Block, Columns
from jaxgen.sampler.covariances import DrawCovariance, Rescale
from jaxgen.sampler.fixed import DrawColumns, DrawFactor
from jaxgen.sampler.move import Cycle, Move
from jaxgen.sampler.plan_trait import plan_trait
from jaxgen.sampler.random_terms import DrawIndependent, DrawTerm, Twin
from jaxgen.sampler.residual_covariance import DrawResidual, ExploreResidual
from jaxgen.sampler.shifts import ShiftAgainstColumns, ShiftNested
from jaxgen.sampler.sweep import Sweep


def plan_cycle(problem: Problem) -> Cycle:
    """Moves of the residuals come first, so that the compiler can drop the last update of them, which nothing reads."""
    residuals = problem.design.residuals
    moves: list[Move] = [
        plan_trait(t, problem) for t, family in enumerate(problem.design.families) if not family.is_plain
    ]
    if residuals.prior is not None:
        is_conjugate = residuals.complete and len(residuals.free) == len(residuals.scale)
        moves.append(DrawResidual() if is_conjugate else ExploreResidual())
    moves += _fixed_moves(problem)
    for at, term in sorted(enumerate(problem.terms), key=lambda item: not _is_independent(item[1])):
        draw = DrawIndependent() if _is_independent(term) else Sweep.plan(term.term)
        steps = (draw,) if term.term.prior is None else (draw, DrawCovariance(), Rescale())
        moves.append(DrawTerm(at, steps, None if _is_independent(term) else _twin(term, problem.terms)))
    for at in range(len(problem.terms)):
        moves += [*_nested_shifts(at, problem), *_column_shifts(at, problem)]
    return Cycle(tuple(moves))


def _is_independent(term: LabelledTerm) -> bool:
    return isinstance(term.term.structure, Independent)


def _fixed_moves(problem: Problem) -> Iterator[Move]:
    """The dense columns of a trait that is not plain belong to its own move."""
    fixed, design = problem.fixed, problem.design
    yield from (DrawFactor(at) for at in range(len(fixed.factors)))
    plain = np.array([family.is_plain for family in design.families])
    dense = Columns(
        tuple(
            block if own else Block.of(np.zeros((0, len(block.cell))))
            for block, own in zip(fixed.columns.by_trait, plain, strict=True)
        )
    )
    directions = sparse.eye_array(fixed.size, format="csc")[:, np.flatnonzero(plain[fixed.columns.traits])]
    for columns, own in (dense, directions), fixed.base_directions():
        if columns.size:
            yield DrawColumns.plan(columns, own, design)


def _within(inner: Grouping, outer: Grouping) -> np.ndarray | None:
    """The outer cell of each inner cell, if none lies in two."""
    both = (inner.cell >= 0) & (outer.cell >= 0)
    within = np.zeros(inner.size, int)
    within[inner.cell[both]] = outer.cell[both]
    return within if (within[inner.cell[both]] == outer.cell[both]).all() else None


def _twin(genetic: LabelledTerm, terms: list[LabelledTerm]) -> Twin | None:
    cells = genetic.term.grouping
    for at, term in enumerate(terms):
        levels = term.term.grouping
        if _is_independent(term) and set(term.features) <= set(genetic.features) and (levels.cell >= 0).all():
            level_of_cell, cell_of_level = _within(cells, levels), _within(levels, cells)
            if level_of_cell is not None and cell_of_level is not None and levels.size == cells.size:
                return Twin(at, tuple(map(genetic.features.index, term.features)), level_of_cell, cell_of_level)
    return None


def _nested_shifts(at: int, problem: Problem) -> Iterator[Move]:
    inner, fixed = problem.terms[at], problem.fixed
    if not _is_independent(inner):
        return
    outers: list[tuple[int, bool, Grouping, list[Feature]]] = [
        *((k, True, factor.grouping, fixed.factor_features[k]) for k, factor in enumerate(fixed.factors)),
        *(
            (k, False, t.term.grouping, t.features)
            for k, t in enumerate(problem.terms)
            if _is_independent(t) and k != at
        ),
    ]
    for outer, is_fixed, grouping, features in outers:
        shared = [feature for feature in inner.features if feature in features and not feature[1]]
        if shared and (within := _within(inner.term.grouping, grouping)) is not None:
            components = (tuple(map(own.index, shared)) for own in (inner.features, features))
            members = 1.0 * np.bincount(within, minlength=grouping.size)
            yield ShiftNested(at, outer, is_fixed, next(components), next(components), within, members)


def _column_shifts(at: int, problem: Problem) -> Iterator[Move]:
    term, fixed = problem.terms[at], problem.fixed
    grouping, profiles, directions = term.term.grouping, [], []
    for feature in term.term.features:
        trait = grouping.traits[feature]
        basis = fixed.bases[trait]
        cell = grouping.cell[basis.rows]
        covariate = np.ones(len(cell)) if grouping.covariates is None else grouping.covariates[feature, basis.rows]
        if _is_independent(term):
            candidates = _level_profiles([covariate, *basis.natural], covariate, cell, grouping.size)
        else:
            candidates, cell = np.ones((1, term.term.structure.size)), np.zeros_like(cell)
        mimicked = [_is_negligible(basis.fit(column)[1], column) for column in candidates[:, cell] * covariate]
        own = np.linalg.qr(candidates[mimicked][independent_columns(candidates[mimicked])].T)[0].T
        profiles.append(own)
        directions += [fixed.placed(trait, basis.fit(profile[cell] * covariate)[0]) for profile in own]
    if directions:
        yield ShiftAgainstColumns.plan(at, profiles, np.array(directions).T, problem.design)


def _level_profiles(columns: list[np.ndarray], covariate: np.ndarray, cell: np.ndarray, size: int) -> np.ndarray:
    """The level effects that reproduce a column, for the columns where some do."""
    squares = np.maximum(np.bincount(cell, covariate**2, size), 1e-300)
    fits = ((column, np.bincount(cell, covariate * column, size) / squares) for column in columns)
    return np.reshape(
        [fit for column, fit in fits if _is_negligible(column - fit[cell] * covariate, column)], (-1, size)
    )


def _is_negligible(left: np.ndarray, column: np.ndarray) -> bool:
    return bool(np.linalg.norm(left) < 1e-9 * np.linalg.norm(column))
