"""The samplers of some problems of one shape, as they lie on the devices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import equinox as eqx
import jax
import numpy as np

from jaxgen.mcmc.chains.chunk import Sampler
from jaxgen.mcmc.chains.lane_assignment import LaneAssignment
from jaxgen.mcmc.chains.placement import Placement
from jaxgen.mcmc.plan import tuning
from jaxgen.moves.traits.hamiltonian import Tuning
from jaxgen.runtime import cluster


class ResidentSamplers:
    """Each problem's sampler, by the problem's index.

    For a chunk they are divided into the arrays that all problems share, and those that are stacked by lane.
    """

    def __init__(self, samplers: Sequence[Sampler], placement: Placement, assignment: LaneAssignment) -> None:
        self._placement = placement
        self._assignment = assignment
        self._by_problem: list[Sampler] = placement.shared(list(samplers))
        self._is_stacked = jax.tree.map(_must_be_stacked, *samplers)
        self._stacked: list[Sampler] = []  # by group, and made when it is first needed

    def __getitem__(self, problem: int) -> Sampler:
        return self._by_problem[problem]

    def shared(self) -> Sampler:
        """A sampler with only those arrays that all problems have in common."""
        return eqx.filter(self._by_problem[0], self._is_stacked, inverse=True)

    def stacked(self) -> list[Sampler]:
        """For each group, a sampler with only the other arrays, and with the lanes last."""
        if not self._stacked:
            by_chain = []
            for sampler in self._by_problem:
                arrays = cluster.on_host(eqx.filter(sampler, self._is_stacked))
                by_chain += [arrays] * self._assignment.chains
            self._stacked = self._placement.by_lane(self._assignment.by_group(by_chain))
        return self._stacked

    def retune(self, tunings: list[Tuning], problem: int) -> None:
        sampler = self._by_problem[problem]
        cycle = tuning.with_tunings(sampler.cycle, self._placement.shared(tunings))
        self._by_problem[problem] = replace(sampler, cycle=cycle)
        self._stacked = []


def _must_be_stacked(first: np.ndarray, *others: np.ndarray) -> bool:
    """Whether each lane needs a copy of an array, given its value in each problem.

    Indices that replicates have in common stay single, since gathers by a stack of them are slow. Measured with jax
    0.10.2 on a CPU: try without it at 0.13.
    """
    return any(other.dtype.kind == "f" or not np.array_equal(other, first) for other in others)
