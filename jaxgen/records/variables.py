"""How a formula's variables are read: as classes or as covariates."""

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from jaxgen.errors import InputError, listing
from jaxgen.io.tables.table import Column
from jaxgen.io.text.labels import as_labels
from jaxgen.io.text.spellings import respelt_classes
from jaxgen.linalg.ordering import count_codes, crossed_codes
from jaxgen.spec.formula import ANIMAL_FUNCTIONS, Variable

_LARGEST_COVARIATE = 1e30  # in absolute value, at its highest power


@dataclass(frozen=True)
class Classes:
    """The levels of a factor, or of several that are crossed.

    `codes` gives each row's place among the `labels`, or MISSING. `is_base` is by factor and level, and says where that
    factor is at its first level, which is the base of its contrasts.
    """

    codes: np.ndarray
    labels: np.ndarray
    is_base: np.ndarray

    @classmethod
    def of(cls, codes: np.ndarray, labels: np.ndarray | pd.Index) -> Self:
        """The classes of a single factor."""
        is_first = np.arange(len(labels)) == 0
        return cls(codes, np.asarray(labels, object), is_first[None])

    def __len__(self) -> int:
        return len(self.labels)

    def crossed(self, other: "Classes") -> "Classes":
        """The combinations of these levels and the other's that occur in some row."""
        codes, levels, other_levels = crossed_codes(self.codes, other.codes, len(other))
        is_base = np.concatenate([self.is_base[:, levels], other.is_base[:, other_levels]])
        return Classes(codes, self.labels[levels] + ":" + other.labels[other_levels], is_base)

    def among(self, rows: np.ndarray) -> Self:
        """The classes of these rows alone, as a single factor with only the levels that occur in them."""
        codes = self.codes[rows]
        occurs = np.bincount(codes, minlength=len(self)) > 0
        new_code = np.cumsum(occurs, dtype=np.int32) - 1
        return self.of(new_code[codes], self.labels[occurs])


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


def as_covariates(column: str, reading: Classes | Covariates, rows: np.ndarray | slice) -> Covariates:
    """A variable in these rows. Classes become covariates that are 1 in their own rows and 0 in the others."""
    if isinstance(reading, Classes):
        codes = reading.codes[rows]
        return {f"{column}={label}": 1.0 * (codes == code) for code, label in enumerate(reading.labels)}
    return {name: values[rows] for name, values in reading.items()}


def cross_covariates(covariates: list[Covariates], rows: int) -> Covariates:
    """Every product of one covariate from each variable. The product of none is a constant, named ''."""
    products = {"": np.ones(rows)}
    for of_variable in covariates:
        extended = {}
        for prefix, product in products.items():
            for name, values in of_variable.items():
                extended[f"{prefix}:{name}" if prefix else name] = product * values
        products = extended
    return products


def read_variable(variable: Variable, column: Column, earlier_range: Range | None = None) -> Classes | Covariates:
    """A column as the classes or the covariates that the formula asks for.

    Legendre polynomials keep the `earlier_range` of an earlier run if there is one, and are evaluated beyond it too.
    """
    function = variable.function or _implied_function(column)
    if function in ANIMAL_FUNCTIONS:
        function = "linear"
    if function == "factor":
        ordered = column.sorted()
        return Classes.of(ordered.codes, ordered.labels)

    name = column.name
    values = column.numbers(cure=f", or write factor({name}) for classes")
    degree = int(variable.arguments[0]) if variable.arguments else 1
    is_too_large = abs(column.label_values) > _LARGEST_COVARIATE ** (1 / degree)
    column.refuse(is_too_large, "is too large. Correct it, or rescale.")
    if function == "linear":
        return {name: values}
    if function == "log":
        column.refuse(column.label_values <= 0, f"has no logarithm. Correct it, or write linear({name}).")
        return {f"log({name})": np.log(values)}
    if function == "poly":
        return {f"{name}_{power}": values**power for power in range(1, degree + 1)}
    return LegendreCovariates(name, values, degree, earlier_range or _legendre_range(variable, column))


def read_offset(variable: Variable, column: Column) -> np.ndarray:
    """What an offset adds to each row's predictor, or NaN where the column is empty."""
    values = column.numbers()
    column.refuse(abs(column.label_values) > _LARGEST_COVARIATE, "is too large. Correct it, or rescale.")
    if variable.function != "log":
        return values
    column.refuse(column.label_values <= 0, f"has no logarithm for offset({variable}). Correct it, or leave it empty.")
    return np.log(values)


def _legendre_range(variable: Variable, column: Column) -> Range:
    """The range that the formula states, which must hold every value, or else that of the values."""
    values = column.label_values
    low, high = variable.arguments[1:] or (values.min(), values.max())
    is_outside = (values < low) | (values > high)
    column.refuse(is_outside, f"is outside the range of {variable}. Correct it, or widen the range.")
    if low == high:
        raise InputError(f"{column.origin.name}: column '{column.name}' is always {low:g}. Remove {variable}.")
    return Range(float(low), float(high))


def describe_variable(reading: Classes | Covariates) -> str:
    if isinstance(reading, Classes):
        return f"{len(reading):,} classes ({listing(list(reading.labels))})"
    if isinstance(reading, LegendreCovariates):
        return f"polynomials ({listing(list(reading))}) on the range {reading.range}"
    if len(reading) > 1:
        return f"{len(reading)} covariates ({listing(list(reading))})"
    (values,) = reading.values()
    return f"a covariate, from {np.nanmin(values):.4g} to {np.nanmax(values):.4g}"


def _implied_function(column: Column) -> str:
    """Whether a column named without a function is a "factor" or "linear". It is refused if its values leave doubt."""
    name = column.name
    is_number = ~np.isnan(column.label_values)
    numeric_rows = np.count_nonzero(column.holds(is_number))
    most_rows_are_numbers = numeric_rows > np.count_nonzero(column.present) / 2
    mostly_numbers = most_rows_are_numbers or (is_number.sum() > 2 and is_number.mean() > 0.5)
    if mostly_numbers and not is_number.all():
        column.numbers(cure=f", or write factor({name}) for classes")  # refuses the labels that are not numbers
    if not mostly_numbers or len(column.labels) <= 2:
        check_spelling(column)
        return "factor"
    has_fractions = (column.label_values % 1).any()
    if has_fractions:
        return "linear"
    raise InputError(
        f"{column.origin.name}: column '{name}' holds whole numbers ({listing(list(column.sorted().labels))}), which "
        f"could be codes or amounts. Write factor({name}) for classes, or linear({name}) for a covariate."
    )


def check_spelling(column: Column) -> None:
    """Refuse labels that differ only in letter case, in spacing or in how a number is written."""
    number_codes = pd.factorize(column.label_values)[0]  # −1 for a label that is not a number
    text_codes = pd.factorize(as_labels(respelt_classes(column.labels)))[0]
    # Labels that spell the same number, or the same text, share a meaning.
    meanings = pd.factorize(np.where(number_codes >= 0, number_codes, -1 - text_codes))[0]
    label_count = len(meanings)
    if meanings.max(initial=-1) + 1 == label_count:
        return
    rows_per_label = pd.Series(count_codes(column.codes, label_count))
    commonest = rows_per_label.groupby(meanings).transform("idxmax").to_numpy()
    is_respelt = commonest != np.arange(label_count)
    usual = dict(zip(column.labels[is_respelt], column.labels[commonest[is_respelt]], strict=True))
    cure = f"Spell them alike, or write factor({column.name}) to keep them apart."
    column.refuse(is_respelt, lambda label: f"is spelt '{usual[label]}' elsewhere. {cure}")
