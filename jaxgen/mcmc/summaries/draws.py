"""The draws that the host keeps, in memory that does not grow with the chains' length."""

from dataclasses import dataclass
from typing import Self

import jax
import numpy as np


@jax.tree_util.register_dataclass
@dataclass
class Draws:
    """Every `thin`-th cycle of some arrays of (chain, cycle, ...), each in pieces."""

    pieces: list[list[np.ndarray]]
    thin: int
    cycles: int

    @classmethod
    def empty(cls, arrays: int, thin: int = 1) -> Self:
        return cls([[np.zeros(0)] for _ in range(arrays)], thin, 0)

    def add(self, arrays: list[np.ndarray], capacity: int) -> None:
        """Past `capacity` draws, it thins twice as much."""
        first = (self.thin - 1 - self.cycles) % self.thin
        for pieces, array in zip(self.pieces, arrays, strict=True):
            pieces[len(pieces) if self.cycles else 0 :] = [array[:, first :: self.thin].copy()]
        self.cycles += arrays[0].shape[1]
        while self.cycles // self.thin > capacity:
            self.pieces, self.thin = [[array[:, 1::2].copy()] for array in self.arrays()], 2 * self.thin

    def arrays(self) -> list[np.ndarray]:
        self.pieces = [own if len(own) == 1 else [np.concatenate(own, axis=1)] for own in self.pieces]
        return [array for (array,) in self.pieces]
