"""BLUP, joint modes and estimated variances, against dense solves, quadrature and direct maximisation."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, optimize, sparse, special, stats

import jaxgen
from jaxgen.linalg import sparse_cholesky
from jaxgen.mme.equations import assembled
from jaxgen.simulation.examples import write_example
from tests import cases, dense
from tests.running import command
from tests.test_known_variances import bound
from tests.test_recursion import PAIR, two_traits


@settings(max_examples=25)
@given(st.integers(1, 40), st.floats(0, 0.2), st.integers(0, 99))
def test_a_factorisation_against_a_dense_one(size, density, seed):
    root = sparse.random_array((size, size), density=density, rng=seed).ceil() + 2 * sparse.eye_array(size)
    matrix = sparse.csr_array(root @ root.T + sparse.eye_array(size))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sparse_cholesky, "_ALL_DENSE", 0)
        patch.setattr(sparse_cholesky, "_DENSE_ADVANTAGE", 3)
        factorisation = sparse_cholesky.Factorisation(sparse_cholesky.Elimination(matrix), matrix)
    inverse, coloured = np.linalg.inv(matrix.toarray()), factorisation.coloured(np.eye(size))
    np.testing.assert_allclose(factorisation.solve(np.eye(size)), inverse, atol=1e-10)
    np.testing.assert_allclose(
        factorisation.inverse_between(root.T, root.T), np.diag(root.T @ inverse @ root), atol=1e-10
    )
    np.testing.assert_allclose(coloured.T @ coloured, matrix.toarray(), atol=1e-9)
    assert factorisation.log_determinant == pytest.approx(-np.linalg.slogdet(inverse)[1])


def effects_of(solution):
    tables = [solution.breeding_values().rename(columns={"id": "level"}), solution.effects()]
    return pd.concat(tables).set_index(["component", "level"])[["mean", "sd"]]


def dense_solve(case, **structures):
    return dense.MixedModel(case, **structures).solve({matrix: case.typical(matrix) for matrix in case.orders})


@pytest.mark.parametrize("name", cases.NAMES)
def test_blup_and_its_standard_errors(name):
    case = cases.case(name)
    solution, (expected, residuals) = jaxgen.solve(case.model(known=True), quiet=True), dense_solve(case)
    assert solution.converged
    assert solution.run["standard_errors"] == "exact"
    np.testing.assert_allclose(effects_of(solution).loc[expected.index], expected, atol=1e-5)
    records = solution.records()
    own = residuals.loc[list(zip(records["trait"], records["row"] - 1, strict=True))]
    np.testing.assert_allclose(records["residual"], own["mean"], atol=1e-5)


def test_steps_in_float32_reach_the_same_solution(monkeypatch):
    monkeypatch.setattr("jaxgen.mme.equations.mode._BEYOND_CACHE", 0)
    case = cases.case("repeated")
    solution, (expected, _) = jaxgen.solve(case.model(known=True), quiet=True), dense_solve(case)
    assert solution.converged
    np.testing.assert_allclose(effects_of(solution).loc[expected.index], expected, atol=1e-5)


@pytest.mark.gpu
@pytest.mark.parametrize("lanes", [1, 16])
def test_standard_errors_from_draws_agree_with_exact_ones_about_a_base(monkeypatch, lanes):
    case = cases.case("hybrids")
    known = {
        f"genetic.{source}": {"known": case.typical("genetic"), "order": case.orders["genetic"]}
        for source in ("A", "B", "A:B")
    }
    top = case.top | {"publish": {"base": list("cde"), "by": "s"}, "known": {"nu[y]": 30}}
    model = replace(case, priors={}, sections=known, top=top).model()
    exact = jaxgen.solve(model, quiet=True)
    monkeypatch.setattr(assembled, "MOST_UNKNOWNS", 0)
    monkeypatch.setattr("jaxgen.mme.equations.mode._CPU_LANES", lanes)
    drawn = jaxgen.solve(model, draws=1500, quiet=True)
    assert "from 1,500 draws" in drawn.verdict()
    assert abs(exact.breeding_values().query("id in ['c', 'd', 'e']").groupby("component")["mean"].mean()).max() < 1e-9
    for table in effects_of, jaxgen.Solution.trend, lambda own: own.summary().set_axis(["mean", "sd"], axis=1):
        ours, theirs = (table(own).query("sd > 1e-6") for own in (drawn, exact))
        np.testing.assert_allclose(ours["mean"], theirs["mean"], atol=1e-6)
        assert (ours["sd"] ** 2 / theirs["sd"] ** 2 - 1).abs().max() < bound(70) * np.sqrt(2 / 1500)
    with pytest.raises(jaxgen.InputError, match="needs a factorisation"):
        jaxgen.solve(cases.case("animal").model(), variances="reml", quiet=True)


def restricted_likelihood(data, pens, residual):
    """Of the two traits of `two_traits`, some of whose records are missing."""
    y, same = data[["x", "y"]].to_numpy().T.ravel(), data["pen"].to_numpy()[:, None] == data["pen"].to_numpy()
    seen = ~np.isnan(y)
    v = (np.kron(pens, same) + np.kron(residual, np.eye(len(data))))[np.ix_(seen, seen)]
    x, y, factorised = np.kron(np.eye(2), np.ones((len(data), 1)))[seen], y[seen], linalg.cho_factor(v)
    weighted = linalg.cho_solve(factorised, np.c_[x, y])
    (information, right), square = (x.T @ weighted[:, :2], x.T @ weighted[:, 2]), y @ weighted[:, 2]
    determinants = 2 * np.log(np.diag(factorised[0])).sum() + np.linalg.slogdet(information)[1]
    return -0.5 * (determinants + square - right @ np.linalg.solve(information, right))


def test_reml_and_its_tests_against_direct_maximisation():
    data = two_traits(150)
    data.loc[::5, "y"] = np.nan

    def maximum(free):
        def matrices(point):
            entries = np.zeros(6)
            entries[free] = point
            return [(root := np.array([[a, 0], [b, c]])) @ root.T for a, b, c in entries.reshape(2, 3)]

        best = optimize.minimize(
            lambda own: -restricted_likelihood(data, *matrices(own)), np.array([1, 0.1, 1] * 2)[free], tol=1e-7
        )
        return -best.fun, np.concatenate([own[np.triu_indices(2)] for own in matrices(best.x)])

    solution = jaxgen.solve(jaxgen.Model(*PAIR, data=data), variances="reml", test=True, quiet=True)
    names = [
        name for own in ("pen", "residual") for name in (f"var[x.{own}]", f"cov[x.{own},y.{own}]", f"var[y.{own}]")
    ]
    full, estimates = maximum([0, 1, 2, 3, 4, 5])
    np.testing.assert_allclose(solution.summary().loc[names, "estimate"], estimates, rtol=1e-4)
    for name, free, freedom in ("var[y.pen]", [0, 3, 4, 5], (1, 2)), (names[4], [0, 1, 2, 3, 5], (1, 1)):
        statistic = 2 * (full - maximum(free)[0])
        expected = [statistic, *freedom, stats.chi2.sf(statistic, freedom).mean()]
        np.testing.assert_allclose(solution.tests().loc[name], expected, rtol=1e-4)


@pytest.mark.parametrize("spread", [0.7, 0])
def test_reml_of_a_balanced_design_is_the_analysis_of_variance_or_on_the_boundary(spread):
    rng = np.random.default_rng(0)
    y = rng.normal(size=(40, 5))
    y = y + spread * rng.normal(size=(40, 1)) - 0.5 * (spread == 0) * y.mean(axis=1, keepdims=True)
    data = {"y": y.ravel(), "pen": np.repeat([f"p{k}" for k in range(40)], 5)}
    solution = jaxgen.solve("y ~ (1 | pen)", data=data, variances="em", test=True, quiet=True)
    between, within, summary = 5 * y.mean(axis=1).var(ddof=1), y.var(axis=1, ddof=1).mean(), solution.summary()
    if spread:
        error = np.sqrt(2 * between**2 / 39 + 2 * within**2 / 160) / 5
        np.testing.assert_allclose(
            summary, [[(between - within) / 5, error], [within, within * np.sqrt(2 / 160)]], rtol=1e-4
        )
        assert not solution.run["warnings"]
    else:
        np.testing.assert_allclose(summary["estimate"], [0, y.var(ddof=1)], rtol=1e-4)
        assert np.isnan(summary.loc["var[y.pen]", "se"])
        assert "var[y.pen] is 0, on the boundary" in repr(solution)
        assert solution.tests().loc["var[y.pen]", "p_value"] == 1


def test_reml_without_random_effects_is_least_squares():
    data = {"y": [1, 2, 4.5, 3], "x": [0.5, 1, 3, 2]}
    solution, line = (
        jaxgen.solve("y ~ x", data=data, variances="reml", quiet=True),
        stats.linregress(data["x"], data["y"]),
    )
    assert solution.converged
    expected = [[line.intercept, line.intercept_stderr], [line.slope, line.stderr]]
    np.testing.assert_allclose(effects_of(solution), expected, rtol=1e-4)


@pytest.mark.parametrize("tails", ["normal", "t"])
def test_laplace_against_quadrature_on_a_sire_model(tails):
    """The sires, the intercept and the threshold are all integrated on grids."""
    rng, law = np.random.default_rng(1), stats.norm if tails == "normal" else stats.t(4)
    scores = np.searchsorted([0, 1], 0.2 + rng.normal(0, 0.4, (30, 1)) + law.rvs(size=(30, 60), random_state=rng))
    counts = np.stack([(scores == k).sum(axis=1) for k in range(3)], axis=1)
    data = {"y": scores.ravel(), "sire": np.repeat([f"s{k}" for k in range(30)], 60)}
    keys = {"family": "ordinal", "data": data, "tails": tails, "nu": 4 if tails == "t" else None, "quiet": True}
    found = jaxgen.solve("y ~ (1 | sire)", variances="laplace", **keys).summary()

    means, gap = np.linspace(-2.5, 3, 221), found.loc["threshold[y.2]"]
    cuts = gap["estimate"] + gap["se"] * np.linspace(-6, 6, 25)[:, None]
    shares = np.diff(law.cdf([0 * cuts - means, cuts - means]), axis=0, prepend=0, append=1)
    log_sires = np.einsum("sk,kcm->csm", counts, np.log(shares))

    def marginal(variance):
        peaks, weights = log_sires.max(axis=2, keepdims=True), stats.norm.pdf(means[:, None], means, variance**0.5)
        return special.logsumexp((np.log(np.exp(log_sires - peaks) @ weights + 1e-300) + peaks).sum(axis=1))

    best = optimize.minimize_scalar(lambda variance: -marginal(variance), bounds=(0.02, 1)).x
    error = 0.002 / np.sqrt(2 * marginal(best) - marginal(best + 0.002) - marginal(best - 0.002))
    # Laplace's error is of the order of one over a sire's 60 records.
    assert found.loc["var[y.sire]", "estimate"] == pytest.approx(best, rel=1 / 60)
    assert found.loc["var[y.sire]", "se"] == pytest.approx(error, rel=0.1)
    em = jaxgen.solve("y ~ (1 | sire)", variances="em", **keys).summary()
    assert abs(em.loc["var[y.sire]", "estimate"] - best) < error / 2


def test_laplace_estimates_a_variance_model_and_a_box_cox_power_with_the_variances():
    rng, male = np.random.default_rng(2), np.arange(1200) % 2
    pen = rng.integers(60, size=1200)
    y = special.inv_boxcox(8 + rng.normal(size=60)[pen] + rng.normal(0, 1 + male), 0.5)
    data = {"y": y, "sex": np.array(["F", "M"])[male], "pen": [f"p{k}" for k in pen]}
    keys = {"variance": "sex", "boxcox": True, "data": data, "quiet": True}
    solution = jaxgen.solve("y ~ (1 | pen)", variances="laplace", **keys)
    fit = jaxgen.fit("y ~ (1 | pen)", ess=2000, **keys)
    for name in "boxcox[y]", "ratio[y.sex=M]":
        (estimate, error), posterior = solution.summary().loc[name], fit.summary().loc[name]
        assert abs(estimate - posterior["median"]) < 0.25 * posterior["sd"]  # a mode and a median differ by little
        assert error == pytest.approx(posterior["sd"], rel=0.1)
    again = jaxgen.solve("y ~ (1 | pen)", variances=solution, **keys)
    np.testing.assert_allclose(effects_of(again), effects_of(solution), atol=1e-5)


def test_monte_carlo_em_against_quadrature():
    rng, nodes = np.random.default_rng(3), np.linspace(-5, 5, 81)
    y = rng.normal(0, 0.8, (150, 1)) + 4 * (rng.random((150, 8)) < 0.2) + rng.normal(size=(150, 8))

    def deviance(point):
        mean, between, within, shift, share = point
        own = y[..., None] - mean - between**0.5 * nodes
        mixed = (1 - share) * stats.norm.pdf(own, 0, within**0.5) + share * stats.norm.pdf(own, shift, within**0.5)
        return -np.log(mixed.prod(axis=1) @ stats.norm.pdf(nodes)).sum()

    best = optimize.minimize(deviance, [0, 0.64, 1, 4, 0.2], bounds=[(-1, 1), (0.1, 2), (0.5, 2), (3, 5), (0.1, 0.3)])
    steps = 1e-3 * np.eye(5)
    bends = [
        [sum(s * t * deviance(best.x + s * a + t * b) for s in (1, -1) for t in (1, -1)) for a in steps] for b in steps
    ]
    errors = np.sqrt(np.diag(np.linalg.inv(bends)) * 4e-6)
    data = {"y": y.ravel(), "cow": np.repeat([f"c{k}" for k in range(150)], 8)}
    solution = jaxgen.solve("y ~ (1 | cow)", family="mixture", variances="mcem", data=data, quiet=True)
    found = solution.summary().loc[["var[y.cow]", "var[y.residual]", "shift[y.2]", "proportion[y.2]"], "estimate"]
    assert solution.converged
    # Its stop rule leaves a fourteenth of a standard error, and integrating the mean out adds as much to var[y.cow].
    assert (abs(found - best.x[1:]) < (bound(4) + 1) / 14 * errors[1:]).all()
    assert abs(solution.records()["membership"].mean() - best.x[-1]) < 0.01


def test_the_command_line_solves_from_an_earlier_run_and_compares(tmp_path):
    model = write_example("sires", tmp_path, scale=0.4)
    assert command("fit", model, "--out", tmp_path / "fit", "--cycles", 1000).exit_code in (0, 3)
    solved = command("solve", model, "--variances", tmp_path / "fit", "--out", tmp_path / "blup")
    assert "iterations of conjugate gradients" in solved.stdout
    fit, solution = (jaxgen.load(tmp_path / name) for name in ("fit", "blup"))
    assert list(pd.read_csv(tmp_path / "blup/summary.csv")) == ["parameter", "estimate", "se"]
    assert solution.estimates()["var[gestation.sire]"] == pytest.approx(
        fit.summary().loc["var[gestation.sire]", "mean"]
    )

    row = jaxgen.compare(fit, solution).rankings().set_index("component").loc["gestation.sire"]
    one, other = (own.breeding_values("gestation.sire") for own in (fit, solution))
    assert row["correlation"] > 0.99
    assert row["sd_slope"] == pytest.approx(stats.linregress(one["sd"], other["sd"]).slope)
    assert "leave out" in command("compare", tmp_path / "fit", tmp_path / "blup").stdout

    assert command("solve", model, "--variances", "reml", "--out", tmp_path / "fit", "--overwrite").exit_code == 0
    assert json.loads((tmp_path / "fit/run.json").read_text())["method"] == "reml"
    assert not (tmp_path / "fit/posterior.nc").exists()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "does not give the variances of pen, residual.* --variances reml"),
        ({"variances": "relm"}, "neither a method nor the folder of a run. Did you mean 'reml'"),
        ({"variances": "reml", "tails": "t"}, "Use --variances laplace"),
        ({"variances": "reml", "family": "mixture"}, "Use --variances mcem"),
        ({"variances": "mcem"}, "mcem is for mixtures"),
        ({"variances": "laplace", "variance": "scaling(pen)"}, "use 'jaxgen fit'"),
        ({"variances": "em", "tails": "t", "test": True}, "need a maximised likelihood. Use --variances laplace"),
        ({"variances": "reml", "precision": "float32"}, "needs float64"),
    ],
)
def test_a_model_that_a_method_cannot_fit_is_refused(keys, message):
    with pytest.raises(jaxgen.InputError, match=message):
        jaxgen.solve(PAIR[0], data=two_traits(), **keys)
