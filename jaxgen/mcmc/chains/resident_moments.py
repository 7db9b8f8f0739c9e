"""The running moments of all chains, as they lie on the devices."""

from __future__ import annotations

from collections.abc import Callable

import jax
import numpy as np

from jaxgen.mcmc.chains import programs
from jaxgen.mcmc.chains.lane_assignment import LaneAssignment
from jaxgen.mcmc.chains.placement import Placement
from jaxgen.mcmc.summaries.extremes import Extremes
from jaxgen.mcmc.summaries.moments import RunningMoments
from jaxgen.runtime import cluster


class ResidentMoments:
    """The devices hold the moments by group and slot. The host takes them and gives them by superchain.

    `empty` is the moments of one group that has recorded no draws.
    """

    def __init__(self, empty: RunningMoments, placement: Placement, assignment: LaneAssignment) -> None:
        self._empty = empty
        self._placement = placement
        self._assignment = assignment
        self.by_group: list[RunningMoments] = []
        self.forget()

    @property
    def kept_extremes(self) -> int:
        """The number of importance ratios that a slot keeps for each record."""
        return self._empty.extremes.largest.shape[1]

    def forget(self) -> None:
        groups = range(self._assignment.groups)
        self.by_group = [self._placement.by_slot(jax.tree.map(np.array, self._empty)) for _ in groups]

    def lower_batch_end(self) -> jax.stages.Lowered:
        """The program that `end_batch` needs, ready to be compiled."""
        ends = self._placement.by_slot(self._assignment.is_slot_of(0)[0])
        return programs.batch_ended(self._placement).lower(self.by_group[0], ends)

    def end_batch(self, problem: int, program: Callable[..., RunningMoments]) -> None:
        is_slot_of_problem = self._assignment.is_slot_of(problem)
        for group in self._assignment.groups_of(problem):
            ends = self._placement.by_slot(is_slot_of_problem[group])
            self.by_group[group] = program(self.by_group[group], ends)

    def by_superchain(self, problem: int) -> list[RunningMoments]:
        """Each superchain's moments, on the host. Its slots are pooled on the devices, so only their sums travel."""
        assignment = self._assignment
        groups = [self.by_group[group] for group in assignment.groups_of(problem)]
        slots = assignment.slots_of(problem)
        if assignment.slots_per_superchain > 1:
            pooled = programs.pooled(self._placement, assignment.superchains)(groups, slots)
            on_host = cluster.on_host(pooled)
            return [on_host.slot(superchain) for superchain in range(assignment.superchains)]
        on_host = cluster.on_host(groups)
        places = [divmod(slot, assignment.slots_per_group) for slot in slots]
        return [on_host[group].slot(slot) for group, slot in places]

    def release(self) -> list[RunningMoments]:
        """Free the devices' memory for `adopt`. Return empty moments for each superchain, which take no memory."""
        self.by_group = []
        return [self._empty.slot(0)] * self._assignment.superchains

    def adopt(self, superchains: list[RunningMoments]) -> None:
        """Put the stored moments of a single problem on the devices, each superchain's in its first slot.

        The list is emptied on the way, so that no moments are held twice.
        """
        assignment = self._assignment
        self._keep_extremes_like(superchains[0].extremes)
        by_slot = [self._empty.slot(0)] * (assignment.groups * assignment.slots_per_group)
        for superchain in range(assignment.superchains):
            by_slot[superchain * assignment.slots_per_superchain] = superchains.pop(0)
        self.by_group = []
        while by_slot:
            of_group = jax.tree.map(lambda *arrays: np.concatenate(arrays), *by_slot[: assignment.slots_per_group])
            del by_slot[: assignment.slots_per_group]
            self.by_group.append(self._placement.by_slot(of_group))

    def _keep_extremes_like(self, stored: Extremes) -> None:
        """Make a resumed run keep as many ratios as it began with, and in the same form."""
        _, kept, records = stored.largest.shape
        is_compact = stored.origin is not None
        slots = self._assignment.slots_per_group
        extremes = Extremes.empty(slots, kept, records, stored.dropped_earlier.dtype, is_compact)
        self._empty = self._empty._replace(extremes=extremes)
