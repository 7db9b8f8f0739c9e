"""What breeding values are measured from: the common level of the groups, and where a base's mean goes."""

import numpy as np
from scipy import sparse

from jaxgen.design.covariances.components import Component
from jaxgen.design.fixed.effects import FixedEffects
from jaxgen.design.random import LabelledTerm
from jaxgen.estimands.effects.report import CommonLevel
from jaxgen.records.records import Records
from jaxgen.spec.trait import LOGVAR


def common_level(term: LabelledTerm) -> CommonLevel | None:
    """The mean of the unknown-parent groups, each weighted by its share of the genes behind the records."""
    if not term.groups:
        return None
    levels = np.concatenate([term.by_row(k) for k in range(len(term.matrix.components))])
    records = np.bincount(term.held[levels[levels >= 0]], minlength=term.size)

    shares = np.array(term.relationship.gene_shares())
    return CommonLevel(term.relationship.group_contributions(records) / (records @ shares), shares)


def covariate_of(component: Component, records: Records) -> np.ndarray:
    """What multiplies a component's effects in each of its trait's records."""
    return records.covariates(component.variables)[component.slope][records.observed[component.trait]]


def into_fixed_effects(components: list[Component], fixed: FixedEffects, records: Records) -> sparse.csr_array:
    """What a base mean of 1 in each component adds to each row of the table of fixed effects.

    Its column is empty where the fixed terms cannot stand for it, as with a slope that has no fixed regression.
    """
    vectors = np.zeros((fixed.size, len(components)))
    for k, component in enumerate(components):
        covariate = covariate_of(component, records)
        coordinates, left = fixed.bases[component.trait].fit(covariate)
        if not component.part and np.linalg.norm(left) <= 1e-8 * np.linalg.norm(covariate):
            vectors[:, k] = fixed.placed(component.trait, coordinates) / records.units[component.trait]
    return sparse.csr_array(_without_rounding(fixed.contrasts.matrix @ _without_rounding(vectors)))


def _without_rounding(columns: np.ndarray) -> np.ndarray:
    return columns * (abs(columns) > 1e-10 * abs(columns).max(axis=0, initial=0))


def into_average_record(trait: int, components: list[Component], records: Records) -> np.ndarray:
    """What a base mean of 1 in each component adds to a trait's average predictor, and to its log variance."""
    additions = np.zeros((2, len(components)))
    for k, component in enumerate(components):
        if component.trait == trait and component.part in ("", LOGVAR):
            additions[int(component.part == LOGVAR), k] = covariate_of(component, records).mean()
    return additions
