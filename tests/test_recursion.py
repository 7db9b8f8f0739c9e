"""Recursion between traits, means of several items, constrained matrices, single priors and predictive checks."""

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxgen
from jaxgen.model.covariances.forms import Form, regress
from jaxgen.simulation.examples import write_example
from tests import cases
from tests.running import fit_example
from tests.test_known_variances import bound

PAIR = ("x ~ (1 | pen)", "y ~ (1 | pen)")


@given(st.permutations(range(5)), st.lists(st.booleans(), min_size=6, max_size=6), st.integers(0, 99))
def test_a_form_is_its_structural_equations(order, present, seed):
    """Four components in any acyclic paths, and one outside them that is correlated with their unexplained parts."""
    rng = np.random.default_rng(seed)
    arrows = [(order[earlier], order[later]) for later in range(4) for earlier in range(later)]
    paths = tuple(arrow for arrow, kept in zip(arrows, present, strict=True) if kept)
    pairs = tuple((component, order[4]) for component in order[:4])
    slopes = rng.normal(size=len(paths))
    unexplained = np.eye(5)
    unexplained[order[4], order[:4]] = unexplained[order[:4], order[4]] = rng.uniform(-0.4, 0.4, 4)
    sds = rng.uniform(0.5, 2, 5)
    unexplained *= np.outer(sds, sds)
    direct = np.zeros((5, 5))
    for (cause, effect), slope in zip(paths, slopes, strict=True):
        direct[effect, cause] = slope
    covariance = np.linalg.solve(np.eye(5) - direct, np.linalg.solve(np.eye(5) - direct, unexplained).T)
    for recovered, expected in zip(regress(covariance, paths), (slopes, unexplained), strict=True):
        np.testing.assert_allclose(recovered, expected, atol=1e-8)
    form = Form(np.zeros(9 + len(paths)), pairs, paths, tuple(range(9 + len(paths))), ())
    np.testing.assert_allclose(form.covariance(form.coordinates(covariance)), covariance, atol=1e-8)


def test_only_the_independent_part_of_a_mean_shrinks():
    case = cases.case("recursive")
    with jax.enable_x64(True):
        posterior = jaxgen.Posterior(case.model(), precision="float64")
        position = posterior.start().position._replace(residual_root=np.array([[0.8, 0], [0.5, 0.6]]))
        errors = posterior.design.errors(position)
        log_likelihood = -0.5 * float(posterior.design.deviance(errors))
    problem = posterior.problem
    units = problem.parameters.matrices[-1].units / problem.records.units
    r = position.residual_root @ position.residual_root.T * np.outer(units, units)
    independent_part = r[0, 0] - r[0, 1] ** 2 / r[1, 1]
    residuals = np.asarray(errors.residual).T
    expected = 0.0
    for residual, seen, items in zip(residuals, problem.records.observed.T, case.data["n"], strict=True):
        of_mean = r - np.diag([(1 - 1 / items) * independent_part, 0])
        expected += stats.multivariate_normal.logpdf(residual[seen], cov=of_mean[np.ix_(seen, seen)])
    assert log_likelihood == pytest.approx(expected)


def two_traits(rows=600):
    rng = np.random.default_rng(0)
    pen = rng.integers(60, size=rows)
    x = rng.normal(size=60)[pen] + rng.normal(size=rows)
    y = 0.5 * x + rng.normal(size=60)[pen] + rng.normal(size=rows)
    return pd.DataFrame({"pen": [f"p{number}" for number in pen], "x": x, "y": y})


@pytest.mark.validation
def test_the_recursive_and_the_ordinary_model_agree_under_matching_priors():
    """A prior for one variance gives every parameter a prior, so one chain moves correlations and the other λs."""
    prior = {f"var[x.{level}]": {"half_t": {"scale": 1}} for level in ("pen", "residual")}
    ordinary, recursive = (
        jaxgen.fit(jaxgen.Model(*PAIR, data=two_traits(), prior=prior, recursion=recursion), ess=4000, quiet=True)
        for recursion in (None, {"paths": "x -> y"})
    )
    one = ordinary.summary()
    other = recursive.summary().loc[one.index]
    assert ((one["mean"] - other["mean"]) / np.hypot(one["mcse"], other["mcse"])).abs().max() < bound(len(one))
    for level in "pen", "residual":
        pair = f"[x.{level},y.{level}]"
        slope = recursive.draws(f"lambda{pair}")
        cause = recursive.draws(f"var[x.{level}]")
        np.testing.assert_allclose(slope, recursive.draws(f"cov{pair}") / cause)
        np.testing.assert_allclose(
            recursive.draws(f"var_own[y.{level}]") + slope**2 * cause, recursive.draws(f"var[y.{level}]")
        )


