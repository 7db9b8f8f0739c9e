"""`ar1()`: its correlations against the exact likelihood and against peers, and the columns that it reads."""

from dataclasses import replace
from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import linalg, optimize, special, stats

import jaxgen
from jaxgen.linalg import blocks
from jaxgen.moves.terms.parameters import DrawTermParameters
from tests import cases, dense
from tests.test_invariance import assert_invariant, excess, single_moves
from tests.test_known_variances import bound

pytestmark = pytest.mark.filterwarnings("ignore::jaxgen.errors.ConvergenceWarning")

FIELD = "y ~ linear(row) + ar1(row, column)"
FIELD_TRUTH = {"var[y.ar1]": 2, "var[y.residual]": 1, "rho[y.row]": 0.75, "rho[y.column]": 0.4}
WORLDS = 3000


def _numbers(data):
    return data.apply(pd.to_numeric)


@pytest.fixture(scope="module")
def field():
    """Twelve rows with a track between two of them, and some empty plots."""
    plots = pd.MultiIndex.from_product([[*range(1, 7), *range(8, 14)], range(1, 15)], names=["row", "column"])
    design = plots.to_frame(index=False).sample(frac=0.9, random_state=0)
    return _numbers(jaxgen.simulate(FIELD, FIELD_TRUTH, data=design).data)


def _restricted_likelihood(data, values):
    of_plots, residual, *rhos = values
    correlations = dense.autoregression(data[["row", "column"]], dict(zip(["row", "column"], rhos, strict=True)))
    contrasts = linalg.null_space([np.ones(len(data)), data["row"]])
    covariance = contrasts.T @ (of_plots * correlations.to_numpy() + residual * np.eye(len(data))) @ contrasts
    return stats.multivariate_normal.logpdf(contrasts.T @ data["y"], cov=covariance)


@pytest.fixture(scope="module")
def reml(field):
    return jaxgen.solve(FIELD, data=field, variances="reml", test=True, quiet=True)


def test_reml_is_the_maximum_of_the_dense_likelihood(field, reml):
    summary = reml.summary().loc[list(FIELD_TRUTH)]
    bounds = [(0.01, 20)] * 2 + [(-0.99, 0.99)] * 2
    best = optimize.minimize(lambda x: -_restricted_likelihood(field, x), list(FIELD_TRUTH.values()), bounds=bounds)
    assert reml.run["converged"]
    assert np.abs((summary["estimate"] - best.x) / summary["se"]).max() < 0.01

    without_term = optimize.minimize_scalar(lambda x: -_restricted_likelihood(field, [0, x, 0, 0]), bounds=(0.1, 20))
    (test,) = reml.tables["tests"].itertuples()
    assert (test.df_low, test.df_high) == (2, 3)
    assert test.statistic == pytest.approx(2 * (without_term.fun - best.fun), abs=1e-3)


def test_standard_errors_are_those_of_the_dense_average_information(field, reml):
    summary = reml.summary().loc[list(FIELD_TRUTH)]

    def covariance(values):
        correlations = dense.autoregression(field[["row", "column"]], {"row": values[2], "column": values[3]})
        return values[0] * correlations.to_numpy() + values[1] * np.eye(len(field))

    estimates = summary["estimate"].to_numpy()
    contrasts = linalg.null_space([np.ones(len(field)), field["row"]])
    projection = contrasts @ np.linalg.solve(contrasts.T @ covariance(estimates) @ contrasts, contrasts.T)
    slopes = [(covariance(estimates + step) - covariance(estimates - step)) / 2e-6 for step in 1e-6 * np.eye(4)]
    variates = np.array(slopes) @ projection @ field["y"].to_numpy()
    errors = np.sqrt(np.diag(np.linalg.inv(variates @ projection @ variates.T / 2)))
    np.testing.assert_allclose(summary["se"], errors, rtol=1e-3)


@pytest.mark.validation
def test_reml_without_a_factor_agrees(field, reml, monkeypatch):
    monkeypatch.setattr("jaxgen.mme.equations.assembled.MOST_UNKNOWNS", 0)
    solution = jaxgen.solve(FIELD, data=field, variances="reml", quiet=True)
    exact, simulated = (each.summary().loc[list(FIELD_TRUTH)] for each in (reml, solution))
    monte_carlo_errors = exact["se"] / np.sqrt(solution.run["estimation"]["simulations"])
    assert solution.run["converged"]
    assert np.abs((simulated["estimate"] - exact["estimate"]) / monte_carlo_errors).max() < bound(4)


def test_a_runs_correlations_are_reused_and_none_is_assumed(field, reml):
    again = jaxgen.solve(FIELD, data=field, variances=reml, quiet=True)
    pd.testing.assert_frame_equal(again.effects(), reml.effects(), atol=1e-5)
    with pytest.raises(jaxgen.InputError, match=r"does not give rho\[y.column\]"):
        jaxgen.solve(FIELD, data=field, known=dict(list(FIELD_TRUTH.items())[:3]), quiet=True)


