"""The kinds of record for which a trait's heritability is quoted: classes, breed groups and points of a covariate.

Each is made from real records, so that its slopes, its class of `variance` and its weight are ones that go together.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from jaxgen.design.random import LabelledTerm
from jaxgen.estimands.parameters.association import Argument
from jaxgen.io.pedigree.breeds import Breeds
from jaxgen.records.records import Records
from jaxgen.records.variables import Classes
from jaxgen.spec.formula import BREED_FUNCTIONS, Variable
from jaxgen.spec.trait import Trait

_POINTS = 7  # along a covariate with random slopes
_ROUNDING = 1e-3  # of a column that holds breed shares
_FEWEST_NEIGHBOURS = 10


class Setting(NamedTuple):
    """These `rows` of the `records`, in which some covariates are held at its values.

    `sources` are its coefficients of breeds' and pairs' variances.
    """

    label: str
    records: Records
    rows: np.ndarray
    sources: dict[str, float] | None = None


class Settings:
    """Of one trait. Its `variables` are those on which a record's variances depend."""

    def __init__(self, at: int, trait: Trait, terms: list[LabelledTerm], records: Records) -> None:
        self._at = at
        self._trait = trait
        self._terms = terms
        self._records = records
        self._rows = np.flatnonzero(records.observed[at])
        components = [component for term in terms for component in term.matrix.components if component.trait == at]
        self._sloped = [variable for component in components for variable in component.variables]
        self._of_variance = [variable for term in trait.variance_terms.fixed for variable in term]
        of_membership = [variable for term in trait.membership_terms.fixed for variable in term]
        self._variables = list(dict.fromkeys([*self._sloped, *self._of_variance, *of_membership]))

    @property
    def whole(self) -> Setting:
        return Setting("", self._records, self._rows)

    @cached_property
    def weights_follow_slopes(self) -> bool:
        """Such weights stand for classes of the residual variance, so that a record of weight 1 need not exist."""
        return bool(self._trait.weight) and self._follows_slopes(self._log_weights)

    @cached_property
    def residual_follows_slopes(self) -> bool:
        return self.weights_follow_slopes or any(self._follows_slopes(self._values(v)) for v in self._of_variance)

    def along_covariates(self) -> Iterator[Setting]:
        """At the recorded values that come nearest to even steps. A column that follows from another has no points."""
        for column, argument in self._arguments.items():
            if not any(self._is_derived(column, other) for other in self._arguments if other != column):
                yield from self._points(column, argument)

    def _points(self, column: str, argument: Argument) -> Iterator[Setting]:
        """What the covariate determines is as in a real record, and what merely goes with it as in the nearest ones."""
        others = {variable: self._values(variable) for variable in self._variables if variable.column != column}
        is_determined = {variable: argument.determines(values) for variable, values in others.items()}
        determined = [variable for variable in self._variables if is_determined.get(variable, True)]
        undetermined = [values for variable, values in others.items() if not is_determined[variable]]
        associated = list(filter(argument.is_associated, undetermined))
        weights_matter = self.weights_follow_slopes and argument.is_associated(self._log_weights)
        fixes_weight = weights_matter and argument.determines(self._log_weights)
        if weights_matter and not fixes_weight:
            associated.append(self._log_weights)

        steps = np.linspace(argument.distinct[0], argument.distinct[-1], _POINTS)
        codes = list(dict.fromkeys(abs(argument.distinct - step).argmin() for step in steps))
        for code, label in zip(codes, _labels(argument.distinct[codes]), strict=True):
            record = self._rows[(argument.codes == code).argmax()]
            is_like = np.ones(len(self._rows), bool)
            held = {}
            for variable in determined:
                reading = self._records.variables[variable]
                if isinstance(reading, Classes):
                    is_like &= reading.codes[self._rows] == reading.codes[record]
                else:
                    held[variable] = {name: values[record] for name, values in reading.items()}
            if fixes_weight:
                is_like &= self._records.weight[self._at, self._rows] == self._records.weight[self._at, record]
            if associated:
                is_like &= _nearest(argument, code, is_like, associated)
            yield Setting(f".{column}={label}", self._records.holding(held), self._rows[is_like])

    def breed_groups(self, breeds: Breeds) -> Iterator[Setting]:
        """Each breed and the F1 and F2 of each two that are crossed, if the model has all the variances that they need.

        Where another variable goes with the breeds, a group takes its own records' values, and needs some records.
        """
        at = self._at
        genetic = [t for t in self._terms if t.is_genetic and any(c.trait == at for c in t.matrix.components)]
        if not genetic:
            return
        links = [k for k, component in enumerate(genetic[0].matrix.components) if component.trait == at]
        by_term = [np.append(term.held, -1)[term.by_row(links[0])[self._rows]] for term in genetic]
        recorded = Breeds(breeds.names, breeds.lineage[:, :, np.max(by_term, axis=0)])
        pairs = combinations(range(len(breeds.names)), 2)
        labels, typical = breeds.typical([(a, b) for a, b in pairs if (recorded.shares[a] * recorded.shares[b]).any()])

        coefficients = dict(typical.sources())
        sources = {term.matrix.components[0].source for term in genetic}
        covariates = _of_breeds(self._trait, self._records, self._rows, recorded, typical)
        others = [self._values(variable) for variable in self._variables if variable not in covariates]
        makeup = _makeup(recorded)
        goes_with_breeds = any(Argument(part).is_associated(values) for values in others for part in makeup.T)
        for k, label in enumerate(labels):
            rows = self._rows
            if goes_with_breeds:
                rows = rows[abs(makeup - _makeup(typical)[k]).max(axis=1) < _ROUNDING]
            if len(rows) and all(source in sources for source, shares in coefficients.items() if shares[k] > 0):
                held = {v: {name: values[k] for name, values in reading.items()} for v, reading in covariates.items()}
                of_sources = {source: shares[k] for source, shares in coefficients.items()}
                yield Setting(f".{label}", self._records.holding(held), rows, of_sources)

    @cached_property
    def _arguments(self) -> dict[str, Argument]:
        """The columns that have random slopes."""
        columns = dict.fromkeys(variable.column for variable in self._sloped)
        return {column: Argument(self._column(column)) for column in columns}

    @cached_property
    def _log_weights(self) -> np.ndarray:
        return np.log(self._records.weight[self._at, self._rows])

    def _column(self, name: str) -> np.ndarray:
        return self._records.table[name].numbers()[self._rows]

    def _values(self, variable: Variable) -> np.ndarray:
        reading = self._records.variables[variable]
        return 1.0 * reading.codes[self._rows] if isinstance(reading, Classes) else self._column(variable.column)

    def _follows_slopes(self, values: np.ndarray) -> bool:
        return any(argument.is_associated(values) for argument in self._arguments.values())

    def _is_derived(self, column: str, source: str) -> bool:
        """As a square is from its root, and not the other way round."""
        follows = self._arguments[source].determines(self._column(column))
        return follows and not self._arguments[column].determines(self._column(source))


