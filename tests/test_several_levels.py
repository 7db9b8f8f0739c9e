"""Records that take several levels of one term, effects by class, and several terms on one column.

Each is held against generalised least squares, with a Z that is written out from the tables.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, optimize, stats

import jaxgen
from jaxgen.mcmc.checkpoints.identity import identity_of
from jaxgen.problem.problem import read_problem
from jaxgen.simulation.herdbook import breed
from jaxgen.spec.syntax.formula_parser import parse_formula
from tests import dense, genomes
from tests.conftest import quick_only


def farm(seed=0, births=40):
    """Pens of 1 to 9, in which some animals have no record and some have two. A third of the sires are in doubt."""
    rng = np.random.default_rng(seed)
    book = breed(rng, births, years=3, herds=2, sires=4)
    ids = np.array([f"p{number}" for number in range(len(book.year))] + [""])
    sire, dam = ids[book.pedigree.parents]
    pedigree = pd.DataFrame({"id": ids[:-1], "sire": sire, "dam": dam, "born": 2010 + book.year})
    young = np.flatnonzero(book.year > 0)
    count = len(young)
    data = pedigree.iloc[young, :3].assign(sex=np.where(book.male[young], "M", "F"))
    data["pen"] = [f"P{pen}" for pen in rng.integers(count // 4, size=count)]
    is_in_doubt = rng.random(count) < 1 / 3
    data["other"] = np.where(is_in_doubt, rng.choice(sire[young], count), "")
    data["q"] = is_in_doubt * rng.uniform(0.1, 0.5, count).round(2)
    data["p"] = 1 - data["q"]
    data["herd"], data["later"] = rng.choice([f"H{herd}" for herd in range(8)], (2, count))
    data["share"] = rng.uniform(0.2, 1, count).round(2)
    data = pd.concat([data, data.iloc[:10]], ignore_index=True)
    for trait in "yw":
        data[trait] = np.where(rng.random(len(data)) < 0.1, np.nan, rng.normal(20, 3, len(data)).round(2))
    return data, pedigree


def indicators(labels, levels):
    return (np.asarray(labels)[:, None] == np.asarray(levels)).astype(float)


def pen_mates(data, animals):
    in_pen = np.minimum(indicators(data["pen"], data["pen"]) @ indicators(data["id"], animals), 1)
    return in_pen - indicators(data["id"], animals)


class Term(NamedTuple):
    """`z` holds each component's incidence on the rows of the data."""

    relationships: pd.DataFrame
    z: dict
    covariance: np.ndarray


class Example(NamedTuple):
    formulas: list
    terms: dict
    residual: np.ndarray
    sections: dict = {}  # noqa: RUF012


def unrelated(levels):
    return pd.DataFrame(np.eye(len(levels)), levels, levels)


def social(data, a):
    z = {"y.animal": indicators(data["id"], a.index), "y.social": pen_mates(data, a.index)}
    pens = data.dropna(subset="y")["pen"].unique()
    terms = {
        "genetic": Term(a, z, np.array([[3, -0.3], [-0.3, 0.4]])),
        "pen": Term(unrelated(pens), {"y.pen": indicators(data["pen"], pens)}, np.eye(1)),
    }
    return Example(["y ~ sex + animal(id) + social(pen) + (1 | pen)"], terms, 4 * np.eye(1))


def social_with_dams(data, a):
    own = indicators(data["id"], a.index)
    z = {"y.animal": own, "y.maternal": indicators(data["dam"], a.index), "w.animal": own}
    z["w.social.share"] = pen_mates(data, a.index) * data[["share"]].to_numpy()
    formulas = ["y ~ sex + animal(id) + maternal(dam)", "w ~ sex + animal(id) + social(0 + share | pen)"]
    return Example(formulas, {"genetic": Term(a, z, np.diag([3, 1, 2, 0.5]) + 0.3)}, np.array([[4, 1], [1, 5.0]]))


