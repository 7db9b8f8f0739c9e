"""What breeding values are measured from: a base moves every output alike, and no origin counts against reliability."""

from dataclasses import replace
from itertools import chain

import numpy as np
import pandas as pd
import pytest
from scipy import special

import jaxgen
from jaxgen.mme.equations import assembled
from tests import cases, dense
from tests.test_known_variances import bound

BASE = {"base": list("cdh")}


def with_groups(**top):
    case = cases.case("animal")
    return replace(case, pedigree=cases.case("crosses").pedigree, top={"groups": ["s", "d"]} | top)


def dense_reliabilities(case):
    """The reliability of each animal less the mean of the groups, weighted by their genes in the records."""
    data = case.data
    a = dense.relationships(case.pedigree)
    q = dense.group_shares(case.pedigree, ["s", "d"]).loc[a.index].to_numpy()
    genetic, herd, residual = (case.typical(name).item() for name in ("genetic", "herd", "residual"))
    z = 1.0 * (data["id"].to_numpy()[:, None] == a.index.to_numpy())
    prior = genetic * np.block([[a + q @ q.T, q], [q.T, np.eye(q.shape[1])]])
    with_records = prior[:, : len(a)] @ z.T
    same_herd = data["herd"].to_numpy()[:, None] == data["herd"].to_numpy()
    v = z @ with_records[: len(a)] + herd * same_herd + np.diag(residual / data["wt"])
    sexes = pd.get_dummies(data["sex"]).to_numpy(float)
    x = np.hstack([sexes, sexes * data[["x"]].to_numpy()])
    precision = np.linalg.inv(v)
    projection = precision - precision @ x @ np.linalg.solve(x.T @ precision @ x, x.T @ precision)
    errors = prior - with_records @ projection @ with_records.T
    contrasts = np.hstack([np.eye(len(a)), -np.tile((z @ q).mean(axis=0), (len(a), 1))])
    return pd.Series(1 - np.diag(contrasts @ errors @ contrasts.T) / (genetic * np.diag(a)), a.index).clip(0)


@pytest.mark.validation
@pytest.mark.parametrize("publish", [{}, BASE])
def test_the_groups_common_level_is_no_error_with_or_without_a_base(publish, monkeypatch):
    case = with_groups(publish=publish)
    model = case.model(known=True)
    expected = dense_reliabilities(case)

    def error(result):
        return (result.breeding_values().set_index("id")["reliability"] - expected).abs().max()

    assert error(jaxgen.solve(model, quiet=True)) < 1e-7
    # A PEV is at most 1.5 times the genetic variance here, and each draw of it a chi-square.
    assert error(jaxgen.fit(model, cycles=50_000, quiet=True)) < bound(25) * 1.5 * np.sqrt(2 / 20_000)
    monkeypatch.setattr(assembled, "MOST_UNKNOWNS", 0)
    assert error(jaxgen.solve(model, draws=2000, quiet=True)) < bound(25) * 1.5 * np.sqrt(2 / 2000)


def test_groups_leave_the_mean_reliability_as_it_is_without_them(shared):
    folder = shared / "cases/answers/groups_reliability"
    means = [jaxgen.solve(path, quiet=True).breeding_values()["reliability"].mean() for path in folder.glob("*.toml")]
    assert np.round(means, 2).tolist() == [0.39, 0.39]


def sum_of_effects(case, result, trait):
    """Each row's fitted value, from the tables."""
    effects = result.effects().set_index(["component", "level"])["mean"]
    values = pd.concat([effects, result.breeding_values().set_index(["component", "id"])["mean"]])
    total = effects[f"{trait}.intercept"].item() + np.zeros(len(case.data))
    for name, column, covariate in chain.from_iterable(case.random.values()):
        if name.startswith(f"{trait}."):
            base_mean = effects.get((f"{name}.base", "base"), 0)
            total += (values[name][case.labels(column)].to_numpy() + base_mean) * case.values(covariate)
    return total, effects


@pytest.mark.parametrize("method", [jaxgen.solve, jaxgen.fit])
@pytest.mark.parametrize("has_fixed_slope", [True, False])
def test_fixed_effects_and_breeding_values_on_a_base_add_up_to_the_fitted_values(method, has_fixed_slope):
    fixed_terms = "day + x" if has_fixed_slope else "day"
    case = replace(
        cases.case("slopes"),
        formulas=[f"y ~ {fixed_terms} + animal(1 + x | id)"],
        fixed={"y": []},
        random={"genetic": [("y.animal", "id", ""), ("y.animal.x", "id", "x")]},
        priors=dict.fromkeys(["genetic", "residual"]),
        top={"publish": BASE},
    )
    result = method(case.model(known=True), quiet=True)
    total, effects = sum_of_effects(case, result, "y")
    total += effects["y.day"][case.data["day"]].to_numpy() + effects.get(("y.x", "x"), 0) * case.data["x"].to_numpy()
    np.testing.assert_allclose(result.records()["fitted"], total, atol=1e-3)
    assert ("y.animal.x.base" in effects) != has_fixed_slope


def test_the_standard_errors_of_fixed_effects_on_a_base_agree_between_the_methods():
    model = with_groups(publish=BASE).model(known=True)
    exact = jaxgen.solve(model, quiet=True).effects()
    sampled = jaxgen.fit(model, cycles=50_000, quiet=True).effects()
    np.testing.assert_allclose(sampled["sd"], exact["sd"], rtol=bound(10) / np.sqrt(2 * 20_000), atol=1e-6)


def test_probabilities_follow_from_the_fixed_effects_and_breeding_values_on_a_base():
    maternal = cases.case("maternal")
    data = maternal.data.assign(y=np.arange(len(maternal.data)) % 3 == 0)
    genetic = {"known": [[1, 0.2], [0.2, 0.8]], "order": ["y.animal", "y.maternal"]}
    keys = {"data": data, "pedigree": maternal.pedigree, "covariance": {"genetic": genetic}, "publish": BASE}
    solution = jaxgen.solve("y ~ animal(id) + maternal(dam)", family="ordinal", quiet=True, **keys)
    liability = solution.effects()["mean"].item() + solution.breeding_values()["mean"]
    np.testing.assert_allclose(solution.probabilities()["probability"][1::2], special.ndtr(liability), atol=1e-7)


def test_an_animal_has_the_same_record_in_the_original_units_on_any_base():
    model = replace(cases.case("animal"), keys={"y": {"boxcox": 0.5}}).model(known=True)
    means = []
    for publish in {}, BASE:
        solution = jaxgen.solve(model, publish=publish, quiet=True)
        means.append(solution.original_scale("y", solution.breeding_values()["mean"])["mean"])
    np.testing.assert_allclose(*means, rtol=1e-6)
