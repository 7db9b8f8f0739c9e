"""Numbers as spreadsheets write them: with a decimal point or comma, and with or without thousands separators.

A `mark` is a point or a comma, and may be either the decimal mark or the thousands separator.
"""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxgen.io.text.labels import are_ascii, holds_any, matches, utf8

OTHER_MARK = {".": ",", ",": "."}

_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_DECIMAL_COMMA = r"^([-+]?\d*),(\d+(?:[eE][-+]?\d+)?)$"
_LEADING_DIGITS = r"[-+]?[1-9]\d{0,2}"  # those before the first thousands separator
_SPACE_OR_APOSTROPHE = "[ \u00a0\u2009\u202f'\u2019]"
_MINUS_SIGN = "\u2212"

_SAMPLED_AT_EACH_END = 10_000  # labels of a column
_NEARLY_ALL = 0.85  # share of the numbers with a point
_TIMES_LARGER = 20  # whole numbers than those with a point
_MANY_WHOLE_NUMBERS = 10


def as_numbers(text: pa.LargeStringArray, decimal: str | None = None) -> np.ndarray:
    """Each label of one column as a number, or NaN. The `decimal` mark settles how 1.082 and 1,082 are read."""
    characters, _ = utf8(text)
    # In ASCII, only the minus sign, the point, the slash and the digits lie in this range.
    is_plain = characters.max(initial=0) <= ord("9") and characters.min(initial=255) > ord(",")
    if is_plain and decimal != ",":
        with suppress(pa.ArrowInvalid):  # most columns are plain, and need no patterns
            return _finite_numbers(text)

    if not are_ascii(characters) or holds_any(text, " '"):
        text = pc.replace_substring(text, _MINUS_SIGN, "-")
        text = _without_separators(text, _SPACE_OR_APOSTROPHE, "[.,]")
    if separator := _thousands_separator(text, decimal):
        text = _without_separators(text, f"[{separator}]", f"[{OTHER_MARK[separator]}]")
        is_misgrouped = pc.match_substring(text, separator)
        text = pc.if_else(is_misgrouped, pa.scalar("", text.type), text)
    if holds_any(text, ",") and not holds_any(text, "."):
        text = pc.replace_substring_regex(text, _DECIMAL_COMMA, r"\1.\2")
    return _finite_numbers(pc.if_else(matches(text, _NUMBER), text, None))


def with_decimals(text: pa.LargeStringArray, mark: str) -> np.ndarray:
    """Which labels are numbers in which this mark cannot be a thousands separator."""
    if not holds_any(text, mark):
        return np.zeros(len(text), bool)
    has_fraction = matches(text, rf"[-+]?[\d{OTHER_MARK[mark]}]*[{mark}]\d+")
    return has_fraction & ~_could_be_thousands(text, mark)


def ambiguous(text: pa.LargeStringArray, is_beside_commas: bool) -> np.ndarray:
    """Which labels, like 1,082 and 1.082, could be one number or a thousand times that.

    `is_beside_commas` says that the rest of the table suggests decimal commas.
    """
    are_commas_in_doubt = holds_any(text, ",") and _share_like_thousands(text, ",") == 1
    if are_commas_in_doubt and not _evident_separator(text):
        return _could_be_thousands(text, ",")
    if _are_points_in_doubt(_both_ends(text), is_beside_commas) and not _evident_separator(text):
        return _could_be_thousands(text, ".")
    return np.zeros(len(text), bool)


def _both_ends(text: pa.LargeStringArray) -> pa.LargeStringArray:
    if len(text) <= 2 * _SAMPLED_AT_EACH_END:
        return text
    return pa.concat_arrays([text[:_SAMPLED_AT_EACH_END], text[-_SAMPLED_AT_EACH_END:]])


def _are_points_in_doubt(text: pa.LargeStringArray, is_beside_commas: bool) -> bool:
    """Whether a column's points could be thousands separators.

    Three decimals after a point are common. They are in doubt only if the column has no other kind, and they stand
    beside decimal commas, or beside whole numbers that are large or many.
    """
    share = _share_like_thousands(text, ".")
    if share < _NEARLY_ALL:
        return False
    is_whole = matches(text, _LEADING_DIGITS) & ~matches(text, "-?9+")  # nines may be codes for no value
    whole = abs(_finite_numbers(text.filter(is_whole)))
    with_point = abs(_finite_numbers(text.filter(_could_be_thousands(text, "."))))
    are_large = bool(len(whole) and np.median(whole) > _TIMES_LARGER * np.median(with_point))
    are_common = len(whole) >= len(with_point) / 10
    if share < 1:  # a program may have taken 1.040 for 1.04
        return are_large and are_common
    return is_beside_commas or are_large or (are_common and len(whole) >= _MANY_WHOLE_NUMBERS)


def _finite_numbers(text: pa.LargeStringArray) -> np.ndarray:
    values = text.cast(pa.float64()).to_numpy(zero_copy_only=False)
    return np.where(np.isfinite(values), values, np.nan)


def _without_separators(text: pa.LargeStringArray, separator: str, decimal: str) -> pa.LargeStringArray:
    """The labels, of which numbers with digits in groups of three lose their separators. Both marks are patterns."""
    is_grouped = matches(text, rf"{_LEADING_DIGITS}({separator}\d{{3}})+({decimal}\d*)?")
    ungrouped = pc.replace_substring_regex(text.filter(is_grouped), separator, "")
    return pc.replace_with_mask(text, is_grouped, ungrouped)


def _thousands_separator(text: pa.LargeStringArray, decimal: str | None) -> str | None:
    """A column's thousands separator, if it has one. What the column plainly shows outweighs the table's `decimal`."""
    if evident := _evident_separator(text):
        return evident
    if decimal and _share_like_thousands(text, OTHER_MARK[decimal]) >= 0.5:
        return OTHER_MARK[decimal]
    return None


def _evident_separator(text: pa.LargeStringArray) -> str | None:
    """The thousands separator of any number that leaves no doubt, like 1,082.5 or 1.082.500."""
    for separator, decimal in OTHER_MARK.items():
        group = rf"[{separator}]\d{{3}}"
        pattern = rf"{_LEADING_DIGITS}({group})+({group}|[{decimal}]\d+)"
        if holds_any(text, separator) and matches(text, pattern).any():
            return separator
    return None


def _could_be_thousands(text: pa.LargeStringArray, mark: str) -> np.ndarray:
    return matches(text, rf"{_LEADING_DIGITS}[{mark}]\d{{3}}")


def _share_like_thousands(text: pa.LargeStringArray, mark: str) -> float:
    """Among the numbers that have this mark, the share in which it could be a thousands separator."""
    has_mark = matches(text, rf"[-+]?\d*[{mark}]\d+([eE][-+]?\d+)?")
    if not has_mark.any():
        return 0.0
    return float(_could_be_thousands(text, mark)[has_mark].mean())
