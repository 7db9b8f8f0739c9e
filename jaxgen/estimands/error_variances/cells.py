"""What the records say about each cell of a genetic term, once the other effects have been allowed for."""

from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy import linalg

from jaxgen.design.random import LabelledTerm
from jaxgen.linalg.ordering import sums_by_code
from jaxgen.model.fixed_terms import Factor
from jaxgen.model.grouping import Grouping

_ALL_BUT_ROUNDING = 1e-9


class CellInformation(NamedTuple):
    """An animal's effects are its `genetic_count` genetic ones, and then any such as its permanent environment.

    They are `root` times standardised ones. Effect j reaches a cell from the animal `animals[links[j]]`, which is a
    reported level or −1. `weights` is the precision that a cell's records give the effects that reach it.
    """

    animals: Int[np.ndarray, "link cell"]
    links: list[int]
    root: Float[np.ndarray, "effect effect"]
    genetic_count: int
    weights: Float[np.ndarray, "effect effect cell"]


class _Incidence(NamedTuple):
    """How one effect enters the rows: it adds to a `predictor`, times a `covariate`, through a `level` or −1."""

    predictor: int
    covariate: Float[np.ndarray, " row"]
    level: Int[np.ndarray, " row"]


class WorkingModel(NamedTuple):
    """A linear mixed model that is much like the one fitted, with these `roots` of the terms' covariance matrices."""

    terms: list[LabelledTerm]
    roots: list[np.ndarray]
    factors: tuple[Factor, ...]
    weights: Float[np.ndarray, "predictor predictor row"]


def cell_information(model: WorkingModel, genetic: int, family_of_row: np.ndarray | None = None) -> CellInformation:
    """That of the term with index `genetic`. With `family_of_row`, a family is contrasted only with others."""
    terms, roots, factors, weights = model
    term = terms[genetic]
    links = list(term.arrays.links)
    of_animals = _incidences(term)
    animal_roots = [roots[genetic]]
    absorbed = [(incidence, 0.0) for factor in factors for incidence in _incidences_of_factor(factor)]
    for other, root in zip(terms, roots, strict=False):
        if other is term:
            continue
        link = _link_with_same_levels(other, term)
        if link is None:
            absorbed += zip(_incidences(other), 1 / (root**2).sum(axis=1).clip(_ALL_BUT_ROUNDING), strict=True)
        else:
            links += [link] * len(root)
            of_animals += _incidences(other)
            animal_roots.append(root)

    kept_roots = np.sqrt(_shares_kept(weights, absorbed, family_of_row))
    cell_weights = _summed_by_cell(term.arrays.grouping, of_animals, weights * kept_roots * kept_roots[:, None])
    animals = np.append(term.held, -1)[np.array(term.arrays.levels)]
    return CellInformation(animals, links, linalg.block_diag(*animal_roots), len(roots[genetic]), cell_weights)


def _incidences(term: LabelledTerm) -> list[_Incidence]:
    features = enumerate(term.arrays.features)
    return [_incidence(term.arrays.grouping, feature, term.by_row(component)) for component, feature in features]


def _incidences_of_factor(factor: Factor) -> list[_Incidence]:
    grouping = factor.grouping
    return [_incidence(grouping, feature, np.asarray(grouping.cell)) for feature in range(len(grouping.predictors))]


def _incidence(grouping: Grouping, feature: int, level: np.ndarray) -> _Incidence:
    covariate = 1.0 if grouping.covariates is None else grouping.covariates[feature]
    return _Incidence(grouping.predictors[feature], covariate * (level >= 0), level)


def _link_with_same_levels(other: LabelledTerm, genetic: LabelledTerm) -> int | None:
    """The genetic link whose animals are another term's levels, as those of a permanent environment are."""
    if not other.is_independent:
        return None
    level_of_row = other.by_row(0)
    for link in dict.fromkeys(genetic.arrays.links):
        animal_of_row = genetic.by_row(genetic.arrays.links.index(link))
        has_both = (level_of_row >= 0) & (animal_of_row >= 0)
        levels, animals = level_of_row[has_both], animal_of_row[has_both]
        if has_both.any() and _determines(levels, animals) and _determines(animals, levels):
            return link
    return None


def _determines(codes: np.ndarray, other_codes: np.ndarray) -> bool:
    other_of_code = np.zeros(codes.max() + 1, other_codes.dtype)
    other_of_code[codes] = other_codes
    return bool((other_of_code[codes] == other_codes).all())


def _shares_kept(
    weights: np.ndarray, absorbed: list[tuple[_Incidence, float]], family_of_row: np.ndarray | None
) -> Float[np.ndarray, "predictor row"]:
    """The share of its weight that a record keeps, given effects with these prior precisions.

    The error of each such effect, as the other families in its level estimate it, adds to the family's residual. So a
    family of m among n equal records in a fixed class keeps 1 − m/n. Without families, m is 1.
    """
    added_variance = np.zeros(weights.shape[1:])  # in units of the residual's
    for (predictor, covariate, level), prior_precision in absorbed:
        of_record = weights[predictor, predictor] * covariate**2
        of_family = of_record
        if family_of_row is not None:
            family_in_level, _ = pd.factorize(family_of_row * np.int64(level.max() + 2) + level)
            of_family = _totals(family_in_level, of_record)
        of_others = _totals(level + 1, of_record) - of_family
        added_variance[predictor] += of_family / np.maximum(of_others + prior_precision, _ALL_BUT_ROUNDING)
    return 1 / (1 + added_variance)


def _totals(codes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each row, the sum over the rows with its code."""
    return np.bincount(codes, values)[codes]


def _summed_by_cell(grouping: Grouping, effects: list[_Incidence], weights: np.ndarray) -> np.ndarray:
    sums = np.zeros((len(effects), len(effects), grouping.size), np.float32)
    for (a, first), (b, second) in combinations_with_replacement(enumerate(effects), 2):
        by_row = weights[first.predictor, second.predictor] * first.covariate * second.covariate
        sums[a, b] = sums[b, a] = sums_by_code(np.asarray(grouping.cell), by_row, grouping.size)
    return sums
