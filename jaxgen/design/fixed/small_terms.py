"""The dense columns of a trait's small fixed terms: which are aliased, and a well-conditioned stand-in for the others.

The formula's raw columns are exact sums of *parts*: a class's indicator times powers about that class's means. The
parts are well conditioned, so their aliasing can be found numerically. That of the raw columns follows by elimination.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from jaxgen.design.fixed.monomials import Covariate, Monomial, class_means, evaluate, expand, monomials
from jaxgen.linalg.aliasing import LevelRegression, find_dependence
from jaxgen.records.records import Records
from jaxgen.spec.formula import Term

# Raw columns serve as they are if each covariate's SD is this share of its size, and each power has this share that
# the lower ones lack.
_LEAST_SPREAD = 1e-2
_LEAST_DISTINCT = 1e-4
_CANCELLED = 1e-9  # of the numbers that were added up


class RawColumns(NamedTuple):
    """Those of a term for one covariate or none, in the `order` of these levels."""

    term: Term
    slope: str
    labels: np.ndarray
    order: np.ndarray
    is_base: np.ndarray


class _Cells:
    """The classes of a term, with base levels last: those that the model does not need are then found aliased."""

    def __init__(self, factors: Term, records: Records, rows: np.ndarray) -> None:
        classes = records.classes(factors, rows)
        self.labels = classes.labels
        self.codes = classes.codes if factors else classes.codes[rows]
        self.is_base = classes.is_base.sum(axis=0) > 0
        self.order = np.lexsort([np.arange(len(classes)), *classes.is_base, classes.is_base.sum(axis=0)])
        self.origins = dict[Covariate, np.ndarray]()

    def means(self, values: np.ndarray) -> np.ndarray:
        return class_means(self.codes, values, len(self.labels))


class SmallTerms:
    """`columns` has a stand-in for each raw column that `is_kept`: that column less a combination of earlier ones.

    A stand-in is its row of `of_raw` times the raw columns, less its row of `of_spanned` times the parts that the large
    terms span. `spanned` has those parts' coefficients on the large terms' levels.
    """

    def __init__(self, terms: list[Term], records: Records, rows: np.ndarray, large: LevelRegression) -> None:
        self._rows = rows
        self._cells = {factors: _Cells(factors, records, rows) for factors in map(records.factors, terms)}
        self.raw = list[RawColumns]()
        wanted = list[tuple[Term, Monomial]]()
        for term in terms:
            cells = self._cells[records.factors(term)]
            for slope, monomial in monomials(term, records).items():
                self.raw.append(RawColumns(term, slope, cells.labels, cells.order, cells.is_base))
                wanted.append((records.factors(term), monomial))
        self._choose_origins(wanted, records)
        self._parts, on_parts = self._expanded(wanted)

        parts = self._evaluate_parts(records)
        lengths = np.linalg.norm(parts, axis=1)
        self._is_independent, dependence = find_dependence(large.residuals(parts), lengths)
        scaled = dependence * lengths[self._is_independent]
        self.is_kept, steps, reduced = _eliminate(on_parts @ scaled, abs(on_parts) @ abs(scaled))
        self._on_parts = sparse.csr_array(reduced[self.is_kept] / lengths[self._is_independent])
        independent = parts[self._is_independent]
        self.columns = self._on_parts @ independent
        self.of_raw = steps[self.is_kept]

        left_out = self.of_raw @ on_parts * ~self._is_independent
        is_spanned = left_out.any(axis=0)
        self.of_spanned = left_out[:, is_spanned]
        in_large_terms = parts[is_spanned] - dependence[is_spanned] @ independent
        heights = abs(parts[is_spanned]).max(axis=1, keepdims=True, initial=0)
        self.spanned = _rounded(large.coefficients(in_large_terms), heights)

    def columns_at(self, records: Records) -> np.ndarray:
        """If the covariates were those of these records."""
        return self._on_parts @ self._evaluate_parts(records)[self._is_independent]

    def _choose_origins(self, wanted: list[tuple[Term, Monomial]], records: Records) -> None:
        """The class means, for the covariates whose raw columns would be too much alike."""
        spreads = dict[tuple[Term, Covariate], float]()
        to_centre = set[Covariate]()
        for factors, monomial in wanted:
            cells = self._cells[factors]
            for covariate in (covariate for covariate, _ in monomial if covariate not in cells.origins):
                values = covariate.values(records)[self._rows]
                cells.origins[covariate] = cells.means(values)
                spreads[factors, covariate] = _relative_spread(values, cells.origins[covariate], cells)
            distinct = np.prod([(spreads[factors, covariate] / 2) ** degree for covariate, degree in monomial])
            for covariate, _ in monomial:
                if distinct < _LEAST_DISTINCT or spreads[factors, covariate] < _LEAST_SPREAD:
                    to_centre.add(covariate)
        for cells in self._cells.values():
            for covariate in cells.origins.keys() - to_centre:
                cells.origins[covariate][:] = 0

    def _expanded(self, wanted: list[tuple[Term, Monomial]]) -> tuple[list[tuple[Term, Monomial]], np.ndarray]:
        """The parts, each of which has a column for every level, and the raw columns' weights on those columns."""
        starts = dict[tuple[Term, Monomial], int]()
        entries = []
        height = width = 0
        for factors, monomial in wanted:
            cells = self._cells[factors]
            levels = np.arange(len(cells.order))
            for lower, weight in expand(monomial, cells.origins):
                if not weight.any():
                    continue
                if (factors, lower) not in starts:
                    starts[factors, lower] = width
                    width += len(levels)
                by_level = np.broadcast_to(weight, len(levels))[cells.order]
                entries.append((height + levels, starts[factors, lower] + levels, by_level))
            height += len(levels)
        weights = np.zeros((height, width))
        for raw, part, weight in entries:
            weights[raw, part] = weight
        return list(starts), weights

    def _evaluate_parts(self, records: Records) -> np.ndarray:
        columns = [np.zeros((0, self._rows.sum()))]
        for factors, monomial in self._parts:
            cells = self._cells[factors]
            deviations = {
                covariate: covariate.values(records)[self._rows] - cells.origins[covariate][cells.codes]
                for covariate, _ in monomial
            }
            columns.append((cells.codes == cells.order[:, None]) * evaluate(monomial, deviations, len(cells.codes)))
        return np.concatenate(columns)


