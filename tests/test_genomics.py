"""Genomic models as a user meets them: published solutions, known truths, stored runs and refusals."""

import json

import numpy as np
import pandas as pd
import pytest

import jaxgen
from tests import cases, dense, genomes
from tests.cases import NO_CHECKS
from tests.running import command
from tests.test_known_variances import assert_matches_dense_solve

FORMULA = "y ~ 1 + animal(id)"
KNOWN = {"var[y.animal]": 1, "var[y.residual]": 2}


def _breeding_values(result, ids):
    return result.breeding_values().set_index("id").loc[[str(animal) for animal in ids]]


def _published(shared, name, trait, **keys):
    """The model of a reference set, and its answers."""
    folder = shared / "data/genomic" / name
    reference = json.loads((folder / "reference.json").read_text())
    return jaxgen.Model(trait, data=folder / "data.csv", genotypes=folder / "genotypes.bed", **keys), reference


@pytest.mark.parametrize(
    ("name", "response", "weight", "genomic", "answer"),
    [
        ("gblup", "y", "weight", {"polygenic": 0.05}, "blupf90_printed"),
        ("mrode_untuned", "dyd", "edc", NO_CHECKS | {"tuning": False}, "blupf90_printed"),
        ("mrode_tuned", "dyd_reference", None, NO_CHECKS, "numpy_tune_then_blend"),
    ],
)
def test_published_solutions(shared, name, response, weight, genomic, answer):
    pedigree = shared / "data/genomic" / name / "pedigree.csv"
    trait = jaxgen.Trait(f"{response} ~ 1 + animal(id)", weight=weight)
    model, reference = _published(
        shared, name, trait, pedigree=pedigree if pedigree.exists() else None, genomic=genomic
    )
    known = {f"var[{response}.animal]": reference["genetic"], f"var[{response}.residual]": reference["residual"]}
    solution = jaxgen.solve(model, known=known, quiet=True)
    np.testing.assert_allclose(_breeding_values(solution, reference["ids"])["mean"], reference[answer], atol=1e-6)


@pytest.mark.validation
@pytest.mark.parametrize(("name", "trait"), [("wheat", "yield1"), ("salmon", "mean_gill_score")])
def test_reml_on_real_genotypes_is_that_of_the_reference(shared, name, trait):
    """The reference has no polygenic part at all, where jaxgen has a millionth."""
    model, reference = _published(shared, name, f"{trait} ~ 1 + animal(id)", genomic=NO_CHECKS)
    expected = reference["models"][0]
    solution = jaxgen.solve(model, variances="reml", quiet=True)
    assert solution.estimates()[f"h2[{trait}]"] == pytest.approx(expected["h2"], abs=1e-5)
    estimates = _breeding_values(solution, expected["ids"])["mean"]
    np.testing.assert_allclose(estimates, expected["breeding_values"], atol=1e-5)


@pytest.fixture
def herd(tmp_path):
    """Four generations of 40, of which the last two are genotyped and the middle two recorded."""
    rng = np.random.default_rng(0)
    pedigree = genomes.random_pedigree(rng)
    dosages = genomes.drop_genes(rng, pedigree).iloc[:, 80:]
    data = pd.DataFrame({"id": pedigree["id"][40:120], "y": rng.normal(10, 2, 80)})
    pedigree.to_csv(tmp_path / "pedigree.csv", index=False)
    data.to_csv(tmp_path / "data.csv", index=False)
    genomes.write_plink(tmp_path / "chip", dosages)
    keys = 'data = "data.csv"\npedigree = "pedigree.csv"\ngenotypes = "chip.bed"\n'
    (tmp_path / "model.toml").write_text(f'{keys}[[trait]]\nformula = "{FORMULA}"\n')
    return tmp_path / "model.toml", pedigree, dosages, data


def _dense_blup(relationships, data):
    """Breeding values and reliabilities under `KNOWN`."""
    with_records = relationships[data["id"]]
    inverse = np.linalg.inv(with_records.loc[data["id"]] + 2 * np.eye(len(data)))
    projection = inverse - np.outer(inverse.sum(axis=0), inverse.sum(axis=0)) / inverse.sum()
    explained = np.diag(with_records.to_numpy() @ projection @ with_records.to_numpy().T)
    means = with_records.to_numpy() @ projection @ data["y"]
    return pd.DataFrame({"mean": means, "reliability": explained / np.diag(relationships)}, relationships.index)


def _assert_is_dense_blup(solution, relationships, data):
    expected = _dense_blup(relationships, data)
    np.testing.assert_allclose(_breeding_values(solution, expected.index)[expected.columns], expected, atol=1e-6)


