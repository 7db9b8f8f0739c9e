"""The dense columns of a trait's small fixed terms: which are aliased, and a well-conditioned stand-in for the others.

The *raw* columns are those that the formula describes: a class's indicator times powers of covariates. Each is an exact
sum of *parts*: a class's indicator times powers about that class's means. The parts are well conditioned, so their
aliasing can be found numerically. That of the raw columns follows by elimination.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from jaxgen.design.fixed.monomials import Covariate, Monomial, class_means, evaluate, expand, monomials
from jaxgen.linalg.aliasing import LevelRegression, find_dependence
from jaxgen.records.records import Records
from jaxgen.spec.formula import Term

# A covariate needs no centring if its SD is at least the first share of its root mean square, and at least the second
# share of each of its powers is not explained by the lower ones.
_LEAST_SPREAD = 1e-2
_LEAST_DISTINCT = 1e-4
_CANCELLED = 1e-9  # a sum is 0 if it is below this share of the numbers that were added up
_CONSTANT = 1e-24  # a covariate is constant in a class if its variance is below this share of its mean square


class RawColumns(NamedTuple):
    """A term's raw columns for one covariate (`slope`) or for none: one for each class.

    `labels` and `is_base` are by class. `order` lists the classes in the order of their columns.
    """

    term: Term
    slope: str
    labels: np.ndarray
    order: np.ndarray
    is_base: np.ndarray


class _Block(NamedTuple):
    """A block of raw columns or of parts: a monomial times the indicator of each class of the crossed factors."""

    factors: Term
    monomial: Monomial


class _OrderedClasses:
    """The classes of crossed factors in the trait's rows, and the `origins` of the covariates in each class.

    `order` puts base levels last, so that those that the model does not need are the ones found aliased.
    """

    def __init__(self, factors: Term, records: Records, rows: np.ndarray) -> None:
        classes = records.classes(factors, rows)
        self.labels = classes.labels
        self.codes = classes.codes if factors else classes.codes[rows]
        factors_at_base = classes.is_base.sum(axis=0)
        self.is_base = factors_at_base > 0
        self.order = np.lexsort([np.arange(len(classes)), *classes.is_base, factors_at_base])
        self.origins: dict[Covariate, np.ndarray] = {}

    def means(self, values: np.ndarray) -> np.ndarray:
        return class_means(self.codes, values, len(self.labels))

    def relative_spread(self, values: np.ndarray, means: np.ndarray) -> float:
        """The SD over the root mean square, in the class where that is least. Classes with one value do not count."""
        variances = self.means((values - means[self.codes]) ** 2)
        mean_squares = variances + means**2
        varies = variances > _CONSTANT * mean_squares
        return float(np.sqrt(np.min(variances[varies] / mean_squares[varies], initial=1)))


class SmallTerms:
    """The dense columns of these terms, given the regression on the levels of the large terms.

    A stand-in is its row of `of_raw` times the raw columns, less its row of `of_spanned` times the parts that the large
    terms span.

    Attributes:
        raw: the raw columns, block by block.
        is_kept: which raw columns are not aliased.
        columns: a stand-in for each kept raw column, which is that column less a combination of earlier ones.
        spanned: the coefficients, on the large terms' levels, of the parts that those terms span.
    """

    def __init__(self, terms: list[Term], records: Records, rows: np.ndarray, large: LevelRegression) -> None:
        self._rows = rows
        self._classes = {factors: _OrderedClasses(factors, records, rows) for factors in map(records.factors, terms)}
        self.raw, raw_blocks = self._raw_columns(terms, records)
        self._choose_origins(raw_blocks, records)
        self._part_blocks, raw_on_parts = self._expand_into_parts(raw_blocks)

        # Write every raw column on the parts that are independent of each other and of the large terms.
        parts = self._evaluate_parts(records)
        lengths = np.linalg.norm(parts, axis=1)
        self._is_independent, dependence = find_dependence(large.residuals(parts), lengths)
        on_unit_parts = dependence * lengths[self._is_independent]
        magnitudes = abs(raw_on_parts) @ abs(on_unit_parts)
        self.is_kept, row_operations, reduced = _eliminate(raw_on_parts @ on_unit_parts, magnitudes)

        self._on_independent_parts = sparse.csr_array(reduced[self.is_kept] / lengths[self._is_independent])
        independent_parts = parts[self._is_independent]
        self.columns = self._on_independent_parts @ independent_parts
        self.of_raw = row_operations[self.is_kept]

        # A dependent part is a combination of independent ones, plus a remainder that lies in the large terms.
        on_dependent_parts = (self.of_raw @ raw_on_parts) * ~self._is_independent
        is_spanned = on_dependent_parts.any(axis=0)
        self.of_spanned = on_dependent_parts[:, is_spanned]
        remainders = parts[is_spanned] - dependence[is_spanned] @ independent_parts
        heights = abs(parts[is_spanned]).max(axis=1, keepdims=True, initial=0)
        self.spanned = _snap_to_multiples(large.coefficients(remainders), heights)

    def columns_at(self, records: Records) -> np.ndarray:
        """The `columns` as they would be with these records' covariates."""
        return self._on_independent_parts @ self._evaluate_parts(records)[self._is_independent]

    def _raw_columns(self, terms: list[Term], records: Records) -> tuple[list[RawColumns], list[_Block]]:
        """The labels and the make-up of each block of raw columns."""
        labelled = []
        blocks = []
        for term in terms:
            factors = records.factors(term)
            classes = self._classes[factors]
            for slope, monomial in monomials(term, records).items():
                labelled.append(RawColumns(term, slope, classes.labels, classes.order, classes.is_base))
                blocks.append(_Block(factors, monomial))
        return labelled, blocks

    def _choose_origins(self, raw_blocks: list[_Block], records: Records) -> None:
        """Set a covariate's origins to its class means if its raw columns would be too much alike, and else to 0."""
        spreads: dict[tuple[Term, Covariate], float] = {}
        to_centre: set[Covariate] = set()
        for factors, monomial in raw_blocks:
            classes = self._classes[factors]
            for covariate, _ in monomial:
                if covariate not in classes.origins:
                    values = covariate.values(records)[self._rows]
                    classes.origins[covariate] = classes.means(values)
                    spreads[factors, covariate] = classes.relative_spread(values, classes.origins[covariate])
            distinct_share = np.prod([(spreads[factors, covariate] / 2) ** degree for covariate, degree in monomial])
            for covariate, _ in monomial:
                if distinct_share < _LEAST_DISTINCT or spreads[factors, covariate] < _LEAST_SPREAD:
                    to_centre.add(covariate)
        for classes in self._classes.values():
            for covariate in classes.origins.keys() - to_centre:
                classes.origins[covariate][:] = 0

    def _expand_into_parts(self, raw_blocks: list[_Block]) -> tuple[list[_Block], np.ndarray]:
        """The blocks of parts, and the weights by raw column and part with which they add up to the raw columns."""
        block_starts: dict[_Block, int] = {}
        entries = []
        raw_count = 0
        part_count = 0
        for factors, monomial in raw_blocks:
            classes = self._classes[factors]
            offsets = np.arange(len(classes.order))
            for lower_monomial, weight in expand(monomial, classes.origins):
                if not weight.any():
                    continue
                block = _Block(factors, lower_monomial)
                if block not in block_starts:
                    block_starts[block] = part_count
                    part_count += len(offsets)
                by_column = np.broadcast_to(weight, len(offsets))[classes.order]
                entries.append((raw_count + offsets, block_starts[block] + offsets, by_column))
            raw_count += len(offsets)
        weights = np.zeros((raw_count, part_count))
        for raw_indices, part_indices, by_column in entries:
            weights[raw_indices, part_indices] = by_column
        return list(block_starts), weights

    def _evaluate_parts(self, records: Records) -> np.ndarray:
        """The parts' values, by part and row."""
        blocks = [np.zeros((0, self._rows.sum()))]
        for factors, monomial in self._part_blocks:
            classes = self._classes[factors]
            deviations = {
                covariate: covariate.values(records)[self._rows] - classes.origins[covariate][classes.codes]
                for covariate, _ in monomial
            }
            values = evaluate(monomial, deviations, len(classes.codes))
            blocks.append((classes.codes == classes.order[:, None]) * values)
        return np.concatenate(blocks)


