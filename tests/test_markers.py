"""What a genomic run says of its markers and its genotyped animals, against dense algebra."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxgen
from jaxgen.io.genotypes.genotypes import marker_table
from jaxgen.results.markers.windows import find_windows
from jaxgen.results.pages.questions.genome import manhattan_points
from tests import dense, genomes
from tests.cases import NO_CHECKS
from tests.running import command

pytestmark = pytest.mark.filterwarnings("ignore::jaxgen.errors.ConvergenceWarning")

FORMULA = "y ~ 1 + animal(id)"
KNOWN = {"var[y.animal]": 3, "var[y.residual]": 2}


@pytest.fixture(scope="module")
def herd(tmp_path_factory):
    """Five generations of 40. The last two are genotyped, and all but the first and the last have records."""
    folder = tmp_path_factory.mktemp("herd")
    rng = np.random.default_rng(0)
    pedigree = genomes.random_pedigree(rng, generations=5)
    dosages = genomes.drop_genes(rng, pedigree, markers=120)
    merit = rng.normal(0, 0.25, len(dosages)) @ dosages
    data = pd.DataFrame({"id": merit.index, "y": 10 + merit + rng.normal(0, 1.4, len(merit))})[40:160]
    data["z"] = 100 * rng.normal(data["y"])
    dosages = dosages.mask(rng.random(dosages.shape) < 0.01).iloc[:, 120:]
    dosages = dosages[dosages.nunique(axis=1) > 1]
    chip = genomes.write_plink(folder / "chip", dosages).path
    markers = pd.read_csv(folder / "chip.bim", sep="\t", header=None)
    markers[3] *= 100  # base pairs, which puts ten markers in a window
    markers.to_csv(folder / "chip.bim", sep="\t", header=False, index=False)
    return {"data": data, "pedigree": pedigree, "genotypes": chip, "genomic": NO_CHECKS | {"polygenic": 0.2}}, dosages


class DensePosterior:
    """The joint posterior of all animals' effects and then the markers', under `KNOWN`."""

    def __init__(self, files, dosages):
        by_pedigree = dense.relationships(files["pedigree"].replace("0", ""))
        single_step = dense.single_step(by_pedigree, dosages, polygenic=0.2)
        ids = single_step.index
        self.genotyped = ids.get_indexer(dosages.columns)
        self.markers = slice(len(ids), None)
        self.centred = dosages.sub(dosages.mean(axis=1), axis=0).fillna(0).to_numpy()
        a22 = by_pedigree.loc[dosages.columns, dosages.columns].to_numpy()
        marker_variance = 0.8 * (a22.diagonal().mean() - a22.mean()) / (self.centred**2).sum(axis=0).mean()

        rows = single_step.to_numpy()[self.genotyped]
        between = marker_variance * self.centred @ np.linalg.solve(rows[:, self.genotyped], rows)
        prior = 3 * np.block([[single_step.to_numpy(), between.T], [between, marker_variance * np.eye(len(dosages))]])
        recorded = ids.get_indexer(files["data"]["id"])
        inverse = np.linalg.inv(prior[np.ix_(recorded, recorded)] + 2 * np.eye(len(recorded)))
        projection = inverse - np.outer(inverse.sum(axis=0), inverse.sum(axis=0)) / inverse.sum()
        self.mean = prior[:, recorded] @ projection @ files["data"]["y"].to_numpy()
        covariance = prior - prior[:, recorded] @ projection @ prior[recorded]
        self.sd = np.sqrt(covariance.diagonal())
        self.draws = np.random.default_rng(0).multivariate_normal(self.mean, covariance, 20_000, method="eigh")

    def shares(self, effects, windows):
        """For each row of effects, the windows' shares of the genotyped animals' variance."""
        positions = 100_000 * np.arange(1, len(self.centred) + 1)
        are_inside = [(start <= positions) & (positions <= end) for start, end in windows[["start", "end"]].to_numpy()]
        variances = [(effects[:, self.markers][:, some] @ self.centred[some]).var(axis=1) for some in are_inside]
        return np.transpose(variances / effects[:, self.genotyped].var(axis=1))


@pytest.fixture(scope="module")
def exact(herd):
    return DensePosterior(*herd)


def _solve(files, **keys):
    return jaxgen.solve(jaxgen.Model(FORMULA, known=KNOWN, **files), quiet=True, **keys)


def _assert_within_error(estimates, expected, standard_errors):
    """Bonferroni's limit, for a chance of 1 in 1,000."""
    z = np.asarray((estimates - expected) / standard_errors)
    assert abs(z).max() < stats.norm.isf(0.001 / (2 * z.size))


