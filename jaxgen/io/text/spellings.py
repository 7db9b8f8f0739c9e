"""IDs that a spreadsheet or a typist could have turned into one another."""

import re
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxgen.io.text.labels import as_arrow, as_labels, folded, holds_any

_COMMON_SIGNS = " -_./"
_BETWEEN_DIGITS = re.compile(r"(?<=\d)[\W_]+(?=\d)")


def respelt(labels: pd.Index) -> pa.LargeStringArray:
    """IDs without letter case, spaces, punctuation and the zeros that a number would lose."""
    text = _plain(labels)
    if pc.all(pc.ascii_is_alnum(text)).as_py():
        return pc.ascii_ltrim(text, "0")
    text = pc.if_else(pc.ends_with(text, ".0"), pc.binary_replace_slice(text, -2, 2**31, ""), text)
    for sign in _COMMON_SIGNS:  # which is several times faster than the pattern
        text = pc.replace_substring(text, sign, "") if holds_any(text, sign) else text
    has_others = pc.invert(pc.ascii_is_alnum(text))
    bare = pc.replace_substring_regex(text.filter(has_others), r"[^\pL\pN\pM]", "")
    return pc.ascii_ltrim(pc.replace_with_mask(text, has_others, bare), "0")


def respelt_classes(labels: pd.Index) -> pa.LargeStringArray:
    """Without letter case, unseen characters, a full stop, and what follows a word within a label.

    A+ and A- stay apart, and so do 1-23 and 12-3.
    """
    text = _plain(labels)
    has_signs = pc.invert(pc.ascii_is_alnum(text))
    visible = pc.replace_substring_regex(text.filter(has_signs), r"\pC|(\pL)\.$", r"\1")
    unspaced = pc.replace_substring_regex(visible, r"(\pL)(?:\pZ+|[_.-])([\pL\pN])", r"\1\2")
    return pc.replace_with_mask(text, has_signs, unspaced)


def _plain(labels: pd.Index) -> pa.LargeStringArray:
    """In lower case, and with the ordinary forms of characters like the wide ones of East Asian keyboards."""
    return folded(labels, lambda label: unicodedata.normalize("NFKC", label).casefold())


def other_spellings(labels: pd.Index, among: pd.Index) -> dict[str, str]:
    """For each label that has one, another spelling of it `among` some IDs."""
    if not len(labels):
        return {}
    keys = respelt(labels)
    keys_among = respelt(among)
    is_candidate = pc.is_in(keys_among, keys)
    return _paired(labels, keys, among[np.asarray(is_candidate)], keys_among.filter(is_candidate))


def earlier_spellings(labels: pd.Index) -> dict[str, str]:
    """For each label that has one, another spelling of it that comes before it."""
    keys = respelt(labels)
    is_later = as_labels(keys).duplicated()
    first = labels[~is_later]
    return other_spellings(labels[is_later], first)


def _paired(labels: pd.Index, keys: pa.Array, candidates: pd.Index, their_keys: pa.Array) -> dict[str, str]:
    by_key: dict[str, list[str]] = {}
    for key, candidate in zip(their_keys.to_pylist(), candidates, strict=True):
        by_key.setdefault(key, []).append(candidate)
    is_paired = pc.is_in(keys, their_keys)
    found = {}
    for label, key in zip(
        as_arrow(labels).filter(is_paired).to_pylist(), keys.filter(is_paired).to_pylist(), strict=True
    ):
        alike = [other for other in by_key[key][:10] if key and _are_cut_alike(label, other)]
        if alike:
            found[label] = alike[0]
    return found


def _are_cut_alike(label: str, other: str) -> bool:
    """1-23 and 12-3 are different animals, though either could be 123."""
    cuts = [_cuts(label), _cuts(other)]
    return cuts[0] <= cuts[1] or cuts[1] <= cuts[0]


def _cuts(label: str) -> set[int]:
    """For each break between two digits, the number of digits after it."""
    return {sum(map(str.isdecimal, label[cut.end() :])) for cut in _BETWEEN_DIGITS.finditer(label.removesuffix(".0"))}
