"""`solve` against printed solutions and other programs' estimates."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxgen
from tests.test_peers import MRODE, mrode, reference
from tests.test_solving import effects_of


def assert_four_figures(estimates, expected):
    """They agree within half a unit of the fourth significant figure."""
    expected = np.array(list(expected))
    np.testing.assert_array_less(abs(np.array(estimates) - expected), 5e-4 * 10 ** np.floor(np.log10(abs(expected))))


@pytest.mark.parametrize("name", MRODE)
def test_mrodes_linear_examples(shared, name):
    model, book, components = mrode(shared, name)
    estimates = effects_of(jaxgen.solve(model, quiet=True))
    for key, component in components.items():
        for column, printed in ("mean", key), ("sd", f"{key}_sd"):
            for level, value in book["values"].get(printed, {}).items():
                assert abs(estimates.loc[(component, level), column] - value) <= book["tolerance"], (component, level)


def test_mrodes_threshold_example(shared):
    folder = shared / "data/mrode/threshold"
    book = reference(folder)
    tables = {name: folder / f"{name}.csv" for name in ("data", "pedigree")}
    known = {"var[score.sire]": book["known"]["var_sire"]}
    solution = jaxgen.solve(
        "score ~ factor(herd) + sex + sire(sire)", family="ordinal", known=known, quiet=True, **tables
    )
    estimates = effects_of(solution)["mean"]
    values = book["values"]
    first = -estimates["score.intercept", "intercept"] - estimates["score.sex", "M"]
    ours = [
        first,
        first + solution.estimates()["threshold[score.2]"],
        estimates["score.herd", "2"],
        -estimates["score.sex", "M"],
    ]
    theirs = [*values["threshold"].values(), values["herd"]["2"], values["sex"]["F"], *values["sire"].values()]
    np.testing.assert_allclose([*ours, *estimates["score.sire"]], theirs, atol=book["tolerance"])


@pytest.mark.parametrize(
    ("name", "entry", "formula", "variances"),
    [
        (
            "milk",
            "reml_repeatability",
            "y ~ factor(lact) + log(dim) + (1 | herd) + (1 | id) + animal(id)",
            "animal id herd",
        ),
        ("bluetit", "reml_tarsus", "y ~ sex + (1 | fosternest) + animal(id)", "animal fosternest"),
    ],
)
def test_reml_agrees_with_pedigreemm(shared, name, entry, formula, variances):
    folder = shared / "data" / name
    data = pd.read_csv(folder / "data.csv").eval("y = milk / 1000" if name == "milk" else "y = tarsus")
    peer = reference(folder)[entry]
    solution = jaxgen.solve(formula, data=data, pedigree=folder / "pedigree.csv", variances="reml", quiet=True)
    estimates = [solution.estimates()[f"var[y.{term}]"] for term in [*variances.split(), "residual"]]
    assert_four_figures(estimates, peer["values"].values())
    fixed = solution.effects().query("sd > 0")["mean"].iloc[: len(peer["fixed_effects"])]
    assert_four_figures(fixed, peer["fixed_effects"].values())


def test_reml_on_blupf90s_example_with_inbreeding(shared):
    folder = shared / "data/blupf90/variance_components"
    columns = ["id", "sire", "dam", "weight", "mu", "farm", "sex", "year", "y", "y2", "y3", "y4"]
    solution = jaxgen.solve(
        "y ~ factor(farm) + factor(sex) + factor(year) + animal(id)",
        weight="weight",
        data={"path": folder / "simdata.txt", "columns": columns},
        pedigree={"path": folder / "simped.txt", "columns": columns[:3]},
        variances="reml",
        quiet=True,
    )
    estimates = [solution.estimates()[f"var[y.{term}]"] for term in ("animal", "residual")]
    assert_four_figures(estimates, [38.611, 62.790])


@pytest.mark.parametrize(
    ("entry", "formula", "keys"),
    [
        ("ml_additive", "sex + age", {}),
        ("ml_interaction", "sex * age", {}),
        ("ml_additive_heteroskedastic", "sex + age", {"variance": "sex + age"}),
        ("ml_interaction_heteroskedastic", "sex * age", {"variance": "sex + age"}),
    ],
)
def test_foulleys_maximum_likelihood_fits(shared, entry, formula, keys):
    folder = shared / "data/foulley_calving"
    keys = keys | {"family": "ordinal", "count": "count", "data": folder / "data.csv"}
    solution = jaxgen.solve(f"score ~ {formula}", quiet=True, **keys)
    peer = reference(folder)[entry]
    assert_four_figures([solution.estimates()["threshold[score.2]"]], [peer["threshold_gap"]])
    assert solution.run["log_likelihood"] == pytest.approx(peer["log_likelihood"], abs=0.05)
    effects = solution.effects().query("sd > 0").iloc[1:]
    errors = peer["standard_errors"]
    assert (abs(effects["mean"] - list(peer["fixed_effects"].values())) < 0.005 * effects["sd"]).all()
    np.testing.assert_allclose(effects["sd"], list(errors["fixed_effects"].values()), rtol=0.005)
    for name, effect in peer.get("log_scale_effects", {}).items():
        ratio, error = solution.summary().loc[f"ratio[score.{name[:3]}={name[3:]}]"]
        assert np.log(ratio) / 2 == pytest.approx(effect, abs=5e-5)
        assert error / ratio / 2 == pytest.approx(errors["log_scale_effects"][name], rel=0.005)


def test_foulleys_t_link_is_at_least_as_likely_as_the_peers_fit(shared):
    """The peer's log likelihood is 2 below SciPy's at its estimates, so they are near the maximum but not on it."""
    folder = shared / "data/foulley_calving"
    data = pd.read_csv(folder / "data.csv")
    peer = reference(folder)["ml_interaction_t1_link"]
    solution = jaxgen.solve(
        "score ~ sex * age", family="ordinal", count="count", tails="t", nu=1, data=data, quiet=True
    )

    def log_likelihood(fitted, first, second):
        cuts = np.array([-np.inf, first, second, np.inf])[data["score"].to_numpy() - [[1], [0]]]
        return data["count"] @ np.log(np.diff(stats.cauchy.cdf(cuts - fitted.to_numpy()), axis=0)[0])

    sex = "sex" + data["sex"]
    age = "age" + data["age"]
    fitted = sum(term.map(peer["fixed_effects"]).fillna(0) for term in (sex, age, sex + ":" + age))
    theirs = log_likelihood(fitted, *peer["thresholds"].values())
    gap, error = solution.summary().loc["threshold[score.2]"]
    ours = log_likelihood(solution.records()["fitted"], 0, gap)
    assert theirs - peer["log_likelihood"] == pytest.approx(2, abs=0.1)
    assert 0 <= ours - theirs < 0.01
    assert solution.run["log_likelihood"] == pytest.approx(ours, abs=0.05)
    assert abs(gap - peer["threshold_gap"]) < np.sqrt(2 * 0.01) * error