def _assert_has_the_spread_of(exact, result):
    count = result.run["marker_draws"]
    _assert_within_error(np.log(result.markers()["sd"]), np.log(exact.sd[exact.markers]), (2 * count) ** -0.5)
    mean_variance = (result.markers()["sd"] ** 2 / exact.sd[exact.markers] ** 2).mean()
    _assert_within_error(mean_variance, 1, (2 / count / len(exact.centred)) ** 0.5)

    windows = result.windows()
    shares = exact.shares(exact.draws, windows)
    _assert_within_error(windows["share"], shares.mean(axis=0), shares.std(axis=0) / count**0.5)
    chances = (shares > 0.01).mean(axis=0)
    passes = np.round(count * windows["probability"])
    assert min(stats.binomtest(int(k), count, p).pvalue for k, p in zip(passes, chances, strict=True)) > 1e-4


@pytest.mark.parametrize(
    ("inverse", "form"),
    [("exact", "dense"), ("draws", "dense"), pytest.param("draws", "markers", marks=pytest.mark.validation)],
)
def test_solved_markers_and_windows_are_the_dense_ones_on_any_base(herd, exact, inverse, form, monkeypatch):
    if form == "markers":
        monkeypatch.setattr("jaxgen.relationships.genomic_choice.MOST_DENSE", 0)
    if inverse == "draws":
        monkeypatch.setattr("jaxgen.linalg.sparse_cholesky.MOST_UNKNOWNS", 0)
    else:
        monkeypatch.setattr("jaxgen.linalg.sparse_cholesky._ALL_DENSE", 0)
    solution = _solve(herd[0], draws=200, publish={"base": ["A130", "A131"]})
    assert solution.run["standard_errors"] == inverse
    markers = solution.markers("y.animal")
    np.testing.assert_allclose(markers["mean"], exact.mean[exact.markers], atol=1e-7)
    np.testing.assert_allclose(markers["frequency"], herd[1].mean(axis=1) / 2)
    assert (markers["inclusion"] == 1).all()
    _assert_has_the_spread_of(exact, solution)

    variances = exact.draws[:, exact.genotyped].var(axis=1)
    estimate, se = solution.summary().loc["genetic_variance[y.genotyped]"]
    _assert_within_error(estimate, variances.mean(), variances.std() / solution.run["marker_draws"] ** 0.5)
    _assert_within_error(np.log(se), np.log(variances.std()), (2 * solution.run["marker_draws"]) ** -0.5)


@pytest.mark.parametrize("most_crossed", [256, 3])
def test_without_draws_the_shares_are_those_of_the_solutions(herd, exact, most_crossed, monkeypatch):
    monkeypatch.setattr("jaxgen.results.markers.windows._MOST_MARKERS_CROSSED", most_crossed)
    solution = _solve(herd[0], draws=0)
    windows = solution.windows()
    np.testing.assert_allclose(windows["share"], exact.shares(exact.mean[None], windows)[0], rtol=1e-4)
    assert windows["probability"].isna().all() and solution.markers()["sd"].isna().all()
    assert "genetic_variance[y.genotyped]" not in solution.estimates()
    predicted = jaxgen.predict(solution, genotypes=herd[0]["genotypes"]).breeding_values()
    assert predicted["mean"].notna().all() and predicted[["sd", "reliability"]].isna().all(axis=None)


