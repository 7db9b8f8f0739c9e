"""The Poisson family: its integrals and draws, its records, and MCMCglmm's answers."""

import json
from itertools import product
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, stats

import jaxgen
from jaxgen.distributions.noise import Noise
from jaxgen.families.outcomes.counts import Counts
from jaxgen.families.outcomes.positive_counts import PositiveCounts
from tests.test_peers import assert_parameters_agree

CASES = list(product([0, 1, 4, 60, 200_000], [-6.0, 0.0, 3.0], [0.003, 0.3, 1.0, 2.0]))
CASES = [(count, mean + np.log(count + 1), sd) for count, mean, sd in CASES if count < 100 or sd > 0.1]
TRUTH = {"var[y.animal]": 0.2, "var[y.herd]": 0.1, "var[y.residual]": 0.3, "mean[y]": 0.7, "y.sex[M]": 0.3}
FORMULA = "y ~ sex + (1 | herd) + animal(id)"


KINDS = pytest.mark.parametrize("kind", [Counts, PositiveCounts])


def cases_of(kind):
    return [case for case in CASES if case[0] or kind is Counts]


def on_device(kind, counts):
    return jax.tree.map(np.float32, kind.of(np.array(counts, float)))


def on_a_grid(kind, count, mean, sd):
    """Log rates about their mode, and their joint log density with the count."""

    def above_zero(log_rate):
        return 1 if kind is Counts else -np.expm1(-np.exp(log_rate))

    mode = optimize.brentq(lambda x: count - np.exp(x) / above_zero(x) - (x - mean) / sd**2, -50, 50, xtol=1e-14)
    grid = mode + np.linspace(-25, 10, 40_001) / np.sqrt(np.exp(mode) + sd**-2)
    log_probability = stats.poisson.logpmf(count, np.exp(grid)) - np.log(above_zero(grid))
    return grid, log_probability + stats.norm.logpdf(grid, mean, sd)


@KINDS
def test_probabilities_and_their_slopes_agree_with_a_fine_grid(kind):
    counts, means, sds = np.float32(cases_of(kind)).T
    observation = on_device(kind, counts)
    log_probability = jax.jit(lambda mean, sd: observation.log_probability(mean, 1 / sd, None))
    values, pullback = jax.vjp(log_probability, means, sds)
    for case, value, by_mean, by_sd in zip(cases_of(kind), values, *pullback(np.ones_like(means)), strict=True):
        _, mean, sd = case
        grid, log_density = on_a_grid(kind, *case)
        weights = np.exp(log_density - log_density.max())
        assert value == pytest.approx(np.log(np.trapezoid(weights, grid)) + log_density.max(), rel=1e-5, abs=2e-5), case
        z = (grid - mean) / sd
        expected = [np.average(z, weights=weights), np.average(z**2 - 1, weights=weights)]
        np.testing.assert_allclose(np.array([by_mean, by_sd]) * sd, expected, rtol=2e-4, atol=2e-4, err_msg=case)


@KINDS
def test_deviates_have_the_joint_density_of_count_and_log_rate(kind):
    """And the slopes that are written out for it are those of that density."""
    counts, means, sds = np.array(cases_of(kind)).T
    deviates = np.resize([-2.5, 0.3, 1.7, -0.8, 2.2], len(counts))

    def plainly(mean, sd):
        def residual_at(deviates):
            return observation.given_deviates(deviates, mean, 1 / sd).residual

        residual, jacobian = jax.jvp(residual_at, (deviates,), (np.ones_like(deviates),))
        of_prior = jax.numpy.log(jacobian / sd) + (deviates**2 - (residual / sd) ** 2) / 2
        return observation.log_probability_given(mean + residual) + of_prior

    def as_sampled(mean, sd):
        return observation.given_deviates(deviates, mean, 1 / sd).log_likelihood

    def with_slopes(function):
        values, pullback = jax.vjp(function, means, sds)
        return values, *(slope * sds for slope in pullback(np.ones_like(means)))

    with jax.enable_x64():
        observation = kind.of(counts)
        ours, plain = (jax.jit(with_slopes, static_argnums=0)(function) for function in (as_sampled, plainly))
        np.testing.assert_allclose(ours, plain, rtol=1e-5, atol=1e-5)
        residuals = observation.given_deviates(deviates, means, 1 / sds).residual
        np.testing.assert_allclose(observation.deviates_of(residuals, means, 1 / sds), deviates)


