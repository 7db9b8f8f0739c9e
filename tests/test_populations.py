"""Breeds, unknown-parent groups, a user's own matrix, random regressions and what is published."""

import json
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxgen
from jaxgen.problem.problem import read_problem
from tests import cases, dense
from tests.running import fit_example
from tests.test_known_variances import assert_matches_dense_solve, bound, run

SOURCES = {"A": 3.0, "B": 1.0, "A:B": 2.0}


def relationships(problem):
    """Each term's matrix among the named levels that the chain holds."""
    for term in problem.terms:
        named = term.held < len(term.levels)
        ids = term.levels[term.held[named]]
        matrix = np.linalg.inv(term.arrays.precision.as_sparse().toarray())
        yield term.matrix.components[0].source, pd.DataFrame(matrix[np.ix_(named, named)], ids, ids)


@st.composite
def crossbred_pedigrees(draw):
    size = draw(st.integers(4, 12))
    ids = [str(number) for number in range(1, size + 1)]
    unknown = ["", ""]
    parents = [unknown, unknown]
    shares_of_a = [1, 0]
    for animal in range(2, size):
        older_or_unknown = st.sampled_from(["", *ids[:animal]])
        parents.append([draw(older_or_unknown), draw(older_or_unknown)])
        is_founder = parents[-1] == unknown
        shares_of_a.append(draw(st.sampled_from([0, 0.25, 1])) if is_founder else np.nan)
    table = pd.DataFrame(parents, columns=["sire", "dam"])
    return table.assign(id=ids, A=shares_of_a, B=1 - np.array(shares_of_a))


@given(crossbred_pedigrees())
def test_the_parts_of_breeds_add_up_to_the_tabular_method(pedigree):
    data = {"id": pedigree["id"], "y": np.sin(np.arange(len(pedigree)))}
    source = {"path": pedigree[::-1], "allow": ["both_sexes"]}
    problem = read_problem("y ~ animal(id)", data=data, pedigree=source, breeds=["B", "A"])
    shares = pedigree.set_index("id")["A"].dropna().to_dict()
    expected = dense.multibreed(pedigree, shares, np.array(list(SOURCES.values())))[0]
    total = sum(SOURCES[source] * part.reindex_like(expected).fillna(0) for source, part in relationships(problem))
    np.testing.assert_allclose(total, expected, atol=1e-9)


def test_breeds_give_blup_and_their_covariates():
    case = cases.case("crosses")
    given_shares = case.pedigree.set_index("id")["A"].dropna().to_dict()
    g, lineage = dense.multibreed(case.pedigree, given_shares, np.array(list(SOURCES.values())))
    sections = {f"genetic.{source}": {"known": value} for source, value in SOURCES.items()}
    priors = {name: prior for name, prior in case.priors.items() if name != "genetic"}
    case = replace(case, top={"breeds": ["A", "B"]}, sections=sections, priors=priors)
    fit = run(case)
    assert_matches_dense_solve(fit, case, genetic=g / case.typical("genetic").item())
    ebvs = fit.breeding_values().set_index("id")
    np.testing.assert_allclose(
        ebvs["reliability"], (1 - ebvs["sd"] ** 2 / np.diag(g.loc[ebvs.index, ebvs.index])).clip(0)
    )

    formula = "y ~ share(a) + heterozygosity() + epistasis() + animal(id)"
    records = read_problem(formula, data=case.data, pedigree=case.pedigree, breeds=["A", "B"]).records
    sire, dam = np.array([lineage[animal] for animal in case.data["id"]]).T
    share = (sire + dam) / 2
    heterozygosity = sire * (1 - dam) + dam * (1 - sire)
    expected = share, heterozygosity, share * (1 - share)
    covariates = [values for reading in records.variables.values() for values in reading.values()]
    np.testing.assert_allclose(covariates, expected)