@pytest.mark.validation
@pytest.mark.parametrize(("chains", "cycles"), [(4, 4000), (64, 300)])
def test_fitted_markers_and_windows_are_the_dense_ones(herd, exact, chains, cycles):
    model = jaxgen.Model(FORMULA, known=KNOWN, publish={"base": ["A1", "A200"]}, **herd[0])
    fit = jaxgen.fit(model, chains=chains, warmup=100, cycles=cycles, quiet=True)
    count = fit.run["marker_draws"]
    assert 400 <= count <= 800
    # The means have all recorded draws, which are more.
    _assert_within_error(fit.markers()["mean"], exact.mean[exact.markers], exact.sd[exact.markers] / count**0.5)
    _assert_has_the_spread_of(exact, fit)

    fitted, solved = (
        jaxgen.predict(run, genotypes=herd[0]["genotypes"]).breeding_values()
        for run in (fit, jaxgen.solve(model, quiet=True))
    )
    _assert_within_error(fitted["mean"], solved["mean"], solved["sd"] / count**0.5)
    _assert_within_error(np.log(fitted["sd"]), np.log(solved["sd"]), count**-0.5)


def test_a_resumed_run_keeps_the_same_draws(herd, tmp_path, monkeypatch):
    monkeypatch.setattr("jaxgen.estimands.effects.marker_draws._MOST_DRAWS", 12)
    model = jaxgen.Model(FORMULA, **herd[0])
    settings = {"warmup": 20, "chains": 2, "quiet": True}
    whole = jaxgen.fit(model, cycles=230, **settings)
    assert whole.run["marker_draws"] == 10
    jaxgen.fit(model, cycles=22, out=tmp_path, **settings)
    for cycles in 73, 230:
        resumed = jaxgen.fit(model, cycles=cycles, out=tmp_path, resume=True, **settings)
    pd.testing.assert_frame_equal(resumed.windows(), whole.windows(), check_exact=True)
    pd.testing.assert_frame_equal(jaxgen.load(tmp_path).markers(), whole.markers(), atol=1e-6)


def test_windows_go_by_position_or_else_by_count():
    chromosomes = ["X", "2", "X", "X", "X", "0", *["Y"] * 25]
    positions = [1_000_000, 5, 999_999, 1_999_999, 0, 7, *[0] * 25]
    windows, markers = find_windows(marker_table(np.arange(31), chromosomes, positions, "A", "G"))
    assert windows.to_numpy().tolist() == [
        ["X", 0, 999_999],
        ["X", 1_000_000, 1_999_999],
        ["2", 0, 999_999],
        ["0", 5, 6],
        ["Y", 7, 26],
        ["Y", 27, 31],
    ]
    assert [list(some) for some in markers[:4]] == [[2], [0, 3], [1], [4, 5]]


def test_a_manhattan_plot_thins_only_what_lies_under_other_points():
    heights = np.random.default_rng(0).exponential(size=48_000)
    shown = manhattan_points(heights)
    assert len(shown) < 4000 and set(np.argsort(-heights)[:100]) <= set(shown)


@pytest.fixture(scope="module")
def calves(herd, tmp_path_factory):
    """A run that lacks the last 20 calves' genotypes, on a base, with its folder and those calves' dosages."""
    files, dosages = herd
    folder = tmp_path_factory.mktemp("calves")
    chip = genomes.write_plink(folder / "chip", dosages.iloc[:, :-20]).path
    files = files | {"genotypes": chip, "pedigree": files["pedigree"][:-20], "publish": {"base": ["A1", "A130"]}}
    return _solve(files, out=folder / "run"), folder / "run", dosages.iloc[:, -20:]


