"""Numbers as spreadsheets write them: with a decimal point or comma, and with or without thousands separators."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxgen.io.text.labels import holds_any, matches, utf8

_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_DECIMAL_COMMA = r"^([-+]?\d*),(\d+(?:[eE][-+]?\d+)?)$"
_LEADING_DIGITS = r"[-+]?[1-9]\d{0,2}"
_SPACE_OR_APOSTROPHE = "[ \u00a0\u2009\u202f'\u2019]"
_MINUS_SIGN = "\u2212"
_SAMPLED = 10_000  # labels at each end of a column
_OTHER_MARK = {".": ",", ",": "."}


def as_numbers(text: pa.LargeStringArray, decimal: str | None = None) -> np.ndarray:
    """Each label of one column as a number, or NaN. The `decimal` mark settles how 1.082 and 1,082 are read."""
    characters = utf8(text)[0]
    if decimal != "," and characters.max(initial=0) <= ord("9") and characters.min(initial=255) > ord(","):
        with suppress(pa.ArrowInvalid):  # most columns are plain, and need no patterns
            return _finite(text)
    if characters.max(initial=0) > 127 or holds_any(text, " '"):
        text = _ungrouped(pc.replace_substring(text, _MINUS_SIGN, "-"), _SPACE_OR_APOSTROPHE, "[.,]")
    if separator := _thousands_separator(text, decimal):
        text = _ungrouped(text, f"[{separator}]", f"[{_OTHER_MARK[separator]}]")
        is_misgrouped = pc.match_substring(text, separator)
        text = pc.if_else(is_misgrouped, pa.scalar("", text.type), text)
    if holds_any(text, ",") and not holds_any(text, "."):
        text = pc.replace_substring_regex(text, _DECIMAL_COMMA, r"\1.\2")
    return _finite(pc.if_else(matches(text, _NUMBER), text, None))


def with_decimals(text: pa.LargeStringArray, mark: str) -> np.ndarray:
    """Which labels are numbers in which this mark cannot be a thousands separator."""
    if not holds_any(text, mark):
        return np.zeros(len(text), bool)
    return matches(text, rf"[-+]?[\d{_OTHER_MARK[mark]}]*[{mark}]\d+") & ~_could_be_thousands(text, mark)


def ambiguous(text: pa.LargeStringArray, is_beside_commas: bool) -> np.ndarray:
    """Which labels, like 1,082 and 1.082, could be one number or a thousand times that."""
    ends = text if len(text) <= 2 * _SAMPLED else pa.concat_arrays([text[:_SAMPLED], text[-_SAMPLED:]])
    if holds_any(text, ",") and _share_like_thousands(text, ",") == 1 and not _evident_separator(text):
        return _could_be_thousands(text, ",")
    if _are_points_in_doubt(ends, is_beside_commas) and not _evident_separator(text):
        return _could_be_thousands(text, ".")
    return np.zeros(len(text), bool)


def _are_points_in_doubt(text: pa.LargeStringArray, is_beside_commas: bool) -> bool:
    """Three decimals after a point are common. They are in doubt only if a column has no other kind, and they stand
    beside decimal commas, or beside whole numbers that are large or many.
    """
    share = _share_like_thousands(text, ".")
    if share < 0.85:
        return False
    whole = abs(_finite(text.filter(matches(text, _LEADING_DIGITS) & ~matches(text, "-?9+"))))
    dotted = abs(_finite(text.filter(_could_be_thousands(text, "."))))
    are_large = bool(len(whole) and np.median(whole) > 20 * np.median(dotted))
    are_many = len(whole) >= len(dotted) / 10
    if share < 1:  # a program may have taken 1.040 for 1.04
        return are_large and are_many
    return is_beside_commas or are_large or (are_many and len(whole) >= 10)


def _finite(text: pa.LargeStringArray) -> np.ndarray:
    values = text.cast(pa.float64()).to_numpy(False)
    return np.where(np.isfinite(values), values, np.nan)


def _ungrouped(text: pa.LargeStringArray, separator: str, decimal: str) -> pa.LargeStringArray:
    is_grouped = matches(text, rf"{_LEADING_DIGITS}({separator}\d{{3}})+({decimal}\d*)?")
    return pc.replace_with_mask(text, is_grouped, pc.replace_substring_regex(text.filter(is_grouped), separator, ""))


def _thousands_separator(text: pa.LargeStringArray, decimal: str | None) -> str | None:
    """A column that plainly has its own decimal mark keeps it, whatever the table's."""
    if evident := _evident_separator(text):
        return evident
    if decimal and _share_like_thousands(text, _OTHER_MARK[decimal]) >= 0.5:
        return _OTHER_MARK[decimal]
    return None


def _evident_separator(text: pa.LargeStringArray) -> str | None:
    """That of a number like 1,082.5 or 1.082.500."""
    for separator, decimal in _OTHER_MARK.items():
        group = rf"[{separator}]\d{{3}}"
        pattern = rf"{_LEADING_DIGITS}({group})+({group}|[{decimal}]\d+)"
        if holds_any(text, separator) and matches(text, pattern).any():
            return separator
    return None


def _could_be_thousands(text: pa.LargeStringArray, mark: str) -> np.ndarray:
    return matches(text, rf"{_LEADING_DIGITS}[{mark}]\d{{3}}")


def _share_like_thousands(text: pa.LargeStringArray, mark: str) -> float:
    """Of the numbers that have this mark."""
    is_marked = matches(text, rf"[-+]?\d*[{mark}]\d+([eE][-+]?\d+)?")
    return float(_could_be_thousands(text, mark)[is_marked].mean()) if is_marked.any() else 0.0
