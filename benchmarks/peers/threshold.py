"""NumPyro models of the threshold workloads.

Liabilities are integrated out, sex by age has cell means, the pedigree is a sparse matrix, and counts are aggregated.
They borrow jaxgen's normal and t distribution functions, which are many times faster than JAX's.
"""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jax.scipy.special import ndtr
from scipy import sparse
from scipy.sparse.linalg import spsolve

from benchmarks.peers.pieces import codes, deviation, flat, shape_parameter, standard
from jaxgen.distributions.heavy_tails import StudentT
from jaxgen.distributions.normal import log_mass
from jaxgen.io.pedigree.pedigree import read_pedigree
from jaxgen.spec.values import Source


def edges(categories, name="=threshold"):
    gaps = numpyro.sample("gaps", dist.HalfNormal(jnp.full(categories - 2, 10.0)))
    thresholds = numpyro.deterministic(name, jnp.cumsum(gaps))
    return jnp.concatenate([jnp.array([-50.0, 0]), thresholds, jnp.array([50.0])])


def calving(folder, by_herd):
    data = pd.read_csv(folder / "data.csv")
    pedigree = read_pedigree(Source(path=folder / "pedigree.csv"))
    slot, child = np.nonzero(pedigree.parents >= 0)
    passing = sparse.csc_array(
        (pedigree.shares[slot, child], (child, pedigree.parents[slot, child])), (len(pedigree),) * 2
    )
    mendelian = sparse.diags_array(np.sqrt(pedigree.mendelian), format="csc")
    root = spsolve(sparse.eye_array(len(pedigree), format="csc") - passing, mendelian).tocsr().tocoo()
    sire, mgs = (pd.Index(pedigree.ids).get_indexer(data[role]) for role in ("sire", "mgs"))
    cell, hys, herd = (pd.factorize(column)[0] for column in (data["sex"] + data["age"], data["hys"], data["herd"]))
    score = data["ease"].to_numpy()
    male = (data["sex"] == "M").to_numpy()

    def model():
        genetic = deviation("sd", 2)[:, None] * numpyro.sample("correlation", dist.LKJCholesky(2))
        covariance = genetic @ genetic.T
        deviations = standard("mendelian", len(pedigree), 2) @ genetic.T
        bulls = jax.ops.segment_sum(
            root.data[:, None] * deviations[root.col], root.row, len(pedigree), indices_are_sorted=True
        )
        spread = deviation("sd_hys")
        numpyro.deterministic("=var", jnp.append(covariance[np.triu_indices(2)], spread**2))
        mean = 5 * standard("cell", cell.max() + 1)[cell] + spread * standard("hys", hys.max() + 1)[hys]
        mean = mean + bulls[sire, 0] + bulls[mgs, 1]
        cuts = edges(score.max())
        inverse_scale = 1.0
        if by_herd:
            alpha = shape_parameter("alpha", 1)
            log_ratio = numpyro.sample("=ratio", dist.Normal(0, 2.5))
            precision = numpyro.sample("herd", dist.Gamma(alpha, alpha - 1).expand([herd.max() + 1]))
            inverse_scale = jnp.sqrt(precision)[herd] * jnp.exp(-0.5 * log_ratio * male)
        lower, upper = (cuts[score - 1] - mean) * inverse_scale, (cuts[score] - mean) * inverse_scale
        numpyro.factor("scores", (log_mass(lower, upper) + 1).sum())  # near 0, where float32 has digits to spare

    return model


def foulley(folder):
    data = pd.read_csv(folder / "data.csv")
    sex = codes(data["sex"])
    age = codes(data["age"])
    cell = codes(data["sex"] + data["age"])
    score = data["score"].to_numpy()
    count = np.float32(data["count"])
    saturated = np.log(np.float32(data["count"] / data.groupby(cell)["count"].transform("sum")))

    def model():
        ratios = numpyro.sample("=ratio", dist.Normal(jnp.zeros(age.max() + 1), 2.5))
        cuts = edges(score.max())
        inverse_scale = jnp.exp(-0.5 * (ratios[0] * sex + ratios[age] * (age > 0)))
        mean = flat("cell", cell.max() + 1)[cell]
        lower, upper = (cuts[score - 1] - mean) * inverse_scale, (cuts[score] - mean) * inverse_scale
        numpyro.factor("scores", (count * (log_mass(lower, upper) - saturated)).sum())

    return model


def t_link(folder):
    data = pd.read_csv(folder / "data.csv")
    counts = pd.crosstab(data["sire"], data["score"]).to_numpy()
    tails = jax.tree.map(jnp.asarray, StudentT.tabulate())

    def model():
        # The scale is measured in units of the t distribution's 0.9 quantile, which frees ν from it.
        nu = shape_parameter("nu", 2)
        unit = jnp.exp(tails.widening / nu)
        spread = unit * deviation("sd")
        cuts = unit * edges(counts.shape[1], "gaps alone")
        numpyro.deterministic("=var", spread**2)
        numpyro.deterministic("=threshold", cuts[2:-1])
        margin = cuts[1:-1] - (5 * unit * standard("intercept") + spread * standard("sire", len(counts)))[:, None]
        below = ndtr(tails.distribution(nu).score(margin.ravel())).reshape(margin.shape)
        numpyro.factor("scores", (counts * jnp.log(jnp.diff(below, prepend=0, append=1))).sum())

    return model