def _relative_spread(values: np.ndarray, means: np.ndarray, cells: _Cells) -> float:
    """The SD over the root mean square, in the class where that is least. Classes with one value do not count."""
    variances = cells.means((values - means[cells.codes]) ** 2)
    squares = variances + means**2
    varies = variances > 1e-24 * squares
    return float(np.sqrt(np.min(variances[varies] / squares[varies], initial=1)))


def _eliminate(rows: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Gaussian elimination in order: which rows are independent, the steps, and the rows after those steps.

    Entries differ by many orders of magnitude, so each is judged against the `sizes` of the numbers that it came from.
    """
    steps = np.eye(len(rows))
    pivots = dict[int, int]()
    for at, row in enumerate(rows):
        for earlier, pivot in pivots.items():
            if abs(row[pivot]) > _CANCELLED * sizes[at, pivot]:
                multiple = row[pivot] / rows[earlier, pivot]
                row -= multiple * rows[earlier]
                sizes[at] += abs(multiple) * sizes[earlier]
                steps[at] -= multiple * steps[earlier]
        row[abs(row) <= _CANCELLED * sizes[at]] = 0
        if row.any():
            pivots[at] = int(abs(row).argmax())
    return np.isin(range(len(rows)), list(pivots)), steps, rows


def _rounded(coefficients: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Exact where they are all but whole multiples of the unit, as an indicator's are. Huge numbers multiply them."""
    whole = np.round(coefficients / np.where(units > 0, units, 1)) * units
    return np.where(abs(coefficients - whole) < _CANCELLED * units, whole, coefficients)
