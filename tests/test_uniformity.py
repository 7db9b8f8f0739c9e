"""Random effects on the residual variance, and Box-Cox scales."""

from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jaxgen
from jaxgen import theory
from jaxgen.estimands.checks.statistics import Moment, Replicate
from tests import cases
from tests.running import fit_example
from tests.test_known_variances import bound
from tests.test_log_density import fixed_part

CORRELATION = "cor[born.animal,born.logvar.animal]"


def test_the_likelihood_against_the_papers():
    case = cases.case("uniform")
    with jax.enable_x64(True):
        posterior = jaxgen.Posterior(case.model(), precision="float64")
        design = posterior.design
        position = jax.tree.map(np.asarray, posterior.start(1).position)
        (state,) = position.traits
        parameters = state.parameters.replace(power=np.array([0.03]), variance=np.array([0.2]))
        position = position._replace(traits=(state._replace(parameters=parameters),))
        deviance = float(design.deviance(design.errors(position)))
    named = posterior.parameters(position)
    effects = posterior.effects(position)
    records = posterior.problem.records
    scale = records.powers[0]
    y = case.data["y"]

    def by_row(component):
        return effects.set_index(["component", "level"])["value"][component].reindex(case.data["id"]).to_numpy()

    on_held_scale = by_row("y.id") + by_row("y.animal") + fixed_part(case, effects, "y")
    mean = special.boxcox(scale.geometric_mean, 0.03) + on_held_scale * scale.factor(0.03)
    logvar = by_row("y.logvar.id") + by_row("y.logvar.animal")
    variance = named["var[y.residual]"] * named["ratio[y.sex=M]"] ** (case.data["sex"] == "M") * np.exp(logvar)
    expected = np.nansum(stats.norm.logpdf(special.boxcox(y, 0.03), mean, variance**0.5) + (0.03 - 1) * np.log(y))
    assert -0.5 * deviance - y.count() * np.log(records.units[0] / scale.stretch) == pytest.approx(expected)


@pytest.mark.validation
def test_estimating_lambda_finds_the_correlation_that_the_recorded_scale_distorts(tmp_path):
    fit = fit_example("uniformity", tmp_path, cycles=400)
    assert fit.checks()["p_value"].between(0.001, 0.999).all()
    assert "born.logvar.animal" in set(fit.breeding_values()["component"])
    with pytest.warns(jaxgen.ConvergenceWarning):
        plain = jaxgen.fit(
            tmp_path / "model.toml", known={"boxcox[born]": 1}, cycles=400, warmup=100, chains=2, ess=1e5, quiet=True
        )
    assert plain.summary().loc[CORRELATION, "q97.5"] < fit.summary().loc[CORRELATION, "q2.5"]
    assert plain.checks().loc["skewness[born]", "p_value"] > 0.999
    assert jaxgen.compare(estimated=fit, plain=plain).criteria().index[0] == "estimated"

    data = pd.read_csv(tmp_path / "data.csv", dtype={"id": str})
    merit = fit.breeding_values("born.animal").set_index("id").loc[data["id"], "mean"].mean()
    assert fit.original_scale("born", merit)["mean"].item() == pytest.approx(data["born"].mean(), rel=0.01)
    average = fit.original_scale("born").iloc[0]
    assert fit.original_scale("born", [0, 5], [0.5, 0])["variance"].tolist() == pytest.approx(
        [average["variance"] * np.exp(0.5), average["variance"]], rel=0.15
    )


@pytest.fixture(scope="module")
def skewed():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    return pd.DataFrame({"x": x, "y": special.inv_boxcox(6 + x + rng.normal(0, 0.8, 300), 0.4)})


