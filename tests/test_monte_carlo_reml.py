"""REML on equations that have no factor, against exact REML."""

import numpy as np
import pandas as pd
import pytest

import jaxgen
from tests import genomes
from tests.test_known_variances import bound


@pytest.fixture(scope="module")
def herd(tmp_path_factory):
    """600 animals with two traits, one of them missing in a third. The youngest 300 are genotyped."""
    rng = np.random.default_rng(0)
    pedigree = genomes.random_pedigree(rng, size=150, generations=4, sires=20)
    dosages = genomes.drop_genes(rng, pedigree, markers=300)
    merit = rng.normal(0, dosages.var(axis=1).sum() ** -0.5, (2, 300)) @ dosages.to_numpy()
    sex = rng.choice(["F", "M"], 600)
    x, y = np.array([[1, 0], [0.5, 1]]) @ (merit + rng.normal(size=(2, 600)) * np.where(sex == "M", 1.3, 1))
    data = pd.DataFrame({"id": pedigree["id"], "sex": sex, "x": x, "y": np.where(rng.random(600) < 1 / 3, np.nan, y)})
    chip = genomes.write_plink(tmp_path_factory.mktemp("herd") / "chip", dosages.iloc[:, -300:])
    return {"data": data, "pedigree": pedigree}, chip.path


def assert_within_monte_carlo_error(model, monkeypatch, sets=800):
    exact = jaxgen.solve(model, variances="reml", quiet=True).summary()
    monkeypatch.setattr("jaxgen.mme.equations.assembled.MOST_UNKNOWNS", 0)
    monkeypatch.setattr("jaxgen.relationships.genomic_choice.MOST_DENSE", 0)
    solution = jaxgen.solve(model, variances="reml", draws=0, quiet=True)
    assert solution.converged
    assert f"{sets} simulations" in solution.verdict()
    simulated = solution.summary()
    exact = exact.loc[simulated.index]
    assert ((simulated["estimate"] - exact["estimate"]).abs() / exact["se"]).max() < bound(len(exact)) / sets**0.5
    is_coefficient = exact.index.str.startswith("coef[")  # whose standard errors would take draws
    np.testing.assert_allclose(simulated["se"], exact["se"].mask(is_coefficient), rtol=0.05)


def test_two_traits_with_gaps(herd, monkeypatch):
    files, _ = herd
    assert_within_monte_carlo_error(jaxgen.Model("x ~ sex + animal(id)", "y ~ sex + animal(id)", **files), monkeypatch)


@pytest.mark.validation
@pytest.mark.parametrize("sets", [160, 800])
def test_single_step_in_its_marker_form_with_residual_classes(herd, monkeypatch, sets):
    monkeypatch.setattr("jaxgen.mme.variances.simulated._MOST_SETS", sets)
    files, chip = herd
    trait = jaxgen.Trait("x ~ sex + animal(id)", variance="~ sex")
    assert_within_monte_carlo_error(jaxgen.Model(trait, genotypes=chip, **files), monkeypatch, sets)


def test_a_variance_that_the_records_do_not_show_is_on_the_boundary(monkeypatch):
    monkeypatch.setattr("jaxgen.mme.equations.assembled.MOST_UNKNOWNS", 0)
    data = pd.DataFrame({"pen": np.repeat(np.arange(60), 4), "y": np.random.default_rng(0).normal(size=240)})
    data["y"] -= 0.5 * data.groupby("pen")["y"].transform("mean")
    solution = jaxgen.solve("y ~ (1 | pen)", data=data, variances="reml", quiet=True)
    assert solution.converged
    assert solution.summary().loc["var[y.pen]", "estimate"] == 0


def test_what_needs_a_value_of_the_likelihood_is_refused(herd, monkeypatch):
    monkeypatch.setattr("jaxgen.mme.equations.assembled.MOST_UNKNOWNS", 0)
    files, _ = herd
    with pytest.raises(jaxgen.InputError, match="Leave out --test"):
        jaxgen.solve("x ~ animal(id)", **files, variances="reml", test=True, quiet=True)
    scores = files["data"].assign(x=lambda data: 1 * (data["x"] > 0), pen=np.arange(600) // 20)
    with pytest.raises(jaxgen.InputError, match="not Gaussian needs a factorisation"):
        jaxgen.solve(jaxgen.Model(jaxgen.Trait("x ~ (1 | pen)", family="ordinal"), data=scores), variances="laplace")
