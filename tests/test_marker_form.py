"""The marker form of a genomic model: its products, its equations, and its priors as a user meets them."""

import importlib.util
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import jaxgen
from jaxgen.io.genotypes.reading import read_genotypes
from jaxgen.mme.equations.matrix_free_inverse import MatrixFreeInverse
from jaxgen.relationships.markers import layout
from jaxgen.relationships.markers.host import computed
from jaxgen.relationships.markers.packed import PackedGenotypes
from jaxgen.runtime.hardware import aimed_at
from jaxgen.runtime.lanes import side_by_side
from tests import dense, genomes
from tests.conftest import quick_only

pytestmark = pytest.mark.filterwarnings("ignore::jaxgen.errors.ConvergenceWarning")

FORMULA = "y ~ 1 + animal(id)"


@pytest.mark.parametrize(
    ("uncalled", "platform", "lanes"),
    [(0, "cpu", 1), (0.003, "cpu", 1), (0.1, "cpu", 1), (0.003, "cpu", 3), (0.003, "gpu", 1)],
)
def test_packed_products_are_the_dense_ones(tmp_path, monkeypatch, uncalled, platform, lanes):
    """There are several blocks and strips, and the last of each is not full."""
    monkeypatch.setattr(layout, "_MARKERS_IN_BLOCK", 16)
    monkeypatch.setattr(layout, "_MOST_WORDS_IN_STRIP", 8)
    rng = np.random.default_rng(0)
    dosages = pd.DataFrame(rng.integers(0, 3, (43, 331))).add_prefix("A").rename("snp{}".format)
    dosages = dosages.mask(rng.random(dosages.shape) < uncalled)
    centres = rng.uniform(0, 2, len(dosages))
    genotypes = PackedGenotypes.of(read_genotypes([genomes.write_plink(tmp_path / "chip", dosages)]), centres)
    assert (genotypes.uncalled is not None) == (uncalled == 0.003)
    centred = np.zeros((genotypes.marker_count, 331))
    centred[layout.BlockShape.of(43, 331).places(43)] = dosages.sub(centres, axis=0).fillna(0)

    def products(genotypes, effects, values):
        return side_by_side(lambda a, v: (genotypes.times(a), genotypes.transposed_times(v)))(effects, values)

    effects, values = rng.normal(size=(2, len(centred), lanes)), rng.normal(size=(2, 331, lanes))
    with jax.enable_x64():
        by_animal, by_marker = jax.jit(aimed_at(platform, products))(genotypes, effects, values)
    np.testing.assert_allclose(by_animal, centred.T @ effects, atol=1e-10)
    np.testing.assert_allclose(by_marker, centred @ values, atol=1e-10)
    np.testing.assert_allclose(computed(PackedGenotypes.squared_lengths, genotypes), (centred**2).sum(axis=0))


@pytest.fixture(scope="module")
def herd(tmp_path_factory):
    """Four generations of 60. Three markers act on the trait. The last 150 are genotyped, and 40 have no record."""
    folder = tmp_path_factory.mktemp("herd")
    rng = np.random.default_rng(0)
    pedigree = genomes.random_pedigree(rng, size=60)
    dosages = genomes.drop_genes(rng, pedigree, markers=200, frequencies=np.full(200, 0.4))
    merit = np.array([1.5, -1.5, 1.5]) @ dosages.loc[["snp10", "snp90", "snp170"]]
    data = pd.DataFrame({"id": merit.index, "y": 10 + merit + rng.normal(size=len(merit))})[:200]
    dosages = dosages.mask(rng.random(dosages.shape) < 0.005).iloc[:, 90:]
    chip = genomes.write_plink(folder / "chip", dosages).path
    return {"data": data, "pedigree": pedigree, "genotypes": chip}, merit


