"""Models that the records cannot identify are refused by name, and no other is."""

import re
from contextlib import nullcontext
from functools import cache
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
import pytest
from scipy import linalg

import jaxgen
from jaxgen import Trait
from jaxgen.problem.identification import trials
from jaxgen.problem.identification.trials import require_identified
from jaxgen.problem.problem import read_problem
from jaxgen.simulation.examples import EXAMPLES, write_example
from jaxgen.studies.plan import SHIPPED, read_plan
from tests import cases, dense

ROWS = 480


@cache
def records(rows=ROWS):
    """One record of each `id`, and four of each `cow`: on three days, one of them twice."""
    rng = np.random.default_rng(0)
    row = np.arange(rows)
    classes = {
        "id": row,
        "cow": row // 4,
        "copy": row // 4,
        "dam": row // 3,
        "sire": row % 20,
        "herd": row // 12,
        "region": row * 4 // rows,
        "pen": rng.integers(10, size=rows),
        "farm": 0 * row,
        "alone": np.minimum(row, 1),
    }
    data = pd.DataFrame({name: [f"{name}{code}" for code in codes] for name, codes in classes.items()})
    male = rng.integers(2, size=rows)
    data = data.assign(y=rng.normal(size=rows), w=rng.normal(size=rows), x=rng.normal(size=rows), male=male)
    data = data.assign(sex=np.where(male, "M", "F"), female=1 - male, day=np.resize([1, 2, 3, 3], rows))
    data = data.assign(ill=rng.integers(2, size=rows), score=rng.integers(4, size=rows), eggs=rng.poisson(3, rows))
    data = data.assign(wt=rng.uniform(1, 3, rows), year=rng.integers(2010, 2020, rows), n=rng.integers(2, 9, rows))
    in_first = row // 4 % 2 == 0
    return data.assign(first=data["y"].where(in_first), second=data["w"].where(~in_first), twice=2 * data["x"])


def pedigree(sire="", dam="", rows=ROWS):
    """A pedigree of the `id`s, with the parents in these columns. Cows and dams are founders."""
    data = records(rows)
    calves = pd.DataFrame({"id": data["id"], "sire": data.get(sire, ""), "dam": data.get(dam, "")})
    founders = pd.DataFrame({"id": pd.concat([data["cow"], data["dam"]]).unique(), "sire": "", "dam": ""})
    return pd.concat([calves, founders])


def one_pair_of_half_sibs(rows=ROWS):
    unrelated = pedigree(rows=rows)
    return unrelated.assign(sire=np.where(unrelated["id"].isin(["id0", "id99"]), "s", ""))


def model(*traits, **keys):
    return jaxgen.Model(*traits, **{"data": records()} | keys)


def binary(formula, **keys):
    return Trait(f"ill ~ {formula}", family="ordinal", **keys)


def scores(formula, **keys):
    return Trait(f"score ~ {formula}", family="ordinal", **keys)


HALF_SIBS = {"pedigree": pedigree("sire")}
UNRELATED = {"pedigree": pedigree()}
ONE_PAIR = {"pedigree": one_pair_of_half_sibs()}
IDENTITY = pd.DataFrame({"row": records()["id"], "column": records()["id"], "value": 2.0})
GAMMA = {"gamma": {"shape": 2, "rate": 2}}
PERMANENT = "y ~ sex + animal(id) + (1 | id)"
COUNTED = records().groupby(["sex", "score"], as_index=False).size()

