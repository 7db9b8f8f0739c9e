"""Choosing the moves of R and of structured covariance matrices, and those that trade variance with the residuals."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from jaxgen.design.covariances.matrix import CovarianceMatrix
from jaxgen.design.families import LabelledFamily
from jaxgen.design.random import LabelledTerm
from jaxgen.families.modifiers.mixture_parameters import ComponentRatios
from jaxgen.model.covariances.forms import Form
from jaxgen.model.covariances.priors import Conjugate, StructuredPrior, is_scalable
from jaxgen.model.covariances.residuals import Residuals
from jaxgen.model.joint import Design
from jaxgen.moves.covariances.component_variances import TradeComponentVariances
from jaxgen.moves.covariances.conjugate import DrawResidual
from jaxgen.moves.covariances.residual_rescaling import RescaleResiduals
from jaxgen.moves.covariances.structured import HamiltonianCovariances, MovedMatrix
from jaxgen.moves.move import Move
from jaxgen.spec.model import RESIDUAL

_LEAST_SHARE_OF_WHOLE_ROWS = 0.2


class _Coordinate(NamedTuple):
    """A free coordinate of a matrix. A λ that several matrices share has one `key`, but a `unit` in each of them."""

    key: Hashable
    unit: float


def plan_covariances(matrices: list[CovarianceMatrix], residuals: Residuals) -> list[Move]:
    """The moves of R and of any structured matrices. `matrices` are the random terms', and last R."""
    by_term: dict[int | None, CovarianceMatrix] = dict(enumerate(matrices[:-1]))
    prior = _prior_for_conjugate_draw(matrices[-1], residuals)
    if prior is None:
        return list(_structured_moves(by_term | {None: matrices[-1]}))
    return [DrawResidual(prior), *_structured_moves(by_term)]


def _prior_for_conjugate_draw(matrix: CovarianceMatrix, residuals: Residuals) -> Conjugate | None:
    """R's prior if a conjugate draw serves it, and otherwise None.

    That draw must fill in missing records. It is cheaper than the Hamiltonian move, but slow if few rows are whole.
    """
    prior = matrix.prior
    if not isinstance(prior, StructuredPrior):
        return prior
    patterns = residuals.patterns
    entries = matrix.pattern.size + matrix.pattern.covariance_count
    is_unconstrained = len(prior.form.free) == entries and not prior.form.paths
    share_of_whole_rows = np.average(patterns.observed.all(axis=0), weights=patterns.counts)
    can_fill_in = patterns.shrinkage is None and share_of_whole_rows >= _LEAST_SHARE_OF_WHOLE_ROWS
    return prior.whole if is_unconstrained and can_fill_in else None


def _structured_moves(by_term: dict[int | None, CovarianceMatrix]) -> Iterator[HamiltonianCovariances]:
    """The moves of the structured ones among these matrices. R's term is None.

    Matrices that share λs move together. A point holds each such λ once, in the units of its first matrix.
    """
    sharing = []
    place_in_point: dict[Hashable, int] = {}
    unit_in_point: dict[Hashable, float] = {}
    for term_index, matrix in by_term.items():
        prior = matrix.prior
        if not isinstance(prior, StructuredPrior):
            continue
        if not prior.form.shared:
            size = len(prior.form.free)
            yield HamiltonianCovariances((MovedMatrix(term_index, tuple(range(size)), prior, np.ones(size)),))
            continue

        coordinates = _free_coordinates(matrix, prior.form)
        for key, unit in coordinates:
            place_in_point.setdefault(key, len(place_in_point))
            unit_in_point.setdefault(key, unit)
        places = tuple(place_in_point[key] for key, _ in coordinates)
        factors = np.array([unit_in_point[key] / unit for key, unit in coordinates])
        sharing.append(MovedMatrix(term_index, places, prior, factors))
    if sharing:
        yield HamiltonianCovariances(tuple(sharing))


def _free_coordinates(matrix: CovarianceMatrix, form: Form) -> list[_Coordinate]:
    coordinates = {index: _Coordinate((matrix.name, index), 1.0) for index in form.free}
    for index, path in zip(form.shared, form.paths, strict=True):
        cause, effect = (matrix.components[end] for end in path)
        coordinates[index] = _Coordinate((cause.trait, effect.trait), effect.unit / cause.unit)
    return list(coordinates.values())


def plan_residual_rescaling(
    term_index: int, term: LabelledTerm, observed: np.ndarray, design: Design
) -> Iterator[RescaleResiduals]:
    """The move for the traits in which each record has a different animal or plot of a related term, if any.

    `observed` says which rows hold each trait.
    """
    if not term.has_free_levels:
        return
    traits = []
    components = []
    levels = []
    for component_index, component in enumerate(term.matrix.components):
        trait = component.trait
        is_of_record = component.role == "animal" or not (term.is_genetic or term.is_independent)
        is_direct_effect = is_of_record and component.is_plain_intercept and not component.source
        has_pooled_classes = bool(design.families[trait].pooled)  # whose prior would weigh the change too
        if not is_direct_effect or has_pooled_classes or not is_scalable(design.residuals.prior, [trait]):
            continue
        animal = term.by_row(component_index)
        if _are_known_and_distinct(animal[observed[trait]]):
            traits.append(trait)
            components.append(component_index)
            levels.append(np.where(observed[trait], animal, -1))
    if traits:
        yield RescaleResiduals(term_index, tuple(traits), tuple(components), tuple(levels))


def _are_known_and_distinct(animals: np.ndarray) -> bool:
    counts = np.bincount(animals + 1)  # the first is that of level −1
    return bool(counts[0] == 0 and counts.max() == 1)


def plan_component_variances(
    terms: list[LabelledTerm], families: list[LabelledFamily], design: Design
) -> Iterator[TradeComponentVariances]:
    """A move for each independent term that has an intercept in each component of a mixture."""
    for trait, family in enumerate(families):
        if not _has_free_component_variances(family):
            continue
        first_component = 0 if is_scalable(design.residuals.prior, [trait]) else 1
        components = tuple(range(first_component, family.trait.mixture_size))
        for term_index, term in enumerate(terms):
            rows = _rows_of_intercepts(term, trait, components)
            if rows:
                yield TradeComponentVariances(term_index, trait, components, rows)


def _has_free_component_variances(family: LabelledFamily) -> bool:
    """Whether a mixture's residual variances can move apart, with nothing but its records and their priors to weigh."""
    if RESIDUAL not in family.trait.by_component or not family.arrays.is_alone or family.arrays.pooled:
        return False
    return not any(restraint.is_exact for restraint in family.parameters.restraints[ComponentRatios.key])


def _rows_of_intercepts(term: LabelledTerm, trait: int, components: tuple[int, ...]) -> tuple[int, ...]:
    """The row of G for each of a mixture's components, or none if the term is not of the kind that moves."""
    grouping = term.arrays.grouping
    has_plain_levels = term.is_independent and grouping.has_single_cells and grouping.covariates is None
    if not has_plain_levels or not isinstance(term.arrays.prior, Conjugate):
        return ()
    row_of_part = {each.part: row for row, each in enumerate(term.matrix.components) if each.trait == trait}
    parts = [str(component + 1) for component in components]
    return tuple(row_of_part[part] for part in parts if part in row_of_part)