@pytest.mark.parametrize("method", ["fit", "solve"])
def test_mrodes_multibreed_example(shared, method):
    folder = shared / "data/mrode/multibreed"
    book = json.loads((folder / "reference.json").read_text())
    pedigree = pd.read_csv(folder / "pedigree.csv")
    names = {"breed1": "animal.one", "breed2": "animal.two", "segregation": "animal.one:two", "residual": "residual"}
    result = getattr(jaxgen, method)(
        "y ~ factor(herd) + share(two) + animal(id)",
        data=folder / "data.csv",
        pedigree=pedigree.assign(breed=["one", "one", "two", "two", *[""] * 7]),
        breeds="breed",
        known={f"var[y.{name}]": book["known"][f"var_{key}"] for key, name in names.items()},
        cycles=50_000,
        quiet=True,
    )
    values = book["values"]
    ebvs = result.breeding_values().set_index("id")
    expected = sum(pd.Series(values[part]) for part in ("a1", "a2", "a12"))
    assert ((ebvs["mean"] - expected).abs() < bound(14) * ebvs["mcse"] + 3 * book["tolerance"]).all()
    effects = result.effects().drop(index=1)
    breed = values["breed"]
    error = 2 * book["tolerance"]
    if method == "fit":
        error += bound(14) * effects["sd"] / np.sqrt(4 * 50_000 / 5)
    assert ((effects["mean"] - [breed["1"], values["herd"]["2"], breed["2"] - breed["1"]]).abs() < error).all()


@pytest.mark.validation
def test_the_crossbred_example_and_what_it_publishes(tmp_path):
    fit = fit_example("crossbred", tmp_path, cycles=300)
    hereford = fit.draws("var[gain.animal.Hereford]")
    nelore = fit.draws("var[gain.animal.Nelore]")
    segregation = fit.draws("var[gain.animal.Hereford:Nelore]")
    np.testing.assert_allclose(fit.draws("genetic_variance[gain.F2]"), (hereford + nelore) / 2 + segregation)
    ratio = fit.draws("ratio[gain.share(Nelore)]") ** 0.5 * fit.draws("ratio[gain.heterozygosity()]")
    np.testing.assert_allclose(
        fit.draws("residual_variance[gain.F1]"), fit.draws("residual_variance[gain.Hereford]") * ratio
    )
    phenotypic = nelore + fit.draws("residual_variance[gain.Nelore]") + fit.draws("var[gain.herd:year]")
    np.testing.assert_allclose(fit.draws("h2[gain.Nelore]"), nelore / phenotypic)

    born = pd.read_csv(tmp_path / "pedigree.csv")["born"]
    trend = fit.trend().set_index("level")
    np.testing.assert_allclose(trend["mean"], fit.breeding_values()["mean"].groupby(born).mean(), atol=1e-4)
    assert trend.loc["2019", ["mean", "sd"]].abs().max() < 1e-4 < trend["sd"].drop("2019").min()


@pytest.mark.validation
def test_groups_give_blup_and_an_index_sums_components():
    case = cases.case("maternal")
    pedigree = cases.case("crosses").pedigree
    q = dense.group_shares(pedigree, ["s", "d"])
    a = dense.relationships(pedigree)
    publish = {"index": {"total": {"y.animal": 2, "w.animal": -1}}}
    case = replace(case, pedigree=pedigree, top={"groups": ["s", "d"], "publish": publish})
    fit = run(case)
    assert_matches_dense_solve(fit, case, genetic=a + q @ q.T)
    draws = {name: fit.posterior[name].values for name in ("total", "y.animal", "w.animal")}
    np.testing.assert_allclose(draws["total"], 2 * draws["y.animal"] - draws["w.animal"], atol=1e-4)
    assert fit.summary().loc["var[total]", "mean"] == pytest.approx([2, 0, -1] @ case.typical("genetic") @ [2, 0, -1])
    assert set(fit.effects().query("component == 'w.animal.group'")["level"]) == {"new", "old"}


def as_digits(codes):
    """Each parent's group, counted from 1, or a dash where it has none."""
    return "".join(str(code + 1).replace("0", "-") for code in codes)


FAMILY = {"id": list("abcde"), "sire": ["", "", "a", "", "c"], "dam": ["", "", "", "b", "x"]}


