"""Checking genotypes against the parents that a pedigree gives."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxgen.errors import InputError, listing
from jaxgen.io.genotypes.findings import DROPPED, KEPT, all_findings, animal_findings, no_findings, shares
from jaxgen.io.genotypes.genotypes import Genotypes
from jaxgen.io.genotypes.packing import ONE_COPY, UNCALLED, compare_pairs, count_by_animal
from jaxgen.io.pedigree.pedigree import UNKNOWN, Pedigree
from jaxgen.io.tables.faults import raise_any
from jaxgen.io.text.numbering import indices_among
from jaxgen.io.text.spellings import other_spellings

FEWEST_MARKERS_TO_JUDGE = 100
MISMATCH_CURE = (
    "Check that the genotypes have the right IDs, in the right order, and that this is their pedigree. To go on "
    "regardless, set conflicts = 1 under [genomic]."
)

_ROLES = ("sire", "dam")
_FEWEST_PAIRS_TO_JUDGE = 20
_MOST_PAIRS_IN_CONFLICT = 0.5  # a share, well above that of wrong sires in a herdbook
_BEYOND_GENOTYPING_ERRORS = 0.01  # a share of opposing markers
_FEWEST_OFFSPRING_TO_DOUBT_A_PARENT = 3
_INBRED_HETEROZYGOSITY = 0.2  # as a share of that under random mating
_MARKERS_FOR_HETEROZYGOSITY = 5000


class _ParentPairs(NamedTuple):
    """Genotyped offspring, each with a genotyped parent and that parent's slot, as indices among the genotyped."""

    offspring: np.ndarray
    parent: np.ndarray
    slot: np.ndarray


def find_in_pedigree(genotypes: Genotypes, pedigree: Pedigree) -> np.ndarray:
    """Each genotyped animal's index in the pedigree. Those that it lacks are refused."""
    animals = indices_among(genotypes.ids, pedigree.ids)
    strangers = genotypes.ids[animals == UNKNOWN]
    if not len(strangers):
        return animals
    alike = other_spellings(strangers, pedigree.ids)

    def reason(label: str) -> str:
        if label in alike:
            return (
                f"is not in {pedigree.name}, though {alike[label]!r} is. Spell them alike, or add a row for it there."
            )
        return f"is not in {pedigree.name}. Correct the ID, or add a row for it there."

    raise_any(fault for ids in genotypes.id_columns for fault in ids.faults(ids.labels.isin(strangers), reason))
    raise InputError(f"{genotypes.name}: '{strangers[0]}' {reason(strangers[0])}")  # genotypes that are from no file


def check_parents(
    genotypes: Genotypes,
    pedigree: Pedigree,
    in_pedigree: np.ndarray,
    is_kept: np.ndarray,
    markers: np.ndarray,
    most_opposing: float,
) -> tuple[np.ndarray, pd.DataFrame]:
    """The kept animals whose homozygotes oppose a parent's at too many of the markers called in both, and findings.

    Inbred lines are passed over: selfing since the cross has fixed one parent's allele wherever the parents differ.
    """
    pairs = _parent_pairs(pedigree, in_pedigree, is_kept)
    counts = compare_pairs(genotypes.packed, markers, pairs.offspring, pairs.parent)
    opposing = shares(counts.opposing, counts.called)
    is_conflict = opposing > most_opposing
    if not is_conflict.any():
        return pairs.offspring[is_conflict], no_findings()

    heterozygosity = _relative_heterozygosity(genotypes, markers)
    is_inbred = heterozygosity[pairs.offspring] < _INBRED_HETEROZYGOSITY
    inbred_lines = np.unique(pairs.offspring[is_conflict & is_inbred])
    is_conflict &= ~is_inbred
    is_judged = ~is_inbred & (counts.called >= FEWEST_MARKERS_TO_JUDGE)
    is_gross = is_judged & is_conflict & (opposing > _BEYOND_GENOTYPING_ERRORS)
    _check_share_in_conflict(genotypes, pedigree.name, pairs, is_gross, is_judged.sum())

    findings = [
        _conflict_findings(genotypes.ids, pairs, is_conflict, opposing),
        _doubted_parent_findings(genotypes.ids, pairs, is_conflict),
        animal_findings(
            genotypes.ids[inbred_lines], "inbred line", heterozygosity[inbred_lines], "parents not checked"
        ),
    ]
    return np.unique(pairs.offspring[is_conflict]), all_findings(findings)


