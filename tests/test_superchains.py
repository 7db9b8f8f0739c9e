"""Many short chains: their Monte Carlo errors must be the true ones, whatever is left of their starts."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import signal, stats

import jaxgen
from benchmarks import superchains
from jaxgen.mcmc.convergence.diagnostics import diagnose, standard_error
from jaxgen.mcmc.convergence.superchains import nested_rhat
from tests import cases

RUNS = 1000


@pytest.mark.parametrize("chains", [32, 256])
@pytest.mark.parametrize(("correlation", "apart"), [(0, 0), (0.9, 0), (0.995, 0), (0, 0.1), (0.9, 0.3)])
def test_the_claimed_error_is_the_true_one(chains, correlation, apart):
    """Stationary chains of 50 draws, some far shorter than their memory, in superchains that lie `apart` SDs."""
    rng = np.random.default_rng(chains)
    before = correlation * rng.standard_normal((RUNS, chains, 1))
    noise = rng.standard_normal((RUNS, chains, 50))
    draws = signal.lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], noise, zi=before)[0]
    draws += np.tile(rng.normal(0, apart, (RUNS, 8, 1)), (1, chains // 8, 1))
    z = draws.mean(axis=(1, 2)) / standard_error(draws)
    # The SD of z is 1 if the errors are right, and at worst z has Student's tails on 7 degrees of freedom.
    assert z.std() < 1 + 3.5 * np.sqrt((2 + stats.t.stats(7, moments="k")) / (4 * RUNS))
    assert z.std() > 0.8, "the errors are too cautious"


def test_nested_rhat_passes_short_chains_that_have_forgotten_their_starts_and_no_others():
    rng = np.random.default_rng(1)
    starts = np.tile(rng.normal(0, 3, 8), 32)[:, None]
    draws = signal.lfilter([np.sqrt(1 - 0.95**2)], [1, -0.95], rng.standard_normal((256, 220)), zi=starts)[0]
    early, late = diagnose(np.array([draws[:, :20], draws[:, 200:]])).rhat
    bound_if_stationary = 1 + stats.chi2.isf(1e-3, 7) / 7 / 32 / 2
    assert late < bound_if_stationary < 1.1 < early
    assert diagnose(draws[None, :16, 200:]).rhat > 1.5


@pytest.mark.gpu
def test_arviz_sees_the_superchains(tmp_path):
    fit = jaxgen.fit(cases.case("animal").model(), chains=32, out=tmp_path, quiet=True)
    draws = jaxgen.load(tmp_path).to_arviz()["posterior"]["var"].sel(var_label="y.animal")
    assert draws["superchain"].values.tolist() == [*range(8)] * 4
    by_arviz = array_stats.rhat_nested(draws.values, draws["superchain"].values, method="identity")
    assert by_arviz == pytest.approx(nested_rhat(np.float64(draws)[None])[0], abs=1e-6)
    assert fit.summary()["ess_bulk"].min() >= fit.run["mixing"]["ess"] >= 400


@pytest.mark.validation
@pytest.mark.parametrize("name", superchains.MODELS)
def test_fits_that_stop_by_the_rule_have_the_errors_that_they_claim(name):
    seeds = 30
    for chains, label, z in superchains.standardised_errors(name, superchains.CHAINS, seeds):
        # At worst all means err together, so that each seed gives one independent z.
        assert (z**2).mean(axis=None) < stats.chi2.isf(1e-3, seeds) / seeds, (chains, label)
