"""Numbers that cannot be measurements like the rest of their column: codes for no value, and typing errors."""

import numpy as np

from jaxgen.io.tables.faults import Fault
from jaxgen.io.tables.numeric_codes import APART_SDS, ENOUGH_VALUES, codes_among_measurements
from jaxgen.io.tables.table import Column

# An outlier's deviation from the middle, over the largest deviation among the other values.
_FAR_RATIO = 10
_FAR_RATIO_UNDER_HEAVY_TAILS = 100
_ABSURD_RATIO = 10_000

_LOG_ODDS_AGAINST_GAP = 8
_MOST_IN_TAIL = 30  # deviations that Hill's estimator takes
_MOST_LISTED = 10  # values in one cure


def stray_faults(column: Column, common_zeros: float = 1, has_heavy_tails: bool = False) -> list[Fault]:
    """The fault of the rows whose values are outliers or codes for no value.

    Zeros are taken as meant once they make up the share `common_zeros` of the rows.
    """
    if "outliers" in column.origin.allowed:
        return []
    values = np.append(np.where(column.is_kept, np.nan, column.label_values), np.nan)[column.codes]
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(distinct) < 3:
        return []
    is_meant = (distinct == 0) & (counts >= common_zeros * counts.sum())
    is_stray = _outliers(distinct, _FAR_RATIO_UNDER_HEAVY_TAILS if has_heavy_tails else _FAR_RATIO)
    is_stray &= ~is_meant
    is_stray[~is_stray] = codes_among_measurements(distinct[~is_stray], counts[~is_stray])
    is_stray &= ~is_meant
    if not is_stray.any():
        return []

    is_stray_label = np.isin(column.label_values, distinct[is_stray])
    stray_labels = column.labels[is_stray_label].tolist()
    if len(stray_labels) > _MOST_LISTED:
        cure = f"Correct it or, if such values are real, {column.origin.cure('allow', ['outliers'])}."
    else:
        cure = column.drop_or_keep(stray_labels)
    lowest, highest = distinct[~is_stray][[0, -1]]
    reason = f"stands apart from the other values, which run from {lowest:.6g} to {highest:.6g}. {cure}"
    return column.faults(is_stray_label, reason)


def _outliers(distinct: np.ndarray, least_ratio: float) -> np.ndarray:
    """Which of the rising values are the few outermost, beyond a gap that the tail of the others cannot explain.

    A gap is the ratio of one deviation from the middle to the next smaller one, and must be `least_ratio` or more.
    """
    deviations = abs(distinct - distinct[len(distinct) // 2])
    falling = np.sort(deviations)[::-1]
    most_outliers = min(max(3, len(distinct) // 20), len(distinct) - 3)
    ratios = falling[:most_outliers] / falling[1 : most_outliers + 1]
    possible_counts = np.flatnonzero(ratios >= least_ratio) + 1
    for outlier_count in possible_counts[::-1]:
        ratio = ratios[outlier_count - 1]
        inner_deviations = falling[outlier_count:]
        is_outlier = deviations > inner_deviations[0]
        if ratio >= _ABSURD_RATIO:
            return is_outlier
        is_unlikely = _is_gap_unlikely(ratio, outlier_count, inner_deviations)
        if is_unlikely and not _is_only_skewed(distinct[is_outlier], distinct[~is_outlier]):
            return is_outlier
    return np.zeros(len(distinct), bool)


def _is_gap_unlikely(ratio: float, outlier_count: int, inner_deviations: np.ndarray) -> bool:
    """Whether a gap is too wide for a Pareto tail like that of the falling deviations within it.

    In such a tail, k times the log ratio of the k-th and the next largest deviation is exponential. Its mean is
    estimated from the deviations that follow (Hill 1975), so a heavy tail allows wide gaps.
    """
    if len(inner_deviations) < ENOUGH_VALUES:
        return False
    tail_size = min(len(inner_deviations) // 4, _MOST_IN_TAIL)
    log_tail = np.log(inner_deviations[: tail_size + 1])
    hill_estimate = np.mean(log_tail[:-1] - log_tail[-1])
    return bool(outlier_count * np.log(ratio) > _LOG_ODDS_AGAINST_GAP * hill_estimate)


def _is_only_skewed(outliers: np.ndarray, others: np.ndarray) -> bool:
    """Whether the high values of an amount, like a cell count, would be near the others on a log scale."""
    if others[0] < 0 or outliers[0] < others[-1]:
        return False
    logs = np.log(others[others > 0])
    return bool(np.log(outliers[0]) - logs[-1] < APART_SDS * logs.std())
