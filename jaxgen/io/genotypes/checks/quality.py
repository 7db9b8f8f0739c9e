"""Quality control of genotypes, with BLUPF90's checks and limits."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxgen.errors import InputError, counted, listing
from jaxgen.io.genotypes.checks.agreement import check_agreement
from jaxgen.io.genotypes.checks.duplicates import duplicate_findings
from jaxgen.io.genotypes.checks.parentage import check_parents, find_in_pedigree
from jaxgen.io.genotypes.findings import DROPPED, all_findings, animal_findings, marker_findings, shares
from jaxgen.io.genotypes.genotypes import Genotypes
from jaxgen.io.genotypes.packing import UNCALLED, count_by_animal, count_by_marker
from jaxgen.io.pedigree.pedigree import Pedigree
from jaxgen.spec.genomic import Genomic

_FAILED_MARKER = 0.5  # a call rate so low that the marker is not held against any animal
_EXAMPLES_SHOWN = 3


class CheckedGenotypes(NamedTuple):
    """The genotypes that passed, and what reading and checking found: id, marker, finding, value and action."""

    genotypes: Genotypes
    findings: pd.DataFrame


def check_genotypes(genotypes: Genotypes, settings: Genomic, pedigree: Pedigree | None) -> CheckedGenotypes:
    """Check the animals' call rates, then their parents, and then the markers among the animals that are left."""
    in_pedigree = None if pedigree is None else find_in_pedigree(genotypes, pedigree)
    call_rates = _animal_call_rates(genotypes)
    is_kept = call_rates >= settings.call_rate
    if not is_kept.any():
        raise InputError(
            f"{genotypes.name}: no animal has a call rate of {settings.call_rate:g}, and the highest is "
            f"{call_rates.max():.3g}. Lower call_rate under [genomic], or impute the genotypes."
        )
    findings = [
        genotypes.findings,
        animal_findings(genotypes.ids[~is_kept], "low call rate", call_rates[~is_kept], DROPPED),
    ]
    markers, dropped_markers = _check_markers(genotypes, is_kept, settings)

    if pedigree is not None and in_pedigree is not None and settings.conflicts < 1:
        in_conflict, conflicts = check_parents(genotypes, pedigree, in_pedigree, is_kept, markers, settings.conflicts)
        check_agreement(genotypes, pedigree, in_pedigree, np.flatnonzero(is_kept), markers)
        findings.append(conflicts)
        if len(in_conflict):
            is_kept[in_conflict] = False
            markers, dropped_markers = _check_markers(genotypes, is_kept, settings)

    passed = genotypes.select(is_kept, markers)
    return CheckedGenotypes(passed, all_findings([*findings, dropped_markers, duplicate_findings(passed)]))


def _animal_call_rates(genotypes: Genotypes) -> np.ndarray:
    """Each animal's share of called genotypes, at the markers of its chip that have not failed in most animals."""
    chips = genotypes.chips
    animal_count = len(genotypes.ids)
    called_animals = count_by_marker(genotypes.packed, np.ones(animal_count, bool)).sum(axis=0)
    typed_animals = np.bincount(chips.of_animal, minlength=len(chips.has_marker)) @ chips.has_marker
    markers = np.flatnonzero(called_animals >= _FAILED_MARKER * typed_animals)
    if not len(markers):
        markers = np.arange(len(genotypes.markers))
    called = len(markers) - count_by_animal(genotypes.packed, animal_count, markers, UNCALLED)
    return shares(called, chips.has_marker[:, markers].sum(axis=1)[chips.of_animal])


def _check_markers(genotypes: Genotypes, is_kept: np.ndarray, settings: Genomic) -> tuple[np.ndarray, pd.DataFrame]:
    """The markers that pass among the kept animals, and for each other one the first reason why it does not."""
    counts = count_by_marker(genotypes.packed, is_kept)
    called = counts.sum(axis=0)
    call_rates = called / is_kept.sum()
    minor_frequencies = shares(counts[1] + 2 * np.minimum(counts[0], counts[2]), 2 * called)
    checks = {
        "low call rate": (call_rates < settings.call_rate, call_rates),
        "no variation": (counts.max(axis=0) == called, minor_frequencies),
        "rare allele": (minor_frequencies < settings.maf, minor_frequencies),
    }
    passes = np.ones(len(called), bool)
    tables = []
    for finding, (fails, values) in checks.items():
        is_dropped = passes & fails
        tables.append(marker_findings(genotypes.markers["marker"][is_dropped], finding, values[is_dropped], DROPPED))
        passes &= ~fails
    findings = all_findings(tables)
    if not passes.any():
        reasons = [f"{finding}: {count:,}" for finding, count in findings["finding"].value_counts().items()]
        raise InputError(
            f"{genotypes.name}: no marker passes quality control ({listing(reasons)}), with "
            f"{counted(is_kept.sum(), 'animal')} left of {len(is_kept):,}. Check the file, or lower "
            f"maf = {settings.maf:g} and call_rate = {settings.call_rate:g} under [genomic]."
        )
    return np.flatnonzero(passes), findings


def describe(checked: CheckedGenotypes) -> list[str]:
    """A line on the genotypes that passed, and an indented one for each kind of finding."""
    genotypes, findings = checked
    animals = counted(len(genotypes.ids), "animal")
    markers = counted(len(genotypes.markers), "marker")
    lines = [f"Genotypes: {animals} at {markers}, from {genotypes.name}."]
    is_of_animal = findings["id"] != ""
    is_of_marker = findings["marker"] != ""
    for row in findings[~is_of_animal & ~is_of_marker].itertuples():
        lines.append(f"  {row.finding} ({row.action}).")
    for noun, column, rows in (("animal", "id", findings[is_of_animal]), ("marker", "marker", findings[is_of_marker])):
        kinds = rows["finding"].str.replace(r": .*", "", regex=True)
        for (kind, action), group in rows.groupby([kinds, "action"], sort=False):
            names = group[column].unique().tolist()
            lines.append(f"  {kind}: {counted(len(names), noun)}, {action} ({listing(names, _EXAMPLES_SHOWN)}).")
    return lines
