"""All traits' fixed effects, laid out in one vector."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from jaxgen.design.fixed.basis import Basis
from jaxgen.errors import InputError, listing
from jaxgen.families.modifiers.pooling import PooledClasses
from jaxgen.model.grouping import Grouping
from jaxgen.model.terms import Columns, Factor
from jaxgen.records.records import Records
from jaxgen.spec.formula import Term, term_name
from jaxgen.spec.trait import Trait

MAX_COMPONENTS = 40
POOLED_MEAN_VARIANCE, POOLED_SQUARES, POOLED_DF = 100.0, 0.05, 1.0  # V, b and ν of `PooledClasses`


class Contrasts(NamedTuple):
    """The rows of the effects table with their offsets, their map from the fixed vector, and notes on aliasing."""

    table: pd.DataFrame
    matrix: sparse.csr_array
    aliasing: list[str]


class FixedEffects:
    """The vector holds every trait's dense coefficients, then each large factor's levels for all its traits.

    The sampler sees continuous records in units of their standard deviation, less a least-squares fit, so that
    float32 is spent on what is uncertain.
    """

    def __init__(self, traits: list[Trait], records: Records) -> None:
        self._traits, self._records = traits, records
        self.bases = [Basis(t.terms.fixed, records, rows) for t, rows in zip(traits, records.observed, strict=True)]
        self.columns = Columns.of(self._on_all_rows(t, basis.columns) for t, basis in enumerate(self.bases))
        starts = np.cumsum([0, *(len(basis.columns) for basis in self.bases)])
        self.places = [start + np.arange(basis.size) for start, basis in zip(starts, self.bases, strict=False)]
        self.size = self.columns.size

        shared: dict[Term, list[tuple[int, int]]] = {}
        for trait, basis in enumerate(self.bases):
            for at, level_set in enumerate(basis.sets):
                shared.setdefault(records.factors(level_set.term), []).append((trait, at))
        self.factors = tuple(self._add_factor(classes, members) for classes, members in shared.items())
        self.factor_features = [[(t, self.bases[t].sets[at].slope) for t, at in members] for members in shared.values()]

        self.response, self._offset = np.zeros_like(records.response), np.zeros(self.size)
        for trait, (basis, unit) in enumerate(zip(self.bases, records.units, strict=True)):
            if trait not in records.hidden:
                coordinates, self.response[trait, basis.rows] = basis.fit(records.held[trait, basis.rows] / unit)
                self._offset += self.placed(trait, coordinates)

        self.with_priors = [t for t in range(len(traits)) if t in records.hidden or self._has_censored_class(t)]
        self.typical = np.zeros(self.size)  # gives every latent value that of a typical record
        for trait in records.hidden:
            basis = self.bases[trait]
            self.typical += self.placed(trait, basis.fit(np.full(basis.rows.sum(), self._typical_latent(trait)))[0])

    def _has_censored_class(self, trait: int) -> bool:
        """If all the records of a class are censored on one side, nothing but a prior bounds its effect."""
        rows = self.bases[trait].rows
        censoring = self._records.censoring[trait, rows]
        if not censoring.any():
            return False
        for term in self.bases[trait].terms:
            codes = self._records.classes(term).codes[rows]
            sizes = np.bincount(codes)
            if (abs(np.bincount(codes, censoring)) == sizes)[sizes > 0].any():
                return True
        return False

    def _typical_predictors(self, trait: int) -> np.ndarray:
        """What each row's predictor would be, in the sampler, if the row were like the average record."""
        records, rows = self._records, self.bases[trait].rows
        if trait in records.hidden:
            return np.full(len(records), self._typical_latent(trait))
        values = records.held[trait] / records.units[trait]
        return rows * (values[rows].mean() - values + self.response[trait])

    def _typical_latent(self, trait: int) -> float:
        records, rows = self._records, self.bases[trait].rows
        return records.hidden[trait].centre(records.response[trait, rows], records.count[rows])

    def dense_columns(self, trait: int) -> range:
        """Where a trait's dense coefficients lie in the vector."""
        first = sum(len(basis.columns) for basis in self.bases[:trait])
        return range(first, first + len(self.bases[trait].columns))

    def pooled_classes(self, trait: int) -> Iterator[PooledClasses]:
        """The priors of a trait's large factors, unless they are flat."""
        if trait not in self.with_priors or self._traits[trait].mixed > 1:
            return
        basis = self.bases[trait]
        constants = self._typical_predictors(trait), *np.array([POOLED_MEAN_VARIANCE, POOLED_SQUARES, POOLED_DF])
        for level_set, is_free in zip(basis.sets, basis.free, strict=True):
            if not is_free.any():
                continue
            cell = np.full(len(self._records), -1, np.int32)
            cell[basis.rows] = np.where(is_free, np.cumsum(is_free) - 1, -1)[level_set.codes]
            covariate = self._on_all_rows(trait, level_set.values) * (cell >= 0)
            yield PooledClasses(cell, covariate, np.bincount(cell + 1, covariate**2)[1:], *constants)

    def average(self, trait: int) -> np.ndarray:
        """The weights on the vector that give the mean of a trait's fixed part over its records."""
        basis = self.bases[trait]
        sums = [basis.columns.sum(axis=1), *(level_set.matrix.sum(axis=0) for level_set in basis.sets)]
        return self.placed(trait, np.concatenate(sums) / basis.rows.sum())

    def constant(self, trait: int) -> np.ndarray | None:
        """The vector that adds 1 to all of a trait's records, if its terms can."""
        coordinates, left = self.bases[trait].fit(np.ones(self.bases[trait].rows.sum()))
        return self.placed(trait, coordinates) if abs(left).max() < 1e-8 else None

    def _on_all_rows(self, trait: int, values: np.ndarray) -> np.ndarray:
        spread = np.zeros((*values.shape[:-1], len(self._records)))
        spread[..., self.bases[trait].rows] = values
        return spread

    def _add_factor(self, classes: Term, members: list[tuple[int, int]]) -> Factor:
        if len(members) > MAX_COMPONENTS:
            raise InputError(
                f"Each class of {term_name(classes)} has {len(members)} effects over all traits; the limit is "
                f"{MAX_COMPONENTS}. Use fewer slopes within it."
            )
        cells, start = self._records.classes(classes), self.size
        for trait, at in members:
            starts = self.bases[trait].starts
            self.places[trait][starts[at] : starts[at + 1]] = self.size + np.arange(len(cells))
            self.size += len(cells)
        sets = [(trait, self.bases[trait].sets[at]) for trait, at in members]
        sloped = any(level_set.slope for _, level_set in sets)
        covariates = np.array([self._on_all_rows(t, level_set.values) for t, level_set in sets]) if sloped else None
        grouping = Grouping(cells.codes, covariates, tuple(trait for trait, _ in members), len(cells))
        return Factor(grouping, np.array([self.bases[trait].free[at] for trait, at in members]), start)

    def placed(self, trait: int, coordinates: np.ndarray) -> np.ndarray:
        """One trait's coordinates as a whole fixed vector."""
        vector = np.zeros(self.size)
        vector[self.places[trait]] = coordinates
        return vector

    def base_directions(self) -> tuple[Columns, np.ndarray]:
        """Every trait's `Basis.base_directions`: their columns, and the fixed vector that each adds."""
        found = [basis.base_directions() for basis in self.bases]
        columns = [
            np.reshape([self._on_all_rows(t, c) for _, c in own], (-1, len(self._records)))
            for t, own in enumerate(found)
        ]
        directions = [self.placed(trait, direction) for trait, own in enumerate(found) for direction, _ in own]
        return Columns.of(columns), np.reshape(directions, (len(directions), self.size)).T

    @cached_property
    def contrasts(self) -> Contrasts:
        frames = [pd.DataFrame({"component": [], "level": [], "trait": []}, dtype=object)]
        matrices = [sparse.csr_array((0, self.size))]
        notes, select = [], sparse.eye_array(self.size, format="csr")
        for at, (trait, basis) in enumerate(zip(self._traits, self.bases, strict=True)):
            for table in basis.coefficients():
                name = ":".join(variable.column for variable in table.term) or "intercept"
                labels = table.labels if table.term else ["intercept"]
                frames.append(
                    pd.DataFrame({"component": f"{trait.name}.{name}", "level": labels, "trait": at}, dtype=object)
                )
                matrices.append(self._records.units[at] * table.matrix @ select[self.places[at]])
                if aliased := list(table.labels[table.aliased]):
                    notes.append(
                        f"{trait.name}: other terms span {term_name(table.term)} ({listing(aliased)}), held at 0"
                    )
        matrix = sparse.vstack(matrices, format="csr")
        matrix.eliminate_zeros()
        return Contrasts(pd.concat(frames, ignore_index=True).assign(offset=matrix @ self._offset), matrix, notes)
