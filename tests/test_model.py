"""The specification, from a file or from Python, and its errors."""

import pytest

import jaxgen
from jaxgen.problem.problem import read_problem
from jaxgen.spec.modelfile import resolve_model
from tests import cases

HEAD = """data = "data.csv"
pedigree = "pedigree.csv"

[[trait]]
formula = "y ~ sex + (1 | herd) + animal(id)"

[[trait]]
formula = "w ~ sex + animal(id)"
"""


@pytest.fixture
def write(tmp_path):
    case = cases.case("animal")
    case.data.to_csv(tmp_path / "data.csv", index=False)
    case.pedigree.to_csv(tmp_path / "pedigree.csv", index=False)

    def write(text):
        (tmp_path / "model.toml").write_text(text)
        return tmp_path / "model.toml"

    return write


def test_a_file_and_python_give_the_same_model(write, tmp_path):
    path = write(HEAD + '[covariance.herd]\nprior = "flat"\n[mcmc]\nchains = 2\nseed = 5\n')
    traits = jaxgen.Trait("y ~ sex + (1 | herd) + animal(id)"), "w ~ sex + animal(id)"
    tables = {"data": tmp_path / "data.csv", "pedigree": {"path": tmp_path / "pedigree.csv"}}
    model = jaxgen.Model(*traits, **tables, covariance={"herd": jaxgen.Covariance(prior="flat")}, mcmc={"seed": 5})
    assert resolve_model(path, chains=3)[0].model_dump() == resolve_model(model, chains=3)[0].model_dump()


