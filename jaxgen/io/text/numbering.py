"""Giving labels their codes, and finding them among others."""

from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxgen.io.text.labels import as_arrow, as_labels, joined, utf8
from jaxgen.linalg.ordering import first_places
from jaxgen.runtime.cores import in_parallel, spans

_LABELS_IN_A_PILE = 2**17  # so that their hash table stays in the cache
_DEALT_AT_ONCE = 2**17
_SAMPLED_RUNS = 32


class _Part(NamedTuple):
    """Of a pile."""

    rows: np.ndarray
    text: pa.LargeStringArray


def numbered(text: pa.ChunkedArray) -> tuple[np.ndarray, pd.Index]:
    """Each label's code, and the distinct labels, which are numbered as they first occur."""
    first_row = _first_rows(text)
    is_first = first_row == np.arange(len(text), dtype=np.int32)
    code_by_row = np.cumsum(is_first, dtype=np.int32) - 1
    return code_by_row[first_row], as_labels(text if is_first.all() else text.filter(is_first))


def places(labels: pd.Index, among: pd.Index) -> np.ndarray:
    """Where each label stands `among` some distinct ones, or −1."""
    first_row = _first_rows(joined(among, labels))[len(among) :]
    return np.where(first_row < len(among), first_row, -1)


def _first_rows(text: pa.ChunkedArray) -> np.ndarray:
    """For each row, the first that has its label.

    One hash table of millions of labels waits on memory, and on one core. So they are first dealt into piles.
    """
    piles = _pile_count(text)
    if piles == 1:
        return _first_equals(text)
    first_row = np.empty(len(text), np.int32)

    def match(pile: tuple[_Part, ...]) -> None:
        rows = np.concatenate([part.rows for part in pile])
        first_row[rows] = rows[_first_equals(joined(*(part.text for part in pile)))]

    deal = partial(_dealt, text, piles)
    in_parallel(match, zip(*in_parallel(deal, spans(len(text), _DEALT_AT_ONCE)), strict=True))
    pa.default_memory_pool().release_unused()
    return first_row


def _first_equals(text: pa.ChunkedArray) -> np.ndarray:
    encoded = text.dictionary_encode().combine_chunks()
    codes = encoded.indices.to_numpy()
    if len(encoded.dictionary) == len(codes):
        return codes
    return first_places(codes).astype(np.int32)[codes]


def _pile_count(text: pa.ChunkedArray) -> int:
    """One is enough where labels repeat so often that even a sample of one in 32 holds many twice."""
    piles = min(1 + len(text) // _LABELS_IN_A_PILE, 256)
    if piles == 1:
        return piles
    starts = np.random.default_rng(0).integers(len(text), size=_SAMPLED_RUNS)
    sample = joined(*(text.slice(start, len(text) // (32 * _SAMPLED_RUNS)) for start in starts))
    return 1 if len(sample.unique()) < 0.75 * len(sample) else piles


def _dealt(text: pa.ChunkedArray, piles: int, rows: slice) -> list[_Part]:
    """These rows' part of each pile. The pile goes by a sum over the label's bytes, so equal labels meet in one."""
    labels = as_arrow(text[rows])
    characters, bounds = utf8(labels)
    scattered = np.append(characters * characters * characters, np.uint8(0))  # sums of plain digits would bunch
    sums = np.add.reduceat(scattered, bounds[:-1], dtype=np.uint8) * (np.diff(bounds) > 0)
    pile = (sums * np.uint16(piles) >> 8).astype(np.uint8)
    order = np.argsort(pile, kind="stable")
    labels = labels.take(order)
    row_numbers = (rows.start + order).astype(np.int32)
    ends = np.cumsum(np.bincount(pile, minlength=piles))
    return [_Part(row_numbers[start:end], labels[start:end]) for start, end in pairwise([0, *ends])]
