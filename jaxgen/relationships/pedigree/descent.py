"""How genetic effects pass down a pedigree, with its unknown-parent groups and for each of its breeds.

With several breeds, an animal's value is a sum of independent parts: one for each breed, and one for the segregation
of each pair (García-Cortés and Toro 2006). Each part descends like an ordinary effect, among the animals that have it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from jaxgen.io.pedigree.breeds import Breeds
from jaxgen.io.pedigree.groups import ParentGroups
from jaxgen.io.pedigree.pedigree import SHARES, UNKNOWN, Pedigree
from jaxgen.spec.model import is_segregation

_LEAST_VARIANCE = 1e-6  # of the outbred one. After many generations of selfing, it would vanish in rounding.


@dataclass(frozen=True)
class Descent:
    """The pedigree's animals, and then its groups. Variances are multiples of the source's, and 0 without its genes."""

    source: str
    parents: np.ndarray
    shares: np.ndarray
    generation: np.ndarray
    mendelian: np.ndarray
    outbred: np.ndarray
    variances: np.ndarray


def descents(
    pedigree: Pedigree, breeds: Breeds | None, groups: ParentGroups | None, recorded: np.ndarray
) -> Iterator[Descent]:
    """Of the sources that some recorded animal has genes of."""
    for at, (source, outbred) in enumerate(breeds.sources() if breeds else [("", np.broadcast_to(1.0, len(pedigree)))]):
        if not outbred[recorded].any():
            continue
        variances = pedigree.variances(outbred) if breeds else 1 + pedigree.inbreeding
        mendelian = np.maximum(pedigree.given_parents(outbred, variances), _LEAST_VARIANCE * outbred)
        parents, shares = pedigree.parents, pedigree.shares
        if not (has_genes := outbred > 0).all():
            passes = has_genes[parents] & has_genes
            parents = np.where(passes, parents, UNKNOWN)
            shares *= passes
        descent = Descent(source, parents, shares, pedigree.generation, mendelian, outbred, variances)
        if groups is not None:
            of_parents = np.ones(parents.shape) if breeds is None else breeds.lineage[:, at % len(breeds.names)]
            descent = _with_groups(descent, groups, SHARES[pedigree.second], of_parents * (not is_segregation(source)))
        yield descent


def _with_groups(
    descent: Descent, groups: ParentGroups, shares: tuple[float, float], of_parents: np.ndarray
) -> Descent:
    """A group is a founder that stands for many parents, and takes none of their offspring's Mendelian variance.

    `of_parents` is each parent's share of this breed. A group has its parents' average, and acts in proportion.
    """
    size, grouped = len(descent.outbred), (groups.codes >= 0) & (of_parents > 0)
    codes = groups.codes[grouped]
    average = np.bincount(codes, of_parents[grouped], len(groups)) / np.bincount(groups.codes[groups.codes >= 0])
    parents, weights = descent.parents.copy(), descent.shares.copy()
    parents[grouped] = size + codes
    weights[grouped] = (np.array(shares)[:, None] * of_parents)[grouped] / average[codes]
    added = (0, 0), (0, len(groups))
    return replace(
        descent,
        parents=np.pad(parents, added, constant_values=UNKNOWN),
        shares=np.pad(weights, added),
        generation=np.pad(descent.generation, added[1], constant_values=descent.generation.min() - 1),
        mendelian=np.append(descent.mendelian, average),
        outbred=np.append(descent.outbred, average),
        variances=np.append(descent.variances, average),
    )
