"""Every move, and every whole cycle, must leave the joint distribution of parameters and records unchanged.

Many worlds are drawn from the prior, each with its own records. A move is applied to each, and bounded statistics are
compared in pairs before and after. A flat prior of fixed effects cannot be drawn from, and need not be: the moves
treat any value alike, so the residuals stand in for them.
"""

from dataclasses import replace

import equinox as eqx
import jax
import numpy as np
import pytest
from scipy import stats

from jaxgen.distributions import multipliers
from jaxgen.distributions.noise import Noise
from jaxgen.families.modifiers import boxcox, pooling
from jaxgen.linalg import blocks
from jaxgen.model import location_priors
from jaxgen.model.covariances import forms, priors
from jaxgen.moves import metropolis
from jaxgen.moves.covariances.conjugate import draw_root_factor
from jaxgen.moves.move import Move, Repeat, State
from jaxgen.moves.terms import covariances
from jaxgen.moves.terms.steps import DrawLogVarianceTerm, DrawTerm, Step
from jaxgen.moves.traits import reparameterisation
from jaxgen.moves.traits.hamiltonian import HamiltonianStep
from jaxgen.moves.traits.latent import DrawTrait, TraitStep
from jaxgen.runtime import devices
from tests import cases
from tests.conftest import quick_only
from tests.worlds import total_sd, worlds

REPEATS = 5
FALSE_ALARM = 1e-4  # for each move
ALL = cases.NAMES + cases.FAMILIES + cases.STRUCTURES + cases.CHANNELS

# Each kind of move, in the cases that try it hardest. The validation run takes every move of every case.
EACH_KIND = {
    "animal": ["DrawResidual", "DrawColumns", "DrawCovariance", "Rescale", "SweepOverParents"],
    "repeated": ["DrawFactor", "DrawIndependent", "ShiftNested", "SweepOverParents"],
    "maternal": ["Rescale"],
    "sparse": ["GibbsByTile"],
    "singles": ["RescaleResiduals"],
    "scores": ["HamiltonianStep"],
    "crossed_scores": ["DrawFactor"],
    "binary": ["RandomWalkMetropolis"],
    "small_classes": ["DrawCovariance", "Rescale"],
    "limits": ["RandomWalkMetropolis", "HamiltonianStep"],
    "crosses": ["ShiftAgainstColumns"],
    "recursive": ["HamiltonianCovariances", "RescaleStructured"],
    "infected": ["HamiltonianStep"],
    "uniform": ["Within", "MetropolisIndependent", "RescaleLogVariances", "HamiltonianStep"],
}


def statistics(problem, positions, residual):
    """Bounded functions of everything, and of their products, by world. The residuals come scaled."""
    parts, totals, white = [], [], []
    for term, (z, _) in zip(problem.terms, positions.random, strict=True):
        white.append(z @ np.linalg.cholesky(term.arrays.precision.as_sparse().toarray()))
    for root in positions.dispersion.roots:
        own = np.linalg.norm(root, axis=2)
        correlation = root @ root.swapaxes(1, 2) / own[:, None] / own[..., None]
        totals += [np.log(own), correlation[:, *np.tril_indices(own.shape[1], -1)]]
    groups = [*white, residual / np.linalg.norm(positions.residual_root, axis=2, keepdims=True)]
    for own, observed in zip(positions.traits, problem.records.observed, strict=True):
        centred = {"thresholds": lambda x: x - 1, "log_nu": lambda x: x / 2 - 1, "shifts": lambda x: x / 2 - 1}
        totals += [centred.get(key, np.positive)(vector) for key, vector in own.parameters.items()]
        by_row = [x[:, observed] for x in (own.inflation, own.component, own.liability) if x is not None]
        groups += [values[:, None] for values in (*own.scalings, *by_row)]
    groups += [values[:, None] for values in _under_priors(problem, positions)]
    for values in groups:
        parts.append(values.reshape(len(values), -1))
        products = values @ values.swapaxes(1, 2) / values.shape[2]
        totals += [products[:, *np.tril_indices(values.shape[1])] - 0.5, values.sum(axis=2) / np.sqrt(values.shape[2])]
    single, total = np.tanh(np.hstack(parts)), np.tanh(np.hstack(totals))
    first, second = np.tril_indices(total.shape[1])
    return np.hstack([single, single**2, total, total[:, first] * total[:, second]])


def _under_priors(problem, positions):
    """The fixed effects that have a prior, in about its SDs."""
    for prior in problem.design.location_priors:
        if isinstance(prior, location_priors.EffectsPrior) and (count := len(prior.columns)):
            scale = total_sd(prior, positions.dispersion.roots, positions.traits[prior.trait])
            yield (positions.fixed[:, prior.columns] / scale - prior.centre[:count]) * np.sqrt(prior.precision[:count])
    for trait, basis in enumerate(problem.fixed.bases):
        if problem.design.families[trait].pooled:
            yield positions.fixed[:, problem.fixed.places[trait][basis.starts[0] :]]


