"""The variances of scores, counts and memberships must not depend on how many fixed classes their records lie in."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy import stats

import jaxgen
from benchmarks.awkward import records
from benchmarks.awkward.designs import DESIGNS, progeny_test
from benchmarks.awkward.study import MERIT, errors, methods, summarised
from tests import cases
from tests.test_known_variances import bound

ANIMAL = "sex + herd + animal(id)"
SIRE = "sex + herd + sire(sire)"
MCMC = {"chains": 2, "ess": 100, "quiet": True}


def test_300_binary_records_in_30_classes_agree_with_nuts(shared):
    """NUTS gave 0.33 for a true 0.27, with an interval of 0.09 to 0.58. A prior on the residual's scale gives 0.99."""
    fit = jaxgen.fit(shared / "cases/answers/threshold_classes/model.toml", ess=1000, quiet=True)
    h2 = fit.summary().loc["h2[y]"]
    assert fit.converged
    assert not fit.run["warnings"]
    assert abs(h2["mean"] - 0.33) < bound(1) * h2["mcse"] + 0.005


@pytest.mark.validation
def test_records_that_say_nothing_leave_the_prior_as_it_was():
    """Each sire has one calf. Each of 25 classes and 4 thresholds would raise h²."""
    rng = np.random.default_rng(0)
    sires = [f"s{k}" for k in range(200)]
    data = {"sire": sires, "herd": [f"h{k % 25}" for k in range(200)], "y": rng.integers(5, size=200)}
    prior = {"var[y.sire]": {"lognormal": {"mean": -2, "sd": 0.5}}}
    fit = jaxgen.fit("y ~ herd + (1 | sire)", family="ordinal", data=data, prior=prior, ess=1000, quiet=True)
    logs = np.log(fit.draws("var[y.sire]"))
    # The sires' spread in the sample differs a little from their variance, and wide priors gain by that alone.
    assert abs(logs.mean() + 2) < bound(2) * 0.5 / np.sqrt(1000) + 0.02
    assert abs(logs.std() / 0.5 - 1) < bound(2) / np.sqrt(2 * 1000)


@pytest.mark.validation
@pytest.mark.parametrize(
    ("family", "terms", "sires", "widest"),
    [
        ("binary", ANIMAL, 300, 0.05),
        ("ordinal", SIRE, 100, 0.07),
        ("poisson", ANIMAL, 300, 0.05),
    ],
)
def test_thousands_of_classes_of_four_leave_the_heritability_sound(family, terms, sires, widest):
    """A posterior SD above `widest` would hold the truth by its width alone."""
    design = progeny_test(sires, 16_000, 4000, terms)
    simulated = records.simulate(design, records.FAMILIES[family], np.random.default_rng(0))
    fit = jaxgen.fit(simulated.formula, **simulated.keys, **MCMC)
    h2 = fit.summary().loc["h2[y]"]
    assert fit.converged
    assert abs(h2["mean"] - simulated.truth["h2[y]"]) < bound(3) * h2["sd"]
    assert h2["sd"] < widest

    component = "y.sire" if design.is_sire_model else "y.animal"
    values = fit.breeding_values(component).set_index("id").loc[design.rows["sire"].unique()]
    z = (values["mean"] - simulated.merit[values.index]) / values["sd"]
    assert abs(z.std() - 1) < bound(3) / np.sqrt(2 * sires)


@pytest.mark.validation
def test_the_levels_of_pooled_classes_say_nothing_about_the_sires_in_them():
    """Two regions use different sires, and one has far better herds. As random effects, they would lift its sires."""
    design = progeny_test(40, 2000, 200, SIRE, sires_by_herd=True)
    rng = np.random.default_rng(0)
    in_north = np.arange(2000) < 1000
    shuffled = np.concatenate([rng.permutation(1000), 1000 + rng.permutation(1000)])
    rows = design.rows.assign(herd=design.rows["herd"].to_numpy()[shuffled])
    design = replace(design, rows=rows, fixed_part=1.5 * in_north - 0.75)
    simulated = records.simulate(design, records.ordinal, rng)
    fit = jaxgen.fit(simulated.formula, **simulated.keys, save="genetic", quiet=True)

    draws = fit.posterior["y.sire"]
    north = draws.sel({"y.sire_label": rows["sire"][in_north].unique()}).mean("y.sire_label")
    assert abs(north.mean()) < bound(1) * north.std() / np.sqrt(400)


