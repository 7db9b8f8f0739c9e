"""A family with a parameter needs one module and one line of registration, and then every command serves it."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jaxgen
from jaxgen.spec.registry import FAMILIES, FamilyEntry
from tests.test_known_variances import bound

pytestmark = pytest.mark.filterwarnings("ignore::jaxgen.errors.ConvergenceWarning")

SHARE = "heaped[y]"
TRUTH = {"var[y.residual]": 16, "mean[y]": 20, SHARE: 0.3}


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(FAMILIES, "heaped", FamilyEntry("tests.extensions.heaped:Heaped"))


@pytest.fixture
def days(registered):
    design = pd.DataFrame({"herd": np.arange(400) % 20})
    return jaxgen.simulate("y ~ 1", TRUTH, family="heaped", data=design.assign(y=1)).data.astype({"y": int})


def model(days, **keys):
    known = {"var[y.residual]": 16} | keys.pop("known", {})
    return jaxgen.Model(jaxgen.Trait("y ~ 1", family="heaped"), data=days, known=known, **keys)


def exact_log_likelihood(days):
    """On a grid of the mean and the share that is heaped."""
    means = np.linspace(19, 21, 201)[:, None]
    shares = np.linspace(0.1, 0.5, 401)
    values, frequencies = np.unique(days["y"], return_counts=True)
    values = values[:, None, None]
    fine, coarse = (
        stats.norm.cdf(values + half, means, 4) - stats.norm.cdf(values - half, means, 4) for half in (0.5, 2.5)
    )
    probabilities = (1 - shares) * fine + shares * coarse * (values % 5 == 0)
    return shares, np.tensordot(frequencies, np.log(probabilities), 1)


@pytest.mark.validation
@pytest.mark.parametrize("beta", [None, (30, 30)], ids=["default prior", "stated prior"])
def test_the_parameter_has_its_exact_posterior(days, beta):
    shares, log_posterior = exact_log_likelihood(days)
    prior = {}
    if beta:
        prior = {SHARE: {"beta": dict(zip("ab", beta, strict=True))}}
        log_posterior = log_posterior + stats.beta.logpdf(shares, *beta)
    summary = jaxgen.fit(model(days, prior=prior), cycles=2000, quiet=True).summary().loc[SHARE]
    assert abs(summary["mean"] - special.softmax(log_posterior).sum(axis=0) @ shares) < bound(2) * summary["mcse"]


def test_the_parameter_is_stored_and_resumed(days, tmp_path):
    jaxgen.fit(model(days), cycles=100, out=tmp_path, quiet=True)
    jaxgen.fit(model(days), cycles=200, out=tmp_path, resume=True, quiet=True)
    unbroken = jaxgen.fit(model(days), cycles=200, quiet=True)
    np.testing.assert_allclose(jaxgen.load(tmp_path).draws(SHARE), unbroken.draws(SHARE), rtol=1e-6)


def test_solve_estimates_the_parameter_or_takes_it_as_known(days):
    shares, log_likelihood = exact_log_likelihood(days)
    most_likely = shares[special.logsumexp(log_likelihood, axis=0).argmax()]
    estimated = jaxgen.solve(model(days), variances="laplace", quiet=True).estimates()
    assert estimated[SHARE] == pytest.approx(most_likely, abs=shares[1] - shares[0])
    assert jaxgen.solve(model(days, known={SHARE: 0.25}), quiet=True).estimates()[SHARE] == 0.25


def test_a_simulation_needs_the_parameter_and_uses_it():
    design = pd.DataFrame({"y": np.ones(4000, int)})
    round_numbers = (jaxgen.simulate("y ~ 1", TRUTH, family="heaped", data=design).data["y"] % 5 == 0).sum()
    assert stats.binomtest(round_numbers, len(design), TRUTH[SHARE] + (1 - TRUTH[SHARE]) / 5).pvalue > 1e-3
    with pytest.raises(jaxgen.InputError, match=r"has no value of heaped\[y\]"):
        jaxgen.simulate("y ~ 1", {"var[y.residual]": 16}, family="heaped", data=design)
    with pytest.raises(jaxgen.InputError, match=r"heaped\[y\] = 1.5 is not below 1"):
        jaxgen.simulate("y ~ 1", TRUTH | {SHARE: 1.5}, family="heaped", data=design)
