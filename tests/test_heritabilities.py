"""Heritabilities along a curve and by class describe records that can exist. Repeatability is of permanent effects."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import jaxgen
from jaxgen.parameters.given import GivenValues
from jaxgen.problem.given_values import dispersion_from
from jaxgen.problem.problem import read_problem

COWS = 200
PEDIGREE = pd.DataFrame({"id": [f"c{k}" for k in range(COWS)], "sire": [f"s{k % 10}" for k in range(COWS)], "dam": ""})
CURVE = np.array([[6, 0.5, -0.6], [0.5, 1.5, -0.1], [-0.6, -0.1, 0.6]])
STAGES = {"early": 16.0, "middle": 6.0, "tail": 3.0}
STAGE_VALUES = {"var[y.residual]": 16, "ratio[y.stage=middle]": 6 / 16, "ratio[y.stage=tail]": 3 / 16}


def legendre(dim):
    x = (np.asarray(dim, float) - 155) / 150
    return np.array([np.ones_like(x), np.sqrt(1.5) * x, np.sqrt(2.5) * (1.5 * x**2 - 0.5)])


def along_curve(dim):
    return np.einsum("a...,ab,b...", legendre(dim), CURVE, legendre(dim))


def stage_of(dim):
    return np.array(list(STAGES))[np.searchsorted([60, 200], dim)]


def lactations():
    rng = np.random.default_rng(1)
    cow = np.repeat(np.arange(COWS), 10)
    dim = rng.permutation(np.resize(np.arange(5, 306), len(cow)))
    male = cow % 4 == 0
    data = pd.DataFrame({"id": PEDIGREE["id"].to_numpy()[cow], "dim": dim, "stage": stage_of(dim)})
    return data.assign(
        y=rng.normal(size=len(cow)),
        heat=rng.normal(1, 2, len(cow)).round(4),
        p0=1.0,
        p1=legendre(dim)[1].round(6),
        p2=legendre(dim)[2].round(6),
        sex=np.where(male, "M", "F"),
        male=male.astype(int),
        female=(~male).astype(int),
        w=1 / data["stage"].map(STAGES),
        copy="x" + data["id"],
    )


def genetic(matrix, *slopes):
    """The entries of a genetic covariance matrix under their names. The intercept's slope is ''."""
    names = [f"y.animal.{slope}".rstrip(".") for slope in slopes]
    values = {}
    for row, name in enumerate(names):
        values[f"var[{name}]"] = matrix[row][row]
        for column, other in enumerate(names):
            values[f"cov[{name},{other}]"] = matrix[row][column]
    return values


def parameters(trait, values, data=None, **keys):
    """The summary's parameters at these values, each to be compared within rounding."""
    keys = {"data": lactations() if data is None else data, "pedigree": PEDIGREE} | keys
    problem = read_problem(jaxgen.Model(trait, **keys))
    named = problem.parameters(dispersion_from(problem, GivenValues(values, "The test", strict=False)))
    return {name: pytest.approx(float(value), rel=1e-5) for name, value in named.items()}


def points(named, column):
    """The heritabilities along a covariate, by its value."""
    prefix = f"h2[y.{column}="
    return {float(name[len(prefix) : -1]): h2 for name, h2 in named.items() if name.startswith(prefix)}


@pytest.mark.parametrize(
    ("keys", "residual"),
    [({"variance": "stage"}, STAGE_VALUES), ({"weight": "w"}, {"var[y.residual]": 1})],
    ids=["classes", "weights"],
)
def test_each_day_has_the_residual_variance_of_its_stage(keys, residual):
    trait = jaxgen.Trait("y ~ animal(1 + legendre(dim, 2) | id)", **keys)
    named = parameters(trait, genetic(CURVE, "", "dim_1", "dim_2") | residual)
    assert list(points(named, "dim")) == list(range(5, 306, 50))
    for day, h2 in points(named, "dim").items():
        assert named[f"residual_variance[y.dim={day:g}]"] == STAGES[stage_of(day)]
        assert h2 == along_curve(day) / (along_curve(day) + STAGES[stage_of(day)])

    data = lactations()
    variances = along_curve(data["dim"])
    assert named["h2[y]"] == variances.mean() / (variances + data["stage"].map(STAGES)).mean()
    if "variance" in keys:
        for stage, variance in STAGES.items():
            of_stage = variances[data["stage"] == stage].mean()
            assert named[f"h2[y.stage={stage}]"] == of_stage / (of_stage + variance)


