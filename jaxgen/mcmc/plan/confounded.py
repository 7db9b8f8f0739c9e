"""Finding the variances that a dense term's is confounded with, and the axes along which they are traded."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import linalg

from jaxgen.design.random import LabelledTerm
from jaxgen.model.covariances.priors import Conjugate, is_scalable
from jaxgen.model.covariances.residuals import Residuals
from jaxgen.model.joint import Design
from jaxgen.moves.covariances.confounded import ChangeOfAxes, CommonAxes, TradeConfounded
from jaxgen.moves.covariances.sources import ResidualSource, TermSource, VarianceSource

_MOST_LEVELS = 2000  # of any term that trades, since each pair needs its eigenvectors and two dense matrices
_LEAST_CONFOUNDING = 30  # with less, a cycle without trades is so much cheaper that it mixes faster


def plan_confounded(terms: list[LabelledTerm], design: Design) -> Iterator[TradeConfounded]:
    """The move for the first dense term, if the records can hardly tell it from other terms on the same cells.

    It trades with every such term, and with the residuals if it has one record at each level.
    """
    tradable = [index for index, term in enumerate(terms) if _is_tradable(term)]
    dense = next((index for index in tradable if terms[index].relationship.is_dense), None)
    if dense is None:
        return
    partners = [index for index in tradable if index != dense and _share_cells(terms[dense], terms[index])]
    related = [index for index in partners if not terms[index].is_independent]
    independent = [index for index in partners if terms[index].is_independent]
    if not related:
        return

    level_of_row = terms[dense].by_row(0)
    levels, first_rows = np.unique(level_of_row, return_index=True)
    row_of_cell = first_rows[levels >= 0]
    traded = [_term_source(index, terms[index], row_of_cell) for index in (dense, *related)]
    if _confounding([each.relationships for each in traded]) < _LEAST_CONFOUNDING:
        return

    traded += [_term_source(index, terms[index], row_of_cell) for index in independent]
    if _has_free_residual_variance(design) and len(row_of_cell) == len(level_of_row):
        traded.append(_residual_source(design.residuals, row_of_cell))
    to_home, axes = _all_axes([each.relationships for each in traded])
    yield TradeConfounded(tuple(each.source for each in traded), to_home, axes)


def _is_tradable(term: LabelledTerm) -> bool:
    """Whether it is a small term of intercepts on a trait's mean, with one unknown variance and a fixed, full A."""
    arrays = term.arrays
    has_one_variance = len(arrays.features) == 1 and isinstance(arrays.prior, Conjugate)
    is_intercept = arrays.grouping.has_single_cells and arrays.grouping.covariates is None
    is_on_mean = not term.matrix.components[0].part
    has_fixed_matrix = term.has_free_levels and not term.estimates_parameters and not arrays.precision.flat_count
    is_small = arrays.precision.size <= _MOST_LEVELS
    return has_one_variance and is_intercept and is_on_mean and has_fixed_matrix and is_small


def _share_cells(term: LabelledTerm, other: LabelledTerm) -> bool:
    """Whether the two act on one trait, and divide the same rows into the same groups."""
    levels, other_levels = np.unique([term.by_row(0), other.by_row(0)], axis=1)
    is_one_to_one = len(levels) == len(np.unique(levels)) == len(np.unique(other_levels))
    have_same_rows = np.array_equal(levels < 0, other_levels < 0)
    return term.arrays.predictors == other.arrays.predictors and is_one_to_one and have_same_rows


def _has_free_residual_variance(design: Design) -> bool:
    is_one_plain_trait = design.predictor_count == 1 and design.families[0].is_plain
    residuals = design.residuals
    return is_one_plain_trait and residuals.patterns.complete and is_scalable(residuals.prior, [0])


class _RelatedSource(NamedTuple):
    """A `source`, and the `relationships` that it gives the cells."""

    source: VarianceSource
    relationships: Float[np.ndarray, "cell cell"]


def _term_source(term_index: int, term: LabelledTerm, row_of_cell: np.ndarray) -> _RelatedSource:
    """With A⁻¹ in blocks for the cells and the other levels, the others' regression on the cells is −(Aᵒᵒ)⁻¹Aᵒᶜ."""
    assert term.arrays.prior is not None
    precision = term.arrays.precision
    levels = term.by_row(0)[row_of_cell]
    others = np.setdiff1d(np.arange(precision.size), levels)
    inverse = precision.times_on_host(np.eye(precision.size))
    between = inverse[np.ix_(others, levels)]
    regression = -np.linalg.solve(inverse[np.ix_(others, others)], between)
    relationships = np.linalg.inv(inverse[np.ix_(levels, levels)] + between.T @ regression)
    return _RelatedSource(TermSource(levels, term.arrays.prior, term_index, others, regression), relationships)


def _residual_source(residuals: Residuals, row_of_cell: np.ndarray) -> _RelatedSource:
    assert residuals.prior is not None
    weights = residuals.scale[0, row_of_cell] ** 2
    return _RelatedSource(ResidualSource(row_of_cell, residuals.prior), np.diag(1 / weights))


def _confounding(relationships: list[np.ndarray]) -> float:
    """Roughly the cycles that an independent draw would take without trades.

    That is the largest sampling variance of an estimated share of the variance, times the number of cells. It comes
    from Fisher's information, as if these matrices and the residuals had equal shares.
    """
    cells = len(relationships[0])
    matrices = [*(matrix / matrix.diagonal().mean() for matrix in relationships), np.eye(cells)]
    inverse = np.linalg.inv(np.mean(matrices, axis=0))
    weighted = [inverse @ matrix for matrix in matrices]
    information = [[0.5 * np.sum(first * second.T) for second in weighted] for first in weighted]
    return cells * np.linalg.inv(information + np.eye(len(matrices))).diagonal().max()


def _all_axes(relationships: list[np.ndarray]) -> tuple[ChangeOfAxes, tuple[CommonAxes, ...]]:
    """The axes that the first matrix has in common with each other one, and the way to the first of these."""
    first, second, *others = relationships
    to_home, to_cells, shares_at_home = _diagonalised(first, second)
    first_at_home = np.diag(shares_at_home[0])
    all_axes = [CommonAxes(ChangeOfAxes(), shares_at_home)]
    for other in others:
        from_home, back_home, shares = _diagonalised(first_at_home, to_home @ other @ to_home.T)
        all_axes.append(CommonAxes(ChangeOfAxes(from_home, back_home), shares))
    return ChangeOfAxes(to_home, to_cells), tuple(all_axes)


def _diagonalised(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The matrix that makes two covariance matrices diagonal, its inverse, and their diagonals, which sum to 1."""
    total = first + second
    shares, axes = linalg.eigh(first, total)
    return axes.T, total @ axes, np.array([shares, 1 - shares])
