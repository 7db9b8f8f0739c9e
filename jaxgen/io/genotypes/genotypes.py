"""The genotypes of some animals at some markers, held at two bits each."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from jaxgen.io.genotypes.findings import no_findings
from jaxgen.io.genotypes.packing import DOSAGE_OF_CODE, blocks, bytes_for, count_by_marker, pack, unpack
from jaxgen.io.tables.levels import ListedLevels
from jaxgen.io.tables.table import Column
from jaxgen.io.text.labels import as_labels

UNNAMED_ALLELE = ""
UNKNOWN_CHROMOSOME = "0"

_CODES_FOR_NO_ALLELE = ("0", ".")


class Chips(NamedTuple):
    """Which markers each animal was genotyped for, whether or not they were called. `has_marker` is (chip, marker)."""

    of_animal: np.ndarray
    has_marker: np.ndarray


@dataclass(frozen=True, eq=False)
class Genotypes:
    """Genotypes that count each marker's `allele`.

    `markers` has the columns marker, chromosome, position, allele and other_allele. An unknown chromosome is "0", an
    unknown position 0, and an unknown allele "". Without `has_marker_names`, markers are numbered from 1.

    `packed` has a row for each marker, in the code of `packing`. `id_columns` holds the IDs as each file has them, with
    their lines, and `findings` what was done in reading the files.
    """

    name: str
    ids: pd.Index
    markers: pd.DataFrame
    packed: np.ndarray
    chips: Chips
    id_columns: tuple[Column, ...] = ()
    has_marker_names: bool = True
    findings: pd.DataFrame = field(default_factory=no_findings)

    def dosages(self, markers: slice | np.ndarray) -> np.ndarray:
        """The copies of the allele, as (marker, animal), and NaN where uncalled. Ask for few markers at a time."""
        return DOSAGE_OF_CODE[unpack(self.packed[markers], len(self.ids))]

    def animals_in_files(self) -> ListedLevels:
        """All that the files name, with those whose genotypes were dropped. A model without a pedigree has these."""
        ids = as_labels(pd.unique(np.concatenate([column.labels for column in self.id_columns])))
        return ListedLevels(self.name, ids, how_to_add="give a 'pedigree', so that it needs no genotype")

    @cached_property
    def frequencies(self) -> np.ndarray:
        """The frequency of each marker's allele among the called genotypes, or NaN if there are none."""
        counts = count_by_marker(self.packed, np.ones(len(self.ids), bool))
        with np.errstate(invalid="ignore"):
            return (counts[1] + 2 * counts[2]) / (2 * counts.sum(axis=0))

    def select(self, animals: slice | np.ndarray, markers: slice | np.ndarray) -> Self:
        """The genotypes of these animals at these markers. Each choice is a slice, a mask, or indices in any order."""
        all_animals = np.arange(len(self.ids))
        all_markers = np.arange(len(self.markers))
        animals = all_animals[animals]
        markers = all_markers[markers]
        if not np.array_equal(animals, all_animals):
            packed = self._repacked(animals, markers)
        elif not np.array_equal(markers, all_markers):
            packed = self.packed[markers]
        else:
            return self
        return replace(
            self,
            ids=self.ids[animals],
            markers=self.markers.iloc[markers].reset_index(drop=True),
            packed=packed,
            chips=Chips(self.chips.of_animal[animals], self.chips.has_marker[:, markers]),
        )

    def _repacked(self, animals: np.ndarray, markers: np.ndarray) -> np.ndarray:
        packed = np.empty((len(markers), bytes_for(len(animals))), np.uint8)
        for block in blocks(len(markers), len(self.ids)):
            codes = unpack(self.packed[markers[block]], len(self.ids))
            packed[block] = pack(codes.take(animals, axis=1))
        return packed


@dataclass(frozen=True, eq=False)
class GenotypeBatch:
    """The genotypes of one file. It has a sample for each row of `ids`, and an animal may have several samples."""

    name: str
    ids: Column
    markers: pd.DataFrame
    packed: np.ndarray
    has_marker_names: bool = True
    findings: pd.DataFrame = field(default_factory=no_findings)

    @property
    def sample_count(self) -> int:
        return len(self.ids.codes)


def marker_table(names: Any, chromosomes: Any, positions: Any, alleles: Any, other_alleles: Any) -> pd.DataFrame:
    """The table of markers that `Genotypes` has. A marker whose name is a full stop is named after its place."""
    columns = {
        "marker": names,
        "chromosome": chromosomes,
        "position": positions,
        "allele": alleles,
        "other_allele": other_alleles,
    }
    table = pd.DataFrame(columns).astype(dict.fromkeys(columns, str) | {"position": np.int64})
    place = table["chromosome"] + ":" + table["position"].astype(str)
    table["marker"] = table["marker"].mask(table["marker"] == ".", place)
    for column in ("allele", "other_allele"):
        table[column] = table[column].str.upper().mask(table[column].isin(_CODES_FOR_NO_ALLELE), UNNAMED_ALLELE)
    return table
