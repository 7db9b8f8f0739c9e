"""Other programs' and textbooks' answers, within Monte Carlo error, and the truth of simulated workloads."""

import json
import subprocess
import sys
import tomllib
from itertools import product

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from scipy import optimize, stats

import jaxgen
from jaxgen.io.pedigree.pedigree import read_pedigree
from jaxgen.spec.values import Source
from tests.test_known_variances import bound


def reference(folder):
    return json.loads((folder / "reference.json").read_text())


def assert_parameters_agree(fit, values, names):
    """Compare posterior means and SDs. `names` maps the peer's to ours. A reference without MCSEs is exact."""
    limit = bound(2 * len(names))
    for theirs, ours in names.items():
        kind, label = ours[:-1].split("[")
        draws = fit.posterior[kind].sel({f"{kind}_label": label}).values
        peer = values[theirs]
        mean_error = fit.summary().loc[ours, "mcse"]
        sd_error = array_stats.mcse((draws - draws.mean()) ** 2, 0, 1) / (2 * draws.std())
        assert abs(draws.mean() - peer["mean"]) < limit * np.hypot(mean_error, peer.get("mcse_mean", 0)), ours
        assert abs(draws.std() - peer["sd"]) < limit * np.hypot(sd_error, peer.get("mcse_sd", 0)), ours


def assert_fixed_effects_agree(fit, values, names):
    effects = fit.effects().set_index(["component", "level"])
    recorded_draws = fit.run["chains"] * fit.run["cycles"] / 5
    ess = min(recorded_draws, fit.run["mixing"]["ess"])
    for theirs, ours in names.items():
        error = np.hypot(values[theirs]["mcse_mean"], effects.loc[ours, "sd"] / np.sqrt(ess))
        assert abs(effects.loc[ours, "mean"] - values[theirs]["mean"]) < bound(len(names)) * error, ours


@pytest.mark.parametrize("name", ["milk", "mastitis"])
def test_inbreeding_agrees_to_1e_8(shared, name):
    folder = shared / "data" / name
    pedigree = read_pedigree(Source(path=folder / "pedigree.csv"))
    theirs = pd.read_csv(folder / "reference_inbreeding.csv", dtype={"id": str}).set_index("id")["F"]
    np.testing.assert_allclose(pedigree.inbreeding, theirs.reindex(pedigree.ids, fill_value=0), atol=1e-8, rtol=0)
    assert np.log(pedigree.mendelian).sum() == pytest.approx(reference(folder)["pedigree"]["log_det_A"], rel=1e-8)


def test_milk_agrees_with_mcmcglmm_and_with_quadrature(shared):
    folder = shared / "data/milk"
    prior = {"prior": {"inverse_wishart": {"scale": 4, "df": 4}}}
    fit = jaxgen.fit(
        "y ~ factor(lact) + log(dim) + (1 | herd) + (1 | id) + animal(id)",
        data=pd.read_csv(folder / "data.csv").eval("y = milk / 1000"),
        pedigree=folder / "pedigree.csv",
        covariance=dict.fromkeys(["genetic", "id", "herd", "residual"], prior),
        cycles=15_000,
        chains=8,
        quiet=True,
    )
    names = {"var_animal": "var[y.animal]", "var_pe": "var[y.id]", "var_herd": "var[y.herd]"}
    names |= {"var_residual": "var[y.residual]", "h2": "h2[y]", "repeatability": "repeatability[y]"}
    peers = reference(folder)
    assert_parameters_agree(fit, peers["quadrature_repeatability"]["values"], names)
    assert_parameters_agree(fit, peers["mcmc_repeatability"]["values"], names)
    fixed = {"(Intercept)": ("y.intercept", "intercept"), "log(dim)": ("y.dim", "log(dim)")}
    fixed |= {f"factor(lact){k}": ("y.lact", str(k)) for k in range(2, 6)}
    assert_fixed_effects_agree(fit, peers["mcmc_repeatability"]["fixed_effects"], fixed)

    exact = pd.read_csv(folder / "reference_quadrature_repeatability_effects.csv", dtype={"id": str}).set_index("id")
    ours = fit.breeding_values().set_index("id")
    z = (ours["mean"] - exact["mean"]) / ours["mcse"]
    assert z.notna().all()
    assert z.abs().max() < stats.t.isf(1e-3 / (2 * len(z)), 8 * 4 - 1)  # four batches of each chain


