"""Ordinal, heavy-tailed, heteroskedastic and censored traits: their densities, their inputs and what they report."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, stats

import jaxgen
from jaxgen.problem.problem import read_problem
from jaxgen.results.tables.summary import summary_table
from jaxgen.simulation.herdbook import breed
from tests import cases
from tests.test_known_variances import bound
from tests.test_log_density import covariance, fixed_part


class Dense:
    """A position in the user's terms, and each record's mean and residual scale worked out from the tables."""

    def __init__(self, case, posterior, position):
        self.case = case
        self.named = posterior.parameters(position)
        effects = posterior.effects(position)
        self.means = {trait: self._means(trait, effects) for trait in case.fixed}
        by_trait = zip(case.fixed, posterior.problem.families, position.traits, strict=True)
        self.scales = {trait: self._scales(trait, labelled, state) for trait, labelled, state in by_trait}

    def _means(self, trait, effects):
        values = effects.set_index(["component", "level"])["value"]
        means = fixed_part(self.case, effects, trait)
        for components in self.case.random.values():
            for name, column, _ in components:
                if name.startswith(f"{trait}."):
                    means += values[name].reindex(self.case.labels(column)).to_numpy()
        return means

    def _scales(self, trait, labelled, state):
        case = self.case
        variance = self.named.get(f"ratio[{trait}.sex=M]", 1) ** (case.data["sex"] == "M")
        variance *= self.named.get(f"ratio[{trait}.x]", 1) ** case.data["x"] / case.values(case.weights.get(trait))
        for (group, levels), log_scalings in zip(labelled.scalings.items(), state.scalings, strict=True):
            variance *= pd.Series(np.exp(log_scalings), levels).reindex(case.labels(group)).to_numpy()
        return np.sqrt(variance.to_numpy() * self.named[f"var[{trait}.residual]"])

    def bounds(self, trait):
        y = self.case.data[trait].to_numpy()
        keys = self.case.keys[trait]
        if "categories" in keys:
            from_second = [self.named[f"threshold[{trait}.{k}]"] for k in range(2, len(keys["categories"]))]
            thresholds = [-np.inf, 0, *from_second, np.inf]
            category = np.nan_to_num(y - keys["categories"][0]).astype(int)
            return np.take(thresholds, category), np.take(thresholds, category + 1)
        side = self.case.data["side"].to_numpy() if "censored" in keys else ""
        return np.where(side == "left", -np.inf, y), np.where(side == "right", np.inf, y)

    def probability(self, trait, row, conditional_mean=0.0, conditional_sd=1.0):
        """One record's probability, or its density if it is exact, with its weight integrated out numerically."""
        lower, upper = (bound[row] for bound in self.bounds(trait))
        nu = self.named[f"nu[{trait}]"]
        weights = stats.gamma(nu / 2, scale=2 / nu) if self.case.keys[trait]["tails"] == "t" else stats.beta(nu, 1)
        normal_scores = np.linspace(-8, 8, 801)
        scale = self.scales[trait][row] / np.sqrt(weights.ppf(stats.norm.cdf(normal_scores)))
        latent = stats.norm(self.means[trait][row] + conditional_mean * scale, conditional_sd * scale)
        by_weight = latent.pdf(lower) if lower == upper else latent.cdf(upper) - latent.cdf(lower)
        return integrate.trapezoid(by_weight * stats.norm.pdf(normal_scores), normal_scores)


def somewhere(posterior):
    """A position with effects on the residual variances, and with correlated residuals."""
    rng = np.random.default_rng(4)
    position = jax.tree.map(np.asarray, posterior.start(2).position)
    states = []
    for state in position.traits:
        variance = rng.normal(0, 0.3, state.parameters.variance.shape)
        states.append(state._replace(parameters=state.parameters.replace(variance=variance)))
    root = position.residual_root
    if len(root) > 1:
        root = np.linalg.cholesky(0.6 * np.eye(len(root)) + 0.4) * np.diag(root)[:, None]
    return position._replace(traits=tuple(states), residual_root=root)


