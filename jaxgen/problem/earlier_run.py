"""An earlier run whose estimates are reused, and the basis that gives them their meaning.

A trait's basis is what its estimates depend on beyond the model's keys: the ranges of Legendre polynomials, the
categories of scores, and the classes and origins of submodels. If run.json holds none, it is recovered where possible.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jaxgen.design.fixed.submodel_terms import Origin
from jaxgen.errors import InputError, listing
from jaxgen.io.tables.table import Table
from jaxgen.problem.recovered_basis import RecoveredBasis
from jaxgen.problem.submodels import FORMULA_KEYS
from jaxgen.records.variables import Range
from jaxgen.spec.formula import Formula, Term, Variable
from jaxgen.spec.model import Model
from jaxgen.spec.syntax.tokens import NUMBER
from jaxgen.spec.trait import Trait

BASIS = "basis"  # the key in run.json

_LEGENDRE_WITHOUT_RANGE = re.compile(
    rf"\blegendre\s*\(\s*(?P<column>`[^`]+`|[^\W\d][\w.]*)\s*,\s*(?P<degree>{NUMBER})\s*\)"
)


@dataclass(frozen=True)
class EarlierRun:
    """A finished run. `record` is its run.json, and `source` its name in messages."""

    record: dict[str, Any]
    estimates: dict[str, float]
    source: str

    @cached_property
    def traits(self) -> dict[str, "EarlierTrait"]:
        traits = [Trait(**keys) for keys in self.record["model"]["trait"]]
        names = [trait.name for trait in traits]
        stored_bases = self.record.get(BASIS, {})
        description = self.record.get("description", {})
        by_name = {}
        for trait in traits:
            recovered = RecoveredBasis(trait, names, self.estimates, description)
            by_name[trait.name] = EarlierTrait(trait, stored_bases.get(trait.name), recovered)
        return by_name

    def imposed_on(self, model: Model) -> Model:
        """The model with this run's Legendre ranges and categories, wherever it states none."""
        traits = [
            self.traits[trait.name].imposed_on(trait) if trait.name in self.traits else trait for trait in model.trait
        ]
        return model.model_copy(update={"trait": traits})

    def ranges(self, model: Model) -> dict[Variable, Range]:
        """The ranges of the model's polynomials in columns that had one in this run. Records may lie beyond them."""
        earlier_columns = set()
        for earlier in self.traits.values():
            earlier_columns |= {polynomial.column for polynomial in legendre_polynomials(earlier.trait.variables)}
        ranges = {}
        for trait in model.trait:
            for polynomial in legendre_polynomials(trait.variables):
                stated = stated_range(polynomial)
                if stated is not None and polynomial.column in earlier_columns:
                    ranges[polynomial] = stated
        return ranges

    def check_scores(self, model: Model, table: Table) -> None:
        """Refuse scores unless each of the run's categories occurs, and no other in a record that is complete."""
        for trait in model.trait:
            if not trait.is_ordinal or trait.name not in self.traits:
                continue
            categories = self.traits[trait.name].categories
            if not categories:
                continue
            scores = table[trait.name].sorted()
            is_complete = np.all([table[name].present for name in trait.columns if name in table.columns], axis=0)
            in_complete_records = set(category_keys(scores.where(is_complete).labels))
            in_all_records = set(category_keys(scores.labels))
            if not in_complete_records <= set(category_keys(categories)) <= in_all_records:
                raise InputError(
                    f"{self.source} has {trait.name} in the categories {listing(categories, 20)}, but these records "
                    f"have {listing(list(scores.labels), 20)}. Score them alike, or estimate the variances anew."
                )


