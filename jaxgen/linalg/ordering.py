"""Sorting and grouping millions of whole numbers, such as animals' places in a pedigree."""

import numpy as np


def stable_order(keys: np.ndarray) -> np.ndarray:
    """The order of keys that are not negative, with ties as they stand.

    NumPy sorts numbers several times faster than it finds their order, so each key carries its place in its low bits.
    """
    place_bits = len(keys).bit_length()
    key_bits = 63 - place_bits
    if int(keys.max(initial=0)) >> key_bits:
        by_low_bits = stable_order(keys & (2**key_bits - 1))
        return by_low_bits[stable_order(keys[by_low_bits] >> key_bits)]
    packed = np.left_shift(keys, place_bits, dtype=np.int64)
    packed |= np.arange(len(keys), dtype=np.uint32)
    packed.sort()
    packed &= 2**place_bits - 1
    return packed


def first_places(codes: np.ndarray) -> np.ndarray:
    """Where each code first stands, for codes that are numbered from 0 as they first occur. −1 is no code."""
    highest_yet = np.maximum.accumulate(codes)
    is_first = codes >= 0
    is_first[1:] &= codes[1:] > highest_yet[:-1]
    return np.flatnonzero(is_first)


def renumbered(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The codes numbered from 0 as they first occur, and the old code of each new one. −1 stays."""
    places = np.arange(len(codes), dtype=np.int32)
    first_place = np.full(codes.max(initial=0) + 2, len(codes), np.int32)
    np.minimum.at(first_place, codes, places)
    old_codes = codes[(first_place[codes] == places) & (codes >= 0)]
    new_code = np.full(len(first_place), -1, np.int32)
    new_code[old_codes] = places[: len(old_codes)]
    return new_code[codes], old_codes


def at_ranks(values: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Where the values stand that a stable sort would put at these few ranks."""
    rising = np.sort(values)
    equals_before = ranks - np.searchsorted(rising, rising[ranks])
    return np.array(
        [np.flatnonzero(values == value)[at] for value, at in zip(rising[ranks], equals_before, strict=True)], int
    )


def tally(codes: np.ndarray, size: int) -> np.ndarray:
    """How often each of `size` codes occurs, without −1. Unlike `np.bincount`, it makes no 64-bit copy of them."""
    counts = np.zeros(size + 1, np.int32)
    np.add.at(counts, codes.ravel(), np.int32(1))
    return counts[:-1]
