"""Each trait's formula, and the names that jaxgen gives its random components."""

from typing import NamedTuple

from jaxgen.blupf90.inputs.columns import Columns
from jaxgen.blupf90.inputs.records import Records
from jaxgen.blupf90.parameter_file.draft import Draft
from jaxgen.blupf90.translation.matrices import Component, Matrix
from jaxgen.spec.formula import INDEPENDENT


class FixedTerm(NamedTuple):
    """The product of these columns."""

    classes: tuple[str, ...]
    covariates: tuple[str, ...]

    def __str__(self) -> str:
        return ":".join([*(f"factor({name})" for name in self.classes), *map(_linear, self.covariates)])


def _linear(column: str) -> str:
    return f"linear({column})"


class Formula:
    """`components` are in the order that jaxgen reads them in."""

    def __init__(self, trait: int, matrices: list[Matrix], draft: Draft, records: Records, columns: Columns) -> None:
        self._name = draft.trait_names[trait]
        self._columns = columns
        self._fixed = _fixed_terms(trait, draft, records, columns)
        by_term: dict[tuple[str, tuple[str, ...]], list[Component]] = {}
        for matrix in matrices:
            for component in matrix.components:
                if component.trait == trait:
                    by_term.setdefault((component.role, component.levels), []).append(component)
        self._random = [sorted(term, key=lambda component: bool(component.slope)) for term in by_term.values()]
        self.components = [component for term in self._random for component in term]
        if not self._fixed and not self._random:
            raise draft.traits_block.problem(f"Trait {trait + 1} has no effects. Give it one, or leave the trait out.")

    def __str__(self) -> str:
        """BLUPF90 adds no intercept, so there is one only where a class that every record has spans it."""
        spans_intercept = any(not term.covariates for term in self._fixed)
        terms = [] if spans_intercept else ["0"]
        terms += map(str, self._fixed)
        terms += map(self._random_term, self._random)
        return f"{self._name} ~ {' + '.join(terms)}"

    def _random_term(self, components: list[Component]) -> str:
        first = components[0]
        slopes = [":".join(map(_linear, component.slope)) for component in components if component.slope]
        effects = " + ".join(["0" if first.slope else "1", *slopes])
        if first.role == INDEPENDENT:
            levels = [f"factor({name})" if self._columns.has_alike_labels(name) else name for name in first.levels]
            return f"({effects} | {':'.join(levels)})"
        if slopes:
            return f"{first.role}({effects} | {first.levels[0]})"
        return f"{first.role}({first.levels[0]})"

    def name_of(self, component: Component) -> str:
        label = component.role
        if component.role == INDEPENDENT:
            label = ":".join(component.levels)
            taken = {":".join(term.classes + term.covariates) for term in self._fixed}
            taken |= {other.role for other in self.components}
            if label in taken:
                label = f"iid.{label}"
        return ".".join(filter(None, [self._name, label, ":".join(component.slope)]))


def _fixed_terms(trait: int, draft: Draft, records: Records, columns: Columns) -> list[FixedTerm]:
    effects = [(effect, records.classes(effect, trait)) for effect in draft.fixed if effect.acts_on(trait)]
    spans_intercept = any(
        not effect.covariates[trait] and not records.lacking(classes, trait) for effect, classes in effects
    )
    first_lines: dict[FixedTerm, int] = {}
    for effect, classes in effects:
        names = columns.add_classes(classes) if effect.classes[trait] else []
        columns.keep_zeros(names)
        if spans_intercept and not effect.covariates[trait]:
            covariates = []  # beside an intercept, a class of 0 spans nothing more than leaving the effect out does
        else:
            covariates = columns.add_covariates(effect, trait, classes, names)
        term = FixedTerm(tuple(names), tuple(covariates))
        repeated = next((other for other in first_lines if _is_same(other, term)), None)
        if repeated is None:
            first_lines[term] = effect.block.number
        else:
            draft.note(
                effect.block,
                f"{term} repeats line {first_lines[repeated]} in {draft.trait_names[trait]}, and is fitted once. Its "
                "solutions are the sum of BLUPF90's two.",
            )
    return list(first_lines)


def _is_same(term: FixedTerm, other: FixedTerm) -> bool:
    return set(term.classes) == set(other.classes) and term.covariates == other.covariates
