"""Choosing a model's moves."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from jaxgen.design.random import LabelledTerm
from jaxgen.mcmc.plan.shifts import find_permanent_environment, plan_shifts
from jaxgen.mcmc.plan.traits import plan_trait, redrawing
from jaxgen.model.covariances.priors import Conjugate, Structured, is_scalable
from jaxgen.model.terms import ColumnBlock, Columns
from jaxgen.moves.collecting import Collector
from jaxgen.moves.covariances.conjugate import DrawResidual
from jaxgen.moves.covariances.residual_rescaling import RescaleResiduals
from jaxgen.moves.covariances.structured import HamiltonianCovariances, MovedMatrix
from jaxgen.moves.effects.fixed import DrawColumns, DrawFactor
from jaxgen.moves.move import Cycle, Move, Repeat
from jaxgen.moves.terms.covariances import DrawCovariance, Rescale, RescaleStructured
from jaxgen.moves.terms.log_variances import RescaleLogVariances
from jaxgen.moves.terms.parameters import DrawTermParameters
from jaxgen.moves.terms.steps import DrawLogVarianceTerm, DrawTerm, Step, Within
from jaxgen.problem.problem import Problem
from jaxgen.spec.model import is_segregation
from jaxgen.spec.trait import LOGVAR

_CHEAP_ROUNDS = 4  # of the steps of an independent term that the records say little about


def plan_cycle(problem: Problem, padded: bool = False) -> Cycle:
    """Moves of the residuals come first, so that the compiler can drop the last update of them, which nothing reads.

    A `padded` cycle has the same shapes for any records on this design.
    """
    design = problem.design
    expensive = [plan_trait(t, problem, padded) for t, family in enumerate(design.families) if not family.is_plain]
    moves: list[Move] = [DrawResidual()] * isinstance(design.residuals.prior, Conjugate)
    moves += [
        *_structured_moves(problem),
        *_fixed_moves(problem, np.array([family.is_plain for family in design.families])),
    ]
    for at, term in sorted(enumerate(problem.terms), key=lambda item: not item[1].is_independent):
        moves += [*_term_moves(at, term, problem), *_residual_moves(at, term, problem)]
        if term.estimates_parameters:
            moves.append(DrawTermParameters(at, term.parameters.free_directions()))
    # The variances of related effects mix more slowly than a trait's shape: far more so if it has no latent values.
    hidden = {t: family.observation for t, family in enumerate(design.families) if family.observation is not None}
    related = sum(not term.is_independent for term in problem.terms)
    if expensive and related and all(own.is_expensive for own in hidden.values()):
        redraws = (redrawing(move) for move in expensive if move.distinct.trait in hidden)
        moves = [Repeat((*redraws, *moves), 3 if related == 1 else 4)]
    return Cycle((*expensive, *moves, *plan_shifts(problem)))


def plan_effects(problem: Problem) -> Cycle:
    """A cycle that leaves every covariance matrix and shape as it is. There must be no effects on log variances."""
    design, moves = problem.design, list[Move]()
    moves += [redrawing(plan_trait(t, problem)) for t, family in enumerate(design.families) if not family.is_plain]
    moves += _fixed_moves(problem, np.ones(len(design.families), bool))
    for at, term in enumerate(problem.terms):
        draw = term.relationship.plan_draw(term.arrays)
        collect = Collector.plan(term.arrays.grouping, design)
        moves.append(DrawTerm(at, (draw,), 1, None, find_permanent_environment(term, problem.terms), collect))
    return Cycle((*moves, *plan_shifts(problem)))


def _structured_moves(problem: Problem) -> Iterator[Move]:
    """Matrices that share λs move together. A point holds each of those once, in the units of its first matrix."""
    together, places, units = [], dict[object, int](), dict[object, float]()
    for term, matrix in zip([*range(len(problem.terms)), None], problem.parameters.matrices, strict=True):
        if not isinstance(prior := matrix.prior, Structured):
            continue
        free, components = prior.form.free, matrix.components
        if not prior.form.shared:
            yield HamiltonianCovariances((MovedMatrix(term, tuple(range(len(free))), prior, np.ones(len(free))),))
            continue
        own: dict[int, tuple[object, float]] = {at: ((matrix.name, at), 1.0) for at in free}
        for at, (a, b) in zip(prior.form.shared, prior.form.paths, strict=True):
            own[at] = (components[a].trait, components[b].trait), components[b].unit / components[a].unit
        factors = np.array([units.setdefault(key, unit) / unit for key, unit in own.values()])
        together.append(
            MovedMatrix(term, tuple(places.setdefault(key, len(places)) for key, _ in own.values()), prior, factors)
        )
    if together:
        yield HamiltonianCovariances(tuple(together))


def _fixed_moves(problem: Problem, plain: np.ndarray) -> Iterator[Move]:
    """The dense columns of a trait that is not `plain` belong to its own move."""
    fixed, design, empty = problem.fixed, problem.design, ColumnBlock.of(np.zeros((0, len(problem.records))))
    yield from (DrawFactor(at, Collector.plan(factor.grouping, design)) for at, factor in enumerate(fixed.factors))
    dense = Columns(tuple(block if own else empty for block, own in zip(fixed.columns.by_trait, plain, strict=True)))
    directions = sparse.eye_array(fixed.size, format="csc")[:, np.flatnonzero(plain[fixed.columns.traits])]
    for columns, own in (dense, directions), fixed.base_directions():
        if columns.size:
            yield DrawColumns.plan(columns, own, design)


def _rounds(at: int, problem: Problem) -> int:
    """The records say least about segregation, and about the permanent environments of several traits."""
    term = problem.terms[at]
    if term.arrays.prior is None:
        return 1
    permanent_terms = (
        permanent.term for other in problem.terms if (permanent := find_permanent_environment(other, problem.terms))
    )
    return (
        _CHEAP_ROUNDS
        if len(term.features) > 1 and at in permanent_terms
        else 1 + is_segregation(term.relationship.source)
    )


def _residual_moves(at: int, labelled: LabelledTerm, problem: Problem) -> Iterator[Move]:
    """For the traits in which every record has an animal of its own."""
    found = []
    for k, own in enumerate(labelled.matrix.components):
        if own.role == "animal" and not (own.part or own.slope or own.source):
            observed, level = problem.records.observed[own.trait], labelled.by_row(k)
            uses = np.bincount(level[observed] + 1)
            is_pooled = bool(problem.design.families[own.trait].pooled)  # its prior would weigh the change too
            is_free = is_scalable(problem.design.residuals.prior, [own.trait]) and not is_pooled
            if not uses[0] and uses.max() == 1 and is_free:
                found.append((own.trait, k, np.where(observed, level, -1)))
    if found:
        yield RescaleResiduals(at, *zip(*found, strict=True))


def _term_moves(at: int, labelled: LabelledTerm, problem: Problem) -> Iterator[Move]:
    """Effects on means move given those on log variances, and then the other way round."""
    term, is_logvar = labelled.arrays, np.array([c.part == LOGVAR for c in labelled.matrix.components])
    is_split, is_conjugate = is_logvar.any() and not is_logvar.all(), isinstance(term.prior, Conjugate)
    steps: list[Step]
    if not is_logvar.all():
        part = term.restricted(np.flatnonzero(~is_logvar).tolist()) if is_split else None
        draw = labelled.relationship.plan_draw(term)
        steps = [Within(draw) if is_split else draw, *[DrawCovariance(), Rescale()] * is_conjugate]
        if isinstance(term.prior, Structured) and term.prior.form.free != term.prior.form.shared and not is_split:
            steps.append(RescaleStructured())
        collect = Collector.plan((part or term).grouping, problem.design)
        yield DrawTerm(
            at, tuple(steps), _rounds(at, problem), part, find_permanent_environment(labelled, problem.terms), collect
        )
    if is_logvar.any():
        part = term.restricted(np.flatnonzero(is_logvar).tolist()) if is_split else None
        walk = labelled.relationship.plan_log_variance_draw(term)
        steps = [Within(walk) if is_split else walk, *[DrawCovariance()] * (is_conjugate and not is_split)]
        yield DrawLogVarianceTerm(
            at,
            (*steps, *[RescaleLogVariances()] * is_conjugate),
            _CHEAP_ROUNDS if labelled.is_independent and is_conjugate else 1,
            part,
        )
