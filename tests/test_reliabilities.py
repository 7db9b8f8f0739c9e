"""Reliabilities from draws, against exact ones."""

import json

import numpy as np
import pandas as pd
import pytest

import jaxgen
from jaxgen.estimands.error_variances.cells import WorkingModel
from jaxgen.estimands.error_variances.guides import guides
from jaxgen.estimands.error_variances.shrinkage import shrunk
from jaxgen.mcmc.start import Starts
from jaxgen.problem.problem import read_problem
from jaxgen.simulation.examples import write_example
from tests import genomes
from tests.test_known_variances import bound


def test_the_approximation_is_exact_without_loops_or_fixed_effects():
    """Every animal but the founders has a new founder as one parent. Dams have several calves, and calves records."""
    rng = np.random.default_rng(0)
    rows = [("d0", "", "")]
    for number in range(1, 40):
        rows += [(f"s{number}", "", ""), (f"d{number}", f"s{number}", f"d{rng.integers(number)}")]
    pedigree = pd.DataFrame(rows, columns=["id", "sire", "dam"])
    data = pedigree[2::2].sample(90, replace=True, random_state=0).assign(x=rng.normal(size=90), y=rng.normal(size=90))
    covariance = {
        "genetic": {
            "known": [[1, 0.2, -0.3], [0.2, 0.5, 0], [-0.3, 0, 0.6]],
            "order": ["y.animal", "y.animal.x", "y.maternal"],
        },
        "id": {"known": 0.4},
        "residual": {"known": 1},
    }
    formula = "y ~ 0 + animal(1 + x | id) + maternal(dam) + (1 | id)"
    model = jaxgen.Model(formula, data=data, pedigree=pedigree, covariance=covariance)
    exact = jaxgen.solve(model, quiet=True).breeding_values()["sd"] ** 2

    problem = read_problem(model)
    position = Starts(problem).central()
    weights = np.ones((1, 1, 90)) / position.residual_root**2
    working = WorkingModel(problem.terms, [effects.root for effects in position.random], (), weights)
    np.testing.assert_allclose(guides(working, problem.reporting.report.random[0])[:, 1].ravel(), exact, rtol=2e-3)


@pytest.mark.parametrize("misfit", [0.02, 0.1])
def test_shrinkage_reaches_the_error_of_the_true_model_and_reports_it(misfit):
    rng = np.random.default_rng(0)
    count = 50_000
    x = rng.uniform(1, 2, count)
    truth = 3 * x + rng.normal(0, misfit, count)
    noise = 0.05 * x
    estimates, errors = shrunk(truth + 5**0.5 * noise * rng.normal(size=(5, count)), np.array([1 + 0 * x, x]))
    least_error = np.sqrt(np.mean(1 / (misfit**-2 + noise**-2)))
    assert np.std(estimates - truth) == pytest.approx(least_error, rel=4 / np.sqrt(2 * count) + 0.005)
    # The misfit's variance is a difference of two means of squares, whose relative error is this.
    relative_error = (misfit**2 + np.mean(noise**2)) * np.sqrt(2.5 / count) / misfit**2
    assert np.mean(errors**2) == pytest.approx(least_error**2, rel=4 * relative_error)


def known_model(name, folder, scale):
    model = write_example(name, folder, scale=scale)
    truth = json.loads((folder / "truth.json").read_text())
    known = {key: value for key, value in truth.items() if key.startswith("var[")}
    for key in (key for key in truth if key.startswith("cov[")):
        first, second = key[4:-1].split(",")
        known[f"cor{key[3:]}"] = truth[key] / np.sqrt(truth[f"var[{first}]"] * truth[f"var[{second}]"])
    return model, known


def reliability_errors(run, exact):
    """By component. The errors that the run reports must be right within a factor of three, and its SDs within 5%."""
    drawn, exact = run.breeding_values(), exact.breeding_values()
    errors = drawn["reliability"] - exact["reliability"]
    squares = pd.DataFrame({"reported": drawn["reliability_mcse"] ** 2, "real": errors**2})
    ratios = squares.groupby(drawn["component"]).mean().eval("reported / real")
    assert ratios.between(1 / 9, 9).all(), ratios
    assert np.quantile(abs(drawn["sd"] / exact["sd"] - 1), 0.99) < 0.05
    assert not exact["reliability_mcse"].any()
    return errors.abs().groupby(drawn["component"])


