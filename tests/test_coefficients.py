"""The fixed effects in the summary, in `[derived]`, in saved draws and in a simulation's truth."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxgen
from jaxgen.estimands.fixed import locations
from jaxgen.problem.problem import read_problem
from tests.herdbooks import sound_tables
from tests.test_known_variances import bound
from tests.test_means import DATA

pytestmark = pytest.mark.filterwarnings("ignore::jaxgen.errors.ConvergenceWarning")

WEIGHT = "weight ~ sex + herd + linear(age) + animal(id)"
KNOWN = {"var[weight.animal]": 150, "var[weight.residual]": 250}
EFFECTS = {
    "coef[weight.intercept]": ("weight.intercept", "intercept"),
    "coef[weight.sex=M]": ("weight.sex", "M"),
    "coef[weight.herd=North]": ("weight.herd", "North"),
    "coef[weight.herd=Süd]": ("weight.herd", "Süd"),
    "coef[weight.age]": ("weight.age", "age"),
}


def coefficients(result):
    return result.summary().filter(regex=r"^coef\[", axis=0)


def test_solved_coefficients_and_their_functions_are_those_of_generalised_least_squares():
    data = DATA.assign(breed=DATA["breed"].replace("Nelore", "Nelore, polled"))
    derived = {"days": "coef[y.breed=Nelore, polled] / coef[y.age]", "share": "pnorm(coef[y.sex=M] / 20)"}
    known = {"var[y.pen]": 30, "var[y.residual]": 70}
    formula = "y ~ sex + breed + age + sex:feed + herd + (1 | pen)"
    solution = jaxgen.solve(formula, data=data, known=known, derived=derived, quiet=True)

    slopes = pd.get_dummies(data["sex"]).mul(data["feed"], axis=0)
    contrasts = pd.get_dummies(data[["sex", "breed", "age", "herd"]], drop_first=True)
    design = np.c_[np.ones(len(data)), contrasts.iloc[:, [1, 2, 3, 0]], slopes, contrasts.iloc[:, 4:]].astype(float)
    weighted = np.linalg.solve(30 * (data[["pen"]].to_numpy() == data["pen"].to_numpy()) + 70 * np.eye(300), design)
    covariance = np.linalg.inv(design.T @ weighted)
    effects = covariance @ weighted.T @ data["y"]

    labels = ["intercept", "sex=M", "breed=Hereford", "breed=Nelore, polled", "age", "sex=F:feed", "sex=M:feed"]
    ours = coefficients(solution)
    assert ours.index.tolist() == [f"coef[y.{label}]" for label in labels]
    np.testing.assert_allclose(ours, np.c_[effects, covariance.diagonal() ** 0.5][:7], rtol=1e-6)
    gradient = np.array([1 / effects[4], -effects[3] / effects[4] ** 2])
    days = effects[3] / effects[4], np.sqrt(gradient @ covariance[3:5, 3:5] @ gradient)
    share = stats.norm.cdf(effects[1] / 20), stats.norm.pdf(effects[1] / 20) * covariance[1, 1] ** 0.5 / 20
    np.testing.assert_allclose(solution.summary().loc[["days", "share"]], [days, share], rtol=1e-5)


@pytest.mark.parametrize("origin", ["base", "groups"])
def test_a_fit_and_a_solution_measure_coefficients_and_means_from_the_same_origin(origin):
    """The base is one calf without a record, which the chain does not hold, so its own sampling counts."""
    data, pedigree = sound_tables()
    keys = {"data": data.iloc[:-1], "pedigree": pedigree, "known": KNOWN, "quiet": True}
    keys |= {"publish": {"base": [data["id"].iloc[-1]]}} if origin == "base" else {"groups": "sex"}
    fit = jaxgen.fit(WEIGHT, ess=4000, **keys)
    solution = jaxgen.solve(WEIGHT, **keys)

    effects = solution.effects().set_index(["component", "level"]).loc[list(EFFECTS.values())]
    np.testing.assert_allclose(solution.summary().loc[list(EFFECTS)], effects, rtol=1e-6)
    drawn = pd.concat([fit.summary().loc[list(EFFECTS)], fit.means()])[["mean", "sd"]].to_numpy()
    exact = pd.concat([effects, solution.means()])[["mean", "sd"]].to_numpy()
    assert abs((drawn - exact) / exact[:, 1:]).max() < bound(exact.size) / np.sqrt(4000)
    if origin == "groups":  # whose common level the records cannot tell from the intercept, and which means include
        assert solution.means()["sd"].max() < 0.5 * 150**0.5


def test_draws_of_coefficients_and_of_a_saved_factor_are_those_of_the_table_of_effects(monkeypatch, tmp_path):
    """It is on a Box-Cox scale, and the herds' average is read as that of a factor with very many levels is."""
    monkeypatch.setattr(locations, "_FEWEST_DENSE_LEVELS", 20)
    keys = {"boxcox": 0.5, "save": "herd", "derived": {"twice": "2 * coef[y.sex=M]"}, "out": tmp_path}
    jaxgen.fit("y ~ sex + age + herd", data=DATA, cycles=200, quiet=True, **keys)
    fit = jaxgen.load(tmp_path)
    effects = fit.effects().set_index(["component", "level"])
    np.testing.assert_allclose(coefficients(fit)[["mean", "sd"]], effects.iloc[[0, 2, 3]], rtol=1e-4)
    np.testing.assert_allclose(fit.draws("twice"), 2 * fit.posterior["coef"].sel(coef_label="y.sex=M"))

    herds = fit.posterior["y.herd"]
    assert herds["y.herd_label"].values.tolist() == effects.loc["y.herd"].index.tolist()
    np.testing.assert_allclose(herds.mean(["chain", "draw"]), effects.loc["y.herd", "mean"], atol=1e-4)
    females = fit.draws("coef[y.intercept]") + DATA["age"].mean() * fit.draws("coef[y.age]") + herds.values.mean(axis=2)
    expected = [females.mean(), females.std(ddof=1), *np.quantile(females, [0.025, 0.975])]
    np.testing.assert_allclose(fit.means().loc[0, ["mean", "sd", "low", "high"]].astype(float), expected, rtol=1e-4)