REFUSED = {
    "one record each": (model(PERMANENT, **HALF_SIBS), "(1 | id) cannot be told from the residual, since each"),
    "another variance is known": (model(PERMANENT, known={"var[y.animal]": 1}, **HALF_SIBS), "state var[y.id]"),
    "a flat prior": (model("y ~ (1 | id)", covariance={"id": {"prior": "flat"}}), "(1 | id) cannot"),
    "two names": (model("y ~ (1 | cow) + (1 | copy)"), "(1 | copy) cannot be told from (1 | cow)"),
    "nested in itself": (model("y ~ (1 | herd) + (1 | herd:region)"), "they group the records alike"),
    "also fixed": (model("y ~ pen + (1 | pen)"), "(1 | pen) cannot be told from the fixed effects"),
    "spanned by a large factor": (model("y ~ herd + (1 | region)"), "(1 | region) cannot be told from the fixed"),
    "spanned by a second": (
        model("y ~ cow + sire:sex:region + (1 | sire)"),
        "(1 | sire) cannot be told from the fixed",
    ),
    "fixed slopes": (model("y ~ herd:x + (x | herd)"), "the slope x of (1 + x | herd) cannot be told from the fixed"),
    "one level": (model("y ~ (1 | farm)"), "(1 | farm) has only one level"),
    "no relatives": (model("y ~ animal(id)", **UNRELATED), "animal(id) cannot be told from the residual"),
    "unrelated cows": (model("y ~ animal(cow) + (1 | cow)", **UNRELATED), "(1 | cow) cannot be told from animal(cow)"),
    "unrelated dams": (model("y ~ maternal(dam) + (1 | dam)", **UNRELATED), "the pedigree does not relate"),
    "full sibs alone": (model("y ~ animal(id) + (1 | dam)", pedigree=pedigree(dam="dam")), "(1 | dam) cannot be told"),
    "an inverse of no use": (model("y ~ (1 | id)", covariance={"id": {"inverse": IDENTITY}}), "from the residual"),
    "too many slopes": (model("y ~ (legendre(day, 3) | cow)"), "too few different values"),
    "a slope twice": (model("y ~ (x + twice | cow)"), "too few different values"),
    "a slope between cows": (model("y ~ (0 + linear(male) + linear(female) | herd:sex)"), "cor[y.herd:sex.male,"),
    "counts": (model(Trait("eggs ~ (1 | id)", family="poisson")), "(1 | id) cannot be told from the residual"),
    "binary": (model(binary("x + animal(id) + (1 | id)"), **HALF_SIBS), "(1 | id) cannot be told from the residual"),
    "scores": (model(scores("animal(id)"), **UNRELATED), "animal(id) cannot be told from the residual"),
    "binary variances": (model(binary("sex", variance="sex")), "ratio[ill.sex=M] cannot be told from the fixed"),
    "with slopes": (model(binary("sex * x", variance="sex")), "ratio[ill.sex=M] cannot be told from the fixed"),
    "with heavy tails": (model(binary("sex", variance="sex", tails="t", nu=4)), "ratio[ill.sex=M]"),
    "binary scalings": (model(binary("pen", variance="scaling(pen)")), "alpha[ill.pen] cannot be told from the fixed"),
    "binary log variances": (model(binary("herd", variance="(1 | herd)")), "var[ill.logvar.herd] cannot be told"),
    "tails of a binary": (model(binary("sex", tails="t")), "whatever nu[ill] is"),
    "a lone record": (model(Trait("y ~ alone", variance="alone")), "fit every record of alone=alone0 exactly"),
    "classes beside a level each": (model(Trait("y ~ (1 | id)", variance="sex")), "cannot be told from the residual"),
    "never together": (model("first ~ (1 | cow)", "second ~ (1 | cow)"), '"cov[first.cow,second.cow]" = 0'),
    "one of two traits": (model("y ~ (1 | pen)", "w ~ (1 | pen) + (1 | id)"), "state var[w.id]"),
    "a mixture": (model(Trait("y ~ (1 | id)", family="mixture", by_component="residual")), "from the residual"),
    "by component": (model(Trait("y ~ (1 | id)", family="mixture", by_component="id")), "from the residual"),
    "membership": (model(Trait("y ~ 1", family="mixture", membership="(1 | id)")), "(1 | id) in 'membership'"),
    "log variances": (model(Trait("y ~ 1", variance="pen + (1 | pen)")), "(1 | pen) in 'variance'"),
    "scalings": (model(Trait("y ~ 1", variance="pen + scaling(pen)")), "alpha[y.pen]"),
}

