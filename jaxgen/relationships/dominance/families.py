"""Full-sib families, or sire-dam subclasses, through which a pedigree relates dominance deviations.

The families of the parents (s, m) and (t, n) have the covariance ¼ (aₛₜ aₘₙ + aₛₙ aₘₜ), in units of the dominance
variance (Cockerham 1954). An animal's deviation from its family makes its variance up to 1.
"""

from __future__ import annotations

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from jaxgen.io.pedigree.pedigree import UNKNOWN, Pedigree
from jaxgen.io.pedigree.subclasses import regressions_on_parent_subclasses
from jaxgen.linalg.arrays import Sparse, weighted_sums
from jaxgen.relationships.dominance.precision import SparseWhitening
from jaxgen.relationships.genomic.update import pedigree_block
from jaxgen.relationships.pedigree.inheritance import Inheritance
from jaxgen.runtime.cores import spans

OUTBRED_VARIANCE = 0.25
"""That of the family of unrelated parents that are not inbred."""

_LARGEST_VARIANCE = 0.95  # of a family. Those of highly inbred parents would leave the animals none of their own.
_JITTER = 1e-9  # which keeps apart the families of lines that have become all but identical
_FAMILIES_AT_ONCE = 256


class Subclasses:
    """Numbers each pair of a pedigree's named animals, whichever is the sire. A pair with an unknown one is −1."""

    def __init__(self, pedigree: Pedigree) -> None:
        self.pedigree = pedigree
        self._count = np.int64(len(pedigree.ids))

    def of_pairs(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        low, high = np.minimum(first, second), np.maximum(first, second)
        return np.where((low != UNKNOWN) & (high < self._count), low * self._count + high, UNKNOWN)

    def of_animals(self) -> np.ndarray:
        """That into which each named animal was born."""
        return self.of_pairs(*self.pedigree.parents[:, : self._count])

    def pairs(self, subclasses: np.ndarray) -> Int[np.ndarray, "2 subclass"]:
        return np.array(np.divmod(subclasses, self._count))

    def parent_subclasses(self, subclasses: np.ndarray) -> Int[np.ndarray, "8 subclass"]:
        """Those in which one of the pair, or both, gives way to its sire or its dam."""
        first, second = (np.vstack([each, self.pedigree.parents[:, each]]) for each in self.pairs(subclasses))
        return self.of_pairs(first[:, None], second).reshape(9, -1)[1:]


class Families(NamedTuple):
    """The distinct `subclasses` of some animals, and the place of each animal's among them, or −1."""

    subclasses: Int[np.ndarray, " family"]
    of_animal: Int[np.ndarray, " animal"]

    @classmethod
    def of(cls, subclass_of_animal: np.ndarray) -> Self:
        subclasses = np.unique(subclass_of_animal[subclass_of_animal != UNKNOWN])
        return cls(subclasses, _places(subclass_of_animal, subclasses))


def family_covariances(numbering: Subclasses, subclasses: np.ndarray) -> Float[np.ndarray, "family family"]:
    """The whole matrix, from the parents' relationships with all their inbreeding."""
    if not len(subclasses):
        return np.zeros((0, 0))
    pedigree = numbering.pedigree
    parents, places = np.unique(numbering.pairs(subclasses), return_inverse=True)
    first, second = places.reshape(2, -1)
    related = pedigree_block(Inheritance(pedigree.parents, pedigree.shares, np.sqrt(pedigree.mendelian)), parents)
    covariances = np.empty((len(subclasses), len(subclasses)))
    for rows in spans(len(subclasses), _FAMILIES_AT_ONCE):
        with_first, with_second = related[first[rows]], related[second[rows]]
        covariances[rows] = (
            with_first[:, first] * with_second[:, second] + with_first[:, second] * with_second[:, first]
        )
    covariances *= OUTBRED_VARIANCE
    shrinkage = np.sqrt(np.minimum(1, _LARGEST_VARIANCE / covariances.diagonal()))
    covariances *= shrinkage
    covariances *= shrinkage[:, None]
    covariances[np.diag_indices_from(covariances)] += _JITTER
    return covariances


def recurrent_families(numbering: Subclasses, filled: np.ndarray) -> tuple[SparseWhitening, np.ndarray]:
    """Hoeschele and VanRaden's (1991) sparse form, and the place in it of each of the `filled` subclasses.

    It adds the parent subclasses that two filled ones share. Each subclass is then a regression on those of its own
    parent subclasses that are there, as if no animal were inbred.
    """
    candidates, times_named = np.unique(numbering.parent_subclasses(filled), return_counts=True)
    subclasses = np.union1d(filled, candidates[(times_named > 1) & (candidates != UNKNOWN)])
    oldest_first = np.argsort(numbering.pedigree.generation[numbering.pairs(subclasses)].sum(axis=0), kind="stable")
    level = np.append(np.argsort(oldest_first), UNKNOWN)  # the spare entry serves absent subclasses

    parents = level[_places(numbering.parent_subclasses(subclasses[oldest_first]), subclasses)]
    regressions, unexplained = regressions_on_parent_subclasses(parents != UNKNOWN)
    scale = (OUTBRED_VARIANCE * unexplained) ** -0.5
    whitening = sparse.diags_array(scale) - weighted_sums(list(parents), list(regressions * scale), len(subclasses))
    return SparseWhitening(Sparse.of(whitening)), level[_places(filled, subclasses)]


def _places(subclasses: np.ndarray, among: np.ndarray) -> np.ndarray:
    """The place of each in a sorted list, or −1."""
    places = np.searchsorted(among, subclasses)
    is_there = (np.append(among, UNKNOWN)[places] == subclasses) & (subclasses != UNKNOWN)
    return np.where(is_there, places, UNKNOWN).astype(np.int32)