@pytest.mark.parametrize(
    ("groups", "columns", "sires", "dams"),
    [
        ("g", {"g": ["1", "2", "", "2", "1"]}, "12-2-1", "12---1"),
        (["s", "d"], {"s": ["1", "1", "9", "2", ""], "d": ["2", "0", "3", "9", "3"]}, "11-2-3", "2-3--3"),
        ({"by": "born", "cuts": [2002, 2004]}, {"born": [2000, 2002, 2003, 2004, 2009]}, "12-3-3", "122--3"),
        (
            {"negative": True},
            {"sire": ["-3", "-2", "a", "-3", "c"], "dam": ["-1", "", "-1", "b", "x"]},
            "12-1--",
            "3-3---",
        ),
    ],
)
def test_each_form_of_groups(groups, columns, sires, dams):
    """x has no row, and takes the group that e's row gives for its dam."""
    problem = read_problem(
        "y ~ animal(id)", data={"id": list("cde"), "y": [1, 2, 4]}, pedigree=FAMILY | columns, groups=groups
    )
    codes = problem.population.groups(problem.model).codes
    assert [as_digits(of_parents) for of_parents in codes] == [sires, dams]


@pytest.mark.validation
def test_a_users_matrix_gives_blup_in_place_of_the_pedigree_and_beside_it():
    case = cases.case("sparse")
    entries = case.sections["dam"]["inverse"]
    upper = entries.pivot(index="row", columns="column", values="value").fillna(0)
    dams = pd.DataFrame(np.linalg.inv(upper + np.triu(upper, 1).T), upper.index, upper.index)
    a = dense.relationships(case.pedigree)
    inverse = pd.DataFrame(np.linalg.inv(a).round(12), a.index, a.index).stack().loc[lambda x: x != 0]
    genetic = {"inverse": inverse.rename_axis(["row", "column"]).reset_index(name="value")}
    fit = run(replace(case, pedigree=None, sections={"dam": case.sections["dam"], "genetic": genetic}))
    assert_matches_dense_solve(fit, case, dam=dams)
    np.testing.assert_allclose(fit.animals().set_index("id").loc[a.index, "inbreeding"], np.diag(a) - 1, atol=1e-9)


@pytest.mark.validation
def test_the_random_regression_example_and_its_heritability_along_the_covariate(tmp_path):
    fit = fit_example("curves", tmp_path, cycles=600)
    dim = pd.read_csv(tmp_path / "data.csv")["dim"]

    def variance_at(covariate, term):
        covariance = fit.draws(f"cov[{term},{term}.dim_1]")
        return fit.draws(f"var[{term}]") + 2 * covariate * covariance + covariate**2 * fit.draws(f"var[{term}.dim_1]")

    for day, legendre in (dim.min(), -(1.5**0.5)), (dim.max(), 1.5**0.5):
        genetic = variance_at(legendre, "milk.animal")
        permanent = variance_at(legendre, "milk.id")
        np.testing.assert_allclose(fit.draws(f"genetic_variance[milk.dim={day}]"), genetic)
        np.testing.assert_allclose(
            fit.draws(f"h2[milk.dim={day}]"), genetic / (genetic + permanent + fit.draws("var[milk.residual]"))
        )
    assert sum(name.startswith("h2[milk.dim=") for name in fit.summary().index) == 7


def _inverse(*rows):
    return {"covariance": {"id": {"inverse": pd.DataFrame(rows, columns=["row", "column", "value"])}}}


DIAGONAL = [(name, name, 1) for name in "cde"]