@pytest.fixture(scope="module")
def series():
    """A model of 30 weeks with four records each, in which only ρ is unknown."""
    known = {"var[y.ar1]": 2, "var[y.residual]": 1}
    design = pd.DataFrame({"day": np.repeat(7 * np.arange(30), 4)})
    data = _numbers(jaxgen.simulate("y ~ 0 + ar1(day)", known | {"rho[y.day]": 0.97}, data=design).data)
    return jaxgen.Model("y ~ 0 + ar1(day)", data=data, known=known), data


@pytest.mark.validation
def test_a_correlation_has_its_exact_posterior_and_resumes(series, tmp_path):
    """The correlation from week to week has the uniform prior."""
    model, data = series
    weekly = np.linspace(0.0025, 0.9975, 200)
    lags = abs(data["day"].to_numpy()[:, None] - data["day"].to_numpy()) / 7
    log_likelihoods = [stats.multivariate_normal.logpdf(data["y"], cov=2 * r**lags + np.eye(len(lags))) for r in weekly]
    exact_mean = special.softmax(log_likelihoods) @ weekly ** (1 / 7)

    jaxgen.fit(model, cycles=500, out=tmp_path, quiet=True)
    fit = jaxgen.fit(model, cycles=4000, out=tmp_path, resume=True, quiet=True)
    summary = fit.summary().loc["rho[y.day]"]
    assert abs(summary["mean"] - exact_mean) < bound(1) * summary["mcse"]
    np.testing.assert_array_equal(
        fit.draws("rho[y.day]"), jaxgen.fit(model, cycles=4000, quiet=True).draws("rho[y.day]")
    )


def test_the_default_move_of_a_relationships_parameter_leaves_its_prior_unchanged(series):
    """It serves any relationship that has no move of its own."""
    posterior = jaxgen.Posterior(series[0])
    term = posterior.problem.terms[0]
    move = DrawTermParameters(0, np.eye(1, dtype="float32"))
    rng = np.random.default_rng(0)
    before = rng.uniform(0, 1, WORLDS)
    effects = rng.standard_normal((WORLDS, 1, term.size))
    for week in range(1, term.size):
        effects[:, 0, week] = before * effects[:, 0, week - 1] + np.sqrt(1 - before**2) * effects[:, 0, week]
    start = posterior.start()

    def moved(key, held, z):
        position = start.position.with_effects(0, start.position.random[0]._replace(standardised=z))
        position = position._replace(term_parameters={0: position.term_parameters[0].replace(rho=held)})
        return move(key, start._replace(position=position), posterior.design).position.term_parameters[0].rho[0]

    keys = jax.random.split(jax.random.key(0), WORLDS)
    held = jax.jit(jax.vmap(moved))(keys, np.float32(special.logit(before))[:, None], np.float32(effects))
    after = special.expit(np.asarray(held))
    assert np.mean(abs(after - before) > 1e-4) > 0.9
    products = (effects[:, 0, 1:] * effects[:, 0, :-1]).mean(axis=1)
    for change in after - before, after**2 - before**2, (after - before) * products:
        assert abs(change.mean()) < bound(3) * stats.sem(change)


def _trials(rng):
    """Two fields of different shapes, with weights and with some plots recorded twice."""
    base = cases.animal(rng)
    plots = [(1, 1), (1, 2), (1, 2), (2, 1), (2, 3), (3, 2), (3, 3), (4, 1), (1, 1), (1, 4), (2, 2), (2, 3)]
    row, column = np.transpose([*plots, (2, 4), (2, 4)])
    data = base.data.assign(row=row, column=column, trial=["a"] * 8 + ["b"] * 6)
    random = {"ar1": [("y.ar1", "row:column:trial", "")]}
    priors = {"ar1": "half_t", "residual": "half_t"}
    formulas = ["y ~ trial + ar1(row, column, by = trial)"]
    return replace(base, formulas=formulas, data=data, pedigree=None, random=random, priors=priors)


_CONSTANTS = {
    "by_waves": {},
    "by_waves_at_one_scale": {"jaxgen.relationships.autoregression.relationship.is_scalable": lambda *_: False},
    "without_waves": {"jaxgen.relationships.autoregression.waves._LONGEST_SIDE": 0},
}
_CONSTANTS["without_waves_at_one_scale"] = _CONSTANTS["without_waves"] | _CONSTANTS["by_waves_at_one_scale"]


@pytest.mark.validation
@pytest.mark.parametrize("form", _CONSTANTS)
def test_each_move_of_several_fields_leaves_the_distribution_unchanged(form, monkeypatch):
    monkeypatch.setattr(cases, form, lambda rng: replace(_trials(rng), constants=_CONSTANTS[form]), raising=False)
    moves = {label: move for label, move in single_moves(form).items() if "Parameters" in label or "Shift" in label}
    assert len(moves) == 2
    assert_invariant(form, moves)


