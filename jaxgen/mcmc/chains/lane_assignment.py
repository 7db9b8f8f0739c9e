"""Which chain runs in which lane.

Chain k of a problem belongs to superchain k % superchains.
A slot is some neighbouring lanes of one superchain, whose draws are summed
together. A group is the slots that run as one call, over all devices.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxgen.mcmc.chains.placement import Placement
from jaxgen.mcmc.schedule import superchain_count

EMPTY = -1


class LaneAssignment:
    """Chains are numbered through all problems. `chain` is by group and lane, and `problem` by group and slot."""

    def __init__(self, problems: int, chains: int, placement: Placement) -> None:
        self.chains, self.superchains, self.slots = (
            chains,
            superchain_count(chains),
            placement.slots * len(placement.devices),
        )
        self.slots_per_superchain = math.ceil(chains / (self.superchains * placement.members))

        seats = (
            np.arange(self.slots_per_superchain * placement.members * self.superchains)
            .reshape(-1, self.superchains)
            .T.ravel()
        )
        by_problem = np.where(seats < chains, seats + chains * np.arange(problems)[:, None], EMPTY).ravel()
        lanes = self.slots * placement.members
        self.chain = np.pad(by_problem, (0, -len(by_problem) % lanes), constant_values=EMPTY).reshape(-1, lanes)
        self.problem = np.arange(len(self.chain) * self.slots).reshape(-1, self.slots) // self._slots_per_problem
        self._lane = np.argsort(self.chain, axis=None)[-problems * chains :]

    @property
    def _slots_per_problem(self) -> int:
        return self.superchains * self.slots_per_superchain

    def seated(self, by_chain: Sequence[Any]) -> list[Any]:
        """Each group's trees, stacked along a last axis. An empty lane runs a copy of the last chain."""
        return [jax.tree.map(lambda *x: np.stack(x, axis=-1), *(by_chain[k] for k in group)) for group in self.chain]

    def by_chain(self, by_group: Sequence[Any]) -> Any:
        """From each group's tree with the lanes last, one tree with the chains first."""
        return jax.tree.map(lambda *x: np.moveaxis(np.concatenate(x, axis=-1), -1, 0)[self._lane], *by_group)

    def place_of(self, chain: int) -> tuple[int, int]:
        """Its group and its lane."""
        group, lane = divmod(self._lane[chain], self.chain.shape[1])
        return int(group), int(lane)

    def groups_of(self, problem: int) -> np.ndarray:
        return np.flatnonzero((self.problem == problem).any(axis=1))

    def slots_of(self, problem: int) -> np.ndarray:
        """Counted through its groups."""
        return np.flatnonzero(self.problem[self.groups_of(problem)] == problem)
