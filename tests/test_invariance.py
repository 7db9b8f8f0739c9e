"""Every move, and every whole cycle, must leave the joint distribution of parameters and records unchanged.

Many worlds are drawn from the prior, each with records that follow from its parameters. A move is applied to
each, and bounded statistics are compared in pairs before and after. A flat prior of fixed effects cannot be drawn from,
and need not be: the moves treat any value alike, so the residuals stand in for them.
"""

import pkgutil
from dataclasses import replace

import equinox as eqx
import jax
import numpy as np
import pytest
from scipy import stats

from jaxgen.distributions import multipliers
from jaxgen.distributions.noise import Noise
from jaxgen.families.modifiers import boxcox, pooling
from jaxgen.families.outcomes import positive_counts
from jaxgen.families.outcomes.poisson_log_rates import LogRateConditional
from jaxgen.linalg import blocks
from jaxgen.model import location_priors
from jaxgen.model.covariances import forms, priors
from jaxgen.model.covariances.residuals import Residuals
from jaxgen.model.shared_grouping import SharedGrouping
from jaxgen.moves import metropolis
from jaxgen.moves.covariances import component_variances
from jaxgen.moves.covariances.conjugate import draw_root_factor
from jaxgen.moves.move import Move, Repeat, State
from jaxgen.moves.terms import covariances
from jaxgen.moves.terms.draw import DrawLogVarianceTerm, DrawTerm, TermMove
from jaxgen.moves.terms.shared import RescaleOnRows
from jaxgen.moves.terms.steps import Step
from jaxgen.moves.traits import reparameterisation
from jaxgen.moves.traits.deviates import RelaxDeviates
from jaxgen.moves.traits.hamiltonian import HamiltonianStep
from jaxgen.moves.traits.latent import DrawTrait
from jaxgen.moves.traits.steps import TraitStep
from jaxgen.relationships.genomic import block
from jaxgen.relationships.markers.draws.share_moves import DrawMarkersAndShares
from jaxgen.relationships.markers.priors import MixedMarkers
from jaxgen.runtime import devices
from jaxgen.spec.registry import RELATIONSHIPS
from tests import cases
from tests.conftest import quick_only
from tests.prior_traits import total_sd
from tests.worlds import level_root, marker_levels, worlds

REPEATS = 5
FALSE_ALARM = 1e-4  # for each move
ALL = cases.NAMES + cases.FAMILIES + cases.STRUCTURES + cases.SEVERAL_PREDICTORS + cases.GENOMIC
ALL += cases.SEVERAL_LEVELS + cases.RELATED

# Each kind of move, in the cases that try it hardest. The validation run takes every move of every case.
EACH_KIND = {
    "animal": ["DrawResidual", "DrawColumns", "DrawCovariance", "Rescale", "SweepOverParents"],
    "repeated": ["DrawFactor", "DrawIndependent", "ShiftNested", "SweepOverParents"],
    "maternal": ["Rescale"],
    "sparse": ["GibbsByTile"],
    "pens": ["SweepOverParents", "Rescale"],
    "singles": ["DrawResidual", "RescaleResiduals"],
    "scores": ["HamiltonianStep"],
    "crossed_scores": ["DrawFactor"],
    "binary": ["RandomWalkMetropolis"],
    "small_classes": ["DrawCovariance", "Rescale"],
    "limits": ["RandomWalkMetropolis", "HamiltonianStep"],
    "crosses": ["ShiftAgainstColumns"],
    "peeled": ["DrawByPeeling"],
    "metafounders": ["ShiftAgainstColumns"],
    "recursive": ["HamiltonianCovariances", "RescaleStructured"],
    "infected": ["HamiltonianStep", "TradeComponentVariances"],
    "inflated": ["HamiltonianStep", "RelaxDeviates"],
    "uniform": ["GivenOtherComponents", "MetropolisIndependent", "RescaleLogVariances", "HamiltonianStep"],
    "genotyped_dams": ["SweepThenGenotyped"],
    "gblup_dams": ["DrawCollapsed"],
    "bayes_r_dams": ["DrawTermWithParameters", "DrawCovariance"],
    "bayes_c_animal": ["DrawTermWithParameters"],
    "marker_scores": ["DrawMarkers"],
    "marker_uniformity": ["GivenOtherComponents"],
    "dense_matrices": ["DrawCollapsed"],
    "epistatic": ["TradeConfounded"],
    "dominant": ["DrawFamiliesThenAnimals"],
    "dominant_subclasses": ["DrawFamiliesThenAnimals"],
    "fields": ["DrawTermWithParameters", "ShiftAgainstColumns"],
    "series": ["DrawTermWithParameters"],
}


