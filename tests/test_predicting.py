"""New records and planned matings, against a run's own fitted values, dense algebra and simulation."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxgen
from jaxgen.simulation.examples import write_example
from tests import cases, dense
from tests.conftest import ROOT, quick_only
from tests.herdbooks import FORMULA, sound_tables
from tests.running import command
from tests.test_known_variances import bound

pytestmark = pytest.mark.filterwarnings("ignore::jaxgen.ConvergenceWarning")


def assert_repeats_fitted_values(run, data, atol=1e-6):
    """The run's own rows, without their records, must get the run's fitted values."""
    records = run.records()
    new_rows = data.drop(columns=records["trait"].unique())
    predicted = jaxgen.predict(run, data=new_rows).records()
    both = records.merge(predicted, on=["row", "trait"], suffixes=("", "_again"))
    assert len(both) == len(records)
    if "mgs" in data:  # the run estimates an unknown grandsire from his one record
        both = both[data["mgs"].to_numpy()[both["row"] - 1] != ""]
    np.testing.assert_allclose(both["fitted_again"], both["fitted"], atol=atol)
    return predicted


@pytest.fixture(scope="module")
def herd():
    rng = np.random.default_rng(0)
    sizes = {"herd": 40, "sex": 2, "pen": 12}
    data = pd.DataFrame({name: [f"{name}{k}" for k in rng.integers(size, size=900)] for name, size in sizes.items()})
    data = data.assign(dim=rng.integers(5, 306, 900), age=rng.uniform(20, 30, 900), year=rng.integers(2010, 2020, 900))
    return data.assign(y=50 + data["dim"] / 30 + rng.normal(0, 3, 900) * np.where(data["sex"] == "sex1", 2, 1))


@pytest.mark.parametrize("name", quick_only(["animal", "repeated", "slopes"], "slopes"))
def test_a_runs_own_rows_get_its_fitted_values(name):
    case = cases.case(name)
    on_a_base = replace(case, top=case.top | {"publish": {"base": list("cde")}})
    assert_repeats_fitted_values(jaxgen.solve(on_a_base.model(known=True), quiet=True), case.data)


@pytest.mark.parametrize(
    "terms",
    quick_only(
        ["herd + herd:legendre(dim, 2) + sex * age + log(age)", "0 + herd:sex + herd:age + sex:poly(year, 2)"],
        "herd + herd:legendre(dim, 2) + sex * age + log(age)",
    ),
)
def test_every_kind_of_fixed_term(herd, terms, tmp_path):
    known = {"var[y.pen]": 1, "var[y.residual]": 9, "ratio[y.sex=sex1]": 4}
    jaxgen.solve(f"y ~ {terms} + (1 | pen)", variance="~ sex", data=herd, known=known, out=tmp_path, quiet=True)
    run = jaxgen.load(tmp_path)
    predicted = assert_repeats_fitted_values(run, herd, atol=5e-3)
    of_pens = run.effects().query("component == 'y.pen'").set_index("level")["sd"][herd["pen"]].to_numpy()
    np.testing.assert_allclose(predicted["sd"] ** 2, np.where(herd["sex"] == "sex1", 36, 9) + of_pens**2, rtol=1e-6)


def test_new_levels_and_what_is_refused(herd, tmp_path):
    known = {"var[y.pen]": 4, "var[y.residual]": 9}
    run = jaxgen.solve("y ~ herd + legendre(dim, 1) + (1 | pen)", data=herd, known=known, quiet=True)
    file = tmp_path / "new.csv"
    file.write_text("Herd;DIM;Pen\nherd1;100;new\n;100;new\n")
    prediction = jaxgen.predict(run, data=file)
    herds = run.effects().query("component == 'y.herd'").set_index("level")["mean"]
    records = prediction.records()
    np.testing.assert_allclose(records["sd"] ** 2, [13, 13 + herds.var(ddof=0)])
    assert records["fitted"].diff()[1] == pytest.approx(herds.mean() - herds["herd1"])
    assert "2 rows have a new level of pen" in str(prediction)

    for line, message in [
        ("herd99;100;pen1", "line 2: 'herd99' in column 'herd' is a class that the run has no estimate of"),
        ("herd1;400;pen1", "line 2: '400' in column 'dim' is outside the run's range of 5 to 305"),
        ("herd1;;pen1", "line 2: the row has no value of 'dim'"),
    ]:
        file.write_text(f"herd;dim;pen\n{line}\n")
        with pytest.raises(jaxgen.InputError, match=message):
            jaxgen.predict(run, data=file)


def test_a_future_year_gets_the_average_of_its_herd(herd):
    data = herd[herd["herd"] < "herd2"]
    run = jaxgen.solve("y ~ herd:factor(year)", data=data, known={"var[y.residual]": 9}, quiet=True)
    records = jaxgen.predict(run, data={"herd": ["herd1", "herd1"], "year": ["", "2012"]}).records()
    by_year = data[data["herd"] == "herd1"].groupby("year")["y"].mean()
    np.testing.assert_allclose(records["fitted"], [by_year.mean(), by_year[2012]])
    np.testing.assert_allclose(records["sd"] ** 2, [9 + by_year.var(ddof=0), 9])


@pytest.mark.validation
@pytest.mark.parametrize("name", ["crossbred", "uniformity", "ease_herds", "ease_t", "maternal"])
def test_fits_of_the_examples(name, tmp_path):
    model = write_example(name, tmp_path, scale=0.3)
    run = jaxgen.fit(model, warmup=50, cycles=100, quiet=True)
    data = pd.read_csv(tmp_path / "data.csv", dtype=str, keep_default_na=False)
    # The spread of λ adds up to 0.015 SD to a record. It is taken from all draws, and only some of them are recorded.
    tolerance = 0.015 if run.run["boxcox"] else 1e-3
    predicted = assert_repeats_fitted_values(run, data, atol=tolerance * run.records()["fitted"].std())
    assert (predicted["sd"] > 0).all()


def test_a_breeds_share_is_that_of_the_animal_in_its_own_trait(tmp_path):
    """The first trait has no animal() to say whose share is meant."""
    pedigree = "id,sire,dam,breed\na,,,A\nb,,,B\nc,a,b,\nd,a,c,\ne,c,b,\n"
    (tmp_path / "pedigree.csv").write_text(pedigree)
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"id": list("abcde") * 4, "x": rng.normal(size=20), "y": rng.normal(size=20)})
    covariance = {"genetic": {"known": 1}, "residual": {"known": np.eye(2), "order": ["x.residual", "y.residual"]}}
    traits = "x ~ 1", "y ~ share(A) + animal(id)"
    model = jaxgen.Model(*traits, data=data, pedigree=tmp_path / "pedigree.csv", breeds="breed", covariance=covariance)
    assert_repeats_fitted_values(jaxgen.solve(model, quiet=True), data)


@pytest.fixture(scope="module")
def calvings(tmp_path_factory):
    """A run of scores with direct and maternal effects, with its pedigree."""
    case = cases.case("animal")
    rng = np.random.default_rng(0)
    calves = case.pedigree.query("dam != '' and id in @cases.RECORDED")
    data = calves.iloc[rng.integers(len(calves), size=300)].assign(pen=rng.choice(list("pqr"), 300))
    data["ease"] = rng.choice(["easy", "pull", "vet"], 300)
    trait = jaxgen.Trait(
        "ease ~ (1 | pen) + animal(id) + maternal(dam)", family="ordinal", categories=["easy", "pull", "vet"]
    )
    covariance = {
        "genetic": {"known": [[0.4, 0], [0, 0.2]], "order": ["ease.animal", "ease.maternal"]},
        "pen": {"known": 0.3},
    }
    model = jaxgen.Model(
        trait, data={"path": data, "allow": ["repeated_rows"]}, pedigree=case.pedigree, covariance=covariance
    )
    folder = tmp_path_factory.mktemp("calvings")
    jaxgen.solve(model, out=folder, quiet=True)
    return folder, case.pedigree


def test_matings_have_the_parent_average_and_half_the_parents_relationship(calvings, tmp_path):
    folder, pedigree = calvings
    (tmp_path / "plan.csv").write_text("Planned matings\n\nFather;Mother\nc;d\nm;n\nq;b\nk;k\n")
    result = command("predict", folder, "--matings", tmp_path / "plan.csv", "--out", tmp_path / "calves")
    assert result.exit_code == 0, result.output
    matings = pd.read_csv(tmp_path / "calves/matings.csv")

    relationships = dense.relationships(pedigree)
    expected = [relationships.loc[sire, dam] / 2 for sire, dam in matings[["sire", "dam"]].to_numpy()]
    np.testing.assert_allclose(matings["inbreeding"], expected, atol=1e-8)
    values = jaxgen.load(folder).breeding_values("ease.animal").set_index("id")["mean"]
    average = (values[matings["sire"]].to_numpy() + values[matings["dam"]].to_numpy()) / 2
    np.testing.assert_allclose(matings["ease.animal"], average, atol=1e-8)


def test_a_calfs_chances_are_those_of_simulated_calves(calvings):
    run = jaxgen.load(calvings[0])
    values = run.breeding_values().set_index(["component", "id"])
    inbreeding = run.animals().set_index("id")["inbreeding"]
    rng = np.random.default_rng(0)
    count = 200_000

    def drawn(component, animal):
        return rng.normal(*values.loc[component, animal][["mean", "sd"]], count)

    effects = run.effects().set_index("component")["mean"]
    mendelian = rng.normal(0, np.sqrt(0.4 * (0.5 - (inbreeding["k"] + inbreeding["g"]) / 4)), count)
    liability = effects["ease.intercept"] + rng.normal(0, np.sqrt(1.3), count) + drawn("ease.maternal", "g")
    liability += (drawn("ease.animal", "k") + drawn("ease.animal", "g")) / 2 + mendelian
    thresholds = [0, run.estimates()["threshold[ease.2]"]]
    shares = np.bincount(np.searchsorted(thresholds, liability)) / count

    record = jaxgen.predict(run, data={"id": ["calf"], "sire": ["k"], "dam": ["g"], "pen": [""]}).records()
    np.testing.assert_allclose(
        record[["p[easy]", "p[pull]", "p[vet]"]].iloc[0], shares, atol=bound(3) * 0.5 / count**0.5
    )

    # A mating is in the average pen of the run's records.
    pens = run.effects().query("component == 'ease.pen'")["mean"]
    mating = jaxgen.predict(run, matings={"sire": ["k"], "dam": ["g"]}).matings()
    shift = stats.norm.ppf(record["p[easy]"][0]) - stats.norm.ppf(mating["ease.p[easy]"][0])
    assert pens.min() < shift * record["sd"][0] < pens.max()


def test_bad_matings_and_old_runs_are_refused(calvings):
    for matings, message in [
        ({"sire": ["c", "C"], "dam": ["d", "d"]}, "row 2: 'C' in column 'sire' is not in the run, though 'c' is"),
        ({"sire": ["c", "c"], "dam": ["d", ""]}, "row 2: the mating has no dam"),
        ({"sire": ["c"], "cow": ["d"]}, "has no column 'dam'"),
    ]:
        with pytest.raises(jaxgen.InputError, match=message):
            jaxgen.predict(calvings[0], matings=matings)
    with pytest.raises(jaxgen.InputError, match="from an earlier jaxgen"):
        jaxgen.predict(ROOT / "tests/stored/format-1/fit", matings={"sire": ["a"], "dam": ["b"]})


@pytest.mark.parametrize("tails", ["t", "slash"])
def test_chances_under_heavy_tails(tails):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"pen": rng.choice(list("pqrs"), 400), "y": rng.integers(1, 3, 400)})
    keys = {"family": "ordinal", "tails": tails, "nu": 3, "known": {"var[y.pen]": 0.5}}
    run = jaxgen.solve("y ~ (1 | pen)", data=data.assign(y=data["y"].where(data.index < 150, 2)), quiet=True, **keys)
    record = jaxgen.predict(run, data={"pen": ["new"]}).records().iloc[0]
    count = 400_000
    weights = rng.chisquare(3, count) / 3 if tails == "t" else rng.beta(3, 1, count)
    liability = record["fitted"] + rng.normal(0, 0.5**0.5, count) + rng.normal(size=count) / np.sqrt(weights)
    assert abs(record["p[1]"] - np.mean(liability < 0)) < bound(2) * 0.5 / count**0.5


def test_swapped_parents_are_refused():
    data, pedigree = sound_tables()
    known = {"var[weight.animal]": 150, "var[weight.residual]": 250}
    run = jaxgen.solve(FORMULA, data=data, pedigree=pedigree, known=known, quiet=True)
    with pytest.raises(jaxgen.InputError, match="in column 'sire' is a dam in the pedigree"):
        jaxgen.predict(run, matings=pedigree[-3:].rename(columns={"sire": "dam", "dam": "sire"}))
