"""The columns that the converted model reads, under the names that its formulas use."""

from itertools import count
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxgen.blupf90.inputs.records import Records
from jaxgen.blupf90.inputs.tables import NONE, Field
from jaxgen.blupf90.parameter_file.draft import DAM, Draft, Effect
from jaxgen.blupf90.writing import NewTable
from jaxgen.errors import InputError
from jaxgen.io.tables.table import Column, TableOrigin
from jaxgen.records.variables import check_spelling


class _Column(NamedTuple):
    """Several terms may read a column that `is_shared`."""

    position: int
    text: np.ndarray
    is_shared: bool


class Columns:
    """The data file serves as it is, unless a column had to be changed, copied or added."""

    def __init__(self, draft: Draft, records: Records) -> None:
        self._draft = draft
        self._records = records
        self._named: dict[str, _Column] = {}
        self._with_real_zeros: list[str] = []
        for name, field in zip(draft.trait_names, records.traits, strict=True):
            self.add(field, name, is_shared=False)  # as a covariate, a trait's own column would mean recursion

    def add(self, field: Field, name: str = "", is_shared: bool = True) -> str:
        """The name that the field goes by: that of an equal column, or else the one proposed, made unique."""
        for known_name, known in self._named.items():
            is_candidate = is_shared and known.is_shared and known.position == field.position
            if is_candidate and np.array_equal(known.text, field.text):
                return known_name
        name = name or self._usual_name(field.position)
        if name in self._named:
            name = next(f"{name}_{copy}" for copy in count(2) if f"{name}_{copy}" not in self._named)
        self._named[name] = _Column(field.position, field.text, is_shared)
        return name

    def _usual_name(self, position: int) -> str:
        return {0: "all", DAM: "dam"}.get(position, f"col{position}")

    def add_classes(self, field: Field) -> list[str]:
        """The columns whose interaction gives these classes."""
        if field.position in self._draft.combined:
            parts = self._records.parts(field.position)
            if np.array_equal(np.sum([part.text for part in parts], axis=0), field.text):
                return list(dict.fromkeys(self.add(part) for part in parts))
        return [self.add(field)]

    def add_random_levels(self, field: Field) -> list[str]:
        """A permanent environment must share the animal's column, even if that had its zeros filled."""
        has_level = field.text != NONE
        for name, known in self._named.items():
            is_candidate = known.is_shared and known.position == field.position
            if is_candidate and np.array_equal(known.text[has_level], field.text[has_level]):
                return [name]
        return self.add_classes(field)

    def has_alike_labels(self, name: str) -> bool:
        """Whether jaxgen would take some for slips, like 1 beside 01. To renumf90 they are different."""
        labels = pd.Series(pd.unique(self._named[name].text), dtype="string")
        try:
            check_spelling(Column.from_values(name, TableOrigin("", "", np.arange(len(labels))), labels))
        except InputError:
            return True
        return False

    def keep_zeros(self, names: list[str]) -> None:
        """jaxgen would otherwise ask whether a rare 0 in these columns is a code for no value."""
        self._with_real_zeros += [name for name in names if (self._named[name].text == NONE).any()]

    def add_covariates(self, effect: Effect, trait: int, classes: Field, levels: list[str]) -> list[str]:
        """The columns whose product multiplies an effect: its covariate, and 0 or 1 if some records lack it.

        `levels` names the columns of its classes.
        """
        self.keep_zeros(levels)
        names = []
        if lacking := self._records.lacking(classes, trait):
            if lacking == self._records.observed[trait].sum():
                raise effect.block.problem(
                    f"No record of trait {trait + 1} has this effect, since its level is always 0. Remove the effect, "
                    "or correct the column."
                )
            names.append(self._add_indicator(classes, levels))
            self.keep_zeros(names)
            self._draft.note(
                effect.block,
                f"a record with level 0 lacks the effect, which is therefore a slope on {names[0]}, a column of 0 "
                f"and 1. Heritabilities at {names[0]}=1 are those of the records that have it.",
            )
        if effect.covariates[trait]:
            names.append(self._add_covariate(effect, trait))
        return names

    def _add_covariate(self, effect: Effect, trait: int) -> str:
        covariate = self._records.covariate(effect.covariates[trait], trait, effect.block)
        name = self.add(covariate)
        if covariate.position in self._draft.traits:
            note = f"the trait in column {covariate.position} is a plain covariate here, under the name {name}."
            if (covariate.numbers()[self._records.observed[trait]] == 0).any():
                note += " Its zeros count as values, as they do in BLUPF90, even where they mean a missing record."
                self._with_real_zeros.append(name)
            self._draft.note(effect.block, note)
        return name

    def _add_indicator(self, classes: Field, levels: list[str]) -> str:
        name = "_".join(["has", *levels])
        self._named[name] = _Column(0, np.where(classes.text == NONE, "0", "1").astype(object), is_shared=False)
        return name

    def source(self, does_pedigree_give_dams: bool) -> dict[str, Any]:
        """The model's key `data`."""
        source = self._table(does_pedigree_give_dams)
        source["decimal"] = "."
        source["missing"] = {
            name: [f"{self._records.missing_code(trait):.15g}"] for trait, name in enumerate(self._draft.trait_names)
        }
        if self._with_real_zeros:
            source["keep"] = {name: ["0"] for name in self._with_real_zeros}
        return source

    def _table(self, does_pedigree_give_dams: bool) -> dict[str, Any]:
        table = self._records.table
        in_the_file: dict[int, str] = {}
        new = []
        for name, column in self._named.items():
            is_vacant = 1 <= column.position <= table.width and column.position not in in_the_file
            if is_vacant and np.array_equal(column.text, table.text(column.position)):
                in_the_file[column.position] = name
            elif not (column.position == DAM and name == "dam" and does_pedigree_give_dams):
                new.append(name)
        if table.is_plain and not new:
            return table.source(in_the_file)

        copy = {name: column.text for name, column in self._named.items()}
        used = {column.position for column in self._named.values()}
        for position in range(1, table.width + 1):
            if position not in used:
                copy[f"col{position}"] = table.text(position)
        return {"path": NewTable("records", pd.DataFrame(copy, dtype=object), table.path)}