def statistics(problem, positions, scaled_residuals):
    """Bounded functions of all unknowns, and of their products, by world."""
    totals = list(_parameters(positions))
    singles = []
    for values in _many_valued(problem, positions, scaled_residuals):
        _, kinds, size = values.shape
        singles.append(values.reshape(len(values), -1))
        products = values @ values.swapaxes(1, 2) / size
        totals += [products[:, *np.tril_indices(kinds)] - 0.5, values.sum(axis=2) / np.sqrt(size)]
    single = np.tanh(np.hstack(singles))
    total = np.tanh(np.hstack(totals))
    first, second = np.tril_indices(total.shape[1])
    return np.hstack([single, single**2, total, total[:, first] * total[:, second]])


def _parameters(positions):
    """Log SDs, correlations and the families' parameters, each roughly centred on 0."""
    for root in positions.dispersion.roots:
        sds = np.linalg.norm(root, axis=2)
        correlation = root @ root.swapaxes(1, 2) / sds[:, None] / sds[..., None]
        yield np.log(sds)
        yield correlation[:, *np.tril_indices(sds.shape[1], -1)]
    for values in positions.term_parameters.values():
        yield np.log(values.shares) + 1 if "shares" in values else values.rho
    centring = {"thresholds": lambda x: x - 1, "log_nu": lambda x: x / 2 - 1, "shifts": lambda x: x / 2 - 1}
    for unknowns in positions.traits:
        for key, vector in unknowns.parameters.items():
            yield centring[key](vector) if key in centring else vector


def _many_valued(problem, positions, scaled_residuals):
    """The unknowns that have a value for each level or row, with axes of world, component and level."""
    for term, (z, _) in zip(problem.terms, positions.random, strict=True):
        root = level_root(term)
        whitened = z @ np.linalg.pinv(root).T
        assert np.quantile(abs(whitened @ root.T - z), 0.9999) < 1e-3, "some effects are not the sums of their sources"
        yield whitened
        if not term.has_free_levels:
            yield z[..., marker_levels(term)]
        if term.estimates_parameters and term.has_free_levels:
            yield np.concatenate([z[..., 1:], z[..., :-1]], axis=1)
        elif term.estimates_parameters:
            yield (z[:, :1, marker_levels(term)] != 0) - 0.5
    yield scaled_residuals / np.linalg.norm(positions.residual_root, axis=2, keepdims=True)
    for unknowns, is_observed in zip(positions.traits, problem.records.observed, strict=True):
        for log_scalings in unknowns.scalings:
            yield log_scalings[:, None]
        for by_row in unknowns.inflation, unknowns.component, unknowns.liability:
            if by_row is not None:
                yield by_row[:, None, is_observed]
    for effects in _fixed_effects_with_priors(problem, positions):
        yield effects[:, None]