@pytest.mark.validation
def test_bluetit_agrees_with_mcmcglmm(shared):
    folder = shared / "data/bluetit"
    prior = {"prior": {"inverse_wishart": {"scale": 1, "df": 4}}}
    model = jaxgen.Model(
        *(f"{trait} ~ sex + animal(id) + (1 | fosternest)" for trait in ("tarsus", "back")),
        data=folder / "data.csv",
        pedigree=folder / "pedigree.csv",
        covariance=dict.fromkeys(["genetic", "fosternest", "residual"], prior),
    )
    fit = jaxgen.fit(model, ess=4000, quiet=True)
    peer = reference(folder)["mcmc_bivariate"]
    names = {f"h2_{trait}": f"h2[{trait}]" for trait in ("tarsus", "back")}
    for letter, role in ("G", "animal"), ("N", "fosternest"), ("R", "residual"):
        names |= {f"{letter}_{trait}": f"var[{trait}.{role}]" for trait in ("tarsus", "back")}
        names |= {
            f"{letter}_cov": f"cov[tarsus.{role},back.{role}]",
            f"{letter}_correlation": f"cor[tarsus.{role},back.{role}]",
        }
    assert_parameters_agree(fit, peer["values"], names)
    fixed = {f"trait{t}:sex{sex}": (f"{t}.sex", sex) for t in ("tarsus", "back") for sex in ("Male", "UNK")}
    assert_fixed_effects_agree(fit, peer["fixed_effects"], fixed)

    theirs = pd.read_csv(folder / peer["genetic_effects_file"], index_col="id")
    for trait in "tarsus", "back":
        ours = fit.breeding_values(f"{trait}.animal").set_index("id").loc[theirs.index]
        error = np.hypot(ours["mcse"], theirs[f"{trait}_sd"] / np.sqrt(peer["run"]["min_ess"]))
        assert ((ours["mean"] - theirs[f"{trait}_mean"]) / error).abs().max() < bound(2 * len(ours))


@pytest.mark.validation
@pytest.mark.parametrize("trait", ["binary", "ordinal"])
def test_mastitis_agrees_with_mcmcglmm(shared, trait):
    folder = shared / "data/mastitis"
    prior = {"prior": {"inverse_wishart": {"scale": 0.2, "df": 4}}}
    data = pd.read_csv(folder / "data.csv")
    fit = jaxgen.fit(
        "y ~ sire(sire) + (1 | herd)",
        family="ordinal",
        data=data.assign(y=data["mastitis"] if trait == "binary" else data["NCM"].clip(upper=2)),
        pedigree=folder / "pedigree.csv",
        covariance={"genetic": prior, "herd": prior},
        ess=4000,
        quiet=True,
    )
    peer = reference(folder)[f"mcmc_{trait}"]
    names = {"var_sire": "var[y.sire]", "var_herd": "var[y.herd]", "h2": "h2[y]"}
    if trait == "ordinal":
        names["threshold_2"] = "threshold[y.2]"
    assert_parameters_agree(fit, peer["values"], names)
    assert_fixed_effects_agree(fit, peer["fixed_effects"], {"(Intercept)": ("y.intercept", "intercept")})
    if trait == "binary":
        theirs = pd.read_csv(folder / peer["genetic_effects_file"], dtype={"id": str}).set_index("id")
        ours = fit.breeding_values("y.sire").set_index("id").loc[theirs.index]
        error = np.hypot(ours["mcse"], theirs["sire_sd"] / np.sqrt(peer["run"]["min_ess"]))
        assert ((ours["mean"] - theirs["sire_mean"]) / error).abs().max() < bound(len(ours))


def cauchy_log_likelihood(folder, gap):
    """The log likelihood of a Cauchy link, maximised over the cells' means. The reference's figure is 2 below it."""

    def deviance(mean, counts):
        return -counts @ np.log(np.diff(stats.cauchy.cdf([-np.inf, 0, gap, np.inf], mean)))

    cells = pd.read_csv(folder / "data.csv").pivot_table("count", ["sex", "age"], "score").to_numpy()
    return -sum(optimize.minimize_scalar(deviance, args=(counts,)).fun for counts in cells)