def test_weights_that_do_not_follow_the_curve_leave_a_record_of_weight_one():
    data = lactations().assign(w=np.random.default_rng(2).integers(2, 6, 10 * COWS))
    trait = jaxgen.Trait("y ~ animal(1 + legendre(dim, 2) | id)", weight="w")
    named = parameters(trait, genetic(CURVE, "", "dim_1", "dim_2") | {"var[y.residual]": 7}, data)
    assert named["residual_variance[y.dim=5]"] == 7


def test_a_class_that_follows_the_curve_only_within_sexes_is_that_of_the_nearest_records():
    data = lactations()
    data["group"] = np.where(data["dim"] < np.where(data["male"], 100, 200), "a", "b")
    trait = jaxgen.Trait("y ~ animal(1 + legendre(dim, 2) | id)", variance="group")
    values = genetic(CURVE, "", "dim_1", "dim_2") | {"var[y.residual]": 16, "ratio[y.group=b]": 0.25}
    named = parameters(trait, values, data)
    assert (named["residual_variance[y.dim=5]"], named["residual_variance[y.dim=305]"]) == (16, 4)
    assert 4 < named["residual_variance[y.dim=155]"].expected < 16


def test_each_sex_has_its_genetic_variance_and_its_residual():
    trait = jaxgen.Trait("y ~ sex + animal(0 + linear(female) + linear(male) | id)", variance="sex")
    values = genetic([[1, 1.5], [1.5, 4]], "female", "male") | {"var[y.residual]": 3, "ratio[y.sex=M]": 4}
    named = parameters(trait, values)
    shares = [value for name, value in named.items() if name.startswith("h2[")]
    assert shares == [0.25] * 7
    assert (named["genetic_variance[y.male=1]"], named["genetic_variance[y.male=0]"]) == (4, 1)


@pytest.mark.parametrize("columns", [("p0", "p1", "p2"), ("p2", "p0", "p1")])
def test_columns_of_one_curve_are_never_varied_one_at_a_time(columns):
    formula = f"y ~ animal(0 + {' + '.join(f'linear({name})' for name in columns)} | id)"
    named = parameters(formula, genetic(CURVE, "p0", "p1", "p2") | {"var[y.residual]": 6})
    assert not points(named, "p0")
    assert not points(named, "p2")
    variances = along_curve(np.arange(5, 306, 50))
    assert list(points(named, "p1").values()) == list(variances / (variances + 6))


def test_columns_of_a_curve_for_one_sex_are_those_of_real_records():
    data = lactations()
    for name in "p0", "p1", "p2":
        data[name] *= data["female"]
    values = genetic(CURVE, "p0", "p1", "p2") | {"var[y.animal.male]": 2, "var[y.residual]": 6}
    named = parameters("y ~ animal(0 + linear(p0) + p1 + p2 + linear(male) | id)", values, data)
    variances = along_curve([5, 55, 105, 205, 255, 305])
    assert [h2 for p1, h2 in points(named, "p1").items() if p1] == list(variances / (variances + 6))
    assert points(named, "male")[1] == 0.25


def test_a_square_follows_its_root_where_few_values_repeat():
    data = lactations().assign(square=lambda data: data["heat"] ** 2)
    named = parameters(
        "y ~ animal(heat + square | id)", genetic(CURVE, "", "heat", "square") | {"var[y.residual]": 6}, data
    )
    assert len(points(named, "heat")) == 7
    assert not points(named, "square")
    for heat, h2 in points(named, "heat").items():
        powers = heat ** np.arange(3)
        assert h2 == powers @ CURVE @ powers / (powers @ CURVE @ powers + 6)