def _fixed_effects_with_priors(problem, positions):
    """They are given in roughly their priors' SDs."""
    for prior in problem.design.location_priors:
        if isinstance(prior, location_priors.EffectsPrior) and prior.columns:
            count = len(prior.columns)
            scale = total_sd(prior, positions.dispersion.roots, positions.traits[prior.trait])
            yield (positions.fixed[:, prior.columns] / scale - prior.centre[:count]) * np.sqrt(prior.precision[:count])
    for trait, basis in enumerate(problem.fixed.bases):
        if problem.design.families[trait].pooled:
            yield positions.fixed[:, problem.fixed.places[trait][basis.starts[0] :]]


def _with_records(design, records):
    families = []
    for family, of_trait in zip(design.families, records, strict=True):
        zeros = family.zeros and replace(family.zeros, is_zero=of_trait.is_zero)
        families.append(replace(family, observation=of_trait.observation, boxcox=of_trait.boxcox, zeros=zeros))
    response = jax.numpy.stack([of_trait.response for of_trait in records])
    return replace(design, response=response, families=tuple(families))


def _scaled_residuals(state, design):
    return design.deviations(state.errors) * design.scaled(state.errors).scale


def _repeat(move, design, key, position, records):
    """For one world: the first scaled residuals, the last position, its scaled residuals, and how stale they were."""
    design = _with_records(design, records)
    start = State.at(position, design)
    keys = jax.random.split(key, REPEATS)
    end, _ = jax.lax.scan(lambda state, key: (move(key, state, design), None), start, keys)
    fresh = State.at(end.position, design)
    is_counted = design.widened(design.residuals.scale - 1) > -1  # all but the missing records
    staleness = (end.residual - fresh.residual) * is_counted / (1 + abs(fresh.residual))
    return _scaled_residuals(start, design), end.position, _scaled_residuals(fresh, design), staleness


def _share_moved(move, start, end):
    """The share of worlds in which a move has changed what it is meant to."""
    redraws_only = isinstance(move, DrawTrait) and not any(isinstance(step, HamiltonianStep) for step in move.steps)
    redraws_only |= isinstance(move, RelaxDeviates)

    def monitored(positions):
        return jax.tree.leaves(positions if redraws_only else (positions.fixed, positions.random, positions.dispersion))

    has_moved = np.zeros(len(start.fixed), bool)
    for before, after in zip(monitored(start), monitored(end), strict=True):
        has_moved |= (before != after).reshape(len(has_moved), -1).any(axis=1)
    return has_moved.mean()


def excess(name, move):
    """The largest z-score of a change in a statistic's mean, as a multiple of its Bonferroni bound."""
    posterior, start, records = worlds(name)
    keys = jax.random.split(jax.random.key(0), len(start.fixed))
    # A new function each time, so that no trace is reused from before an error was planted.
    in_all_worlds = jax.vmap(lambda *arguments: _repeat(*arguments), (None, None, 0, 0, 0))
    run = jax.jit(in_all_worlds, compiler_options=devices.compiler_options(jax.default_backend()))
    results = jax.tree.map(np.float64, run(move, posterior.design, keys, start, records))
    start_residuals, end, end_residuals, staleness = results
    assert np.quantile(np.abs(staleness).max(axis=(1, 2)), 0.99) < 1e-3, "the residuals are stale"
    assert _share_moved(move, start, end) > 0.25, "it hardly moves"

    before = statistics(posterior.problem, jax.tree.map(np.float64, start), start_residuals)
    change = statistics(posterior.problem, end, end_residuals) - before
    assert np.isfinite(change).all()
    # The floor keeps float32's rounding, in statistics that a move leaves alone, from counting as a change.
    z = change.mean(axis=0) / np.maximum(change.std(axis=0) / np.sqrt(len(keys)), 1e-6)
    return np.abs(z).max() / stats.norm.isf(FALSE_ALARM / (2 * z.size))


def _without_repeats(moves):
    for move in moves:
        yield from move.moves if isinstance(move, Repeat) else [move]


