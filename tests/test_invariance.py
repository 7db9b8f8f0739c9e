"""Every move, and every whole cycle, must leave the joint distribution of parameters and records unchanged.

Many worlds are drawn from the prior, each with its own records. A move is applied to each, and bounded statistics are
compared in pairs before and after. The flat prior of the fixed effects cannot be drawn from, and need not be: the moves
treat any value alike, so the residuals stand in for them.
"""

from dataclasses import replace
from functools import cache

import equinox as eqx
import jax
import numpy as np
import pytest
from scipy import stats

import jaxgen
from jaxgen.model import priors
from jaxgen.model.joint import Position
from jaxgen.model.terms import Effects
from jaxgen.sampler import covariances, devices
from jaxgen.sampler.move import State
from jaxgen.sampler.random_terms import DrawTerm
from tests import cases, dense

WORLDS, REPEATS = 20_000, 5
FALSE_ALARM = 1e-4  # for each move


def draw_matrices(case, matrix, rng, zero):
    """Where a correlation is held at 0, the prior is conditioned on that by keeping the draws that come close."""
    draws = dense.draw_prior(case.prior(matrix), rng, WORLDS * (100 if zero.any() else 1))
    deviation = np.sqrt(np.diagonal(draws, axis1=1, axis2=2))
    distance = np.abs(draws / deviation[:, None] / deviation[..., None] * zero).max(axis=(1, 2))
    return draws[np.argsort(distance, kind="stable")[:WORLDS]] * ~zero


@cache
def worlds(name):
    """A posterior, and positions and standardised records drawn from its model."""
    case, rng = cases.case(name), np.random.default_rng(7)
    posterior, model = jaxgen.Posterior(case.model()), dense.MixedModel(case)
    problem, roots, random = posterior.problem, [], []
    residuals = problem.design.residuals
    for matrix in problem.parameters.matrices:
        zero = ~(residuals.observed @ residuals.observed.T) if matrix.name == "residual" else np.zeros((1, 1), bool)
        roots.append(np.linalg.cholesky(draw_matrices(case, matrix.name, rng, zero)) / matrix.units[:, None])
    for term, root in zip(problem.terms, roots, strict=False):
        levels = term.levels[term.held]
        a = np.linalg.cholesky(model.structure(term.matrix.name).loc[levels, levels])
        random.append(Effects(rng.standard_normal((*root.shape[:2], len(levels))) @ a.T, root))
    positions = Position(np.zeros((WORLDS, problem.fixed.size)), tuple(random), roots[-1])
    positions = jax.tree.map(np.float32, positions)
    errors = (
        roots[-1]
        @ rng.standard_normal((WORLDS, *residuals.scale.shape))
        / np.where(residuals.scale, residuals.scale, 1)
    )
    fitted = posterior.design.response - jax.jit(jax.vmap(posterior.design.residual))(positions)
    return posterior, positions, np.float32(fitted + errors)


def statistics(posterior, positions, residual):
    """Bounded functions of everything, and of their products, by world."""
    scale, parts, totals = posterior.problem.design.residuals.scale, [], []
    terms = zip(posterior.problem.terms, positions.random, strict=True)
    white = [
        (z.reshape(-1, z.shape[-1]) @ term.term.structure.whitening().T).reshape(z.shape) for term, (z, _) in terms
    ]
    deviation = np.linalg.norm(positions.residual_root, axis=2, keepdims=True)
    for root in (*(effects.root for effects in positions.random), positions.residual_root):
        own = np.linalg.norm(root, axis=2)
        correlation = (root @ root.swapaxes(1, 2) / own[:, None] / own[..., None])[
            :, *np.tril_indices(own.shape[1], -1)
        ]
        totals += [np.log(own), correlation]
    for values in (*white, residual * scale / deviation):
        parts.append(values.reshape(WORLDS, -1))
        products = values @ values.swapaxes(1, 2) / values.shape[2]
        totals.append(products[:, *np.tril_indices(values.shape[1])] - 0.5)
        totals.append(values.sum(axis=2) / np.sqrt(values.shape[2]))
    single, total = np.tanh(np.hstack(parts)), np.tanh(np.hstack(totals))
    return np.hstack(
        [single, single**2, total, (total[:, None] * total[..., None])[:, *np.tril_indices(total.shape[1])]]
    )


