"""BLUP, joint modes and estimated variances, against dense solves, quadrature and direct maximisation."""

import json
from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, optimize, sparse, special, stats

import jaxgen
from jaxgen.linalg import sparse_cholesky
from jaxgen.mcmc.start import Starts
from jaxgen.mme.equations import assembled
from jaxgen.mme.equations.progress import SolveProgress
from jaxgen.mme.run import Solver
from jaxgen.problem.problem import read_problem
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
    inverse = np.linalg.inv(matrix.toarray())
    times_root = factorisation.times_root(np.eye(size))
    np.testing.assert_allclose(factorisation.solve(np.eye(size)), inverse, atol=1e-10)
    np.testing.assert_allclose(
        factorisation.inverse_between(root.T, root.T), np.diag(root.T @ inverse @ root), atol=1e-10
    )
    np.testing.assert_allclose(times_root.T @ times_root, matrix.toarray(), atol=1e-9)
    assert factorisation.log_determinant == pytest.approx(-np.linalg.slogdet(inverse)[1])


def effects_of(solution):
    tables = [solution.breeding_values().rename(columns={"id": "level"}), solution.effects()]
    return pd.concat(tables).set_index(["component", "level"])[["mean", "sd"]]


def dense_solve(case, **structures):
    return dense.MixedModel(case, **structures).solve({matrix: case.typical(matrix) for matrix in case.orders})


@pytest.mark.parametrize("name", cases.NAMES)
def test_blup_and_its_standard_errors(name):
    case = cases.case(name)
    solution = jaxgen.solve(case.model(known=True), quiet=True)
    expected, residuals = dense_solve(case)
    assert solution.converged
    assert solution.run["standard_errors"] == "exact"
    np.testing.assert_allclose(effects_of(solution).loc[expected.index], expected, atol=1e-5)
    records = solution.records()
    expected_residuals = residuals.loc[list(zip(records["trait"], records["row"] - 1, strict=True))]
    np.testing.assert_allclose(records["residual"], expected_residuals["mean"], atol=1e-5)


def test_steps_in_float32_reach_the_same_solution(monkeypatch):
    monkeypatch.setattr("jaxgen.mme.equations.mode._MOST_LEVELS_IN_CACHE", 0)
    case = cases.case("repeated")
    solution = jaxgen.solve(case.model(known=True), quiet=True)
    expected, _ = dense_solve(case)
    assert solution.converged
    np.testing.assert_allclose(effects_of(solution).loc[expected.index], expected, atol=1e-5)


def crossbred_scores_on_a_base():
    """A model with a threshold, breeds, groups, a base and a trend."""
    case = cases.case("hybrids")
    known = {
        f"genetic.{source}": {"known": case.typical("genetic"), "order": case.orders["genetic"]}
        for source in ("A", "B", "A:B")
    }
    top = case.top | {"publish": {"base": list("cde"), "by": "s"}, "known": {"nu[y]": 30}}
    return replace(case, priors={}, sections=known, top=top).model()


def solver_at_mode(model, draws):
    problem = read_problem(model, False)
    solver = Solver(problem, "float64", jax.devices("cpu")[0], draws, SolveProgress())
    return solver, solver.finder.find(Starts(problem).central())


def dense_functions(functions, size):
    return np.column_stack([functions(unit) for unit in np.eye(size)])