@pytest.mark.parametrize(
    ("columns", "keys", "message"),
    [
        ({"b": ["A", "", "", "", ""]}, {"breeds": "b"}, r"have 1 breeds \(A\)"),
        ({"b": ["A", "B", "", "", ""]}, {"breeds": "b"}, "x has no known parent and no breed. Add a row"),
        ({"b": ["A", "B", "F1", "", ""]}, {"breeds": "b"}, "row 3: 'F1' .* not one of the founders' breeds"),
        ({"b": ["A", "B", "B", "A", ""], "dam": [""] * 5}, {"breeds": "b"}, "row 3: c cannot have these breeds"),
        (
            {"A": [100, 50, "", "", ""], "B": [0, 30, "", "", ""]},
            {"breeds": ["A", "B"]},
            "row 2: .* add up to 80, not 100",
        ),
        ({"b": ["A", "B", "", "A", ""], "dam": [""] * 5}, {"breeds": "b", "variance": "share(C)"}, "no breed 'C'"),
        ({}, {"variance": "heterozygosity()"}, "needs 'breeds'"),
        (
            {"born": [2000, "", 2001, 2002, 2003]},
            {"groups": {"by": "born", "cuts": [2001]}},
            "row 2: .* no value of 'born'",
        ),
        ({"g": [""] * 5}, {"groups": "g"}, "no unknown parent has a group"),
        ({}, {"groups": {"cuts": [2000]}}, "give a column"),
        ({}, {"publish": {"base": ["a", "k"]}}, "there is no animal k"),
        ({"born": [2000] * 5}, {"publish": {"base": {"born": 2001}}}, "no animal is left with born = 2001"),
        ({}, {"publish": {"index": {"y.animl": 1}}}, "Did you mean 'y.animal'"),
        ({}, _inverse(*DIAGONAL[:2]), "row 3: 'e' .* is not in the inverse frame"),
        ({}, _inverse(*DIAGONAL, ("c", "d", 0.2), ("d", "c", 0.3)), "row 5: .* 0.3 here, but 0.2 on row 4"),
        ({}, _inverse(*DIAGONAL, ("c", "d", 2)), "not positive definite"),
        ({}, _inverse(*DIAGONAL, ("c", "z", 0.1)), "z has no positive entry with itself"),
    ],
)
def test_bad_input_is_refused(columns, keys, message):
    with pytest.raises(jaxgen.InputError, match=message):
        jaxgen.check(
            "y ~ (1 | id) + animal(id)", data={"id": list("cde"), "y": [1, 2, 4]}, pedigree=FAMILY | columns, **keys
        )


def graded_up_to_a_third_breed(births=60):
    """F1 cows of A and B, and then their daughters, are mated to bulls of C. One generation has no new segregation."""
    rng = np.random.default_rng(0)
    sires = {breed: [f"{breed}{number}" for number in range(6)] for breed in "AC"}
    cows = np.array([f"cow{number}" for number in range(births * 5)]).reshape(5, births)
    breeds = np.repeat(["A", "C", "B"], [6, 6, births])
    founders = pd.DataFrame({"id": [*sires["A"], *sires["C"], *cows[0]], "breed": breeds})
    calves = pd.concat(
        pd.DataFrame({"id": born, "sire": rng.choice(sires[breed], births), "dam": rng.choice(dams, births)})
        for breed, (dams, born) in zip("ACCC", pairwise(cows), strict=True)
    )
    data = pd.DataFrame({"id": calves["id"].to_numpy(), "y": rng.normal(size=len(calves))})
    known = {f"var[y.animal.{source}]": 0.5 for source in ("A", "B", "C", "A:B", "A:C", "B:C")}
    known["var[y.residual]"] = 1
    pedigree = pd.concat([founders, calves])
    return jaxgen.Model("y ~ animal(id)", data=data, pedigree=pedigree, breeds="breed", known=known)


@pytest.mark.validation
def test_three_breeds_converge_to_blup_although_some_mendelian_variances_are_0():
    model = graded_up_to_a_third_breed()
    terms = read_problem(model).terms
    assert min(term.arrays.precision.deviation.min() for term in terms) < 1e-3

    solution = jaxgen.solve(model, quiet=True)
    assert solution.run["solver"]["iterations"] < 200
    fit = jaxgen.fit(model, max_cycles=5000, quiet=True)
    assert fit.converged
    exact, drawn = (run.breeding_values().set_index("id") for run in (solution, fit))
    assert (abs(drawn["mean"] - exact["mean"]) / drawn["mcse"]).max() < bound(len(exact))