class EarlierTrait:
    """One trait of an earlier run. `stored` is its basis as run.json holds it, or None if it has to be recovered."""

    def __init__(self, trait: Trait, stored: dict[str, Any] | None, recovered: RecoveredBasis) -> None:
        self.trait = trait
        self.stored = stored
        self._recovered = recovered

    def imposed_on(self, trait: Trait) -> Trait:
        """A new model's trait with this one's Legendre ranges and categories, wherever it states none."""
        changes: dict[str, Any] = {}
        for part, key in FORMULA_KEYS.items():
            text = getattr(trait, key)
            with_ranges = self._with_ranges(text, trait.formulas[part], self.trait.formulas[part])
            if with_ranges != text:
                changes[key] = with_ranges
        if trait.is_ordinal and not trait.categories and self.categories:
            changes["categories"] = self.categories
        return trait.changed(**changes) if changes else trait

    def _with_ranges(self, text: str, formula: Formula, earlier_formula: Formula) -> str:
        """The text of a formula, with each polynomial that lacks a range given that of the most similar earlier one."""

        def with_range(call: re.Match[str]) -> str:
            column, degree = call["column"], call["degree"]
            polynomial = Variable(column.strip("`"), "legendre", (float(degree),))
            similar = _most_similar(polynomial, formula, earlier_formula)
            earlier_range = self.range_of(similar) if similar else None
            if earlier_range is None:
                return call[0]
            return f"legendre({column}, {degree}, {earlier_range.low:.17g}, {earlier_range.high:.17g})"

        return _LEGENDRE_WITHOUT_RANGE.sub(with_range, text)

    def range_of(self, polynomial: Variable) -> Range | None:
        """The range of one of this trait's Legendre polynomials, if the run shows it."""
        if stated := stated_range(polynomial):
            return stated
        if self.stored is not None:
            return Range(*self.stored["ranges"][str(polynomial)])
        return self._recovered.range_of(polynomial.column)

    @cached_property
    def categories(self) -> list[str] | None:
        """The categories in their order, if the trait is ordinal and the run shows them."""
        if not self.trait.is_ordinal:
            return None
        if self.stored is not None:
            return self.stored["categories"]
        return self._recovered.categories()

    def origins(self, variables: list[Variable]) -> dict[Variable, Origin]:
        """The origins of those of these covariates of `variance` that did not count from 0."""
        by_column = self.stored["origins"] if self.stored else {}
        powers = [variable for variable in variables if variable.function in ("", "linear", "poly")]
        return {variable: Origin(*by_column[variable.column]) for variable in powers if variable.column in by_column}

    def had_class(self, part: str, factors: Term, label: str) -> bool:
        """Whether the trait had records in this class of its `variance` or `membership`."""
        if self.stored is None:
            return self._recovered.had_class(part, factors, label)
        columns = ":".join(variable.column for variable in factors)
        return label in self.stored["classes"][FORMULA_KEYS[part]].get(columns, [])


def legendre_polynomials(variables: Iterable[Variable]) -> list[Variable]:
    return [variable for variable in variables if variable.function == "legendre"]


def stated_range(polynomial: Variable) -> Range | None:
    """The range that follows the degree, as in legendre(dim, 3, 5, 305)."""
    ends = polynomial.arguments[1:]
    return Range(*ends) if ends else None


def category_keys(labels: Iterable[str]) -> list[str | float]:
    """The labels in a form to compare: 1 and 1.0 are one category, as are Easy and easy."""
    return [float(label) if re.fullmatch(rf"[-+]?{NUMBER}", label) else label.casefold() for label in labels]


def _most_similar(polynomial: Variable, formula: Formula, earlier_formula: Formula) -> Variable | None:
    """The earlier polynomial in the same column that is most alike: first in being random or fixed, then in degree."""
    is_random = polynomial in _random_slopes(formula)
    earlier_random_slopes = _random_slopes(earlier_formula)

    def differences(candidate: Variable) -> tuple[bool, bool]:
        differs_in_use = (candidate in earlier_random_slopes) != is_random
        differs_in_degree = candidate.arguments[0] != polynomial.arguments[0]
        return differs_in_use, differs_in_degree

    earlier_polynomials = legendre_polynomials(earlier_formula.variables)
    candidates = [candidate for candidate in earlier_polynomials if candidate.column == polynomial.column]
    return min(candidates, key=differences, default=None)


def _random_slopes(formula: Formula) -> set[Variable]:
    return {variable for term in formula.random for slope in term.slopes for variable in slope}