def doubtful_sires(data, a):
    z = sum(
        data[[weight]].to_numpy() * indicators(data[sire], a.index) for weight, sire in [("p", "sire"), ("q", "other")]
    )
    return Example(
        ["y ~ sex + sire(p * sire + q * other)"], {"genetic": Term(a, {"y.sire": z}, np.eye(1))}, 8 * np.eye(1)
    )


def moved_herds(data, a):
    herds = sorted(data["herd"].unique())
    z = 0.7 * indicators(data["herd"], herds) - data[["share"]].to_numpy() * indicators(data["later"], herds)
    terms = {
        "herd+later": Term(unrelated(herds), {"y.herd+later": z}, 2 * np.eye(1)),
        "genetic": Term(a, {"y.animal": indicators(data["id"], a.index)}, 3 * np.eye(1)),
    }
    return Example(["y ~ sex + (1 | 0.7 * herd - share * later) + animal(id)"], terms, 4 * np.eye(1))


def by_sex(data, a):
    own = indicators(data["id"], a.index)
    z = {f"y.animal.sex={sex}": own * indicators(data["sex"], [sex]) for sex in "FM"}
    terms = {"genetic": Term(a, z, np.array([[2, 1.5], [1.5, 5]]))}
    return Example(["y ~ sex + animal(0 + sex | id)"], terms, 4 * np.eye(1))


def three_matrices(data, a):
    own = indicators(data["id"], a.index)
    terms = {
        "genetic": Term(a, {"y.animal": own}, 3 * np.eye(1)),
        "pairs": Term(a**2, {"y.pairs": own}, 2 * np.eye(1)),
        "triples": Term(a**3, {"y.triples": own}, np.eye(1)),
    }
    sections = {name: {"relationships": terms[name].relationships} for name in ("pairs", "triples")}
    formula = "y ~ sex + animal(id) + (1 | id, name = pairs) + (1 | id, name = triples)"
    return Example([formula], terms, 4 * np.eye(1), sections)


EXAMPLES = {
    each.__name__: each for each in (social, social_with_dams, doubtful_sires, moved_herds, by_sex, three_matrices)
}


class Dense:
    def __init__(self, example, data):
        self.example = example
        self.traits = [formula.split()[0] for formula in example.formulas]
        self.is_recorded = data[self.traits].notna().to_numpy().T.ravel()
        self.y = data[self.traits].to_numpy().T.ravel()[self.is_recorded]
        self.x = np.kron(np.eye(len(self.traits)), indicators(data["sex"], ["F", "M"]))[self.is_recorded]
        self.rows = len(data)

    def z(self, term):
        blocks = [np.kron(indicators(self.traits, [name[0]]), z) for name, z in term.z.items()]
        return np.hstack(blocks)[self.is_recorded]

    def variance(self, covariances, residual):
        v = np.kron(residual, np.eye(self.rows))[np.ix_(self.is_recorded, self.is_recorded)]
        for term, covariance in zip(self.example.terms.values(), covariances, strict=True):
            v = v + self.z(term) @ np.kron(covariance, term.relationships) @ self.z(term).T
        return v

    def projection(self, v):
        inverse = np.linalg.inv(v)
        information = self.x.T @ inverse @ self.x
        return inverse - inverse @ self.x @ np.linalg.solve(information, self.x.T @ inverse), information

    def effects(self):
        """BLUP and its standard error, by component and level."""
        terms = self.example.terms.values()
        p, _ = self.projection(self.variance([term.covariance for term in terms], self.example.residual))
        tables = []
        for term in terms:
            g = np.kron(term.covariance, term.relationships)
            with_records = g @ self.z(term).T
            sd = np.diag(g - with_records @ p @ with_records.T) ** 0.5
            index = pd.MultiIndex.from_product([term.z, term.relationships.index])
            tables.append(pd.DataFrame({"mean": with_records @ p @ self.y, "sd": sd}, index))
        return pd.concat(tables)

    def restricted_deviance(self, covariances, residual):
        v = self.variance(covariances, residual)
        p, information = self.projection(v)
        return np.linalg.slogdet(v)[1] + np.linalg.slogdet(information)[1] + self.y @ p @ self.y


