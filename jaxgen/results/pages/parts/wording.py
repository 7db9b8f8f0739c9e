"""Numbers as a reader wants them: with no more digits than they deserve."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

from jaxgen.results.tables.summary import Z_95

HELD_FIXED = "held fixed"

_MOST_DECIMALS = 7  # beyond these, and beyond the largest plain number, an exponent reads better
_LARGEST_PLAIN = 1e12
_WHOLE_DIGITS = 4  # up to which a large estimate is not rounded to tens or hundreds


def decimals_for(size: float, digits: int) -> int:
    """The decimal places that show so many significant digits of a number of this size. They may be negative."""
    if not math.isfinite(size) or size == 0:
        return 0
    return digits - 1 - math.floor(math.log10(abs(size)))


def with_decimals(value: float, decimals: int) -> str:
    """What is missing is blank."""
    if math.isnan(value):
        return ""
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    if decimals > _MOST_DECIMALS or abs(value) >= _LARGEST_PLAIN:
        return f"{value:.3g}"
    return f"{round(float(value), decimals):z,.{max(decimals, 0)}f}"


def number(value: float, digits: int = 3) -> str:
    """To so many significant digits, or else a whole number, and without trailing zeros."""
    text = with_decimals(value, max(decimals_for(value, digits), 0))
    return text.rstrip("0").removesuffix(".") if "." in text and "e" not in text else text


def percent(share: float) -> str:
    """A whole percentage, or two digits of one that is under 10%."""
    return "" if math.isnan(share) else number(100 * share, 2) + "%"


def p_value(probability: float) -> str:
    return "< 0.001" if probability < 0.001 else number(probability, 2)


def in_series(items: Sequence[str], most: int = 5) -> str:
    """Like 'a, b and c', or 'a, b and 7 more'."""
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def capitalised(phrase: str) -> str:
    """With a capital first letter. The rest may be a user's names, and stays as it is."""
    return phrase[:1].upper() + phrase[1:]


class Estimated(NamedTuple):
    """A value with its 95% interval, whose ends are NaN if it has none. One that `is_fixed` was given, not found."""

    value: float
    low: float = math.nan
    high: float = math.nan
    is_fixed: bool = False

    @classmethod
    def normal(cls, value: float, error: float, limits: tuple[float, float] = (-math.inf, math.inf)) -> Self:
        """From a standard error, and cut to the `limits` of what is possible."""
        if not error > 0:
            return cls(value)
        return cls(value, max(value - Z_95 * error, limits[0]), min(value + Z_95 * error, limits[1]))

    @property
    def has_interval(self) -> bool:
        return self.high > self.low

    def excludes(self, value: float) -> bool:
        return self.has_interval and not self.low <= value <= self.high

    def negated(self) -> Self:
        return self._replace(value=-self.value, low=-self.high, high=-self.low)

    def cells(self) -> tuple[str, str]:
        """The value and the interval. Their digits are those that tell the interval's ends apart."""
        if math.isnan(self.value):
            return "undefined", ""
        if not self.has_interval:
            return number(self.value, 4 if abs(self.value) > 1 else 3), HELD_FIXED if self.is_fixed else ""
        width = self.high - self.low
        decimals = decimals_for(width if math.isfinite(width) else self.value, 2)
        decimals = min(max(decimals, decimals_for(self.value, 1)), decimals + 2) if self.value else decimals
        decimals = max(decimals, min(decimals_for(self.value, _WHOLE_DIGITS), 0))
        value, low, high = (with_decimals(each, decimals) for each in self[:3])
        return value, f"{low} to {high}"

    def __str__(self) -> str:
        value, interval = self.cells()
        return f"{value} ({interval})" if interval else value
