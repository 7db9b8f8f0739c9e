"""Years and dates, in any order of day, month and year."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from jaxgen.io.tables.table import Column
from jaxgen.io.text.labels import as_arrow, as_labels, joined, matches
from jaxgen.io.text.numbering import numbered

FIRST_YEAR = 1700
LAST_YEAR = 2199

_TIME_OF_DAY = r"[ T,]+\d\d?:\d\d.*$"
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WITHOUT_SEPARATORS = (r"(\d{4})(\d\d)(\d\d)?", r"(\d\d?)(\d\d)(\d{4})")
_THREE_PARTS = r"\d\d?[-./ ]+(\d\d?|\pL{3,9})[-./ ,]+\d+.*|\pL{3,9}[-./ ]+\d\d?[-./ ,]+\d+.*|\d\d?\pL{3}\d+"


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
    is_other = ~is_year(years)
    days = years[:, None] * 10_000 + [101, 1231]
    if is_other.any():
        text = pc.replace_substring_regex(as_arrow(column.labels[is_other]), _TIME_OF_DAY, "")
        codes, distinct = numbered(joined(text))
        days[is_other] = np.array([_span(label) for label in distinct])[codes]
    return Dates(days[:, 0], days[:, 1])


def years_of_labels(column: Column) -> np.ndarray:
    """NaN for a label that is no year or date. A year keeps any fraction."""
    return np.where(is_year(column.label_values), column.label_values, read_dates(column).years)


def refuse_other_than_years(column: Column, is_other: np.ndarray) -> None:
    def reason(label: str) -> str:
        return (
            "is neither a year nor a date with a year of four digits. Write it like 2010 or 2010-05-31 or, if it "
            f"means no value, {column.origin.cure('missing', {column.name: [label]})}."
        )

    column.refuse(is_other, reason)


def by_year(column: Column) -> Column:
    """With each date's year in its place. A column of other cohorts, like generations, stays as it is."""
    years = years_of_labels(column)
    is_dated = ~np.isnan(years)
    if column.share(is_dated) < 0.5 and column.share(is_dated | _unreadable_dates(column)) < 0.5:
        return column
    refuse_other_than_years(column, ~is_dated & ~column.is_kept)
    is_whole = years % 1 == 0
    labels = column.labels.to_numpy(object, copy=True)
    labels[is_whole] = years[is_whole].astype(int).astype(str)
    return column.relabelled(as_labels(labels))


def _unreadable_dates(column: Column) -> np.ndarray:
    """Those like 05/06/10, and numbers like 100605 or a spreadsheet's count of days."""
    is_long = column.label_values >= 10_000
    are_days = is_long.any() and np.ptp(column.label_values[is_long]) > 366
    return matches(as_arrow(column.labels), _THREE_PARTS) | (is_long & are_days)


def _span(label: str) -> tuple[float, float]:
    if not label.isdecimal():
        words = re.findall(r"[^\W\d_]{3,}", label.casefold())
        readings = _readings(re.findall(r"\d+", label), words)
    else:
        splits = [found.groups("0") for pattern in _WITHOUT_SEPARATORS if (found := re.fullmatch(pattern, label))]
        readings = [reading for numbers in splits for reading in _readings(list(numbers), [])]
    if not readings:
        return np.nan, np.nan
    earliest = min(year * 10_000 + (month or 1) * 100 + (day or 1) for year, month, day in readings)
    latest = max(year * 10_000 + (month or 12) * 100 + (day or 31) for year, month, day in readings)
    return earliest, latest


def _readings(numbers: list[str], words: list[str]) -> list[tuple[int, int, int]]:
    """Each year, month and day that a label's numbers and words may mean, with 0 for a part that is not known."""
    years = [int(number) for number in numbers if len(number) == 4 and is_year(int(number))]
    others = [int(number) for number in numbers if len(number) <= 2]
    if len(years) != 1 or len(others) != len(numbers) - 1:
        return []
    named = [_MONTHS.index(word[:3]) + 1 for word in words if word[:3] in _MONTHS]
    if len(others) == 2:
        is_year_first = len(numbers[0]) == 4
        orders = [others] if is_year_first else [others, others[::-1]]
    elif named and len(others) <= 1:
        orders = [[named[-1], others[0] if others else 0]]
    elif len(others) == 1:
        orders = [[0, 0]]  # a month, a season, or a day of a month in another language
    else:
        orders = []
    return [(years[0], month, day) for month, day in orders if month <= 12 and day <= 31]
