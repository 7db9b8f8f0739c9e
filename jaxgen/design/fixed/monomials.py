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
    """One of a variable's covariates. A polynomial has only its first power."""

    variable: Variable
    name: str

    def values(self, records: Records) -> np.ndarray:
        reading = records.variables[self.variable]
        assert isinstance(reading, dict)
        return reading[self.name]


Monomial = tuple[tuple[Covariate, int], ...]
"""Covariates with their degrees. The constant has none."""

Origins = Mapping[Covariate, np.ndarray]


def monomials(term: Term, records: Records) -> dict[str, Monomial]:
    """Under the names, and in the order, of `records.covariates`."""
    by_variable = []
    for variable in term:
        reading = records.variables[variable]
        if isinstance(reading, dict):
            names = list(reading)
            if variable.function == "poly":
                powers = [(Covariate(variable, names[0]), degree + 1) for degree in range(len(names))]
            else:
                powers = [(Covariate(variable, name), 1) for name in names]
            by_variable.append(list(zip(names, powers, strict=True)))
    return {
        ":".join(name for name, _ in choice): tuple(power for _, power in choice) for choice in product(*by_variable)
    }


def evaluate(monomial: Monomial, deviations: Mapping[Covariate, np.ndarray], rows: int) -> np.ndarray:
    values = np.ones(rows)
    for covariate, degree in monomial:
        values *= deviations[covariate] ** degree
    return values


def expand(monomial: Monomial, shifts: Origins) -> Iterator[tuple[Monomial, np.ndarray]]:
    """Π (x + shift)^degree as a weighted sum of monomials in x, from the constant up to the monomial itself."""
    for degrees in product(*(range(degree + 1) for _, degree in monomial)):
        weight = np.ones(1)
        lower = []
        for (covariate, degree), kept in zip(monomial, degrees, strict=True):
            weight = weight * comb(degree, kept) * shifts[covariate] ** (degree - kept)
            if kept:
                lower.append((covariate, kept))
        yield tuple(lower), weight


def class_means(codes: np.ndarray, values: np.ndarray, classes: int) -> np.ndarray:
    return np.bincount(codes, values, classes) / np.maximum(np.bincount(codes, minlength=classes), 1)
