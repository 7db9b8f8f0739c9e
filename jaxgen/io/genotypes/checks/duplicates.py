"""Finding animals with the same genotypes, without comparing all pairs.

This is locality-sensitive hashing. Animals are grouped by their genotypes at a few random markers, many times over,
and only those that meet in a group are compared. Two samples of one animal with a call rate of 0.95 each meet in a
round with a chance of 0.9²⁴ = 0.08, and so in one of 128 rounds all but surely. Full sibs seldom do.
"""

import numpy as np
import pandas as pd

from jaxgen.io.genotypes.findings import KEPT, animal_findings, no_findings, shares
from jaxgen.io.genotypes.genotypes import Genotypes
from jaxgen.io.genotypes.packing import compare_pairs, unpack

_ROUNDS = 128
_MARKERS_PER_ROUND = 24
_MARKERS_COMPARED = 2048
_FEWEST_MARKERS = 100  # at fewer, relatives can be alike by chance
_LEAST_AGREEMENT = 0.98


def duplicate_findings(genotypes: Genotypes) -> pd.DataFrame:
    """Each animal that agrees with an earlier one at nearly all of the markers whose alleles are most even."""
    if len(genotypes.markers) < _FEWEST_MARKERS:
        return no_findings()
    markers = np.argsort(np.abs(genotypes.frequencies - 0.5), kind="stable")[:_MARKERS_COMPARED]
    later, earlier = _candidate_pairs(genotypes, markers)
    counts = compare_pairs(genotypes.packed, markers, later, earlier)
    agreement = shares(counts.equal, counts.called)
    pairs = np.flatnonzero((agreement >= _LEAST_AGREEMENT) & (counts.called >= _FEWEST_MARKERS))
    _, first_of_animal = np.unique(later[pairs], return_index=True)
    pairs = pairs[first_of_animal]
    findings = [f"duplicate genotypes: {label}" for label in genotypes.ids[earlier[pairs]]]
    return animal_findings(genotypes.ids[later[pairs]], findings, agreement[pairs], KEPT)


def _candidate_pairs(genotypes: Genotypes, markers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each animal with the first of each group that it falls in, ordered by the one and then by the other."""
    rng = np.random.default_rng(0)
    animal_count = len(genotypes.ids)
    pair_numbers = []
    for _ in range(_ROUNDS):
        chosen = rng.choice(markers, _MARKERS_PER_ROUND, replace=False)
        keys = np.zeros(animal_count, np.int64)
        for codes in unpack(genotypes.packed[chosen], animal_count):
            keys = keys << 2 | codes
        _, first_of_group, group = np.unique(keys, return_index=True, return_inverse=True)
        first = first_of_group[group]
        later = np.flatnonzero(first != np.arange(animal_count))
        pair_numbers.append(later * animal_count + first[later])
    return np.divmod(np.unique(np.concatenate(pair_numbers)), animal_count)
