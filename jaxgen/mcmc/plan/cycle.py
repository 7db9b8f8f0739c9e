"""Choosing a model's moves, and their order."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from jaxgen.design.fixed.effects import FixedEffects
from jaxgen.design.random import LabelledTerm
from jaxgen.mcmc.plan.confounded import plan_confounded
from jaxgen.mcmc.plan.covariances import plan_component_variances, plan_covariances, plan_residual_rescaling
from jaxgen.mcmc.plan.shifts import plan_shifts
from jaxgen.mcmc.plan.terms import find_permanent_environments, plan_term, plan_term_effects
from jaxgen.mcmc.plan.traits import plan_renewal, plan_traits, without_hamiltonian_step
from jaxgen.model.fixed_terms import ColumnBlock, Columns
from jaxgen.model.joint import Design
from jaxgen.moves.collecting import Collector
from jaxgen.moves.effects.fixed import DrawColumns, DrawFactor
from jaxgen.moves.move import Cycle, Move, Repeat
from jaxgen.moves.traits.latent import DrawTrait
from jaxgen.problem.problem import Problem
from jaxgen.records.records import Records

# How often effects and covariance matrices move for each Hamiltonian step of the traits, where that is more than once.
_REPEATS_WITH_ONE_RELATED_TERM = 3
_REPEATS_WITH_SEVERAL_RELATED_TERMS = 4
_REPEATS_WITH_DEVIATES = 5  # whose overrelaxation keeps the effects drifting from one repeat to the next


def plan_cycle(problem: Problem, padded: bool = False) -> Cycle:
    """One iteration of the sampler. A `padded` cycle has the same shapes for any records on this design.

    The moves of R come before those of the effects, so that the compiler can drop the last update of the residuals,
    which nothing reads.
    """
    design = problem.design
    trait_moves = plan_traits(problem.families, problem.records, problem.fixed, problem.terms, design, padded)
    is_plain = np.array([family.is_plain for family in design.families])

    moves = plan_covariances(problem.parameters.matrices, design.residuals)
    moves += _fixed_moves(problem.fixed, design, draws_dense_columns=is_plain)
    moves += _random_moves(problem.terms, problem.records, design)
    moves += plan_confounded(problem.terms, design)
    moves = _repeated_if_worthwhile(moves, trait_moves, problem.terms, design)
    moves += plan_component_variances(problem.terms, problem.families, design)
    return Cycle((*trait_moves, *moves, *plan_shifts(problem.terms, problem.fixed, design)))


def plan_effects(problem: Problem) -> Cycle:
    """A cycle that leaves every covariance matrix and every family's parameters as they are.

    The model must have no effects on log variances.
    """
    design = problem.design
    trait_moves = plan_traits(problem.families, problem.records, problem.fixed, problem.terms, design)
    moves: list[Move] = [without_hamiltonian_step(move) for move in trait_moves]
    moves += _fixed_moves(problem.fixed, design, draws_dense_columns=np.ones(len(design.families), bool))
    permanent_environments = find_permanent_environments(problem.terms)
    for term_index, term in enumerate(problem.terms):
        moves.append(plan_term_effects(term_index, term, permanent_environments.get(term_index), design))
    return Cycle((*moves, *plan_shifts(problem.terms, problem.fixed, design)))


def _fixed_moves(fixed: FixedEffects, design: Design, draws_dense_columns: np.ndarray) -> Iterator[Move]:
    """The moves of the large factors, of the small terms, and of the large factors' base levels.

    `draws_dense_columns` says whose small terms move here, by trait. The others' belong to their Hamiltonian steps.
    """
    for factor_index, factor in enumerate(fixed.factors):
        yield DrawFactor(factor_index, Collector.plan(factor.grouping, design))

    no_columns = ColumnBlock.of(np.zeros((0, design.response.shape[1])))
    by_trait = zip(fixed.columns.by_trait, draws_dense_columns, strict=True)
    dense_columns = Columns(tuple(block if is_drawn else no_columns for block, is_drawn in by_trait))
    if dense_columns.size:
        places = np.flatnonzero(draws_dense_columns[fixed.columns.traits])
        yield DrawColumns.plan(dense_columns, sparse.eye_array(fixed.size, format="csc")[:, places], design)

    base_columns, base_directions = fixed.base_directions()
    if base_columns.size:
        yield DrawColumns.plan(base_columns, base_directions, design)


def _random_moves(terms: list[LabelledTerm], records: Records, design: Design) -> Iterator[Move]:
    """The moves of the independent terms, and then those of the related ones."""
    permanent_environments = find_permanent_environments(terms)
    for term_index in sorted(range(len(terms)), key=lambda index: not terms[index].is_independent):
        term = terms[term_index]
        yield from plan_term(term_index, terms, permanent_environments, design)
        yield from plan_residual_rescaling(term_index, term, records.observed, design)


def _repeated_if_worthwhile(
    moves: list[Move], trait_moves: list[DrawTrait], terms: list[LabelledTerm], design: Design
) -> list[Move]:
    """The moves of effects and covariance matrices, repeated if the traits' Hamiltonian steps are better made seldom.

    The variances of related effects mix more slowly than a family's parameters, and far more so if it has no latent
    values. With latent values, repeats pay only if integrating them out is expensive. Each repeat then renews them.
    """
    observations = [family.observation for family in design.families]
    related_terms = sum(not term.is_independent for term in terms)
    has_cheap_observation = any(not observation.is_expensive for observation in observations if observation is not None)
    if not trait_moves or not related_terms or has_cheap_observation:
        return moves
    redraws = [plan_renewal(move, design) for move in trait_moves if observations[move.distinct.trait] is not None]
    count = _REPEATS_WITH_ONE_RELATED_TERM if related_terms == 1 else _REPEATS_WITH_SEVERAL_RELATED_TERMS
    if any(observation is not None and observation.has_deviates for observation in observations):
        count = _REPEATS_WITH_DEVIATES
    return [Repeat((*redraws, *moves), count)]
