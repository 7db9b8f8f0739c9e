"""One trait's fixed effects: a basis that mixes well, and the way back to the contrasts that users read.

Small terms become dense columns. Each large term stays a set of levels. The largest factor keeps all its levels and
absorbs the intercept. The dense columns are centred within its classes and made orthogonal, so the two never hold each
other back.
"""

from dataclasses import dataclass
from math import prod

import numpy as np
from scipy import sparse

from jaxgen.design.aliasing import Absorber, Projection, independent_columns, independent_levels
from jaxgen.design.records import LARGE, Records
from jaxgen.errors import InputError
from jaxgen.spec.formula import INTERCEPT, Term, term_name

MAX_COLUMNS = 1_000


@dataclass(frozen=True)
class LevelSet:
    """A large term's effects for one covariate, or for none. Arrays cover the trait's own rows."""

    term: Term
    slope: str
    labels: np.ndarray
    codes: np.ndarray
    values: np.ndarray
    unit: float

    @property
    def matrix(self) -> sparse.csr_array:
        entries = (self.values, self.codes, np.arange(len(self.codes) + 1, dtype=np.int32))
        return sparse.csr_array(entries, shape=(len(self.codes), len(self.labels)))

    @property
    def present(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=len(self.labels)) > 0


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
        self.sets = sorted(_level_sets(wide, records, rows), key=lambda s: (bool(s.slope), -s.present.sum()))
        self.absorbs = bool(self.sets) and not self.sets[0].slope
        self._absorber = Absorber(self.sets[0].matrix if self.absorbs else sparse.csr_array((rows.sum(), 0)))
        self.free, project_out = self._free_levels()

        self._dense, natural = _dense_columns([term for term in terms if term not in wide], records, rows)
        self._kept = independent_columns(project_out(natural), np.linalg.norm(natural, axis=1))
        self.natural = natural[self._kept]
        orthogonal, triangle = np.linalg.qr(self._absorber.centre(self.natural).T)
        sizes = np.sign(np.diag(triangle)) * np.sqrt(rows.sum())
        self.columns, self._to_natural = (orthogonal * sizes).T, np.linalg.inv(triangle) * sizes
        self.starts = np.cumsum([len(self.columns), *(len(level_set.labels) for level_set in self.sets)])

    def _free_levels(self) -> tuple[list[np.ndarray], Projection]:
        free = [level_set.present for level_set in self.sets]
        others = range(self.absorbs, len(self.sets))
        for at in others:
            free[at][free[at].argmax()] = bool(self.sets[at].slope)
        candidates = [sparse.csr_array((self.rows.sum(), 0)), *(self.sets[at].matrix[:, free[at]] for at in others)]
        keep, project_out = independent_levels(sparse.hstack(candidates, format="csr"), self._absorber)
        for at, kept in zip(others, np.split(keep, np.cumsum([free[at].sum() for at in others])), strict=False):
            free[at][free[at].copy()] = kept
        return free, project_out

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

    def average_row(self, records: Records) -> np.ndarray:
        """The mean of the dense columns, if the records' covariates were these. There must be no large terms."""
        return _dense_columns(list(self.terms), records, self.rows)[1][self._kept].mean(axis=1) @ self._to_natural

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
        select = sparse.eye_array(self.size, format="csr")
        natural = sparse.csr_array(self._to_natural) @ select[: len(self.columns)]
        dense = sparse.eye_array(len(self._kept), format="csr")[:, self._kept] @ natural
        tables, start = [], 0
        for term, labels, order, is_base in self._dense:
            rows = start + np.argsort(order)
            tables.append(Coefficients(term, labels, dense[rows], ~self._kept[rows] & ~is_base))
            start += len(labels)

        for at, (level_set, free) in enumerate(zip(self.sets, self.free, strict=True)):
            present = np.flatnonzero(level_set.present)
            matrix, aliased = select[self.starts[at] + present] / level_set.unit, ~free[present]
            aliased[0] &= bool(level_set.slope)
            if at == 0 and self.absorbs:
                matrix = matrix - sparse.csr_array(self._absorber.means(self.natural).T[present]) @ natural
                if INTERCEPT in self.terms:
                    tables[0] = Coefficients(INTERCEPT, tables[0].labels, matrix[[0]], np.zeros(1, bool))
                    matrix = matrix - matrix[np.zeros(len(present), int)]
            tables.append(
                Coefficients(level_set.term, joined(level_set.labels[present], level_set.slope), matrix, aliased)
            )
        return sorted(tables, key=lambda table: self.terms.index(table.term))


def typical_sizes(columns: np.ndarray) -> np.ndarray:
    """How large each column is where it matters: a rare class's height, or a few SDs of a covariate."""
    return np.sqrt((columns**4).sum(axis=1) / (columns**2).sum(axis=1))


def joined(labels: np.ndarray, slope: str) -> np.ndarray:
    return np.array([":".join(filter(None, (label, slope))) for label in labels], object) if slope else labels


def _level_sets(terms: list[Term], records: Records, rows: np.ndarray) -> list[LevelSet]:
    """A covariate is centred where its classes have intercepts too, which float32 needs for values like years."""
    sets = []
    for term in terms:
        classes = records.classes(term)
        has_intercepts = any(set(other) == set(records.factors(term)) for other in terms)
        for slope, values in records.covariates(term).items():
            values = values[rows] - (values[rows].mean() if slope and has_intercepts else 0)
            unit = float(np.sqrt((values**2).mean())) or 1.0
            sets.append(LevelSet(term, slope, classes.labels, classes.codes[rows], values / unit, unit))
    return sets


def _dense_columns(
    terms: list[Term], records: Records, rows: np.ndarray
) -> tuple[list[tuple[Term, np.ndarray, np.ndarray, np.ndarray]], np.ndarray]:
    """A column for every level, with base levels last: those that the model does not need are then found aliased.

    Returns each term's labels, the order of its columns and its base levels, and then all the columns.
    """
    described, columns = [], [np.zeros((0, rows.sum()))]
    for term in terms:
        classes = records.classes(term, rows)
        codes = classes.codes if len(classes.is_base) else classes.codes[rows]
        order = np.lexsort([np.arange(len(classes)), *classes.is_base, classes.is_base.sum(axis=0)])
        for slope, values in records.covariates(term).items():
            described.append((term, joined(classes.labels, slope), order, classes.is_base.sum(axis=0) > 0))
            columns.append((codes == order[:, None]) * values[rows])
    return described, np.concatenate(columns)