def _repeat(move, design, key, position, records):
    pairs = zip(design.families, records, strict=True)
    families = tuple(replace(family, observation=seen, boxcox=power) for family, (_, seen, power) in pairs)
    design = replace(design, response=jax.numpy.stack([own[0] for own in records]), families=families)
    start, keys = State.at(position, design), jax.random.split(key, REPEATS)
    end = jax.lax.scan(lambda state, key: (move(key, state, design), None), start, keys)[0]
    fresh = State.at(end.position, design)
    first, last = (design.deviations(own.errors) * design.scaled(own.errors).scale for own in (start, fresh))
    counted = design.widened(design.residuals.scale - 1) > -1
    return first, end.position, last, (end.residual - fresh.residual) * counted / (1 + abs(fresh.residual))


def excess(name, move):
    """The largest z-score of a change in a statistic's mean, as a multiple of its Bonferroni bound."""
    posterior, positions, records = worlds(name)
    options = devices.compiler_options(jax.default_backend())
    keys = jax.random.split(jax.random.key(0), len(positions.fixed))
    run = jax.jit(jax.vmap(lambda *own: _repeat(*own), (None, None, 0, 0, 0)), compiler_options=options)
    first, end, last, stale = jax.tree.map(np.float64, run(move, posterior.design, keys, positions, records))
    assert np.quantile(np.abs(stale).max(axis=(1, 2)), 0.99) < 1e-3, "the residuals are stale"

    redraws_only = isinstance(move, DrawTrait) and not any(isinstance(step, HamiltonianStep) for step in move.steps)
    watched = (lambda own: own) if redraws_only else lambda own: (own.fixed, own.random, own.dispersion)
    pairs = zip(*(jax.tree.leaves(watched(own)) for own in (positions, end)), strict=True)
    assert np.any([(a != b).reshape(len(keys), -1).any(axis=1) for a, b in pairs], axis=0).mean() > 0.25, (
        "it hardly moves"
    )

    before = statistics(posterior.problem, jax.tree.map(np.float64, positions), first)
    change = statistics(posterior.problem, end, last) - before
    assert np.isfinite(change).all()
    # The floor keeps float32's rounding, in statistics that a move leaves alone, from counting as a change.
    z = change.mean(axis=0) / np.maximum(change.std(axis=0) / np.sqrt(len(keys)), 1e-6)
    return np.abs(z).max() / stats.norm.isf(FALSE_ALARM / (2 * z.size))


def _flat(moves):
    return [own for move in moves for own in (move.moves if isinstance(move, Repeat) else [move])]


def single_moves(name):
    """Each move of a cycle, with the steps of a random term or a trait taken one at a time."""
    found = {}
    for at, move in enumerate(_flat(worlds(name)[0].moves)):
        if isinstance(move, DrawTerm | DrawLogVarianceTerm | DrawTrait):
            found |= {
                f"{at}.{k} {type(step).__name__}": replace(move, steps=(step,)) for k, step in enumerate(move.steps)
            }
        else:
            found[f"{at} {type(move).__name__}"] = move
    return found


def assert_invariant(name, moves):
    excesses = {label: round(float(excess(name, move)), 2) for label, move in moves.items()}
    assert max(excesses.values()) < 1, str(excesses)


@pytest.mark.parametrize("name", quick_only(ALL, *EACH_KIND, "robust", "mixed", "counts"))
def test_the_cycle_and_each_kind_of_move_leave_the_distribution_unchanged(name):
    moves = {label: move for label, move in single_moves(name).items() if label.split()[1] in EACH_KIND.get(name, ())}
    assert {label.split()[1] for label in moves} == set(EACH_KIND.get(name, ()))
    assert_invariant(name, moves | {"cycle": worlds(name)[0].cycle})


@pytest.mark.gpu
@pytest.mark.skipif(jax.default_backend() != "gpu", reason="JAX finds no GPU")
@pytest.mark.parametrize("name", ["repeated", "maternal", "robust"])
def test_a_gpus_cycle_leaves_the_distribution_unchanged(name):
    assert_invariant(name, {"cycle": worlds(name)[0].cycle})


@pytest.mark.validation
@pytest.mark.parametrize("name", ALL)
def test_every_move_leaves_the_distribution_unchanged(name):
    assert_invariant(name, single_moves(name))


def test_every_kind_of_move_is_tried_alone():
    kinds = {kind for base in (Move, Step, TraitStep) for kind in base.__subclasses__() if "jaxgen" in kind.__module__}
    holders = {
        "Cycle",
        "Repeat",
        "DrawTerm",
        "DrawLogVarianceTerm",
        "DrawTrait",
        "MetropolisByTile",  # inside `Within`
        "DrawTermParameters",  # in test_relationships.py
    }
    assert {kind.__name__ for kind in kinds} - holders == {kind for own in EACH_KIND.values() for kind in own}