def test_predictions_are_those_of_a_model_that_has_the_new_animals(herd, tmp_path):
    """They are equal where the new animals leave G as it was, so these have the old ones' frequencies."""
    files, dosages = herd
    rng = np.random.default_rng(1)
    old = dosages.iloc[:, :40].fillna(1)
    new = pd.DataFrame(rng.permuted(old, axis=1), old.index, [f"N{number}" for number in range(40)])
    data = files["data"][files["data"]["id"].isin(old.columns)]
    keys = {"data": data, "genomic": files["genomic"], "publish": {"base": ["A121", "A122"]}}
    old_chip, new_chip = (
        genomes.write_plink(tmp_path / name, of).path for name, of in {"old": old, "new": new}.items()
    )
    run = _solve(keys | {"genotypes": old_chip})
    predicted = jaxgen.predict(run, genotypes=new_chip).breeding_values()
    refitted = _solve(keys | {"genotypes": [old_chip, new_chip]}).breeding_values()[40:].reset_index(drop=True)

    assert list(predicted["id"]) == list(refitted["id"])
    np.testing.assert_allclose(predicted["mean"], refitted["mean"], atol=1e-6)
    relative_error = (2 / run.run["marker_draws"]) ** 0.5  # of a variance
    _assert_within_error(2 * np.log(predicted["sd"]), 2 * np.log(refitted["sd"]), relative_error)
    _assert_within_error(np.log(1 - predicted["reliability"]), np.log(1 - refitted["reliability"]), relative_error)


def test_the_polygenic_mean_is_in_the_predictions(herd):
    run = _solve(herd[0], publish={"base": ["A1"]})
    predicted = jaxgen.predict(run, genotypes=herd[0]["genotypes"])
    solved = run.breeding_values().set_index("id").loc[herd[1].columns]
    assert predicted.breeding_values()["mean"].mean() == pytest.approx(solved["mean"].mean())
    assert (predicted.genotype_checks()["finding"] == "already in the run").sum() == 80


def test_any_format_order_and_counted_allele_predicts_the_same(calves, tmp_path):
    run, folder, dosages = calves
    expected = jaxgen.predict(run, genotypes=genomes.write_plink(tmp_path / "plain", dosages).path).breeding_values()
    recoded = pd.concat([(2 - dosages)[::-1], dosages[:3].rename(index=str.upper)])
    vcf = genomes.write_vcf(tmp_path / "calves", recoded, alleles=("G", "A"))
    snp = genomes.write_snp_file(tmp_path / "calves", recoded, alleles=("G", "A"))
    for name, words in {"vcf": [vcf.path], "snp": [snp.path, "--map", snp.map]}.items():
        result = command("predict", folder, "--out", tmp_path / name, "--genotypes", *words)
        assert result.exit_code == 0 and "20 animals" in result.output and "swapped alleles" in result.output
        pd.testing.assert_frame_equal(pd.read_csv(tmp_path / name / "breeding_values.csv"), expected, atol=1e-5)


def test_lacking_genotypes_are_average_and_cost_reliability(calves, tmp_path):
    run, _, dosages = calves
    whole = jaxgen.predict(run, genotypes=genomes.write_plink(tmp_path / "whole", dosages).path).breeding_values()
    dosages = dosages.copy()
    dosages.iloc[:60] = np.nan
    dosages.iloc[:, 0] = np.nan
    uncalled = jaxgen.predict(run, genotypes=genomes.write_plink(tmp_path / "uncalled", dosages).path, call_rate=0)
    sparse_chip = genomes.write_plink(tmp_path / "sparse", dosages[60:]).path
    with pytest.raises(jaxgen.InputError, match=r"has only \d+ of the run's .* Impute"):
        jaxgen.predict(run, genotypes=sparse_chip, call_rate=0.9)
    absent = jaxgen.predict(run, genotypes=sparse_chip, call_rate=0.4)

    assert absent.genotype_checks().iloc[0].tolist() == ["A181", "", "low call rate", 0, "dropped"]
    pd.testing.assert_frame_equal(absent.breeding_values(), uncalled.breeding_values()[1:].reset_index(drop=True))
    assert absent.breeding_values()["reliability"].mean() < whole["reliability"].mean()
    assert absent.breeding_values()["sd"].mean() > whole["sd"].mean()


