"""Labels that stand for no value, in columns of classes and of animals."""

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from jaxgen.io.tables.faults import Fault
from jaxgen.io.tables.numeric_codes import NINES
from jaxgen.io.tables.table import Column
from jaxgen.io.text.labels import as_arrow, as_labels, matches

_LOWER_CASE_MARKERS = ("na", "n/a", "n.a.", "#n/a", "nan", "<na>", "null", "(null)", "?")
_MARKERS = sorted({*_LOWER_CASE_MARKERS, *map(str.upper, _LOWER_CASE_MARKERS), "Null", "NaN", "NaT", "\\N"})
_SPREADSHEET_ERROR = r"#\pL[\pL/0]*[!?]|#NV|#N/D|Err:5\d\d"
_SIGNS_ONLY = r"[^\pL\pN]+"
_DASHES_OR_DOTS = r"[\p{Pd}*/.]+"
_WORD_FOR_UNKNOWN = r"(?i)#?n[./]?[ad]\.?|na[nt]|-?inf|nil|null|none|<na>|\\N|un?k(n|nown)?|missing|x+"
_ZEROS_OR_LONG_NINES = r"[-+]?0+([.,]0*)?|\D*(0{6,}|9{6,})"

_MOST_LISTED = 10  # codes in one cure
_RARE_SHARE = 0.1  # of rows
_ENOUGH_IDS = 20  # to show that single letters are not IDs


def without_markers(column: Column) -> Column:
    """The column with what databases, spreadsheets and data frames write for no value read as missing.

    Reading a table does not do this to every column, since IDs may be such words.
    """
    return column.without([marker for marker in _MARKERS if marker not in column.kept])


def class_code_faults(column: Column) -> list[Fault]:
    """The fault of the labels that would become a class, though they are codes for no class."""
    text = as_arrow(column.labels)
    is_code = matches(text, f"{_SPREADSHEET_ERROR}|(?i:missing)") | _numbers_for_no_class(column)
    has_lone_sign = np.count_nonzero(matches(text, _SIGNS_ONLY)) == 1  # + and - together are classes
    if has_lone_sign and len(text) > 2:
        is_code |= matches(text, _DASHES_OR_DOTS)
    is_code &= ~column.is_kept
    cure = column.drop_or_keep(column.labels[is_code].tolist()[:_MOST_LISTED])
    return column.faults(is_code, f"looks like a code for no value, and would be a class. {cure}")


def _numbers_for_no_class(column: Column) -> np.ndarray:
    """Which labels are nines, -1 or 0, where these are the only numbers or lie far from the others."""
    values = column.label_values
    is_nines = np.isin(values, NINES) & ((values >= 99) | (values < 0))
    is_suspect = is_nines | (values == -1)
    is_zero = values == 0
    ordinary = values[~np.isnan(values) & ~is_suspect & ~is_zero]
    if not len(ordinary):
        classes_are_words = np.count_nonzero(np.isnan(values)) >= 2
        is_rare_zero = is_zero & (column.share(is_zero) < _RARE_SHARE)
        return is_nines | (classes_are_words & (is_suspect | is_rare_zero))

    span = np.ptp(ordinary)
    is_far_above = values - ordinary.max() > max(span, 10)
    is_far_below = ordinary.min() - values > max(10 * span, 100)
    is_only_negative = (values < 0) & (ordinary.min() > 0)
    is_only_negative &= is_nines | (ordinary.max() > 1)  # -1 and 1 together are classes
    is_outlying_suspect = is_suspect & (is_far_above | is_far_below | is_only_negative)
    is_outlying_zero = is_zero & is_far_below & (len(ordinary) > 2)
    return is_outlying_suspect | is_outlying_zero


def codes_for_unknown(labels: pd.Index, ids: pd.Index) -> np.ndarray:
    """Which labels, of animals that are not among the `ids`, are spelt like codes for an unknown animal.

    X, a negative number or 999 is no such code where the `ids` show that real animals are named in that way.
    """
    text = pc.utf8_normalize(as_arrow(labels), "NFKC")
    is_code = matches(text, f"{_SIGNS_ONLY}|{_SPREADSHEET_ERROR}|{_ZEROS_OR_LONG_NINES}|-9+")

    is_word = matches(text, _WORD_FOR_UNKNOWN)
    if is_word.any():
        is_one_letter = np.asarray(labels.str.len()) == 1
        letters_may_be_ids = len(ids) < _ENOUGH_IDS or matches(as_arrow(ids), r"\pL").any()
        is_code |= is_word & ~(is_one_letter & letters_may_be_ids)

    is_negative = matches(text, r"-\d+([.,]0*)?")
    if is_negative.any() and not matches(as_arrow(ids), r"-\d+").any():
        is_code |= is_negative

    for index in np.flatnonzero(matches(text, r"9{2,18}")):
        number = int(text[index].as_py())
        neighbours = as_labels([str(number + step) for step in (-2, -1, 1, 2)])
        is_in_a_series = ids.isin(neighbours).any() or labels.isin(neighbours).any()
        is_code[index] = not is_in_a_series
    return is_code
