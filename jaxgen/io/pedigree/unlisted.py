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

_OWN_ROW = "if not, give it a row of its own."
_SEVERAL = 3  # offspring, or other IDs of a form
_LARGE_FAMILY = 30  # offspring of a dam
_TIMES_LARGER = 5
_ENOUGH = 20  # listed IDs, to show what IDs are like
_SAMPLED = 10_000  # IDs, to learn their forms


def misspellings(labels: pd.Index, listed: pd.Index) -> dict[str, str]:
    """What is wrong with each of these labels without a row that is spelt like another animal."""
    cure = f"If they are one animal, spell them alike; {_OWN_ROW}"
    found = {label: f"is spelt '{other}' elsewhere. {cure}" for label, other in earlier_spellings(labels).items()}
    return found | {
        label: f"has no row, but '{other}' has. {cure}" for label, other in other_spellings(labels, listed).items()
    }


def doubtful_parents(rows: PedigreeRows, are_bisexual: bool) -> dict[str, str]:
    """What is wrong with each parent without a row that cannot be taken for a founder."""
    labels = rows.ids[rows.listed :]
    if not len(labels):
        return {}
    listed = rows.ids[: rows.listed]
    signs = dict.fromkeys(labels[codes_for_unknown(labels, listed)], "")
    signs = _impossible_families(rows, are_bisexual) | signs
    doubts = misspellings(labels, listed)
    for label, sign in signs.items():
        codes = list(signs) if len(signs) <= 10 else [label]
        doubts[label] = (
            f"looks like a code for an unknown parent{sign}. If it is, {rows.as_unknown(codes)}, or use 'groups'; "
            f"{_OWN_ROW}"
        )
    return doubts


def _impossible_families(rows: PedigreeRows, are_bisexual: bool) -> dict[str, str]:
    """The parents without a row whose offspring no one animal can have had, and why."""
    is_unlisted = np.arange(len(rows.ids)) >= rows.listed
    sire, second = rows.parents
    found: dict[int, str] = {}
    for slot, role in enumerate(rows.roles):
        for animal in _in_place_of_unknown(rows, slot):
            found[animal] = f": its ID is unlike the others, and no {role} is unknown"
    if rows.roles[1] == "mgs":
        with_daughters = np.bincount(sire[(sire == second) & (sire >= rows.listed)], minlength=len(rows.ids))
        is_impossible = (with_daughters >= _SEVERAL) & (with_daughters > rows.offspring[0] / 2)
        found |= dict.fromkeys(np.flatnonzero(is_impossible), ": it is both sire and grandsire of most offspring")
    else:
        for animal in _too_fertile(rows.offspring[1], is_unlisted):
            found[animal] = f": it has {rows.offspring[1, animal]:,} offspring, far more than any other dam"
        if not are_bisexual:
            is_both = is_unlisted & rows.offspring.all(axis=0)
            found |= dict.fromkeys(np.flatnonzero(is_both), ": it has no row, and is both a sire and a dam")
    return {rows.ids[animal]: sign for animal, sign in found.items()}


def _too_fertile(offspring: np.ndarray, is_unlisted: np.ndarray) -> list[int]:
    """Of dams. A sire may be as popular as he likes."""
    dam = int(offspring.argmax())
    others = np.delete(offspring, dam)
    is_impossible = offspring[dam] >= max(_LARGE_FAMILY, _TIMES_LARGER * others.max(initial=0))
    return [dam] if is_impossible and is_unlisted[dam] and np.count_nonzero(others) >= 10 else []


def _in_place_of_unknown(rows: PedigreeRows, slot: int) -> list[int]:
    """The one parent with an odd ID, in a column that lists its other parents and yet has no unknown one."""
    offspring = rows.offspring[slot]
    has_unknown = (rows.parents[slot, : rows.listed] == UNKNOWN).any()
    if has_unknown or rows.listed < _ENOUGH or np.count_nonzero(offspring[: rows.listed]) < 2:
        return []
    unlisted = rows.listed + np.flatnonzero(offspring[rows.listed :])
    odd = unlisted[_is_odd(rows.ids[unlisted], rows.ids[: rows.listed])]
    return odd.tolist() if len(odd) == 1 and offspring[odd[0]] >= _SEVERAL else []


def _is_odd(labels: pd.Index, listed: pd.Index) -> np.ndarray:
    """Which labels have a form that hardly any other ID has, or are one digit repeated beyond all listed numbers."""
    sample = listed[:: 1 + len(listed) // _SAMPLED]
    forms = _forms(labels)
    counts = Counter([*_forms(sample), *forms])
    is_odd = np.array([counts[form] < _SEVERAL for form in forms], bool) & (max(counts.values()) > len(sample) / 2)
    longest = pc.max(pc.binary_length(as_arrow(listed))).as_py()
    for at in np.flatnonzero(matches(as_arrow(labels), rf"\d{{{min(longest, 99) + 1},}}")):
        is_odd[at] |= bool(re.fullmatch(r"(\d)\1+\d", labels[at]))
    return is_odd


def _forms(labels: pd.Index) -> list[str]:
    """UK 1234 has the form 'a 9'."""
    words = pc.replace_substring_regex(as_arrow(labels), r"\pL+", "a")
    return pc.replace_substring_regex(words, r"\d+", "9").to_pylist()