IDENTIFIED = {
    "the variance is known": model(PERMANENT, known={"var[y.id]": 1}, **HALF_SIBS),
    "the residual is known": model(PERMANENT, covariance={"residual": {"known": 1}}, **HALF_SIBS),
    "a prior": model(PERMANENT, prior={"var[y.id]": GAMMA}, **HALF_SIBS),
    "a matrix's prior": model(PERMANENT, covariance={"id": {"prior": {"half_t": {"scale": 1}}}}, **HALF_SIBS),
    "one pair of relatives": model("y ~ animal(id)", **ONE_PAIR),
    "one repeated record": model("y ~ (1 | id)", data=records().replace({"id": {"id1": "id0"}})),
    "two levels": model("y ~ (1 | sex)"),
    "one level and no mean": model("y ~ 0 + (1 | farm)"),
    "weights": model(Trait("y ~ (1 | id)", weight="wt")),
    "means": model(Trait("y ~ (1 | id)", mean_of="n")),
    "a curved variance": model(Trait("y ~ (1 | id)", variance="x")),
    "heavy tails": model(Trait("y ~ (1 | id)", tails="t")),
    "random variances": model(Trait("y ~ (1 | id)", variance="(1 | id)")),
    "a line": model("y ~ (linear(day) | cow)"),
    "a curve and a repeated day": model("y ~ (legendre(day, 2) | cow)"),
    "powers of years": model("y ~ (poly(year, 3) | herd)"),
    "a reaction norm": model("y ~ animal(x | id)", **HALF_SIBS),
    "a variance for each sex": model(
        Trait("y ~ animal(0 + linear(male) + linear(female) | id)", variance="sex"), **HALF_SIBS
    ),
    "a common slope": model(binary("sex + x", variance="sex")),
    "a common sire variance": model(binary("sex + (1 | sire)", variance="sex")),
    "scalings and a slope": model(binary("pen + x", variance="scaling(pen)")),
    "more categories": model(scores("sex", variance="sex")),
    "counted scores": model(scores("sex", variance="sex", count="size"), data=COUNTED),
    "tails of scores": model(scores("sex", tails="t")),
    "a known threshold": model(scores("(1 | id)"), known={"threshold[score.2]": 1}),
    "related traits": model("first ~ animal(id)", "second ~ animal(id)", **HALF_SIBS),
    "a covariance of 0": model("first ~ (1 | cow)", "second ~ (1 | cow)", known={"cov[first.cow,second.cow]": 0}),
    "uniformity": model(Trait("y ~ animal(id)", variance="(1 | id) + animal(id) + scaling(pen)"), **HALF_SIBS),
    "a known ratio": model(Trait("y ~ (1 | id)", family="mixture", by_component="residual"), known={"ratio[y.2]": 4}),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_is_not_identified_is_refused_by_name(name):
    refused, message = REFUSED[name]
    with pytest.raises(jaxgen.InputError, match=f"not identified.*{re.escape(message)}"):
        require_identified(read_problem(refused))


def is_accepted(problem):
    """A refusal is raised, so that a failure shows its reason."""
    require_identified(problem)
    return True


@pytest.mark.parametrize("name", IDENTIFIED)
def test_what_is_identified_however_weakly_is_accepted(name):
    assert is_accepted(read_problem(IDENTIFIED[name]))


def dense_verdict(data, fixed, random):
    """Whether the matrices Z K Z′ of all variances and covariances are independent, between all contrasts."""
    related = dense.relationships(cases.case("animal").pedigree)
    contrasts = linalg.null_space(pd.get_dummies(data[fixed]).to_numpy(float).T)
    structures = [np.eye(len(data))]
    for role, column, slopes in random:
        levels = data[column].to_numpy(str)
        kinship = related.loc[levels, levels].to_numpy() if role else levels[:, None] == levels
        covariates = [np.ones(len(data)), data["x"].to_numpy(float)][: 1 + slopes]
        for first, second in combinations_with_replacement(covariates, 2):
            structures.append(kinship * (np.outer(first, second) + np.outer(second, first)))
    between_contrasts = np.array([(contrasts.T @ structure @ contrasts).ravel() for structure in structures])
    return np.linalg.matrix_rank(between_contrasts, tol=1e-9) == len(structures)


def random_design(rng):
    """A few records, a fixed factor, and random terms as (role, column, number of slopes)."""
    rows = rng.integers(7, 16)
    animals = rng.choice(list("abcdeghq"), rng.integers(2, 9), replace=False)
    data = pd.DataFrame({name: rng.choice(list("uvwxyz")[: rng.integers(1, 7)], rows) for name in ("f", "g", "h")})
    data["id"] = rng.choice(animals, rows)
    data["x"] = rng.integers(rng.integers(2, 4), size=rows)
    data["y"] = rng.normal(size=rows)
    fixed = list(rng.choice(["f", "g"], 1))
    random = [("animal", "id", rng.integers(2))]
    for column in rng.choice(["g", "h", "id"], rng.integers(3), replace=False):
        random.append(("", column, rng.integers(2)))
    return data, fixed, random


def test_small_random_designs_get_the_verdict_of_dense_algebra():
    rng = np.random.default_rng(0)
    verdicts = []
    for _ in range(150):
        data, fixed, random = random_design(rng)
        terms = [f"{role}({'linear(x)' if slopes else 1} | {column})" for role, column, slopes in random]
        formula = f"y ~ {' + '.join(fixed + terms)}"
        problem = read_problem(formula, data=data, pedigree=cases.case("animal").pedigree)
        verdicts.append(dense_verdict(data, fixed, random))
        with nullcontext() if verdicts[-1] else pytest.raises(jaxgen.InputError, match="not identified"):
            require_identified(problem)
    assert 30 < sum(verdicts) < 120


def test_every_command_that_estimates_refuses_and_blup_runs():
    confounded = model(PERMANENT, **HALF_SIBS)
    for command, keys in (jaxgen.check, {}), (jaxgen.fit, {}), (jaxgen.solve, {"variances": "reml"}):
        with pytest.raises(jaxgen.InputError, match=r"\(1 \| id\) cannot be told from the residual"):
            command(confounded, **keys)
    with pytest.raises(jaxgen.InputError, match="ignores priors"):
        jaxgen.solve(IDENTIFIED["a prior"], variances="reml")
    with pytest.raises(jaxgen.InputError, match="not identified"):
        jaxgen.solve(REFUSED["binary variances"][0])  # whose joint mode takes in the ratios
    known = {"var[y.animal]": 1, "var[y.id]": 1, "var[y.residual]": 2}
    assert jaxgen.solve(confounded, known=known, quiet=True).estimates()["repeatability[y]"] == pytest.approx(0.5)


def test_a_sample_proves_a_large_model_identified_but_never_refuses_one(monkeypatch):
    rows = 24_000
    sizes = []
    find_confounding = trials._find_confounding

    def noting_size(problem, estimated, trial_rows, contrast_count, rng):
        sizes.append(len(trial_rows))
        return find_confounding(problem, estimated, trial_rows, contrast_count, rng)

    monkeypatch.setattr(trials, "_find_confounding", noting_size)
    keys = {"data": records(rows), "pedigree": pedigree("sire", rows=rows)}
    require_identified(read_problem("y ~ herd + animal(id) + (1 | cow)", **keys))
    assert max(sizes) < rows / 4

    one_pair = one_pair_of_half_sibs(rows)
    require_identified(read_problem("y ~ herd + animal(id)", **keys | {"pedigree": one_pair}))
    assert sizes[-1] == rows
    with pytest.raises(jaxgen.InputError, match="cannot be told from the residual"):
        require_identified(read_problem("y ~ herd + animal(id) + (1 | id)", **keys))


@pytest.mark.parametrize("name", [*cases.NAMES, *cases.FAMILIES, *cases.STRUCTURES, *cases.SEVERAL_PREDICTORS])
def test_the_tiny_cases_are_accepted(name):
    assert is_accepted(read_problem(cases.case(name).model()))


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_examples_are_accepted(name, tmp_path):
    assert is_accepted(read_problem(write_example(name, tmp_path)))


@pytest.mark.parametrize("name", SHIPPED)
def test_the_shipped_studies_are_accepted(name):
    plan = read_plan(name, replicates=1)
    assert all(is_accepted(plan.template(job)) for job in plan.jobs())


def test_one_record_each(shared):
    with pytest.raises(jaxgen.InputError, match=r"\(1 \| id\) cannot be told from the residual"):
        jaxgen.fit(shared / "cases/answers/one_record_each/model.toml")
