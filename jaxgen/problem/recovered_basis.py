"""A trait's basis in a run whose run.json holds none, as far as the run's description and parameters' names show it."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from jaxgen.problem.submodels import EFFECT_KINDS
from jaxgen.records.variables import Range
from jaxgen.spec.formula import Term
from jaxgen.spec.trait import Trait

# A parameter's name gives a covariate to six digits. These are exact for whole numbers below the first limit, and
# enough for a range whose ends are within so many of its widths from 0.
_EXACT_WHOLE_NUMBERS = 1e5
_MOST_WIDTHS_FROM_ZERO = 20


@dataclass(frozen=True)
class RecoveredBasis:
    """`trait_names` and `parameter_names` are all those of the run. `description` has its lines by section."""

    trait: Trait
    trait_names: Collection[str]
    parameter_names: Collection[str]
    description: dict[str, list[str]]

    def range_of(self, column: str) -> Range | None:
        """The range of a covariate in all rows, or None if the run does not show it closely enough.

        A trait's variances are quoted from its least value of the column to its greatest.
        """
        quoted = {trait: self._quoted_values(trait, column) for trait in self.trait_names}
        covers_all_rows = all(quoted.values()) or any(quoted[trait] and self._has_every_row(trait) for trait in quoted)
        if not covers_all_rows:
            return None
        all_values = [value for values in quoted.values() for value in values]
        low, high = min(all_values), max(all_values)
        magnitude = max(abs(low), abs(high))
        is_exact = magnitude < _EXACT_WHOLE_NUMBERS and low.is_integer() and high.is_integer()
        is_wide = magnitude < _MOST_WIDTHS_FROM_ZERO * (high - low)
        return Range(low, high) if is_exact or is_wide else None

    def _quoted_values(self, trait: str, column: str) -> list[float]:
        """The values of a covariate in names like `genetic_variance[milk.dim=305]`."""
        pattern = re.compile(rf"(?:phenotypic|genetic)_variance\[{re.escape(f'{trait}.{column}')}=(.*)\]")
        return [float(match[1]) for match in map(pattern.fullmatch, self.parameter_names) if match]

    def _has_every_row(self, trait: str) -> bool:
        lines = self.description.get("Records", [""])
        return any(line.startswith(f"{trait}: {lines[0].partition(' ')[0]} records") for line in lines)

    def categories(self) -> list[str] | None:
        """An ordinal trait's categories, as stated or from a line like `ease: 90 records, free (60) < pull (30)`."""
        if self.trait.categories:
            return self.trait.categories
        weighted = f"weighted by {self.trait.weight}, " if self.trait.weight else ""
        pattern = rf"{re.escape(self.trait.name)}: [\d,]+ records, {re.escape(weighted)}(.*)"
        for line in self.description.get("Records", []):
            if match := re.fullmatch(pattern, line):
                return [label_and_count.rpartition(" (")[0] for label_and_count in match[1].split(" < ")]
        return None

    def had_class(self, part: str, factors: Term, label: str) -> bool:
        """Whether the run shows that it had records in this class of the trait's `variance` or `membership`.

        A class has a parameter unless it is a base level, or a cell of an interaction that has a base level in it.
        """
        columns = ":".join(variable.column for variable in factors)
        class_name = f"{self.trait.name}.{columns}={label}"
        kind = EFFECT_KINDS[part]
        prefixes = (f"{kind}[{class_name}]", f"{kind}[{class_name}:", f"h2[{class_name}]")
        if any(name.startswith(prefixes) for name in self.parameter_names):
            return True
        levels = label.split(":")
        if len(factors) == 1 or len(factors) != len(levels):
            return self._was_base(columns, label)
        margins = list(zip(factors, levels, strict=True))
        has_base = any(self._was_base(factor.column, level) for factor, level in margins)
        return has_base and all(self.had_class(part, (factor,), level) for factor, level in margins)

    def _was_base(self, column: str, label: str) -> bool:
        """The description lists a factor's first levels among all rows, which are the trait's if it is in every row."""
        factor = rf"(?:{re.escape(column)}|factor\({re.escape(column)}\))"
        pattern = rf"{factor}: [\d,]+ classes \({re.escape(label)}(?:, |\)$)"
        is_first = any(re.match(pattern, line) for line in self.description.get("Columns", []))
        return is_first and (len(self.trait_names) == 1 or self._has_every_row(self.trait.name))
