"""Labels that stand for no value, in columns of classes and of animals."""

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from jaxgen.io.tables.faults import Fault
from jaxgen.io.tables.strays import NINES
from jaxgen.io.tables.table import Column
from jaxgen.io.text.labels import as_arrow, as_labels, matches

_PROGRAMS_WORDS = ("na", "n/a", "n.a.", "#n/a", "nan", "<na>", "null", "(null)", "?")
_MARKERS = sorted({*_PROGRAMS_WORDS, *map(str.upper, _PROGRAMS_WORDS), "Null", "NaN", "NaT", "\\N"})
_SPREADSHEET_ERROR = r"#\pL[\pL/0]*[!?]|#NV|#N/D|Err:5\d\d"
_SIGNS_ONLY = r"[^\pL\pN]+"
_WORD_FOR_UNKNOWN = r"(?i)#?n[./]?[ad]\.?|na[nt]|-?inf|nil|null|none|<na>|\\N|un?k(n|nown)?|missing|x+"
_ZEROS = r"[-+]?0+([.,]0*)?|\D*(0{6,}|9{6,})"


def without_markers(column: Column) -> Column:
    """With what databases, spreadsheets and data frames write for no value read as missing. IDs may be such words."""
    return column.without([marker for marker in _MARKERS if marker not in column.kept])


def class_code_faults(column: Column) -> list[Fault]:
    """Of the labels that would become a class, though they are codes for no class."""
    text = as_arrow(column.labels)
    is_code = matches(text, f"{_SPREADSHEET_ERROR}|(?i:missing)") | _coded_numbers(column)
    if np.count_nonzero(matches(text, _SIGNS_ONLY)) == 1 and len(text) > 2:  # + and - together are classes
        is_code |= matches(text, r"[\p{Pd}*/.]+")
    is_code &= ~column.is_kept
    cure = column.drop_or_keep(column.labels[is_code].tolist()[:10])
    return column.faults(is_code, f"looks like a code for no value, and would be a class. {cure}")


def _coded_numbers(column: Column) -> np.ndarray:
    """Nines, -1 and 0, where they are the only numbers or lie far from the others."""
    values = column.label_values
    is_nines = np.isin(values, NINES) & ((values >= 99) | (values < 0))
    is_suspect = is_nines | (values == -1)
    is_zero = values == 0
    others = values[~np.isnan(values) & ~is_suspect & ~is_zero]
    if not len(others):
        are_words = np.count_nonzero(np.isnan(values)) >= 2
        is_rare_zero = is_zero & (column.share(is_zero) < 0.1)
        return is_nines | (are_words & (is_suspect | is_rare_zero))
    span = np.ptp(others)
    is_above = values - others.max() > max(span, 10)
    is_only_negative = (values < 0) & (others.min() > 0) & (is_nines | (others.max() > 1))
    is_below = others.min() - values > max(10 * span, 100)
    return (is_suspect & (is_above | is_below | is_only_negative)) | (is_zero & is_below & (len(others) > 2))


def codes_for_unknown(labels: pd.Index, ids: pd.Index) -> np.ndarray:
    """Which labels, of animals that are not among the `ids`, are spelt as codes for an unknown animal are."""
    text = pc.utf8_normalize(as_arrow(labels), "NFKC")
    is_code = matches(text, f"{_SIGNS_ONLY}|{_SPREADSHEET_ERROR}|{_ZEROS}|-9+")
    is_word = matches(text, _WORD_FOR_UNKNOWN)
    is_negative = matches(text, r"-\d+([.,]0*)?")
    if is_word.any():
        is_letter = np.asarray(labels.str.len()) == 1
        are_letters_ids = len(ids) < 20 or matches(as_arrow(ids), r"\pL").any()
        is_code |= is_word & ~(is_letter & are_letters_ids)
    if is_negative.any() and not matches(as_arrow(ids), r"-\d+").any():
        is_code |= is_negative
    for at in np.flatnonzero(matches(text, r"9{2,18}")):
        number = int(text[at].as_py())
        neighbours = as_labels([str(number + step) for step in (-2, -1, 1, 2)])
        is_code[at] = not (ids.isin(neighbours).any() or labels.isin(neighbours).any())
    return is_code
