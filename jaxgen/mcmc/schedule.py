"""How finely a run is divided. All follows from the model and never from the clock, so a seed fixes the draws."""

import math

import numpy as np

from jaxgen.problem.problem import Problem

STRIDE = 5
"""Cycles between looks at all the effects. It is odd, so that overrelaxation leaves the looks' errors opposed."""

MANY_CHAINS, SUPERCHAINS = 32, 8
_LONGEST_CHUNK = 1000  # cycles
_TRACED_PER_CHUNK = 1e6  # values of all chains
_MOST_DRAWS = 10_000
_SAVED_BYTES = 5e8


def superchain_count(chains: int) -> int:
    """Chain k belongs to superchain k % superchains. Each of a few chains is its own, and many form superchains."""
    return chains if chains < MANY_CHAINS else SUPERCHAINS


def work(problem: Problem) -> int:
    """Of one cycle of one chain."""
    design = problem.design
    return design.response.size * (1 + len(design.random)) + sum(len(t.links) * t.precision.size for t in design.random)


def stride(problem: Problem) -> int:
    """Many chains need fewer looks each, if the run is long enough. With saved effects, every cycle is looked at."""
    mcmc = problem.model.mcmc
    strides_in_a_quarter = (mcmc.cycles or mcmc.max_cycles) // (4 * STRIDE)
    sparser = min(mcmc.chains // MANY_CHAINS, (strides_in_a_quarter - 1) // 2, 2)
    return 1 if problem.saved else STRIDE * (1 + 2 * sparser)


def chunk_length(problem: Problem) -> int:
    """The most cycles in a chunk, which is what its traces have room for."""
    traced = problem.saved_size + len(problem.parameters.names) + len(problem.reporting.watched)
    return int(np.clip(_TRACED_PER_CHUNK / (problem.model.mcmc.chains * traced), 1, _LONGEST_CHUNK))


def most_recorded_draws(problem: Problem, cycles: int) -> int:
    return cycles if problem.saved else math.ceil(cycles / STRIDE)


def kept_draws(problem: Problem) -> int:
    """The most draws of each chain that a run holds."""
    mcmc = problem.model.mcmc
    if mcmc.thin:
        return (mcmc.cycles or mcmc.max_cycles) // mcmc.thin
    affordable = min(
        _MOST_DRAWS, 4 * _MOST_DRAWS / mcmc.chains, _SAVED_BYTES / (4 * mcmc.chains * (1 + problem.saved_size))
    )
    return int(max(affordable, 6 * mcmc.ess / mcmc.chains, 600 if mcmc.chains < MANY_CHAINS else 100))
