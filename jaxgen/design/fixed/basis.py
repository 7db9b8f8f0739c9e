"""One trait's fixed effects: a basis that mixes well, and the way back to the contrasts that users read.

Small terms become dense columns. Each large term stays a set of levels. The largest factor keeps all its levels and
absorbs the intercept. The dense columns are centred within its classes and made orthogonal, so the two never hold each
other back.
"""

from dataclasses import dataclass
from math import prod

import numpy as np
from scipy import sparse

from jaxgen.design.fixed.large_terms import LargeTerms
from jaxgen.design.fixed.small_terms import SmallTerms
from jaxgen.errors import InputError
from jaxgen.linalg.aliasing import Absorber, LevelRegression
from jaxgen.records.records import LARGE, Records
from jaxgen.spec.formula import INTERCEPT, Term, term_name

MAX_COLUMNS = 1_000


@dataclass(frozen=True)
class Coefficients:
    """Rows of the effects table: a term's levels, their map from the basis, and which of them are aliased."""

    term: Term
    labels: np.ndarray
    matrix: sparse.csr_array
    aliased: np.ndarray


class Basis:
    """Coordinates are the dense columns' coefficients, then the levels of each of `sets`, the absorber first."""

    def __init__(self, terms: tuple[Term, ...], records: Records, rows: np.ndarray, large: float = LARGE) -> None:
        self.terms, self.rows = terms, rows
        widths = [prod(len(r) for v in term if isinstance(r := records.variables[v], dict)) for term in terms]
        levels = [len(records.classes(term)) for term in terms]
        if (width := sum(w * (n if n <= large else 1) for w, n in zip(widths, levels, strict=True))) > MAX_COLUMNS:
            raise InputError(
                f"'{' + '.join(map(term_name, terms)):.200}' makes {width:,} columns outside its large factors; the "
                f"limit is {MAX_COLUMNS:,}. Drop interactions, or join small factors into one term with ':'."
            )
        wide = [term for term, count in zip(terms, levels, strict=True) if count > large]
        self._large = LargeTerms(wide, records, rows)
        self.sets = self._large.sets
        self.absorbs = bool(self.sets) and not self.sets[0].slope
        self._absorber = Absorber(self.sets[0].matrix if self.absorbs else sparse.csr_array((rows.sum(), 0)))
        self.free, on_levels = self._free_levels()

        self._small = SmallTerms([term for term in terms if term not in wide], records, rows, on_levels)
        self.natural = self._small.columns
        orthogonal, triangle = np.linalg.qr(self._absorber.centre(self.natural).T)
        sizes = np.sign(np.diag(triangle)) * np.sqrt(rows.sum())
        self.columns, self._to_natural = (orthogonal * sizes).T, np.linalg.inv(triangle) * sizes
        self.starts = np.cumsum([len(self.columns), *(len(level_set.labels) for level_set in self.sets)])

    def _free_levels(self) -> tuple[list[np.ndarray], LevelRegression]:
        free = [level_set.present for level_set in self.sets]
        others = range(self.absorbs, len(self.sets))
        for at in others:
            free[at][free[at].argmax()] = bool(self.sets[at].slope)
        candidates = [sparse.csr_array((self.rows.sum(), 0)), *(self.sets[at].matrix[:, free[at]] for at in others)]
        regression = LevelRegression(sparse.hstack(candidates, format="csr"), self._absorber)
        by_set = np.split(regression.is_independent, np.cumsum([free[at].sum() for at in others]))
        for at, kept in zip(others, by_set, strict=False):
            free[at][free[at].copy()] = kept
        return free, regression

    @property
    def size(self) -> int:
        return int(self.starts[-1])

    @property
    def rank(self) -> int:
        return len(self.columns) + sum(int(free.sum()) for free in self.free)

    def fit(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Least squares on the dense columns and the absorber: the coordinates, and what is left of the values."""
        centred, means = self._absorber.centre(values), self._absorber.means(values)
        dense = self.columns @ centred / len(values)
        coordinates = np.concatenate([dense, means])
        return np.pad(coordinates, (0, self.size - len(coordinates))), centred - dense @ self.columns

    def columns_at(self, records: Records) -> np.ndarray:
        """The dense columns, if the covariates were those of these records. There must be no large terms."""
        return self._to_natural.T @ self._small.columns_at(records)

    def base_directions(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each other large factor, the coordinates and the column of a change in the levels that are held at 0.

        Without a step along it, only those levels' few records would move the factor against the absorber.
        """
        directions = []
        for at, (level_set, free) in enumerate(zip(self.sets, self.free, strict=True)):
            if at and not level_set.slope and free.any():
                direction = np.zeros(self.size)
                direction[self.starts[0] : self.starts[1]] = self.free[0]
                direction[self.starts[at] : self.starts[at + 1]] = -1.0 * free
                directions.append((direction, 1.0 * ~free[level_set.codes]))
        return directions

    def coefficients(self) -> list[Coefficients]:
        """Treatment contrasts, in the order of the formula."""
        tables = self._of_small_terms()
        effects = self._large.effects
        in_levels, multiples = self._levels_in_columns()

        def on_coordinates(contrasts: sparse.csr_array) -> sparse.csr_array:
            on_levels = contrasts @ effects
            on_columns = (on_levels @ in_levels) @ sparse.csr_array(multiples)
            return sparse.hstack([-on_columns, on_levels], format="csr")

        select = sparse.eye_array(effects.shape[0], format="csr")
        for at, (level_set, free) in enumerate(zip(self.sets, self.free, strict=True)):
            present = np.flatnonzero(level_set.present)
            contrasts = select[self.starts[at] - self.starts[0] + present]
            aliased = ~free[present]
            aliased[0] &= bool(level_set.slope)
            if at == 0 and self.absorbs and INTERCEPT in self.terms:
                tables[0] = Coefficients(INTERCEPT, tables[0].labels, on_coordinates(contrasts[[0]]), np.zeros(1, bool))
                contrasts = contrasts - contrasts[np.zeros(len(present), int)]
            labels = with_slope(level_set.labels[present], level_set.slope)
            tables.append(Coefficients(level_set.term, labels, on_coordinates(contrasts), aliased))
        return sorted(tables, key=lambda table: self.terms.index(table.term))

    def _of_small_terms(self) -> list[Coefficients]:
        matrix = sparse.csr_array(self._small.of_raw.T @ self._to_natural)
        matrix.resize((matrix.shape[0], self.size))
        tables = []
        start = 0
        for raw in self._small.raw:
            rows = start + np.argsort(raw.order)
            aliased = ~self._small.is_kept[rows] & ~raw.is_base
            tables.append(Coefficients(raw.term, with_slope(raw.labels, raw.slope), matrix[rows], aliased))
            start += len(rows)
        return tables

    def _levels_in_columns(self) -> tuple[sparse.csr_array, np.ndarray]:
        """What the dense columns lack of the raw ones, as patterns over the sets' levels and the multiples of each.

        They are kept apart since multiples can be huge, and must not swamp the differences between levels.
        """
        is_fitted = np.concatenate([np.zeros(0, bool), *self.free])
        absorbed = self._absorber.indicators.shape[1]
        is_fitted[:absorbed] = True
        spanned = np.zeros((len(self._small.spanned), len(is_fitted)))
        spanned[:, is_fitted] = self._small.spanned
        means = sparse.csr_array(self._absorber.means(self.natural))
        means.resize((len(self.natural), len(is_fitted)))
        patterns = sparse.vstack([means, sparse.csr_array(spanned)], format="csr")
        return patterns.T.tocsr(), np.vstack([self._to_natural, self._small.of_spanned.T @ self._to_natural])


def typical_sizes(columns: np.ndarray) -> np.ndarray:
    """How large each column is where it matters: a rare class's height, or a few SDs of a covariate."""
    return np.sqrt((columns**4).sum(axis=1) / (columns**2).sum(axis=1))


def with_slope(labels: np.ndarray, slope: str) -> np.ndarray:
    return np.array([":".join(filter(None, (label, slope))) for label in labels], object) if slope else labels
