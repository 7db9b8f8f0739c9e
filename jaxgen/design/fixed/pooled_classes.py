"""The priors of a trait's large fixed factors, where its records alone would not bound their effects."""

import numpy as np

from jaxgen.design.fixed.effects import FixedEffects
from jaxgen.families.modifiers.pooling import PooledClasses
from jaxgen.records.records import Records
from jaxgen.spec.trait import Trait

# A class's level is N(μ, S²), with μ ~ N(0, V S²) and S² ~ b / χ²(ν).
POOLED_MEAN_VARIANCE = 100.0  # V
POOLED_SQUARES = 0.05  # b
POOLED_DF = 1.0  # ν


def pooled_classes(trait_index: int, trait: Trait, records: Records, fixed: FixedEffects) -> tuple[PooledClasses, ...]:
    """A prior for each of the trait's sets of levels. There are none if its priors are flat or it is a mixture."""
    if trait_index not in fixed.traits_with_priors or trait.mixture_size > 1:
        return ()
    basis = fixed.bases[trait_index]
    centre = _typical_predictors(trait_index, records, fixed)
    mean_variance, spread_squares, spread_df = np.array([POOLED_MEAN_VARIANCE, POOLED_SQUARES, POOLED_DF])
    priors = []
    for level_set, is_free in zip(basis.sets, basis.free, strict=True):
        if not is_free.any():
            continue
        index_among_free = np.where(is_free, np.cumsum(is_free) - 1, -1)
        cell = np.full(len(records), -1, np.int32)
        cell[basis.rows] = index_among_free[level_set.codes]
        covariate = fixed.on_all_rows(trait_index, level_set.values) * (cell >= 0)
        squares = np.bincount(cell + 1, covariate**2)[1:]
        priors.append(PooledClasses(cell, covariate, squares, centre, mean_variance, spread_squares, spread_df))
    return tuple(priors)


def _typical_predictors(trait: int, records: Records, fixed: FixedEffects) -> np.ndarray:
    """What each row's linear predictor would be, in the sampler, if the row were like the average record."""
    if trait in records.latent_outcomes:
        return np.full(len(records), fixed.typical_latent(trait))
    rows = fixed.bases[trait].rows
    values = records.transformed_response[trait] / records.units[trait]
    # The sampler's response lacks a least-squares fit, so its predictors do too.
    return rows * (values[rows].mean() - values + fixed.response[trait])
