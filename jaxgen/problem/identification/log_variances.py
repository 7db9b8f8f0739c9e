"""Random effects on residual variances that fixed effects can stand in for, level by level."""

from collections.abc import Iterator

import numpy as np

from jaxgen.design.families import LabelledFamily
from jaxgen.design.random import LabelledTerm
from jaxgen.families.outcomes.ordinal import Thresholds
from jaxgen.linalg.aliasing import SMALLEST_SHARE
from jaxgen.problem.identification.confounding import Confounding
from jaxgen.problem.identification.estimated import EstimatedParameters
from jaxgen.problem.identification.probes import Probes
from jaxgen.problem.identification.unknowns import CovarianceEntry, Rescaling, ScalingAlpha
from jaxgen.spec.trait import LOGVAR


def find_spanned_scaling(
    families: list[LabelledFamily], estimated: EstimatedParameters, probes: Probes
) -> Confounding | None:
    """The first scaling whose levels the fixed terms of `variance` take up, so that a contrast sums to 0 in each."""
    for contrasts, (trait, part) in zip(probes.contrasts, probes.predictors, strict=True):
        if part != LOGVAR:
            continue
        for alpha, level_by_row in _estimated_alphas(families[trait], estimated):
            sums_by_level = np.bincount(level_by_row[probes.rows] + 1, contrasts[0])
            if abs(sums_by_level).max() < SMALLEST_SHARE:
                return Confounding(alpha)
    return None


def find_mimicked_log_variance(
    families: list[LabelledFamily],
    terms: list[LabelledTerm],
    estimated: EstimatedParameters,
    probes: Probes,
    rng: np.random.Generator,
) -> Confounding | None:
    """The first random effect on a binary trait's variance that its fixed effects can undo, level by level.

    That can happen only if the trait shares no rows with another, and has no random effects on its mean.
    """
    for trait, family in enumerate(families):
        is_binary = family.arrays.is_liability and not family.parameters.count(Thresholds.key)
        if not is_binary or family.trait.terms.random or not family.arrays.is_alone:
            continue
        means = probes.arbitrary_means(trait, rng)
        for parameter, level_by_row in _estimated_spreads(trait, family, terms, estimated):
            factor_by_level = rng.standard_normal(level_by_row.max() + 1)
            scaled_means = means * factor_by_level[level_by_row[probes.rows]]
            beyond_fixed_effects = probes.fixed_parts[trait].residuals(scaled_means)
            if np.linalg.norm(beyond_fixed_effects) <= SMALLEST_SHARE * np.linalg.norm(scaled_means):
                return Confounding(parameter, mimics=[Rescaling(trait, "", is_uniform=False)])
    return None


def _estimated_alphas(
    family: LabelledFamily, estimated: EstimatedParameters
) -> Iterator[tuple[ScalingAlpha, np.ndarray]]:
    """Each α of a trait that is not stated, with the level of its scaling in every row."""
    for factor, level_by_row in zip(family.scalings, family.arrays.scalings, strict=True):
        name = f"alpha[{family.trait.name}.{factor}]"
        if not estimated.is_stated(name):
            yield ScalingAlpha(name), level_by_row


def _estimated_spreads(
    trait: int, family: LabelledFamily, terms: list[LabelledTerm], estimated: EstimatedParameters
) -> Iterator[tuple[ScalingAlpha | CovarianceEntry, np.ndarray]]:
    """Each estimated parameter of the spread of a trait's residual variances, with its term's level in every row."""
    yield from _estimated_alphas(family, estimated)
    for entry in estimated.entries:
        if entry.is_variance and entry.first.trait == trait and entry.first.part == LOGVAR:
            yield entry, entry.level_by_row(terms)