def single_moves(name):
    """Each move of a cycle by its place and kind, with the steps of a random term or a trait taken one at a time."""
    moves = {}
    for move_index, move in enumerate(_without_repeats(worlds(name).posterior.moves)):
        if isinstance(move, DrawTerm | DrawLogVarianceTerm | DrawTrait | RescaleOnRows):
            for step_index, step in enumerate(move.steps):
                moves[f"{move_index}.{step_index} {type(step).__name__}"] = replace(move, steps=(step,))
        else:
            moves[f"{move_index} {type(move).__name__}"] = move
    return moves


def _kind(label):
    return label.split()[1]


def assert_invariant(name, moves):
    excesses = {label: round(float(excess(name, move)), 2) for label, move in moves.items()}
    assert max(excesses.values()) < 1, str(excesses)


@pytest.mark.parametrize("name", EACH_KIND)
def test_each_kind_of_move_leaves_the_distribution_unchanged(name):
    kinds = set(EACH_KIND[name])
    moves = {label: move for label, move in single_moves(name).items() if _kind(label) in kinds}
    assert {_kind(label) for label in moves} == kinds
    assert_invariant(name, moves)


@pytest.mark.parametrize("name", quick_only(ALL, "animal", "repeated"))
def test_the_cycle_leaves_the_distribution_unchanged(name):
    assert_invariant(name, {"cycle": worlds(name).posterior.cycle})


@pytest.mark.gpu
@pytest.mark.skipif(jax.default_backend() != "gpu", reason="JAX finds no GPU")
@pytest.mark.parametrize("name", ["repeated", "maternal", "robust"])
def test_a_gpus_cycle_leaves_the_distribution_unchanged(name):
    assert_invariant(name, {"cycle": worlds(name).posterior.cycle})


@pytest.mark.validation
@pytest.mark.parametrize("name", ALL)
def test_every_move_leaves_the_distribution_unchanged(name):
    assert_invariant(name, single_moves(name))


def test_every_kind_of_move_is_tried_alone():
    for entry in RELATIONSHIPS:  # their steps are defined only once they are imported
        pkgutil.resolve_name(entry.relationship)
    subclasses = Move.__subclasses__() + TermMove.__subclasses__() + Step.__subclasses__() + TraitStep.__subclasses__()
    kinds = {subclass.__name__ for subclass in subclasses if "jaxgen" in subclass.__module__}
    tried_otherwise = {
        "Cycle",
        "Repeat",
        "TermMove",
        "DrawTerm",
        "DrawLogVarianceTerm",
        "DrawTrait",
        "RescaleOnRows",
        "MetropolisByTile",  # inside `GivenOtherComponents`
        "DrawGenomicLogVariances",  # likewise
        "DrawMarkersReversibly",  # inside that
        "DrawGenotyped",  # inside `SweepThenGenotyped`
        "DrawTermParameters",  # in test_autoregression.py
        "DrawCheckerboard",  # inside `DrawWithCorrelations`
        "DrawDenseLevels",  # in test_dominance.py
    }
    assert kinds - tried_otherwise == set().union(*EACH_KIND.values())


def _move(name, kind):
    """The last move of this kind in the case's cycle."""
    return [move for label, move in single_moves(name).items() if _kind(label) == kind][-1]


@pytest.mark.validation
def test_a_missing_jacobian_of_the_scalings_is_caught(monkeypatch):
    restored = reparameterisation._restored

    def without_jacobian(standardised, prior):
        logs, _ = restored(standardised, prior)
        return logs, prior.log_density(logs)

    monkeypatch.setattr(reparameterisation, "_restored", without_jacobian)
    assert excess("limits", _move("limits", "HamiltonianStep")) > 1


@pytest.mark.validation
def test_scalings_whose_mean_is_not_1_are_caught(monkeypatch):
    def wrong_prior(log_excess):
        alpha = 1 + jax.numpy.exp(log_excess)
        return multipliers.LogInverseGamma(alpha, alpha)

    monkeypatch.setattr("jaxgen.moves.traits.multipliers.scaling_prior", wrong_prior)
    assert excess("limits", _move("limits", "RandomWalkMetropolis")) > 1