def test_an_unrelated_covariate_or_class_counts_as_in_all_records():
    data = lactations()
    trait = jaxgen.Trait("y ~ animal(p1 + heat | id)", variance="sex")
    named = parameters(trait, genetic(CURVE, "", "p1", "heat") | {"var[y.residual]": 6, "ratio[y.sex=M]": 2})
    assert len(points(named, "p1")) == len(points(named, "heat")) == 7
    for p1, h2 in points(named, "p1").items():
        covariates = np.array([np.ones(len(data)), np.full(len(data), p1), data["heat"]])
        variance = np.einsum("an,ab,bn", covariates, CURVE, covariates) / len(data)
        assert h2 == variance / (variance + 6 * 2**0.25)


def test_a_mixture_has_the_proportions_of_each_stage():
    trait = jaxgen.Trait("y ~ animal(1 + legendre(dim, 2) | id)", family="mixture", membership="stage")
    values = {"var[y.residual]": 6, "shift[y.2]": 5, "proportion[y.2]": 0.3, "membership[y.stage=tail]": 1}
    named = parameters(trait, genetic(CURVE, "", "dim_1", "dim_2") | values)
    is_tail = lactations()["stage"] == "tail"
    cut = special.ndtri(0.7) * np.sqrt(1 + is_tail.var(ddof=0)) + is_tail.mean()
    for day, tendency in (5, 0), (305, 1):
        share = special.ndtr(tendency - cut)
        assert named[f"residual_variance[y.dim={day}]"] == 6 + 25 * share * (1 - share)


def test_a_breed_group_has_its_class_of_the_residual():
    sires = pd.DataFrame({"id": [f"s{k}" for k in range(10)], "sire": "", "dam": "", "breed": ["A", "B"] * 5})
    dams = pd.DataFrame({"id": ["dA", "dB"], "sire": "", "dam": "", "breed": ["A", "B"]})
    cows = PEDIGREE.assign(dam=np.where(np.arange(COWS) % 4 < 2, "dA", "dB"), breed="")
    data = lactations().assign(cross=np.repeat(np.resize(["pureA", "mixed", "mixed", "pureB"], COWS), 10))
    values = {"var[y.animal.A]": 1, "var[y.animal.B]": 3, "var[y.residual]": 4}
    values |= {"ratio[y.cross=pureA]": 0.5, "ratio[y.cross=pureB]": 2}
    trait = jaxgen.Trait("y ~ animal(id)", variance="cross")
    named = parameters(trait, values, data, pedigree=pd.concat([sires, dams, cows]), breeds="breed")
    assert [named[f"h2[y.{group}]"] for group in ("A", "F1", "B")] == [1 / 3, 2 / 6, 3 / 11]
    assert [named[f"h2[y.cross={group}]"] for group in ("pureA", "mixed", "pureB")] == [1 / 3, 2 / 6, 3 / 11]


def test_repeatability_counts_the_permanent_environment_and_not_dominance():
    ids = PEDIGREE["id"]
    entries = [(cow, cow, 1.2) for cow in ids]
    entries += [(cow, next_cow, -0.3) for cow, next_cow in zip(ids[::2], ids[1::2], strict=True)]
    dominance = {"id": {"inverse": pd.DataFrame(entries, columns=["row", "column", "value"])}}
    values = {"var[y.animal]": 3, "var[y.id]": 1, "var[y.copy]": 2, "var[y.residual]": 4}
    assert "repeatability[y]" not in parameters("y ~ animal(id) + (1 | id)", values, covariance=dominance)
    named = parameters("y ~ animal(id) + (1 | id) + (1 | copy)", values, covariance=dominance)
    assert (named["h2[y]"], named["repeatability[y]"]) == (0.3, 0.5)


def test_the_heritability_of_a_first_test_day(shared):
    problem = read_problem(shared / "cases/answers/test_days/model.toml")
    named = problem.parameters(
        dispersion_from(problem, GivenValues(problem.parameters.known, "The model", strict=True))
    )
    assert named["residual_variance[m1.dim=5]"] == pytest.approx(16)
    assert named["h2[m1.dim=5]"] == pytest.approx(0.197, abs=5e-4)