@pytest.mark.validation
def test_recursion_on_observed_values_is_one_lambda_for_all_levels():
    """With nothing fixed but intercepts, the two have one likelihood, and their priors differ by little."""
    observed, equal = (
        jaxgen.fit(jaxgen.Model(*PAIR, data=two_traits(), recursion={"paths": "x -> y"} | keys), ess=2000, quiet=True)
        for keys in ({"levels": "observed"}, {"equal": True})
    )
    np.testing.assert_allclose(
        equal.draws("lambda[x.pen,y.pen]"), equal.draws("lambda[x.residual,y.residual]"), rtol=1e-4
    )
    names = {
        "lambda[x,y]": "lambda[x.pen,y.pen]",
        "var_total[y.pen]": "var[y.pen]",
        "cor_total[x.pen,y.pen]": "cor[x.pen,y.pen]",
    }
    for name_if_observed, name_if_equal in names.items():
        one = observed.summary().loc[name_if_observed]
        other = equal.summary().loc[name_if_equal]
        assert abs(one["mean"] - other["mean"]) < 0.25 * one["sd"] + bound(3) * np.hypot(one["mcse"], other["mcse"])
    assert "cov[x.pen,y.pen]" not in observed.summary().index


@pytest.mark.validation
def test_the_litters_example_passes_its_check_and_fails_it_without_recursion(tmp_path):
    fit = fit_example("litters", tmp_path, cycles=1000)
    assert fit.checks()["p_value"].between(0.001, 0.999).all()
    residual = fit.draws("var[weight.residual]") - fit.draws("var_own[weight.residual]") * (1 - 1 / 25)
    genetic = fit.draws("var[weight.animal]")
    np.testing.assert_allclose(fit.draws("h2[weight]"), genetic / (genetic + fit.draws("var[weight.id]") + residual))

    with pytest.warns(jaxgen.ConvergenceWarning):
        without = jaxgen.fit(
            tmp_path / "model.toml",
            recursion={"paths": "size -> weight", "levels": []},
            cycles=300,
            ess=1e5,
            quiet=True,
        )
    check = without.checks().loc["recursion[size.residual,weight]"]
    assert check["p_value"] == 1
    # Draws of the residuals scatter about the true ones, which flattens the slope to the share that is known of them.
    known = without.records().query("trait == 'size'")["residual"].var() / without.draws("var[size.residual]").mean()
    assert abs(check["mean"] + 0.03 * known) < 4 * check["sd"]
    assert without.discrepancies["observed"].shape == (4, 60, 3)


def test_known_parameters_stay_and_a_single_prior_is_followed():
    """With a known ratio and a flat mean, the variance's posterior is a one-dimensional integral."""
    rng = np.random.default_rng(0)
    sex = np.array(["F", "M"] * 6)
    y = rng.normal(0, np.where(sex == "M", 2, 1))
    prior = {"var[y.residual]": {"gamma": {"shape": 3, "rate": 2}}}
    fit = jaxgen.fit(
        "y ~ 1",
        variance="sex",
        data={"y": y, "sex": sex},
        known={"ratio[y.sex=M]": 4},
        prior=prior,
        ess=4000,
        quiet=True,
    )
    assert fit.summary().loc["ratio[y.sex=M]", ["mean", "sd"]].tolist() == [4, 0]
    grid = np.linspace(0.01, 20, 4000)
    weights = np.where(sex == "M", 0.25, 1)
    squares = weights @ (y - np.average(y, weights=weights)) ** 2
    density = stats.gamma.pdf(grid, 3, scale=0.5) * grid ** (-11 / 2) * np.exp(-squares / (2 * grid))
    variance = fit.summary().loc["var[y.residual]"]
    assert abs(variance["mean"] - np.average(grid, weights=density)) < bound(1) * variance["mcse"]


