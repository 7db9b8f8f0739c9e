"""Random numbers, small matrices and diagnostics, each against an independent answer."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from arviz_stats.base import array_stats
from jax.extend.random import threefry_2x32
from scipy import signal, stats

from jaxgen.distributions.noise import Noise, threefry
from jaxgen.linalg import blocks
from jaxgen.mcmc.convergence.diagnostics import diagnose, standard_error
from jaxgen.mcmc.summaries.draws import Draws
from jaxgen.model.working_likelihood import WorkingLikelihood
from jaxgen.moves.metropolis import chisquare_step
from jaxgen.runtime.hardware import aimed_at

LEVEL = 1e-4


def test_the_cipher_is_jaxs_threefry():
    key, counters = jnp.array([123, 2**32 - 5], jnp.uint32), jnp.arange(20, dtype=jnp.uint32) ** 7
    np.testing.assert_array_equal(
        jnp.concatenate(threefry(key, counters[:10], counters[10:])), threefry_2x32(key, counters)
    )


def test_normals_are_normal_into_the_tails():
    z = np.float64(Noise(jax.random.key(0), "float32").normal((4_000_001,)))
    assert stats.kstest(z, "norm").pvalue > LEVEL
    assert stats.binomtest(int((np.abs(z) > 4).sum()), z.size, 2 * stats.norm.sf(4)).pvalue > LEVEL


def test_no_two_requests_are_related_even_under_consecutive_keys():
    def requests(word):
        noise = Noise(jnp.stack([jnp.uint32(0), word]), "float32")
        return jnp.concatenate([noise.normal((size,)) for size in (1, 100, 0, 130, 100, 100)])

    z = np.float64(jax.jit(jax.vmap(requests))(jnp.arange(20_001, dtype=jnp.uint32)))
    for values in z, z**2:
        correlation = np.corrcoef(np.hstack([values[1:], values[:-1, :5]]).T)[np.triu_indices(z.shape[1] + 5, 1)]
        assert np.abs(correlation).max() * np.sqrt(20_000) < stats.norm.isf(LEVEL / (2 * correlation.size)) + 0.5 * (
            values is not z
        )


@pytest.mark.parametrize("df", [0.3, 1, 2, 7, 4e6])
def test_chisquare_is_exact_in_float32(df):
    draws = jax.jit(lambda df: Noise(jax.random.key(1), "float32").chisquare(df))(jnp.full(400_000, df, "float32"))
    assert stats.kstest(np.float64(draws), "chi2", (df,)).pvalue > LEVEL


@pytest.mark.parametrize("df", [1, 5, 9, 200, 4e6])
def test_overrelaxed_chisquares_keep_their_distribution_and_come_back_from_far_out(df):
    @jax.jit
    def step(key, values):
        noise, freedom = Noise(key, "float32"), jnp.full(values.shape, df, "float32")
        return chisquare_step(noise, values, noise.chisquare(freedom), freedom, -0.9)

    typical = np.float32(np.random.default_rng(0).chisquare(df, 200_000))
    for start in typical, np.full_like(typical, 30 * df):
        assert stats.kstest(np.float64(step(jax.random.key(2), start)), "chi2", (df,)).pvalue > LEVEL
    assert df < 200 or np.corrcoef(typical, step(jax.random.key(2), typical))[0, 1] < -0.8


@pytest.mark.gpu
@pytest.mark.parametrize("size", [9, 16, 21])
def test_a_gpus_panels_give_the_librarys_root_and_solutions(size):
    def solved(matrix, right):
        root = blocks.cholesky(matrix)
        return root, blocks.solve_lower(root, right[:, 0]), blocks.solve_upper(root, right)

    columns, right = np.split(np.random.default_rng(size).normal(size=(size, 5 * size)), [-3], axis=1)
    root = np.linalg.cholesky(columns @ columns.T)
    found = jax.jit(aimed_at("gpu", solved))(columns @ columns.T, right)
    expected = root, np.linalg.solve(root, right[:, 0]), np.linalg.solve(root.T, right)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5 * abs(theirs).max())


@pytest.mark.parametrize("size", [1, 2, 5])
@pytest.mark.parametrize("batch", [(), (3,)])
def test_small_matrices_agree_with_numpy(size, batch):
    rng = np.random.default_rng(0)
    factor, right = rng.normal(size=(*batch, size, size + 4)), rng.normal(size=(*batch, size, 1))
    matrix, last = factor @ factor.swapaxes(-1, -2), lambda x: jnp.asarray(np.moveaxis(x, 0, -1) if batch else x)
    root = blocks.cholesky(last(matrix))
    np.testing.assert_allclose(root, last(np.linalg.cholesky(matrix)), atol=1e-4)
    solved = blocks.solve_upper(root, blocks.solve_lower(root, last(right[..., 0])))
    np.testing.assert_allclose(solved, last(np.linalg.solve(matrix, right)[..., 0]), atol=1e-4)


@pytest.mark.parametrize(("rows", "length"), [(1, 100), (2, 1_000_003), (9, 9000)])
def test_long_sums_keep_their_digits(rows, length):
    values = np.random.default_rng(0).normal(size=(rows, length)).astype("float32")
    exact = np.float64(values) @ np.float64(values).T
    np.testing.assert_allclose(jax.jit(blocks.inner)(values, values) / length, exact / length, atol=2e-6)


@pytest.mark.parametrize("information", [1e-4, 1, 1e7])
def test_integrating_out_holds_for_singular_precisions_of_any_size(information):
    d, loading = information * np.array([[2.0, 0], [0, 0]]), np.array([[1.0, 0], [0.5, 0.8]])
    gradient, own = np.array([3 * information**0.5, 0]), np.array([0.3, -1.0])
    found = WorkingLikelihood(jnp.asarray(d)[..., None], jnp.asarray(gradient)[:, None]).integrating(
        jnp.asarray(loading), jnp.asarray(own)[:, None]
    )
    damping = np.linalg.inv(np.eye(2) + d @ loading @ loading.T)
    np.testing.assert_allclose(found.weights[..., 0], damping @ d, rtol=1e-5, atol=1e-12)
    np.testing.assert_allclose(found.score[:, 0], damping @ (gradient + d @ loading @ own), rtol=1e-5, atol=1e-9)


def test_diagnostics_are_arvizs():
    noise = np.random.default_rng(0).normal(size=(4, 3, 1001))
    draws = np.array([signal.lfilter([1], [1, -rho], own) for rho, own in zip((-0.6, 0, 0.9, 0.5), noise, strict=True)])
    draws[1, 0] += 0.3
    draws[3] = np.round(np.exp(draws[3]), 1)  # skewed, with ties
    found = diagnose(draws)
    np.testing.assert_allclose(found.ess_bulk, array_stats.ess(draws, 1, 2, method="bulk"), rtol=1e-6)
    np.testing.assert_allclose(found.ess_tail, array_stats.ess(draws, 1, 2, method="tail", prob=0.95), rtol=1e-6)
    np.testing.assert_allclose(found.rhat, array_stats.rhat(draws, 1, 2), rtol=1e-6)
    np.testing.assert_allclose(standard_error(draws), array_stats.mcse(draws, 1, 2), rtol=1e-6)


def test_the_store_of_draws_stays_bounded_and_evenly_spaced():
    draws, cycles = Draws.empty(1, thin=3), np.arange(1, 5001)[None]
    for piece in np.split(cycles, [1, 2, 700, 707, 3000], axis=1):
        draws.add([piece], capacity=50)
    assert draws.thin == 192
    assert draws.arrays()[0].tolist() == [list(range(192, 5001, 192))]
