"""What a finished run's moments say about the effects. This is worked out on the host, in float64."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxgen.estimands.effects.report import Averages, RecordedDraw, ReportedEffects
from jaxgen.mcmc.convergence.superchains import variance_of_mean
from jaxgen.mcmc.summaries.moments import RunningMoments


@dataclass(frozen=True)
class Estimates:
    """`superchains` holds each superchain's moments as one slot, with its last batch ended.

    `shapes` are those of one look.
    """

    superchains: list[RunningMoments]
    shapes: RecordedDraw
    has_superchains: bool

    @property
    def recorded_draws(self) -> np.ndarray:
        return np.concatenate([superchain.recorded_draws for superchain in self.superchains]).astype(float)

    def effects(self) -> tuple[ReportedEffects, ReportedEffects, ReportedEffects]:
        """Means, standard deviations and Monte Carlo errors."""
        part, recorded_draws = slice(self._effects), self.recorded_draws.sum()
        mean = _mean(self.superchains, part)
        between_superchains, squares, batch_squares = np.zeros((3, self._effects))
        for superchain, count in zip(self.superchains, self.recorded_draws, strict=True):
            deviation = superchain.earlier.of_effects[0] / count
            between_superchains += count * (superchain.origin[0, part] + deviation - mean) ** 2
            squares += superchain.earlier.squares[0] - count * deviation**2
            batch_squares += superchain.batch_squares[0] - count * deviation**2

        batches = sum(superchain.batches.item() for superchain in self.superchains)
        sd = np.sqrt(np.maximum(squares + between_superchains, 0) / (recorded_draws - 1))
        error_variance = np.maximum(batch_squares + between_superchains, 0) / ((batches - 1) * recorded_draws)
        if self.has_superchains:
            superchains = len(self.superchains)
            error_variance = variance_of_mean(
                error_variance, between_superchains / recorded_draws * superchains / (superchains - 1)
            )
        error = np.sqrt(error_variance)
        template = self.shapes.effects
        return _shaped(mean, template), _shaped(sd, template), _shaped(error, template)

    def averages(self, superchains: slice = slice(None)) -> Averages:
        return _shaped(_mean(self.superchains[superchains], slice(self._effects, None)), self.shapes.averages)

    def extremes(self, records: slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """By superchain, each record's largest log importance ratios in falling order, and the log sum of its
        others.
        """
        extremes = [superchain.extremes.of_records(records).in_full() for superchain in self.superchains]
        extremes = [superchain.pooled(1) if superchain.waiting else superchain for superchain in extremes]
        filled = slice(int(self.recorded_draws.max()))  # a short run has not filled its lists
        largest = np.concatenate([superchain.largest[:, filled] for superchain in extremes])
        return largest, np.concatenate([superchain.dropped_earlier for superchain in extremes], dtype=float)

    @property
    def _effects(self) -> int:
        return self.superchains[0].batch_squares.size


def _mean(superchains: list[RunningMoments], part: slice) -> np.ndarray:
    totals = (
        superchain.origin[0, part] * superchain.recorded_draws.astype(float) + superchain.earlier.deviations[0, part]
        for superchain in superchains
    )
    return np.asarray(sum(totals)) / sum(superchain.recorded_draws for superchain in superchains)


def _shaped(flat: np.ndarray, template: Any) -> Any:
    leaves, structure = jax.tree.flatten(template)
    parts = np.split(flat, np.cumsum([leaf.size for leaf in leaves])[:-1])
    return jax.tree.unflatten(structure, [part.reshape(leaf.shape) for part, leaf in zip(parts, leaves, strict=True)])
