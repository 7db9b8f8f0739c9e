"""Random contrasts of the records, from which the fixed effects have been projected out.

A covariance structure that is a combination of others is the same combination between any contrasts. One that is not
shows it between a few random ones, and as a rule within a small sample of the records.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from jaxgen.design.fixed.basis import Basis
from jaxgen.families.modifiers.variance import VarianceRatios
from jaxgen.linalg.aliasing import Absorber, LevelRegression, independent_columns
from jaxgen.problem.problem import Problem
from jaxgen.spec.trait import LOGVAR, MEMBERSHIP

_MATES = 2  # of each sampled record in each of its classes, on average
_FROM_EACH_CLASS = 3


class ProbedPredictor(NamedTuple):
    """A trait's mean, whose `part` is '', or its log variance or membership."""

    trait: int
    part: str


def probed_predictors(problem: Problem) -> list[ProbedPredictor]:
    """Every trait's mean, in order, and then the others that have random effects."""
    means = [ProbedPredictor(at, "") for at in range(len(problem.families))]
    others = [
        ProbedPredictor(at, part)
        for at, trait in enumerate(problem.model.trait)
        for part in (LOGVAR, MEMBERSHIP)
        if trait.formulas[part].random
    ]
    return means + others


def sample_rows(problem: Problem, size: int, rng: np.random.Generator) -> np.ndarray:
    """About `size` records of each kind, with a few others from each of their levels and of their fixed classes."""
    records = problem.records
    kinds = [np.flatnonzero(observed) for observed in records.observed]
    kinds += [
        np.flatnonzero(term.arrays.grouping.cell >= 0) for term in problem.terms if term.arrays.grouping.is_partial
    ]
    seeds = [rng.choice(rows, max(size // len(kinds), _FROM_EACH_CLASS)) for rows in kinds]
    for labelled in problem.families:
        seeds += [rng.choice(rows, _FROM_EACH_CLASS) for _, rows in labelled.variance.class_rows(records)]
    rows = np.concatenate(seeds)
    groupings = [term.arrays.grouping for term in problem.terms]
    rows = np.concatenate([rows, *(_mates(rows, grouping.cell, grouping.size, rng) for grouping in groupings)])
    groupings = [factor.grouping for factor in problem.fixed.factors]
    rows = np.concatenate([rows, *(_mates(rows, grouping.cell, grouping.size, rng) for grouping in groupings)])
    return np.unique(rows)


def _mates(rows: np.ndarray, classes: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    wanted = np.append(_MATES * np.bincount(classes[rows] + 1, minlength=size + 1)[1:], 0)
    candidates = np.flatnonzero((wanted > 0)[classes])
    of_candidates = classes[candidates]
    category_probabilities = wanted[of_candidates] / np.bincount(of_candidates, minlength=size)[of_candidates]
    return candidates[rng.random(len(candidates)) < category_probabilities]


class FixedPart:
    """One predictor's fixed effects in some rows, which may repeat. Columns are 0 where the trait has no record."""

    def __init__(self, problem: Problem, predictor: ProbedPredictor, rows: np.ndarray) -> None:
        self._is_seen = problem.records.observed[predictor.trait, rows]
        seen = rows[self._is_seen]
        none = sparse.csr_array((len(seen), 0))
        if predictor.part:
            labelled = problem.families[predictor.trait]
            side = labelled.variance if predictor.part == LOGVAR else labelled.membership
            is_free = predictor.part != LOGVAR or not labelled.parameters.restraints[VarianceRatios.key]
            dense = np.vstack([np.ones(len(seen)), side.columns[:, seen] * is_free])
            self._levels = LevelRegression(none, Absorber(none))
        else:
            basis = problem.fixed.bases[predictor.trait]
            places = np.searchsorted(np.flatnonzero(basis.rows), seen)
            dense = basis.columns[:, places]
            absorber, *others = [none] * (not basis.absorbs) + _free_levels(basis, places)
            self._levels = LevelRegression(sparse.hstack([none, *others], format="csr"), Absorber(absorber))
        left = self._levels.residuals(dense)
        self._orthonormal = np.linalg.qr(left[independent_columns(left, np.linalg.norm(dense, axis=1))].T)[0]

    def residuals(self, columns: np.ndarray) -> np.ndarray:
        left = columns[:, self._is_seen]
        for _ in range(2):
            left = self._levels.residuals(left)
            left = left - (left @ self._orthonormal) @ self._orthonormal.T
        residuals = np.zeros(columns.shape)
        residuals[:, self._is_seen] = left
        return residuals

    def fitted(self, columns: np.ndarray) -> np.ndarray:
        return columns * self._is_seen - self.residuals(columns)


def _free_levels(basis: Basis, places: np.ndarray) -> list[sparse.csr_array]:
    """Each set's columns in these of the trait's records, for the levels that occur there and are not held at 0."""
    matrices = []
    for level_set, free in zip(basis.sets, basis.free, strict=True):
        levels, codes = np.unique(level_set.codes[places], return_inverse=True)
        entries = level_set.values[places], (np.arange(len(places)), codes)
        matrices.append(sparse.csr_array(entries, shape=(len(places), len(levels)))[:, free[levels]])
    return matrices
