"""Codes for no value, like -999 and 0, in a column of measurements.

Throughout, `distinct` holds the column's different values in rising order, and `counts` how many rows have each.
"""

from typing import NamedTuple, Self

import numpy as np

NINES = np.array(
    [float(f"{sign}{'9' * whole}.{'9' * decimals}") for sign in "+-" for whole in range(1, 11) for decimals in range(4)]
)
"""9, 99, -999, 99.9 and the like."""

ENOUGH_VALUES = 8  # to show what a column's values are like
APART_SDS = 3  # beyond the other values

_ENOUGH_ROWS = 20  # to show that a short code like 9 is no measurement
_REPEATED = 3  # rows with one value, or times as many as its neighbours have
_OUTER_VALUES = 3  # at each end of the range
_NEIGHBOURS = 5  # on each side of a value
_FINE_STEPS = 25  # of the scale, between a value and the mean
_FINE_STEP = 0.1


class _Bulk(NamedTuple):
    """The rising `values` that are not suspected of being codes, and the number, mean and SD of their rows."""

    values: np.ndarray
    row_count: int
    mean: float
    sd: float

    @classmethod
    def of(cls, values: np.ndarray, counts: np.ndarray) -> Self:
        mean = np.average(values, weights=counts)
        variance = np.average((values - mean) ** 2, weights=counts)
        return cls(values, counts.sum(), mean, np.sqrt(variance))


def codes_among_measurements(distinct: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Which of the distinct values are codes for no value."""
    is_suspect = _suspects(distinct, counts)
    is_code = np.zeros(len(distinct), bool)
    if np.count_nonzero(~is_suspect) >= 2:
        bulk = _Bulk.of(distinct[~is_suspect], counts[~is_suspect])
        for index in np.flatnonzero(is_suspect).tolist():
            is_code[index] = _is_code(index, distinct, counts, bulk)
    return is_code


def _suspects(distinct: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Which values could be codes: nines, 0 and -1, and an outer value that recurs while its neighbours are rare."""
    is_suspect = np.isin(distinct, [*NINES, 0, -1])
    indices = range(len(distinct))
    for index in {*indices[:_OUTER_VALUES], *indices[-_OUTER_VALUES:]}:
        neighbours_count = _median_count_of_neighbours(counts, index)
        is_suspect[index] |= neighbours_count <= 2 and counts[index] >= _REPEATED * neighbours_count
    if np.count_nonzero(~is_suspect) < 2:  # as for scores of 0 and 1
        is_suspect &= abs(distinct) > 1
    return is_suspect


def _is_code(index: int, distinct: np.ndarray, counts: np.ndarray, bulk: _Bulk) -> bool:
    """Whether a suspect value is a code. The more it looks like one, the less far it need stand from the bulk."""
    value = distinct[index]
    gap = abs(value - np.clip(value, bulk.values[0], bulk.values[-1]))
    deviation = abs(value - bulk.mean)
    is_repeated = counts[index] >= _REPEATED
    is_apart = gap > APART_SDS * bulk.sd and (is_repeated or gap > deviation / 2)
    is_only_negative = value < 0 <= bulk.values[0]

    if value in NINES and abs(value) >= 99:
        is_spike = counts[index] >= _REPEATED * _median_count_of_neighbours(counts, index)
        is_ceiling = value > bulk.values[-1]  # as where days in milk stop at 999
        is_in_tail = abs(value) > 100 and deviation > APART_SDS * bulk.sd
        is_spike_in_tail = is_spike and is_in_tail and not is_ceiling
        return is_apart or is_only_negative or is_spike_in_tail or (is_repeated and gap > bulk.sd)

    # A single whole number can land on a small code by chance, unless the scale is fine.
    step = np.median(np.diff(bulk.values))
    may_be_chance = not is_repeated and deviation < _FINE_STEPS * step
    if value in (-1, -9) and is_only_negative:
        next_value = distinct[index + 1]
        is_detached = next_value - value >= 2 * step or next_value > 0
        is_telling = is_repeated or value == -9 or step < _FINE_STEP
        return (is_apart and not may_be_chance) or (is_detached and is_telling)
    if value in NINES:
        return is_apart and is_repeated and bulk.row_count >= _ENOUGH_ROWS
    is_telling = is_repeated or (value == 0 and not may_be_chance)
    return is_apart and is_telling and len(bulk.values) >= ENOUGH_VALUES


def _median_count_of_neighbours(counts: np.ndarray, index: int) -> float:
    below = counts[max(index - _NEIGHBOURS, 0) : index]
    above = counts[index + 1 : index + 1 + _NEIGHBOURS]
    return np.median(np.append(below, above))
