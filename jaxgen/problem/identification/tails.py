"""Whether scores can show the degrees of freedom ν of their liability's errors."""

import pandas as pd

from jaxgen.design.families import LabelledFamily
from jaxgen.design.fixed.basis import Basis
from jaxgen.errors import InputError
from jaxgen.problem.identification.estimated import EstimatedParameters
from jaxgen.records.records import Records
from jaxgen.spec.trait import Trait


def require_identified_tails(
    records: Records, bases: list[Basis], families: list[LabelledFamily], estimated: EstimatedParameters
) -> None:
    """Refuse a ν for which the scores leave no degree of freedom.

    Without random effects, scores show only the probabilities of the categories for each distinct kind of record. The
    other parameters may be just as many as those.
    """
    for index, family in enumerate(families):
        trait = family.trait
        nu = f"nu[{trait.name}]"
        estimates_nu = family.arrays.estimates_nu and not estimated.is_stated(nu)
        has_random_effects = trait.random or trait.scalings or not family.arrays.is_alone
        if not family.arrays.is_liability or not estimates_nu or has_random_effects:
            continue
        threshold_count = len(records.categories[index]) - 1
        probability_count = _distinct_record_count(index, trait, records) * threshold_count

        thresholds = [f"threshold[{trait.name}.{number}]" for number in range(2, threshold_count + 1)]
        free_threshold_count = sum(not estimated.is_stated(threshold) for threshold in thresholds)
        ratio_count = sum(ratio.trait == index for ratio in estimated.ratios)
        if probability_count == bases[index].rank + free_threshold_count + ratio_count:
            raise InputError(
                f"The model is not identified: the other parameters of {trait.name} fit the share of each score in "
                f"each class exactly, whatever {nu} is. Give 'nu' a value, or remove 'tails'."
            )


def _distinct_record_count(index: int, trait: Trait, records: Records) -> int:
    """The number of combinations of explanatory values and weight among a trait's records."""
    explanatory = [column for column in trait.columns[1:] if column != trait.count]
    codes = {column: records.table[column].codes for column in explanatory}
    table = pd.DataFrame(codes | {"": records.weight[index]})
    return len(table[records.observed[index]].drop_duplicates())
