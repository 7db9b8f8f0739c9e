"""An earlier run whose estimates are reused, and the basis that gives them their meaning.

run.json holds each trait's basis. For runs from before it did, what the run still shows is recovered.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jaxgen.design.fixed.submodel_terms import Origin
from jaxgen.errors import InputError, listing
from jaxgen.io.tables.table import Table
from jaxgen.records.variables import Range
from jaxgen.spec.formula import Formula, Term, Variable
from jaxgen.spec.model import Model
from jaxgen.spec.tokens import NUMBER
from jaxgen.spec.trait import LOGVAR, MEMBERSHIP, Trait

BASIS = "basis"
FORMULA_KEYS = {"": "formula", LOGVAR: "variance", MEMBERSHIP: "membership"}
EFFECT_KINDS = {LOGVAR: "ratio", MEMBERSHIP: MEMBERSHIP}

_WITHOUT_RANGE = re.compile(rf"\blegendre\s*\(\s*(`[^`]+`|[^\W\d][\w.]*)\s*,\s*({NUMBER})\s*\)")
# A parameter's name gives a covariate to six digits, which serve for small whole numbers and for a wide range.
_EXACT_DIGITS = 1e5
_WIDE_ENOUGH = 20


@dataclass(frozen=True)
class EarlierRun:
    """`record` is its run.json, and `source` its name in messages."""

    record: dict[str, Any]
    estimates: dict[str, float]
    source: str

    @cached_property
    def traits(self) -> dict[str, "EarlierTrait"]:
        traits = (Trait(**keys) for keys in self.record["model"]["trait"])
        return {trait.name: EarlierTrait(trait, self) for trait in traits}

    def imposed_on(self, model: Model) -> Model:
        """With this run's Legendre ranges and categories, where the model states none."""
        traits = [self.traits[t.name].imposed_on(t) if t.name in self.traits else t for t in model.trait]
        return model.model_copy(update={"trait": traits})

    def ranges(self, model: Model) -> dict[Variable, Range]:
        """Of the model's polynomials that this run had too. Records may lie beyond them."""
        columns = {
            variable.column for earlier in self.traits.values() for variable in legendre(earlier.trait.variables)
        }
        variables = legendre([variable for trait in model.trait for variable in trait.variables])
        return {v: Range(*v.arguments[1:]) for v in variables if v.column in columns and v.arguments[1:]}

    def check_scores(self, model: Model, table: Table) -> None:
        """Each of the run's categories must occur, and no other in a record that is complete."""
        for trait in (trait for trait in model.trait if trait.is_ordinal and trait.name in self.traits):
            if not (categories := self.traits[trait.name].categories):
                continue
            scores = table[trait.name].sorted()
            is_complete = np.all([table[name].present for name in trait.columns if name in table.columns], axis=0)
            of_complete = set(map(category_key, scores.where(is_complete).labels))
            if not of_complete <= set(map(category_key, categories)) <= set(map(category_key, scores.labels)):
                raise InputError(
                    f"{self.source} has {trait.name} in the categories {listing(categories, 20)}, but these records "
                    f"have {listing(list(scores.labels), 20)}. Score them alike, or estimate the variances anew."
                )


