"""Years and dates, in any order of day, month and year."""

import re
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from jaxgen.io.tables.table import Column
from jaxgen.io.text.labels import as_arrow, as_labels, joined, matches
from jaxgen.io.text.numbering import numbered

FIRST_YEAR = 1700
LAST_YEAR = 2199

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_TIME_OF_DAY = r"[ T,]+\d\d?:\d\d.*$"
_WORD = r"[^\W\d_]{3,}"
_WITHOUT_SEPARATORS = (r"(\d{4})(\d\d)(\d\d)?", r"(\d\d?)(\d\d)(\d{4})")  # the year first, or last
_THREE_PARTS = (
    r"\d\d?[-./ ]+(\d\d?|\pL{3,9})[-./ ,]+\d+.*"  # 05/06/10, 5-Jun-10
    r"|\pL{3,9}[-./ ]+\d\d?[-./ ,]+\d+.*"  # June 5, 10
    r"|\d\d?\pL{3}\d+"  # 05Jun10
)
_NOT_KNOWN = 0  # a month or a day


class Dates(NamedTuple):
    """The first and the last day that each label may mean, as yyyymmdd. They are NaN where it is no year or date.

    A year means all its days, and 05/06/2010 may be in May or June. So the order of day and month is never guessed.
    """

    earliest: np.ndarray
    latest: np.ndarray

    @property
    def years(self) -> np.ndarray:
        return self.earliest // 10_000


def is_year(number: np.ndarray | float) -> np.ndarray:
    return np.logical_and(number >= FIRST_YEAR, number < LAST_YEAR + 1)


def read_dates(column: Column) -> Dates:
    years = np.floor(column.label_values)
    days = _yyyymmdd(years[:, None], month=np.array([1, 12]), day=np.array([1, 31]))
    may_be_date = ~is_year(years)
    if may_be_date.any():
        text = pc.replace_substring_regex(as_arrow(column.labels[may_be_date]), _TIME_OF_DAY, "")
        codes, distinct = numbered(joined(text))
        days[may_be_date] = np.array([_first_and_last_day(label) for label in distinct])[codes]
    return Dates(earliest=days[:, 0], latest=days[:, 1])


def years_of_labels(column: Column) -> np.ndarray:
    """Each label's year, or NaN if it is no year or date. A year like 2010.5 keeps its fraction."""
    return np.where(is_year(column.label_values), column.label_values, read_dates(column).years)


def refuse_undated(column: Column, is_undated: np.ndarray) -> None:
    """Refuse these labels for being neither years nor dates."""

    def reason(label: str) -> str:
        return (
            "is neither a year nor a date with a year of four digits. Write it like 2010 or 2010-05-31 or, if it "
            f"means no value, {column.origin.cure('missing', {column.name: [label]})}."
        )

    column.refuse(is_undated, reason)


def by_year(column: Column) -> Column:
    """The column with each date's year in its place. A column of other cohorts, like generations, stays as it is."""
    years = years_of_labels(column)
    is_dated = ~np.isnan(years)
    holds_dates = column.share(is_dated) >= 0.5 or column.share(is_dated | _unreadable_dates(column)) >= 0.5
    if not holds_dates:
        return column
    refuse_undated(column, ~is_dated & ~column.is_kept)
    is_whole = years % 1 == 0
    labels = column.labels.to_numpy(object, copy=True)
    labels[is_whole] = years[is_whole].astype(int).astype(str)
    return column.relabelled(as_labels(labels))


def _unreadable_dates(column: Column) -> np.ndarray:
    """Which labels look like dates that may lack a century: 05/06/10, 100605 or a spreadsheet's count of days."""
    is_long_number = column.label_values >= 10_000
    span_over_a_year = is_long_number.any() and np.ptp(column.label_values[is_long_number]) > 366
    return matches(as_arrow(column.labels), _THREE_PARTS) | (is_long_number & span_over_a_year)


def _yyyymmdd(year: Any, month: Any, day: Any) -> Any:
    return year * 10_000 + (month * 100 + day)


def _first_and_last_day(label: str) -> tuple[float, float]:
    dates = _possible_dates(label)
    if not dates:
        return np.nan, np.nan
    earliest = min(_yyyymmdd(year, month or 1, day or 1) for year, month, day in dates)
    latest = max(_yyyymmdd(year, month or 12, day or 31) for year, month, day in dates)
    return earliest, latest


def _possible_dates(label: str) -> list[tuple[int, int, int]]:
    """Each year, month and day that a label may mean, with 0 for a part that is not known."""
    if not label.isdecimal():
        return _dates_from_parts(re.findall(r"\d+", label), re.findall(_WORD, label.casefold()))
    dates = []
    for pattern in _WITHOUT_SEPARATORS:
        if match := re.fullmatch(pattern, label):
            dates += _dates_from_parts(list(match.groups(default=str(_NOT_KNOWN))), words=[])
    return dates


def _dates_from_parts(numbers: list[str], words: list[str]) -> list[tuple[int, int, int]]:
    years = [int(number) for number in numbers if len(number) == 4 and is_year(int(number))]
    short_numbers = [int(number) for number in numbers if len(number) <= 2]
    if len(years) != 1 or len(short_numbers) != len(numbers) - 1:
        return []
    named_months = [_MONTHS.index(word[:3]) + 1 for word in words if word[:3] in _MONTHS]

    if len(short_numbers) == 2:
        first, second = short_numbers
        is_year_first = len(numbers[0]) == 4
        months_and_days = [(first, second)] if is_year_first else [(first, second), (second, first)]
    elif named_months and len(short_numbers) <= 1:
        day = short_numbers[0] if short_numbers else _NOT_KNOWN
        months_and_days = [(named_months[-1], day)]
    elif len(short_numbers) == 1:  # a month, a season, or a day of a month in another language
        months_and_days = [(_NOT_KNOWN, _NOT_KNOWN)]
    else:
        months_and_days = []
    return [(years[0], month, day) for month, day in months_and_days if month <= 12 and day <= 31]