def _move(name, kind):
    return [move for label, move in single_moves(name).items() if label.endswith(kind)][-1]


def test_a_missing_jacobian_of_the_scalings_is_caught(monkeypatch):
    restored = reparameterisation._restored
    monkeypatch.setattr(
        reparameterisation, "_restored", lambda z, prior: (values := restored(z, prior)[0], prior.log_density(values))
    )
    assert excess("limits", _move("limits", "HamiltonianStep")) > 1


def test_scalings_whose_mean_is_not_1_are_caught(monkeypatch):
    wrong = lambda log_excess: multipliers.LogInverseGamma(*[1 + jax.numpy.exp(log_excess)] * 2)  # noqa: E731
    monkeypatch.setattr("jaxgen.moves.traits.latent.scaling_prior", wrong)
    assert excess("limits", _move("limits", "RandomWalkMetropolis")) > 1


def test_a_missing_jacobian_is_caught(monkeypatch):
    monkeypatch.setattr(covariances, "log_root_density", lambda prior, root: prior.log_density(root))
    assert excess("animal", _move("animal", "Rescale")) > 1


@pytest.mark.parametrize("kind", ["DrawCovariance", "Rescale"])
def test_a_covariance_that_ignores_the_priors_that_it_scales_is_caught(monkeypatch, kind):
    monkeypatch.setattr(location_priors.Locations, "log_density", lambda self, total_variance: 0 * total_variance)
    assert excess("small_classes", _move("small_classes", kind)) > 1


def test_a_step_that_ignores_the_prior_of_pooled_classes_is_caught(monkeypatch):
    monkeypatch.setattr(pooling.PooledClasses, "log_density", lambda self, predictors, counts: 0)
    assert excess("scores", _move("scores", "HamiltonianStep")) > 1


def test_a_wrong_degree_of_freedom_is_caught(monkeypatch):
    monkeypatch.setattr(priors.InverseWishart, "freedom", lambda self, p: self.df + np.ones(2, "float32"))
    assert excess("maternal", _move("maternal", "DrawCovariance")) > 1


def test_overrelaxed_covariances_settle_on_their_inverse_wishart():
    """Overrelaxation changes a distribution slowly, so this takes many steps, and from far away."""
    scale, count = np.array([[4, 1.5, -1], [1.5, 2, 0.5], [-1, 0.5, 3]]), 9
    prior = priors.InverseWishart(np.zeros((3, 3), "float32"), np.float32(0))
    data_root = np.float32(np.linalg.cholesky(scale))

    def step(root, key):
        scatter = blocks.square(blocks.solve_lower(root, data_root))
        return blocks.product(root, draw_root_factor(Noise(key, "float32"), prior, root, scatter, count)), 0

    start, keys = np.diag(np.float32([5, -0.1, 1])), jax.random.split(jax.random.key(0), (20_000, 100))
    roots = np.float64(jax.jit(jax.vmap(lambda keys: jax.lax.scan(step, start, keys)[0]))(keys))
    ours, theirs = roots @ roots.mT, stats.invwishart(count, scale).rvs(100_000, random_state=0)
    for row, column in zip(*np.tril_indices(3), strict=True):
        assert stats.ks_2samp(ours[:, row, column], theirs[:, row, column]).pvalue > FALSE_ALARM / 6


def test_a_slightly_wrong_relationship_is_caught():
    sweep = _move("animal", "SweepOverParents")
    weights = lambda move: [stack.ties.weight for stack in move.steps[0].others.stacks]  # noqa: E731
    wrong = eqx.tree_at(weights, sweep, replace_fn=lambda weight: 0.95 * weight)
    assert excess("animal", wrong) > 1


def test_a_missing_proposal_ratio_of_log_variances_is_caught(monkeypatch):
    monkeypatch.setattr(metropolis.Proposal, "log_ratio", lambda self, step, here, there: 0 * step[0])
    assert excess("uniform", _move("uniform", "MetropolisIndependent")) > 1


def test_a_missing_box_cox_jacobian_is_caught(monkeypatch):
    monkeypatch.setattr(boxcox.BoxCox, "log_jacobian", lambda self, values: 0 * self.logs)
    assert excess("uniform", _move("uniform", "HamiltonianStep")) > 1


def test_a_missing_jacobian_of_a_path_is_caught(monkeypatch):
    monkeypatch.setattr(forms.Form, "log_standardising", lambda self, coordinates: 0 * coordinates[self.size :])
    assert excess("recursive", _move("recursive", "HamiltonianCovariances")) > 1