@pytest.mark.parametrize("form", quick_only(["dense", "markers"], "dense"))
def test_solutions_and_error_variances_are_the_yardsticks(shared, herd, form, monkeypatch):
    """The marker form estimates error variances from draws, so here its equations are solved for them."""
    specification = importlib.util.spec_from_file_location("single_step", shared / "yardstick/single_step.py")
    yardstick = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(yardstick)
    files, _ = herd
    by_pedigree = dense.relationships(files["pedigree"].replace("0", ""))
    ids, dosages = yardstick.read_dosages(Path(files["genotypes"]))
    genotyped = by_pedigree.index.get_indexer(ids)
    inverse = np.linalg.inv(by_pedigree)
    among_genotyped = yardstick.pedigree_block(sparse.csr_array(inverse), genotyped)
    inverse[np.ix_(genotyped, genotyped)] += yardstick.correction(yardstick.vanraden(dosages), among_genotyped)
    design = np.c_[np.ones(200), np.eye(240)[by_pedigree.index.get_indexer(files["data"]["id"])]]
    errors = np.linalg.inv(design.T @ design / 2 + np.pad(inverse, (1, 0)) / 3)
    means = errors @ design.T @ files["data"]["y"] / 2

    def by_solves(self, functions, *others):
        estimated = by_draws(self, functions, *others)
        matrices = [function.sparse_part.matrix.toarray() for function in functions]
        return estimated._replace(variances=[(matrix * self.solve(matrix)).sum(axis=1) for matrix in matrices])

    if form == "markers":
        by_draws = MatrixFreeInverse.prediction_errors
        monkeypatch.setattr(MatrixFreeInverse, "prediction_errors", by_solves)
        monkeypatch.setattr("jaxgen.relationships.genomic_choice.MOST_DENSE", 0)
    known = {"var[y.animal]": 3, "var[y.residual]": 2}
    solved = jaxgen.solve(FORMULA, **files, known=known, draws=10, quiet=True).breeding_values()
    solved = solved.set_index("id").loc[by_pedigree.index]
    np.testing.assert_allclose(solved["mean"], means[1:], atol=1e-6)
    np.testing.assert_allclose(solved["sd"] ** 2, errors.diagonal()[1:], atol=1e-6)


@pytest.fixture(scope="module")
def bayes_c(herd, tmp_path_factory):
    """A single-step run that was extended once."""
    model = jaxgen.Model(FORMULA, **herd[0], genomic={"prior": "bayes_c"})
    options = {"warmup": 300, "out": tmp_path_factory.mktemp("bayes_c") / "run", "quiet": True}
    jaxgen.fit(model, cycles=200, **options)
    return model, jaxgen.fit(model, cycles=600, resume=True, **options)


def test_bayes_c_in_single_step_finds_the_genes(herd, bayes_c):
    _, fit = bayes_c
    markers = fit.markers().set_index("marker")
    genes = markers.loc[["snp10", "snp90", "snp170"]]
    assert set(markers.index[markers["inclusion"] > 0.5]) == set(genes.index)
    assert (abs(genes["mean"] - [1.5, -1.5, 1.5]) / genes["sd"]).max() < 3.5
    share = fit.summary().loc["marker_share[genetic.included]"]
    assert share["q2.5"] < 3 / len(markers) < share["q97.5"]

    young = fit.breeding_values().set_index("id")["mean"].iloc[200:]
    assert young.corr(herd[1]) > 0.95
    predicted = jaxgen.predict(fit, genotypes=herd[0]["genotypes"]).breeding_values().set_index("id")["mean"]
    assert predicted.corr(young) > 0.99


def test_an_extended_run_is_the_unbroken_one(bayes_c):
    model, extended = bayes_c
    unbroken = jaxgen.fit(model, warmup=300, cycles=600, quiet=True)
    pd.testing.assert_frame_equal(extended.summary(), unbroken.summary())
    pd.testing.assert_frame_equal(extended.markers(), unbroken.markers(), atol=1e-6)  # float32 sums, batched apart


def test_solve_refuses_a_sparse_prior(bayes_c):
    with pytest.raises(jaxgen.InputError, match=r"bayes_c has no mixed-model equations.*jaxgen fit"):
        jaxgen.solve(bayes_c[0], variances="reml")


def test_a_simulation_takes_the_shares_from_a_run(bayes_c):
    model, fit = bayes_c
    simulated = jaxgen.simulate(model, fit)
    name = "marker_share[genetic.included]"
    assert simulated.truth[name] == pytest.approx(fit.estimates()[name])
    assert len(simulated.merit) == 240