def solved_both_ways(name, folder, scale, monkeypatch):
    """With an index and a base, from draws and then exactly."""
    model, known = known_model(name, folder, scale)
    components = [key[4:-1] for key in known if key.endswith((".animal]", ".maternal]")) and key.startswith("var")]
    publish = {"index": dict.fromkeys(components, 1), "base": [f"A{number}" for number in range(1, 200)]}
    exact = jaxgen.solve(model, known=known, publish=publish, quiet=True)
    monkeypatch.setattr("jaxgen.mme.equations.assembled.MOST_UNKNOWNS", 0)
    monkeypatch.setattr("jaxgen.relationships.genomic_choice.MOST_DENSE", 0)
    drawn = jaxgen.solve(model, known=known, publish=publish, quiet=True)
    assert (exact.run["standard_errors"], drawn.run["draws"]) == ("exact", 50)
    return drawn, exact


@pytest.mark.validation
def test_direct_maternal_and_index_without_a_factor(tmp_path, monkeypatch):
    assert (reliability_errors(*solved_both_ways("maternal", tmp_path, 5, monkeypatch)).quantile(0.99) < 0.02).all()


@pytest.mark.validation
def test_the_marker_form_reports_its_larger_errors(tmp_path, monkeypatch):
    """The pedigree cannot tell how closely an animal's markers resemble those of the recorded ones."""
    assert (reliability_errors(*solved_both_ways("single_step", tmp_path, 2, monkeypatch)).quantile(0.9) < 0.02).all()


@pytest.mark.validation
def test_a_default_fit_at_known_variances(tmp_path):
    model, known = known_model("growth", tmp_path, scale=2)
    fit = jaxgen.fit(model, known=known, quiet=True)
    assert (reliability_errors(fit, jaxgen.solve(model, known=known, quiet=True)).quantile(0.99) < 0.02).all()


@pytest.mark.validation
def test_two_seeds_of_a_default_fit_agree_far_better_than_their_draws(tmp_path):
    """A variance from n effective draws has the relative error √(2/n), and their mean has the error σ/√n."""
    model = write_example("traits", tmp_path)
    first, second = (jaxgen.fit(model, seed=seed, quiet=True).breeding_values() for seed in (1, 2))
    noise_of_draws = (1 - first["reliability"]) * 2**0.5 * first["mcse"] / first["sd"]
    noise = (first["reliability"] - second["reliability"]) / 2**0.5
    assert np.mean(noise**2) < np.mean(noise_of_draws**2) / 3**2
    assert np.mean(noise**2) < np.mean(first["reliability_mcse"] ** 2)


@pytest.mark.validation
def test_draws_where_a_wide_mean_has_no_variance_or_there_is_none(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    dosages = genomes.drop_genes(rng, genomes.random_pedigree(rng, size=30, generations=2, sires=5), markers=100)
    data = pd.DataFrame({"id": dosages.columns, "y": rng.normal(size=60)})
    keys = {"genotypes": genomes.write_plink(tmp_path / "chip", dosages).path, "publish": {"base": list(data["id"])}}
    model = jaxgen.Model("y ~ animal(id)", data=data, known={"var[y.animal]": 1, "var[y.residual]": 1}, **keys)
    exact = jaxgen.solve(model, quiet=True).breeding_values()["sd"]
    monkeypatch.setattr("jaxgen.mme.equations.assembled.MOST_UNKNOWNS", 0)
    monkeypatch.setattr("jaxgen.relationships.genomic_choice.MOST_DENSE", 0)
    drawn = jaxgen.solve(model, draws=400, quiet=True).breeding_values()["sd"]
    np.testing.assert_allclose(drawn**2, exact**2, rtol=bound(60) * np.sqrt(2 / 400))

    (mean_sd,) = jaxgen.solve("y ~ 1", data=data, known={"var[y.residual]": 60}, draws=400, quiet=True).effects()["sd"]
    assert mean_sd**2 == pytest.approx(1, rel=bound(1) * np.sqrt(2 / 400))
