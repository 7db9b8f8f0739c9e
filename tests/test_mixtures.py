"""Mixture traits, and their theory."""

import jax
import numpy as np
import pytest
from scipy import stats

import jaxgen
from jaxgen import theory
from jaxgen.mcmc.start import Starts
from jaxgen.problem.problem import read_problem
from jaxgen.theory import Mixture, MixtureTrait
from tests import cases
from tests.running import fit_example
from tests.test_known_variances import bound
from tests.test_log_density import fixed_part


def test_the_likelihood_against_a_plain_sum_over_components():
    case = cases.case("infected")
    with jax.enable_x64(True):
        posterior = jaxgen.Posterior(case.model(), precision="float64")
        design = posterior.design
        position = jax.tree.map(np.asarray, posterior.start(1).position)
        (state,) = position.traits
        parameters = state.parameters.replace(log_ratios=np.array([0.4]), membership=np.array([0.3]))
        position = position._replace(traits=(state._replace(parameters=parameters),))
        deviance = float(design.deviance(design.errors(position)))
    named = posterior.parameters(position)
    effects = posterior.effects(position)
    is_recorded = case.data["y"].notna()

    def by_row(component):
        return effects.set_index(["component", "level"])["value"][component].reindex(case.data["id"]).to_numpy()

    male = (case.data["sex"] == "M").to_numpy()
    liability = named["membership[y.sex=M]"] * (male - male[is_recorded].mean()) + by_row("y.membership.animal")
    density = 0
    for k, sign in (1, -1), (2, 1):
        shift = named.get(f"shift[y.{k}]", 0)
        mean = fixed_part(case, effects, "y") + by_row(f"y.{k}.id") + by_row(f"y.{k}.animal") + shift
        share = stats.norm.cdf(sign * (liability - parameters.cuts))
        density += share * stats.norm.pdf(case.data["y"], mean, named[f"var[y.{k}.residual]"] ** 0.5)
    in_users_units = -0.5 * deviance - is_recorded.sum() * np.log(posterior.problem.records.units[0])
    assert in_users_units == pytest.approx(np.log(density[is_recorded]).sum())


@pytest.mark.validation
def test_the_cells_example_its_memberships_and_its_theory(tmp_path):
    fit = fit_example("cells", tmp_path, cycles=300)
    records = fit.records()
    share = fit.summary().loc["proportion[scs.2]"]
    assert not fit.run["warnings"]
    assert abs(records["membership"].mean() - share["mean"]) < share["sd"]
    assert records["membership"].corr(records["observed"], method="spearman") > 0.7
    assert {"scs.animal", "scs.membership.animal"} == set(fit.breeding_values()["component"])

    trait = MixtureTrait.from_fit(fit, "scs")
    np.testing.assert_allclose(theory.heritability(trait), fit.draws("h2[scs]"))
    np.testing.assert_allclose(theory.offspring_parent_regression(trait), fit.draws("h2[scs]") / 2)
    assert theory.best_predictor(trait, np.zeros((5, 1, 1))).shape == (5, *fit.draws("h2[scs]").shape)


@pytest.mark.validation
@pytest.mark.filterwarnings("ignore::jaxgen.errors.ConvergenceWarning")
def test_labels_keep_their_order_and_a_spare_component_is_reported():
    rng = np.random.default_rng(0)
    y = rng.normal(size=400) + 5 * (rng.random(400) < 0.3)
    fit = jaxgen.fit("y ~ 1", family="mixture", components=3, data={"y": y}, cycles=2000, quiet=True)
    assert ((fit.draws("shift[y.2]") > 0) & (fit.draws("shift[y.2]") < fit.draws("shift[y.3]"))).all()
    assert "The records support fewer components" in fit.run["warnings"][0]
    assert fit.run["warnings"][0] in repr(fit)
    records = fit.records()
    np.testing.assert_allclose(records["membership"], records["membership_2"] + records["membership_3"])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"components": 3}, "needs family = .mixture"),
        ({"family": "mixture", "by_component": "genetic"}, "no covariance matrix 'genetic'"),
        ({"family": "mixture", "membership": "0 + x"}, "cannot be removed"),
        ({"family": "mixture", "components": 11}, "less than or equal to 10"),
        ({"family": "mixture", "components": 3, "known": {"shift[y.3]": 2}}, "the ones below it"),
    ],
)
def test_bad_mixtures_are_refused(keys, message):
    with pytest.raises(jaxgen.InputError, match=message):
        jaxgen.check("y ~ 1", data={"y": [1, 2, 4.5], "x": [0.5, 1, 3]}, **keys)


