"""Whether genomic relationships follow the pedigree's, which shows mixed-up IDs even where no parent is genotyped.

BLUPF90 stops where the two correlate below 0.3. But a right pedigree does so too if it is shallow, the markers are
few, or the founders are of several breeds: all that adds variance to G. None of it changes the regression of G on A,
which is near 1 for the right IDs and 0 for shuffled ones. So that slope must be surely low as well.
"""

import numpy as np
from scipy import sparse

from jaxgen.errors import InputError
from jaxgen.io.genotypes.checks.parentage import FEWEST_MARKERS_TO_JUDGE, MISMATCH_CURE, evenly_spaced
from jaxgen.io.genotypes.genotypes import Genotypes
from jaxgen.io.pedigree.pedigree import PARENT_SHARES, UNKNOWN, Pedigree

_LOWEST_CORRELATION = 0.3
_LOWEST_SLOPE = 0.3
_STANDARD_ERRORS = 3  # by which the slope must fall short
_SHUFFLES = 20  # that give the slope's standard error

_MOST_ANIMALS = 1000
_MOST_MARKERS = 4000
_GENERATIONS_TRACED = 10
_CLOSE_RELATIONSHIP = 0.2  # which half sibs pass
_FEWEST_WITH_RELATIVES = 30  # so that a few wrong parents cannot decide
_LEAST_SPREAD = 0.005  # the standard deviation of pedigree relationships


def check_agreement(
    genotypes: Genotypes, pedigree: Pedigree, in_pedigree: np.ndarray, animals: np.ndarray, markers: np.ndarray
) -> None:
    """Refuse genotypes whose relationships, among a sample of these animals, are plainly not the pedigree's."""
    if len(markers) < FEWEST_MARKERS_TO_JUDGE or len(animals) < _FEWEST_WITH_RELATIVES:
        return
    rng = np.random.default_rng(0)
    sample = np.sort(rng.permutation(animals)[:_MOST_ANIMALS])
    relationships = _pedigree_relationships(pedigree, in_pedigree[sample])
    is_pair = ~np.eye(len(sample), dtype=bool)
    has_relative = (is_pair & (relationships > _CLOSE_RELATIONSHIP)).any(axis=1)
    expected = _centred(relationships)[is_pair]
    expected -= expected.mean()
    if has_relative.sum() < _FEWEST_WITH_RELATIVES or expected.std() < _LEAST_SPREAD:
        return

    genomic = _genomic_relationships(genotypes.select(sample, evenly_spaced(markers, _MOST_MARKERS)))
    observed = genomic[is_pair]
    if not observed.std():
        return
    correlation = np.corrcoef(expected, observed)[0, 1]
    if correlation >= _LOWEST_CORRELATION:
        return

    def slope(order: np.ndarray) -> float:
        return expected @ genomic[np.ix_(order, order)][is_pair] / (expected @ expected)

    standard_error = np.std([slope(rng.permutation(len(sample))) for _ in range(_SHUFFLES)])
    if slope(np.arange(len(sample))) + _STANDARD_ERRORS * standard_error < _LOWEST_SLOPE:
        raise InputError(
            f"{genotypes.name} and {pedigree.name} do not belong together: among {len(sample):,} animals, genomic and "
            f"pedigree relationships have a correlation of {correlation:.2f}. {MISMATCH_CURE}"
        )


def _pedigree_relationships(pedigree: Pedigree, animals: np.ndarray) -> np.ndarray:
    """A = TDT′ among these animals, where T holds the shares of their genes from each of their recent ancestors."""
    rows = np.arange(len(animals))
    ancestors = animals
    gene_shares = np.ones(len(animals))
    shape = (len(animals), len(pedigree))
    contributions = sparse.csr_array(shape)
    for _ in range(_GENERATIONS_TRACED + 1):
        contributions += sparse.csr_array((gene_shares, (rows, ancestors)), shape)
        parents = pedigree.parents[:, ancestors]
        slots, paths = np.nonzero(parents != UNKNOWN)
        rows = rows[paths]
        ancestors = parents[slots, paths]
        gene_shares = gene_shares[paths] * np.array(PARENT_SHARES[pedigree.second_role])[slots]
    return (contributions.multiply(pedigree.mendelian) @ contributions.T).toarray()


def _centred(relationships: np.ndarray) -> np.ndarray:
    """Relationships about the animals' mean, as genomic ones are when the frequencies are the animals' own."""
    means = relationships.mean(axis=0)
    return relationships - means - means[:, None] + means.mean()


def _genomic_relationships(genotypes: Genotypes) -> np.ndarray:
    """VanRaden's G, with an uncalled genotype at its marker's mean."""
    frequencies = np.nan_to_num(genotypes.frequencies).astype(np.float32)
    centred = np.nan_to_num(genotypes.dosages(slice(None)) - 2 * frequencies[:, None], copy=False)
    return centred.T @ centred / (2 * frequencies @ (1 - frequencies) or 1)
