"""The genomic relationship matrix G: VanRaden's (2008) first, tuned to the pedigree and then blended with it."""

import numpy as np
from scipy import linalg

from jaxgen.errors import InputError
from jaxgen.io.genotypes.genotypes import Genotypes
from jaxgen.runtime.cores import spans

LEAST_POLYGENIC = 1e-6
"""G alone is singular, since its markers are centred. This much of A₂₂ gives it an inverse."""

_MARKERS_AT_ONCE = 1024


def marker_relationships(genotypes: Genotypes) -> np.ndarray:
    """ZZ′ / 2Σp(1 − p), where Z holds the dosages less 2p, and 0 where they are uncalled."""
    frequencies = genotypes.frequencies
    animals = len(genotypes.ids)
    upper = np.zeros((animals, animals), order="F")
    for markers in spans(len(frequencies), _MARKERS_AT_ONCE):
        centred = genotypes.dosages(markers) - 2 * frequencies[markers, None]
        np.nan_to_num(centred, copy=False)
        upper = linalg.blas.dsyrk(1.0, centred.T, beta=1.0, c=upper, overwrite_c=True)
    products = upper + np.triu(upper, 1).T
    if not products.any():
        raise InputError(f"{genotypes.name}: all animals have the same genotypes, which relate none. Check the file.")
    products /= 2 * frequencies @ (1 - frequencies)
    return products


def tuned(genomic: np.ndarray, pedigree: np.ndarray) -> np.ndarray:
    """a + bG, with the mean and the mean diagonal of the pedigree's relationships (Christensen et al. 2012)."""
    slope = (pedigree.diagonal().mean() - pedigree.mean()) / (genomic.diagonal().mean() - genomic.mean())
    return slope * genomic + (pedigree.mean() - slope * genomic.mean())


def blended(genomic: np.ndarray, pedigree: np.ndarray, polygenic: float) -> np.ndarray:
    """With the share of the genetic variance that markers leave to the pedigree."""
    polygenic = max(polygenic, LEAST_POLYGENIC)
    return (1 - polygenic) * genomic + polygenic * pedigree