def known_model(example, data, pedigree, **keys):
    covariance = {
        name: {"known": term.covariance, "order": list(term.z)} | example.sections.get(name, {})
        for name, term in example.terms.items()
    }
    order = [f"{formula.split()[0]}.residual" for formula in example.formulas]
    covariance["residual"] = {"known": example.residual, "order": order}
    return jaxgen.Model(*example.formulas, data=data, pedigree=pedigree, covariance=covariance, **keys)


def effects_of(result):
    genetic = result.breeding_values().rename(columns={"id": "level"})
    return pd.concat([genetic, result.effects()]).set_index(["component", "level"])


def set_up(name):
    data, pedigree = farm()
    example = EXAMPLES[name](data, dense.relationships(pedigree))
    return known_model(example, data, pedigree), Dense(example, data).effects()


@pytest.mark.parametrize("name", EXAMPLES)
def test_solve_gives_the_dense_blup_and_its_errors(name):
    model, expected = set_up(name)
    found = effects_of(jaxgen.solve(model, precision="float64")).loc[expected.index]
    np.testing.assert_allclose(found[["mean", "sd"]], expected, atol=1e-5)


@pytest.mark.parametrize("name", quick_only(EXAMPLES, "social"))
def test_fit_gives_the_dense_blup_and_its_errors(name):
    model, expected = set_up(name)
    found = effects_of(jaxgen.fit(model, chains=4, cycles=6000, warmup=200, quiet=True)).loc[expected.index]
    assert_within_monte_carlo_error(found, expected)


def assert_within_monte_carlo_error(found, expected):
    """Only breeding values have an mcse, from some 30 batches. The SDs' mean errs by less than one of these."""
    bound = stats.t.isf(1e-3 / (2 * len(expected)), df=30)
    assert (abs(found["mean"] - expected["mean"]) / found["mcse"]).max() < bound
    assert abs(np.mean(found["sd"] / expected["sd"]) - 1) < (found["mcse"] / found["sd"]).median()


def test_equations_too_large_to_factorise_give_the_same(monkeypatch):
    monkeypatch.setattr("jaxgen.mme.equations.assembled._MOST_PRODUCTS", 0)
    model, expected = set_up("social")
    solution = jaxgen.solve(model, precision="float64", draws=400)
    found = effects_of(solution).loc[expected.index]
    np.testing.assert_allclose(found["mean"], expected["mean"], atol=1e-4)
    errors = found["sd"] / expected["sd"] - 1
    assert 0 < abs(errors).max() < stats.norm.isf(1e-3 / (2 * len(errors))) / np.sqrt(2 * 400)


@pytest.mark.parametrize("command", quick_only(["solve", "fit"], "solve"))
def test_pen_mates_may_be_genotyped(command, tmp_path):
    data, pedigree = farm()
    dosages = genomes.drop_genes(np.random.default_rng(1), pedigree, markers=300)[list(pedigree["id"][-70:])]
    example = social(data, dense.single_step(dense.relationships(pedigree), dosages))
    genotypes = genomes.write_plink(tmp_path / "chip", dosages)
    model = known_model(example, data, pedigree, genotypes=genotypes, genomic={"maf": 0, "conflicts": 1})
    expected = Dense(example, data).effects()
    if command == "solve":
        found = effects_of(jaxgen.solve(model, precision="float64")).loc[expected.index]
        np.testing.assert_allclose(found[["mean", "sd"]], expected, atol=1e-4)
    else:
        found = effects_of(jaxgen.fit(model, chains=4, cycles=6000, warmup=200, quiet=True)).loc[expected.index]
        assert_within_monte_carlo_error(found, expected)


