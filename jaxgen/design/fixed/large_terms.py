"""A trait's large fixed terms, as sets of levels, and the way from their coordinates to the effects that users read."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from jaxgen.design.fixed.monomials import Monomial, class_means, evaluate, expand, monomials
from jaxgen.linalg.aliasing import SMALLEST_PIVOT, SMALLEST_SHARE
from jaxgen.records.records import Records
from jaxgen.spec.formula import Term

_FLOAT32_PIVOT = 1e-5  # of a slope's sum of squares in a level: with less of its own, float32 would lose it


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

    def sums(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.codes, values, len(self.labels))


class LargeTerms:
    """`sets` start with the largest factor. `effects` takes their coordinates to the effects that are reported.

    A covariate is centred where its classes have intercepts too, which float32 needs for values like years. Where that
    is not enough to tell a level's slopes apart, they are made orthogonal within each level.
    """

    def __init__(self, terms: list[Term], records: Records, rows: np.ndarray) -> None:
        sets = []
        centred = set[Term]()
        for term in terms:
            classes = records.classes(term)
            if any(set(other) == set(records.factors(term)) for other in terms):
                centred.add(records.factors(term))
            for slope, values in records.covariates(term).items():
                values = values[rows] - (values[rows].mean() if slope and records.factors(term) in centred else 0)
                unit = float(np.sqrt((values**2).mean())) or 1.0
                sets.append(LevelSet(term, slope, classes.labels, classes.codes[rows], values / unit, unit))
        self.sets = sorted(sets, key=lambda level_set: (bool(level_set.slope), -level_set.present.sum()))

        self._blocks = {(at, at): _diagonal(np.full(len(s.labels), 1 / s.unit)) for at, s in enumerate(self.sets)}
        sloped = {at: records.factors(level_set.term) for at, level_set in enumerate(self.sets) if level_set.slope}
        for factors in dict.fromkeys(sloped.values()):
            places = [at for at in sloped if sloped[at] == factors]
            self._condition(places, records, rows, factors in centred)

    @property
    def effects(self) -> sparse.csr_array:
        places = range(len(self.sets))
        blocks = [[self._blocks.get((row, column)) for column in places] for row in places]
        return sparse.block_array(blocks, format="csr") if blocks else sparse.csr_array((0, 0))

    def _condition(self, places: list[int], records: Records, rows: np.ndarray, is_centred: bool) -> None:
        """Make one factor's slopes orthogonal within its levels, if they need it."""
        sets = [self.sets[at] for at in places]
        host = next((at for at, other in enumerate(self.sets) if not other.slope and _is_nested(other, sets[0])), None)
        slopes = _OrthogonalSlopes(sets, records, rows, host is not None)
        if not slopes.are_needed():
            return
        constants = slopes.means() if is_centred else slopes.constants
        for k, at in enumerate(places):
            self.sets[at] = replace(sets[k], values=slopes.values[k])
            for lower in range(k + 1):
                self._blocks[places[lower], at] = _diagonal(slopes.of_raw[k, lower])
            if host is not None:
                self._add_constants(host, at, constants[k])

    def _add_constants(self, host: int, slope: int, constants: np.ndarray) -> None:
        """The host's levels take a slope's constant part. Unless it is the first set, its base level stays at 0."""
        levels = np.flatnonzero(self.sets[host].present)
        enclosing = _enclosing(self.sets[host], self.sets[slope])[levels]
        shape = (len(self.sets[host].labels), len(constants))
        block = sparse.csr_array((constants[enclosing], (levels, enclosing)), shape)
        if host:
            base = block[[levels[0]]]
            block = block - base[np.zeros(shape[0], int)]
            self._blocks[0, slope] = base[np.zeros(len(self.sets[0].labels), int)]
        self._blocks[host, slope] = block


