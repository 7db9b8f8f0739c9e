"""Laplace's method and EM are refused or corrected where they would be biased, and kept where they are not."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import jaxgen
from benchmarks.awkward import records
from benchmarks.awkward.designs import DESIGNS
from jaxgen.mme import run
from jaxgen.mme.variances import soundness
from tests import cases
from tests.test_peers import workload
from tests.test_recursion import two_traits


@pytest.mark.parametrize("method", ["laplace", "em", "reml", None])
@pytest.mark.parametrize(
    ("design", "reason"), [("selected", "fewer than 3 records for each level"), ("few_sires", "401 fixed effects")]
)
def test_sparse_scores_are_sent_to_mcmc(design, reason, method):
    simulated = records.simulate(DESIGNS[design](), records.binary, np.random.default_rng(0))
    with pytest.raises(jaxgen.InputError, match="'jaxgen fit'") as refusal:
        jaxgen.solve(simulated.formula, variances=method, **simulated.keys)
    assert (reason in str(refusal.value)) == (method in ("laplace", "em"))
    assert "--variances laplace." not in str(refusal.value)


@pytest.mark.parametrize("family", ["t", "censored", "poisson"])
def test_single_records_in_small_classes_are_sent_to_mcmc_in_any_family(family):
    simulated = records.simulate(DESIGNS["small_classes"](), records.FAMILIES[family], np.random.default_rng(0))
    with pytest.raises(jaxgen.InputError, match="301 fixed effects for only 1,500 records"):
        jaxgen.solve(simulated.formula, variances="laplace", **simulated.keys)


def litters(count, size):
    rng = np.random.default_rng(0)
    is_ill = rng.normal(0, 0.8, (count, 1)) + rng.normal(size=(count, size)) > 0.5
    data = {"y": is_ill.ravel(), "litter": np.repeat([f"l{k}" for k in range(count)], size)}
    return is_ill.sum(axis=1), {"family": "ordinal", "data": data, "quiet": True}


def test_the_estimated_bias_is_that_against_quadrature_and_a_large_one_is_refused(monkeypatch):
    ill, keys = litters(5000, 4)
    with pytest.raises(jaxgen.InputError, match=r"var\[y.litter\] too low.*'jaxgen fit'"):
        jaxgen.solve("y ~ (1 | litter)", variances="laplace", **keys)

    def deviance(point):
        nodes = np.linspace(-6, 6, 101)
        probabilities = stats.binom.pmf(np.arange(5)[:, None], 4, special.ndtr(point[0] + point[1] * nodes))
        return -np.log(probabilities @ stats.norm.pdf(nodes))[ill].sum()

    estimated = []
    monkeypatch.setattr(run, "largest_bias", lambda *arguments: estimated.append(soundness._biases(*arguments)))
    estimate, error = jaxgen.solve("y ~ (1 | litter)", variances="laplace", **keys).summary().loc["var[y.litter]"]
    true_bias = (estimate - optimize.minimize(deviance, [-0.5, 0.8]).x[1] ** 2) / error
    assert 0.5 < estimated[0]["var[y.litter]"] / true_bias < 2  # it has only the series' next terms


def test_laplaces_maximum_stands_in_for_a_biased_em():
    keys = litters(400, 15)[1]
    em, laplace = (jaxgen.solve("y ~ (1 | litter)", variances=method, **keys) for method in ("em", "laplace"))
    assert em.estimates() == laplace.estimates()
    assert (em.run["method"], em.run["in_place_of"]) == ("laplace", "em")
    assert "EM was asked for" in em.verdict()


@pytest.mark.validation
@pytest.mark.parametrize("method", ["laplace", "em"])
@pytest.mark.parametrize("name", ["calving", "t_link"])
def test_the_sire_models_of_the_thesis_are_solved(shared, tmp_path, name, method):
    assert jaxgen.solve(workload(shared, name, tmp_path), variances=method, quiet=True).converged


def test_gaussian_traits_with_residual_classes_give_the_blup_of_weights():
    data = two_traits(30)
    data = data.assign(age=np.resize(["old", "young"], len(data)), weight=np.resize([1, 0.25], len(data)))
    typical = cases.case("singles").typical("genetic")
    covariance = {name: {"known": typical, "order": [f"x.{name}", f"y.{name}"]} for name in ("pen", "residual")}

    def solved(known, **keys):
        traits = [jaxgen.Trait(f"{name} ~ (1 | pen)", **keys) for name in "xy"]
        return jaxgen.solve(jaxgen.Model(*traits, data=data, covariance=covariance, known=known), quiet=True).effects()

    by_class = solved({f"ratio[{name}.age=young]": 4 for name in "xy"}, variance="age")
    np.testing.assert_allclose(by_class[["mean", "sd"]], solved({}, weight="weight")[["mean", "sd"]], atol=1e-7)


def test_heavy_tails_are_solved_where_outliers_outweigh_a_small_class():
    """On the way to the mode, such a class's equation has a negative diagonal."""
    simulated = records.simulate(DESIGNS["small_classes"](), records.t, np.random.default_rng(0))
    known = {"var[y.animal]": 0.4, "var[y.residual]": 0.3, "nu[y]": 3}
    solution = jaxgen.solve(simulated.formula, known=known, draws=0, quiet=True, **simulated.keys)
    assert solution.converged