@pytest.mark.validation
def test_reml_finds_the_dense_maximum():
    data, pedigree = farm(births=120)
    example = social(data, dense.relationships(pedigree))
    data = jaxgen.simulate(known_model(example, data, pedigree), {"mean[y]": 20}, seed=1).data.astype({"y": float})
    reference = Dense(example, data)

    def deviance(roots):
        root = np.array([[roots[0], 0], roots[1:3]])
        return reference.restricted_deviance([root @ root.T, roots[3, None, None] ** 2], roots[4, None, None] ** 2)

    found = jaxgen.solve(example.formulas[0], data=data, pedigree=pedigree, variances="reml").estimates()
    covariance = found["cov[y.animal,y.social]"]
    root = linalg.cholesky([[found["var[y.animal]"], covariance], [covariance, found["var[y.social]"]]], lower=True)
    ours = np.array([root[0, 0], *root[1], found["var[y.pen]"] ** 0.5, found["var[y.residual]"] ** 0.5])
    assert deviance(ours) < optimize.minimize(deviance, ours, method="BFGS", options={"maxiter": 4}).fun + 0.01


def test_the_total_breeding_value_counts_an_average_number_of_mates():
    data, pedigree = farm()
    a = dense.relationships(pedigree)
    solution = jaxgen.solve(known_model(social(data, a), data, pedigree), precision="float64")
    mates = pen_mates(data, a.index).sum(axis=1)[data["y"].notna()].mean()
    values = solution.breeding_values().pivot(index="id", columns="component", values="mean")
    np.testing.assert_allclose(values["y.total"], values["y.animal"] + mates * values["y.social"], atol=1e-6)

    estimates = solution.estimates()
    heritable = 3 - 2 * mates * 0.3 + mates**2 * 0.4
    phenotypic = 3 + mates * 0.4 + 1 + 4
    assert estimates["var[y.total]"] == pytest.approx(heritable)
    assert estimates["h2[y]"] == pytest.approx(3 / phenotypic)
    assert estimates["T2[y]"] == pytest.approx(heritable / phenotypic)


def test_each_class_has_its_own_heritability():
    model, _ = set_up("by_sex")
    estimates = jaxgen.solve(model).estimates()
    assert estimates["h2[y.sex=F]"] == pytest.approx(2 / 6)
    assert estimates["h2[y.sex=M]"] == pytest.approx(5 / 9)
    assert estimates["cor[y.animal.sex=F,y.animal.sex=M]"] == pytest.approx(1.5 / 10**0.5)


def test_a_base_changes_no_fitted_value():
    data, pedigree = farm()
    example = social(data, dense.relationships(pedigree))
    plain = jaxgen.solve(known_model(example, data, pedigree), precision="float64")
    based = jaxgen.solve(known_model(example, data, pedigree, publish={"base": {"born": 2013}}), precision="float64")
    rows = data.drop(columns=["y", "w"])
    predictions = [jaxgen.predict(run, data=rows).records()["fitted"] for run in (plain, based)]
    np.testing.assert_allclose(*predictions, atol=1e-5)


@pytest.mark.parametrize("name", ["social", "doubtful_sires", "moved_herds", "by_sex", "three_matrices"])
def test_the_runs_own_rows_are_predicted_as_they_were_fitted(name):
    data, _ = farm()
    solution = jaxgen.solve(set_up(name)[0], precision="float64")
    predicted = jaxgen.predict(solution, data=data).records().set_index("row")["fitted"]
    fitted = solution.records().set_index("row")["fitted"]
    np.testing.assert_allclose(predicted[fitted.index], fitted, atol=1e-5)


@pytest.mark.parametrize("name", ["social_with_dams", "doubtful_sires", "by_sex"])
def test_simulated_records_are_the_sums_of_the_true_effects(name):
    data, pedigree = farm()
    example = EXAMPLES[name](data, dense.relationships(pedigree))
    example = example._replace(residual=example.residual * 1e-10)
    simulated = jaxgen.simulate(known_model(example, data, pedigree), {}, seed=1)
    term = example.terms["genetic"]
    merit = simulated.merit.loc[term.relationships.index]
    reference = Dense(example, simulated.data.assign(**{y[0]: pd.to_numeric(simulated.data[y[0]]) for y in term.z}))
    np.testing.assert_allclose(reference.y, reference.z(term) @ merit[list(term.z)].to_numpy().T.ravel(), atol=1e-3)


