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
    return stats.norm.isf(1e-3 / (2 * count))


def assert_matches_dense_solve(fit, case, **structures):
    model = dense.MixedModel(case, **structures)
    expected, residuals = model.solve({matrix: case.typical(matrix) for matrix in case.orders})
    tables = pd.concat([fit.breeding_values().rename(columns={"id": "level"}), fit.effects()])
    tables = tables.set_index(["component", "level"])
    for name in (name for matrix in case.random for name in case.orders[matrix]):
        draws = fit.posterior[name]
        levels, values = draws[f"{name}_label"].values, np.moveaxis(draws.values.astype(float), 2, 0)
        truth, found = expected.loc[name].loc[levels], tables.loc[name].loc[levels]
        gaps = values - truth["mean"].to_numpy()[:, None, None]
        for errors in gaps, gaps**2 - truth["sd"].to_numpy()[:, None, None] ** 2:
            assert np.abs(errors.mean(axis=(1, 2)) / array_stats.mcse(errors, 1, 2)).max() < bound(2 * len(expected))
        np.testing.assert_allclose(found["mean"], values.mean(axis=(1, 2)), atol=1e-3)
        np.testing.assert_allclose(found["sd"], values.std(axis=(1, 2)), atol=1e-3)

    records = fit.records()
    own = residuals.loc[list(zip(records["trait"], records["row"] - 1, strict=True))]
    error = own["sd"].to_numpy() / np.sqrt(fit.run["mixing"]["ess"]) + 1e-4
    assert np.abs((records["residual"].to_numpy() - own["mean"].to_numpy()) / error).max() < bound(len(records))


def run(case, **options):
    return jaxgen.fit(case.model(known=True), save=list(case.random), cycles=4000, thin=1, quiet=True, **options)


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


def test_an_unknown_dam_is_the_pedigrees_or_a_founder_of_the_calfs_own():
    """j has no dam in the pedigree and gets one, whom both its records share. c's dam is b."""
    whole = cases.case("maternal")
    data = pd.concat([whole.data, whole.data[whole.data["id"] == "j"].assign(y=47.0)], ignore_index=True)
    blank = data["id"].isin(["j", "c"])
    fit = run(replace(whole, data=data.assign(dam=data["dam"].mask(blank, ""))))
    pedigree = whole.pedigree.assign(dam=whole.pedigree["dam"].mask(whole.pedigree["id"] == "j", "founder"))
    explicit = data.assign(dam=data["dam"].mask(data["id"] == "j", "founder").mask(data["id"] == "c", "b"))
    assert "founder" not in set(fit.breeding_values()["id"])
    assert_matches_dense_solve(fit, replace(whole, data=explicit, pedigree=pedigree))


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
    founders = pd.DataFrame(
        {"id": sorted({*named["sire"], *named["mgs"]} - {*whole.pedigree["id"]}), "sire": "", "mgs": ""}
    )
    assert_matches_dense_solve(fit, replace(whole, data=named, pedigree=pd.concat([whole.pedigree, founders])))

    values = fit.breeding_values().pivot(index="id", columns="component", values="mean")
    np.testing.assert_allclose(values["y.direct"], 2 * values["y.sire"], atol=1e-4)
    np.testing.assert_allclose(values["y.maternal"], 2 * values["y.mgs"] - values["y.sire"], atol=1e-4)


def test_reliabilities_and_monte_carlo_errors_without_saved_draws():
    case = cases.case("animal")
    fit = jaxgen.fit(case.model(known=True), chains=16, cycles=5000, quiet=True)
    found = fit.breeding_values().set_index("id")
    expected = (
        dense.MixedModel(case).solve({m: case.typical(m) for m in case.orders})[0].loc["y.animal"].loc[found.index]
    )
    z = (found["mean"] - expected["mean"]) / found["mcse"]
    assert np.abs(z).max() < stats.t.isf(1e-3 / (2 * len(z)), 63)
    assert z.std() > 0.4, "the Monte Carlo errors are far too large"

    prior = np.diag(dense.relationships(case.pedigree).loc[found.index, found.index]) * case.typical("genetic").item()
    error = np.sqrt(2 / fit.run["mixing"]["ess"] + 2 / 16_000)  # of a variance, from 16,000 looks and their ESS
    assert np.abs(found["reliability"] - (1 - expected["sd"] ** 2 / prior)).max() < bound(len(z)) * error
