"""The data file as BLUPF90 understands it: which records there are, and their classes and covariates."""

from dataclasses import replace

import numpy as np
import pandas as pd

from jaxgen.blupf90.inputs.tables import NONE, Field, TextTable
from jaxgen.blupf90.parameter_file.blocks import Block
from jaxgen.blupf90.parameter_file.draft import DAM, Draft, Effect


class Records:
    """`observed` is by trait and row. `dams` is set once the pedigree is read, if an effect needs them."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self.table = TextTable(draft.data_file.path(), draft.data_file, draft.skip, draft.is_renumbered)
        self.dams: Field | None = None
        self._classes: dict[tuple[int, bool, int | None, int], Field] = {}
        self.traits: list[Field] = []
        self.weights: list[Field | None] = []
        self.observed = np.zeros((len(draft.traits), len(self.table)), bool)
        for trait in range(len(draft.traits)):
            self._read_trait(trait)
            self._read_weights(trait)
            if not self.observed[trait].any():
                raise draft.traits_block.problem(
                    f"Column {draft.traits[trait]} of {self.table.path.name} holds no record that is not missing. "
                    "Correct the position, the weights or OPTION missing."
                )

    def missing_code(self, trait: int) -> float:
        """OPTION missing does not apply to a trait with categories."""
        options = self._draft.options
        return 0 if options.categories[trait] else options.missing

    def _read_trait(self, trait: int) -> None:
        field = self._field(self._draft.traits[trait], self._draft.traits_block).as_numbers(needed=False)
        values = field.numbers()
        self.observed[trait] = ~np.isnan(values) & (values != self.missing_code(trait))
        if count := self._draft.options.categories[trait]:
            field.refuse(
                self.observed[trait] & ~np.isin(values, 1 + np.arange(count)),
                f"is not one of the categories 1 to {count} of OPTION cat. Correct it, or write 0 if it is missing.",
            )
            field = field.as_whole_numbers(needed=False)
        self.traits.append(field)

    def _read_weights(self, trait: int) -> None:
        position = self._draft.weights[trait]
        if self._draft.weights_block is None or not position:
            self.weights.append(None)
            return
        field = self._field(position, self._draft.weights_block).as_numbers(self.observed[trait])
        weights = field.numbers()
        field.refuse(self.observed[trait] & (weights < 0), "is negative, and a weight cannot be. Correct it.")
        self.observed[trait] &= weights > 0
        self.weights.append(field)

    def _field(self, position: int, block: Block) -> Field:
        if position in self._draft.combined:
            return self._joined(position)
        return self.table.field(position, block)

    def parts(self, position: int) -> list[Field]:
        """The columns that COMBINE joins into this one."""
        combine = self._draft.combined[position]
        return [self.table.field(part, combine) for part in combine.whole_numbers()[1:]]

    def _joined(self, position: int) -> Field:
        """renumf90 puts nothing between the parts, so 1 and 11 would be the same class as 11 and 1."""
        parts = self.parts(position)
        by_row = pd.DataFrame({at: part.text for at, part in enumerate(parts)}, dtype=object)
        joined = replace(parts[0], position=position, text=np.sum([part.text for part in parts], axis=0))
        is_ambiguous = ~by_row.duplicated().to_numpy() & pd.Index(joined.text, dtype=object).duplicated()
        if is_ambiguous.any():
            row = is_ambiguous.argmax()
            raise self._draft.combined[position].problem(
                f"On line {joined.lines[row]} of {joined.path.name}, {' and '.join(by_row.iloc[row]):.80} join into "
                f"'{joined.text[row]:.80}', as other values do earlier, and renumf90 would take the two for one "
                "class. Write each column's codes with one width, like 01 and 11."
            )
        return joined

    def classes(self, effect: Effect, trait: int) -> Field:
        """A covariate that is not nested has one class."""
        key = (effect.classes[trait], effect.has_numeric_classes, effect.levels, trait)
        if key not in self._classes:
            self._classes[key] = self._read_classes(effect, trait)
        return self._classes[key]

    def _read_classes(self, effect: Effect, trait: int) -> Field:
        position = effect.classes[trait]
        needed = self.observed[trait]
        if position == 0:
            return Field(self.table.path, 0, self.table.lines, np.full(len(self.table), "1", object))
        if position == DAM:
            assert self.dams is not None
            return self.dams
        field = self._field(position, effect.block)
        if not effect.has_numeric_classes:
            self._check_labels(field, needed)
            return field
        field = field.as_whole_numbers(needed)
        if effect.levels is not None:
            levels = field.numbers()
            field.refuse(
                needed & ((levels < 0) | (levels > effect.levels)),
                f"is not among the {effect.levels} levels that line {effect.block.number} of "
                f"{effect.block.file.name} states, so BLUPF90 would add it to another effect. Correct one of the two.",
            )
        return field

    def _check_labels(self, field: Field, needed: np.ndarray) -> None:
        is_combined = field.position in self._draft.combined
        for labelled in [field, *self.parts(field.position)] if is_combined else [field]:
            labelled.require_distinct_labels(needed, self._draft.options.longest_label)

    def lacking(self, classes: Field, trait: int) -> int:
        """How many of a trait's records lack the effect that has these classes."""
        return int(np.count_nonzero(self.observed[trait] & (classes.text == NONE)))

    def covariate(self, position: int, trait: int, block: Block) -> Field:
        needed = self.observed[trait]
        field = self._field(position, block).as_numbers(needed)
        if self._draft.options.missing != 0:
            field.refuse(
                needed & (field.numbers() == self._draft.options.missing),
                "is the code of OPTION missing, but a covariate cannot be missing in BLUPF90. Give it a value, or "
                "make that record missing too.",
            )
        return field
