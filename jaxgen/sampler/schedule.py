"""How finely a run is divided. All follows from the model and never from the clock, so a seed fixes the draws."""

import numpy as np

from jaxgen.design.problem import Problem

STRIDE = 5
"""Cycles between looks at all the effects. It is odd, so that overrelaxation leaves the looks' errors opposed."""

MANY_CHAINS, SUPERCHAINS = 32, 8
_WORK_PER_CHUNK = 4e7  # effects and records drawn or passed over: a few tenths of a second on one core
_KEPT_PER_CHUNK = 1.6e7  # saved effects and records' densities, of all chains
_MOST_DRAWS = 10_000
_SAVED_BYTES = 5e8


def teams(chains: int) -> int:
    """Chain k belongs to team k % teams. Each of a few chains is its own, and many form superchains."""
    return chains if chains < MANY_CHAINS else SUPERCHAINS


def work(problem: Problem) -> int:
    """Of one cycle of one chain."""
    design = problem.design
    return design.response.size * (1 + len(design.random)) + sum(len(t.links) * t.structure.size for t in design.random)


def stride(problem: Problem) -> int:
    """Many chains need fewer looks each. With saved effects, every cycle is looked at."""
    return 1 if problem.saved else STRIDE * min(1 + 2 * (problem.model.mcmc.chains // MANY_CHAINS), 5)


def chunk_length(problem: Problem) -> int:
    affordable = _KEPT_PER_CHUNK / (problem.model.mcmc.chains * (problem.saved_size + problem.design.response.size))
    looks = min(np.clip(_WORK_PER_CHUNK / work(problem), 10 * STRIDE, 1000) / stride(problem), affordable)
    return max(1, int(looks)) * stride(problem)


def kept_draws(problem: Problem) -> int:
    """The most draws of each chain that a run holds."""
    mcmc = problem.model.mcmc
    if mcmc.thin:
        return (mcmc.cycles or mcmc.max_cycles) // mcmc.thin
    affordable = min(
        _MOST_DRAWS, 4 * _MOST_DRAWS / mcmc.chains, _SAVED_BYTES / (4 * mcmc.chains * (1 + problem.saved_size))
    )
    return int(max(affordable, 6 * mcmc.ess / mcmc.chains, 600 if mcmc.chains < MANY_CHAINS else 100))
