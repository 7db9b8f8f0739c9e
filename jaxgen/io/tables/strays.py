"""Numbers that cannot be measurements like the rest of their column: codes for no value, and slips of the pen."""

from typing import NamedTuple, Self

import numpy as np

from jaxgen.io.tables.faults import Fault
from jaxgen.io.tables.table import Column

NINES = np.array(
    [float(f"{sign}{'9' * whole}.{'9' * decimals}") for sign in "+-" for whole in range(1, 11) for decimals in range(4)]
)
"""9, 99, -999, 99.9 and the like."""

_FAR = 10  # times as far from the middle as any other value
_FAR_UNDER_HEAVY_TAILS = 100
_ABSURD = 10_000
_UNLIKELY = 8  # the logarithm of the odds against a gap
_ENOUGH = 8  # other values, to show what a column's values are like
_APART = 3  # standard deviations beyond the other values
_REPEATED = 3  # rows
_FINE_STEPS = 25  # of the scale, between a value and the mean
_NEIGHBOURS = 5
_MOST_LISTED = 10


def stray_faults(column: Column, common_zeros: float = 1, has_heavy_tails: bool = False) -> list[Fault]:
    """Zeros are taken as meant once they make up the share `common_zeros` of the rows."""
    if "outliers" in column.origin.allowed:
        return []
    values = np.append(np.where(column.is_kept, np.nan, column.label_values), np.nan)[column.codes]
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(distinct) < 3:
        return []
    is_stray = _far(distinct, _FAR_UNDER_HEAVY_TAILS if has_heavy_tails else _FAR)
    is_meant = (distinct == 0) & (counts >= common_zeros * counts.sum())
    is_stray &= ~is_meant
    is_stray[~is_stray] = _codes(distinct[~is_stray], counts[~is_stray])
    is_stray &= ~is_meant
    if not is_stray.any():
        return []

    is_stray_label = np.isin(column.label_values, distinct[is_stray])
    labels = column.labels[is_stray_label].tolist()
    lowest, highest = distinct[~is_stray][[0, -1]]
    if len(labels) > _MOST_LISTED:
        cure = f"Correct it or, if such values are real, {column.origin.cure('allow', ['outliers'])}."
    else:
        cure = column.drop_or_keep(labels)
    reason = f"stands apart from the other values, which run from {lowest:.6g} to {highest:.6g}. {cure}"
    return column.faults(is_stray_label, reason)


def _far(distinct: np.ndarray, least_ratio: float) -> np.ndarray:
    """The few outermost values, if they lie beyond a gap that the tail of the others cannot explain.

    In a Pareto tail, k times the log ratio of the k-th and the next largest deviation is exponential. Its mean is
    estimated from the deviations that follow (Hill 1975), so a heavy tail allows wide gaps.
    """
    deviations = abs(distinct - distinct[len(distinct) // 2])
    falling = np.sort(deviations)[::-1]
    most = min(max(3, len(distinct) // 20), len(distinct) - 3)
    ratios = falling[:most] / falling[1 : most + 1]
    for count in np.flatnonzero(ratios >= least_ratio)[::-1] + 1:
        others = falling[count:]
        is_far = deviations > others[0]
        tail = np.log(others[: 1 + min(max(len(others) // 4, 1), 30)])
        hill = np.mean(tail[:-1] - tail[-1])
        is_unlikely = len(others) >= _ENOUGH and count * np.log(ratios[count - 1]) > _UNLIKELY * hill
        if ratios[count - 1] >= _ABSURD or (is_unlikely and not _is_skew(distinct[is_far], distinct[~is_far])):
            return is_far
    return np.zeros(len(distinct), bool)


def _is_skew(far: np.ndarray, others: np.ndarray) -> bool:
    """Whether the far values of an amount, like a cell count, would be near the others on a log scale."""
    if others[0] < 0 or far[0] < others[-1]:
        return False
    logs = np.log(others[others > 0])
    return bool(np.log(far[0]) - logs[-1] < _APART * logs.std())


class _Bulk(NamedTuple):
    """The rising `values` of a column that are not suspected of being codes, and the moments of their `rows`."""

    values: np.ndarray
    rows: int
    mean: float
    sd: float

    @classmethod
    def of(cls, values: np.ndarray, counts: np.ndarray) -> Self:
        mean = np.average(values, weights=counts)
        return cls(values, counts.sum(), mean, np.sqrt(np.average((values - mean) ** 2, weights=counts)))


def _codes(distinct: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Which of the rising values are codes. Nines, 0 and -1 may be, and so may an outer value that keeps recurring."""
    is_suspect = np.isin(distinct, [*NINES, 0, -1])
    for at in {*range(len(distinct))[:3], *range(len(distinct))[-3:]}:
        typical = _typical_count(counts, at)
        is_suspect[at] |= typical <= 2 and counts[at] >= _REPEATED * typical
    if np.count_nonzero(~is_suspect) < 2:  # as for scores of 0 and 1
        is_suspect &= abs(distinct) > 1
    is_code = np.zeros(len(distinct), bool)
    if np.count_nonzero(~is_suspect) >= 2:
        bulk = _Bulk.of(distinct[~is_suspect], counts[~is_suspect])
        is_code[is_suspect] = [_is_code(at, distinct, counts, bulk) for at in np.flatnonzero(is_suspect).tolist()]
    return is_code


def _is_code(at: int, distinct: np.ndarray, counts: np.ndarray, bulk: _Bulk) -> bool:
    """The more a value looks like a code, the less far it need stand from the bulk."""
    value = distinct[at]
    nearest = np.clip(value, bulk.values[0], bulk.values[-1])
    gap = abs(value - nearest)
    distance = abs(value - bulk.mean)
    is_repeated = counts[at] >= _REPEATED
    is_apart = gap > _APART * bulk.sd and (is_repeated or gap > distance / 2)
    is_only_negative = value < 0 <= bulk.values[0]

    if value in NINES and abs(value) >= 99:
        is_spike = counts[at] >= _REPEATED * _typical_count(counts, at)
        is_ceiling = value > bulk.values[-1]  # as where days in milk stop at 999
        is_spike_in_tail = is_spike and not is_ceiling and abs(value) > 100 and distance > _APART * bulk.sd
        return is_apart or is_only_negative or is_spike_in_tail or (is_repeated and gap > bulk.sd)

    # A single whole number can land on a small code by chance, unless the scale is fine.
    step = np.median(np.diff(bulk.values))
    is_chance = not is_repeated and distance < _FINE_STEPS * step
    if value in (-1, -9) and is_only_negative:
        leaves_gap = distinct[at + 1] - value >= 2 * step or distinct[at + 1] > 0
        return (is_apart and not is_chance) or (leaves_gap and (is_repeated or value == -9 or step < 0.1))
    if value in NINES:
        return is_apart and is_repeated and bulk.rows >= 20
    return is_apart and len(bulk.values) >= _ENOUGH and (is_repeated or (value == 0 and not is_chance))


def _typical_count(counts: np.ndarray, at: int) -> float:
    """Of the values next to this one."""
    return np.median(np.append(counts[max(at - _NEIGHBOURS, 0) : at], counts[at + 1 : at + 1 + _NEIGHBOURS]))