@pytest.mark.parametrize("name", ["scores", "binary", "limits", "robust"])
def test_the_likelihood_against_numerical_integration(name):
    case = cases.case(name)
    with jax.enable_x64(True):
        posterior = jaxgen.Posterior(case.model(), precision="float64")
        design = posterior.design
        position = somewhere(posterior)
        deviance = float(jax.jit(lambda position: design.deviance(design.errors(position)))(position))
    dense = Dense(case, posterior, position)
    expected = sum(np.log(dense.probability("y", row)) for row in range(len(case.data)))
    records = posterior.problem.records
    in_users_units = -0.5 * deviance - (records.censoring == 0).sum() * np.log(records.units[0])
    assert in_users_units == pytest.approx(expected, abs=1e-3)


def test_a_records_density_given_the_other_traits():
    case = cases.case("mixed")
    with jax.enable_x64(True):
        posterior = jaxgen.Posterior(case.model(), precision="float64")
        design = posterior.design
        position = somewhere(posterior)

        def log_predictive(position):
            return design.conditional_likelihood(0, design.errors(position)).log_predictive(position.traits[0])

        computed = jax.jit(log_predictive)(position).tolist()
    dense = Dense(case, posterior, position)
    correlation = covariance(dense.named, case.orders["residual"])
    correlation /= np.sqrt(np.outer(np.diag(correlation), np.diag(correlation)))
    latent = position.traits[1].latent * posterior.problem.records.units[1]
    errors_of_w = (latent - dense.means["w"]) / dense.scales["w"] * np.exp(-position.traits[1].inflation / 2)
    errors_of_v = (case.data["v"] - dense.means["v"]) / dense.scales["v"]
    errors = np.array([np.where(case.data["w"].notna(), errors_of_w, np.nan), errors_of_v])
    for row in np.flatnonzero(case.data["y"].notna()):
        others = 1 + np.flatnonzero(~np.isnan(errors[:, row]))
        slopes = np.linalg.solve(correlation[np.ix_(others, others)], correlation[others, 0])
        conditional_mean = slopes @ errors[others - 1, row]
        conditional_sd = np.sqrt(1 - slopes @ correlation[others, 0])
        expected = dense.probability("y", row, conditional_mean, conditional_sd)
        assert computed[row] == pytest.approx(np.log(expected), abs=2e-3)


def categories_of(values, **keys):
    records = read_problem("y ~ 1", family="ordinal", data={"y": values}, **keys).records
    return records.categories[0], records.response[0].tolist()


def test_categories_take_any_labels():
    assert categories_of([10, 2, 2, 5]) == (["2", "5", "10"], [2, 0, 0, 1])
    assert categories_of(["yes", "no", "Yes"]) == (["no", "Yes"], [1, 0, 1])
    assert categories_of(["hard", "easy", "Vet"], categories=["easy", "hard", "vet"])[1] == [1, 0, 2]
    assert categories_of(["3.0", "1", "2"], categories=[3, 2, 1])[1] == [0, 2, 1]


@pytest.mark.parametrize(
    ("values", "keys", "message"),
    [
        ([1, 2, 4], {"categories": [1, 2, 3, 4]}, "no usable record of y is in category '3'"),
        ([1, 2, 3], {"count": "n"}, "row 2: '0.5' .* not a count"),
        (["a", "b", "c"], {}, r'categories = \["a", "b", "c"\]'),
        (["a", "b", "x"], {"categories": ["a", "b"]}, "row 3: 'x' .* not one of the categories"),
        (["1", "2", "lost"], {}, "row 3: 'lost'"),
        ([1, 1, 1], {}, "needs two categories"),
        ([1, 2, 3], {"covariance": {"residual": {"known": 2}}}, "its residual variance is 1"),
        ([1, 2, 3], {"family": "gaussian", "censored": "n"}, "row 1: '1' .* neither 'left' nor 'right'"),
    ],
)
def test_bad_records_are_refused(values, keys, message):
    with pytest.raises(jaxgen.InputError, match=message):
        jaxgen.check("y ~ 1", data={"y": values, "n": [1, 0.5, 2]}, **{"family": "ordinal"} | keys)


