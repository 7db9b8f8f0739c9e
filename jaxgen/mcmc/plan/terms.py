"""Choosing the steps of each random term, and finding the permanent environments that they absorb."""

from collections.abc import Iterator

import numpy as np

from jaxgen.design.random import LabelledTerm
from jaxgen.mcmc.plan.shared import carried_pens
from jaxgen.mcmc.plan.shifts import outer_cells
from jaxgen.model.covariances.priors import Conjugate, StructuredPrior
from jaxgen.model.joint import Design
from jaxgen.model.terms import RandomTerm
from jaxgen.moves.collecting import Collector
from jaxgen.moves.move import Move
from jaxgen.moves.terms.covariances import DrawCovariance, Rescale, RescaleStructured
from jaxgen.moves.terms.draw import AbsorbedPermanentEnvironment, DrawLogVarianceTerm, DrawTerm, DrawTermWithParameters
from jaxgen.moves.terms.log_variances import RescaleLogVariances
from jaxgen.moves.terms.parameters import DrawTermParameters
from jaxgen.moves.terms.shared import RescaleOnRows
from jaxgen.moves.terms.steps import GivenOtherComponents, JointStep, Step
from jaxgen.spec.model import is_segregation
from jaxgen.spec.trait import LOGVAR

# The steps of a term that the records say little about are taken in several rounds.
_INDEPENDENT_ROUNDS = 4  # whose steps are cheap
_RELATED_ROUNDS = 2

PermanentEnvironments = dict[int, AbsorbedPermanentEnvironment]
"""By the index of the related term that absorbs each."""


def plan_term(
    term_index: int, terms: list[LabelledTerm], permanent_environments: PermanentEnvironments, design: Design
) -> Iterator[Move]:
    """Effects on means move given those on log variances, and then the other way round. Any parameters come last."""
    term = terms[term_index]
    is_on_log_variance = np.array([component.part == LOGVAR for component in term.matrix.components])
    joint_draw = _joint_draw(term)
    if not is_on_log_variance.all():
        part = _part(term.arrays, ~is_on_log_variance)
        permanent = permanent_environments.get(term_index)
        collect = Collector.plan((part or term.arrays).grouping, design)
        if joint_draw is None:
            steps = _steps_on_means(term, is_restricted=part is not None)
        else:
            steps = tuple(_covariance_steps(term, is_restricted=part is not None))
            yield DrawTermWithParameters(term_index, part, permanent, collect, joint_draw)
        if not (part or term.arrays).grouping.has_single_cells:
            rescalings = tuple(step for step in steps if isinstance(step, Rescale | RescaleStructured))
            steps = tuple(step for step in steps if not isinstance(step, Rescale | RescaleStructured))
        else:
            rescalings = ()
        if steps:
            rounds = _rounds_on_means(term_index, term, permanent_environments)
            yield DrawTerm(term_index, part, permanent, collect, steps, rounds)
        if rescalings:
            yield RescaleOnRows(term_index, part, rescalings, carried_pens(term, part or term.arrays, terms))
    if is_on_log_variance.any():
        part = _part(term.arrays, is_on_log_variance)
        steps = tuple(_steps_on_log_variances(term, is_restricted=part is not None))
        rounds = _INDEPENDENT_ROUNDS if term.is_independent and isinstance(term.arrays.prior, Conjugate) else 1
        yield DrawLogVarianceTerm(term_index, steps, rounds, part)
    if term.estimates_parameters and joint_draw is None:
        yield DrawTermParameters(term_index, term.parameters.free_directions())


def _joint_draw(term: LabelledTerm) -> JointStep | None:
    if not term.estimates_parameters:
        return None
    return term.relationship.plan_joint_draw(term.arrays, term.parameters.free_directions())


def plan_term_effects(
    term_index: int, term: LabelledTerm, permanent: AbsorbedPermanentEnvironment | None, design: Design
) -> DrawTerm:
    """The move of a term's effects that leaves their covariance matrix as it is."""
    draw = term.relationship.plan_draw(term.arrays)
    collect = Collector.plan(term.arrays.grouping, design)
    return DrawTerm(term_index, part=None, permanent=permanent, collect=collect, steps=(draw,), rounds=1)


