"""DIC, CPO and PSIS-LOO against exact answers, and the choices that they lead to."""

import jax
import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from scipy import special, stats

import jaxgen
from jaxgen.mcmc.summaries.extremes import Extremes
from jaxgen.results.criteria.pareto import leave_one_out_densities
from jaxgen.simulation.herdbook import breed
from tests import cases, dense
from tests.conftest import quick_only
from tests.running import command


def test_streamed_extremes_give_the_harmonic_mean_and_arvizs_smoothing():
    log_densities = (-(np.random.default_rng(0).normal(size=(200, 6)) ** 2) * np.arange(1, 7) / 10).T
    with jax.enable_x64():
        add = jax.jit(lambda extremes, ratios: extremes.adding(ratios[:, None], np.ones((1, ratios.shape[1]), bool)))
        extremes = Extremes.empty(1, 48, 6, float)
        for piece in np.split(-log_densities, [1, 30, 140], axis=1):
            extremes = add(extremes, piece)
        extremes = jax.device_get(extremes.with_batch_ended(np.ones(1, bool))).pooled(1)
    total = np.logaddexp(special.logsumexp(extremes.largest[0], axis=0), extremes.dropped_earlier[0])
    np.testing.assert_allclose(total, special.logsumexp(-log_densities, axis=1))

    _, loo, k = leave_one_out_densities(extremes.largest, extremes.dropped_earlier, draws=200)
    for record, of_record in enumerate(log_densities):
        weights, expected_k = array_stats.psislw(of_record)
        assert k[record] == pytest.approx(expected_k, abs=0.01)
        assert loo[record] == pytest.approx(special.logsumexp(weights + of_record), abs=1e-3)


def slow_pareto_k(log_ratios, tail):
    """Zhang and Stephens's estimate for one record, as their paper gives it, and then shrunk towards ½."""
    ratios = np.exp(np.sort(log_ratios))
    excess = ratios[-tail:] - ratios[-tail - 1]
    points = 30 + int(tail**0.5)
    rates = 1 / excess[-1] + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * excess[int(tail / 4 + 0.5) - 1])
    shapes = np.log1p(-np.outer(rates, excess)).mean(axis=1)
    rate = special.softmax(tail * (np.log(-rates / shapes) - shapes - 1)) @ rates
    return (np.log1p(-rate * excess).sum() + 5) / (tail + 10)


@pytest.mark.parametrize(("superchains", "kept", "tail"), [(1, 8, 7), (4, 48, 32), (3, 12, 18)])
def test_the_tail_of_several_superchains_is_fitted_as_one(superchains, kept, tail):
    log_ratios = np.random.default_rng(0).normal(size=(superchains, 40, 50)) * np.geomspace(0.01, 10, 50)
    falling = -np.sort(-np.pad(log_ratios, ((0, 0), (0, 10), (0, 0)), constant_values=-np.inf), axis=1)
    log_cpo, _, k = leave_one_out_densities(
        falling[:, :kept], np.logaddexp.reduce(falling[:, kept:], axis=1), 40 * superchains
    )
    np.testing.assert_allclose(log_cpo, -np.log(np.exp(log_ratios).mean(axis=(0, 1))))
    expected = [slow_pareto_k(ratios.ravel(), tail) for ratios in falling[:, :kept].T]
    np.testing.assert_allclose(k, expected, atol=1e-4)  # the grid is weighed in float32


def test_equal_ratios_are_sound_and_one_that_dwarfs_the_rest_is_not():
    largest = np.transpose([np.zeros(8), -1000.0 * np.arange(8)])[None]
    _, loo, k = leave_one_out_densities(largest, np.array([[np.log(92), -np.inf]]), draws=100)
    np.testing.assert_allclose(loo, [0, np.log(100)], atol=1e-12)
    assert k.tolist() == [0, np.inf]


@pytest.mark.parametrize("traits", quick_only(["y", "yw"], "y"))
def test_cpo_and_loo_are_the_exact_leave_one_out_densities(traits):
    """With one record of each animal, the ratios are tame only because the animal's effect is integrated out."""
    rng = np.random.default_rng(5)
    pedigree = breed(rng, births=30, years=4, herds=1, sires=4).table()
    data = pd.DataFrame({"id": pedigree["id"], "wt": rng.uniform(1, 3, 150)})
    for trait in traits:
        data[trait] = rng.normal(9, 2.5, 150)
    data.loc[::7, traits[-1]] = np.nan
    case = cases.Case(
        [f"{trait} ~ animal(id)" for trait in traits],
        data,
        pedigree,
        {trait: [("", "")] for trait in traits},
        {"genetic": [(f"{trait}.animal", "id", "") for trait in traits]},
        dict.fromkeys(["genetic", "residual"]),
        {"y": "wt"},
    )
    fit = jaxgen.fit(case.model(known=True), chains=16, cycles=20_000, quiet=True)
    exact = dense.MixedModel(case).leave_one_out({matrix: case.typical(matrix) for matrix in case.orders})
    records = fit.records().set_index(["trait", fit.records()["row"] - 1])
    sound = records[records["pareto_k"] < 0.5]
    assert len(sound) > 0.8 * len(records)
    # Importance ratios with a Pareto k of under ½ have a CV of a few at most, and there are 64,000 of them.
    for column in "log_cpo", "log_loo":
        np.testing.assert_allclose(sound[column], exact[sound.index], atol=4 * 3 / np.sqrt(64_000))


