"""Where variances are traded, and that the trades find the posterior."""

import numpy as np
import pandas as pd
import pytest

import jaxgen
from jaxgen.mcmc.plan.cycle import plan_cycle
from jaxgen.moves.covariances.confounded import TradeConfounded
from jaxgen.problem.problem import read_problem
from tests import cases

ANIMALS = [f"a{number}" for number in range(240)]
DAM = np.arange(len(ANIMALS)) // 20
SIRE = DAM // 4
ADDITIVE = 0.25 * (SIRE[:, None] == SIRE) + 0.25 * (DAM[:, None] == DAM) + 0.5 * np.eye(len(ANIMALS))
EPISTATIC = ADDITIVE**2
PRIOR = {"prior": {"inverse_wishart": {"scale": [[1.0]], "df": 4}}}


@pytest.fixture(autouse=True)
def held_whole(monkeypatch):
    for path, value in cases.AS_DENSE.items():
        monkeypatch.setattr(path, value)


def model(matrix):
    rng = np.random.default_rng(0)
    covariance = 0.3 * ADDITIVE + 0.2 * matrix + 0.5 * np.eye(len(ANIMALS))
    data = pd.DataFrame({"id": ANIMALS, "y": np.linalg.cholesky(covariance) @ rng.standard_normal(len(ANIMALS))})
    pedigree = pd.DataFrame({"id": ANIMALS, "sire": [f"s{k}" for k in SIRE], "dam": [f"d{k}" for k in DAM]})
    second = PRIOR | {"relationships": pd.DataFrame(matrix, ANIMALS, ANIMALS)}
    trait = jaxgen.Trait("y ~ 0 + animal(id) + (1 | id, name = second)")
    sections = {"genetic": PRIOR, "second": second, "residual": PRIOR}
    return jaxgen.Model(trait, data=data, pedigree=pedigree, covariance=sections), data["y"].to_numpy()


def has_trades(matrix):
    stated, _ = model(matrix)
    return any(isinstance(move, TradeConfounded) for move in plan_cycle(read_problem(stated)).moves)


def test_only_variances_that_are_confounded_are_traded():
    microbes = np.random.default_rng(1).normal(size=(len(ANIMALS), 300))
    assert has_trades(EPISTATIC)
    assert not has_trades(microbes @ microbes.T / 300)


@pytest.mark.validation
def test_the_posterior_is_that_of_a_grid():
    stated, y = model(EPISTATIC)
    eigenvalues, axes = np.linalg.eigh(ADDITIVE)  # in a balanced design, these serve the epistatic matrix too
    spectra = np.array([eigenvalues, (axes.T @ EPISTATIC @ axes).diagonal(), np.ones(len(y))])
    grid = np.stack(np.meshgrid(*[np.geomspace(0.03, 3, 45)] * 3), axis=-1).reshape(-1, 3)
    variances = grid @ spectra
    log_density = -0.5 * (np.log(variances) + (y @ axes) ** 2 / variances).sum(axis=1)
    log_density -= (2 * np.log(grid) + 0.5 / grid).sum(axis=1)
    expected = np.average(grid, axis=0, weights=np.exp(log_density - log_density.max()))

    summary = jaxgen.fit(stated, cycles=2000, seed=1, quiet=True).summary()
    found = summary.loc[["var[y.animal]", "var[y.second]", "var[y.residual]"]]
    assert (abs(found["mean"] - expected) < 4 * found["sd"] / np.sqrt(found["ess_bulk"])).all()