def test_a_missing_jacobian_is_caught(monkeypatch):
    monkeypatch.setattr(covariances, "log_root_density", lambda prior, root: prior.log_density(root))
    assert excess("animal", _move("animal", "Rescale")) > 1


@pytest.mark.validation
@pytest.mark.parametrize("kind", ["DrawCovariance", "Rescale"])
def test_a_covariance_that_ignores_the_priors_that_it_scales_is_caught(monkeypatch, kind):
    monkeypatch.setattr(location_priors.Locations, "log_density", lambda self, total_variance: 0 * total_variance)
    assert excess("small_classes", _move("small_classes", kind)) > 1


@pytest.mark.validation
def test_a_step_that_ignores_the_prior_of_pooled_classes_is_caught(monkeypatch):
    monkeypatch.setattr(pooling.PooledClasses, "log_density", lambda self, predictors, counts: 0)
    assert excess("scores", _move("scores", "HamiltonianStep")) > 1


@pytest.mark.validation
@pytest.mark.parametrize("kind", ["HamiltonianStep", "RelaxDeviates"])
def test_log_rates_that_are_taken_to_be_normal_are_caught(monkeypatch, kind):
    monkeypatch.setattr(LogRateConditional, "drop", lambda self, t: 0.5 * (t / self.width) ** 2)
    assert excess("inflated", _move("inflated", kind)) > 1


@pytest.mark.validation
def test_counts_beyond_a_hurdle_that_may_be_0_are_caught(monkeypatch):
    monkeypatch.setattr(positive_counts, "mean_count", lambda rate: rate)
    assert excess("hurdle", _move("hurdle", "RelaxDeviates")) > 1


@pytest.mark.validation
def test_a_trade_of_variances_that_leaves_the_effects_behind_is_caught(monkeypatch):
    monkeypatch.setattr(component_variances._OneWayLayout, "carried", lambda self, effects, growth: effects)
    assert excess("infected", _move("infected", "TradeComponentVariances")) > 1


@pytest.mark.validation
def test_a_trade_that_leaves_the_ancestors_behind_is_caught():
    move = _move("epistatic", "TradeConfounded")
    dense, pedigree, residuals = move.sources
    without_ancestors = replace(pedigree, regression=0 * pedigree.regression)
    assert excess("epistatic", replace(move, sources=(dense, without_ancestors, residuals))) > 1


@pytest.mark.validation
def test_a_trade_that_ignores_the_priors_that_it_scales_is_caught(monkeypatch):
    monkeypatch.setattr(location_priors.Locations, "log_density", lambda self, total_variance: 0 * total_variance)
    assert excess("epistatic_scores", _move("epistatic_scores", "TradeConfounded")) > 1


def test_a_wrong_degree_of_freedom_is_caught(monkeypatch):
    monkeypatch.setattr(priors.InverseWishart, "degrees_of_freedom", lambda self, p: self.df + np.ones(2, "float32"))
    assert excess("maternal", _move("maternal", "DrawCovariance")) > 1


def test_overrelaxed_covariances_settle_on_their_inverse_wishart():
    """Overrelaxation changes a distribution slowly, so this takes many steps, and from far away."""
    scale = np.array([[4, 1.5, -1], [1.5, 2, 0.5], [-1, 0.5, 3]])
    count = 9
    prior = priors.InverseWishart(np.zeros((3, 3), "float32"), np.float32(0))
    data_root = np.float32(np.linalg.cholesky(scale))

    def step(root, key):
        scatter = blocks.square(blocks.solve_lower(root, data_root))
        return blocks.product(root, draw_root_factor(Noise(key, "float32"), prior, root, scatter, count)), 0

    start = np.diag(np.float32([5, -0.1, 1]))
    keys = jax.random.split(jax.random.key(0), (20_000, 100))
    roots = np.float64(jax.jit(jax.vmap(lambda keys: jax.lax.scan(step, start, keys)[0]))(keys))
    ours = roots @ roots.mT
    theirs = stats.invwishart(count, scale).rvs(100_000, random_state=0)
    for row, column in zip(*np.tril_indices(3), strict=True):
        assert stats.ks_2samp(ours[:, row, column], theirs[:, row, column]).pvalue > FALSE_ALARM / 6