def test_a_run_that_began_without_draws_of_its_fixed_effects_goes_on_without_them(model):
    shutil.copytree(Path(__file__).parent / "stored/format-2/fit", model.parent / "run")
    for cycles in 50, 60:
        fit = jaxgen.fit(model, out=model.parent / "run", resume=True, cycles=cycles, quiet=True)
        assert coefficients(fit).empty
        assert "Fit the model afresh" in repr(fit)
    with pytest.raises(jaxgen.InputError, match="earlier jaxgen, with no means"):
        jaxgen.load(model.parent / "run").means()


def test_a_derived_parameter_may_keep_a_name_that_jaxgen_has_too():
    data, pedigree = sound_tables()
    keys = {"data": data, "pedigree": pedigree, "publish": {"index": {"merit": {"weight.animal": 2}}}}
    names = read_problem(WEIGHT, derived={"response": "1.4 * h2[weight]"}, **keys).parameters.names
    assert [name for name in names if name.partition("[")[0] == "response"] == ["response"]
    with pytest.raises(jaxgen.InputError, match=r"no parameter 'coef\[weight.sex=F\]'.*sex=M"):
        read_problem(WEIGHT, derived={"base": "coef[weight.sex=F]"}, **keys)


def test_a_truth_may_name_its_fixed_effects_as_coefficients():
    def simulated(truth):
        return jaxgen.simulate("y ~ sex + age", {"var[y.residual]": 1e-6} | truth, data=DATA).data["y"]

    records = simulated({"coef[y.intercept]": 5, "coef[y.sex=M]": 2, "coef[y.age]": 0.1})
    np.testing.assert_allclose(records, 5 + 2 * (DATA["sex"] == "M") + 0.1 * DATA["age"], atol=0.01)
    with pytest.raises(jaxgen.InputError, match="one effect, with two values"):
        simulated({"coef[y.sex=M]": 2, "y.sex[M]": 3})


STUDY = """
herdbook = { births = 60, years = 2, sires = 6, herds = 40 }
mcmc = { chains = 1, cycles = 20, warmup = 20 }
truth = { "var[y.sire]" = 0.1, "y.sex[F]" = 0.2, "y.sex[M]" = 0.5, "mean[y]" = 0.0 }
model.scores.trait = [{ formula = "y ~ sex + factor(herd) + sire(sire)", family = "ordinal" }]
scenario.only = { model = "scores" }
"""


@pytest.mark.validation
def test_a_sweep_knows_the_true_coefficients_and_observed_heritability(tmp_path):
    """The truth is close to a prevalence of a half, where h² shrinks by 2/π."""
    (tmp_path / "study.toml").write_text(STUDY)
    parameters = jaxgen.sweep(tmp_path / "study.toml", out=tmp_path / "out", replicates=2, quiet=True).parameters
    truth = parameters.set_index("parameter")["truth"]
    assert truth["coef[y.sex=M]"] == pytest.approx(0.3)
    assert truth["h2_observed[y]"] == pytest.approx(0.4 / (1.1 + 0.15**2) * 2 / np.pi, rel=1e-3)
    assert parameters["calibration_p"].isna().all()
