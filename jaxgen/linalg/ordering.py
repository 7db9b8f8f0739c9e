"""Sorting and grouping millions of whole numbers, such as animals' places in a pedigree."""

from typing import NamedTuple

import numpy as np


def stable_order(keys: np.ndarray) -> np.ndarray:
    """The indices that sort the keys, with ties in their present order. No key may be negative.

    NumPy sorts numbers several times faster than it finds their order, so each key carries its index in its low bits.
    """
    index_bits = len(keys).bit_length()
    key_bits = 63 - index_bits
    if int(keys.max(initial=0)) >= 2**key_bits:
        # The keys leave no room for an index, so sort by their low bits and then by their high bits.
        by_low_bits = stable_order(keys & (2**key_bits - 1))
        return by_low_bits[stable_order(keys[by_low_bits] >> key_bits)]
    packed = np.left_shift(keys, index_bits, dtype=np.int64)
    packed |= np.arange(len(keys), dtype=np.uint32)
    packed.sort()
    packed &= 2**index_bits - 1
    return packed


def first_places(codes: np.ndarray) -> np.ndarray:
    """The index at which each code first occurs. Codes must be numbered from 0 in that order, with −1 for none."""
    highest_so_far = np.maximum.accumulate(codes)
    is_first = codes >= 0
    is_first[1:] &= codes[1:] > highest_so_far[:-1]
    return np.flatnonzero(is_first)


def renumbered(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The codes numbered from 0 in the order in which they first occur, and the old code of each new one.

    Code −1 means none, and stays −1.
    """
    places = np.arange(len(codes), dtype=np.int32)
    table_size = codes.max(initial=0) + 2  # with a last entry for −1
    first_place = np.full(table_size, len(codes), np.int32)
    np.minimum.at(first_place, codes, places)
    old_codes = codes[(first_place[codes] == places) & (codes >= 0)]
    new_code = np.full(table_size, -1, np.int32)
    new_code[old_codes] = places[: len(old_codes)]
    return new_code[codes], old_codes


def at_ranks(values: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """`np.argsort(values, kind="stable")[ranks]`, found faster for a few ranks."""
    sorted_values = np.sort(values)
    ranked_values = sorted_values[ranks]
    ranks_among_ties = ranks - np.searchsorted(sorted_values, ranked_values)
    indices = [
        np.flatnonzero(values == value)[rank] for value, rank in zip(ranked_values, ranks_among_ties, strict=True)
    ]
    return np.array(indices, int)


def count_codes(codes: np.ndarray, size: int) -> np.ndarray:
    """How often each of `size` codes occurs, ignoring −1. Unlike `np.bincount`, it makes no 64-bit copy of them."""
    counts = np.zeros(size + 1, np.int32)  # with a last entry for −1
    np.add.at(counts, codes.ravel(), np.int32(1))
    return counts[:-1]


class CrossedCodes(NamedTuple):
    """The `codes` of the pairs that occur, in their order, and the `first` and the `second` code of each pair."""

    codes: np.ndarray
    first: np.ndarray
    second: np.ndarray


def crossed_codes(first: np.ndarray, second: np.ndarray, second_size: int) -> CrossedCodes:
    """The combinations of two codes, which broadcast. Where either is −1, so is their combination."""
    has_both = (first >= 0) & (second >= 0)
    pairs, pair_codes = np.unique((first * np.int64(second_size) + second)[has_both], return_inverse=True)
    codes = np.full(has_both.shape, -1, np.int32)
    codes[has_both] = pair_codes
    return CrossedCodes(codes, *np.divmod(pairs, second_size))


def sums_by_code(codes: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    """The sum of the values that have each of `size` codes, ignoring −1."""
    return np.bincount(codes + 1, values, size + 1)[1:]