def test_a_slightly_wrong_relationship_is_caught():
    def tie_weights(move):
        return [stack.ties.weight for stack in move.steps[0].others.stacks]

    sweep = _move("animal", "SweepOverParents")
    wrong = eqx.tree_at(tie_weights, sweep, replace_fn=lambda weight: 0.95 * weight)
    assert excess("animal", wrong) > 1


@pytest.mark.validation
def test_a_draw_of_genotyped_animals_that_ignores_their_relatives_is_caught(monkeypatch):
    move = _move("genotyped_dams", "SweepThenGenotyped")
    monkeypatch.setattr(block.DrawGenotyped, "_from_relatives", lambda self, precision, z: 0)
    assert excess("genotyped_dams", move) > 1


@pytest.mark.validation
def test_a_draw_of_markers_without_its_auxiliary_records_is_caught():
    move = _move("marker_scores", "DrawMarkers")
    wrong = eqx.tree_at(lambda move: move.steps[0].relatives.ties.values, move, replace_fn=lambda values: 0 * values)
    assert excess("marker_scores", wrong) > 1


@pytest.mark.validation
def test_shares_that_ignore_the_markers_likelihoods_are_caught(monkeypatch):
    """Their step given the effects would hide much of the error, so the joint move is taken alone, and far."""
    monkeypatch.setattr("jaxgen.relationships.markers.draws.share_moves._STEP", 2)
    monkeypatch.setattr(DrawMarkersAndShares, "_given_effects", lambda self, noise, log_prior, prior, markers: prior)
    move = _move("bayes_c_animal", "DrawTermWithParameters")
    assert excess("bayes_c_animal", move) < 1
    monkeypatch.setattr(MixedMarkers, "log_marginal_likelihoods", lambda self, likelihood: 0 * likelihood.score[0])
    assert excess("bayes_c_animal", move) > 1


@pytest.mark.validation
def test_a_missing_proposal_ratio_of_log_variances_is_caught(monkeypatch):
    monkeypatch.setattr(metropolis.Proposal, "log_ratio", lambda self, step, here, there: 0 * step[0])
    assert excess("uniform", _move("uniform", "MetropolisIndependent")) > 1


@pytest.mark.validation
def test_a_missing_box_cox_jacobian_is_caught(monkeypatch):
    monkeypatch.setattr(boxcox.BoxCox, "log_jacobian", lambda self, values: 0 * self.logs)
    assert excess("uniform", _move("uniform", "HamiltonianStep")) > 1


@pytest.mark.validation
def test_missing_residuals_that_are_filled_in_without_noise_are_caught(monkeypatch):
    filled_in = Residuals.filled_in
    monkeypatch.setattr(Residuals, "filled_in", lambda self, root, e, normals: filled_in(self, root, e, 0 * normals))
    assert excess("singles", _move("singles", "DrawResidual")) > 1


@pytest.mark.validation
def test_a_missing_jacobian_of_a_path_is_caught(monkeypatch):
    monkeypatch.setattr(forms.Form, "log_standardising", lambda self, coordinates: 0 * coordinates[self.size :])
    assert excess("recursive", _move("recursive", "HamiltonianCovariances")) > 1


@pytest.mark.validation
def test_pen_mates_that_are_drawn_without_their_auxiliary_records_are_caught(monkeypatch):
    monkeypatch.setattr(SharedGrouping, "set_apart", lambda self, noise, rows: self.to_cells(rows))
    assert excess("pens", _move("pens", "SweepOverParents")) > 1
