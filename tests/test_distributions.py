"""The normal, t, slash and gamma distributions in float32, against SciPy and far into the tails."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

from jaxgen.distributions import multipliers, normal
from jaxgen.distributions.heavy_tails import Slash, StudentT
from jaxgen.distributions.noise import Noise
from jaxgen.runtime import transfer

SIGNIFICANCE_LEVEL = 1e-4
FAR = normal.FAR
INTERVALS = [(-FAR, FAR), (-1, 2), (0, FAR), (4, FAR), (-FAR, -13), (-FAR, 6), (12, 12.5), (40, FAR), (-3, -2.99)]


@pytest.fixture(scope="module")
def uniform():
    """A sample whose last two are the most extreme that can be drawn."""
    sample = Noise(jax.random.key(3), "float32").uniform(100_000)
    return sample.at[-2:].set(jnp.array([2.0**-32, 1 - 2.0**-24]))


def tabulated(tails):
    return transfer.put(tails.tabulate(), "float32", jax.devices()[0])


def assert_follows(draws, cdf, low, high):
    assert ((low <= draws) & (draws <= high)).all()
    assert stats.kstest(np.float64(draws), cdf).pvalue > SIGNIFICANCE_LEVEL


@pytest.mark.parametrize(("lower", "upper"), INTERVALS)
def test_truncated_normal(uniform, lower, upper):
    draws = normal.truncated(uniform, 0 * uniform + lower, 0 * uniform + upper)
    exact = stats.truncnorm(lower, upper)
    assert_follows(draws, exact.cdf, max(lower, exact.ppf(1e-11)), min(upper, exact.isf(1e-11)))

    middle = exact.median()
    value, slopes = jax.value_and_grad(normal.log_mass, (0, 1))(jnp.float32(lower), jnp.float32(upper))
    assert value == pytest.approx(stats.norm.logpdf(middle) - exact.logpdf(middle), rel=2e-6, abs=2e-6)
    assert slopes == pytest.approx((-exact.pdf(lower), exact.pdf(upper)), rel=1e-4, abs=1e-12)


def test_a_truncated_normal_is_finite_absurdly_far_out(uniform):
    for bound in 1e3, 1e6:
        draws = normal.truncated(uniform, 0 * uniform + bound, 0 * uniform + FAR)
        assert ((bound <= draws) & (draws <= bound * (1 + 1e-6) + 25 / bound)).all()


@pytest.mark.parametrize("nu", [1, 2.05, 4, 60, 1000])
@pytest.mark.parametrize(("lower", "upper"), [(-FAR, FAR), (-0.5, 1), (30, FAR), (-200, -20)])
def test_truncated_t(uniform, nu, lower, upper):
    distribution = tabulated(StudentT).distribution(jnp.float32(nu))
    scores = [distribution.score(0 * uniform + bound) for bound in (lower, upper)]
    sign = 1 if lower + upper > 0 else -1

    def beyond(x):
        """The probability beyond x in the nearer tail, which keeps its digits."""
        return stats.t.sf(sign * x, nu)

    mass = beyond(upper) - beyond(lower)
    draws = jnp.clip(distribution.from_score(normal.truncated(uniform, *scores)), lower, upper)
    assert_follows(draws, lambda x: (beyond(x) - beyond(lower)) / mass, lower, upper)
    assert normal.log_mass(*scores)[0] == pytest.approx(np.log(abs(mass)), rel=1e-5, abs=1e-5)


def exact_t(x, nu):
    """The log density and the log of the upper tail area at each x."""
    return np.array([stats.t.logpdf(x, nu), stats.t.logsf(x, nu)])


def exact_slash(x, nu):
    """The log density and the log of the upper tail area at each x, by integrating the normal's over −log w."""

    def averaged(normal_function, point):
        def integrand(log_variance):
            return nu * np.exp(-nu * log_variance) * normal_function(point, scale=np.exp(log_variance / 2))

        return integrate.quad(integrand, 0, 60, points=[1 / nu, 1, 8], epsabs=0)[0]

    densities = [averaged(stats.norm.pdf, point) for point in x]
    tail_areas = [averaged(stats.norm.sf, point) for point in x]
    return np.log([densities, tail_areas])


@pytest.mark.parametrize("nu", [1.02, 2.5, 12])
@pytest.mark.parametrize(("tails", "exact"), [(StudentT, exact_t), (Slash, exact_slash)])
def test_densities_and_tail_areas_and_their_slopes_in_nu(tails, exact, nu):
    x = np.array([0, 0.3, -1, 2.5, 6, -40, 900])

    def from_table(nu):
        distribution = tabulated(tails).distribution(nu)
        points = jnp.float32(x)
        log_tail_areas = normal.log_mass(distribution.score(points), 0 * points + FAR)
        return jnp.stack([distribution.log_density(points), log_tail_areas])

    value, slope = jax.jvp(from_table, (jnp.float32(nu),), (jnp.float32(1),))
    central_difference = (exact(x, nu + 1e-3) - exact(x, nu - 1e-3)) / 2e-3
    np.testing.assert_allclose(value, exact(x, nu), rtol=1e-5, atol=1e-4)
    np.testing.assert_allclose(slope, central_difference, rtol=2e-2, atol=2e-2)


@pytest.mark.parametrize("nu", [1, 3.3, 40])
@pytest.mark.parametrize("x", [0.01, 1, 5, 1e4])
def test_weights_are_gamma_and_truncated_gamma(uniform, nu, x):
    def weights(tails):
        minus_log_weights = tabulated(tails).draw_given(jnp.float32(nu), 0 * uniform + x, uniform)
        return np.exp(-np.float64(minus_log_weights))

    assert_follows(weights(StudentT), stats.gamma((nu + 1) / 2, scale=2 / (nu + x**2)).cdf, 1e-30, 1e3)
    untruncated = stats.gamma(nu + 0.5, scale=2 / x**2)
    assert_follows(weights(Slash), lambda w: untruncated.cdf(w) / untruncated.cdf(1), 1e-30, 1)


@pytest.mark.parametrize("alpha", [1.01, 3, 7.9, 8.1, 1e5])
def test_the_density_of_log_scalings(alpha):
    values = np.linspace(-3, 3, 7) / np.sqrt(alpha)
    prior = multipliers.scaling_prior(jnp.float32(np.log(alpha - 1)))
    expected = stats.invgamma.logpdf(np.exp(values), alpha, scale=alpha - 1) + values
    np.testing.assert_allclose(prior.log_density(jnp.float32(values)), expected, rtol=1e-5, atol=2e-4)
