"""The data file as BLUPF90 understands it: which records there are, and their classes and covariates."""

from dataclasses import replace

import numpy as np
import pandas as pd

from jaxgen.blupf90.inputs.columns import ABSENT, TextColumn
from jaxgen.blupf90.inputs.tables import TextTable
from jaxgen.blupf90.parameter_file.blocks import KeywordBlock
from jaxgen.blupf90.parameter_file.contents import DAM_COLUMN, NO_COLUMN, Blupf90Effect, ParameterFile


class Blupf90Records:
    """The data file, whose columns are checked as the model asks for them.

    `traits` and `weights` have each trait's column. `observed` says, by trait and row, whether there is a record.
    `dams` is set once the pedigree is read, if an effect needs them.
    """

    def __init__(self, parameter_file: ParameterFile) -> None:
        self._parameter_file = parameter_file
        self._options = parameter_file.options
        self._combined_columns = parameter_file.combined_columns
        self._classes: dict[tuple[int, bool, int | None, int], TextColumn] = {}
        block = parameter_file.data_block
        self.table = TextTable(block.path(), block, parameter_file.header_lines, parameter_file.is_renumbered)
        self.dams: TextColumn | None = None
        self.traits: list[TextColumn] = []
        self.weights: list[TextColumn | None] = []
        self.observed = np.zeros((parameter_file.trait_count, len(self.table)), bool)
        for trait, position in enumerate(parameter_file.trait_columns):
            self.traits.append(self._read_trait(trait, position))
            self.weights.append(self._read_weights(trait))
            if not self.observed[trait].any():
                raise parameter_file.traits_block.error(
                    f"Column {position} of {self.table.path.name} holds no record that is not missing. "
                    "Correct the position, the weights or OPTION missing."
                )

    @property
    def has_any_record(self) -> np.ndarray:
        """Whether each row has a record of at least one trait."""
        return np.asarray(self.observed.any(axis=0))

    def missing_code(self, trait: int) -> float:
        """The value that stands for no record. OPTION missing does not apply to a trait with categories."""
        return 0 if self._options.category_counts[trait] else self._options.missing_code

    def classes(self, effect: Blupf90Effect, trait: int) -> TextColumn:
        """Each row's class of an effect on a trait. A covariate that is not nested has one class."""
        key = (effect.class_columns[trait], effect.has_numeric_classes, effect.level_count, trait)
        if key not in self._classes:
            self._classes[key] = self._read_classes(effect, trait)
        return self._classes[key]

    def covariate(self, position: int, trait: int, block: KeywordBlock) -> TextColumn:
        """A column that has a number for every record of the trait. `block` is the keyword that asks for it."""
        needed = self.observed[trait]
        column = self._column(position, block).as_numbers(needed)
        if self._options.missing_code != 0:
            column.refuse(
                needed & (column.numbers() == self._options.missing_code),
                "is the code of OPTION missing, but a covariate cannot be missing in BLUPF90. Give it a value, or "
                "make that record missing too.",
            )
        return column

    def count_without_class(self, classes: TextColumn, trait: int) -> int:
        """How many of a trait's records lack the effect that has these classes."""
        return int(np.count_nonzero(self.observed[trait] & (classes.text == ABSENT)))

    def combined_parts(self, position: int) -> list[TextColumn]:
        """The columns that COMBINE joins into the one at this position. An ordinary column has none."""
        if position not in self._combined_columns:
            return []
        block = self._combined_columns[position]
        return [self.table.column(part, block) for part in block.whole_numbers()[1:]]

    def _read_trait(self, trait: int, position: int) -> TextColumn:
        """Read a trait's column, and mark its records in `observed`."""
        column = self._column(position, self._parameter_file.traits_block).as_numbers(needed=False)
        values = column.numbers()
        self.observed[trait] = ~np.isnan(values) & (values != self.missing_code(trait))
        category_count = self._options.category_counts[trait]
        if not category_count:
            return column
        column.refuse(
            self.observed[trait] & ~np.isin(values, 1 + np.arange(category_count)),
            f"is not one of the categories 1 to {category_count} of OPTION cat. Correct it, or write 0 if it is "
            "missing.",
        )
        return column.as_whole_numbers(needed=False)

    def _read_weights(self, trait: int) -> TextColumn | None:
        """Read a trait's weights, if it has any. A record of weight 0 is taken out of `observed`."""
        block = self._parameter_file.weights_block
        position = self._parameter_file.weight_columns[trait]
        if block is None or position == NO_COLUMN:
            return None
        column = self._column(position, block).as_numbers(self.observed[trait])
        weights = column.numbers()
        column.refuse(self.observed[trait] & (weights < 0), "is negative, and a weight cannot be. Correct it.")
        self.observed[trait] &= weights > 0
        return column

    def _read_classes(self, effect: Blupf90Effect, trait: int) -> TextColumn:
        position = effect.class_columns[trait]
        if position == NO_COLUMN:
            one_class = np.full(len(self.table), "1", object)
            return TextColumn(self.table.path, NO_COLUMN, self.table.line_numbers, one_class)
        if position == DAM_COLUMN:
            assert self.dams is not None
            return self.dams

        needed = self.observed[trait]
        column = self._column(position, effect.block)
        if effect.has_numeric_classes:
            return _as_numeric_classes(column, effect, needed)
        for labels in [column, *self.combined_parts(position)]:
            labels.require_distinct_labels(self._options.longest_label, needed)
        return column

    def _column(self, position: int, block: KeywordBlock) -> TextColumn:
        if position in self._combined_columns:
            return self._combined_column(position)
        return self.table.column(position, block)

    def _combined_column(self, position: int) -> TextColumn:
        """renumf90 puts nothing between the parts, so 1 and 11 would be the same class as 11 and 1. That is refused."""
        parts = self.combined_parts(position)
        parts_by_row = pd.DataFrame({index: part.text for index, part in enumerate(parts)}, dtype=object)
        joined = replace(parts[0], position=position, text=joined_text(parts))
        is_new_combination = ~parts_by_row.duplicated().to_numpy()
        is_ambiguous = is_new_combination & joined.is_repeat()
        if is_ambiguous.any():
            row = is_ambiguous.argmax()
            values = " and ".join(parts_by_row.iloc[row])
            raise self._combined_columns[position].error(
                f"On line {joined.line_numbers[row]} of {joined.path.name}, {values:.80} join into "
                f"'{joined.text[row]:.80}', as other values do earlier, and renumf90 would take the two for one "
                "class. Write each column's codes with one width, like 01 and 11."
            )
        return joined


def joined_text(parts: list[TextColumn]) -> np.ndarray:
    """The text of these columns, end to end in each row, as COMBINE joins them."""
    return np.sum([part.text for part in parts], axis=0)


def _as_numeric_classes(column: TextColumn, effect: Blupf90Effect, needed: np.ndarray) -> TextColumn:
    """The column as whole numbers, which must be among the effect's levels if it states how many it has."""
    column = column.as_whole_numbers(needed)
    if effect.level_count is not None:
        levels = column.numbers()
        column.refuse(
            needed & ((levels < 0) | (levels > effect.level_count)),
            f"is not among the {effect.level_count} levels that line {effect.block.line_number} of "
            f"{effect.block.file.name} states, so BLUPF90 would add it to another effect. Correct one of the two.",
        )
    return column