@pytest.mark.validation
@pytest.mark.parametrize(
    ("entry", "keys"),
    [
        ("ml_interaction", {}),
        ("ml_interaction_heteroskedastic", {"variance": "sex + age"}),
        ("ml_interaction_t1_link", {"tails": "t", "nu": 1}),
    ],
)
def test_foulleys_calvings_agree_with_maximum_likelihood(shared, entry, keys):
    """With 363,759 records, a posterior mean lies a small fraction of a standard error from the maximum."""
    folder = shared / "data/foulley_calving"
    keys = keys | {"family": "ordinal", "count": "count", "data": folder / "data.csv"}
    fit = jaxgen.fit("score ~ sex * age", ess=4000, quiet=True, **keys)
    peer = reference(folder)[entry]
    gap = fit.summary().loc["threshold[score.2]"]
    assert abs(gap["mean"] - peer["threshold_gap"]) < 0.25 * gap["sd"]
    maximum = cauchy_log_likelihood(folder, peer["threshold_gap"]) if "nu" in keys else peer["log_likelihood"]
    assert fit.run["criteria"]["dic"] == pytest.approx(-2 * maximum + 2 * (36 - peer["residual_df"]), abs=1.5)
    if not keys.keys() & {"variance", "tails"}:
        assert round(gap["mean"], 3) == reference(folder)["published"]["threshold_gap"]
    for name, effect in peer.get("log_scale_effects", {}).items():
        draws = fit.posterior["ratio"].sel(ratio_label=f"score.{name[:3]}={name[3:]}")
        error = peer["standard_errors"]["log_scale_effects"][name]
        assert abs(np.log(draws).mean() / 2 - effect) < 0.25 * error, name
        assert abs(np.log(draws).std() / 2 / error - 1) < 0.1, name


MRODE = {
    "animal": (["wwg ~ 0 + sex + animal(id)"], {"genetic": "var_animal"}, {"animal": "wwg.animal", "sex": "wwg.sex"}),
    "sire": (["wwg ~ 0 + sex + sire(sire)"], {"genetic": "var_sire"}, {"sire": "wwg.sire", "sex": "wwg.sex"}),
    "repeatability": (
        ["fat ~ factor(hys) + parity + animal(id) + (1 | id)"],
        {"genetic": "var_animal", "id": "var_pe"},
        {"animal": "fat.animal", "pe": "fat.id"},
    ),
    "bivariate": (
        ["wwg ~ 0 + sex + animal(id)", "pwg ~ 0 + sex + animal(id)"],
        {"genetic": "G", "residual": "R"},
        {f"{term}_{trait}": f"{trait}.{term}" for term in ("animal", "sex") for trait in ("wwg", "pwg")},
    ),
    "maternal": (
        ["birth_weight ~ 0 + pen + factor(herd) + animal(id) + maternal(dam) + (1 | dam)"],
        {"genetic": "G", "dam": "var_pe"},
        {
            "direct": "birth_weight.animal",
            "pe": "birth_weight.dam",
            "maternal": "birth_weight.maternal",
            "pen": "birth_weight.pen",
            "herd": "birth_weight.herd",
        },
    ),
}
ORDERS = {
    ("bivariate", "genetic"): ["wwg.animal", "pwg.animal"],
    ("bivariate", "residual"): ["wwg.residual", "pwg.residual"],
    ("maternal", "genetic"): ["birth_weight.animal", "birth_weight.maternal"],
}


def mrode(shared, name):
    """The model, the book's values, and the component that each of them belongs to."""
    folder = shared / "data/mrode" / name
    formulas, known, components = MRODE[name]
    book = reference(folder)
    covariance = {
        matrix: {"known": book["known"][key], "order": ORDERS.get((name, matrix))}
        for matrix, key in ({"residual": "var_residual"} | known).items()
    }
    tables = {name: folder / f"{name}.csv" for name in ("data", "pedigree")}
    return jaxgen.Model(*formulas, covariance=covariance, **tables), book, components