def _eliminate(rows: np.ndarray, magnitudes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Gaussian elimination of rows in their order, in place.

    It returns which rows are independent of the earlier ones, the matrix of the row operations, and the reduced rows.
    Entries differ by many orders of magnitude, so each is judged against the `magnitudes` of the numbers that it came
    from.
    """
    operations = np.eye(len(rows))
    pivot_of_row: dict[int, int] = {}
    for index, row in enumerate(rows):
        for earlier, pivot in pivot_of_row.items():
            if abs(row[pivot]) > _CANCELLED * magnitudes[index, pivot]:
                multiple = row[pivot] / rows[earlier, pivot]
                row -= multiple * rows[earlier]
                magnitudes[index] += abs(multiple) * magnitudes[earlier]
                operations[index] -= multiple * operations[earlier]
        row[abs(row) <= _CANCELLED * magnitudes[index]] = 0
        if row.any():
            pivot_of_row[index] = int(abs(row).argmax())
    is_independent = np.isin(range(len(rows)), list(pivot_of_row))
    return is_independent, operations, rows


def _snap_to_multiples(coefficients: np.ndarray, units: np.ndarray) -> np.ndarray:
    """The coefficients, made exact where they are all but whole multiples of their unit, as an indicator's are.

    Huge numbers multiply them later, and would magnify their rounding errors.
    """
    nearest = np.round(coefficients / np.where(units > 0, units, 1)) * units
    return np.where(abs(coefficients - nearest) < _CANCELLED * units, nearest, coefficients)