class _OrthogonalSlopes:
    """One factor's slopes, orthogonal within each level and with a mean square of 1 there, or 0 where aliased.

    By slope and level, `values` are `constants` plus `of_raw` times the raw covariates.
    """

    def __init__(self, sets: list[LevelSet], records: Records, rows: np.ndarray, has_intercepts: bool) -> None:
        self._sets = sets
        self._levels = sets[0]
        self._monomials = [monomials(level_set.term, records)[level_set.slope] for level_set in sets]
        covariates = {covariate for monomial in self._monomials for covariate, _ in monomial}
        self._raw = {covariate: covariate.values(records)[rows] for covariate in covariates}
        size = len(self._levels.labels)
        self._origins = {name: class_means(self._levels.codes, values, size) for name, values in self._raw.items()}

        self._places: dict[frozenset, int] = {frozenset(): 0} if has_intercepts else {}
        self._factored = list[tuple[Monomial, Monomial]]()
        for at, monomial in enumerate(self._monomials, 1):
            self._places[frozenset(monomial)] = at
            self._factored.append(self._factorise(monomial))
        self.values, self._of_centred = self._orthogonalise(has_intercepts)
        weights = np.einsum("kcl,crl->krl", self._of_centred, self._centred_as_raw())
        self.constants = weights[:, 0]
        self.of_raw = weights[:, 1:]

    def are_needed(self) -> bool:
        """Whether some slope, as it was, has too little in some level that the level's other effects lack."""
        units = np.array([level_set.unit for level_set in self._sets])
        counts = np.maximum(self._levels.sums(np.ones(len(self._levels.codes))), 1)
        inverse_pivots = ((self.of_raw * units[:, None]) ** 2).sum(axis=0) / counts
        squares = np.array([level_set.sums(level_set.values**2) for level_set in self._sets])
        return bool((inverse_pivots * np.maximum(SMALLEST_PIVOT, _FLOAT32_PIVOT * squares) >= 1).any())

    def means(self) -> np.ndarray:
        """By slope and level, the mean of that level's polynomial over the records of all levels."""
        deviations = {covariate: values - values.mean() for covariate, values in self._raw.items()}
        shifts = {covariate: values.mean() - self._origins[covariate] for covariate, values in self._raw.items()}
        rows = len(self._levels.codes)
        centred_means = np.zeros(self._of_centred.shape[1:])
        centred_means[0] = 1
        for at, (uncentred, centred) in enumerate(self._factored, 1):
            multiplier = evaluate(uncentred, self._raw, rows)
            for lower, weight in expand(centred, shifts):
                centred_means[at] += weight * np.mean(multiplier * evaluate(lower, deviations, rows))
        return (self._of_centred * centred_means).sum(axis=1)

    def _factorise(self, monomial: Monomial) -> tuple[Monomial, Monomial]:
        """Its uncentred and centred powers. Without all lower terms, x^k can only become x (x − mean)^(k − 1)."""
        if all(frozenset(lower) in self._places for lower, _ in expand(monomial, self._origins)):
            return (), monomial
        first_powers = tuple((covariate, 1) for covariate, _ in monomial)
        return first_powers, tuple((covariate, degree - 1) for covariate, degree in monomial)

    def _centred_as_raw(self) -> np.ndarray:
        """By centred monomial, raw monomial and level. The constant comes first."""
        count = 1 + len(self._factored)
        weights = np.zeros((count, count, len(self._levels.labels)))
        weights[0, 0] = 1
        shifts = {covariate: -origins for covariate, origins in self._origins.items()}
        for at, (uncentred, centred) in enumerate(self._factored, 1):
            for lower, weight in expand(centred, shifts):
                degrees = dict(lower)
                degrees |= {covariate: degrees.get(covariate, 0) + 1 for covariate, _ in uncentred}
                weights[at, self._places[frozenset(degrees.items())]] = weight
        return weights

    def _orthogonalise(self, has_intercepts: bool) -> tuple[list[np.ndarray], np.ndarray]:
        """Gram-Schmidt in all levels at once: the slopes' values, and their weights on the centred monomials."""
        codes = self._levels.codes
        size = len(self._levels.labels)
        deviations = {covariate: values - self._origins[covariate][codes] for covariate, values in self._raw.items()}
        count = 1 + len(self._factored)
        weights = np.repeat(np.eye(count)[..., None], size, axis=2)
        orthogonal = [np.full(len(codes), float(has_intercepts))]
        for at, (uncentred, centred) in enumerate(self._factored, 1):
            values = evaluate(uncentred, self._raw, len(codes)) * evaluate(centred, deviations, len(codes))
            whole = np.sqrt(class_means(codes, values**2, size))
            for earlier in 2 * list(range(at)):
                slopes = class_means(codes, values * orthogonal[earlier], size)
                values -= slopes[codes] * orthogonal[earlier]
                weights[at] -= slopes * weights[earlier]
            left = np.sqrt(class_means(codes, values**2, size))
            scales = np.divide(1, left, out=np.zeros(size), where=left > SMALLEST_SHARE * whole)
            orthogonal.append(values * scales[codes])
            weights[at] *= scales
        return orthogonal[1:], weights[1:]


def _diagonal(values: np.ndarray) -> sparse.csr_array:
    return sparse.diags_array(values, format="csr")


def _enclosing(inner: LevelSet, outer: LevelSet) -> np.ndarray:
    """For each inner level, the outer level of one of its records."""
    levels = np.zeros(len(inner.labels), int)
    levels[inner.codes] = outer.codes
    return levels


def _is_nested(inner: LevelSet, outer: LevelSet) -> bool:
    return bool((_enclosing(inner, outer)[inner.codes] == outer.codes).all())