def test_a_run_without_a_map_matches_markers_by_their_order(herd, tmp_path):
    files, dosages = herd
    source = genomes.write_snp_file(tmp_path / "chip", dosages, has_map=False)
    files = files | {"genomic": {"maf": 0.2}}
    unnamed = _solve(files | {"genotypes": source})
    assert len(unnamed.markers()) < len(dosages)
    expected = jaxgen.predict(_solve(files), genotypes=files["genotypes"]).breeding_values()
    pd.testing.assert_frame_equal(jaxgen.predict(unnamed, genotypes=source).breeding_values(), expected)
    for other in files["genotypes"], genomes.write_snp_file(tmp_path / "short", dosages[1:], has_map=False):
        with pytest.raises(jaxgen.InputError, match="the same markers in the same order"):
            jaxgen.predict(unnamed, genotypes=other)


def test_what_cannot_be_predicted_is_refused(herd, calves, tmp_path):
    run, folder, dosages = calves
    refused = {
        "has none of the run's markers": genomes.write_plink(tmp_path / "a", dosages.rename(index=str.upper)),
        "has other alleles.*C/T here and A/G in the run": genomes.write_plink(tmp_path / "b", dosages, ("C", "T")),
        "does not name its markers": genomes.write_snp_file(tmp_path / "c", dosages, has_map=False),
        "does not say which alleles it counts": genomes.write_snp_file(tmp_path / "d", dosages),
    }
    for message, source in refused.items():
        with pytest.raises(jaxgen.InputError, match=message):
            jaxgen.predict(run, genotypes=source)
    with pytest.raises(jaxgen.InputError, match="holds a run"):
        jaxgen.predict(run, genotypes=herd[0]["genotypes"], out=folder, overwrite=True)
    with pytest.raises(jaxgen.InputError, match="has no genotypes"):
        jaxgen.predict(_solve(herd[0] | {"genotypes": None, "genomic": {}}), genotypes=herd[0]["genotypes"])


def test_a_stored_run_has_its_plots_and_notices_a_cut_or_older_model(herd, calves, tmp_path):
    calves[0].save(tmp_path)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "Marker effects" in page and "Windows of the genome" in page
    heights = np.concatenate([line.get_ydata() for line in jaxgen.load(tmp_path).plot("windows").axes[0].lines])
    np.testing.assert_allclose(heights, 100 * calves[0].windows()["share"])

    stored = tmp_path / "marker_model.npz"
    stored.write_bytes(stored.read_bytes()[:5000])
    with pytest.raises(jaxgen.InputError, match=r"marker_model\.npz is not whole"):
        jaxgen.load(tmp_path)
    record = json.loads((tmp_path / "run.json").read_text("utf-8"))
    del record["tables"]["markers"], record["tables"]["windows"]
    (tmp_path / "run.json").write_text(json.dumps(record), "utf-8")
    with pytest.raises(jaxgen.InputError, match="from an earlier jaxgen"):
        jaxgen.predict(jaxgen.load(tmp_path), genotypes=herd[0]["genotypes"])


@pytest.mark.validation
def test_the_genotyped_animals_variance_is_that_of_each_draw(herd):
    files, dosages = herd
    keys = {
        "publish": {"index": {"both": {"y.animal": 2, "z.animal": 0.01}}, "base": ["A1", "A2"]},
        "derived": {"ratio": "genetic_variance[y.genotyped] / var[y.animal]"},
    }
    model = jaxgen.Model(FORMULA, "z ~ 1 + animal(id)", **files, **keys)
    fit = jaxgen.fit(model, save=["genetic"], warmup=20, cycles=40, chains=2, quiet=True)
    for label, component in {"y": "y.animal", "z": "z.animal", "both": "both"}.items():
        values = fit.posterior[component].sel({f"{component}_label": list(dosages.columns)}).values
        np.testing.assert_allclose(fit.draws(f"genetic_variance[{label}.genotyped]"), values.var(axis=-1), rtol=1e-3)
    effects = fit.markers().pivot(index="marker", columns="component", values="mean")
    np.testing.assert_allclose(effects["both"], 2 * effects["y.animal"] + 0.01 * effects["z.animal"], atol=1e-5)
    assert fit.summary().loc[["genetic_variance[y.genotyped]", "ratio"], ["ess_bulk", "rhat"]].notna().all(axis=None)


