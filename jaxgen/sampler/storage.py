"""What the host keeps of the chains, in memory that does not grow with their length."""

import numpy as np

from jaxgen.sampler.chunk import Tally


class Draws:
    """Every `thin`-th cycle of some arrays of (chain, cycle, ...). Past `capacity` draws, it thins twice as much."""

    def __init__(self, capacity: float, thin: int = 1) -> None:
        self.thin, self._capacity, self._cycles = thin, capacity, 0
        self._pieces: list[list[np.ndarray]] = []

    def add(self, arrays: list[np.ndarray]) -> None:
        first = (self.thin - 1 - self._cycles) % self.thin
        if first < arrays[0].shape[1]:
            self._pieces.append([array[:, first :: self.thin].copy() for array in arrays])
        self._cycles += arrays[0].shape[1]
        while self._cycles // self.thin > self._capacity:
            self._pieces, self.thin = [[array[:, 1::2].copy() for array in self.arrays()]], 2 * self.thin

    def arrays(self) -> list[np.ndarray]:
        if len(self._pieces) > 1:
            self._pieces = [[np.concatenate(parts, axis=1) for parts in zip(*self._pieces, strict=True)]]
        return self._pieces[0]


class Moments:
    """Merges tallies in float64. Each chain's looks between two calls of `end_batch` give one batch mean."""

    def __init__(self) -> None:
        self._looks, self._batch_looks, self._batches = 0, 0, 0
        self._sums: list[np.ndarray] = []

    def add(self, tally: Tally, looks: int) -> None:
        """The tally's arrays have the chain as their first axis."""
        if not self._sums:
            self._sums = [np.zeros(mean.shape[1:]) for mean in tally.means]
            self._squares = [np.zeros(squares.shape[1:]) for squares in tally.squares]
            self._batch_squares = [np.zeros(squares.shape[1:]) for squares in tally.squares]
            self._batch_sums = [np.zeros(squares.shape) for squares in tally.squares]
            self._surprise = np.full(tally.surprise.shape[1:], -np.inf)
        for at, (total, means) in enumerate(zip(self._sums, tally.means, strict=True)):
            sums = means.astype(float) * looks
            total += sums.sum(axis=0)
            if at < len(self._squares):
                self._squares[at] += (tally.squares[at] + sums * means).sum(axis=0)
                self._batch_sums[at] += sums
        most = np.maximum(self._surprise, tally.surprise.max(axis=0))
        self._surprise = most + np.log(np.exp(self._surprise - most) + np.exp(tally.surprise - most).sum(axis=0))
        self._looks += looks * len(tally.surprise)
        self._batch_looks += looks

    def end_batch(self) -> None:
        for squares, sums in zip(self._batch_squares, self._batch_sums, strict=True):
            squares += (sums**2).sum(axis=0) / self._batch_looks
            sums[...] = 0
        self._batches, self._batch_looks = self._batches + len(self._batch_sums[0]), 0

    def effects(self, at: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mean, standard deviation and Monte Carlo error of one of the tally's arrays."""
        mean, explained = self._sums[at] / self._looks, self._sums[at] ** 2 / self._looks
        variance = np.maximum(self._squares[at] - explained, 0) / (self._looks - 1)
        between = np.maximum(self._batch_squares[at] - explained, 0) / (self._batches - 1)
        return mean, np.sqrt(variance), np.sqrt(between / self._looks)

    @property
    def residual(self) -> np.ndarray:
        return self._sums[-1] / self._looks

    @property
    def log_cpo(self) -> np.ndarray:
        return np.log(self._looks) - self._surprise
