"""Whole fits at known variances against a dense solve: means and prediction error variances."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from scipy import stats

import jaxgen
from tests import cases, dense
from tests.conftest import quick_only


def bound(count):
    """The size that any of so many standard normal errors exceeds by chance once in 1,000 runs (Bonferroni)."""
    return stats.norm.isf(1e-3 / (2 * count))


def solve_densely(case, **structures):
    """The posterior means and SDs of the effects and of the residuals, at the case's typical variances."""
    return dense.MixedModel(case, **structures).solve({matrix: case.typical(matrix) for matrix in case.orders})


def assert_matches_dense_solve(fit, case, **structures):
    effects, residuals = solve_densely(case, **structures)
    components = [component for matrix in case.random for component in case.orders[matrix]]
    assert_effects_match(fit, components, effects)
    assert_residuals_match(fit, residuals)


def assert_effects_match(fit, components, expected):
    """The draws have the expected means and variances, and the tables summarise those draws."""
    tables = pd.concat([fit.breeding_values().rename(columns={"id": "level"}), fit.effects()])
    tables = tables.set_index(["component", "level"])
    for component in components:
        draws = fit.posterior[component]
        levels = draws[f"{component}_label"].values
        values = np.moveaxis(draws.values.astype(float), 2, 0)  # by level, chain and draw
        exact = expected.loc[component].loc[levels]
        errors_of_mean = values - exact["mean"].to_numpy()[:, None, None]
        errors_of_variance = errors_of_mean**2 - exact["sd"].to_numpy()[:, None, None] ** 2
        for errors in (errors_of_mean, errors_of_variance):
            z = errors.mean(axis=(1, 2)) / array_stats.mcse(errors, 1, 2)
            assert np.abs(z).max() < bound(2 * len(expected))
        reported = tables.loc[component].loc[levels]
        np.testing.assert_allclose(reported["mean"], values.mean(axis=(1, 2)), atol=1e-3)
        np.testing.assert_allclose(reported["sd"], values.std(axis=(1, 2)), atol=1e-3)


def assert_residuals_match(fit, expected):
    records = fit.records()
    exact = expected.loc[list(zip(records["trait"], records["row"] - 1, strict=True))]
    standard_error = exact["sd"].to_numpy() / np.sqrt(fit.run["mixing"]["ess"]) + 1e-4
    z = (records["residual"].to_numpy() - exact["mean"].to_numpy()) / standard_error
    assert np.abs(z).max() < bound(len(records))


def run(case, **options):
    return jaxgen.fit(case.model(known=True), save=list(case.random), cycles=10_000, thin=1, quiet=True, **options)


@pytest.mark.parametrize("name", quick_only(cases.NAMES, "repeated", "maternal", "sires"))
def test_known_variances_give_blup(name):
    fit = run(cases.case(name))
    assert fit.converged
    assert set(fit.breeding_values()["id"]) == set(dense.relationships(cases.case(name).pedigree).index)
    assert_matches_dense_solve(fit, cases.case(name))


def test_float64_gives_blup_too():
    fit = run(cases.case("animal"), precision="float64")
    assert fit.posterior["y.animal"].dtype == np.float64
    assert_matches_dense_solve(fit, cases.case("animal"))


@pytest.mark.validation
def test_an_unknown_dam_is_the_pedigrees_or_one_founder_for_each_calf():
    """j has no dam in the pedigree and gets one, whom both its records share. c's dam is b."""
    whole = cases.case("maternal")
    data = pd.concat([whole.data, whole.data[whole.data["id"] == "j"].assign(y=47.0)], ignore_index=True)
    blank = data["id"].isin(["j", "c"])
    fit = run(replace(whole, data=data.assign(dam=data["dam"].mask(blank, ""))))
    pedigree = whole.pedigree.assign(dam=whole.pedigree["dam"].mask(whole.pedigree["id"] == "j", "founder"))
    dams = data["dam"].mask(data["id"] == "j", "founder").mask(data["id"] == "c", "b")
    explicit = data.assign(dam=dams)
    assert "founder" not in set(fit.breeding_values()["id"])
    assert_matches_dense_solve(fit, replace(whole, data=explicit, pedigree=pedigree))


@pytest.mark.validation
def test_unknown_sires_and_grandsires_are_a_founder_each():
    whole = cases.case("sires")
    rows = whole.data.index
    blank = whole.data.assign(
        sire=whole.data["sire"].mask(rows < 4, "0"), mgs=whole.data["mgs"].mask(rows % 3 == 0, "")
    )
    fit = run(replace(whole, data=blank))
    named = blank.assign(
        sire=blank["sire"].mask(rows < 4, "s" + rows.astype(str)),
        mgs=blank["mgs"].mask(rows % 3 == 0, "g" + rows.astype(str)),
    )
    new_ids = {*named["sire"], *named["mgs"]} - {*whole.pedigree["id"]}
    founders = pd.DataFrame({"id": sorted(new_ids), "sire": "", "mgs": ""})
    assert_matches_dense_solve(fit, replace(whole, data=named, pedigree=pd.concat([whole.pedigree, founders])))

    values = fit.breeding_values().pivot(index="id", columns="component", values="mean")
    np.testing.assert_allclose(values["y.direct"], 2 * values["y.sire"], atol=1e-4)
    np.testing.assert_allclose(values["y.maternal"], 2 * values["y.mgs"] - values["y.sire"], atol=1e-4)


def test_reliabilities_and_monte_carlo_errors_without_saved_draws():
    case = cases.case("animal")
    fit = jaxgen.fit(case.model(known=True), chains=16, cycles=5000, quiet=True)
    reported = fit.breeding_values().set_index("id")
    animals = reported.index
    effects, _ = solve_densely(case)
    expected = effects.loc["y.animal"].loc[animals]
    z = (reported["mean"] - expected["mean"]) / reported["mcse"]
    assert np.abs(z).max() < stats.t.isf(1e-3 / (2 * len(z)), 63)
    assert z.std() > 0.4, "the Monte Carlo errors are far too large"

    prior_variance = np.diag(dense.relationships(case.pedigree).loc[animals, animals]) * case.typical("genetic").item()
    reliability = 1 - expected["sd"] ** 2 / prior_variance
    # The relative error of a variance, from 16,000 recorded draws and their ESS.
    standard_error = np.sqrt(2 / fit.run["mixing"]["ess"] + 2 / 16_000)
    assert np.abs(reported["reliability"] - reliability).max() < bound(len(z)) * standard_error
