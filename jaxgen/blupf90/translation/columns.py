"""The columns that the converted model reads, under the names that its formulas use."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxgen.blupf90.inputs.columns import ABSENT, TextColumn
from jaxgen.blupf90.inputs.records import Blupf90Records, joined_text
from jaxgen.blupf90.inputs.tables import default_column_name
from jaxgen.blupf90.parameter_file.contents import DAM_COLUMN, NO_COLUMN, Blupf90Effect, ParameterFile
from jaxgen.blupf90.writing.model_text import ModelKeys
from jaxgen.blupf90.writing.new_table import NewTable
from jaxgen.errors import InputError
from jaxgen.io.tables.table import Column, TableOrigin
from jaxgen.records.variables import check_spelling

_NAMES_OF_ADDED_COLUMNS = {NO_COLUMN: "all", DAM_COLUMN: "dam"}


class _NamedColumn(NamedTuple):
    """`position` is that of the column which it was made from. Several terms may read a column that `is_shared`."""

    position: int
    text: np.ndarray
    is_shared: bool


class ConvertedColumns:
    """The columns of the converted model's data, which are added as its terms need them.

    The model reads the data file as it is, unless a column had to be changed, copied or added.
    """

    def __init__(self, parameter_file: ParameterFile, records: Blupf90Records) -> None:
        self._parameter_file = parameter_file
        self._records = records
        self._by_name: dict[str, _NamedColumn] = {}
        self._names_with_real_zeros: list[str] = []
        for name, column in zip(parameter_file.trait_names, records.traits, strict=True):
            self.add(column, name, is_shared=False)  # a trait's column as a covariate would mean recursion

    def add(self, column: TextColumn, name: str = "", is_shared: bool = True) -> str:
        """Add a column, and return its name: that of an equal shared column, or else the one proposed, made unique."""
        if is_shared:
            name_of_equal = self._find_shared(column)
            if name_of_equal:
                return name_of_equal
        name = self._unique(name or _usual_name(column.position))
        self._by_name[name] = _NamedColumn(column.position, column.text, is_shared)
        return name

    def add_classes(self, classes: TextColumn) -> list[str]:
        """Add an effect's classes, and return the names of the columns whose interaction gives them."""
        parts = self._records.combined_parts(classes.position)
        if parts and np.array_equal(joined_text(parts), classes.text):
            names = [self.add(part) for part in parts]
            return list(dict.fromkeys(names))
        return [self.add(classes)]

    def add_random_classes(self, classes: TextColumn) -> list[str]:
        """Like `add_classes`, but a column that differs only where these classes are 0 will serve.

        A permanent environment must share the animal's column, even if that had its zeros filled.
        """
        name_of_equal = self._find_shared(classes, rows=classes.text != ABSENT)
        return [name_of_equal] if name_of_equal else self.add_classes(classes)

    def add_covariates(
        self, effect: Blupf90Effect, trait: int, classes: TextColumn, class_names: list[str]
    ) -> list[str]:
        """Add the columns whose product multiplies an effect, and return their names.

        They are an indicator, if some records lack the effect, and its covariate, if it has one.
        `class_names` names the columns of its classes.
        """
        self.keep_zeros(class_names)
        names = []
        count_without_class = self._records.count_without_class(classes, trait)
        if count_without_class:
            if count_without_class == self._records.observed[trait].sum():
                raise effect.block.error(
                    f"No record of trait {trait + 1} has this effect, since its level is always 0. Remove the effect, "
                    "or correct the column."
                )
            names.append(self._add_indicator(effect, classes, class_names))
        if effect.covariate_columns[trait]:
            names.append(self._add_covariate(effect, trait))
        return names

    def keep_zeros(self, names: list[str]) -> None:
        """Declare the zeros in these columns real. jaxgen would otherwise ask whether a rare 0 means no value."""
        for name in names:
            if (self._by_name[name].text == ABSENT).any():
                self._names_with_real_zeros.append(name)

    def has_similar_labels(self, name: str) -> bool:
        """Whether jaxgen would take some labels for misspellings, like 1 beside 01. To renumf90 they are different."""
        labels = pd.Series(pd.unique(self._by_name[name].text), dtype="string")
        try:
            check_spelling(Column.from_values(name, TableOrigin("", "", np.arange(len(labels))), labels))
        except InputError:
            return True
        return False

    def data_keys(self, does_pedigree_give_dams: bool) -> ModelKeys:
        """The model's key `data`, once all columns are added."""
        names_in_file = self._names_in_file()
        new_names = self._by_name.keys() - names_in_file.values()
        has_dams_of_pedigree = "dam" in self._by_name and self._by_name["dam"].position == DAM_COLUMN
        if has_dams_of_pedigree and does_pedigree_give_dams:
            new_names.discard("dam")

        table = self._records.table
        if table.is_plain and not new_names:
            keys = table.source_keys(names_in_file)
        else:
            keys = {"path": NewTable("records", self._as_frame(), table.path)}
        keys["decimal"] = "."
        keys["missing"] = {}
        for trait, name in enumerate(self._parameter_file.trait_names):
            keys["missing"][name] = [f"{self._records.missing_code(trait):.15g}"]
        if self._names_with_real_zeros:
            keys["keep"] = {name: ["0"] for name in self._names_with_real_zeros}
        return keys

    def _find_shared(self, column: TextColumn, rows: np.ndarray | slice = slice(None)) -> str | None:
        """The name of a shared column that comes from the same position, and has the same text in these rows."""
        for name, candidate in self._by_name.items():
            is_comparable = candidate.is_shared and candidate.position == column.position
            if is_comparable and np.array_equal(candidate.text[rows], column.text[rows]):
                return name
        return None

    def _unique(self, name: str) -> str:
        """The name, or if that is taken the first of name_2, name_3 and so on that is free."""
        unique_name = name
        number = 1
        while unique_name in self._by_name:
            number += 1
            unique_name = f"{name}_{number}"
        return unique_name

    def _add_indicator(self, effect: Blupf90Effect, classes: TextColumn, class_names: list[str]) -> str:
        """Add a column that is 1 where a record has the effect, and 0 where it lacks it."""
        name = "_".join(["has", *class_names])
        indicator = np.where(classes.text == ABSENT, "0", "1").astype(object)
        self._by_name[name] = _NamedColumn(NO_COLUMN, indicator, is_shared=False)
        self.keep_zeros([name])
        self._parameter_file.note(
            effect.block,
            f"a record with level 0 lacks the effect, which is therefore a slope on {name}, a column of 0 "
            f"and 1. Heritabilities at {name}=1 are those of the records that have it.",
        )
        return name

    def _add_covariate(self, effect: Blupf90Effect, trait: int) -> str:
        covariate = self._records.covariate(effect.covariate_columns[trait], trait, effect.block)
        name = self.add(covariate)
        if covariate.position in self._parameter_file.trait_columns:
            note = f"the trait in column {covariate.position} is a plain covariate here, under the name {name}."
            values = covariate.numbers()[self._records.observed[trait]]
            if (values == 0).any():
                note += " Its zeros count as values, as they do in BLUPF90, even where they mean a missing record."
                self._names_with_real_zeros.append(name)
            self._parameter_file.note(effect.block, note)
        return name

    def _names_in_file(self) -> dict[int, str]:
        """The columns that the data file has just as the model needs them. Each position can serve under one name."""
        names: dict[int, str] = {}
        for name, column in self._by_name.items():
            if column.position not in names and self._records.table.has_column(column.position, column.text):
                names[column.position] = name
        return names

    def _as_frame(self) -> pd.DataFrame:
        """The model's columns, followed by those of the data file that it does not use."""
        table = self._records.table
        text_by_name = {name: column.text for name, column in self._by_name.items()}
        used_positions = {column.position for column in self._by_name.values()}
        for position in range(1, table.width + 1):
            if position not in used_positions:
                text_by_name[default_column_name(position)] = table.text(position)
        return pd.DataFrame(text_by_name, dtype=object)


def _usual_name(position: int) -> str:
    return _NAMES_OF_ADDED_COLUMNS.get(position, default_column_name(position))
