"""NumPyro's NUTS on a threshold workload: python nuts.py NAME FOLDER [lent]

It gets what an expert would give it: liabilities integrated out, non-centred effects, cell means for sex by age, the
pedigree as a sparse matrix, aggregated counts, and priors like jaxgen's. It also gets float32, and jaxgen's
normal distribution function, which is several times faster than JAX's. `lent` gives it jaxgen's tabulated t as well.
Compilation and warm-up are not timed.
"""

import json
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jax.scipy.special import betainc, ndtr
from numpyro.infer import MCMC, NUTS, init_to_median
from scipy import sparse
from scipy.sparse.linalg import spsolve

from jaxgen.data.pedigree import read_pedigree
from jaxgen.model.normal import log_mass
from jaxgen.model.tails import StudentT
from jaxgen.sampler.devices import compiler_options
from jaxgen.sampler.diagnostics import diagnose
from jaxgen.spec.values import Source

WARMUP, DRAWS = 400, 1000


def deviation(name, shape=()):
    return numpyro.sample(name, dist.FoldedDistribution(dist.StudentT(2, 0, jnp.ones(shape))))


def standard(name, *shape):
    return numpyro.sample(name, dist.Normal(jnp.zeros(shape)))


def edges(categories, name="=threshold"):
    gaps = numpyro.sample("gaps", dist.HalfNormal(jnp.full(categories - 2, 10.0)))
    thresholds = numpyro.deterministic(name, jnp.cumsum(gaps))
    return jnp.concatenate([jnp.array([-50.0, 0]), thresholds, jnp.array([50.0])])


def shape_parameter(name, least):
    """p(x) ∝ (1 + x)⁻² above `least`."""
    return numpyro.deterministic(f"={name}", (1 + least) / numpyro.sample(name, dist.Uniform(1e-3, 1)) - 1)


def calving(folder, by_herd):
    data, pedigree = pd.read_csv(folder / "data.csv"), read_pedigree(Source(path=folder / "pedigree.csv"))
    slot, child = np.nonzero(pedigree.parents >= 0)
    passing = sparse.csc_array(
        (pedigree.shares[slot, child], (child, pedigree.parents[slot, child])), (len(pedigree),) * 2
    )
    mendelian = sparse.diags_array(np.sqrt(pedigree.mendelian), format="csc")
    root = spsolve(sparse.eye_array(len(pedigree), format="csc") - passing, mendelian).tocsr().tocoo()
    sire, mgs = (pd.Index(pedigree.ids).get_indexer(data[role]) for role in ("sire", "mgs"))
    cell, hys, herd = (pd.factorize(column)[0] for column in (data["sex"] + data["age"], data["hys"], data["herd"]))
    score, male = data["ease"].to_numpy(), (data["sex"] == "M").to_numpy()

    def model():
        genetic = deviation("sd", 2)[:, None] * numpyro.sample("correlation", dist.LKJCholesky(2))
        covariance, own = genetic @ genetic.T, standard("mendelian", len(pedigree), 2) @ genetic.T
        bulls = jax.ops.segment_sum(
            root.data[:, None] * own[root.col], root.row, len(pedigree), indices_are_sorted=True
        )
        spread = deviation("sd_hys")
        numpyro.deterministic("=var", jnp.append(covariance[np.triu_indices(2)], spread**2))
        mean = 5 * standard("cell", cell.max() + 1)[cell] + spread * standard("hys", hys.max() + 1)[hys]
        mean, sharpness, cuts = mean + bulls[sire, 0] + bulls[mgs, 1], 1.0, edges(score.max())
        if by_herd:
            alpha, log_ratio = shape_parameter("alpha", 1), numpyro.sample("=ratio", dist.Normal(0, 2.5))
            precision = numpyro.sample("herd", dist.Gamma(alpha, alpha - 1).expand([herd.max() + 1]))
            sharpness = jnp.sqrt(precision)[herd] * jnp.exp(-0.5 * log_ratio * male)
        lower, upper = (cuts[score - 1] - mean) * sharpness, (cuts[score] - mean) * sharpness
        numpyro.factor("scores", (log_mass(lower, upper) + 1).sum())  # near 0, where float32 has digits to spare

    return model


