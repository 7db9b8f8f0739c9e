"""The sums and the largest ratios that the device keeps, against NumPy on all the draws."""

import jax
import numpy as np
import pytest
from scipy import special

from jaxgen.estimands.effects.recorded import RecordedDraw
from jaxgen.mcmc.summaries.estimates import Estimates
from jaxgen.mcmc.summaries.extremes import Extremes
from jaxgen.mcmc.summaries.moments import RunningMoments

pytestmark = pytest.mark.gpu
EFFECTS = 3
AVERAGES = 2
RECORDS = 7
KEPT = 48
SHAPES = RecordedDraw(np.zeros(EFFECTS), np.zeros(AVERAGES), None, None)


@jax.jit
def with_batch(moments, values, log_densities, counted):
    def add_draw(moments, draw):
        return moments.adding(*draw, counted), None

    moments, _ = jax.lax.scan(add_draw, moments, (values, log_densities))
    return moments.with_batch_ended(counted.any(axis=1))


def streamed(values, log_densities, counted, superchains):
    """The estimates from arrays of (batch, draw, value or record, slot, member)."""
    moments = RunningMoments.empty(EFFECTS, AVERAGES, Extremes.empty(len(counted), KEPT, RECORDS, "float32"))
    for batch in zip(values, log_densities, strict=True):
        moments = with_batch(moments, *batch, counted)
    moments = jax.device_get(moments.pooled(superchains) if superchains < len(counted) else moments)
    return Estimates([moments.slot(superchain) for superchain in range(superchains)], SHAPES, has_superchains=False)


@pytest.mark.parametrize(("slots", "members", "superchains"), [(4, 1, 4), (2, 5, 2), (6, 3, 2)])
def test_streamed_sums_are_those_of_all_the_draws(slots, members, superchains):
    rng = np.random.default_rng(0)
    counted = np.ones((slots, members), bool)
    counted[-1, 1:] = False
    values = np.float32(1000 + rng.normal(size=(3, 21, EFFECTS + AVERAGES, slots, members)))
    log_densities = -np.float32(rng.chisquare(1, size=(3, 21, RECORDS, slots, members)))
    estimates = streamed(values, log_densities, counted, superchains)

    draws = np.float64(values)[..., counted]
    mean, sd, error = estimates.effects()
    np.testing.assert_allclose(mean, draws.mean(axis=(0, 1, 3))[:EFFECTS], atol=1e-5, rtol=0)
    np.testing.assert_allclose(sd, draws.std(axis=(0, 1, 3), ddof=1)[:EFFECTS], rtol=1e-5)
    np.testing.assert_allclose(estimates.averages(), draws.mean(axis=(0, 1, 3))[EFFECTS:], atol=1e-5, rtol=0)
    draws_per_batch = 21 * counted.sum(axis=1)
    batch_means = (np.float64(values) * counted).sum(axis=(1, 4))[:, :EFFECTS] / draws_per_batch
    spread = (draws_per_batch * (batch_means - mean[:, None]) ** 2).sum(axis=(0, 2)) / (3 * slots - 1)
    np.testing.assert_allclose(error, np.sqrt(spread / (3 * draws_per_batch.sum())), rtol=1e-3)

    largest, others = estimates.extremes()
    for superchain, its_slots in enumerate(np.split(np.arange(slots), superchains)):
        of_its_chains = log_densities[..., its_slots, :][..., counted[its_slots]]
        ratios = -np.moveaxis(of_its_chains, 2, -1).reshape(-1, RECORDS)
        falling = np.sort(ratios, axis=0)[::-1]
        np.testing.assert_array_equal(largest[superchain], falling[:KEPT])
        np.testing.assert_allclose(others[superchain], special.logsumexp(np.float64(falling[KEPT:]), axis=0), atol=1e-5)


def test_float32_keeps_its_digits_over_many_draws_far_from_zero():
    rng = np.random.default_rng(1)
    values = np.float32(1e4 + rng.normal(size=(4, 25_000, EFFECTS + AVERAGES, 1, 1)))
    log_densities = np.zeros((4, 25_000, RECORDS, 1, 1), "float32")
    mean, sd, _ = streamed(values, log_densities, counted=np.ones((1, 1), bool), superchains=1).effects()
    draws = np.float64(values).reshape(100_000, -1)[:, :EFFECTS]
    monte_carlo_error = 1 / np.sqrt(len(draws))
    np.testing.assert_allclose([mean, sd], [draws.mean(axis=0), draws.std(axis=0)], atol=monte_carlo_error / 20, rtol=0)
