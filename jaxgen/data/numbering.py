"""Giving labels their codes, and finding them among others."""

from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxgen.cores import in_parallel, spans
from jaxgen.data.labels import as_arrow, as_labels, joined, utf8
from jaxgen.data.ordering import first_places

_LABELS_IN_A_PILE = 2**16  # so that their hash table stays in a core's cache
_DEALT_AT_ONCE = 2**18
_SAMPLED_ONE_IN = 32


def numbered(text: pa.ChunkedArray) -> tuple[np.ndarray, pd.Index]:
    """Each label's code, and the distinct labels, which are numbered as they first occur.

    One hash table of millions of labels waits on memory, and on one core. So they are first dealt into piles.
    """
    piles = _pile_count(text)
    if piles == 1:
        codes, distinct = _encoded(text)
        return codes.astype(int), as_labels(distinct)

    first_row = np.empty(len(text), np.int32)
    is_first = np.zeros(len(text), bool)

    def match(pile: tuple[_Part, ...]) -> None:
        rows = np.concatenate([part.rows for part in pile], dtype=int)
        codes, _ = _encoded(joined(*(part.text for part in pile)))
        firsts = rows[first_places(codes)]
        first_row[rows] = firsts[codes]
        is_first[firsts] = True

    by_span = in_parallel(partial(_dealt, text, piles), spans(len(text), _DEALT_AT_ONCE))
    in_parallel(match, zip(*by_span, strict=True))
    code_by_row = np.cumsum(is_first)
    code_by_row -= 1
    return code_by_row[first_row], as_labels(text.filter(is_first))


def _encoded(text: pa.ChunkedArray) -> tuple[np.ndarray, pa.LargeStringArray]:
    encoded = text.dictionary_encode().combine_chunks()
    return encoded.indices.to_numpy(), encoded.dictionary


class _Part(NamedTuple):
    """Of a pile."""

    rows: np.ndarray
    text: pa.LargeStringArray


def _pile_count(text: pa.ChunkedArray) -> int:
    """One is enough where labels repeat so often that even a thin sample holds many twice."""
    sample = text.filter(np.random.default_rng(0).integers(_SAMPLED_ONE_IN, size=len(text), dtype=np.uint8) == 0)
    if len(sample.unique()) < 0.75 * len(sample):
        return 1
    return min(1 + len(text) // _LABELS_IN_A_PILE, 256)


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


def places(labels: pd.Index, among: pd.Index) -> np.ndarray:
    """Where each label stands `among` some distinct ones, or −1."""
    codes = numbered(joined(among, labels))[0][len(among) :]
    return np.where(codes < len(among), codes, -1)
