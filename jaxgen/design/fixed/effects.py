"""All traits' fixed effects, laid out in one vector."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from jaxgen.design.fixed.basis import Basis, Coefficients
from jaxgen.errors import InputError, listing
from jaxgen.model.fixed_terms import Columns, Factor
from jaxgen.model.grouping import Grouping
from jaxgen.records.records import Records
from jaxgen.spec.formula import INTERCEPT, Term, term_name
from jaxgen.spec.trait import Trait

MAX_COMPONENTS = 40  # the effects that one level of a factor or random term has, over all traits
_ROUNDING = 1e-8  # of a least-squares fit that is exact


class Contrasts(NamedTuple):
    """The fixed effects that users read.

    `table` labels each, and its value is the table's `offset` plus its row of `matrix` times the fixed vector.
    `aliasing` has a note on each term with effects that are held at 0.
    """

    table: pd.DataFrame
    matrix: sparse.csr_array
    aliasing: list[str]


class _TraitSet(NamedTuple):
    """One of the sets of levels in a trait's basis."""

    trait: int
    set_index: int


class FixedEffects:
    """The fixed vector holds every trait's dense coefficients, then each large factor's levels for all its traits.

    The sampler sees continuous records in units of their standard deviation, less a least-squares fit, so that
    float32 is spent on what is uncertain.

    Attributes:
        bases: each trait's basis.
        columns: the dense columns of all traits.
        size: the length of the vector.
        places: for each trait, where the coordinates of its basis lie in the vector.
        factors: the large factors. Traits and slopes with the same classes share one.
        factor_features: for each factor, the trait and the slope of each effect that a level has.
        least_squares: the vector of that fit, which the sampler's vector lacks.
        response: the records as the sampler sees them, by trait and row. It is 0 for a trait with a latent scale.
        traits_with_priors: the traits whose fixed effects have proper priors. The others' are flat.
        typical: the vector that gives every latent value that of a typical record.
    """

    def __init__(self, traits: list[Trait], records: Records) -> None:
        self._traits = traits
        self._records = records
        self.bases = [
            Basis(trait.terms.fixed, records, rows) for trait, rows in zip(traits, records.observed, strict=True)
        ]
        self.columns = Columns.of(self.on_all_rows(trait, basis.columns) for trait, basis in enumerate(self.bases))

        # Adding a factor lengthens the vector, and moves the places of its levels to the new end.
        self.size = self.columns.size
        self.places = [
            self.dense_columns(trait).start + np.arange(basis.size) for trait, basis in enumerate(self.bases)
        ]
        sets_by_factor = self._sets_by_factor()
        self.factors = tuple(self._add_factor(factor, sets) for factor, sets in sets_by_factor.items())
        self.factor_features = [self._features(sets) for sets in sets_by_factor.values()]

        self.least_squares, self.response = self._least_squares()
        self.traits_with_priors = [
            trait for trait in range(len(traits)) if trait in records.latent_outcomes or self._has_censored_class(trait)
        ]
        self.typical = self._typical_vector()

    def _sets_by_factor(self) -> dict[Term, list[_TraitSet]]:
        """All traits' sets of levels, grouped by the variables that make their classes."""
        sets: dict[Term, list[_TraitSet]] = {}
        for trait, basis in enumerate(self.bases):
            for set_index, level_set in enumerate(basis.sets):
                factor = self._records.factors(level_set.term)
                sets.setdefault(factor, []).append(_TraitSet(trait, set_index))
        return sets

    def _features(self, sets: list[_TraitSet]) -> list[tuple[int, str]]:
        return [(trait, self.bases[trait].sets[set_index].slope) for trait, set_index in sets]

    def _add_factor(self, factor: Term, sets: list[_TraitSet]) -> Factor:
        """Put these sets' levels at the end of the vector, and return the factor that they make up."""
        if len(sets) > MAX_COMPONENTS:
            raise InputError(
                f"Each class of {term_name(factor)} has {len(sets)} effects over all traits; the limit is "
                f"{MAX_COMPONENTS}. Use fewer slopes within it."
            )
        classes = self._records.classes(factor)
        start = self.size
        for trait, set_index in sets:
            starts = self.bases[trait].starts
            self.places[trait][starts[set_index] : starts[set_index + 1]] = self.size + np.arange(len(classes))
            self.size += len(classes)

        level_sets = [(trait, self.bases[trait].sets[set_index]) for trait, set_index in sets]
        covariates = None
        if any(level_set.slope for _, level_set in level_sets):
            covariates = np.array([self.on_all_rows(trait, level_set.values) for trait, level_set in level_sets])
        grouping = Grouping(classes.codes, covariates, tuple(trait for trait, _ in sets), len(classes))
        is_free = np.array([self.bases[trait].free[set_index] for trait, set_index in sets])
        return Factor(grouping, is_free, start)

    def _least_squares(self) -> tuple[np.ndarray, np.ndarray]:
        """The fixed vector of the continuous traits' least-squares fits, and their residuals by trait and row."""
        records = self._records
        vector = np.zeros(self.size)
        residuals = np.zeros_like(records.response)
        for trait, (basis, unit) in enumerate(zip(self.bases, records.units, strict=True)):
            if trait not in records.latent_outcomes:
                values = records.transformed_response[trait, basis.rows] / unit
                coordinates, residuals[trait, basis.rows] = basis.fit(values)
                vector += self.placed(trait, coordinates)
        return vector, residuals

    def _has_censored_class(self, trait: int) -> bool:
        """Whether all the records of some class are censored on one side, so that only a prior bounds its effect."""
        basis = self.bases[trait]
        censoring = self._records.censoring[trait, basis.rows]
        if not censoring.any():
            return False
        for term in basis.terms:
            codes = self._records.classes(term).codes[basis.rows]
            sizes = np.bincount(codes)
            is_censored_alike = abs(np.bincount(codes, censoring)) == sizes
            if is_censored_alike[sizes > 0].any():
                return True
        return False

    def _typical_vector(self) -> np.ndarray:
        vector = np.zeros(self.size)
        for trait in self._records.latent_outcomes:
            basis = self.bases[trait]
            coordinates = basis.fit(np.full(basis.rows.sum(), self.typical_latent(trait)))[0]
            vector += self.placed(trait, coordinates)
        return vector

    def typical_latent(self, trait: int) -> float:
        """The liability or log rate of a typical record of a trait with a latent scale, less its offset."""
        records = self._records
        rows = self.bases[trait].rows
        centre = records.latent_outcomes[trait].centre(records.response[trait, rows], records.count[rows])
        return centre - records.average_offset(trait)

    def dense_columns(self, trait: int) -> range:
        """Where a trait's dense coefficients lie in the vector."""
        first = sum(len(basis.columns) for basis in self.bases[:trait])
        return range(first, first + len(self.bases[trait].columns))

    def placed(self, trait: int, coordinates: np.ndarray) -> np.ndarray:
        """The whole fixed vector that has these coordinates for one trait, and 0 for the others."""
        vector = np.zeros(self.size)
        vector[self.places[trait]] = coordinates
        return vector

    def on_all_rows(self, trait: int, values: np.ndarray) -> np.ndarray:
        """Values for a trait's records, on the last axis, with 0 put in the rows that lack the trait."""
        by_row = np.zeros((*values.shape[:-1], len(self._records)))
        by_row[..., self.bases[trait].rows] = values
        return by_row

    def average(self, trait: int) -> np.ndarray:
        """The weights on the vector that give the mean of a trait's fixed part over its records."""
        basis = self.bases[trait]
        of_columns = basis.columns.sum(axis=1)
        of_levels = [level_set.matrix.sum(axis=0) for level_set in basis.sets]
        return self.placed(trait, np.concatenate([of_columns, *of_levels]) / basis.rows.sum())

    def constant(self, trait: int) -> np.ndarray | None:
        """The vector that adds 1 to all of a trait's records, or None if its terms cannot."""
        basis = self.bases[trait]
        coordinates, residuals = basis.fit(np.ones(basis.rows.sum()))
        return self.placed(trait, coordinates) if abs(residuals).max() < _ROUNDING else None

    def base_directions(self) -> tuple[Columns, np.ndarray]:
        """Every trait's `Basis.base_directions`: their columns, and as a matrix's columns the vectors that they add."""
        columns_by_trait = []
        vectors = []
        for trait, basis in enumerate(self.bases):
            directions = basis.base_directions()
            columns = np.array([self.on_all_rows(trait, column) for _, column in directions])
            columns_by_trait.append(columns.reshape(-1, len(self._records)))
            vectors += [self.placed(trait, coordinates) for coordinates, _ in directions]
        return Columns.of(columns_by_trait), np.reshape(vectors, (len(vectors), self.size)).T

    @cached_property
    def contrasts(self) -> Contrasts:
        frames = [pd.DataFrame({"component": [], "level": [], "trait": []}, dtype=object)]
        matrices = [sparse.csr_array((0, self.size))]
        aliasing = []
        identity = sparse.eye_array(self.size, format="csr")
        for trait_index, (trait, basis) in enumerate(zip(self._traits, self.bases, strict=True)):
            unit = self._records.units[trait_index]
            for coefficients in basis.coefficients():
                frames.append(_labels(coefficients, trait.name, trait_index))
                matrices.append(unit * coefficients.matrix @ identity[self.places[trait_index]])
                aliased = list(coefficients.labels[coefficients.aliased])
                if aliased:
                    term = term_name(coefficients.term)
                    aliasing.append(f"{trait.name}: other terms span {term} ({listing(aliased)}), held at 0")
        matrix = sparse.vstack(matrices, format="csr")
        matrix.eliminate_zeros()
        table = pd.concat(frames, ignore_index=True).assign(offset=matrix @ self.least_squares)
        return Contrasts(table, matrix, aliasing)


def _labels(coefficients: Coefficients, trait_name: str, trait_index: int) -> pd.DataFrame:
    """The component, level and trait of one term's rows in the table of effects."""
    name = ":".join(variable.column for variable in coefficients.term) or "intercept"
    levels = ["intercept"] if coefficients.term == INTERCEPT else coefficients.labels
    return pd.DataFrame({"component": f"{trait_name}.{name}", "level": levels, "trait": trait_index}, dtype=object)
