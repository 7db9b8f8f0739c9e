"""What the host keeps of the chains, in memory that does not grow with their length. Each store is a pytree."""

from dataclasses import dataclass
from typing import Self

import jax
import numpy as np

from jaxgen.model.report import Averages, Effect
from jaxgen.sampler.chunk import Tally
from jaxgen.sampler.schedule import teams

_EXTREMES, _RECORDS_AT_ONCE = 3e7, 1024
_CHECKS = 8000  # draws of all chains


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


@jax.tree_util.register_dataclass
@dataclass
class Extremes:
    """For each team and record, the largest few log importance ratios −log p(y | θ), and the log sum of the others.

    That is all that the harmonic mean and Pareto smoothing need.
    """

    largest: np.ndarray
    others: np.ndarray

    @classmethod
    def empty(cls, count: int, records: int, dtype: np.dtype) -> Self:
        shape = count, records
        return cls(np.full((*shape, kept_extremes(*shape)), -np.inf, dtype), np.full(shape, -np.inf))

    def add(self, team: int, pointwise: np.ndarray) -> None:
        looks, largest, others = len(pointwise), self.largest[team], self.others[team]
        for first in range(0, len(others), _RECORDS_AT_ONCE):
            part = slice(first, first + _RECORDS_AT_ONCE)
            ratios = np.concatenate([-pointwise.reshape(looks, -1)[:, part].T, largest[part]], axis=1)
            ratios.sort(axis=1)
            largest[part], most = ratios[:, looks:], np.maximum(ratios[:, looks - 1], -1e30)
            with np.errstate(divide="ignore"):
                evicted = most + np.log(np.exp(ratios[:, :looks] - most[:, None]).sum(axis=1), dtype=float)
            others[part] = np.logaddexp(others[part], evicted)


def kept_extremes(count: int, records: int) -> int:
    return int(np.clip(_EXTREMES / (count * records), 8, 48))


@jax.tree_util.register_dataclass
@dataclass
class Moments:
    """Merges tallies in float64. Each team's looks between two calls of `end_batch` give one batch mean."""

    sums: Effect  # of the batches that have ended
    squares: Effect
    batch_squares: Effect
    batch_sums: Effect  # this and the rest go by team
    totals: Averages
    looks: np.ndarray
    batch_looks: np.ndarray
    extremes: Extremes
    checks: Draws
    batches: int

    @classmethod
    def empty(cls, blank: Tally, chains: int) -> Self:
        count, pointwise = teams(chains), blank.kept.pointwise
        sums, squares, batch_squares = (jax.tree.map(lambda x: np.zeros(x.shape), blank.means) for _ in range(3))
        batch_sums, totals = jax.tree.map(lambda x: np.zeros((count, *x.shape)), (blank.means, blank.averages))
        extremes, (looks, batch_looks) = Extremes.empty(count, pointwise[0].size, pointwise.dtype), np.zeros((2, count))
        return cls(sums, squares, batch_squares, batch_sums, totals, looks, batch_looks, extremes, Draws.empty(1), 0)

    def add(self, tallies: list[Tally]) -> None:
        """One of each chain."""
        count, looks = len(self.looks), len(tallies[0].kept.pointwise)
        for chain, tally in enumerate(tallies):
            parts = self.batch_sums, self.squares, tally.means, tally.squares
            for batch_sums, squares, mean, own in zip(*map(jax.tree.leaves, parts), strict=True):
                batch_sums[chain % count] += (sums := mean.astype(float) * looks)
                squares += own + sums * mean
            for total, own in zip(*map(jax.tree.leaves, (self.totals, tally.averages)), strict=True):
                total[chain % count] += own.astype(float) * looks
        for team in range(count):
            self.extremes.add(team, pointwise := np.concatenate([own.kept.pointwise for own in tallies[team::count]]))
            self.looks[team] += len(pointwise)
            self.batch_looks[team] += len(pointwise)
        self.checks.add([np.stack([own.kept.checks for own in tallies])], max(_CHECKS // len(tallies), 10))

    def end_batch(self) -> None:
        if not self.batch_looks.any():
            return
        for total, squares, sums in zip(
            *map(jax.tree.leaves, (self.sums, self.batch_squares, self.batch_sums)), strict=True
        ):
            for own, looks in zip(sums, self.batch_looks, strict=True):
                total += own
                squares += own**2 / looks
            sums[...] = 0
        self.batches, self.batch_looks = self.batches + len(self.looks), 0 * self.looks

    def effects(self) -> tuple[Effect, Effect, Effect]:
        """Means, standard deviations and Monte Carlo errors."""
        looks = self.looks.sum()

        def deviation(squares: Effect, divisor: float) -> Effect:
            return jax.tree.map(
                lambda own, sums: np.sqrt(np.maximum(own - sums**2 / looks, 0) / divisor), squares, self.sums
            )

        means = jax.tree.map(lambda sums: sums / looks, self.sums)
        return means, deviation(self.squares, looks - 1), deviation(self.batch_squares, (self.batches - 1) * looks)

    def averages(self, some: slice = slice(None)) -> Averages:
        """Of some teams, or of all."""
        return jax.tree.map(lambda sums: sums[some].sum(axis=0) / self.looks[some].sum(), self.totals)
