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
    packed |= np.arange(len(keys))
    packed.sort()
    packed &= 2**place_bits - 1
    return packed


def first_places(codes: np.ndarray) -> np.ndarray:
    """Where each code first stands, for codes that are numbered from 0 as they first occur. −1 is no code."""
    highest_yet = np.maximum.accumulate(np.append(-1, codes))
    return np.flatnonzero(codes > highest_yet[:-1])
