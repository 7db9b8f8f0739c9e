"""IDs and classes that a spreadsheet or a typist could have turned into one another.

Each label is respelt as a key, without the details that slips change. Labels with one key are spellings of each other.
"""

import re
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxgen.io.text.labels import as_arrow, as_labels, folded, holds_any

_COMMON_SIGNS = " -_./"
_ANY_SIGN = r"[^\pL\pN\pM]"
_INVISIBLE_OR_FULL_STOP = r"\pC|(\pL)\.$"
_BREAK_AFTER_A_WORD = r"(\pL)(?:\pZ+|[_.-])([\pL\pN])"
_BREAK_BETWEEN_DIGITS = re.compile(r"(?<=\d)[\W_]+(?=\d)")
_END_OF_LABEL = 2**31
_MOST_CANDIDATES = 10  # that one label is compared with


def respelt(labels: pd.Index) -> pa.LargeStringArray:
    """IDs without letter case, spaces, punctuation and the zeros that a number would lose."""
    text = _normalised(labels)
    if pc.all(pc.ascii_is_alnum(text)).as_py():
        return pc.ascii_ltrim(text, "0")
    is_like_a_float = pc.ends_with(text, ".0")
    text = pc.if_else(is_like_a_float, pc.binary_replace_slice(text, -2, _END_OF_LABEL, ""), text)
    for sign in _COMMON_SIGNS:  # one by one, which is several times faster than the pattern
        if holds_any(text, sign):
            text = pc.replace_substring(text, sign, "")
    may_have_signs = pc.invert(pc.ascii_is_alnum(text))
    without_signs = pc.replace_substring_regex(text.filter(may_have_signs), _ANY_SIGN, "")
    return pc.ascii_ltrim(pc.replace_with_mask(text, may_have_signs, without_signs), "0")


def respelt_classes(labels: pd.Index) -> pa.LargeStringArray:
    """Classes without letter case, invisible characters, a full stop, or a space or sign after a word within them.

    A+ and A- stay apart, and so do 1-23 and 12-3.
    """
    text = _normalised(labels)
    may_have_signs = pc.invert(pc.ascii_is_alnum(text))
    visible = pc.replace_substring_regex(text.filter(may_have_signs), _INVISIBLE_OR_FULL_STOP, r"\1")
    unspaced = pc.replace_substring_regex(visible, _BREAK_AFTER_A_WORD, r"\1\2")
    return pc.replace_with_mask(text, may_have_signs, unspaced)


def _normalised(labels: pd.Index) -> pa.LargeStringArray:
    """The labels in lower case, with the ordinary forms of characters like the wide ones of East Asian keyboards."""
    return folded(labels, lambda label: unicodedata.normalize("NFKC", label).casefold())


def other_spellings(labels: pd.Index, among: pd.Index) -> dict[str, str]:
    """For each label that has one, another spelling of it `among` some IDs."""
    if not len(labels):
        return {}
    keys = respelt(labels)
    candidate_keys = respelt(among)
    is_candidate = pc.is_in(candidate_keys, keys)
    candidates = among[np.asarray(is_candidate)]
    candidate_keys = candidate_keys.filter(is_candidate)
    candidates_by_key: dict[str, list[str]] = {}
    for key, candidate in zip(candidate_keys.to_pylist(), candidates, strict=True):
        candidates_by_key.setdefault(key, []).append(candidate)

    has_candidates = pc.is_in(keys, candidate_keys)
    matched_labels = as_arrow(labels).filter(has_candidates).to_pylist()
    matched_keys = keys.filter(has_candidates).to_pylist()
    spellings = {}
    for label, key in zip(matched_labels, matched_keys, strict=True):
        if not key:
            continue
        alike = [other for other in candidates_by_key[key][:_MOST_CANDIDATES] if _have_like_breaks(label, other)]
        if alike:
            spellings[label] = alike[0]
    return spellings


def earlier_spellings(labels: pd.Index) -> dict[str, str]:
    """For each label that has one, another spelling of it that comes before it."""
    is_later = as_labels(respelt(labels)).duplicated()
    return other_spellings(labels[is_later], among=labels[~is_later])


def _have_like_breaks(label: str, other: str) -> bool:
    """Whether one ID has all the other's breaks: 1-23 and 12-3 are different animals, though either could be 123."""
    breaks = _breaks(label)
    other_breaks = _breaks(other)
    return breaks <= other_breaks or other_breaks <= breaks


def _breaks(label: str) -> set[int]:
    """For each break between two digits, the number of digits after it."""
    break_ends = [match.end() for match in _BREAK_BETWEEN_DIGITS.finditer(label.removesuffix(".0"))]
    return {sum(map(str.isdecimal, label[end:])) for end in break_ends}
