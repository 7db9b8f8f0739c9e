"""An animal without a row is a founder, unless it is a code for unknown or a misspelling of another."""

import re
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from jaxgen.io.pedigree.rows import UNKNOWN, PedigreeRows
from jaxgen.io.tables.codes import codes_for_unknown
from jaxgen.io.text.labels import as_arrow, matches
from jaxgen.io.text.spellings import earlier_spellings, other_spellings

_ADD_A_ROW = "if not, give it a row of its own."
_MOST_LISTED = 10  # codes in one cure
_SEVERAL = 3  # offspring, or IDs of one form

_LARGE_FAMILY = 30  # offspring of a dam
_TIMES_LARGER = 5  # than any other dam's family
_ENOUGH_DAMS = 10  # to show what families are like

_ENOUGH_IDS = 20  # to show what IDs are like
_SAMPLED_IDS = 10_000  # to learn their forms
_LONGEST_ID = 99  # bytes that count towards an ID's length
_REPEATED_DIGIT = re.compile(r"(\d)\1+\d")  # like 88888 or 99998


def misspellings(labels: pd.Index, listed: pd.Index) -> dict[str, str]:
    """What is wrong with each of these labels without a row that is spelt like another of them, or a listed ID."""
    cure = f"If they are one animal, spell them alike; {_ADD_A_ROW}"
    doubts = {}
    for label, other in earlier_spellings(labels).items():
        doubts[label] = f"is spelt '{other}' elsewhere. {cure}"
    for label, other in other_spellings(labels, listed).items():
        doubts[label] = f"has no row, but '{other}' has. {cure}"
    return doubts


def doubtful_parents(rows: PedigreeRows, allow_both_roles: bool) -> dict[str, str]:
    """What is wrong with each parent without a row that cannot be taken for a founder, by its ID."""
    unlisted_ids = rows.ids[rows.listed :]
    if not len(unlisted_ids):
        return {}
    listed_ids = rows.ids[: rows.listed]
    spelt_like_codes = unlisted_ids[codes_for_unknown(unlisted_ids, listed_ids)]
    reasons = _impossible_families(rows, allow_both_roles)
    reasons |= dict.fromkeys(spelt_like_codes, "")  # these need no further reason

    doubts = misspellings(unlisted_ids, listed_ids)
    for label, reason in reasons.items():
        because = f": {reason}" if reason else ""
        cure = rows.cure_as_unknown(list(reasons) if len(reasons) <= _MOST_LISTED else [label])
        doubts[label] = (
            f"looks like a code for an unknown parent{because}. If it is, {cure}, or use 'groups'; {_ADD_A_ROW}"
        )
    return doubts


def _impossible_families(rows: PedigreeRows, allow_both_roles: bool) -> dict[str, str]:
    """The IDs of the parents without a row whose offspring no one animal can have had, each with the reason."""
    reasons = {}
    for slot, role in enumerate(rows.roles):
        stand_in = _stand_in_for_unknown(rows, slot)
        if stand_in is not None:
            reasons[stand_in] = f"its ID is unlike the others, and no {role} is unknown"

    if rows.has_grandsires:
        for sire in _sires_mated_mostly_to_daughters(rows):
            reasons[sire] = "it is both sire and grandsire of most offspring"
    else:
        family_sizes = rows.offspring_counts[1]
        dam = _too_fertile_dam(family_sizes)
        if dam is not None and dam >= rows.listed:
            reasons[dam] = f"it has {family_sizes[dam]:,} offspring, far more than any other dam"
        if not allow_both_roles:
            has_both_roles = rows.offspring_counts[:, rows.listed :].all(axis=0)
            for parent in (rows.listed + np.flatnonzero(has_both_roles)).tolist():
                reasons[parent] = "it has no row, and is both a sire and a dam"
    return {rows.ids[parent]: reason for parent, reason in reasons.items()}


def _sires_mated_mostly_to_daughters(rows: PedigreeRows) -> np.ndarray:
    """The sires without a row that are also the maternal grandsire of most of their offspring."""
    sire, grandsire = rows.parents
    is_from_daughter = (sire == grandsire) & (sire >= rows.listed)
    from_daughters = np.bincount(sire[is_from_daughter], minlength=len(rows.ids))
    return np.flatnonzero((from_daughters >= _SEVERAL) & (from_daughters > rows.offspring_counts[0] / 2))


def _too_fertile_dam(family_sizes: np.ndarray) -> int | None:
    """The dam, if any, that has far more offspring than any other. A sire, by contrast, may have any number."""
    dam = int(family_sizes.argmax())
    other_sizes = np.delete(family_sizes, dam)
    is_too_large = family_sizes[dam] >= max(_LARGE_FAMILY, _TIMES_LARGER * other_sizes.max(initial=0))
    return dam if is_too_large and np.count_nonzero(other_sizes) >= _ENOUGH_DAMS else None


def _stand_in_for_unknown(rows: PedigreeRows, slot: int) -> int | None:
    """The one parent with an unusual ID, in a column whose other parents have rows and yet none is unknown."""
    family_sizes = rows.offspring_counts[slot]
    has_unknown = (rows.parents[slot, : rows.listed] == UNKNOWN).any()
    if has_unknown or rows.listed < _ENOUGH_IDS or np.count_nonzero(family_sizes[: rows.listed]) < 2:
        return None
    unlisted = rows.listed + np.flatnonzero(family_sizes[rows.listed :])
    unusual = unlisted[_is_unusual(rows.ids[unlisted], rows.ids[: rows.listed])]
    if len(unusual) == 1 and family_sizes[unusual[0]] >= _SEVERAL:
        return int(unusual[0])
    return None


def _is_unusual(labels: pd.Index, listed_ids: pd.Index) -> np.ndarray:
    """Which labels have a form that hardly any other ID has, or are one digit repeated beyond all listed numbers."""
    sample = listed_ids[:: 1 + len(listed_ids) // _SAMPLED_IDS]
    forms = _forms(labels)
    form_counts = Counter([*_forms(sample), *forms])
    most_share_a_form = max(form_counts.values()) > len(sample) / 2
    has_rare_form = np.array([form_counts[form] < _SEVERAL for form in forms], bool)
    is_unusual = has_rare_form & most_share_a_form

    longest = min(pc.max(pc.binary_length(as_arrow(listed_ids))).as_py(), _LONGEST_ID)
    is_longer_number = matches(as_arrow(labels), rf"\d{{{longest + 1},}}")
    for index in np.flatnonzero(is_longer_number):
        if _REPEATED_DIGIT.fullmatch(labels[index]):
            is_unusual[index] = True
    return is_unusual


def _forms(labels: pd.Index) -> list[str]:
    """The labels with 'a' for each run of letters and '9' for each run of digits: UK 1234 has the form 'a 9'."""
    without_words = pc.replace_substring_regex(as_arrow(labels), r"\pL+", "a")
    return pc.replace_substring_regex(without_words, r"\d+", "9").to_pylist()