@pytest.mark.parametrize("name", ["exact", "draws"])
def test_either_inverse_against_the_dense_one(name, monkeypatch):
    if name == "draws":
        monkeypatch.setattr(assembled, "MOST_UNKNOWNS", 0)
    with jax.enable_x64():
        solver, mode = solver_at_mode(crossbred_scores_on_a_base(), draws=600)
        size = solver.finder.layout.size
        inverse = solver.inverter.at(mode)
        (predictors,) = solver.assembled.predictor_matrices(mode.position)
        relationship_inverse = solver.assembled.relationship_inverses[0]
        weighted = solver.finder.layout.on_term(0, np.array([1.0, 0.0]), relationship_inverse)
        plain = solver.finder.layout.on_term(0, np.array([1.0, 1.0]), sparse.eye_array(weighted.shape[0]))
        pairs = [(predictors, predictors), (weighted, plain)]
        functions = jax.tree.leaves(solver.readout.functions(mode.position))
        few_unknowns = np.array([0, size // 2, size - 1])
        right_sides = np.random.default_rng(0).normal(size=(3, size))

        solutions = inverse.solve(right_sides)
        traces = inverse.traces(pairs)
        errors = inverse.prediction_errors(functions, few_unknowns)

    matrix = solver.assembled.coefficient_matrix(mode).toarray()
    covariance = np.linalg.inv(matrix)
    assert inverse.name == name
    np.testing.assert_allclose(solutions, right_sides @ covariance, atol=1e-6)

    def assert_within_error(estimate, expected, variance_of_a_draw):
        """Fewer than 500 values are compared in all. An exact inverse has no Monte Carlo error."""
        error = np.sqrt(variance_of_a_draw / inverse.draws) if inverse.draws else 0
        np.testing.assert_array_less(abs(estimate - expected), bound(500) * error + 1e-8)

    # For x ~ N(0, V) and a symmetric Q, x′Qx has the mean tr(QV) and the variance 2 tr(QVQV).
    for trace, (left, right) in zip(traces, pairs, strict=True):
        product = (left.T @ right + right.T @ left) @ covariance / 2
        assert_within_error(trace, np.trace(product), 2 * np.trace(product @ product))
    for variances, function in zip(errors.variances, functions, strict=True):
        rows = dense_functions(function, size)
        expected = np.diag(rows @ covariance @ rows.T)
        assert_within_error(variances, expected, variance_of_a_drawn_square(function, rows, matrix, solver))
    among_few = covariance[np.ix_(few_unknowns, few_unknowns)]
    variance_of_products = among_few**2 + np.outer(np.diag(among_few), np.diag(among_few))
    assert_within_error(errors.covariance_root.T @ errors.covariance_root, among_few, variance_of_products)

    assert solver.inverter.has_log_determinant == (name == "exact")
    if solver.inverter.has_log_determinant:
        assert inverse.log_determinant() == pytest.approx(np.linalg.slogdet(matrix)[1])
    else:
        with pytest.raises(NotImplementedError):
            inverse.log_determinant()


def variance_of_a_drawn_square(functions, rows, matrix, solver):
    """What one draw adds to each error variance is a quadratic form, and this is its variance.

    The form is the function's square, plus that of each term's part at its conditional mean, less that of the part.
    """
    layout = solver.finder.layout
    covariance = np.linalg.inv(matrix)
    forms = np.einsum("fi,fj->fij", rows, rows)
    term_parts = functions.sparse_part.term_parts if functions.sparse_part else ()
    for term, loadings, function_rows in term_parts:
        unknowns_by_level = layout.vector(np.arange(layout.size)).random[term].T
        for function, unknowns in zip(function_rows, unknowns_by_level, strict=True):
            part = loadings @ np.eye(layout.size)[unknowns]
            conditional_mean = part - loadings @ np.linalg.solve(matrix[np.ix_(unknowns, unknowns)], matrix[unknowns])
            forms[function] += np.outer(conditional_mean, conditional_mean) - np.outer(part, part)
    products = forms @ covariance
    return 2 * np.einsum("fij,fji->f", products, products).clip(0)


def test_errors_are_those_of_the_functions_that_are_published():
    """The base, the groups' common level and the trend are the same in the solutions and in their errors."""
    with jax.enable_x64():
        solver, mode = solver_at_mode(crossbred_scores_on_a_base(), draws=0)
    readout = solver.readout
    effects = readout.effects(mode.position, readout.published(mode.position))
    unknowns = solver.finder.layout.flat_effects(mode.position)
    values = jax.tree.map(lambda functions: functions(unknowns), readout.functions(mode.position))
    for field, expected in effects._asdict().items():
        if field != "scalings":
            assert np.size(expected)
            np.testing.assert_allclose(getattr(values, field), expected, atol=1e-12)


def summary_of(solution):
    return solution.summary().set_axis(["mean", "sd"], axis=1)


@pytest.mark.gpu
@pytest.mark.parametrize("lanes", [1, 16])
def test_standard_errors_from_draws_agree_with_exact_ones_about_a_base(monkeypatch, lanes):
    model = crossbred_scores_on_a_base()
    exact = jaxgen.solve(model, quiet=True)
    monkeypatch.setattr(assembled, "MOST_UNKNOWNS", 0)
    monkeypatch.setattr("jaxgen.mme.equations.mode._CPU_LANES", lanes)
    drawn = jaxgen.solve(model, draws=1500, quiet=True)
    assert "from 1,500 draws" in drawn.verdict()
    assert abs(exact.breeding_values().query("id in ['c', 'd', 'e']").groupby("component")["mean"].mean()).max() < 1e-9
    for table in effects_of, jaxgen.Solution.trend, summary_of:
        ours, theirs = (table(solution).query("sd > 1e-6") for solution in (drawn, exact))
        np.testing.assert_allclose(ours["mean"], theirs["mean"], atol=1e-6)
        assert (ours["sd"] ** 2 / theirs["sd"] ** 2 - 1).abs().max() < bound(70) * np.sqrt(2 / 1500)


def restricted_likelihood(data, pens, residual):
    """The REML log likelihood of the two traits of `two_traits`, some of whose records are missing."""
    y = data[["x", "y"]].to_numpy().T.ravel()
    is_observed = ~np.isnan(y)
    y = y[is_observed]
    x = np.kron(np.eye(2), np.ones((len(data), 1)))[is_observed]
    same_pen = data["pen"].to_numpy()[:, None] == data["pen"].to_numpy()
    v = (np.kron(pens, same_pen) + np.kron(residual, np.eye(len(data))))[np.ix_(is_observed, is_observed)]

    factorised = linalg.cho_factor(v)
    weighted = linalg.cho_solve(factorised, np.c_[x, y])
    information = x.T @ weighted[:, :2]
    right_side = x.T @ weighted[:, 2]
    sum_of_squares = y @ weighted[:, 2]
    determinants = 2 * np.log(np.diag(factorised[0])).sum() + np.linalg.slogdet(information)[1]
    return -0.5 * (determinants + sum_of_squares - right_side @ np.linalg.solve(information, right_side))


def test_reml_and_its_tests_against_direct_maximisation():
    data = two_traits(150)
    data.loc[::5, "y"] = np.nan

    def maximum(free):
        def matrices(point):
            entries = np.zeros(6)
            entries[free] = point
            roots = [np.array([[a, 0], [b, c]]) for a, b, c in entries.reshape(2, 3)]
            return [root @ root.T for root in roots]

        start = np.array([1, 0.1, 1] * 2)[free]
        best = optimize.minimize(lambda point: -restricted_likelihood(data, *matrices(point)), start, tol=1e-7)
        return -best.fun, np.concatenate([matrix[np.triu_indices(2)] for matrix in matrices(best.x)])

    solution = jaxgen.solve(jaxgen.Model(*PAIR, data=data), variances="reml", test=True, quiet=True)
    names = []
    for term in "pen", "residual":
        names += [f"var[x.{term}]", f"cov[x.{term},y.{term}]", f"var[y.{term}]"]
    full, estimates = maximum([0, 1, 2, 3, 4, 5])
    np.testing.assert_allclose(solution.summary().loc[names, "estimate"], estimates, rtol=1e-4)
    for name, free, degrees_of_freedom in ("var[y.pen]", [0, 3, 4, 5], (1, 2)), (names[4], [0, 1, 2, 3, 5], (1, 1)):
        statistic = 2 * (full - maximum(free)[0])
        expected = [statistic, *degrees_of_freedom, stats.chi2.sf(statistic, degrees_of_freedom).mean()]
        np.testing.assert_allclose(solution.tests().loc[name], expected, rtol=1e-4)


@pytest.mark.parametrize("spread", [0.7, 0])
def test_reml_of_a_balanced_design_is_the_analysis_of_variance_or_on_the_boundary(spread):
    rng = np.random.default_rng(0)
    y = rng.normal(size=(40, 5))
    if spread:
        y += spread * rng.normal(size=(40, 1))
    else:
        y -= 0.5 * y.mean(axis=1, keepdims=True)  # pens then differ less than chance would have them
    data = {"y": y.ravel(), "pen": np.repeat([f"p{k}" for k in range(40)], 5)}
    solution = jaxgen.solve("y ~ (1 | pen)", data=data, variances="em", test=True, quiet=True)
    summary = solution.summary()
    between = 5 * y.mean(axis=1).var(ddof=1)
    within = y.var(axis=1, ddof=1).mean()
    if spread:
        error = np.sqrt(2 * between**2 / 39 + 2 * within**2 / 160) / 5
        variances = [[(between - within) / 5, error], [within, within * np.sqrt(2 / 160)]]
        np.testing.assert_allclose(summary, [*variances, [y.mean(), np.sqrt(between / 200)]], rtol=1e-4)
        assert not solution.run["warnings"]
    else:
        np.testing.assert_allclose(summary["estimate"], [0, y.var(ddof=1), y.mean()], rtol=1e-4)
        assert np.isnan(summary.loc["var[y.pen]", "se"])
        assert "var[y.pen] is 0, on the boundary" in repr(solution)
        assert solution.tests().loc["var[y.pen]", "p_value"] == 1


def test_reml_without_random_effects_is_least_squares():
    data = {"y": [1, 2, 4.5, 3], "x": [0.5, 1, 3, 2]}
    solution = jaxgen.solve("y ~ x", data=data, variances="reml", quiet=True)
    line = stats.linregress(data["x"], data["y"])
    assert solution.converged
    expected = [[line.intercept, line.intercept_stderr], [line.slope, line.stderr]]
    np.testing.assert_allclose(effects_of(solution), expected, rtol=1e-4)


@pytest.mark.parametrize("tails", ["normal", "t"])
def test_laplace_against_quadrature_on_a_sire_model(tails):
    """The sires, the intercept and the threshold are all integrated on grids."""
    rng = np.random.default_rng(1)
    errors = stats.norm if tails == "normal" else stats.t(4)
    scores = np.searchsorted([0, 1], 0.2 + rng.normal(0, 0.4, (30, 1)) + errors.rvs(size=(30, 60), random_state=rng))
    counts = np.stack([(scores == k).sum(axis=1) for k in range(3)], axis=1)
    data = {"y": scores.ravel(), "sire": np.repeat([f"s{k}" for k in range(30)], 60)}
    keys = {"family": "ordinal", "data": data, "tails": tails, "nu": 4 if tails == "t" else None, "quiet": True}
    estimated = jaxgen.solve("y ~ (1 | sire)", variances="laplace", **keys).summary()

    means = np.linspace(-2.5, 3, 221)
    gap = estimated.loc["threshold[y.2]"]
    cuts = gap["estimate"] + gap["se"] * np.linspace(-6, 6, 25)[:, None]
    shares = np.diff(errors.cdf([0 * cuts - means, cuts - means]), axis=0, prepend=0, append=1)
    log_sires = np.einsum("sk,kcm->csm", counts, np.log(shares))

    def marginal(variance):
        peaks = log_sires.max(axis=2, keepdims=True)
        weights = stats.norm.pdf(means[:, None], means, variance**0.5)
        return special.logsumexp((np.log(np.exp(log_sires - peaks) @ weights + 1e-300) + peaks).sum(axis=1))

    best = optimize.minimize_scalar(lambda variance: -marginal(variance), bounds=(0.02, 1)).x
    error = 0.002 / np.sqrt(2 * marginal(best) - marginal(best + 0.002) - marginal(best - 0.002))
    # Laplace's error is of the order of one over a sire's 60 records.
    assert estimated.loc["var[y.sire]", "estimate"] == pytest.approx(best, rel=1 / 60)
    assert estimated.loc["var[y.sire]", "se"] == pytest.approx(error, rel=0.1)
    em = jaxgen.solve("y ~ (1 | sire)", variances="em", **keys).summary()
    assert abs(em.loc["var[y.sire]", "estimate"] - best) < error / 2


@pytest.mark.validation
def test_laplace_estimates_a_variance_model_and_a_box_cox_power_with_the_variances():
    rng = np.random.default_rng(2)
    male = np.arange(1200) % 2
    pen = rng.integers(60, size=1200)
    y = special.inv_boxcox(8 + rng.normal(size=60)[pen] + rng.normal(0, 1 + male), 0.5)
    data = {"y": y, "sex": np.array(["F", "M"])[male], "pen": [f"p{k}" for k in pen]}
    keys = {"variance": "sex", "boxcox": True, "data": data, "quiet": True}
    solution = jaxgen.solve("y ~ (1 | pen)", variances="laplace", **keys)
    fit = jaxgen.fit("y ~ (1 | pen)", ess=2000, **keys)
    for name in "boxcox[y]", "ratio[y.sex=M]":
        estimate, error = solution.summary().loc[name]
        posterior = fit.summary().loc[name]
        assert abs(estimate - posterior["median"]) < 0.25 * posterior["sd"]  # a mode and a median differ by little
        assert error == pytest.approx(posterior["sd"], rel=0.1)
    again = jaxgen.solve("y ~ (1 | pen)", variances=solution, **keys)
    np.testing.assert_allclose(effects_of(again), effects_of(solution), atol=1e-5)


@pytest.mark.validation
def test_monte_carlo_em_against_quadrature():
    rng = np.random.default_rng(3)
    nodes = np.linspace(-5, 5, 81)
    y = rng.normal(0, 0.8, (150, 1)) + 4 * (rng.random((150, 8)) < 0.2) + rng.normal(size=(150, 8))

    def deviance(point):
        mean, between, within, shift, share = point
        residuals = y[..., None] - mean - between**0.5 * nodes
        first = stats.norm.pdf(residuals, 0, within**0.5)
        second = stats.norm.pdf(residuals, shift, within**0.5)
        mixed = (1 - share) * first + share * second
        return -np.log(mixed.prod(axis=1) @ stats.norm.pdf(nodes)).sum()

    best = optimize.minimize(deviance, [0, 0.64, 1, 4, 0.2], bounds=[(-1, 1), (0.1, 2), (0.5, 2), (3, 5), (0.1, 0.3)])
    steps = 1e-3 * np.eye(5)

    def second_difference(a, b):
        return sum(s * t * deviance(best.x + s * a + t * b) for s in (1, -1) for t in (1, -1))

    differences = [[second_difference(a, b) for a in steps] for b in steps]
    errors = np.sqrt(np.diag(np.linalg.inv(differences)) * 4e-6)
    data = {"y": y.ravel(), "cow": np.repeat([f"c{k}" for k in range(150)], 8)}
    solution = jaxgen.solve("y ~ (1 | cow)", family="mixture", variances="mcem", data=data, quiet=True)
    estimated = solution.summary().loc[["var[y.cow]", "var[y.residual]", "shift[y.2]", "proportion[y.2]"], "estimate"]
    assert solution.converged
    # Its stop rule leaves a fourteenth of a standard error, and integrating the mean out adds as much to var[y.cow].
    assert (abs(estimated - best.x[1:]) < (bound(4) + 1) / 14 * errors[1:]).all()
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
    one, other = (result.breeding_values("gestation.sire") for result in (fit, solution))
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
