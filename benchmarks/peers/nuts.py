"""NumPyro's NUTS on a workload: python -m benchmarks.peers.nuts NAME FOLDER SCALE SEED

It gets what an expert would give it, float32, and jaxgen's compiler options. Compilation and warm-up are not timed.
Beyond scale 1, where warm-up would take long, only its gradient is timed, and the ESS is 0.
"""

import json
import sys
import time
import timeit
from functools import partial
from pathlib import Path

import jax
import numpy as np
import numpyro
from numpyro.infer import NUTS, init_to_value

from benchmarks.peers import animal, terms, threshold
from jaxgen.mcmc.convergence.diagnostics import diagnose
from jaxgen.runtime.devices import compiler_options

# Each model with its cycles of warm-up, and its seconds of sampling.
MODELS = {
    "calving": (partial(threshold.calving, by_herd=False), 400, 60),
    "calving_herds": (partial(threshold.calving, by_herd=True), 400, 40),
    "t_link": (threshold.t_link, 500, 8),
    "crossbred": (animal.crossbred, 500, 120),
    "litters": (animal.litters, 800, 60),
    "cells": (animal.cells, 300, 120),
    "uniformity": (animal.uniformity, 800, 60),
    "binary": (animal.binary, 400, 20),
    "counts": (animal.counts, 400, 20),
    "mastitis": (partial(animal.binary, response="mastitis", related="sire"), 500, 10),
    "foulley_calving": (threshold.foulley, 1000, 5),
    **{name: (getattr(terms, name), 400, 30) for name in ("social", "by_sex", "dominance", "epistasis", "field")},
    "paternity": (terms.paternity, 400, 10),
    "exposure": (terms.exposure, 400, 30),
    "inflated": (partial(terms.with_zeros, is_hurdle=False), 400, 40),
    "hurdle": (partial(terms.with_zeros, is_hurdle=True), 400, 40),
}
_GRADIENTS = 50  # of a typical cycle of warm-up
_MOST_WARMUP_SECONDS = 40


def main(name, folder, scale, seed):
    build, warmup, budget = MODELS[name]
    built = build(Path(folder))
    model, start = built if isinstance(built, tuple) else (built, {})
    sites = numpyro.handlers.trace(numpyro.handlers.seed(model, 0)).get_trace()
    sites = {key: site for key, site in sites.items() if site["type"] == "sample" and not site["is_observed"]}
    start = _centres(sites) | start
    # The few global parameters are strongly correlated, so they share a dense block of the metric.
    few = tuple(key for key, site in sites.items() if 0 < np.size(site["value"]) <= 20)
    kernel = NUTS(model, dense_mass=[few], init_strategy=init_to_value(values=start), max_tree_depth=(7, 8))
    state = kernel.init(jax.random.key(int(seed)), warmup, None, (), {})
    constrain = kernel.postprocess_fn((), {})

    if float(scale) > 1:
        seconds = _gradient_seconds(kernel, state)
        if seconds * _GRADIENTS * warmup > _MOST_WARMUP_SECONDS:
            return print(json.dumps({"ess": 0, "seconds": seconds, "cycles": 1, "slowest": ""}))

    def step(state, _):
        state = kernel.sample(state, (), {})
        monitored = {key[1:]: value for key, value in constrain(state.z).items() if key.startswith("=")}
        return state, (monitored, state.num_steps)

    run = jax.jit(lambda state: jax.lax.scan(step, state, length=10), compiler_options=compiler_options("cpu"))
    for _ in range(warmup // 10):
        state = jax.block_until_ready(run(state))[0]
    began = time.perf_counter()
    seconds = 0.0
    pieces = []
    while seconds < budget * min(float(scale), 1) ** 0.7:
        state, piece = jax.block_until_ready(run(state))
        pieces.append(piece)
        seconds = time.perf_counter() - began
    traces, steps = jax.tree.map(lambda *arrays: np.concatenate(arrays), *pieces)
    draws = 10 * len(pieces)

    ess = {key: diagnose(np.reshape(trace, (draws, -1)).T[:, None]).ess_bulk.min() for key, trace in traces.items()}
    slowest = min(ess, key=ess.get)
    means = {key: np.mean(trace, axis=0).tolist() for key, trace in traces.items()}
    result = {"ess": float(ess[slowest]), "seconds": seconds, "cycles": int(steps.sum()), "slowest": slowest}
    print(json.dumps(result | {"draws": draws, "means": means}))


def _gradient_seconds(kernel, state):
    gradient = jax.jit(jax.value_and_grad(kernel._potential_fn_gen()), compiler_options=compiler_options("cpu"))
    return min(timeit.repeat(lambda: jax.block_until_ready(gradient(state.z)), number=5)) / 5


def _centres(sites):
    """Fixed effects start at 0, standard deviations at 0.3, and all else at random."""
    centres = {}
    for key, site in sites.items():
        is_wide = np.all(getattr(site["fn"], "scale", 0) >= 100) or key == "=ratio"
        if is_wide or key.startswith("sd"):
            centres[key] = np.full_like(site["value"], 0 if is_wide else 0.3)
    return centres


if __name__ == "__main__":
    main(*sys.argv[1:])
