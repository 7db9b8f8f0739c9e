"""How a formula's variables are read: as classes or as covariates."""

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from jaxgen.errors import InputError, listing
from jaxgen.io.tables.table import MISSING, Column
from jaxgen.io.text.labels import as_labels
from jaxgen.io.text.spellings import respelt_classes
from jaxgen.linalg.ordering import tally
from jaxgen.spec.formula import BREED_FUNCTIONS, Variable

_LARGEST = 1e30


@dataclass(frozen=True)
class Classes:
    """Each row's level, or MISSING. `is_base` marks, factor by factor, the levels that hold a factor's first."""

    codes: np.ndarray
    labels: np.ndarray
    is_base: np.ndarray

    @classmethod
    def of(cls, codes: np.ndarray, labels: np.ndarray | pd.Index) -> Self:
        return cls(codes, np.asarray(labels, object), np.arange(len(labels))[None] == 0)

    def __len__(self) -> int:
        return len(self.labels)

    def crossed(self, other: "Classes") -> "Classes":
        """The combinations that occur."""
        present = (self.codes != MISSING) & (other.codes != MISSING)
        pairs, inverse = np.unique((self.codes * np.int64(len(other)) + other.codes)[present], return_inverse=True)
        codes = np.full(len(present), MISSING)
        codes[present] = inverse
        left, right = np.divmod(pairs, len(other))
        is_base = np.concatenate([self.is_base[:, left], other.is_base[:, right]])
        return Classes(codes, self.labels[left] + ":" + other.labels[right], is_base)

    def among(self, rows: np.ndarray) -> Self:
        """The levels of these rows alone."""
        codes = self.codes[rows]
        present = np.bincount(codes, minlength=len(self)) > 0
        return self.of((np.cumsum(present, dtype=np.int32) - 1)[codes], self.labels[present])


Covariates = dict[str, np.ndarray]
"""Values by row, NaN where missing, under names like `dim` or `dim_2`."""


class Range(NamedTuple):
    """The values of a column that Legendre polynomials take for -1 and 1."""

    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.low:.15g} to {self.high:.15g}"


class LegendreCovariates(Covariates):
    """√(k + ½) P_k(x) for each degree k from 1, where x runs from -1 to 1 over the `range`."""

    def __init__(self, name: str, values: np.ndarray, degree: int, over: Range) -> None:
        standardised = 2 * (values - over.low) / (over.high - over.low) - 1
        polynomials = np.polynomial.legendre.legvander(standardised, degree)
        super().__init__({f"{name}_{k}": polynomials[:, k] * np.sqrt(k + 0.5) for k in range(1, degree + 1)})
        self.range = over


def cross_classes(classes: list[Classes]) -> Classes:
    return reduce(Classes.crossed, classes)


def cross_covariates(covariates: list[Covariates], rows: int) -> Covariates:
    """Every product of one from each. The product of none is a constant, named ''."""
    products = {"": np.ones(rows)}
    for factor in covariates:
        products = {f"{a}:{b}" if a else b: x * y for a, x in products.items() for b, y in factor.items()}
    return products


def read_variable(variable: Variable, column: Column, earlier_range: Range | None = None) -> Classes | Covariates:
    """Legendre polynomials that keep the range of an earlier run are evaluated beyond it too."""
    function = "linear" if variable.function in BREED_FUNCTIONS else variable.function or _guess(column)
    if function == "factor":
        ordered = column.sorted()
        return Classes.of(ordered.codes, ordered.labels)

    name, values = column.name, column.numbers(cure=f", or write factor({column.name}) for classes")
    degrees = range(1, int(variable.arguments[0]) + 1) if variable.arguments else range(1, 2)
    column.refuse(abs(column.label_values) > _LARGEST ** (1 / degrees[-1]), "is too large. Correct it, or rescale.")
    if function == "linear":
        return {name: values}
    if function == "log":
        column.refuse(column.label_values <= 0, f"has no logarithm. Correct it, or write linear({name}).")
        return {f"log({name})": np.log(values)}
    if function == "poly":
        return {f"{name}_{degree}": values**degree for degree in degrees}
    if earlier_range is not None:
        return LegendreCovariates(name, values, degrees[-1], earlier_range)

    low, high = variable.arguments[1:] or (column.label_values.min(), column.label_values.max())
    column.refuse(
        (column.label_values < low) | (column.label_values > high),
        f"is outside the range of {variable}. Correct it, or widen the range.",
    )
    if low == high:
        raise InputError(f"{column.origin.name}: column '{name}' is always {low:g}. Remove {variable}.")
    return LegendreCovariates(name, values, degrees[-1], Range(float(low), float(high)))


def describe_variable(reading: Classes | Covariates) -> str:
    if isinstance(reading, Classes):
        return f"{len(reading):,} classes ({listing(list(reading.labels))})"
    if isinstance(reading, LegendreCovariates):
        return f"polynomials ({listing(list(reading))}) on the range {reading.range}"
    if len(reading) > 1:
        return f"{len(reading)} covariates ({listing(list(reading))})"
    (values,) = reading.values()
    return f"a covariate, from {np.nanmin(values):.4g} to {np.nanmax(values):.4g}"


def _guess(column: Column) -> str:
    """What a bare column is, where its values leave no doubt."""
    numeric, name = ~np.isnan(column.label_values), column.name
    numeric_rows = np.count_nonzero(np.append(numeric, False)[column.codes])
    mostly_numbers = numeric_rows > np.count_nonzero(column.present) / 2 or (numeric.sum() > 2 and numeric.mean() > 0.5)
    if mostly_numbers and not numeric.all():
        column.numbers(cure=f", or write factor({name}) for classes")
    if not mostly_numbers or len(column.labels) <= 2:
        check_spelling(column)
        return "factor"
    if (column.label_values % 1).any():
        return "linear"
    raise InputError(
        f"{column.origin.name}: column '{name}' holds whole numbers ({listing(list(column.sorted().labels))}), which "
        f"could be codes or amounts. Write factor({name}) for classes, or linear({name}) for a covariate."
    )


def check_spelling(column: Column) -> None:
    """Refuse labels that differ only in letter case, in spacing or in how a number is written."""
    as_number = pd.factorize(column.label_values)[0]
    as_text = pd.factorize(as_labels(respelt_classes(column.labels)))[0]
    meaning = pd.factorize(np.where(as_number >= 0, as_number, -1 - as_text))[0]
    if meaning.max(initial=-1) + 1 == len(meaning):
        return
    counts = pd.Series(tally(column.codes, len(meaning)))
    commonest = counts.groupby(meaning).transform("idxmax").to_numpy()
    is_respelt = commonest != np.arange(len(meaning))
    usual = dict(zip(column.labels[is_respelt], column.labels[commonest[is_respelt]], strict=True))
    cure = f"Spell them alike, or write factor({column.name}) to keep them apart."
    column.refuse(is_respelt, lambda label: f"is spelt '{usual[label]}' elsewhere. {cure}")
