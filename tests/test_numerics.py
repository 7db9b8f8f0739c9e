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
from jaxgen.moves.covariances.bartlett import chisquare_step
from jaxgen.runtime import devices
from jaxgen.runtime.hardware import LONG_SUM, aimed_at

LEVEL = 1e-4


def test_the_cipher_is_jaxs_threefry():
    key = jnp.array([123, 2**32 - 5], jnp.uint32)
    counters = jnp.arange(20, dtype=jnp.uint32) ** 7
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
    for values, allowance_for_skew in (z, 0), (z**2, 0.5):
        with_previous_key = np.hstack([values[1:], values[:-1, :5]])
        correlation = np.corrcoef(with_previous_key.T)[np.triu_indices(with_previous_key.shape[1], 1)]
        bound = stats.norm.isf(LEVEL / (2 * correlation.size)) + allowance_for_skew
        assert np.abs(correlation).max() * np.sqrt(20_000) < bound


@pytest.mark.parametrize("df", [0.3, 1, 2, 7, 4e6])
def test_chisquare_is_exact_in_float32(df):
    draws = jax.jit(lambda df: Noise(jax.random.key(1), "float32").chisquare(df))(jnp.full(400_000, df, "float32"))
    assert stats.kstest(np.float64(draws), "chi2", (df,)).pvalue > LEVEL


@pytest.mark.parametrize("df", [1, 5, 9, 200, 4e6])
def test_overrelaxed_chisquares_keep_their_distribution_and_come_back_from_far_out(df):
    @jax.jit
    def step(key, values):
        noise = Noise(key, "float32")
        degrees_of_freedom = jnp.full(values.shape, df, "float32")
        return chisquare_step(noise, values, noise.chisquare(degrees_of_freedom), degrees_of_freedom, -0.9)

    typical = np.float32(np.random.default_rng(0).chisquare(df, 200_000))
    for start in typical, np.full_like(typical, 30 * df):
        assert stats.kstest(np.float64(step(jax.random.key(2), start)), "chi2", (df,)).pvalue > LEVEL
    if df >= 200:
        assert np.corrcoef(typical, step(jax.random.key(2), typical))[0, 1] < -0.8


@pytest.mark.gpu
@pytest.mark.parametrize("size", [9, 16, 21])
def test_a_gpus_panels_give_the_librarys_root_and_solutions(size):
    def solved(matrix, right):
        root = blocks.cholesky(matrix)
        return root, blocks.solve_lower(root, right[:, 0]), blocks.solve_upper(root, right)

    columns, right = np.split(np.random.default_rng(size).normal(size=(size, 5 * size)), [-3], axis=1)
    root = np.linalg.cholesky(columns @ columns.T)
    results = jax.jit(aimed_at("gpu", solved))(columns @ columns.T, right)
    expected = root, np.linalg.solve(root, right[:, 0]), np.linalg.solve(root.T, right)
    for ours, theirs in zip(results, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5 * abs(theirs).max())


@pytest.mark.parametrize("size", [1, 2, 5])
@pytest.mark.parametrize("batch", [(), (3,)])
def test_small_matrices_agree_with_numpy(size, batch):
    def batch_last(array):
        return jnp.asarray(np.moveaxis(array, 0, -1) if batch else array)

    rng = np.random.default_rng(0)
    factor = rng.normal(size=(*batch, size, size + 4))
    right = rng.normal(size=(*batch, size, 1))
    matrix = factor @ factor.swapaxes(-1, -2)
    root = blocks.cholesky(batch_last(matrix))
    np.testing.assert_allclose(root, batch_last(np.linalg.cholesky(matrix)), atol=1e-4)
    solved = blocks.solve_upper(root, blocks.solve_lower(root, batch_last(right[..., 0])))
    np.testing.assert_allclose(solved, batch_last(np.linalg.solve(matrix, right)[..., 0]), atol=1e-4)