def test_zeros_leave_the_summary_however_they_are_stated(tmp_path):
    model = write_example("maternal", tmp_path, scale=0.1)
    names = ["weaning.animal", "weaning.maternal"]
    known = {"known": {f"cov[{names[1]}, {names[0]}]": 0}}
    for keys in (
        {"covariance": {"genetic": {"structure": "diagonal"}}},
        {"covariance": {"genetic": {"zero": names}}},
        known,
    ):
        in_summary = jaxgen.Posterior(model, **keys).problem.parameters.names
        assert not any(name.startswith(("cov[", "cor[")) for name in in_summary)


@pytest.mark.parametrize(
    ("formulas", "keys", "message"),
    [
        (("x ~ (1 | pen)", "y ~ x + (1 | pen)"), {}, "not identified. x is a covariate of y, .* free in pen, residual"),
        (PAIR, {"recursion": {"paths": "x -> y", "levels": ["observed", "pen", "residual"]}}, "not identified"),
        (("x ~ y", "y ~ x"), {}, "is a loop"),
        (PAIR, {"recursion": {"paths": ["x -> y", "y -> x"]}}, "is a loop"),
        (PAIR, {"recursion": {"paths": "x -> z"}}, "'z' is not a trait"),
        (PAIR, {"recursion": {"paths": "x y"}}, "is not a path"),
        (PAIR, {"recursion": {"paths": "x -> y", "levels": "genetic"}}, "'genetic' is not a covariance matrix"),
        (PAIR, {"recursion": {"paths": "x -> y", "levels": "pen", "equal": True}}, "two or more"),
        (PAIR, {"known": {"var[x.pens]": 1}}, r"no such parameter. Did you mean 'var\[x.pen\]'"),
        (PAIR, {"known": {"cov[x.pen,y.pen]": 0.2}}, "follows from other parameters"),
        (PAIR, {"known": {"cor[x.pen,y.pen]": 1}}, "not between -1 and 1"),
        (PAIR, {"known": {"var[x.pen]": 1}, "prior": {"var[x.pen]": {"half_t": {"scale": 1}}}}, "has no prior"),
        (PAIR, {"prior": {"var[x.pen]": {"uniform": {"lower": -2, "upper": -1}}}}, "gives no weight"),
        (PAIR, {"prior": {"var[x.pen]": {"gama": {}}}}, "Did you mean 'gamma'"),
        (
            PAIR,
            {"prior": {"var[x.pen]": {"half_t": {"scale": 1}}}, "covariance": {"pen": {"prior": "flat"}}},
            "prior too",
        ),
        (PAIR, {"covariance": {"pen": {"zero": ["x.pen", "x.pen"]}}}, "a variance cannot be 0"),
        (
            PAIR,
            {"recursion": {"paths": "x -> y"}, "known": {"var[x.pen]": 1, "var[y.pen]": 1, "lambda[x.pen,y.pen]": 2}},
            "not possible together",
        ),
        (({"formula": "x ~ 1", "checks": "recursion"},), {}, "needs another trait"),
        (({"formula": "x ~ 1", "h2_at": 3},), {}, "is no mean"),
    ],
)
def test_models_that_cannot_be_fitted_are_refused(formulas, keys, message):
    with pytest.raises(jaxgen.InputError, match=message):
        jaxgen.check(jaxgen.Model(*formulas, data=two_traits(), **keys))


def test_an_instrument_or_a_zero_identifies_recursion_on_observed_values():
    data = two_traits().assign(z=np.sin(np.arange(600)))
    assert jaxgen.check(jaxgen.Model("x ~ z + (1 | pen)", "y ~ x + (1 | pen)", data=data))
    assert jaxgen.check(
        jaxgen.Model(PAIR[0], "y ~ x + (1 | pen)", data=data, covariance={"pen": {"structure": "diagonal"}})
    )