@pytest.mark.validation
def test_a_missing_jacobian_of_the_waves_is_caught(monkeypatch):
    (move,) = (move for label, move in single_moves("fields").items() if "Parameters" in label)
    without_determinants = SimpleNamespace(**vars(blocks) | {"log_determinant": lambda root: 0 * root[0, 0]})
    monkeypatch.setattr("jaxgen.relationships.autoregression.field_step.blocks", without_determinants)
    assert excess("fields", move) > 1


def _term(formula, **columns):
    data = pd.DataFrame(columns)
    data["y"] = np.random.default_rng(0).normal(size=len(data))
    return jaxgen.Posterior(jaxgen.Model(formula, data=data)).problem.terms[0]


def test_dates_count_in_days():
    dates = ["2024-03-01", "2024-02-28", "2024-03-11", "2024-03-02"] * 3
    by_date, by_day = _term("y ~ ar1(t)", t=dates), _term("y ~ ar1(t)", t=[2, 0, 12, 3] * 3)
    assert list(by_date.levels) == sorted(dates[:4])
    np.testing.assert_array_equal(by_date.by_row(0), by_day.by_row(0))
    np.testing.assert_allclose(by_date.diagonal, by_day.diagonal)


@pytest.mark.parametrize(
    ("formula", "columns", "message"),
    [
        ("y ~ ar1(t)", {"t": ["1", "2", "May", "4"] * 3}, r"'May' in column 't' is not a number"),
        ("y ~ ar1(t)", {"t": ["2024-01-01", "2024-01-02", "2024-02-31"] * 3}, r"'2024-02-31' .* is not a date"),
        ("y ~ ar1(t)", {"t": [5] * 9}, "only one value"),
        ("y ~ ar1(t, by = cow)", {"t": range(9), "cow": list("abcdefghi")}, "only one value within each cow"),
        ("y ~ ar1(t)", {"t": 86_400 * np.arange(9)}, "usually lie 86400 apart"),
        ("y ~ ar1(t, u)", {"t": range(200), "u": range(200)}, "grid of 40,000 plots, and only 200"),
    ],
)
def test_columns_that_give_no_series_are_refused(formula, columns, message):
    with pytest.raises(jaxgen.InputError, match=message):
        _term(formula, **columns)


def test_a_new_plot_is_predicted_as_if_it_had_been_in_the_model(field, reml):
    """Plots on the track, beyond a corner, and with a record. The SD may be overstated, but not understated."""
    new = pd.DataFrame({"row": [7, 15, 7, 2], "column": [3, 16, 0, 5]})
    predicted = jaxgen.predict(reml, data=new).records()

    of_plots, residual, *rhos = reml.summary().loc[list(FIELD_TRUTH), "estimate"]
    plots = pd.concat([field[["row", "column"]], new])
    covariance = of_plots * dense.autoregression(plots, dict(zip(["row", "column"], rhos, strict=True))).to_numpy()
    count = len(field)
    inverse = np.linalg.inv(covariance[:count, :count] + residual * np.eye(count))
    x = np.column_stack([np.ones(len(plots)), plots["row"]])
    fixed = np.linalg.solve(x[:count].T @ inverse @ x[:count], x[:count].T @ inverse @ field["y"])
    regressions = covariance[count:, :count] @ inverse
    expected = x[count:] @ fixed + regressions @ (field["y"] - x[:count] @ fixed)
    np.testing.assert_allclose(predicted["fitted"], expected, atol=1e-5)
    variances = np.diag(covariance[count:, count:] - regressions @ covariance[:count, count:]) + residual
    assert (variances < predicted["sd"] ** 2).all()
    assert (predicted["sd"] ** 2 <= of_plots + residual).all()


def test_a_series_is_forecast_and_a_new_one_is_not():
    data = pd.DataFrame({"cow": list("aabbb"), "date": [f"2024-05-0{day}" for day in (1, 3, 1, 2, 6)]})
    known = {"var[y.ar1]": 2, "var[y.residual]": 1, "rho[y.date]": 0.8}
    run = jaxgen.solve("y ~ 0 + ar1(date, by = cow)", data=data.assign(y=[1, 2, -1, 0.5, -3]), known=known, quiet=True)
    new = pd.DataFrame({"cow": ["a", "b", "c"], "date": "2024-05-08"})
    predicted = jaxgen.predict(run, data=new).records()
    last = run.effects().set_index("level").loc[["2024-05-03:a", "2024-05-06:b"]]
    correlations = 0.8 ** np.array([5, 2])
    np.testing.assert_allclose(predicted["fitted"], [*correlations * last["mean"], 0])
    variances = [*(correlations * last["sd"]) ** 2 + 2 * (1 - correlations**2), 2]
    np.testing.assert_allclose(predicted["sd"] ** 2, np.add(variances, 1))
