"""How much memory a run needs, and how much there is."""

from typing import NamedTuple

import jax
import numpy as np

from jaxgen.mcmc.schedule import chunk_length, kept_draws, superchain_count
from jaxgen.mcmc.summaries.extremes import extremes_bytes
from jaxgen.problem.problem import Problem

PROGRAM = 7e8  # Python, JAX and the compiler
_LABEL = 90


class Needs(NamedTuple):
    """In bytes: on the host, and on a device for the design, each slot's sums, each position and each running chain."""

    host: float
    design: float
    slot: float
    position: float
    running: float

    def held(self, slots: int, chains: int) -> float:
        return self.design + slots * self.slot + chains * self.position


def memory_needs(problem: Problem, precision: str) -> Needs:
    size, chains, design = np.dtype(precision).itemsize, problem.model.mcmc.chains, problem.design
    arrays = sum(leaf.size for leaf in jax.tree.leaves((design, problem.reporting.report)))
    labels = sum(len(own.labels) for own in problem.records.table.columns.values())
    labels += sum(len(term.levels) for term in problem.terms)
    records, rows = design.response.size, len(problem.records)
    effects = problem.fixed.size + sum(len(own.components) * own.first.size for own in problem.reporting.random)
    reports = zip(problem.reporting.random, problem.reporting.report.random, strict=True)
    effects += sum(len(reported.components) * reported.first.size for reported, report in reports if report.has_origin)
    averages = design.predictor_count * rows + sum(
        (4 + 2 * bool(family.pooled)) * rows for family in design.families if not family.is_plain
    )
    averages += sum(
        len(own.components) * problem.reporting.random[own.report].first.size * (len(problem.records.categories[t]) - 1)
        for t, own in problem.reporting.report.category_probabilities.items()
    )
    draws = kept_draws(problem) * (problem.saved_size + len(problem.parameters.names) + len(problem.reporting.watched))
    host = PROGRAM + _LABEL * labels + 20 * arrays + 48 * effects + 3 * size * chains * draws
    slot = size * (6 * effects + 3 * averages) + extremes_bytes(superchain_count(chains), records, precision)
    scratch = design.predictor_count**2 * rows + sum(
        len(term.features) ** 2 * term.precision.size for term in design.random
    )
    running = 8 * scratch + 2 * (effects + averages) + chunk_length(problem) * problem.saved_size
    return Needs(host, 2 * size * arrays, slot, size * (effects + averages), size * running)