def test_lambda_against_quadrature_in_any_units(skewed):
    """Under flat priors on the regression and, nearly, on σ, λ's posterior is a power of a sum of squares."""
    grid = np.linspace(-1, 2, 601)
    y = skewed["y"].to_numpy()
    x = np.c_[np.ones(300), skewed["x"]]
    mean = stats.gmean(y)
    squares = np.linalg.lstsq(x, (mean * special.boxcox(y / mean, grid[:, None])).T)[1]
    density = special.softmax(-(300 - 2 - 1) / 2 * np.log(squares))
    fits = [
        jaxgen.fit("y ~ x", boxcox=True, data=skewed.assign(y=y * unit), ess=4000, quiet=True) for unit in (1, 1000)
    ]
    for fit in fits:
        estimate = fit.summary().loc["boxcox[y]"]
        assert abs(estimate["mean"] - density @ grid) < bound(2) * estimate["mcse"]
    small, large = (fit.run["criteria"]["loo"] for fit in fits)
    assert small - large == pytest.approx(300 * np.log(1000), abs=0.5)

    fit = fits[0]
    power = fit.summary().loc["boxcox[y]", "mean"]
    best = np.linalg.lstsq(x, special.boxcox(y, power))[0]
    effects = fit.effects()
    records = fit.records()
    assert (abs(effects["mean"] - best) < 0.25 * effects["sd"]).all()
    np.testing.assert_allclose(records["fitted"] + records["residual"], special.boxcox(y, power))


def test_a_given_lambda_is_the_transformed_trait_with_its_jacobian(skewed):
    options = {"cycles": 2000, "quiet": True}
    boxcox = jaxgen.fit("y ~ x", boxcox=0, data=skewed, **options)
    logs = np.log(skewed["y"])
    logged = jaxgen.fit("y ~ x", data=skewed.assign(y=logs), **options)
    np.testing.assert_allclose(boxcox.draws("var[y.residual]"), logged.draws("var[y.residual]"), rtol=1e-3)
    np.testing.assert_allclose(boxcox.effects()["mean"], logged.effects()["mean"], rtol=1e-4)
    np.testing.assert_allclose(boxcox.records()["log_cpo"], logged.records()["log_cpo"] - logs, atol=1e-3)
    assert boxcox.run["criteria"]["dic"] == pytest.approx(logged.run["criteria"]["dic"] + 2 * logs.sum(), abs=0.01)


@pytest.mark.parametrize("power", [-1, 0, 0.8, 1.39])
def test_the_original_scale_against_quadrature(power):
    """The expansion's error is of the order of the squared coefficient of variation, here 0.01."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(9)
    weights = weights / weights.sum()
    deviation = 0.1 * 12**power
    genetic = 0.05 * 12**power
    y = special.inv_boxcox(special.boxcox(12, power) + genetic + deviation * nodes, power)
    mean, variance = theory.original_scale(power, 12, genetic, deviation**2)
    assert mean == pytest.approx(weights @ y, rel=1e-3)
    assert variance == pytest.approx(weights @ (y - weights @ y) ** 2, rel=0.12)


@pytest.mark.parametrize(
    ("formula", "keys", "message"),
    [
        ("x ~ 1", {"boxcox": True}, "row 2: '0' in column 'x' is not positive"),
        ("y ~ 0 + x", {"boxcox": 0.5}, "needs an intercept"),
        ("y ~ 1", {"boxcox": 4}, "outside -3 to 3"),
        ("y ~ 1", {"boxcox": 0, "family": "ordinal"}, "is ordinal, and 'boxcox' needs family"),
        ("y ~ 1", {"boxcox": True, "known": {"var[y.residual]": 1}}, "its scale moves with λ"),
        ("y ~ 1", {"variance": "(1 + x | pen)"}, "take no slopes"),
    ],
)
def test_bad_scales_are_refused(formula, keys, message):
    with pytest.raises(jaxgen.InputError, match=message):
        jaxgen.check(formula, data={"y": [1, 2, 4.5], "x": [0.5, 0, 3], "pen": list("aab")}, **keys)


@pytest.mark.parametrize(("power", "statistic"), [(3, stats.skew), (4, stats.kurtosis)])
def test_a_counted_row_weighs_in_a_check_as_that_many_records(power, statistic):
    counts = np.array([3, 0, 1, 7, 2])
    scores = np.array([0.3, 9, -1.2, 0.1, 2.5])
    design = SimpleNamespace(families=[SimpleNamespace(count=counts)])
    replicate = Replicate(residuals=None, scores=np.tile(scores, (2, 1, 1)))
    np.testing.assert_allclose(Moment(0, power)(replicate, None, design), statistic(np.repeat(scores, counts)))
