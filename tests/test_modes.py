"""A mixture with several modes is never called converged in one of them, and a mixture with one is not held up."""

from functools import partial

import numpy as np
import pytest
import xarray as xr
from scipy import optimize, special, stats

import jaxgen
from jaxgen.mcmc import schedule, start
from jaxgen.mcmc.mixtures.modes import find_modes
from jaxgen.mcmc.mixtures.visits import CYCLES_BEFORE_GIVING_UP, Visits
from jaxgen.mme.mixtures import mcem
from jaxgen.problem.problem import read_problem
from jaxgen.runtime import pace
from tests.conftest import quick_only

pytestmark = pytest.mark.filterwarnings("ignore::jaxgen.errors.ConvergenceWarning")
RECORDS = 450
MIXTURE = {"family": "mixture", "by_component": ["residual"]}


def three_clusters(rng, records=RECORDS):
    """Two components must merge the middle one with either neighbour. Mirrored, the two ways are equally probable."""
    half = rng.normal(size=records // 2) + 8 * (np.arange(records // 2) % 3 > 0)
    return rng.permutation(np.r_[half, -half])


def narrow_in_wide(rng):
    """A narrow component within a wide one. Either may have the higher mean."""
    half = rng.normal(size=RECORDS // 2) * np.where(np.arange(RECORDS // 2) % 3, 1, 5)
    return rng.permutation(np.r_[half, -half])


def two_clusters(rng):
    return rng.normal(size=RECORDS) + 5 * (rng.random(RECORDS) < 0.2)


def with_cows(errors, rng, sd):
    cow = np.arange(len(errors)) // 6
    return {"y": errors + rng.normal(0, sd, cow.max() + 1)[cow], "cow": [f"c{number}" for number in cow]}


def fit(y, **keys):
    return jaxgen.fit("y ~ 1", data={"y": y}, quiet=True, **MIXTURE, **keys)


def plain_problem(y, **keys):
    return read_problem("y ~ 1", data={"y": y}, **MIXTURE, **keys)


def assert_both_modes_are_reported(result):
    assert not result.converged
    assert "modes, and the chains keep to different ones" in result.verdict()
    assert "a longer run is unlikely to" in result.advice()[0]
    assert result.run["warmup"] + result.run["cycles"] <= 6 * CYCLES_BEFORE_GIVING_UP
    assert set(np.sign(np.log(result.draws("ratio[y.2]")).mean(axis=1))) == {-1, 1}


@pytest.mark.parametrize("seed", quick_only(range(1, 13), 1))
@pytest.mark.parametrize("design", [three_clusters, narrow_in_wide])
def test_chains_start_in_both_modes_and_the_run_soon_says_so(design, seed):
    assert_both_modes_are_reported(fit(design(np.random.default_rng(seed)), seed=seed))


@pytest.mark.validation
def test_superchains_start_in_both_modes():
    result = fit(three_clusters(np.random.default_rng(0)), chains=32)
    assert_both_modes_are_reported(result)
    assert "superchains 1, 3, 5, 7 near" in result.verdict()


@pytest.mark.validation
def test_one_chain_cannot_show_two_modes():
    result = fit(three_clusters(np.random.default_rng(0)), chains=1)
    assert not result.converged
    assert "2 chains or more" in result.advice()[0]


def test_a_run_that_began_in_one_mode_is_not_converged_when_it_is_resumed(tmp_path, monkeypatch):
    y = three_clusters(np.random.default_rng(0))
    with monkeypatch.context() as patched:
        patched.setattr(start, "find_modes", lambda *arguments: find_modes(*arguments)[:1])
        assert fit(y, out=tmp_path).converged
    assert "no chain has been in the one near" in fit(y, out=tmp_path, resume=True).verdict()
    assert not jaxgen.load(tmp_path).converged


@pytest.mark.parametrize("seed", quick_only(range(1, 9), 1, 2))
def test_a_mixture_with_one_mode_converges_after_the_shortest_warm_up(seed):
    y = two_clusters(np.random.default_rng(seed))
    assert len(find_modes(plain_problem(y), 0)) == 1
    result = fit(y, seed=seed)
    assert result.converged
    assert result.run["warmup"] == 200


def fit_cows(data, **keys):
    return jaxgen.fit("y ~ (1 | cow)", data=data, quiet=True, **MIXTURE, **keys)


@pytest.mark.validation
@pytest.mark.parametrize("seed", range(1, 9))
def test_modes_that_large_random_effects_hide_are_found_in_warm_up(seed):
    rng = np.random.default_rng(seed)
    assert_both_modes_are_reported(fit_cows(with_cows(three_clusters(rng), rng, sd=8), seed=seed))


@pytest.mark.parametrize("seed", quick_only(range(1, 9), 1))
def test_one_mode_that_large_random_effects_hide_is_found_too(seed):
    rng = np.random.default_rng(seed)
    result = fit_cows(with_cows(two_clusters(rng), rng, sd=5), seed=seed)
    share = result.summary().loc["proportion[y.2]"]
    assert result.converged
    assert abs(share["mean"] - 0.2) < 4 * np.sqrt(0.2 * 0.8 / RECORDS)


@pytest.mark.validation
def test_a_run_that_stops_around_its_surveys_has_the_same_draws(tmp_path, monkeypatch):
    monkeypatch.setattr(schedule, "chunk_length", lambda problem: 200)
    monkeypatch.setattr(pace, "_FIRST_CYCLES", 200)
    rng = np.random.default_rng(1)
    data = with_cows(three_clusters(rng), rng, sd=8)
    whole = fit_cows(data, warmup=400, cycles=200)
    while True:
        try:
            pieced = fit_cows(data, warmup=400, cycles=200, out=tmp_path, resume=True, max_time=0.001)
            break
        except jaxgen.Stopped:
            pass
    xr.testing.assert_identical(pieced.posterior, whole.posterior)
    assert pieced.run["modes"] == whole.run["modes"] is not None


def test_a_mode_that_the_chains_have_left_needs_a_run_far_longer_than_their_stay():
    problem = plain_problem(three_clusters(np.random.default_rng(0)))
    visits = Visits(problem, {0: [mode.clusters for mode in find_modes(problem, 0)]})
    all_in_the_first = np.broadcast_to([True, False], (4, 500, 2))
    stays = np.array([[1500, 0], [700, 800], [1500, 0], [1400, 100]])
    assert "have left the one near" in visits.obstacle(all_in_the_first, stays, 500, has_mixed=True).finding
    assert visits.obstacle(all_in_the_first, stays, 10_000, has_mixed=True) is None


def log_likelihood(y, mean, shift, log_variance, log_ratio, cut):
    first = stats.norm.logcdf(cut) + stats.norm.logpdf(y[:, None], mean, np.exp(log_variance / 2))
    second = stats.norm.logsf(cut) + stats.norm.logpdf(y[:, None], mean + shift, np.exp((log_variance + log_ratio) / 2))
    return np.logaddexp(first, second).sum(axis=0)


def both_maxima(y):
    """The likelihood's two maxima, from the higher, by a general optimiser on the records themselves."""
    guesses = [-8, 12, 0, 2.8, -0.4], [-4, 12, 2.8, -2.8, 0.4]
    maxima = [optimize.minimize(lambda x: -log_likelihood(y, *x)[0], guess) for guess in guesses]
    return sorted(maxima, key=lambda maximum: maximum.fun)


def lopsided(seed):
    """Three clusters, of which the highest is a little wider for an even seed, and narrower for an odd one."""
    y = three_clusters(np.random.default_rng(seed))
    stretch = 1 / 1.02 if seed % 2 else 1.02
    return np.where(y > 4, 8 + stretch * (y - 8), y)


def test_the_modes_are_weighed_as_importance_sampling_weighs_them():
    y = lopsided(0)
    rng = np.random.default_rng(0)
    log_masses = []
    for maximum in both_maxima(y):
        slope = partial(optimize.approx_fprime, f=lambda x: -log_likelihood(y, *x)[0], epsilon=1e-5)
        curvature = optimize.approx_fprime(maximum.x, slope, 1e-3)
        proposal = stats.multivariate_t(maximum.x, np.linalg.inv((curvature + curvature.T) / 2), df=6, seed=rng)
        draws = proposal.rvs(10_000)
        _, shift, log_variance, log_ratio, cut = draws.T
        sd = np.exp(log_variance / 2)
        log_prior = stats.t.logpdf(sd, 2, scale=y.std()) + np.log(sd) + stats.norm.logpdf(shift, 0, 5 * y.std())
        log_prior += stats.norm.logpdf(log_ratio, 0, 1.5) + stats.norm.logpdf(cut)
        log_weights = log_likelihood(y, *draws.T) + log_prior - proposal.logpdf(draws)
        weights = special.softmax(log_weights)
        log_masses.append((special.logsumexp(log_weights), np.sqrt((weights**2).sum())))
    (higher, first_error), (lower, second_error) = sorted(log_masses, reverse=True)
    greater, lesser = find_modes(plain_problem(y), 0)
    laplace_error = 5 / (RECORDS / 3)  # of the order of the parameters over the records of a component
    tolerance = 4 * np.hypot(first_error, second_error) + laplace_error
    assert greater.log_mass - lesser.log_mass == pytest.approx(higher - lower, abs=tolerance)


def test_the_search_finds_both_modes_of_many_records_and_only_the_one_that_is_chosen():
    many = three_clusters(np.random.default_rng(0), 120_000)
    assert sorted(round(mode.clusters.proportions[0], 1) for mode in find_modes(plain_problem(many), 0)) == [0.3, 0.7]
    chosen = plain_problem(three_clusters(np.random.default_rng(0)), known={"proportion[y.1]": 0.67})
    assert [np.sign(mode.clusters.log_ratios[0]) for mode in find_modes(chosen, 0)] == [-1]


def test_rounded_records_make_no_mode_of_a_single_value():
    (mode,) = find_modes(plain_problem(two_clusters(np.random.default_rng(0)).round()), 0)
    assert abs(mode.clusters.proportions[1] - 0.2) < 4 * np.sqrt(0.2 * 0.8 / RECORDS)


@pytest.mark.validation
@pytest.mark.parametrize("seed", [0, 1])
def test_monte_carlo_em_reports_the_higher_maximum_and_names_the_other(seed):
    y = lopsided(seed)
    higher, _ = both_maxima(y)
    solution = jaxgen.solve("y ~ 1", data={"y": y}, variances="mcem", quiet=True, **MIXTURE)
    assert solution.converged
    standard_error = np.sqrt(2 / 9 / RECORDS)
    assert solution.estimates()["proportion[y.1]"] == pytest.approx(stats.norm.cdf(higher.x[-1]), abs=standard_error)
    assert "the highest of 2 maxima" in solution.verdict()


@pytest.mark.validation
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_monte_carlo_em_finds_a_maximum_that_large_random_effects_hide(seed):
    rng = np.random.default_rng(seed)
    data = with_cows(two_clusters(rng), rng, sd=5)
    solution = jaxgen.solve("y ~ (1 | cow)", data=data, variances="mcem", quiet=True, **MIXTURE)
    assert abs(solution.estimates()["proportion[y.2]"] - 0.2) < 4 * np.sqrt(0.2 * 0.8 / RECORDS)


@pytest.mark.validation
def test_monte_carlo_em_does_not_choose_between_maxima_that_it_cannot_rank(monkeypatch):
    monkeypatch.setattr(mcem, "_MOST_ITERATIONS", 400)
    rng = np.random.default_rng(0)
    data = with_cows(three_clusters(rng), rng, sd=1)
    solution = jaxgen.solve("y ~ (1 | cow)", data=data, variances="mcem", quiet=True, **MIXTURE)
    assert not solution.converged
    assert "cannot be told which is highest" in solution.verdict()
