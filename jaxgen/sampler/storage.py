"""What the host keeps of the chains, in memory that does not grow with their length."""

import jax
import numpy as np

from jaxgen.model.report import Averages, Effect
from jaxgen.sampler.chunk import Tally

_EXTREMES, _RECORDS_AT_ONCE = 3e7, 1024
_CHECKS = 2000  # draws of each chain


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
        self.looks, self._batch_looks, self._batches = 0, 0, 0  # looks of each chain
        self.extremes, self.checks = Extremes(), Draws(_CHECKS)

    def add(self, tally: Tally) -> None:
        """The tally's arrays have the chain as their first axis."""
        (means, self._layout), squares = jax.tree.flatten(tally.means), jax.tree.leaves(tally.squares)
        self._chains, looks = tally.kept.pointwise.shape[:2]
        if not self.looks:
            self._sums, self._squares, self._batch_squares = ([np.zeros(x.shape[1:]) for x in means] for _ in range(3))
            self._batch_sums, self._averages = jax.tree.map(lambda x: np.zeros(x.shape), (means, tally.averages))
        for at, own in enumerate(means):
            sums = own.astype(float) * looks
            self._sums[at] += sums.sum(axis=0)
            self._squares[at] += (squares[at] + sums * own).sum(axis=0)
            self._batch_sums[at] += sums
        for total, own in zip(*map(jax.tree.leaves, (self._averages, tally.averages)), strict=True):
            total += own.astype(float) * looks
        self.extremes.add(tally.kept.pointwise)
        self.checks.add([tally.kept.checks])
        self.looks, self._batch_looks = self.looks + looks, self._batch_looks + looks

    def end_batch(self) -> None:
        for squares, sums in zip(self._batch_squares, self._batch_sums, strict=True):
            squares += (sums**2).sum(axis=0) / self._batch_looks
            sums[...] = 0
        self._batches, self._batch_looks = self._batches + self._chains, 0

    def effects(self) -> tuple[Effect, Effect, Effect]:
        """Means, standard deviations and Monte Carlo errors."""
        looks, found = self.looks * self._chains, []
        for sums, squares, batch_squares in zip(self._sums, self._squares, self._batch_squares, strict=True):
            variance = np.maximum(squares - sums**2 / looks, 0) / (looks - 1)
            between = np.maximum(batch_squares - sums**2 / looks, 0) / (self._batches - 1)
            found.append((sums / looks, np.sqrt(variance), np.sqrt(between / looks)))
        mean, sd, mcse = (jax.tree.unflatten(self._layout, own) for own in zip(*found, strict=True))
        return mean, sd, mcse

    def averages(self, chain: int | None = None) -> Averages:
        """Of one chain, or of all."""
        return jax.tree.map(
            lambda sums: (sums.mean(axis=0) if chain is None else sums[chain]) / self.looks, self._averages
        )


class Extremes:
    """For each chain and record, the largest few log importance ratios −log p(y | θ), and the log sum of the others.

    That is all that the harmonic mean and Pareto smoothing need.
    """

    def __init__(self) -> None:
        self.largest: np.ndarray = np.zeros(0)
        self.others: np.ndarray = np.zeros(0)

    def add(self, pointwise: np.ndarray) -> None:
        chains, looks = pointwise.shape[:2]
        pointwise = pointwise.reshape(chains, looks, -1)
        if not self.largest.size:
            shape = chains, pointwise.shape[2]
            self.largest = np.full((*shape, kept_extremes(*shape)), -np.inf, pointwise.dtype)
            self.others = np.full(shape, -np.inf)
        for largest, others, own in zip(self.largest, self.others, pointwise, strict=True):
            for first in range(0, len(others), _RECORDS_AT_ONCE):
                part = slice(first, first + _RECORDS_AT_ONCE)
                ratios = np.concatenate([-own[:, part].T, largest[part]], axis=1)
                ratios.sort(axis=1)
                largest[part], most = ratios[:, looks:], np.maximum(ratios[:, looks - 1], -1e30)
                with np.errstate(divide="ignore"):
                    evicted = most + np.log(np.exp(ratios[:, :looks] - most[:, None]).sum(axis=1), dtype=float)
                others[part] = np.logaddexp(others[part], evicted)


def kept_extremes(chains: int, records: int) -> int:
    return int(np.clip(_EXTREMES / (chains * records), 8, 48))
