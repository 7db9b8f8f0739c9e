"""One trait's fixed effects: a basis that mixes well, and the way back to the contrasts that users read.

Small terms become dense columns. Each large term stays a set of levels. The largest factor, the *absorber*, keeps all
its levels and absorbs the intercept. The dense columns are centred within its classes and made orthogonal, so that the
two are uncorrelated and neither slows the other's mixing.
"""

from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np
from scipy import sparse

from jaxgen.design.fixed.large_terms import LargeTerms
from jaxgen.design.fixed.small_terms import SmallTerms
from jaxgen.errors import InputError
from jaxgen.linalg.aliasing import Absorber, LevelRegression
from jaxgen.records.records import MOST_SMALL_CLASSES, Records
from jaxgen.spec.formula import INTERCEPT, Term, term_name

MAX_COLUMNS = 1_000


@dataclass(frozen=True)
class Coefficients:
    """A term's rows of the effects table.

    `matrix` has a row for each of the `labels`, and takes the basis's coordinates to those effects. `aliased` marks the
    effects that are held at 0 because other terms span them.
    """

    term: Term
    labels: np.ndarray
    matrix: sparse.csr_array
    aliased: np.ndarray


class Basis:
    """A basis of the fixed `terms` over the `rows` that have a record of the trait.

    Its coordinates are the coefficients of the dense `columns`, then the levels of each of the `sets`, with the
    absorber first. A term is large if it has more than `large` classes.

    Attributes:
        sets: the levels of the large terms, for each covariate or for none.
        absorbs: whether the first set is an absorber, which a set of slopes cannot be.
        free: for each set, which levels are estimated. The others are held at 0.
        natural: the small terms' columns that are not aliased, by column and row.
        columns: those columns centred within the absorber's classes, orthogonal and with a mean square of 1.
        starts: the coordinate at which each set starts, and then the number of coordinates.
    """

    def __init__(
        self, terms: tuple[Term, ...], records: Records, rows: np.ndarray, large: float = MOST_SMALL_CLASSES
    ) -> None:
        self.terms = terms
        self.rows = rows
        self._row_count = rows.sum()
        class_counts = {term: len(records.classes(term)) for term in terms}
        _check_column_count(class_counts, records, large)

        self._large = LargeTerms([term for term in terms if class_counts[term] > large], records, rows)
        self.sets = self._large.sets
        self.absorbs = bool(self.sets) and not self.sets[0].slope
        self._absorber = Absorber(self.sets[0].matrix if self.absorbs else self._no_levels())
        self.free, self._level_regression = self._free_levels()

        small_terms = [term for term in terms if class_counts[term] <= large]
        self._small = SmallTerms(small_terms, records, rows, self._level_regression)
        self.natural = self._small.columns
        orthonormal, triangle = np.linalg.qr(self._absorber.centre(self.natural).T)
        scales = np.sign(np.diag(triangle)) * np.sqrt(self._row_count)
        self.columns = (orthonormal * scales).T
        self._to_natural = np.linalg.inv(triangle) * scales  # from the coefficients of `columns` to those of `natural`

        level_counts = [len(level_set.labels) for level_set in self.sets]
        self.starts = np.cumsum([len(self.columns), *level_counts])

    def _no_levels(self) -> sparse.csr_array:
        return sparse.csr_array((self._row_count, 0))

    def _free_levels(self) -> tuple[list[np.ndarray], LevelRegression]:
        """Which levels of each set are estimated, and the regression on those levels.

        The absorber keeps every level that has records. Another factor loses its first, and any set loses its aliased
        levels.
        """
        free = [level_set.present for level_set in self.sets]
        first_unabsorbed = 1 if self.absorbs else 0
        unabsorbed = list(zip(self.sets, free, strict=True))[first_unabsorbed:]
        incidence = [self._no_levels()]
        for level_set, is_free in unabsorbed:
            if not level_set.slope:
                base_level = is_free.argmax()
                is_free[base_level] = False
            incidence.append(level_set.matrix[:, is_free])
        regression = LevelRegression(sparse.hstack(incidence, format="csr"), self._absorber)

        start = 0
        for _, is_free in unabsorbed:
            candidates = np.flatnonzero(is_free)
            is_free[candidates] = regression.is_independent[start : start + len(candidates)]
            start += len(candidates)
        return free, regression

    @property
    def size(self) -> int:
        """The number of coordinates, with those that are held at 0."""
        return int(self.starts[-1])

    @property
    def rank(self) -> int:
        return len(self.columns) + sum(int(is_free.sum()) for is_free in self.free)

    def fit(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The coordinates and the residuals of least squares on the dense columns and the absorber."""
        centred = self._absorber.centre(values)
        class_means = self._absorber.means(values)
        dense_coefficients = self.columns @ centred / len(values)
        coordinates = np.concatenate([dense_coefficients, class_means])
        residuals = centred - dense_coefficients @ self.columns
        return np.pad(coordinates, (0, self.size - len(coordinates))), residuals

    @property
    def is_free(self) -> np.ndarray:
        """Which coordinates are estimated."""
        return np.concatenate([np.ones(len(self.columns), bool), *self.free])

    def fitted(self, coordinates: np.ndarray) -> np.ndarray:
        """What these coordinates add to each row."""
        dense, *by_set = np.split(coordinates, self.starts[:-1])
        of_sets = (levels[each.codes] * each.values for each, levels in zip(self.sets, by_set, strict=True))
        return dense @ self.columns + sum(of_sets)

    def design(self, rows: np.ndarray | slice) -> sparse.csr_array:
        """Some rows of the design matrix, with a column for each coordinate."""
        of_sets = [level_set.matrix[rows] for level_set in self.sets]
        return sparse.hstack([sparse.csr_array(self.columns[:, rows].T), *of_sets], format="csr")

    def solve(self, values: np.ndarray) -> np.ndarray:
        """The coordinates of least squares on all the terms."""
        has_no_other_set = len(self.sets) == int(self.absorbs)
        if has_no_other_set:
            return self.fit(values)[0]
        regression = self._level_regression
        dense = np.linalg.lstsq(regression.residuals(self.columns).T, regression.residuals(values[None])[0])[0]
        levels = np.zeros(self.size - len(dense))
        levels[self._is_regressor] = regression.coefficients((values - dense @ self.columns)[None])[0]
        return np.concatenate([dense, levels])

    @property
    def _is_regressor(self) -> np.ndarray:
        """Which of the sets' levels the regression on the levels has a coefficient for."""
        is_regressor = np.concatenate([np.zeros(0, bool), *self.free])
        is_regressor[: self._absorber.indicators.shape[1]] = True
        return is_regressor

    def residuals(self, columns: np.ndarray) -> np.ndarray:
        """What least squares on all the terms leaves of these columns, by column and row."""
        beside_levels = self._level_regression.residuals(columns)
        return beside_levels - beside_levels @ self._orthonormal_beside_levels @ self._orthonormal_beside_levels.T

    @cached_property
    def _orthonormal_beside_levels(self) -> np.ndarray:
        return np.linalg.qr(self._level_regression.residuals(self.columns).T).Q

    def columns_at(self, records: Records) -> np.ndarray:
        """The dense columns as they would be with these records' covariates. There must be no large terms."""
        return self._to_natural.T @ self._small.columns_at(records)

    def base_directions(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each large factor but the absorber, the direction that amounts to raising its levels that are held at 0.

        Each comes as its coordinates and its column: the absorber's levels rise by 1, and the factor's free levels fall
        by 1. Without a step along it, only the few records of the held levels would move the factor against the
        absorber.
        """
        directions = []
        for set_index, (level_set, is_free) in enumerate(zip(self.sets, self.free, strict=True)):
            if set_index == 0 or level_set.slope or not is_free.any():
                continue
            coordinates = np.zeros(self.size)
            coordinates[self.starts[0] : self.starts[1]] = self.free[0]
            coordinates[self.starts[set_index] : self.starts[set_index + 1]] = -1.0 * is_free
            is_in_held_level = ~is_free[level_set.codes]
            directions.append((coordinates, is_in_held_level.astype(float)))
        return directions

    def coefficients(self) -> list[Coefficients]:
        """Every term's treatment contrasts, in the order of the formula."""
        tables = self._small_term_coefficients()
        effects_of_levels = self._large.effects
        patterns, multiples = self._levels_in_columns()

        def on_coordinates(contrasts: sparse.csr_array) -> sparse.csr_array:
            """Contrasts of the large terms' effects, as weights on all the coordinates."""
            on_levels = contrasts @ effects_of_levels
            on_columns = (on_levels @ patterns) @ sparse.csr_array(multiples)
            return sparse.hstack([-on_columns, on_levels], format="csr")

        identity = sparse.eye_array(effects_of_levels.shape[0], format="csr")
        for set_index, (level_set, is_free) in enumerate(zip(self.sets, self.free, strict=True)):
            levels = np.flatnonzero(level_set.present)
            contrasts = identity[self.starts[set_index] - self.starts[0] + levels]
            aliased = ~is_free[levels]
            if not level_set.slope:
                aliased[0] = False  # a base level is 0 by definition
            if set_index == 0 and self.absorbs and INTERCEPT in self.terms:
                # The absorber's first level is the intercept, and its other levels are differences from it.
                tables[0] = Coefficients(INTERCEPT, tables[0].labels, on_coordinates(contrasts[[0]]), np.zeros(1, bool))
                contrasts = contrasts - contrasts[np.zeros(len(levels), int)]
            labels = slope_labels(level_set.labels[levels], level_set.slope)
            tables.append(Coefficients(level_set.term, labels, on_coordinates(contrasts), aliased))
        return sorted(tables, key=lambda table: self.terms.index(table.term))

    def _small_term_coefficients(self) -> list[Coefficients]:
        to_raw = sparse.csr_array(self._small.of_raw.T @ self._to_natural)
        to_raw.resize((to_raw.shape[0], self.size))
        tables = []
        start = 0
        for raw in self._small.raw:
            by_label = start + np.argsort(raw.order)
            aliased = ~self._small.is_kept[by_label] & ~raw.is_base
            tables.append(Coefficients(raw.term, slope_labels(raw.labels, raw.slope), to_raw[by_label], aliased))
            start += len(by_label)
        return tables

    def _levels_in_columns(self) -> tuple[sparse.csr_array, np.ndarray]:
        """What was taken out of the raw columns to make the dense ones, as a combination of the sets' levels.

        It is the product of `patterns`, by level and pattern, and `multiples`, by pattern and dense column. They are
        kept apart since multiples can be huge, and must not swamp the differences between levels.
        """
        is_regressor = self._is_regressor
        level_count = len(is_regressor)

        class_means = sparse.csr_array(self._absorber.means(self.natural))
        class_means.resize((len(self.natural), level_count))
        spanned = np.zeros((len(self._small.spanned), level_count))
        spanned[:, is_regressor] = self._small.spanned
        patterns = sparse.vstack([class_means, sparse.csr_array(spanned)], format="csr")
        multiples = np.vstack([self._to_natural, self._small.of_spanned.T @ self._to_natural])
        return patterns.T.tocsr(), multiples


def _check_column_count(class_counts: dict[Term, int], records: Records, large: float) -> None:
    """Refuse terms that make too many columns, before any is built. A large term counts once for each covariate."""
    column_count = 0
    for term, class_count in class_counts.items():
        readings = [records.variables[variable] for variable in term]
        covariate_count = prod(len(reading) for reading in readings if isinstance(reading, dict))
        column_count += covariate_count if class_count > large else covariate_count * class_count
    if column_count > MAX_COLUMNS:
        formula = " + ".join(map(term_name, class_counts))
        raise InputError(
            f"'{formula:.200}' makes {column_count:,} columns outside its large factors; the "
            f"limit is {MAX_COLUMNS:,}. Drop interactions, or join small factors into one term with ':'."
        )


def typical_sizes(columns: np.ndarray) -> np.ndarray:
    """How large each column is where it matters: a rare class's height, or a few SDs of a covariate."""
    return np.sqrt((columns**4).sum(axis=1) / (columns**2).sum(axis=1))


def slope_labels(labels: np.ndarray, slope: str) -> np.ndarray:
    """The names of a covariate's slopes within these classes, like `M:age`. Without a covariate, the classes' names."""
    if not slope:
        return labels
    return np.array([f"{label}:{slope}" if label else slope for label in labels], object)
