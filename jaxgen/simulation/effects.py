"""True effects: random ones drawn from their distributions, and fixed ones by name."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxgen.design.fixed.basis import with_slope
from jaxgen.problem.problem import Problem
from jaxgen.records.records import Records
from jaxgen.simulation.truth import Truth
from jaxgen.spec.formula import Term


def matrix_of(names: list[str], truth: Truth) -> np.ndarray:
    """From a completed truth."""
    upper = np.triu([[truth.get(f"cov[{a},{b}]", 0.0) for b in names] for a in names], 1)
    return upper + upper.T + np.diag([truth[f"var[{name}]"] for name in names])


class RandomEffects:
    """Of a problem that is not pruned, in the user's units."""

    def __init__(self, problem: Problem, truth: Truth, rng: np.random.Generator) -> None:
        self._problem, self._values = problem, []
        for term in problem.terms:
            covariance = matrix_of([component.name for component in term.matrix.components], truth)
            self._values.append(np.linalg.cholesky(covariance) @ term.relationship_at(truth).draw(rng, len(covariance)))

    def by_row(self, trait: int, part: str, records: Records) -> np.ndarray:
        total = np.zeros(len(records))
        for term, values in zip(self._problem.terms, self._values, strict=True):
            for k, own in enumerate(term.matrix.components):
                if (own.trait, own.part) == (trait, part):
                    total += np.append(values[k], 0)[term.by_row(k)] * records.covariates(own.variables)[own.slope]
        return total

    def tables(self) -> Iterator[tuple[bool, pd.DataFrame]]:
        """For each matrix: whether it is genetic, and its reported components by level."""
        for own in self._problem.reporting.random:
            first, weights = own.first, np.array(list(own.components.values()))
            total = np.zeros((len(weights), first.size))
            for at, term in own.terms.items():
                total[:, term.held] += weights @ self._values[at]
            yield first.is_genetic, pd.DataFrame(total[:, : len(first.levels)].T, first.levels, list(own.components))


class NamedLevels(NamedTuple):
    """The levels of a term, for one covariate or none, with each row's level and covariate."""

    names: list[str]
    codes: np.ndarray
    covariate: np.ndarray


def named_terms(terms: tuple[Term, ...], records: Records, trait: str, kind: str = "") -> Iterator[NamedLevels]:
    """Named as effects, like `milk.sex[M]`, or as a `kind` of parameter, like `ratio[milk.sex=M]`."""
    for term in filter(None, terms):
        classes, factors = records.classes(term), ":".join(variable.column for variable in records.factors(term))
        start = (
            f"{kind}[{trait}.{factors}{'=' * bool(factors)}" if kind else f"{trait}.{':'.join(v.column for v in term)}["
        )
        for slope, values in records.covariates(term).items():
            yield NamedLevels(
                [f"{start}{label}]" for label in with_slope(classes.labels, slope)], classes.codes, values
            )


def fixed_part(terms: Iterator[NamedLevels], values: Truth, rows: int) -> np.ndarray:
    """Effects without a value are 0."""
    parts = (np.array([values.get(name, 0) for name in own.names])[own.codes] * own.covariate for own in terms)
    return np.nan_to_num(sum(parts, np.zeros(rows)))
