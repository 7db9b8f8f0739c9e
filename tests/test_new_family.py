"""A family with a parameter needs one module and one line of registration, and then every command serves it."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jaxgen
from jaxgen.spec.registry import FAMILIES, FamilyEntry
from tests.test_known_variances import bound

pytestmark = pytest.mark.filterwarnings("ignore::jaxgen.errors.ConvergenceWarning")

SHARE = "zero_share[y]"
TRUTH = {"var[y.residual]": 0.25, "mean[y]": 1.0, SHARE: 0.3}


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(FAMILIES, "inflated", FamilyEntry("tests.extensions.zero_inflated:ZeroInflated"))


@pytest.fixture
def counts(registered):
    design = pd.DataFrame({"herd": np.arange(400) % 20})
    return jaxgen.simulate("y ~ 1", TRUTH, family="inflated", data=design.assign(y=1)).data.astype({"y": int})


def model(counts, **keys):
    known = {"var[y.residual]": 0.25} | keys.pop("known", {})
    return jaxgen.Model(jaxgen.Trait("y ~ 1", family="inflated"), data=counts, known=known, **keys)


def exact_log_likelihood(counts):
    """On a grid of the mean log rate and the share of zeros, with the residual integrated by Gauss-Hermite."""
    means = np.linspace(0.5, 1.5, 201)
    shares = np.linspace(0.1, 0.5, 401)
    nodes, weights = special.roots_hermitenorm(60)
    values, frequencies = np.unique(counts["y"], return_counts=True)
    rates = np.exp(means[:, None] + 0.5 * nodes)
    poisson = stats.poisson.pmf(values[:, None, None], rates) @ weights / weights.sum()
    probabilities = (1 - shares) * poisson[..., None] + shares * (values == 0)[:, None, None]
    return shares, np.tensordot(frequencies, np.log(probabilities), 1)


@pytest.mark.parametrize("beta", [None, (30, 30)], ids=["default prior", "stated prior"])
def test_the_parameter_has_its_exact_posterior(counts, beta):
    shares, log_posterior = exact_log_likelihood(counts)
    prior = {}
    if beta:
        prior = {SHARE: {"beta": dict(zip("ab", beta, strict=True))}}
        log_posterior = log_posterior + stats.beta.logpdf(shares, *beta)
    summary = jaxgen.fit(model(counts, prior=prior), cycles=2000, quiet=True).summary().loc[SHARE]
    assert abs(summary["mean"] - special.softmax(log_posterior).sum(axis=0) @ shares) < bound(2) * summary["mcse"]


def test_the_parameter_is_stored_and_resumed(counts, tmp_path):
    jaxgen.fit(model(counts), cycles=100, out=tmp_path, quiet=True)
    jaxgen.fit(model(counts), cycles=200, out=tmp_path, resume=True, quiet=True)
    unbroken = jaxgen.fit(model(counts), cycles=200, quiet=True)
    np.testing.assert_allclose(jaxgen.load(tmp_path).draws(SHARE), unbroken.draws(SHARE), rtol=1e-6)


def test_solve_estimates_the_parameter_or_takes_it_as_known(counts):
    shares, log_likelihood = exact_log_likelihood(counts)
    most_likely = shares[special.logsumexp(log_likelihood, axis=0).argmax()]
    estimated = jaxgen.solve(model(counts), variances="laplace", quiet=True).estimates()
    assert estimated[SHARE] == pytest.approx(most_likely, abs=shares[1] - shares[0])
    assert jaxgen.solve(model(counts, known={SHARE: 0.25}), quiet=True).estimates()[SHARE] == 0.25


def test_a_simulation_needs_the_parameter_and_uses_it():
    design = pd.DataFrame({"y": np.ones(4000, int)})
    high_rates = TRUTH | {"mean[y]": 5.0}
    zeros = (jaxgen.simulate("y ~ 1", high_rates, family="inflated", data=design).data["y"] == 0).sum()
    assert stats.binomtest(zeros, len(design), TRUTH[SHARE]).pvalue > 1e-3
    with pytest.raises(jaxgen.InputError, match=r"has no value of zero_share\[y\]"):
        jaxgen.simulate("y ~ 1", {"var[y.residual]": 0.25}, family="inflated", data=design)
    with pytest.raises(jaxgen.InputError, match=r"zero_share\[y\] = 1.5 is not below 1"):
        jaxgen.simulate("y ~ 1", TRUTH | {SHARE: 1.5}, family="inflated", data=design)
