"""The residual covariance matrix, and the rows' patterns of missing traits and numbers of items."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd

from jaxgen.design.covariances.components import Component
from jaxgen.design.covariances.matrix import CovarianceMatrix, resolve_matrix
from jaxgen.design.fixed.effects import FixedEffects
from jaxgen.model.covariances.forms import Pairs
from jaxgen.model.covariances.residuals import Patterns, Residuals
from jaxgen.parameters.stated import Stated
from jaxgen.records.records import Records
from jaxgen.spec.model import RESIDUAL, Model
from jaxgen.spec.section import KeyProblem


def build_residuals(
    model: Model, records: Records, fixed: FixedEffects, stated: Stated
) -> tuple[Residuals, CovarianceMatrix]:
    # R is the covariance at weight 1 and for one item, so that large weights make it large. Its default prior follows.
    typical = np.sqrt(np.mean(records.weight * records.items, axis=1, where=records.observed))
    typical[list(records.hidden)] = 1
    matrix = _matrix(model, records, fixed, stated, typical)

    paths = _paths_to_means(model, matrix)
    is_tied = np.isin(range(len(model.trait)), paths)[:, None]  # any other mean is merely weighted
    items, pattern = np.where(is_tied, records.items, 1), np.zeros(len(records), int)
    for own in np.where(records.observed, items, 0):
        codes, distinct = pd.factorize(own)
        pattern = pd.factorize(pattern * len(distinct) + codes)[0]
    _, first, counts = np.unique(pattern, return_index=True, return_counts=True)
    shrinkage = items[:, first].T ** -0.5 if (items != 1).any() else None
    complete = shrinkage is None and bool(records.observed.all())
    patterns = Patterns(records.observed[:, first], 1.0 * counts, shrinkage, paths, complete)
    scale = np.sqrt(records.weight * records.items / items) / typical[:, None]
    return Residuals(scale, pattern, patterns, matrix.prior), matrix


def _matrix(
    model: Model, records: Records, fixed: FixedEffects, stated: Stated, typical: np.ndarray
) -> CovarianceMatrix:
    observed, components, given = records.observed, [], model.covariance_section(RESIDUAL)[1]
    for at, (trait, unit) in enumerate(zip(model.trait, records.units * typical, strict=True)):
        stem = f"{trait.name}{'.1' * (RESIDUAL in trait.by_component)}.{RESIDUAL}"
        components.append(Component(stem, at, RESIDUAL, unit, records.stretch(at)))
    if given.matrix is not None:
        key = "covariance", RESIDUAL, given.matrix_key
        raise KeyProblem(key, "residuals are independent. Give it to a random term.")
    apart = [(a, b) for a, b in combinations(range(len(observed)), 2) if not (observed[a] & observed[b]).any()]
    freedom = min(int(rows.sum()) - basis.rank + 1 for rows, basis in zip(observed, fixed.bases, strict=True))
    is_uneven = len(observed) > 1 and (not observed.all() or (records.items != 1).any())
    matrix = resolve_matrix(model, stated, RESIDUAL, components, freedom, apart, list(records.categories), is_uneven)
    for at in records.categories:
        if matrix.known_root is not None and not np.isclose((matrix.known_root[at] ** 2).sum(), 1):
            reason = f"{model.names[at]} is ordinal, so its residual variance is 1. Rescale the other variances."
            raise KeyProblem(("covariance", RESIDUAL, "known"), reason)
    is_liability = matrix.prior is None and len(records.categories) == len(observed) and given.known is None
    return replace(matrix, description="1, for the liability") if is_liability else matrix


def _paths_to_means(model: Model, matrix: CovarianceMatrix) -> Pairs:
    """What explains the part of a mean that does not shrink: its causes, or else all traits that are no means."""
    is_mean, recursive = [bool(trait.mean_of) for trait in model.trait], {t for arrow in model.arrows for t in arrow}
    both_ways = [own for pair in matrix.pattern.pairs for own in (pair, pair[::-1])]
    implied = [(a, b) for a, b in both_ways if is_mean[b] and b not in recursive and not is_mean[a]]
    return (*matrix.pattern.paths, *implied) if any(is_mean) else ()