@pytest.mark.validation
def test_many_classes_of_membership_leave_its_variance_sound():
    rng = np.random.default_rng(0)
    cow = np.arange(1200) // 2
    herd = rng.integers(60, size=1200)
    is_infected = rng.normal(-0.6, 0.4, 60)[herd] + rng.normal(0, 0.7, 600)[cow] + rng.normal(size=1200) > 0
    data = {"y": 6 * is_infected + rng.normal(size=1200), "cow": cow, "herd": [f"h{k}" for k in herd]}
    fit = jaxgen.fit("y ~ 1", family="mixture", membership="herd + (1 | cow)", data=data, **MCMC)
    variance = fit.summary().loc["var[y.membership.cow]"]
    assert abs(variance["mean"] - 0.49) < bound(1) * variance["sd"]
    assert variance["sd"] < 0.3  # twice that of a tetrachoric correlation of 600 pairs


@pytest.mark.validation
@pytest.mark.parametrize("herds", [8, 100])
def test_a_class_whose_records_are_all_censored_has_a_bounded_effect(herds):
    """Under a flat prior it would drift without end."""
    rng = np.random.default_rng(0)
    herd = np.arange(800) % herds
    values = 50 + rng.normal(0, 5, herds)[herd] + rng.normal(0, 10, 800)
    limits = np.where(herd == 1, values - 5, 70)
    data = {"y": np.minimum(values, limits), "side": np.where(values > limits, "right", ""), "herd": herd}
    fit = jaxgen.fit("y ~ factor(herd)", censored="side", data=data, quiet=True)
    residual = fit.summary().loc["var[y.residual]"]
    assert fit.converged
    assert abs(residual["mean"] - 100) < bound(2) * residual["sd"] < 30
    assert fit.effects()["sd"].max() < 5 * np.std(data["y"])  # the prior's


def test_the_density_of_pooled_classes_is_a_multivariate_t():
    case = cases.case("cases_by_day")
    with jax.enable_x64(True):
        (classes,) = jaxgen.Posterior(case.model(), precision="float64").design.families[0].pooled
        predictors = np.random.default_rng(0).normal(size=(2, len(case.data)))
        computed = [float(classes.log_density(row, 1)) for row in predictors]
    centre = np.log(case.data["y"].mean())
    prior = stats.multivariate_t(np.full(40, centre), 0.05 * (np.eye(40) + 100), df=1)
    expected = [prior.logpdf(case.data.assign(x=row).groupby("day")["x"].mean()) for row in predictors]
    assert computed[1] - computed[0] == pytest.approx(expected[1] - expected[0])


@pytest.mark.validation
@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize(
    ("family", "method"), [(name, method) for name in records.FAMILIES for method in methods(name)]
)
def test_no_method_is_off_by_more_than_its_standard_error_in_an_awkward_design(design, family, method):
    """Nor are its standard errors too wide. Few records leave a posterior that is mostly the prior, and so wider."""
    replicates = errors(design, family, method, replicates=20)
    if replicates["refusal"].count() > 10:
        assert method != "fit"
        return
    table = summarised(replicates).drop(MERIT)
    assert (table["bias"].abs() < table["se"] * (1 + bound(4) / np.sqrt(table["replicates"]))).all()
    spread = replicates.groupby("parameter")["error"].std()[table.index]
    least = np.sqrt(stats.chi2.ppf(1e-5, table["replicates"] - 1) / (table["replicates"] - 1))
    assert design == "few_records" or (spread > least * table["se"]).all()