def test_a_score_that_never_occurs_is_pointed_out():
    assert "no record with score 3" in jaxgen.check("y ~ 1", family="ordinal", data={"y": [1, 2, 4, 5]})


def test_counts_are_repeated_records():
    rng = np.random.default_rng(0)
    cells = pd.DataFrame({"pen": np.repeat(list("abcdef"), 3), "y": [1, 2, 3] * 6, "n": rng.integers(1, 9, 18)})
    options = {"family": "ordinal", "cycles": 500, "quiet": True}
    counted = jaxgen.fit("y ~ (1 | pen)", data=cells, count="n", **options)
    repeated = jaxgen.fit("y ~ (1 | pen)", data=cells.loc[cells.index.repeat(cells["n"])], **options)
    pd.testing.assert_frame_equal(counted.summary(), repeated.summary())
    assert counted.records()["count"].tolist() == cells["n"].tolist()
    assert counted.run["criteria"] == repeated.run["criteria"]


@pytest.mark.validation
def test_classes_with_only_extreme_scores_converge_and_category_probabilities_follow_the_sires():
    rng = np.random.default_rng(1)
    rows = 1500
    sire = rng.integers(30, size=rows)
    pen = rng.choice(list("abcd"), rows, p=[0.45, 0.45, 0.07, 0.03])
    herd = rng.integers(150, size=rows)
    liability = rng.normal(0, 0.4, 30)[sire] + rng.normal(0, 0.7, 150)[herd] + rng.normal(size=rows)
    score = np.select([pen == "c", pen == "d"], [0, 2], np.searchsorted([0, 1], liability))
    data = pd.DataFrame({"y": score, "pen": pen, "sire": sire + 1, "herd": herd})
    pedigree = {"id": np.arange(1, 31), "sire": [0] * 30, "dam": [0] * 30}
    fit = jaxgen.fit(
        "y ~ pen + factor(herd) + sire(sire)", family="ordinal", data=data, pedigree=pedigree, save="y.sire", quiet=True
    )
    assert fit.converged
    effects = fit.effects().set_index(["component", "level"])["mean"]
    assert -9 < effects["y.pen", "c"] < -2.5 < 2.5 < effects["y.pen", "d"] < 9

    probabilities = fit.probabilities().pivot(index="id", columns="category", values="probability")
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-6)
    values = fit.breeding_values("y.sire").set_index("id").loc[probabilities.index]
    average = fit.records()["fitted"].mean() - values.loc[data["sire"].astype(str), "mean"].mean()
    expected = stats.norm.cdf(-(average + values["mean"]) / np.sqrt(1 + values["sd"] ** 2))
    # The normal approximation leaves out the error of the average.
    np.testing.assert_allclose(probabilities["0"], expected, atol=0.01)
    assert fit.animals().set_index("id")["progeny"].to_dict() == data["sire"].astype(str).value_counts().to_dict()


@pytest.mark.validation
@pytest.mark.parametrize("seed", range(1, 7))
def test_a_binary_animal_model_with_single_records_has_a_sound_heritability(seed):
    rng = np.random.default_rng(seed)
    book = breed(rng, births=400, years=6, herds=1, sires=15)
    liability = -0.6 + book.breeding_values(rng, 3 / 7)[0] + rng.normal(size=len(book.year))
    data = {"id": book.pedigree.ids, "y": liability > 0}
    fit = jaxgen.fit("y ~ animal(id)", family="ordinal", data=data, pedigree=book.table(), quiet=True)
    h2 = fit.summary().loc["h2[y]"]
    assert fit.converged
    assert abs(h2["mean"] - 0.3) < 4 * h2["sd"] < 0.3