@KINDS
def test_log_rates_are_drawn_from_their_conditional(kind):
    draws = 20_000
    counts, means, sds = np.repeat(np.float32(cases_of(kind)), draws, axis=0).T

    @jax.jit
    def draw(observation, key, mean, sd):
        return observation.draw(Noise(key, "float32").uniform, mean, 1 / sd, None)

    by_case = np.reshape(draw(on_device(kind, counts), jax.random.key(0), means, sds), (-1, draws))
    for case, log_rates in zip(cases_of(kind), by_case, strict=True):
        grid, log_density = on_a_grid(kind, *case)
        below = integrate.cumulative_trapezoid(np.exp(log_density - log_density.max()), initial=0)
        assert stats.kstest(np.interp(log_rates, grid, below / below[-1]), "uniform").pvalue > 1e-3 / len(CASES), case


@pytest.mark.parametrize(
    ("values", "keys", "message"),
    [
        ([1, 2.5, 0], {}, "2.5.* is not a count"),
        ([1, -1, 0], {}, "-1.* is not a count"),
        ([1, 1e8, 0], {}, "above the limit"),
        ([0, 0, 0], {}, "always 0"),
        ([1, 2, 0], {"tails": "t"}, "is poisson, and 'tails' needs family"),
    ],
)
def test_what_is_no_count_is_refused(values, keys, message):
    with pytest.raises(jaxgen.InputError, match=message):
        jaxgen.check("y ~ 1", family="poisson", data=pd.DataFrame({"y": values}), **keys)


@pytest.mark.validation
def test_simulated_counts_are_recovered_by_sampling_and_by_laplace(tmp_path):
    simulated = jaxgen.simulate(FORMULA, TRUTH, family="poisson", herdbook={"births": 200, "years": 4})
    keys = {"family": "poisson", "data": simulated.data, "pedigree": simulated.pedigree, "quiet": True}
    fit = jaxgen.fit(FORMULA, out=tmp_path, **keys)
    solution = jaxgen.solve(FORMULA, variances="laplace", **keys)
    for name in "var[y.animal]", "var[y.herd]", "var[y.residual]":
        mean, sd = fit.summary().loc[name, ["mean", "sd"]]
        assert abs(mean - TRUTH[name]) < 4 * sd
        assert abs(mean - solution.estimates()[name]) < sd
    assert fit.breeding_values()["mean"].corr(solution.breeding_values()["mean"]) > 0.99
    assert (fit.records()["kind"] == "count").all()
    np.testing.assert_array_equal(fit.records()["observed"], simulated.data["y"])


@pytest.mark.validation
def test_cases_of_mastitis_agree_with_mcmcglmm(shared):
    folder = shared / "data/mastitis"
    prior = {"prior": {"inverse_wishart": {"scale": 0.8, "df": 4}}}
    fit = jaxgen.fit(
        "NCM ~ sire(sire) + (1 | herd)",
        family="poisson",
        data=folder / "data.csv",
        pedigree=folder / "pedigree.csv",
        covariance=dict.fromkeys(["genetic", "herd", "residual"], prior),
        ess=600,
        quiet=True,
    )
    peer = json.loads((Path(__file__).parent / "peers/mastitis_counts.json").read_text())
    assert_parameters_agree(fit, peer, {name: f"var[NCM.{name}]" for name in ("sire", "herd", "residual")})
    intercept = fit.effects().set_index("component").loc["NCM.intercept"]
    theirs = peer["intercept"]
    assert abs(intercept["mean"] - theirs["mean"]) < 4 * np.hypot(theirs["mcse_mean"], intercept["sd"] / 600**0.5)
