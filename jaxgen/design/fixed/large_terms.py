"""A trait's large fixed terms, as sets of levels, and the way from their coordinates to the effects that users read."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from jaxgen.design.fixed.level_set import LevelSet
from jaxgen.design.fixed.orthogonal_slopes import OrthogonalSlopes
from jaxgen.records.records import Records
from jaxgen.spec.formula import Term


class LargeTerms:
    """The `sets` of levels of these terms: factors before slopes, and among those the ones with most levels first.

    A covariate is centred where its classes have intercepts too, which float32 needs for values like years. Where that
    is not enough to tell a level's slopes apart, they are made orthogonal within each level.
    """

    def __init__(self, terms: list[Term], records: Records, rows: np.ndarray) -> None:
        sets = []
        for term in terms:
            is_centred = _has_intercepts(records.factors(term), terms)
            sets += _level_sets(term, records, rows, is_centred)
        self.sets = sorted(sets, key=lambda level_set: (bool(level_set.slope), -level_set.present.sum()))

        # The blocks of `effects`, by the set whose effects are reported and the set whose coordinates they depend on.
        self._blocks: dict[tuple[int, int], sparse.csr_array] = {}
        slopes_within: dict[Term, list[int]] = {}
        for set_index, level_set in enumerate(self.sets):
            self._blocks[set_index, set_index] = _diagonal(np.full(len(level_set.labels), 1 / level_set.unit))
            if level_set.slope:
                slopes_within.setdefault(records.factors(level_set.term), []).append(set_index)
        for factors, set_indices in slopes_within.items():
            self._orthogonalise_if_needed(set_indices, records, rows, _has_intercepts(factors, terms))

    @property
    def effects(self) -> sparse.csr_array:
        """The matrix that takes the coordinates of all the sets to the effects that are reported."""
        if not self.sets:
            return sparse.csr_array((0, 0))
        set_indices = range(len(self.sets))
        blocks = [[self._blocks.get((row, column)) for column in set_indices] for row in set_indices]
        return sparse.block_array(blocks, format="csr")

    def _orthogonalise_if_needed(
        self, set_indices: list[int], records: Records, rows: np.ndarray, is_centred: bool
    ) -> None:
        """Make these sets, which are the slopes within one factor, orthogonal within each of its levels."""
        slope_sets = [self.sets[set_index] for set_index in set_indices]
        intercept_set = self._intercept_set(slope_sets[0])
        slopes = OrthogonalSlopes(slope_sets, records, rows, has_intercepts=intercept_set is not None)
        if not slopes.are_needed():
            return
        constants = slopes.means() if is_centred else slopes.constants
        for slope, set_index in enumerate(set_indices):
            self.sets[set_index] = replace(slope_sets[slope], values=slopes.values[slope])
            for raw_slope in range(slope + 1):
                self._blocks[set_indices[raw_slope], set_index] = _diagonal(slopes.of_raw[slope, raw_slope])
            if intercept_set is not None:
                self._add_constants(intercept_set, set_index, constants[slope])

    def _intercept_set(self, slopes: LevelSet) -> int | None:
        """The first factor that gives each level of the slopes an intercept, because it is nested in those levels."""
        for set_index, level_set in enumerate(self.sets):
            if not level_set.slope and level_set.is_nested_in(slopes):
                return set_index
        return None

    def _add_constants(self, intercept_set: int, slope_set: int, constants: np.ndarray) -> None:
        """Report the constant that an orthogonal slope has in each level as part of that level's intercepts."""
        intercepts = self.sets[intercept_set]
        levels = np.flatnonzero(intercepts.present)
        slope_levels = intercepts.enclosing_levels(self.sets[slope_set])[levels]
        shape = (len(intercepts.labels), len(constants))
        block = sparse.csr_array((constants[slope_levels], (levels, slope_levels)), shape)
        if intercept_set > 0:
            # This factor's base level stays at 0, so its constant goes to every level of the first set.
            base_row = block[[levels[0]]]
            block = block - base_row[np.zeros(len(intercepts.labels), int)]
            self._blocks[0, slope_set] = base_row[np.zeros(len(self.sets[0].labels), int)]
        self._blocks[intercept_set, slope_set] = block


def _has_intercepts(factors: Term, terms: list[Term]) -> bool:
    """Whether one of the terms is just these factors."""
    return any(set(term) == set(factors) for term in terms)


def _level_sets(term: Term, records: Records, rows: np.ndarray, is_centred: bool) -> list[LevelSet]:
    """A term's set for each of its covariates, scaled to a mean square of 1."""
    classes = records.classes(term)
    sets = []
    for slope, values in records.covariates(term).items():
        values = values[rows]
        if slope and is_centred:
            values = values - values.mean()
        unit = float(np.sqrt((values**2).mean())) or 1.0
        sets.append(LevelSet(term, slope, classes.labels, classes.codes[rows], values / unit, unit))
    return sets


def _diagonal(values: np.ndarray) -> sparse.csr_array:
    return sparse.diags_array(values, format="csr")