@pytest.mark.parametrize(("rows", "length"), [(1, 100), (2, 1_000_003), (9, 9000)])
def test_long_sums_keep_their_digits(rows, length):
    values = np.random.default_rng(0).normal(size=(rows, length)).astype("float32")
    exact = np.float64(values) @ np.float64(values).T
    np.testing.assert_allclose(jax.jit(blocks.inner)(values, values) / length, exact / length, atol=2e-6)


@pytest.mark.parametrize("information", [1e-4, 1, 1e7])
def test_integrating_out_holds_for_singular_precisions_of_any_size(information):
    weights = information * np.array([[2.0, 0], [0, 0]])
    score = np.array([3 * information**0.5, 0])
    loading = np.array([[1.0, 0], [0.5, 0.8]])
    effects = np.array([0.3, -1.0])
    likelihood = WorkingLikelihood(jnp.asarray(weights)[..., None], jnp.asarray(score)[:, None])
    marginal = likelihood.integrating(jnp.asarray(loading), jnp.asarray(effects)[:, None])

    damping = np.linalg.inv(np.eye(2) + weights @ loading @ loading.T)
    score_without_effects = score + weights @ loading @ effects
    np.testing.assert_allclose(marginal.weights[..., 0], damping @ weights, rtol=1e-5, atol=1e-12)
    np.testing.assert_allclose(marginal.score[:, 0], damping @ score_without_effects, rtol=1e-5, atol=1e-9)


def test_diagnostics_are_arvizs():
    noise = np.random.default_rng(0).normal(size=(4, 3, 1001))
    autocorrelations = (-0.6, 0, 0.9, 0.5)
    draws = np.array([signal.lfilter([1], [1, -rho], noise[index]) for index, rho in enumerate(autocorrelations)])
    draws[1, 0] += 0.3
    draws[3] = np.round(np.exp(draws[3]), 1)  # skewed, with ties
    diagnostics = diagnose(draws)
    np.testing.assert_allclose(diagnostics.ess_bulk, array_stats.ess(draws, 1, 2, method="bulk"), rtol=1e-6)
    np.testing.assert_allclose(diagnostics.ess_tail, array_stats.ess(draws, 1, 2, method="tail", prob=0.95), rtol=1e-6)
    np.testing.assert_allclose(diagnostics.rhat, array_stats.rhat(draws, 1, 2), rtol=1e-6)
    np.testing.assert_allclose(standard_error(draws), array_stats.mcse(draws, 1, 2), rtol=1e-6)


def test_the_store_of_draws_stays_bounded_and_evenly_spaced():
    draws = Draws.empty(1, thin=3)
    cycles = np.arange(1, 5001)[None]
    for piece in np.split(cycles, [1, 2, 700, 707, 3000], axis=1):
        draws.add([piece], capacity=50)
    assert draws.thin == 192
    assert draws.arrays()[0].tolist() == [list(range(192, 5001, 192))]


@pytest.mark.parametrize("lanes", [1, 16])
def test_a_sum_just_short_of_a_long_one_keeps_its_digits_without_a_tree(lanes):
    """A variance from so many records has a relative SD of 0.008."""
    squares = np.random.default_rng(0).chisquare(1, (LONG_SUM - 1, lanes)).astype("float32")
    summed = devices.jitted(lambda values: values.sum(axis=0), "cpu", has_long_sums=False)
    np.testing.assert_allclose(summed(squares), np.float64(squares).sum(axis=0), rtol=1e-4)


@pytest.mark.parametrize(
    "name",
    ["arcsin", "arcsinh", "arctan2", "cos", "exp", "expm1", "log", "log1p", "sin", "sinh", "sqrt", "tan", "tanh"],
)
def test_the_compilers_options_leave_a_function_right(name):
    values = np.random.default_rng(0).uniform(0.01, 0.99, (2, 1024)).astype("float32")
    arguments = values if name == "arctan2" else values[:1]
    compiled = devices.jitted(lambda *arrays: getattr(jax.numpy, name)(*arrays), "cpu")
    np.testing.assert_allclose(compiled(*arguments), getattr(np, name)(*np.float64(arguments)), rtol=1e-5)