def test_a_simulation_gives_the_variance_that_it_drew_and_takes_its_own_truth_back(herd, tmp_path):
    files, dosages = herd
    model = jaxgen.Model(FORMULA, **files)
    jaxgen.simulate(model, KNOWN, out=tmp_path)
    truth = json.loads((tmp_path / "truth.json").read_text())
    again = jaxgen.simulate(model, truth, seed=2)
    drawn = again.merit.loc[dosages.columns, "y.animal"].var(ddof=0)
    assert again.truth["genetic_variance[y.genotyped]"] == pytest.approx(drawn)
    assert truth["genetic_variance[y.genotyped]"] != pytest.approx(drawn)


def test_linked_markers_stand_in_for_lacking_ones(tmp_path):
    """The error variance must grow by the mean square of the change in the predictions. Each locus has ten markers."""
    rng = np.random.default_rng(0)
    dosages = genomes.drop_genes(rng, genomes.random_pedigree(rng, size=700, generations=1), markers=60)
    merit = rng.normal(0, (3 / dosages.var(axis=1).sum()) ** 0.5, 60) @ dosages
    data = pd.DataFrame({"id": merit.index, "y": merit + rng.normal(0, 2**0.5, 700)})[:200]
    dosages = dosages.iloc[np.arange(600) // 10].set_axis([f"snp{number}" for number in range(600)])
    run = _solve({"data": data, "genotypes": genomes.write_plink(tmp_path / "old", dosages.iloc[:, :200]).path})
    new = dosages.iloc[:, 200:]
    whole, sparse = (
        jaxgen.predict(run, genotypes=genomes.write_plink(tmp_path / "new", some).path, call_rate=0).breeding_values()
        for some in (new, new.mask(rng.random(new.shape) < 0.3))
    )
    # The identity holds over effects from the prior, so the 60 that were drawn set the error.
    growth = (sparse["sd"] ** 2 - whole["sd"] ** 2).mean()
    _assert_within_error(np.log(growth), np.log(((sparse["mean"] - whole["mean"]) ** 2).mean()), (2 / 60) ** 0.5)


@pytest.mark.parametrize(
    "trait",
    [
        pytest.param(jaxgen.Trait("y ~ 1 + animal(id)", boxcox=True), id="Box-Cox"),
        pytest.param(jaxgen.Trait("score ~ 1 + sire(id)", family="ordinal"), id="sires of scores"),
    ],
)
def test_markers_alone_give_back_the_breeding_values_on_the_reported_scale(herd, trait):
    files, dosages = herd
    rng = np.random.default_rng(0)
    values = np.repeat(rng.normal(size=80), 4) + rng.normal(size=320)
    data = pd.DataFrame({"id": np.repeat(dosages.columns, 4), "y": 50 * np.exp(values / 4), "score": 1 * (values > 0)})
    model = jaxgen.Model(trait, data=data, genotypes=files["genotypes"], publish={"base": ["A121"]})
    fit = jaxgen.fit(model, warmup=100, cycles=500, quiet=True)
    fitted = fit.breeding_values()
    predicted = jaxgen.predict(fit, genotypes=files["genotypes"]).breeding_values()
    np.testing.assert_allclose(predicted["mean"], fitted["mean"], atol=1e-3 * fitted["mean"].std())
    # The 400 draws are those of the running moments. Uncalled genotypes add to a prediction's error.
    is_compared = np.resize(dosages.notna().all() & (dosages.columns != "A121"), len(fitted))
    np.testing.assert_allclose(predicted["sd"][is_compared], fitted["sd"][is_compared], rtol=0.01)
