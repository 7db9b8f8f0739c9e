"""A term's covariates as products of powers, which can be taken about any origin.

The powers of a year or a date are so nearly proportional that rounding hides what tells them apart. Powers about the
mean keep it, and the binomial theorem leads from one kind to the other.
"""

from collections.abc import Iterator, Mapping
from itertools import product
from math import comb
from typing import NamedTuple

import numpy as np

from jaxgen.records.records import Records
from jaxgen.spec.formula import Term, Variable


class Covariate(NamedTuple):
    """One of a variable's covariates, by its name. That of a `poly()` is its first power, which monomials raise."""

    variable: Variable
    name: str

    def values(self, records: Records) -> np.ndarray:
        reading = records.variables[self.variable]
        assert isinstance(reading, dict)
        return reading[self.name]


Monomial = tuple[tuple[Covariate, int], ...]
"""Covariates with their degrees. The constant has none."""


def monomials(term: Term, records: Records) -> dict[str, Monomial]:
    """The monomial of each of a term's covariates, under the names and in the order of `records.covariates`."""
    powers_by_variable = []
    for variable in term:
        reading = records.variables[variable]
        if isinstance(reading, dict):
            powers_by_variable.append(_powers(variable, list(reading)).items())
    by_name = {}
    for one_of_each in product(*powers_by_variable):
        joined_name = ":".join(name for name, _ in one_of_each)
        by_name[joined_name] = tuple(power for _, power in one_of_each)
    return by_name


def _powers(variable: Variable, names: list[str]) -> dict[str, tuple[Covariate, int]]:
    """Each of a variable's named columns as a covariate and a degree."""
    if variable.function == "poly":
        first_power = Covariate(variable, names[0])
        return {name: (first_power, degree) for degree, name in enumerate(names, 1)}
    return {name: (Covariate(variable, name), 1) for name in names}


def evaluate(monomial: Monomial, covariates: Mapping[Covariate, np.ndarray], row_count: int) -> np.ndarray:
    """A monomial's value in each row, from these values of its covariates."""
    values = np.ones(row_count)
    for covariate, degree in monomial:
        values *= covariates[covariate] ** degree
    return values


def expand(monomial: Monomial, shifts: Mapping[Covariate, np.ndarray]) -> Iterator[tuple[Monomial, np.ndarray]]:
    """Π (x + shift)^degree as a weighted sum of monomials in x, from the constant up to the monomial itself."""
    for lower_degrees in product(*(range(degree + 1) for _, degree in monomial)):
        weight = np.ones(1)
        lower_monomial = []
        for (covariate, degree), lower_degree in zip(monomial, lower_degrees, strict=True):
            weight = weight * comb(degree, lower_degree) * shifts[covariate] ** (degree - lower_degree)
            if lower_degree:
                lower_monomial.append((covariate, lower_degree))
        yield tuple(lower_monomial), weight


def class_means(codes: np.ndarray, values: np.ndarray, classes: int) -> np.ndarray:
    """The mean of the values in each class, or 0 in a class without any."""
    counts = np.maximum(np.bincount(codes, minlength=classes), 1)
    return np.bincount(codes, values, classes) / counts