def _check_share_in_conflict(
    genotypes: Genotypes, pedigree_name: str, pairs: _ParentPairs, is_conflict: np.ndarray, pair_count: int
) -> None:
    """Refuse genotypes where most of the pairs that could be judged are in conflict."""
    if pair_count < _FEWEST_PAIRS_TO_JUDGE or is_conflict.sum() <= _MOST_PAIRS_IN_CONFLICT * pair_count:
        return
    offspring_ids = genotypes.ids[pairs.offspring[is_conflict]]
    parent_ids = genotypes.ids[pairs.parent[is_conflict]]
    examples = [f"{offspring} with {parent}" for offspring, parent in zip(offspring_ids, parent_ids, strict=True)]
    raise InputError(
        f"{genotypes.name} and {pedigree_name} do not belong together: {len(examples):,} of {pair_count:,} pairs of "
        f"offspring and parent are in conflict ({listing(examples, most=3)}). {MISMATCH_CURE}"
    )


def _parent_pairs(pedigree: Pedigree, in_pedigree: np.ndarray, is_kept: np.ndarray) -> _ParentPairs:
    """A maternal grandsire is left out, since he need not share an allele with the animal."""
    parents = pedigree.parents if pedigree.second_role == "dam" else pedigree.parents[:1]
    among_genotyped = np.full(len(pedigree) + 1, UNKNOWN)
    among_genotyped[in_pedigree[is_kept]] = np.flatnonzero(is_kept)
    genotyped_parents = among_genotyped[parents[:, in_pedigree]]
    offspring, slot = np.nonzero(((genotyped_parents != UNKNOWN) & is_kept).T)
    return _ParentPairs(offspring, genotyped_parents[slot, offspring], slot)


def evenly_spaced(markers: np.ndarray, most: int) -> np.ndarray:
    """At most so many of the markers, from all along the genome."""
    return markers[:: 1 + len(markers) // most]


def _relative_heterozygosity(genotypes: Genotypes, markers: np.ndarray) -> np.ndarray:
    """Each animal's share of heterozygous calls over that under random mating, or 1 if the markers are too few."""
    animal_count = len(genotypes.ids)
    if len(markers) < FEWEST_MARKERS_TO_JUDGE:
        return np.ones(animal_count)
    markers = evenly_spaced(markers, _MARKERS_FOR_HETEROZYGOSITY)
    heterozygous = count_by_animal(genotypes.packed, animal_count, markers, ONE_COPY)
    called = len(markers) - count_by_animal(genotypes.packed, animal_count, markers, UNCALLED)
    frequencies = genotypes.frequencies[markers]
    return shares(heterozygous, called) / np.mean(2 * frequencies * (1 - frequencies))


def _conflict_findings(
    ids: pd.Index, pairs: _ParentPairs, is_conflict: np.ndarray, opposing: np.ndarray
) -> pd.DataFrame:
    parents = zip(pairs.slot[is_conflict], ids[pairs.parent[is_conflict]], strict=True)
    findings = [f"conflict with a parent: {_ROLES[slot]} {parent}" for slot, parent in parents]
    return animal_findings(ids[pairs.offspring[is_conflict]], findings, opposing[is_conflict], DROPPED)


def _doubted_parent_findings(ids: pd.Index, pairs: _ParentPairs, is_conflict: np.ndarray) -> pd.DataFrame:
    """Parents that conflict with most of their offspring, which suggests that the parent's sample is the wrong one."""
    conflict_counts = np.bincount(pairs.parent[is_conflict], minlength=len(ids))
    share = shares(conflict_counts, np.bincount(pairs.parent, minlength=len(ids)))
    is_doubted = (conflict_counts >= _FEWEST_OFFSPRING_TO_DOUBT_A_PARENT) & (share > _MOST_PAIRS_IN_CONFLICT)
    is_doubted[pairs.offspring[is_conflict]] = False  # those are dropped
    return animal_findings(ids[is_doubted], "conflict with most offspring", share[is_doubted], KEPT)