def _labels(values: np.ndarray) -> list[str]:
    """With six digits, unless values like dates need more."""
    short = [f"{value:g}" for value in values]
    is_enough = len(set(short)) == len(short) and abs(values).max() < 1e6
    return short if is_enough else [f"{value:.15g}" for value in values]


def _nearest(argument: Argument, code: int, is_eligible: np.ndarray, associated: list[np.ndarray]) -> np.ndarray:
    """The records at a value. If it is one of many, and they differ, the nearest others up to the root of all."""
    is_at_value = argument.codes == code
    are_alike = is_at_value.sum() > 1 and not any(np.ptp(values[is_at_value]) for values in associated)
    if argument.has_few_values or are_alike:
        return is_at_value
    distances = abs(argument.distinct - argument.distinct[code])[argument.codes]
    eligible = distances[is_eligible]
    count = min(len(eligible), max(_FEWEST_NEIGHBOURS, round(len(distances) ** 0.5)))
    return distances <= np.partition(eligible, count - 1)[count - 1]


def _makeup(breeds: Breeds) -> np.ndarray:
    """By animal: its breed shares, heterozygosity and epistasis."""
    return np.vstack([breeds.shares, breeds.heterozygosity, breeds.epistasis]).T


def _of_breeds(
    trait: Trait, records: Records, rows: np.ndarray, recorded: Breeds, typical: Breeds
) -> dict[Variable, dict[str, np.ndarray]]:
    """The typical animals' values of the covariates that follow from an animal's breeds, however they were supplied."""
    makeup = _makeup(recorded)
    found: dict[Variable, dict[str, np.ndarray]] = {}
    for variable in trait.variables:
        if not isinstance(reading := records.variables[variable], dict) or len(reading) > 1:
            continue
        ((name, values),) = reading.items()
        if variable.function in BREED_FUNCTIONS and variable.animal in ("", trait.animal_column):
            found[variable] = {name: typical.covariate(variable.function, variable.breed)}
            continue
        weights = np.linalg.lstsq(makeup, values[rows], rcond=1e-8)[0]
        if abs(makeup @ weights - values[rows]).max() < _ROUNDING * np.ptp(values[rows]):
            found[variable] = {name: _makeup(typical) @ weights}
    return found