def test_a_run_does_not_resume_once_a_mate_without_a_record_has_moved():
    data, pedigree = farm()
    moved = data.copy()
    moved.loc[data["y"].isna()[10:-10].idxmax(), "pen"] = data["pen"][0]
    problems = [read_problem("y ~ animal(id) + social(pen)", data=each, pedigree=pedigree) for each in (data, moved)]
    assert len({identity_of(problem, "float32")["the records"] for problem in problems}) == 2


def test_a_pen_takes_memory_in_proportion_to_its_size():
    data, pedigree = farm(births=1000)
    (term,) = read_problem("y ~ animal(id) + social(sex)", data=data, pedigree=pedigree).terms
    incidence = term.incidence(1)
    assert sum(part.nnz for part in incidence) < 4 * len(data) < incidence.entry_count / 100


@pytest.mark.parametrize(
    ("formula", "change", "message"),
    [
        ("y ~ social(pen)", {}, r"Add animal\(id\)"),
        ("y ~ pen + animal(id) + social(pen)", {}, "no pens to compare. Make the pens random"),
        ("y ~ animal(id) + social(id)", {}, "takes the column of pens"),
        ("y ~ animal(id) + social(pen)", {"id": "stranger", "y": np.nan}, "row 3.*'stranger' in column 'id' is not in"),
        ("y ~ animal(id) + social(pen)", {"id": "", "y": np.nan}, "row 3.*its pen mates need it"),
        ("y ~ sire(p * sire + q * other)", {"other": "", "q": 0.3}, "row 3.*'q' has a weight, but 'other' names no"),
        ("y ~ sire(p * sire + q * other)", {"p": np.nan}, "row 3.*has no weight in 'p'"),
        ("y ~ sire(p * sire + q * other)", {"other": "bull", "q": 0.3}, "row 3.*'bull' in column 'other' is not in"),
        ("y ~ animal(id) + (1 | herd + later)", {"later": "h1"}, "row 3.*is spelt 'H1' elsewhere"),
        ("y ~ animal(id) + (1 | p * herd)", {}, "takes 2 to 50 columns"),
        ("y ~ animal(sex | id)", {}, r"Write animal\(0 \+ sex \| id\)"),
        ("y ~ animal(id) + (1 | id) + (1 | id)+ (0 + p | id)", {}, "name = epistasis"),
        ("y ~ animal(id) + (1 | id) + (1 | id, name = second)", {}, "not identified"),
        ("y ~ animal(id) + (1 | id, name = residual)", {}, "cannot name a term"),
    ],
)
def test_what_cannot_be_meant_is_refused(formula, change, message):
    data, pedigree = farm()
    data.loc[2, "y"] = 20
    for column, value in change.items():
        data.loc[2, column] = value
    with pytest.raises(jaxgen.InputError, match=f"(?s){message}"):
        jaxgen.check(formula, data=data, pedigree=pedigree)


_MEMBER = st.tuples(st.sampled_from("+-"), st.sampled_from(["", "0.25 * ", "3 * ", "p * "]))


@given(st.lists(_MEMBER, min_size=2, max_size=6), st.sampled_from(["(1 | {})", "sire({})", "animal(0 + x | {})"]))
def test_a_sum_of_levels_is_printed_as_it_is_read(members, form):
    text = " ".join(f"{sign} {weight}c{index}" for index, (sign, weight) in enumerate(members)).removeprefix("+ ")
    (term,) = parse_formula("y ~ " + form.format(text)).random
    assert str(term) == form.format(text)
    assert [weight.number < 0 for weight in term.weights] == [sign == "-" for sign, _ in members]
