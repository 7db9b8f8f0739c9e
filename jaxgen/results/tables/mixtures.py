"""Warnings that a mixture has more components than its records support."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from jaxgen.design.families import LabelledFamily
from jaxgen.estimands.parameters.named import NamedValues

_FEWEST_RECORDS = 3
_LEAST_PROPORTION = 5e-4
_LEAST_GAP = 0.1  # in SDs of the records
_LOW_QUANTILE = 0.025  # of the draws
_ADVICE = "The records support fewer components."


def mixture_warnings(families: list[LabelledFamily], parameters: NamedValues) -> Iterator[str]:
    for family in families:
        if family.trait.mixture_size > 1:
            yield from _empty_components(family, parameters)
            yield from _merged_components(family, parameters)


def _empty_components(family: LabelledFamily, parameters: NamedValues) -> Iterator[str]:
    name = family.trait.name
    records = family.arrays.count.sum()
    for number in range(1, family.trait.mixture_size + 1):
        proportion = np.quantile(parameters[f"proportion[{name}.{number}]"], _LOW_QUANTILE)
        if proportion < max(_FEWEST_RECORDS / records, _LEAST_PROPORTION):
            members = proportion * records
            yield f"Component {number} of {name} empties: some draws give it {members:.1f} records. {_ADVICE}"


def _merged_components(family: LabelledFamily, parameters: NamedValues) -> Iterator[str]:
    name = family.trait.name
    shifts = [np.zeros(1)]  # the others are measured from the first component
    shifts += [parameters[f"shift[{name}.{number}]"] for number in range(2, family.trait.mixture_size + 1)]
    for number, (lower, upper) in enumerate(pairwise(shifts), 1):
        if np.quantile(upper - lower, _LOW_QUANTILE) < _LEAST_GAP * family.unit:
            yield f"Components {number} and {number + 1} of {name} have nearly the same mean in some draws. {_ADVICE}"