def test_dic_of_two_correlated_traits_with_gaps():
    rng = np.random.default_rng(1)
    residual_covariance = np.array([[4, 3], [3, 9]])
    data = pd.DataFrame(rng.multivariate_normal([50, -5], residual_covariance, 60), columns=["a", "b"])
    data.loc[:9, "b"] = np.nan
    known = {"residual": {"known": residual_covariance, "order": ["a.residual", "b.residual"]}}
    fit = jaxgen.fit(jaxgen.Model("a ~ 1", "b ~ 1", data=data, covariance=known), cycles=10_000, quiet=True)
    means = fit.effects()["mean"].to_numpy()
    deviance = -2 * (
        stats.norm.logpdf(data["a"][:10], means[0], 2).sum()
        + stats.multivariate_normal.logpdf(data[10:], means, residual_covariance).sum()
    )
    error = 4 * 2 * np.sqrt(1.3 / 8000)  # a χ² of SD 2, with 8,000 recorded draws
    assert fit.run["criteria"]["effective_parameters"] == pytest.approx(2, abs=error)
    assert fit.run["criteria"]["dic"] == pytest.approx(deviance + 4, abs=2 * error)


def thesis_design(seed, ordinal, nu=None, alpha=None):
    """Kizilkaya's simulations: 2,500 records of 50 sires, with t errors or variances by sex and herd."""
    rng = np.random.default_rng(seed)
    sire = np.repeat(np.arange(50), 50)
    herd = rng.integers(100, size=2500)
    male = rng.random(2500) < 0.5
    y = rng.standard_t(nu, 2500) if nu else rng.standard_normal(2500)
    if alpha:
        y *= np.sqrt(1.25**male * (alpha - 1) / rng.gamma(alpha, size=100)[herd])
        y += male + rng.normal(0, 0.5, 100)[herd]
    y += rng.normal(0, 0.1**0.5, 50)[sire]
    return {"y": np.searchsorted([-0.5, 1, 2], y) if ordinal else y, "sire": sire, "herd": herd, "sex": male}


def assert_chooses(true, other, formula, data, **keys):
    fits = {
        name: jaxgen.fit(formula, data=data, quiet=True, ess=1000, **keys, **model_keys)
        for name, model_keys in {"true": true, "other": other}.items()
    }
    table = jaxgen.compare(**fits).criteria()
    assert table.index[0] == "true"
    assert table.loc["other", "dic_difference"] > 7
    assert table.loc["other", "lpml_difference"] < -3.5


SEEDS = [1, 2, 3]


@pytest.mark.validation
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("nu", [4, None])
def test_the_criteria_tell_t_errors_from_normal_ones(seed, nu):
    t_errors = {"tails": "t", "nu": 4}
    normal_errors = {}
    true, other = (t_errors, normal_errors) if nu else (normal_errors, t_errors)
    assert_chooses(true, other, "y ~ (1 | sire)", thesis_design(seed, ordinal=False, nu=nu))


@pytest.mark.validation
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("family", "alpha"), [("gaussian", 3), ("gaussian", 12), ("ordinal", 3)])
def test_the_criteria_find_variances_that_differ_by_herd(seed, family, alpha):
    data = thesis_design(seed, family == "ordinal", alpha=alpha)
    assert_chooses({"variance": "sex + scaling(herd)"}, {}, "y ~ sex + (1 | herd) + (1 | sire)", data, family=family)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    case = cases.case("animal")
    fits = {
        "full": (case.formulas[0], case.data),
        "bare": ("y ~ animal(id)", case.data),
        "fewer": ("y ~ animal(id)", case.data[1:]),
    }
    for name, (formula, data) in fits.items():
        jaxgen.fit(formula, data=data, pedigree=case.pedigree, out=folder / name, quiet=True)
    return folder


def test_compare_reports_criteria_and_rankings(runs):
    result = command("compare", runs / "full", runs / "bare", "--by-chain", "--top", 5)
    assert result.exit_code == 0
    assert all(word in result.stdout for word in ("rank_correlation", "loo_difference_se", "chain"))

    comparison = jaxgen.compare(runs / "full", runs / "bare")
    assert len(comparison.by_chain()) == 8
    fits = list(comparison.fits.values())
    proven = fits[0].animals()["progeny"] >= 2
    assert set(fits[0].animals()["id"][proven]) == {"a", "b", "c", "d", "e", "g", "h", "l"}
    first, second = (fit.breeding_values()["mean"][proven] for fit in fits)
    row = comparison.rankings(top=3, min_progeny=2).iloc[0]
    assert row["rank_correlation"] == pytest.approx(stats.spearmanr(first, second).statistic)
    assert row["shared_highest"] == len(set(first.nlargest(3).index) & set(second.nlargest(3).index))


def test_compare_refuses_criteria_of_different_records_but_still_ranks(runs):
    result = command("compare", runs / "bare", runs / "fewer")
    assert result.exit_code == 2
    assert "has 14 records" in result.stderr
    assert "rank_correlation" in result.stdout


def test_a_probability_is_not_compared_with_a_density():
    data = {"y": [1, 2, 3] * 10}
    fits = [jaxgen.fit("y ~ 1", data=data, family=family, quiet=True) for family in ("gaussian", "ordinal")]
    with pytest.raises(jaxgen.InputError, match=r"'y 1\.0 exact' in run 1 but 'y 1\.0 category' in run 2"):
        jaxgen.compare(*fits).criteria()