class EarlierTrait:
    """`stored` is None if the run is from before run.json held a basis."""

    def __init__(self, trait: Trait, run: EarlierRun) -> None:
        self.trait = trait
        self.stored: dict[str, Any] | None = run.record.get(BASIS, {}).get(trait.name)
        self._run = run
        self._description: dict[str, list[str]] = run.record.get("description", {})

    def imposed_on(self, trait: Trait) -> Trait:
        changes: dict[str, Any] = {}
        for part, key in FORMULA_KEYS.items():
            text = self._with_ranges(getattr(trait, key), trait.formulas[part], self.trait.formulas[part])
            if text != getattr(trait, key):
                changes[key] = text
        if trait.is_ordinal and not trait.categories and self.categories:
            changes["categories"] = self.categories
        return trait.changed(**changes) if changes else trait

    def _with_ranges(self, text: str, formula: Formula, earlier: Formula) -> str:
        """A polynomial takes the range of the one that is most like it: in its use, and then in its degree."""

        def with_range(call: re.Match[str]) -> str:
            variable = Variable(call[1].strip("`"), "legendre", (float(call[2]),))
            is_sloped = variable in _sloped(formula)
            candidates = [other for other in legendre(earlier.variables) if other.column == variable.column]
            candidates.sort(key=lambda v: ((v in _sloped(earlier)) != is_sloped, v.arguments[0] != float(call[2])))
            found = self.range_of(candidates[0]) if candidates else None
            return f"legendre({call[1]}, {call[2]}, {found.low:.17g}, {found.high:.17g})" if found else call[0]

        return _WITHOUT_RANGE.sub(with_range, text)

    def range_of(self, variable: Variable) -> Range | None:
        """Of one of its Legendre polynomials, if the run shows it."""
        if variable.arguments[1:]:
            return Range(*variable.arguments[1:])
        if self.stored is not None:
            return Range(*self.stored["ranges"][str(variable)])
        return self._range_of_curves(variable.column)

    def _range_of_curves(self, column: str) -> Range | None:
        """A trait's variances are quoted from its least value of the column to its greatest. All rows set the range."""
        curves = {}
        for name in self._run.traits:
            pattern = re.compile(rf"(?:phenotypic|genetic)_variance\[{re.escape(f'{name}.{column}')}=(.*)\]")
            curves[name] = [float(found[1]) for found in map(pattern.fullmatch, self._run.estimates) if found]
        points = [point for curve in curves.values() for point in curve]
        covers_all_rows = all(curves.values()) or any(curves[name] and self._has_every_row(name) for name in curves)
        if not covers_all_rows:
            return None
        found = Range(min(points), max(points))
        size = max(map(abs, found))
        is_whole = size < _EXACT_DIGITS and all(end.is_integer() for end in found)
        return found if is_whole or size < _WIDE_ENOUGH * (found.high - found.low) else None

    def _has_every_row(self, name: str) -> bool:
        lines = self._description.get("Records", [""])
        return any(line.startswith(f"{name}: {lines[0].partition(' ')[0]} records") for line in lines)

    @cached_property
    def categories(self) -> list[str] | None:
        if not self.trait.is_ordinal:
            return None
        if self.stored is not None:
            return self.stored["categories"]
        if self.trait.categories:
            return self.trait.categories
        weighted = f"weighted by {self.trait.weight}, " if self.trait.weight else ""
        pattern = rf"{re.escape(self.trait.name)}: [\d,]+ records, {re.escape(weighted)}(.*)"
        for line in self._description.get("Records", []):
            if found := re.fullmatch(pattern, line):
                return [counted.rpartition(" (")[0] for counted in found[1].split(" < ")]
        return None

    def origins(self, variables: list[Variable]) -> dict[Variable, Origin]:
        """Of those of these covariates of `variance` that did not count from 0."""
        stored = self.stored["origins"] if self.stored else {}
        powers = (variable for variable in variables if variable.function in ("", "linear", "poly"))
        return {variable: Origin(*stored[variable.column]) for variable in powers if variable.column in stored}

    def had_class(self, part: str, factors: Term, label: str) -> bool:
        """Whether it had records in this class of its `variance` or `membership`."""
        columns = ":".join(variable.column for variable in factors)
        if self.stored is not None:
            return label in self.stored["classes"][FORMULA_KEYS[part]].get(columns, [])
        inside = f"{self.trait.name}.{columns}={label}"
        starts = f"{EFFECT_KINDS[part]}[{inside}]", f"{EFFECT_KINDS[part]}[{inside}:", f"h2[{inside}]"
        if any(name.startswith(starts) for name in self._run.estimates):
            return True
        levels = label.split(":")
        if len(factors) == 1 or len(factors) != len(levels):
            return self._was_base(columns, label)
        margins = list(zip(factors, levels, strict=True))
        has_base = any(self._was_base(variable.column, level) for variable, level in margins)
        return has_base and all(self.had_class(part, (variable,), level) for variable, level in margins)

    def _was_base(self, column: str, label: str) -> bool:
        """The description lists the first levels of all rows."""
        pattern = (
            rf"(?:{re.escape(column)}|factor\({re.escape(column)}\)): [\d,]+ classes \({re.escape(label)}(?:, |\)$)"
        )
        is_first = any(re.match(pattern, line) for line in self._description.get("Columns", []))
        return is_first and (len(self._run.traits) == 1 or self._has_every_row(self.trait.name))


def legendre(variables: list[Variable]) -> list[Variable]:
    return [variable for variable in variables if variable.function == "legendre"]


def category_key(label: str) -> str | float:
    """1 and 1.0 are one category, as are Easy and easy."""
    return float(label) if re.fullmatch(rf"[-+]?{NUMBER}", label) else label.casefold()


def _sloped(formula: Formula) -> set[Variable]:
    return {variable for term in formula.random for slope in term.slopes for variable in slope}