def _part(term: RandomTerm, is_kept: np.ndarray) -> RandomTerm | None:
    """The term restricted to some components, or None if these are all that it has."""
    return None if is_kept.all() else term.restricted(np.flatnonzero(is_kept).tolist())


def _steps_on_means(term: LabelledTerm, is_restricted: bool) -> tuple[Step, ...]:
    if isinstance(term.arrays.prior, Conjugate) and not is_restricted:
        draw_with_covariance = term.relationship.plan_draw_with_covariance(term.arrays)
        if draw_with_covariance is not None:
            return draw_with_covariance, Rescale()
    draw = term.relationship.plan_draw(term.arrays)
    return GivenOtherComponents(draw) if is_restricted else draw, *_covariance_steps(term, is_restricted)


def _covariance_steps(term: LabelledTerm, is_restricted: bool) -> Iterator[Step]:
    prior = term.arrays.prior
    if isinstance(prior, Conjugate):
        yield DrawCovariance()
        yield Rescale()
    elif isinstance(prior, StructuredPrior) and prior.form.free != prior.form.shared and not is_restricted:
        yield RescaleStructured()


def _steps_on_log_variances(term: LabelledTerm, is_restricted: bool) -> Iterator[Step]:
    draw = term.relationship.plan_log_variance_draw(term.arrays)
    yield GivenOtherComponents(draw) if is_restricted else draw
    if isinstance(term.arrays.prior, Conjugate):
        if not is_restricted:  # if it is, the steps on means draw the whole matrix
            yield DrawCovariance()
        yield RescaleLogVariances()


def _rounds_on_means(term_index: int, term: LabelledTerm, permanent_environments: PermanentEnvironments) -> int:
    """The records say least about segregation, and about the permanent environments of several traits.

    They also say little about how the effects of several links go together, such as direct and maternal ones.
    Effects in a mixture's components take one round, since further ones would undo its overrelaxation.
    """
    if term.arrays.prior is None or any(component.is_in_mixture_component for component in term.matrix.components):
        return 1
    is_permanent_environment = any(permanent.term == term_index for permanent in permanent_environments.values())
    if is_permanent_environment and len(term.features) > 1:
        return _INDEPENDENT_ROUNDS
    has_several_links = len(term.arrays.levels) > 1
    return _RELATED_ROUNDS if has_several_links or is_segregation(term.relationship.source) else 1


def find_permanent_environments(terms: list[LabelledTerm]) -> PermanentEnvironments:
    """For each related term, the first independent term that has one level for each of its cells, if there is one."""
    related = {index: term for index, term in enumerate(terms) if not term.is_independent and not term.shared}
    independent = {index: term for index, term in enumerate(terms) if term.is_independent}
    permanent_environments = {}
    for related_index, related_term in related.items():
        for independent_index, independent_term in independent.items():
            permanent = _absorbed(independent_index, independent_term, related_term)
            if permanent is not None:
                permanent_environments[related_index] = permanent
                break
    return permanent_environments


def _absorbed(term_index: int, independent: LabelledTerm, related: LabelledTerm) -> AbsorbedPermanentEnvironment | None:
    """An independent term as the permanent environment of a related one, or None if it is not that."""
    components = zip(related.arrays.features, related.matrix.components, strict=True)
    not_on_log_variances = {feature for feature, component in components if component.part != LOGVAR}
    related_features = [related.features[feature] for feature in sorted(not_on_log_variances)]
    cells = related.arrays.grouping
    levels = independent.arrays.grouping
    if not set(independent.features) <= set(related_features) or (levels.cell < 0).any():
        return None

    level_of_cell = outer_cells(cells, levels)
    if level_of_cell is None:
        return None
    cell_of_level = np.full(levels.size, -1)
    cell_of_level[level_of_cell] = np.arange(cells.size)
    if (cell_of_level[levels.cell] != cells.cell).any():
        return None
    features = tuple(related_features.index(feature) for feature in independent.features)
    return AbsorbedPermanentEnvironment(term_index, features, level_of_cell, cell_of_level)