@pytest.mark.validation
@pytest.mark.parametrize("name", MRODE)
def test_mrodes_examples(shared, name):
    model, book, components = mrode(shared, name)
    fit = jaxgen.fit(model, cycles=200_000, quiet=True)
    breeding_values = fit.breeding_values().rename(columns={"id": "level"})
    effects = pd.concat([breeding_values, fit.effects()]).set_index(["component", "level"])
    recorded_draws = 4 * 200_000 / 5  # five cycles apart, and so at least as good as independent for a mean
    for key, component in components.items():
        for level, value in book["values"][key].items():
            mean, sd = effects.loc[(component, level), ["mean", "sd"]]
            assert abs(mean - value) <= bound(40) * sd / np.sqrt(recorded_draws) + book["tolerance"], (component, level)
            printed_sds = book["values"].get(f"{key}_sd")
            if printed_sds:
                assert abs(sd / printed_sds[level] - 1) < bound(40) / np.sqrt(recorded_draws)


def script(shared, name, *words):
    words = [sys.executable, "-B", shared / "yardstick" / name, *words]
    return subprocess.run(list(map(str, words)), capture_output=True, text=True, check=False)


def workload(shared, name, folder, seed=1):
    script(shared, "workloads.py", name, folder, "--seed", seed).check_returncode()
    return folder / "model.toml"


YARDSTICK = "gain", "calving", "calving_herds", "t_link", "crossbred", "litters", "cells", "cells_split", "uniformity"


@pytest.mark.validation
@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize("name", YARDSTICK)
def test_the_yardstick_passes(shared, tmp_path, request, name, seed):
    assert jaxgen.fit(workload(shared, name, tmp_path, seed), out=tmp_path / "run", quiet=True).converged
    if (name, seed) == ("litters", 2):
        reason = "these records put var[size.animal] at a quarter of its truth, by REML too, so intervals are narrow"
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    score = script(shared, "score.py", tmp_path, tmp_path / "run")
    assert score.returncode == 0, score.stdout + score.stderr


@pytest.mark.validation
@pytest.mark.filterwarnings("ignore::jaxgen.errors.ConvergenceWarning")
def test_cardosos_model_5_ranks_first_on_crossbred(shared, tmp_path):
    path = workload(shared, "crossbred", tmp_path)
    trait = tomllib.loads(path.read_text())["trait"][0]
    fits = {}
    for number, (variance, tails) in enumerate(product(["1", trait["variance"]], ["normal", "t", "slash"]), 1):
        if number < 6:
            variant = trait | {"variance": variance, "tails": tails}
            fits[f"model {number}"] = jaxgen.fit(path, trait=[variant], warmup=100, cycles=250, chains=2, quiet=True)
    criteria = jaxgen.compare(**fits).criteria()
    assert criteria.index[0] == criteria["lpml"].idxmax() == "model 5"
    # DIC ties it with model 4, whose animals' effects take up the outliers.
    assert criteria["dic"].drop("model 4").idxmin() == "model 5"


@pytest.mark.validation
@pytest.mark.filterwarnings("ignore::jaxgen.errors.ConvergenceWarning")
def test_varonas_check_finds_the_residual_recursion_of_litters(shared, tmp_path):
    path = workload(shared, "litters", tmp_path)
    size, weight = tomllib.loads(path.read_text())["trait"]
    keys = {"trait": [size, weight | {"checks": "recursion"}], "recursion": {"paths": "size -> weight", "levels": []}}
    check = jaxgen.fit(path, cycles=500, quiet=True, **keys).checks().loc["recursion[size.residual,weight]"]
    assert check["q97.5"] < 0
    assert abs(check["mean"] + 0.034) < 4 * check["sd"]


@pytest.mark.validation
def test_chapter_2_laplace_agrees_with_mcmc_on_calving(shared, tmp_path):
    path = workload(shared, "calving", tmp_path)
    fit = jaxgen.fit(path, ess=2000, quiet=True)
    solution = jaxgen.solve(path, variances="laplace", quiet=True)
    posterior = fit.summary().filter(regex=r"^(var|cov|cor|h2)", axis=0).query("sd > 0")
    assert ((solution.summary()["estimate"][posterior.index] - posterior["mean"]).abs() < posterior["sd"]).all()
    assert (jaxgen.compare(fit, solution).rankings()["correlation"] > 0.99).all()
