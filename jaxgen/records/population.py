"""All that a model knows of its animals: the pedigree, their breeds and the groups of unknown parents."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from jaxgen.errors import InputError, listing
from jaxgen.io.matrices.inverse import Inverse
from jaxgen.io.pedigree.breeds import Breeds, read_breeds
from jaxgen.io.pedigree.groups import ParentGroups, read_groups
from jaxgen.io.pedigree.pedigree import Pedigree, read_pedigree
from jaxgen.io.tables.dates import by_year
from jaxgen.io.tables.faults import FaultHandler, raise_any
from jaxgen.io.tables.table import Table
from jaxgen.io.text.numbering import places
from jaxgen.io.text.spellings import other_spellings
from jaxgen.spec.model import Model


@dataclass(frozen=True)
class Population:
    pedigree: Pedigree
    breeds: Breeds | None

    def extended(self, pedigree: Pedigree) -> Self:
        """With the founders that stand in for records' unknown parents."""
        return replace(self, pedigree=pedigree, breeds=self.breeds and self.breeds.extended(pedigree))

    def among(self, matrix: Inverse) -> Self:
        """Of the animals of a matrix that stands in for the pedigree's relationships."""
        pedigree = self.pedigree
        strangers = matrix.ids[places(matrix.ids, pedigree.ids) < 0]
        if alike := other_spellings(strangers, pedigree.ids):
            pairs = listing([f"'{label}' for '{other}'" for label, other in alike.items()])
            raise InputError(f"{matrix.name} spells IDs unlike {pedigree.name}: {pairs}. Spell them alike.")
        if len(strangers) == len(matrix):
            raise InputError(f"{pedigree.name} has none of the animals of {matrix.name}. Give both the same IDs.")
        return replace(self, pedigree=pedigree.among(matrix.ids))

    def groups(self, model: Model) -> ParentGroups | None:
        return read_groups(self.pedigree, model.groups) if model.groups else None

    def cohorts(self, column: str) -> tuple[np.ndarray, np.ndarray]:
        """A pedigree column's values in order, and each animal's place among them, or −1. Dates go by their year."""
        values = by_year(self.pedigree.table[column]).sorted()
        codes = np.pad(values.codes, (0, len(self.pedigree) - len(values.codes)), constant_values=-1)
        return values.labels.to_numpy(object), codes


def read_model_pedigree(model: Model, others: Sequence[str] = (), report: FaultHandler = raise_any) -> Pedigree | None:
    """The pedigree's table keeps the model's columns and these `others`."""
    if model.pedigree is None:
        return None
    group_codes = model.groups.codes if model.groups else ""
    births = [*filter(None, (model.groups.by if model.groups else None, model.publish.by))]
    return read_pedigree(model.pedigree, [*model.pedigree_columns, *others], group_codes, births, report)


def population_of(model: Model, pedigree: Pedigree | None, data: Table) -> Population | None:
    if model.pedigree is None or pedigree is None:
        return None
    if model.pedigree.unlisted:
        is_recorded = np.any([data[trait].present for trait in model.names], axis=0)
        for name in model.animal_columns:
            pedigree = pedigree.with_unlisted(data[name].as_ids().where(is_recorded))
    return Population(pedigree, read_breeds(pedigree, model.breeds) if model.breeds else None)