@pytest.mark.parametrize(
    ("tail", "message"),
    [
        ('wieght = "wt"', "line 9: trait.wieght: there is no such key. Did you mean 'weight'"),
        ('family = "poison"', "line 9: trait.family: 'poison' will not do: .*'ordinal' or 'poisson'"),
        ("nu = 4", "has 'nu' but normal tails"),
        ("categories = [1, 2]", "is gaussian, and 'categories' needs"),
        ('family = "ordinal"\ncensored = "sex"', "is ordinal, and 'censored' needs"),
        ('count = "wt"', "give every trait the same one"),
        ('variance = "animal(1 + x | id)"', "line 9: trait.variance: .*take no slopes"),
        ('variance = "0 + sex"', "cannot be removed"),
        ('[[trait]]\nformula = "v ~ scaling(herd)"', "Move it to the trait's 'variance'"),
        ("[mcmc]\nchain = 2", "line 10: mcmc.chain: .* 'chains'"),
        ("[mcmc]\nchains = 0", "line 10: mcmc.chains: 0 will not do"),
        ("[mcmc]\ncycles = 100\nthin = 50", "keeps under 20 draws"),
        ('[mcmc]\nsave = ["y.animl"]', "line 10: .*Did you mean 'y.animal'"),
        ("[covariance.genetics]\nknown = 1", "line 9: .*Did you mean 'genetic'"),
        ("[covariance.genetic]\nknown = 1", "line 10: .*2 × 2 matrix"),
        ("[covariance.genetic]\nknown = [[2, 1], [1, 3]]", r'add order = \["y.animal", "w.animal"\]'),
        ('[covariance.genetic]\nknown = [[1, 2], [2, 1]]\norder = ["y.animal", "w.animal"]', "not positive definite"),
        ('[covariance.genetic]\nknown = [[2, 0], [1, 2]]\norder = ["y.animal", "w.animal"]', "not symmetric"),
        ('[covariance.genetic]\norder = ["y.animal", "y.animal"]', "each component once"),
        ("[covariance.genetic]\nprior = { inverse_wishart = { scale = 1, df = 1 } }", "improper for 2 components"),
        ('[covariance.herd]\nknown = 1\nprior = "flat"', "has no prior"),
        ('[covariance.herd]\nprior = "flat"', "improper with only 3 levels"),
        ("[covariance.herd]\nprior = { halft = { scale = 1 } }", "Did you mean 'half_t'"),
        ("[covariance.herd]\nknown = nan", "line 10: .*finite"),
        ('[derived]\nx = "var[y.animl] / 2"', r"line 10: .*Did you mean 'var\[y.animal\]'"),
        ('[derived]\nh2 = "1"', "uses this name itself"),
        ('[[trait]]\nformula = "v ~ sex +"', "line 10: trait.formula: cannot read"),
        ('[[trait]]\nformula = "y ~ 1"', "two formulas"),
        ("x = " + "[" * 5000, "not valid TOML"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_model_file_is_refused_at_its_line(write, tail, message):
    with pytest.raises(jaxgen.InputError, match=f"model.toml.*{message}"):
        jaxgen.check(write(HEAD + tail))


def test_python_gets_the_same_messages():
    data = cases.case("animal").data
    with pytest.raises(jaxgen.InputError, match="Did you mean 'weight'"):
        jaxgen.Trait("y ~ 1", wieght="w")
    with pytest.raises(jaxgen.InputError, match="Did you mean 'chains'"):
        jaxgen.fit("y ~ 1", data=data, chain=2)
    with pytest.raises(jaxgen.InputError, match="needs a pedigree"):
        jaxgen.fit("y ~ animal(id)", data=data)
    with pytest.raises(jaxgen.InputError, match="no term uses the pedigree"):
        jaxgen.fit("y ~ (1 | id)", data=data, pedigree=data)


def test_order_says_which_row_is_which(write):
    known = '[covariance.genetic]\nknown = [[9, 1], [1, 4]]\norder = ["w.animal", "y.animal"]'
    problem = read_problem(write(HEAD + known))
    values = problem.parameters(problem.parameters.template)
    assert (values["var[y.animal]"], values["var[w.animal]"]) == pytest.approx((4, 9))
    assert values["cor[y.animal,w.animal]"] == pytest.approx(1 / 6)


def known_parameters(formula, case, **matrices):
    covariance = {name: {"known": value, "order": order} for name, (value, order) in matrices.items()}
    problem = read_problem(formula, data=case.data, pedigree=case.pedigree, covariance=covariance)
    return problem.parameters(problem.parameters.template)


def test_heritabilities_of_a_maternal_model():
    genetic = [[30, -8], [-8, 20]], ["y.animal", "y.maternal"]
    named = known_parameters(
        "y ~ animal(id) + maternal(dam) + (1 | dam) + (1 | id)",
        cases.case("maternal"),
        genetic=genetic, dam=(5, None), id=(3, None), residual=(50, None),
    )  # fmt: skip
    total = 30 + 20 - 8 + 5 + 3 + 50
    assert (named["h2[y]"], named["h2_maternal[y]"]) == pytest.approx((30 / total, 20 / total))
    assert named["repeatability[y]"] == pytest.approx(33 / total)
    assert named["cor_direct_maternal[y]"] == pytest.approx(-8 / 600**0.5)


def test_heritabilities_of_a_sire_and_grandsire_model():
    genetic = [[5, 2], [2, 3]], ["y.sire", "y.mgs"]
    named = known_parameters("y ~ sire(sire) + mgs(mgs)", cases.case("sires"), genetic=genetic, residual=(72, None))
    assert (named["var[y.direct]"], named["var[y.maternal]"]) == pytest.approx((20, 5 - 8 + 12))
    assert named["cov[y.direct,y.maternal]"] == pytest.approx(8 - 10)
    assert (named["h2[y]"], named["h2_maternal[y]"]) == pytest.approx((20 / 80, 9 / 80))


def test_an_independent_term_whose_name_would_clash_is_marked():
    case = cases.case("sires")
    clash = read_problem("y ~ (1 | sire) + sire(sire)", data=case.data, pedigree=case.pedigree)
    assert {"var[y.iid.sire]", "var[y.sire]"} <= set(clash.parameters.names)
    assert "var[y.sire]" in read_problem("y ~ (1 | sire)", data=case.data).parameters.names
