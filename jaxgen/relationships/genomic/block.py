"""The draw of all genotyped animals at once. One at a time they would hardly move, since G ties each to all others."""

from __future__ import annotations

from typing import Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import linalg

from jaxgen.distributions.noise import Noise
from jaxgen.linalg import blocks
from jaxgen.linalg.arrays import Data, add_at, sum_by, take
from jaxgen.model.terms import Effects, RandomTerm
from jaxgen.model.working_likelihood import WorkingLikelihood
from jaxgen.moves.overrelaxation import gaussian_step
from jaxgen.moves.terms.steps import Step
from jaxgen.relationships.genomic.precision import SingleStepPrecision

_SHARE_WITHOUT_RECORDS = 0.02  # of a poorly recorded animal's information, which stands in for none at all
_MARGIN = 1e-3  # by which a bound exceeds what it bounds, so that rounding cannot leave their difference negative


class DrawGenotyped(Step[WorkingLikelihood]):
    """Overrelax the genotyped animals' z under their joint Gaussian conditional, by data augmentation.

    That conditional has precision H²² ⊗ I + D, where D comes from the records and changes from cycle to cycle.
    Auxiliary records raise D to S ⊗ M, for a fixed diagonal S and a small matrix M (Marnissi et al. 2018). The
    eigenvectors of S^−½ H²² S^−½ then make the precision block diagonal, so no large matrix is factorised again.

    S holds each animal's expected `information`. The nearer D is to a multiple of it, the less the augmentation slows
    the chain. `places` gives, for each link, each cell's place among the genotyped animals or −1.
    """

    information: Float[Data, " genotyped"]
    eigenvalues: Float[Data, " genotyped"]
    eigenvectors: Float[Data, "genotyped genotyped"]
    places: tuple[Int[Data, " cell"], ...]
    genotyped_links: Float[Data, " cell"]

    @classmethod
    def plan(cls, term: RandomTerm, precision: SingleStepPrecision, information_by_cell: np.ndarray) -> Self:
        count = len(precision.genotyped)
        place = np.full(precision.size + 1, -1)
        place[precision.genotyped] = np.arange(count)
        places = tuple(place[level] for level in term.levels)
        genotyped_links = np.sum([of_link >= 0 for of_link in places], axis=0, dtype=float)

        information = np.zeros(count)
        for of_link in places:
            information += np.bincount(of_link + 1, genotyped_links * information_by_cell, count + 1)[1:]
        little = np.quantile(information[information > 0], 0.1) if information.any() else 1
        information = np.where(information > 0, information, _SHARE_WITHOUT_RECORDS * little)

        scaled_root = precision.root / np.sqrt(information)[:, None]
        eigenvalues, eigenvectors = linalg.eigh(scaled_root @ scaled_root.T, overwrite_a=True, driver="evd")
        return cls(information, eigenvalues, eigenvectors, places, genotyped_links)

    def __call__(self, noise: Noise, term: RandomTerm, effects: Effects, likelihood: WorkingLikelihood) -> Effects:
        precision = term.precision
        assert isinstance(precision, SingleStepPrecision)
        z, root = effects
        records = self._by_animal(noise, likelihood, term.loadings(root))

        scale = jnp.sqrt(self.information)
        relative_weights = records.weights / self.information
        bound = _upper_bound(relative_weights)[..., None]
        auxiliary_score = blocks.times(blocks.cholesky(bound - relative_weights), noise.normal(records.score.shape))

        score = (records.score + self._from_relatives(precision, z)) / scale + auxiliary_score

        of_genotyped = take(z, precision.genotyped)
        in_eigenbasis = jnp.matmul(
            jnp.concatenate([score, scale * of_genotyped]), self.eigenvectors, precision="highest"
        )
        score, coordinates = jnp.split(in_eigenbasis, 2)
        weights = bound + blocks.identity(bound) * self.eigenvalues
        conditional = WorkingLikelihood(weights, score - self.eigenvalues * coordinates)
        step = gaussian_step(noise.normal(coordinates.shape), conditional)
        change = jnp.matmul(step, self.eigenvectors.T, precision="highest") / scale
        return Effects(add_at(z, precision.genotyped, change), root)

    def _from_relatives(self, precision: SingleStepPrecision, z: Array) -> Array:
        """The gradient that the genotyped animals get from their parents, mates and offspring without genotypes."""
        of_others = add_at(z, precision.genotyped, -take(z, precision.genotyped))
        return -take(precision.pedigree.times(of_others), precision.genotyped)

    def _by_animal(self, noise: Noise, cells: WorkingLikelihood, loadings: list[Array]) -> WorkingLikelihood:
        """What the records say about each genotyped animal, with auxiliary records that set the animals apart.

        A cell that reaches k of them, such as a calf and its dam, ties them together. Giving each k times the cell's
        weight, and noise that sums to 0 among them, removes that tie.
        """
        scores = [cells.score] * len(loadings)
        if len(loadings) > 1:
            root = blocks.cholesky(cells.weights * self.genotyped_links)
            draws = [blocks.times(root, noise.normal(cells.score.shape)) * (place >= 0) for place in self.places]
            mean = sum(draws) / jnp.maximum(self.genotyped_links, 1)
            scores = [cells.score + draw - mean for draw in draws]

        by_link = []
        for place, loading, score in zip(self.places, loadings, scores, strict=True):
            by_cell = WorkingLikelihood(cells.weights * self.genotyped_links, score)
            sums = WorkingLikelihood(*(sum_by(place, part, len(self.information)) for part in by_cell))
            by_link.append(sums.projected(loading))
        first, *others = by_link
        return sum(others, first)


def _upper_bound(matrices: Float[Array, "p p animal"]) -> Float[Array, "p p"]:
    """A multiple of the matrices' mean that exceeds each of them. Gershgorin's circles bound their eigenvalues."""
    mean = matrices.mean(axis=-1)
    mean += blocks.identity(mean) * (_MARGIN * blocks.diagonal(mean).mean() + 1e-12)
    whitening = blocks.inverse_root(blocks.cholesky(mean))
    whitened = blocks.product(whitening, blocks.product(matrices, whitening.T))
    return mean * (jnp.abs(whitened).sum(axis=1).max() * (1 + _MARGIN) + _MARGIN)


class SweepThenGenotyped(Step[WorkingLikelihood]):
    """Draw the animals without genotypes, whose conditional is the pedigree's alone, and then the genotyped."""

    others: Step[WorkingLikelihood]
    genotyped: DrawGenotyped

    def __call__(self, noise: Noise, term: RandomTerm, effects: Effects, likelihood: WorkingLikelihood) -> Effects:
        swept = self.others(noise, term, effects, likelihood)
        change = term.cell_values(swept) - term.cell_values(effects)
        return self.genotyped(noise, term, swept, likelihood.after(change))
