"""What the records say about densely related levels, in a form that a fixed factorisation can serve."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxgen.distributions.noise import Noise
from jaxgen.linalg import blocks
from jaxgen.linalg.arrays import Data, sum_by, take_or_zero
from jaxgen.linalg.ordering import sums_by_code
from jaxgen.model.working_likelihood import WorkingLikelihood

_SHARE_WITHOUT_RECORDS = 0.02  # of a poorly recorded level's information, which stands in for none at all
_MARGIN = 1e-3  # by which a bound exceeds what it bounds, so that rounding cannot leave their difference negative


class SeparableRecords(eqx.Module):
    """The records' weights D on the levels' z change from cycle to cycle.

    Auxiliary records raise them to S ⊗ M, for a fixed diagonal S and a small matrix M (Marnissi et al. 2018). S holds
    each level's expected `information`. The nearer D is to a multiple of it, the less that slows the chain.

    `places` gives, for each link, each cell's place among these levels or −1.
    """

    information: Float[Data, " level"]
    places: tuple[Int[Data, " cell"], ...]
    links_reached: Float[Data, " cell"]

    @classmethod
    def plan(cls, places: Sequence[np.ndarray], count: int, information_by_cell: np.ndarray) -> Self:
        links_reached = np.sum([of_link >= 0 for of_link in places], axis=0, dtype=float)
        information = np.zeros(count)
        for of_link in places:
            information += sums_by_code(of_link, links_reached * information_by_cell, count)
        little = np.quantile(information[information > 0], 0.1) if information.any() else 1
        information[information == 0] = _SHARE_WITHOUT_RECORDS * little
        return cls(information, tuple(places), links_reached)

    def separable(
        self, noise: Noise, cells: WorkingLikelihood, loadings: list[Array]
    ) -> tuple[Float[Array, "component component"], Float[Array, "component level"]]:
        """M, and each level's score from the real and the auxiliary records."""
        records = self.by_level(noise, cells, loadings)
        relative_weights = records.weights / self.information
        bound = _upper_bound(relative_weights)
        auxiliary_root = blocks.cholesky(bound[..., None] - relative_weights)
        auxiliary_score = jnp.sqrt(self.information) * blocks.times(auxiliary_root, noise.normal(records.score.shape))
        return bound, records.score + auxiliary_score

    def by_level(self, noise: Noise, cells: WorkingLikelihood, loadings: list[Array]) -> WorkingLikelihood:
        """What the records say about each level, with auxiliary records that set the levels apart.

        A cell that reaches k of them, such as a calf and its dam, ties them together. Giving each k times the cell's
        weight, and noise that sums to 0 among them, removes that tie.
        """
        scores = [cells.score] * len(loadings)
        if len(loadings) > 1:
            root = blocks.cholesky(cells.weights * self.links_reached)
            are_reached = [take_or_zero(jnp.ones_like(self.information), place) for place in self.places]
            draws = [blocks.times(root, noise.normal(cells.score.shape)) * is_reached for is_reached in are_reached]
            mean = sum(draws) / jnp.maximum(self.links_reached, 1)
            scores = [cells.score + draw - mean for draw in draws]

        by_link = []
        for place, loading, score in zip(self.places, loadings, scores, strict=True):
            by_cell = WorkingLikelihood(cells.weights * self.links_reached, score)
            sums = WorkingLikelihood(*(sum_by(place, part, len(self.information)) for part in by_cell))
            by_link.append(sums.projected(loading))
        first, *others = by_link
        return sum(others, first)


def _upper_bound(matrices: Float[Array, "p p level"]) -> Float[Array, "p p"]:
    """A multiple of the matrices' mean that exceeds each of them. Gershgorin's circles bound their eigenvalues."""
    mean = matrices.mean(axis=-1)
    mean += blocks.identity(mean) * (_MARGIN * blocks.diagonal(mean).mean() + 1e-12)
    whitening = blocks.inverse_root(blocks.cholesky(mean))
    whitened = blocks.product(whitening, blocks.product(matrices, whitening.T))
    return mean * (jnp.abs(whitened).sum(axis=1).max() * (1 + _MARGIN) + _MARGIN)
