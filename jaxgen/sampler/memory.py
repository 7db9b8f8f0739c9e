"""How much memory a run needs, and how much there is."""

import ctypes
import platform
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import psutil

from jaxgen.design.problem import Problem
from jaxgen.sampler.schedule import chunk_length, kept_draws, stride, teams
from jaxgen.sampler.storage import kept_extremes

PROGRAM = 7e8  # Python, JAX and the compiler
_LABEL = 90
_LIBRARY = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_GROUPS = Path("/sys/fs/cgroup")


class Needs(NamedTuple):
    """In bytes: on the host, on each device whatever it runs, for each chain that it holds, and for each that runs."""

    host: float
    design: float
    held: float
    running: float

    def device(self, chains: int, at_a_time: int) -> float:
        return self.design + chains * self.held + at_a_time * self.running


def memory_needs(problem: Problem, precision: str) -> Needs:
    size, chains, design = np.dtype(precision).itemsize, problem.model.mcmc.chains, problem.design
    arrays = sum(leaf.size for leaf in jax.tree.leaves((design, problem.reporting.report)))
    labels = sum(len(own.labels) for own in problem.records.table.columns.values())
    labels += sum(len(term.levels) for term in problem.terms)
    records, rows = design.response.size, len(problem.records)
    effects = problem.fixed.size + sum(len(own.components) * own.first.size for own in problem.reporting.random)
    averages = design.channels * rows + sum(4 * rows for family in design.families if not family.is_plain)
    averages += sum(
        len(own.components) * problem.reporting.random[own.report].first.size * (len(problem.records.categories[t]) - 1)
        for t, own in problem.reporting.report.chances.items()
    )
    looks = chunk_length(problem) // stride(problem)
    tally = 2 * effects + averages + looks * (records + problem.saved_size)
    draws = kept_draws(problem) * (problem.saved_size + len(problem.parameters.names) + len(problem.reporting.watched))
    by_team = 8 * (effects + averages + records) + size * records * kept_extremes(teams(chains), records)
    host = PROGRAM + _LABEL * labels + 20 * arrays + 24 * effects + teams(chains) * by_team + 3 * size * chains * draws
    scratch = design.channels**2 * rows + sum(len(term.features) ** 2 * term.structure.size for term in design.random)
    return Needs(host, 2 * size * arrays, 2 * size * (tally + effects + averages), size * (8 * scratch + tally))


def give_back() -> None:
    """The GNU C library keeps much that has been freed, which is a third of a large run's memory."""
    if _LIBRARY:
        _LIBRARY.malloc_trim(0)


def free_memory() -> float:
    """With what this process has already taken. A container or a cluster's job may allow less than the machine."""
    return min(psutil.virtual_memory().available + psutil.Process().memory_info().rss, *_limits(), np.inf)


def _limits() -> list[int]:
    """Of this process's control groups and those above them, in either version."""
    listed = Path("/proc/self/cgroup")
    files = []
    for _, kind, group in (line.split(":", 2) for line in (listed.read_text().splitlines() if listed.exists() else ())):
        name = "memory.limit_in_bytes" if kind else "memory.max"
        files += [_GROUPS / kind / own.relative_to("/") / name for own in (Path(group), *Path(group).parents)]
    return [int(text) for file in files if file.is_file() and (text := file.read_text().strip()).isdecimal()]
