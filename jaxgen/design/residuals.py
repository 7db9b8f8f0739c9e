"""The residual covariance matrix R, and the rows' patterns of missing traits and numbers of items."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd

from jaxgen.design.covariances.components import Component
from jaxgen.design.covariances.matrix import CovarianceMatrix, resolve_matrix
from jaxgen.design.covariances.patterns import Pattern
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
    """The residuals' arrays for the sampler, and R with its labels."""
    # R is the covariance at weight 1 and for one item, so that large weights make it large. Its default prior follows.
    typical_scales = np.sqrt(np.mean(records.weight * records.items, axis=1, where=records.observed))
    typical_scales[list(records.latent_outcomes)] = 1
    matrix = _residual_matrix(model, records, fixed, stated, records.units * typical_scales)

    # A mean's number of items enters the patterns only if its trait is on a path. Any other mean is merely weighted.
    paths = _paths_to_means(model, matrix.pattern)
    is_on_path = np.isin(range(len(model.trait)), paths)
    items_in_patterns = np.where(is_on_path[:, None], records.items, 1)
    pattern_of_row, patterns = _patterns(records.observed, items_in_patterns, paths)
    scale = np.sqrt(records.weight * records.items / items_in_patterns) / typical_scales[:, None]
    return Residuals(scale, pattern_of_row, patterns, matrix.prior), matrix


def _patterns(observed: np.ndarray, items: np.ndarray, paths: Pairs) -> tuple[np.ndarray, Patterns]:
    """Each row's pattern, and the patterns. Rows share one if they have the same traits and numbers of items."""
    pattern_of_row = np.zeros(observed.shape[1], int)
    for items_of_trait in np.where(observed, items, 0):
        codes, distinct = pd.factorize(items_of_trait)
        pattern_of_row = pd.factorize(pattern_of_row * len(distinct) + codes)[0]
    _, first_rows, counts = np.unique(pattern_of_row, return_index=True, return_counts=True)
    shrinkage = items[:, first_rows].T ** -0.5 if (items != 1).any() else None
    is_complete = shrinkage is None and bool(observed.all())
    return pattern_of_row, Patterns(observed[:, first_rows], counts.astype(float), shrinkage, paths, is_complete)


def _residual_matrix(
    model: Model, records: Records, fixed: FixedEffects, stated: Stated, units: np.ndarray
) -> CovarianceMatrix:
    _, section = model.covariance_section(RESIDUAL)
    if section.matrix is not None:
        key = "covariance", RESIDUAL, section.matrix_key
        raise KeyProblem(key, "residuals are independent. Give it to a random term.")

    observed = records.observed
    trait_count = len(observed)
    components = _components(model, records, units)
    # The fixed effects use up some records, so the trait with the fewest degrees of freedom sets the count of levels.
    degrees_of_freedom = min(int(basis.rows.sum()) - basis.rank for basis in fixed.bases)
    ordinal_traits = list(records.categories)
    is_uneven = trait_count > 1 and (not observed.all() or (records.items != 1).any())
    matrix = resolve_matrix(
        model,
        stated,
        RESIDUAL,
        components,
        degrees_of_freedom + 1,
        _never_together(observed),
        ordinal_traits,
        is_uneven,
    )
    if matrix.known_root is not None:
        _check_unit_variances(matrix.known_root, ordinal_traits, model.names)
    is_fixed_by_liabilities = matrix.prior is None and section.known is None and len(ordinal_traits) == trait_count
    return replace(matrix, description="1, for the liability") if is_fixed_by_liabilities else matrix


def _components(model: Model, records: Records, units: np.ndarray) -> list[Component]:
    """Each trait's residual. If it differs between a mixture's components, R holds that of the first."""
    components = []
    for trait_index, (trait, unit) in enumerate(zip(model.trait, units, strict=True)):
        prefix = f"{trait.name}.1" if RESIDUAL in trait.by_component else trait.name
        components.append(Component(f"{prefix}.{RESIDUAL}", trait_index, RESIDUAL, unit, records.stretch(trait_index)))
    return components


def _never_together(observed: np.ndarray) -> list[tuple[int, int]]:
    """The pairs of traits that share no row, so that the records say nothing about their residual covariance."""
    pairs = combinations(range(len(observed)), 2)
    return [(first, second) for first, second in pairs if not (observed[first] & observed[second]).any()]


def _check_unit_variances(known_root: np.ndarray, ordinal_traits: list[int], names: list[str]) -> None:
    for trait in ordinal_traits:
        variance = (known_root[trait] ** 2).sum()
        if not np.isclose(variance, 1):
            reason = f"{names[trait]} is ordinal, so its residual variance is 1. Rescale the other variances."
            raise KeyProblem(("covariance", RESIDUAL, "known"), reason)


def _paths_to_means(model: Model, pattern: Pattern) -> Pairs:
    """The paths that explain the part of a mean's residual that does not shrink with its number of items.

    In a recursion they come from its causes. Otherwise they come from all correlated traits that are not means.
    """
    is_mean = [bool(trait.mean_of) for trait in model.trait]
    if not any(is_mean):
        return ()
    recursive_traits = model.recursive_traits
    paths = list(pattern.paths)
    for pair in pattern.pairs:
        for cause, effect in (pair, pair[::-1]):
            if is_mean[effect] and effect not in recursive_traits and not is_mean[cause]:
                paths.append((cause, effect))
    return tuple(paths)