@jax.custom_jvp
def student_cdf(x, nu):
    half = 0.5 * betainc(nu / 2, 0.5, nu / (nu + x**2))
    return jnp.where(x < 0, half, 1 - half)


@student_cdf.defjvp
def _student_slopes(values, changes):
    """JAX has no derivative in ν, so that one is a difference."""
    (x, nu), cdf = values, student_cdf(*values)
    in_nu = (student_cdf(x, 1.05 * nu) - student_cdf(x, nu / 1.05)) / (nu * (1.05 - 1 / 1.05))
    return cdf, jnp.exp(dist.StudentT(nu).log_prob(x)) * changes[0] + in_nu * changes[1]


def t_link(folder, lent):
    data = pd.read_csv(folder / "data.csv")
    counts = pd.crosstab(data["sire"], data["score"]).to_numpy()
    tails = jax.tree.map(jnp.asarray, StudentT.tabulate())

    def model():
        # The scale is measured in units of the t distribution's 0.9 quantile, which frees ν from it.
        nu = shape_parameter("nu", 2)
        unit = jnp.exp(tails.widening / nu)
        spread, cuts = unit * deviation("sd"), unit * edges(counts.shape[1], "gaps alone")
        numpyro.deterministic("=var", spread**2)
        numpyro.deterministic("=threshold", cuts[2:-1])
        margin = cuts[1:-1] - (5 * unit * standard("intercept") + spread * standard("sire", len(counts)))[:, None]
        below = ndtr(tails.law(nu).score(margin.ravel())).reshape(margin.shape) if lent else student_cdf(margin, nu)
        numpyro.factor("scores", (counts * jnp.log(jnp.diff(below, prepend=0, append=1))).sum())

    return model


def main(name, folder, lent):
    model = t_link(folder, lent) if name == "t_link" else calving(folder, by_herd=name == "calving_herds")
    # The few global parameters are strongly correlated, so they share a dense block of the metric.
    sites = numpyro.handlers.trace(numpyro.handlers.seed(model, 0)).get_trace()
    few = tuple(key for key, site in sites.items() if site["type"] == "sample" and 0 < np.size(site["value"]) <= 20)
    few = tuple(key for key in few if not sites[key]["is_observed"])
    kernel = NUTS(model, dense_mass=[few], init_strategy=init_to_median)
    draws = DRAWS * (8 if name == "t_link" else 1)  # which is small, and its ESS noisy
    mcmc = MCMC(kernel, num_warmup=WARMUP, num_samples=draws, progress_bar=False)
    mcmc.warmup(jax.random.key(0))
    state, constrain = mcmc.post_warmup_state, kernel.postprocess_fn((), {})

    def step(state, _):
        state = kernel.sample(state, (), {})
        return state, {key: value for key, value in constrain(state.z).items() if key.startswith("=")} | {
            "steps": state.num_steps
        }

    sample = (
        jax.jit(lambda state: jax.lax.scan(step, state, length=draws)[1], compiler_options=compiler_options("cpu"))
        .lower(state)
        .compile()
    )
    began = time.perf_counter()
    found = jax.block_until_ready(sample(state))
    seconds = time.perf_counter() - began
    steps = float(found.pop("steps").mean())
    ess = {key[1:]: diagnose(np.reshape(own, (draws, -1)).T[:, None]).ess_bulk.min() for key, own in found.items()}
    slowest = min(ess, key=ess.get)
    means = {key[1:]: np.mean(own, axis=0).tolist() for key, own in found.items()}
    print(
        json.dumps(
            {
                "ess": float(ess[slowest]),
                "seconds": seconds,
                "cycles": draws,
                "slowest": slowest,
                "steps": steps,
                "means": means,
            }
        )
    )


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), "lent" in sys.argv[3:])
