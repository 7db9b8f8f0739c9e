"""The stop rule, reproducibility, failures, and sampling by hand."""

import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxgen
from jaxgen.mcmc import schedule
from jaxgen.mcmc.chains import chains, placement
from jaxgen.mcmc.convergence.diagnostics import standard_error
from jaxgen.moves.move import Cycle, Move
from tests import cases

pytestmark = pytest.mark.filterwarnings("ignore::jaxgen.errors.ConvergenceWarning")


def fit(**options):
    return jaxgen.fit(cases.case("animal").model(), quiet=True, **options)


def test_a_run_stops_when_the_rule_is_met_and_not_much_later():
    result = fit(ess=3000)
    summary = result.summary()
    assert result.converged
    assert summary["rhat"].max() <= 1.01
    assert 3000 <= result.run["mixing"]["ess"] <= summary[["ess_bulk", "ess_tail"]].min(axis=None)
    assert result.run["mixing"]["ess"] < 3 * 3000


def test_a_run_that_cannot_converge_is_marked():
    with pytest.warns(jaxgen.ConvergenceWarning, match="raise 'max_cycles'"):
        result = fit(ess=1e6, max_cycles=333)
    assert not result.converged
    assert result.run["cycles"] == result.posterior.sizes["draw"] == 333


def test_the_rule_watches_effects_when_all_variances_are_known():
    result = jaxgen.fit(cases.case("animal").model(known=True), ess=5000, quiet=True)
    assert result.run["mixing"]["ess"] >= 5000
    assert result.run["mixing"]["slowest"].startswith(("y.", "coef[y."))
    assert ((result.summary()["sd"] > 0) == result.summary().index.str.startswith("coef[")).all()


def test_draws_depend_on_the_seed_but_not_on_cores_chunks_or_thinning(monkeypatch):
    settings = {"warmup": 50, "cycles": 203}
    draws = fit(**settings).posterior["var"].values
    assert not np.array_equal(draws, fit(seed=2, **settings).posterior["var"])
    assert len(np.unique(draws[:, 0, 0])) == 4
    np.testing.assert_array_equal(draws[:, 6::7], fit(thin=7, **settings).posterior["var"])
    monkeypatch.setattr(placement, "cores", lambda: 1)
    monkeypatch.setattr(schedule, "chunk_length", lambda problem: 15)
    np.testing.assert_array_equal(draws, fit(**settings).posterior["var"])


def test_results_follow_the_units_of_the_trait():
    case = cases.case("animal")
    small, large = (
        jaxgen.fit(
            case.formulas[0], data=case.data.assign(y=y), pedigree=case.pedigree, warmup=0, cycles=20, quiet=True
        )
        for y in (case.data["y"], 1e9 + 1024 * case.data["y"])
    )
    np.testing.assert_allclose(large.posterior["var"] / 1024**2, small.posterior["var"], rtol=1e-2)


@pytest.mark.validation
def test_memory_does_not_grow_with_the_number_of_cycles(monkeypatch):
    monkeypatch.setattr(schedule, "_MOST_DRAWS", 1000)
    peaks = []
    for cycles in 4_000, 4_000, 128_000:
        tracemalloc.start()
        fit(cycles=cycles)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


class Spoil(Move):
    def apply(self, noise, state, design):
        root = jnp.where(noise.normal(()) > 3, jnp.inf, state.position.residual_root)
        return state._replace(position=state.position._replace(residual_root=root))


def test_a_value_that_is_not_finite_stops_the_run_and_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(chains, "plan_cycle", lambda problem: Cycle((Spoil(),)))
    with pytest.raises(jaxgen.SamplingError, match=r"var\[y.residual\] became inf in cycle \d+ of chain \d"):
        fit(out=tmp_path / "run")
    assert not list((tmp_path / "run").glob("[!.]*"))


def test_derived_parameters_are_computed_for_every_draw():
    result = fit(cycles=100, derived={"sd": "sqrt(var[y.animal])", "twice": "2 * sd"})
    np.testing.assert_allclose(result.posterior["twice"], 2 * result.posterior["var"].sel(var_label="y.animal") ** 0.5)
    with pytest.raises(jaxgen.SamplingError, match="bad is nan"):
        fit(cycles=100, derived={"bad": "log(-var[y.animal])"})


@pytest.mark.validation
def test_a_scan_by_hand_samples_the_same_posterior():
    posterior = jaxgen.Posterior(cases.case("animal").model())

    @jax.jit
    def sample(key, state, moves, design):
        def cycle(state, key):
            for move, move_key in zip(moves, jax.random.split(key, len(moves)), strict=True):
                state = move(move_key, state, design)
            return state, state.position

        return jax.lax.scan(cycle, state, jax.random.split(key, 20_000))[1]

    positions = sample(jax.random.key(0), posterior.start(), posterior.moves, posterior.design)
    by_hand = posterior.parameters(positions)["h2[y]"][None, None, 500:]
    by_fit = fit(ess=4000).summary().loc["h2[y]"]
    error_of_difference = np.hypot(standard_error(by_hand)[0], by_fit["mcse"])
    assert abs(by_hand.mean() - by_fit["mean"]) < stats.norm.isf(5e-5) * error_of_difference
    gradient = jax.grad(posterior.log_density)(posterior.start().position)
    assert all(np.isfinite(part).all() and np.any(part) for part in jax.tree.leaves(gradient) if part.size)


def test_a_device_that_is_absent_is_an_error():
    absent = "tpu" if jax.default_backend() != "tpu" else "gpu"
    with pytest.raises(jaxgen.InputError, match=f"finds no {absent}"):
        fit(device=absent)
