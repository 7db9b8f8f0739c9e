"""The priors of the fixed effects, thresholds and cuts that lie on a latent scale."""

from collections.abc import Iterator

import numpy as np

from jaxgen.design.families import LabelledFamily
from jaxgen.design.fixed.basis import typical_sizes
from jaxgen.design.fixed.effects import FixedEffects
from jaxgen.design.fixed.submodel_terms import SUBMODEL_SD
from jaxgen.design.random import LabelledTerm
from jaxgen.design.variance_shares import split
from jaxgen.families.outcomes.ordinal import GAP_SD, Thresholds
from jaxgen.model.location_priors import EffectsPrior, LocationPrior, MembershipPrior, TotalVariance
from jaxgen.records.records import Records
from jaxgen.spec.trait import MEMBERSHIP

COLUMN_SD = 5.0  # of each orthogonalised contrast of the small terms


def location_priors(
    records: Records, fixed: FixedEffects, terms: list[LabelledTerm], families: list[LabelledFamily]
) -> Iterator[LocationPrior]:
    for trait, labelled in enumerate(families):
        if trait in fixed.with_priors:
            yield _effects_prior(trait, labelled, _total_variance(trait, labelled, terms, records), fixed)
        if labelled.trait.has_membership:
            total_variance = TotalVariance(_weights(trait, MEMBERSHIP, terms, records), np.float64(1), None)
            precision = np.append(labelled.membership.precision, np.full(labelled.trait.mixed - 1, SUBMODEL_SD**-2))
            yield MembershipPrior(trait, total_variance, np.zeros_like(precision), precision)


def _effects_prior(
    trait: int, labelled: LabelledFamily, total_variance: TotalVariance, fixed: FixedEffects
) -> EffectsPrior:
    """A threshold that is stated keeps its gap's prior on the residual's scale, in which it was stated."""
    columns = fixed.dense_columns(trait)
    of_columns = (typical_sizes(fixed.bases[trait].columns) / COLUMN_SD) ** 2
    thresholds = Thresholds.key if Thresholds.key in labelled.parameters.sets else None
    stated = len(labelled.parameters.restraints.get(Thresholds.key, ()))
    of_gaps = GAP_SD**-2 * (np.arange(labelled.parameters.count(Thresholds.key)) >= stated)
    centre = np.append(fixed.typical[columns], np.zeros_like(of_gaps))
    return EffectsPrior(trait, total_variance, centre, np.append(of_columns, of_gaps), columns, thresholds)


def _total_variance(trait: int, labelled: LabelledFamily, terms: list[LabelledTerm], records: Records) -> TotalVariance:
    if not labelled.arrays.is_liability:
        return TotalVariance({}, np.float64(1), None)
    rows = records.observed[trait]
    residual = np.average(1 / (records.weight[trait] * records.items[trait])[rows], weights=records.count[rows])
    widening = None if labelled.arrays.has_fixed_scale else labelled.error_width
    return TotalVariance(_weights(trait, "", terms, records), np.float64(residual), widening)


def _weights(trait: int, part: str, terms: list[LabelledTerm], records: Records) -> dict[int, np.ndarray]:
    """What each entry of each term's matrix, in the sampler's units, adds to the variance of a record."""
    in_users_units = split(terms, trait, [part], records, None).total
    return {at: weights * np.outer(*[terms[at].matrix.units] * 2) for at, weights in in_users_units.items()}