@pytest.mark.validation
@pytest.mark.parametrize("prior", ["bayes_c", "bayes_r"])
def test_pure_noise_has_a_heritability_near_0(tmp_path, prior):
    rng = np.random.default_rng(0)
    dosages = genomes.drop_genes(rng, genomes.random_pedigree(rng, size=250), markers=2000)
    data = pd.DataFrame({"id": dosages.columns, "y": rng.normal(size=1000)})
    chip = genomes.write_plink(tmp_path / "chip", dosages).path
    fit = jaxgen.fit(FORMULA, data=data, genotypes=chip, genomic={"prior": prior}, quiet=True)
    print(fit)
    heritability = fit.summary().loc["h2[y]"]
    assert fit.converged
    assert heritability["median"] < 0.04 and heritability["q97.5"] < 0.1


CALIBRATION = """
replicates = 100
mcmc = { chains = 2, ess = 100 }
scenario.only = { model = "sparse", fit = "sparse", truth = { "mean[y]" = 0.5 } }

[model.sparse]
data = "data.csv"
genotypes = "chip.bed"
prior."var[y.animal]" = { inverse_gamma = { shape = 5, scale = 4 } }
"""


@pytest.mark.validation
@pytest.mark.parametrize(
    "keys",
    [
        pytest.param(
            'genomic.prior = "bayes_r"\npedigree = "pedigree.csv"\ntrait = "y ~ 1 + animal(id)"\n'
            'prior."var[y.residual]" = { inverse_gamma = { shape = 5, scale = 4 } }\n'
            'prior."marker_share[genetic.small]" = { beta = { a = 4, b = 20 } }\n'
            'prior."marker_share[genetic.medium]" = { beta = { a = 4, b = 30 } }\n'
            'prior."marker_share[genetic.large]" = { beta = { a = 3, b = 40 } }',
            id="single-step BayesR",
        ),
        pytest.param(
            'genomic.prior = "bayes_c"\ntrait = [{ formula = "y ~ 1 + animal(id)", family = "ordinal" }]\n'
            'prior."marker_share[genetic.included]" = { beta = { a = 3, b = 15 } }',
            id="BayesC for scores",
        ),
    ],
)
def test_the_sparse_priors_are_calibrated(tmp_path, keys):
    rng = np.random.default_rng(0)
    pedigree = genomes.random_pedigree(rng)
    dosages = genomes.drop_genes(rng, pedigree, markers=60).iloc[:, 60:]
    genomes.write_plink(tmp_path / "chip", dosages)
    pedigree.to_csv(tmp_path / "pedigree.csv", index=False)
    recorded = pedigree["id"][20:] if "pedigree" in keys else dosages.columns
    pd.DataFrame({"id": np.repeat(recorded, 3)}).to_csv(tmp_path / "data.csv", index=False)
    (tmp_path / "study.toml").write_text(CALIBRATION + keys)
    parameters = jaxgen.sweep(tmp_path / "study.toml", out=tmp_path / "sweep").parameters
    print(parameters.to_string())
    p_values = parameters["calibration_p"].dropna()
    assert len(p_values) >= 4
    assert p_values.min() > 0.01 / len(p_values)


@pytest.mark.validation
def test_breeding_values_stay_the_sums_of_their_markers_effects(tmp_path):
    """Where the records say little, rescaling the effects again and again would magnify their rounding errors."""
    rng = np.random.default_rng(0)
    dosages = genomes.drop_genes(rng, genomes.random_pedigree(rng, size=10), markers=50)
    data = pd.DataFrame({"id": dosages.columns, "y": rng.normal(size=40)})
    chip = genomes.write_plink(tmp_path / "chip", dosages).path
    fit = jaxgen.fit(FORMULA, data=data, genotypes=chip, genomic={"prior": "bayes_c"}, cycles=5000, quiet=True)
    fitted = fit.breeding_values()
    predicted = jaxgen.predict(fit, genotypes=chip).breeding_values()
    assert (abs(predicted["mean"] - fitted["mean"]) / fitted["sd"]).max() < 1e-3