def excess(name, move):
    """The largest z-score of a change in a statistic's mean, as a multiple of its Bonferroni bound."""
    posterior, positions, responses = worlds(name)

    def repeat(move, design, key, position, response):
        design = eqx.tree_at(lambda d: d.response, design, response)
        start, keys = State.at(position, design), jax.random.split(key, REPEATS)
        end = jax.lax.scan(lambda state, key: (move(key, state, design), None), start, keys)[0]
        return start.residual, end, design.residual(end.position)

    run = jax.jit(
        jax.vmap(repeat, (None, None, 0, 0, 0)), compiler_options=devices.compiler_options(jax.default_backend())
    )
    keys = jax.random.split(jax.random.key(0), WORLDS)
    first, end, last = jax.tree.map(np.float64, run(move, posterior.design, keys, positions, responses))
    observed = posterior.problem.records.observed
    assert np.quantile(np.abs(end.residual - last)[:, observed].max(axis=1), 0.99) < 1e-3, "the residuals are stale"
    moved = [
        (a != b).reshape(WORLDS, -1).any(axis=1)
        for a, b in zip(*map(jax.tree.leaves, (positions, end.position)), strict=True)
    ]
    assert np.any(moved, axis=0).mean() > 0.25, "the move hardly moves"

    change = statistics(posterior, end.position, last) - statistics(
        posterior, jax.tree.map(np.float64, positions), first
    )
    assert np.isfinite(change).all()
    # The floor keeps float32's rounding, in statistics that a move leaves alone, from counting as a change.
    z = change.mean(axis=0) / np.maximum(change.std(axis=0) / np.sqrt(WORLDS), 1e-6)
    return np.abs(z).max() / stats.norm.isf(FALSE_ALARM / (2 * z.size))


def single_moves(name):
    """Each move of a cycle, with the steps of a random term taken one at a time."""
    found = {}
    for at, move in enumerate(worlds(name)[0].moves):
        if isinstance(move, DrawTerm):
            found |= {f"{at} {type(step).__name__}": replace(move, steps=(step,)) for step in move.steps}
        else:
            found[f"{at} {type(move).__name__}"] = move
    return found


@pytest.mark.parametrize("name", cases.NAMES)
def test_each_move_leaves_the_distribution_unchanged(name):
    excesses = {label: excess(name, move) for label, move in single_moves(name).items()}
    assert max(excesses.values()) < 1, excesses


@pytest.mark.parametrize("name", cases.NAMES)
def test_the_cycle_leaves_the_distribution_unchanged(name):
    assert excess(name, worlds(name)[0].cycle) < 1


def test_the_cases_hold_every_kind_of_move():
    moves = [move for name in cases.NAMES for move in worlds(name)[0].moves]
    steps = [step for move in moves if isinstance(move, DrawTerm) for step in move.steps]
    kinds = {*jaxgen.sampler.move.Move.__subclasses__(), *jaxgen.sampler.random_terms.Step.__subclasses__()}
    kinds = {kind for kind in kinds if kind.__module__.startswith("jaxgen")}
    assert kinds - set(map(type, moves + steps)) == {jaxgen.sampler.move.Cycle}
    assert {move.outer_is_fixed for move in moves if hasattr(move, "outer_is_fixed")} == {False, True}
    assert any(getattr(move, "twin", None) for move in moves)


def _move(name, kind):
    return [move for label, move in single_moves(name).items() if label.endswith(kind)][-1]


def test_a_missing_jacobian_is_caught(monkeypatch):
    monkeypatch.setattr(covariances, "log_root_density", lambda prior, root: prior.log_density(root))
    assert excess("animal", _move("animal", "Rescale")) > 1


def test_a_wrong_degree_of_freedom_is_caught(monkeypatch):
    monkeypatch.setattr(priors.InverseWishart, "freedom", lambda self, p: self.df + np.ones(2, "float32"))
    assert excess("maternal", _move("maternal", "DrawCovariance")) > 1


def test_a_slightly_wrong_relationship_is_caught():
    sweep = _move("animal", "Sweep")
    wrong = eqx.tree_at(
        lambda move: move.steps[0].tiles.relative_weight, sweep, replace_fn=lambda weight: 0.95 * weight
    )
    assert excess("animal", wrong) > 1