GENES = Mixture([0.3, 0.7], [-0.7, 0.3], [0.2, 0.9])
RESIDUALS = Mixture([0.8, 0.15, 0.05], [0, 2, 5], [1, 0.5, 2])
TRAIT = MixtureTrait.independent(GENES, RESIDUALS)
ANIMALS = 2_000_000


def draw(mixture, rng):
    component = rng.choice(len(mixture.means), ANIMALS, p=mixture.proportions)
    return rng.normal(mixture.means[component], mixture.variances[component] ** 0.5), component


def assert_mean(values, expected):
    assert abs(values.mean() - expected) < bound(20) * values.std() / len(values) ** 0.5


def test_the_theory_against_simulation():
    rng = np.random.default_rng(0)
    a, component = draw(GENES, rng)
    e, _ = draw(RESIDUALS, rng)
    y = a + e
    phenotype = TRAIT.phenotype
    assert_mean(y, phenotype.mean)
    assert_mean((y - phenotype.mean) ** 2, phenotype.variance)
    assert_mean((a - GENES.mean) ** 2, theory.heritability(TRAIT) * phenotype.variance)
    assert_mean((abs(y - 1) < 0.02) / 0.04, phenotype.density(1))
    for low in -2, 0.5, 4:
        near = (low < y) & (y < low + 0.5)
        errors = a[near] - theory.best_predictor(TRAIT, y[near])
        assert_mean(errors, 0)
        assert_mean(errors**2 - theory.prediction_variance(TRAIT, y[near]), 0)

    parent_average = (a + draw(GENES, rng)[0]) / 2
    mendelian = rng.normal(0, (GENES.variance / 2) ** 0.5, ANIMALS)
    offspring = parent_average + mendelian + draw(RESIDUALS, rng)[0]
    assert_mean((y - phenotype.mean) * offspring, theory.offspring_parent_regression(TRAIT) * phenotype.variance)
    selection = theory.truncation_selection(TRAIT, 2.5)
    assert_mean(y > 2.5, selection.proportion)
    assert_mean(y[y > 2.5] - phenotype.mean, selection.differential)
    assert_mean(a[y > 2.5] - GENES.mean, selection.realised * selection.differential)

    slopes = np.array([0.2, 0.5]) / GENES.variances
    unexplained_sds = (2 - slopes**2 * GENES.variances) ** 0.5
    other = slopes[component] * (a - GENES.means[component]) + rng.normal(0, unexplained_sds[component])
    assert_mean(other * a / (2 * GENES.variance) ** 0.5, theory.correlation_with_gaussian(GENES, [0.2, 0.5], 2))


def test_the_papers_figures():
    def regression(variance, distance):
        trait = MixtureTrait.independent(Mixture(1, 0, variance), Mixture([0.5] * 2, [0, distance], 1))
        return theory.offspring_parent_regression(trait)

    np.testing.assert_allclose([regression(1, distance) for distance in (0, 1, 2)], [0.25, 0.222, 0.167], atol=5e-4)
    falls = [1 - regression(0.1, distance) / regression(0.1, 0) for distance in (1, 2)]
    np.testing.assert_allclose(falls, [0.18, 0.47], atol=0.01)  # the paper cuts its percentages off
    share = np.linspace(0, 1, 11)[:, None]
    correlation = theory.correlation_with_gaussian(Mixture(np.hstack([share, 1 - share]), 0, [1, 2]), 0.7, 1)
    assert (np.diff(correlation) > 0).all()
    np.testing.assert_allclose(correlation[[0, -1]], [0.7 / 2**0.5, 0.7])


def test_no_cow_starts_with_her_infected_mean_below_her_healthy_one():
    """From there, a cow with records of both kinds can keep their labels swapped for thousands of cycles."""
    rng = np.random.default_rng(0)
    cow = np.repeat(np.arange(2000), 3)
    score = rng.normal(size=2000)[cow] + 3.5 * (rng.random(len(cow)) < 0.1) + rng.normal(size=len(cow))
    trait = jaxgen.Trait("score ~ (1 | cow)", family="mixture", by_component=["cow", "residual"])
    starts = Starts(read_problem(jaxgen.Model(trait, data={"cow": cow, "score": score})))
    for _ in range(20):
        start = starts.draw(rng)
        healthy, infected = start.random[0].root @ start.random[0].standardised
        assert (healthy < infected + start.traits[0].parameters.shifts).all()