def test_censored_regression_agrees_with_maximum_likelihood():
    rng = np.random.default_rng(2)
    rows = 4000
    x = rng.normal(size=rows)
    y = 10 + 2 * x + rng.normal(0, 3, rows)
    side = np.select([y < 7, y > 12], ["left", "Right"], "")
    y = y.clip(7, 12)
    fit = jaxgen.fit("y ~ x", censored="side", data={"y": y, "x": x, "side": side}, ess=4000, quiet=True)

    def deviance(values):
        intercept, slope, variance = values
        latent = stats.norm(intercept + slope * x, np.sqrt(variance))
        if_censored = [latent.logcdf(y), latent.logsf(y)]
        return -2 * np.select([side == "left", side == "Right"], if_censored, latent.logpdf(y)).sum()

    best = optimize.minimize(deviance, [10, 2, 9])
    variance = fit.summary().loc["var[y.residual]"]
    estimates = pd.concat([fit.effects()[["mean", "sd"]], variance[["mean", "sd"]].to_frame().T])
    # A mean and a mode differ by O(1/√n) of an SD.
    assert (np.abs(estimates["mean"] - best.x) < 0.2 * estimates["sd"]).all()
    assert fit.run["criteria"]["dic"] == pytest.approx(best.fun + 6, abs=0.5)
    np.testing.assert_allclose(fit.records()["fitted"], best.x[0] + best.x[1] * x, atol=0.03)


@pytest.mark.validation
@pytest.mark.parametrize("tails", ["t", "slash"])
def test_outliers_get_the_smallest_weights(tails):
    y = np.random.default_rng(3).normal(100, 5, 300)
    y[[7, 80, 200]] = 160, 20, 1000
    fit = jaxgen.fit("y ~ 1", tails=tails, data={"y": y}, quiet=True)
    assert fit.converged
    assert fit.records().nsmallest(3, "outlier_weight")["row"].tolist() == [201, 81, 8]
    assert abs(fit.effects()["mean"].item() - np.median(y)) < 1


def test_heritabilities_by_class_count_the_tails_and_the_ratios():
    case = cases.case("animal")
    keys = {"tails": "t", "nu": 4, "variance": "sex", "data": case.data, "pedigree": case.pedigree}
    parameters = read_problem("y ~ animal(id)", **keys).parameters
    (values,) = parameters.template.family_parameters
    named = parameters(parameters.template._replace(family_parameters=[values.replace(variance=np.array([0.4]))]))
    genetic = named["var[y.animal]"]
    residual = named["var[y.residual]"] * 4 / (4 - 2)
    assert named["h2[y.sex=F]"] == pytest.approx(genetic / (genetic + residual))
    assert named["h2[y.sex=M]"] == pytest.approx(genetic / (genetic + residual * named["ratio[y.sex=M]"]))
    assert named["h2[y.sex=M]"] < named["h2[y]"] < named["h2[y.sex=F]"]


def test_an_infinite_cv_puts_no_nan_in_a_summary():
    alpha = 1 + np.exp(np.random.default_rng(0).normal(size=(4, 500)))
    with np.errstate(divide="ignore"):
        row = summary_table({"cv[y.herd]": np.maximum(alpha - 2, 0) ** -0.5}).iloc[0]
    assert not row.isna().any()
    assert np.isfinite(row["q2.5"]) and row["mean"] == np.inf


@pytest.mark.validation
def test_small_fixed_classes_leave_a_threshold_animal_model_unbiased():
    formula = "y ~ group + animal(id)"
    truth = {"var[y.animal]": 0.4, "threshold[y.2]": 1, "mean[y]": 0.5}
    simulated = jaxgen.simulate(formula, truth, family="ordinal", herdbook={"classes": {"group": 500}})
    fit = jaxgen.fit(
        formula, family="ordinal", data=simulated.data, pedigree=simulated.pedigree, ess=50, chains=2, quiet=True
    )
    heritability = fit.summary().loc["h2[y]"]
    assert abs(heritability["mean"] - simulated.truth["h2[y]"]) < bound(1) * heritability["sd"]