def test_an_animal_whose_genotype_is_dropped_is_evaluated_by_its_pedigree(herd, tmp_path):
    model, pedigree, dosages, data = herd
    dosages.iloc[:100, 3] = np.nan
    genomes.write_plink(tmp_path / "chip", dosages)
    jaxgen.solve(model, known=KNOWN, genomic={"maf": 0}, out=tmp_path / "run", quiet=True)

    solution = jaxgen.load(tmp_path / "run")
    findings = solution.genotype_checks()
    assert findings[findings["id"] != ""].to_numpy().tolist() == [["A84", "", "low call rate", 0.8, "dropped"]]
    kept = dosages.drop(columns="A84")
    kept = kept[kept.nunique(axis=1) > 1]
    _assert_is_dense_blup(solution, dense.single_step(dense.relationships(pedigree.replace("0", "")), kept), data)


def test_without_a_pedigree_such_an_animal_is_unrelated(herd, tmp_path):
    _, _, dosages, data = herd
    dosages.iloc[:100, 3] = np.nan
    data = data[data["id"].isin(dosages.columns)]
    chip = genomes.write_plink(tmp_path / "chip", dosages).path
    solution = jaxgen.solve(FORMULA, data=data, genotypes=chip, known=KNOWN, genomic={"maf": 0}, quiet=True)

    kept = dosages.drop(columns="A84")
    genomic = dense.marker_relationships(kept[kept.nunique(axis=1) > 1])
    genomic = genomic.reindex(index=dosages.columns, columns=dosages.columns, fill_value=0)
    genomic.loc["A84", "A84"] = 1
    expected = _dense_blup(genomic, data)
    np.testing.assert_allclose(_breeding_values(solution, expected.index)[expected.columns], expected, atol=1e-5)


@pytest.mark.validation
def test_twins_inbred_lines_and_more_animals_than_markers(tmp_path):
    """G is then far from having an inverse. The chains, in float32, must still find the dense answer."""
    rng = np.random.default_rng(0)
    lines = [f"L{line}" for line in range(200)]
    dosages = pd.DataFrame(2.0 * rng.integers(0, 2, (30, 200)), [f"snp{marker}" for marker in range(30)], lines)
    dosages["L1"] = dosages["L0"]
    data = pd.DataFrame({"id": lines[1:], "y": rng.normal(10, 2, 199)})
    chip = genomes.write_plink(tmp_path / "chip", dosages).path
    model = jaxgen.Model(FORMULA, data=data, genotypes=chip, known=KNOWN)
    expected = _dense_blup(dense.marker_relationships(dosages), data)

    solved = _breeding_values(jaxgen.solve(model, quiet=True), lines)
    np.testing.assert_allclose(solved[expected.columns], expected, atol=1e-4)
    fitted = _breeding_values(jaxgen.fit(model, cycles=2000, quiet=True), lines)
    assert (abs(fitted["mean"] - expected["mean"]) / fitted["mcse"]).median() < 1
    assert (abs(fitted["mean"] - expected["mean"]) / fitted["sd"]).max() < 0.1


@pytest.mark.validation
@pytest.mark.filterwarnings("ignore::jaxgen.errors.ConvergenceWarning")
@pytest.mark.parametrize(
    ("name", "genotyped", "length"),
    [
        pytest.param("sires", ["b", "d", "h", "z1", "p2"], {"cycles": 4000}, id="sires and grandsires"),
        pytest.param("animal", ["a", "z1", "z2", "z3"], {"cycles": 4000}, id="no genotyped animal has a record"),
        pytest.param("slopes", cases.GENOTYPED, {"cycles": 400, "chains": 64}, id="slopes, in chains side by side"),
    ],
)
def test_single_step_samples_the_dense_posterior(name, genotyped, length):
    case = cases.with_genotypes(cases.case(name), genotyped)
    fit = jaxgen.fit(case.model(known=True), save=list(case.random), thin=1, warmup=200, quiet=True, **length)
    relationships = dense.single_step(dense.relationships(case.pedigree), cases.dosages(genotyped))
    assert_matches_dense_solve(fit, case, genetic=relationships)


def test_pure_noise_has_a_heritability_near_0(tmp_path):
    rng = np.random.default_rng(0)
    dosages = genomes.drop_genes(rng, genomes.random_pedigree(rng, size=250))
    data = pd.DataFrame({"id": dosages.columns, "y": rng.normal(size=1000)})
    fit = jaxgen.fit(FORMULA, data=data, genotypes=genomes.write_plink(tmp_path / "chip", dosages).path, quiet=True)
    heritability = fit.summary().loc["h2[y]"]
    assert fit.converged
    assert heritability["median"] < 0.04 and heritability["q97.5"] < 0.1


