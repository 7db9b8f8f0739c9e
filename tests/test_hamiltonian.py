"""One Hamiltonian transition, on the log of a variance whose density is known."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxgen
from jaxgen.distributions.noise import Noise
from jaxgen.moves import hamiltonian

FALSE_ALARM = 1e-4


def chains_ends(records, starts, cycles, metric_error=1.0):
    """log(σ²/s²) after so many transitions, where nS²/σ² is χ² with n degrees of freedom."""
    axes = np.float32([[metric_error * np.sqrt(2 / records)]])

    def cycle(log_variance, key):
        def log_density(step):
            return -records / 2 * (step[0] + jnp.exp(-log_variance) * jnp.expm1(-step[0]))

        step, decision = hamiltonian.hamiltonian_step(Noise(key, "float32"), log_density, axes, jnp.float32(1), 2)
        return log_variance + jnp.where(decision.is_accepted, step[0], 0), None

    keys = jax.random.split(jax.random.key(0), (len(starts), cycles))
    return np.float64(jax.jit(jax.vmap(lambda *chain: jax.lax.scan(cycle, *chain)[0]))(np.float32(starts), keys))


@pytest.mark.parametrize("factor", [0.3, 0.9, 1.1, 3])
def test_a_chain_comes_in_from_a_far_start_however_many_records_there_are(factor):
    records = 10**6
    ends = chains_ends(records, np.full(100, np.log(factor)), cycles=100)
    assert np.abs(ends).max() < stats.norm.isf(FALSE_ALARM / (2 * len(ends))) * np.sqrt(2 / records)


@pytest.mark.parametrize("metric_error", [1, 2.2])
def test_paths_of_both_kinds_leave_the_distribution_unchanged(metric_error, monkeypatch):
    """Most points are made to count as far, so that many paths cross between near and far."""
    monkeypatch.setattr(hamiltonian, "_FAR_SQUARED_GRADIENT", 0.2)
    exact = stats.chi2(6)
    ends = chains_ends(6, np.log(6 / exact.rvs(100_000, random_state=0)), cycles=10, metric_error=metric_error)
    assert stats.kstest(6 / np.exp(ends), exact.cdf).pvalue > FALSE_ALARM


def test_a_long_path_is_not_tuned_to_come_full_circle():
    """Counted rows get the most leapfrog steps, and so many records make the posterior nearly normal."""
    data = pd.DataFrame({"sex": list("FFFMMM"), "score": [1, 2, 3] * 2, "n": [5000, 3000, 900, 4000, 3500, 1500]})
    trait = jaxgen.Trait("score ~ sex", family="ordinal", count="n")
    fit = jaxgen.fit(jaxgen.Model(trait, data=data), chains=4, warmup=2000, cycles=1000, thin=1, seed=0, quiet=True)
    assert fit.summary().loc["threshold[score.2]", "ess_bulk"] > 4 * 1000