def test_a_simulation_writes_a_model_that_finds_the_genotypes(herd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    jaxgen.simulate("model.toml", KNOWN, out="simulated")
    monkeypatch.chdir(tmp_path / "simulated")
    result = command("check", "model.toml")
    assert result.exit_code == 0 and "80 animals" in result.output


def test_a_generated_herdbook_is_refused(herd):
    with pytest.raises(jaxgen.InputError, match="A generated herdbook has no genotypes"):
        jaxgen.simulate(herd[0], KNOWN, herdbook={})


def test_a_sweep_does_not_mix_fits_of_other_genotypes(herd, tmp_path):
    model, _, dosages, _ = herd
    truth = "".join(f'"{name}" = {value}\n' for name, value in KNOWN.items())
    study = tmp_path / "study.toml"
    scenarios = '[scenario]\nonly = { model = "genomic" }\n'
    study.write_text(f'replicates = 2\n[truth]\n{truth}[model]\ngenomic = "{model.name}"\n{scenarios}')
    assert command("sweep", str(study), "--out", str(tmp_path / "sweep")).exit_code == 0
    assert len(pd.read_csv(tmp_path / "sweep/fits.csv")) == 2

    genomes.write_plink(tmp_path / "chip", dosages.iloc[1:])
    assert "--overwrite" in command("sweep", str(study), "--out", str(tmp_path / "sweep")).output


def test_results_never_replace_a_genotype_file(herd, tmp_path):
    model, _, dosages, _ = herd
    source = genomes.write_snp_file(tmp_path / "chip", dosages)
    marker_map = tmp_path / "chip.map"
    marker_map = marker_map.rename(tmp_path / "genotype_checks.csv")
    with pytest.raises(jaxgen.InputError, match="is one of the model's inputs"):
        genotypes = {"path": source.path, "map": marker_map}
        jaxgen.solve(model, genotypes=genotypes, known=KNOWN, out=tmp_path, overwrite=True, quiet=True)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"groups": "sire"}, "groups.*does not combine random groups with genotypes.*metafounders"),
        ({"breeds": "breed"}, "breeds.*does not combine it with genotypes"),
        ({"covariance": {"genetic": {"inverse": "inverse.csv"}}}, "relates the animals too"),
        ({"trait": ["y ~ 1"]}, "no term uses them"),
        ({"genotypes": None, "genomic": {"maf": 0.1}}, "there are none. Add 'genotypes'"),
        ({"pedigree": None, "genomic": {"tuning": True}}, "no pedigree to tune G to"),
        ({"genomic": {"prior": "bayes_b"}}, "prior.*bayes_r"),
        ({"pedigree": None}, r"data.csv, line 2: 'A41' in column 'id' is not in .*chip.bed.*give a 'pedigree'"),
    ],
)
def test_what_genotypes_cannot_serve_is_refused(herd, tmp_path, keys, message):
    files = {"data": tmp_path / "data.csv", "pedigree": tmp_path / "pedigree.csv", "genotypes": tmp_path / "chip.bed"}
    with pytest.raises(jaxgen.InputError, match=message):
        jaxgen.check(jaxgen.Model(**{"trait": [FORMULA]} | files | keys))


def test_genes_for_uniformity_need_the_normal_prior(herd):
    trait = jaxgen.Trait(FORMULA, variance="animal(id)")
    with pytest.raises(jaxgen.InputError, match="genetic effects in 'variance' need the normal one"):
        jaxgen.check(herd[0], trait=[trait], genomic={"prior": "bayes_c"})


CALIBRATION = """
replicates = 200
mcmc = { chains = 2, ess = 100 }

[scenario]
single_step = { model = "single_step", fit = "single_step" }
threshold = { model = "threshold", fit = "threshold", truth = { "mean[y]" = 0.5 } }

[model.single_step]
data = "data.csv"
pedigree = "pedigree.csv"
genotypes = "chip.bed"
trait = [{ formula = "y ~ 1 + animal(id)", tails = "t" }]
prior."var[y.animal]" = { inverse_gamma = { shape = 5, scale = 4 } }
prior."var[y.residual]" = { inverse_gamma = { shape = 5, scale = 4 } }
prior."nu[y]" = { gamma = { shape = 8, rate = 1.5 } }

[model.threshold]
data = "repeated.csv"
genotypes = "chip.bed"
trait = [{ formula = "y ~ 1 + (1 | id) + animal(id)", family = "ordinal" }]
prior."var[y.animal]" = { inverse_gamma = { shape = 5, scale = 1.6 } }
prior."var[y.id]" = { inverse_gamma = { shape = 5, scale = 1.2 } }
"""


@pytest.mark.validation
def test_single_step_and_gblup_are_calibrated(herd, tmp_path):
    pd.DataFrame({"id": np.repeat(herd[2].columns, 4)}).to_csv(tmp_path / "repeated.csv", index=False)
    (tmp_path / "study.toml").write_text(CALIBRATION)
    p_values = jaxgen.sweep(tmp_path / "study.toml", out=tmp_path / "sweep").parameters["calibration_p"].dropna()
    assert len(p_values) >= 5
    assert p_values.min() > 0.01 / len(p_values)
