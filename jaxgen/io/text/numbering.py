"""Giving labels their integer codes, and finding them among other labels."""

from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxgen.io.text.labels import as_arrow, as_labels, joined, utf8
from jaxgen.linalg.ordering import first_places
from jaxgen.runtime.cores import in_parallel, spans

_LABELS_PER_BUCKET = 2**17  # so that their hash table stays in the cache
_MOST_BUCKETS = 256  # since the hash that chooses a label's bucket has one byte
_LABELS_PER_TASK = 2**17

# The sample that shows whether labels repeat often: some runs of rows, which together hold one label in 32.
_SAMPLED_RUNS = 32
_SAMPLING_RATIO = 32
_MOSTLY_DISTINCT = 0.75  # share of the sample


class _BucketPart(NamedTuple):
    """Some of the labels that fall into one bucket, and the rows that they come from."""

    rows: np.ndarray
    text: pa.LargeStringArray


def numbered(text: pa.ChunkedArray) -> tuple[np.ndarray, pd.Index]:
    """Each label's code, and the distinct labels, which are numbered as they first occur."""
    first_row = _first_rows(text)
    is_first = first_row == np.arange(len(text), dtype=np.int32)
    code_by_row = np.cumsum(is_first, dtype=np.int32) - 1
    codes = code_by_row[first_row]
    distinct = text if is_first.all() else text.filter(is_first)
    return codes, as_labels(distinct)


def indices_among(labels: pd.Index, among: pd.Index) -> np.ndarray:
    """The index of each label `among` some distinct ones, or −1 if it is not there."""
    first_row = _first_rows(joined(among, labels))[len(among) :]
    return np.where(first_row < len(among), first_row, -1)


def _first_rows(text: pa.ChunkedArray) -> np.ndarray:
    """For each row, the first row that has the same label.

    One hash table of millions of labels waits on memory, and uses one core. So the labels are first divided among
    buckets, and each bucket has a small table.
    """
    bucket_count = _bucket_count(text)
    if bucket_count == 1:
        return _first_rows_by_one_table(text)
    first_row = np.empty(len(text), np.int32)

    def match_within(bucket: tuple[_BucketPart, ...]) -> None:
        rows = np.concatenate([part.rows for part in bucket])
        labels = joined(*(part.text for part in bucket))
        first_row[rows] = rows[_first_rows_by_one_table(labels)]

    divide = partial(_divide_among_buckets, text, bucket_count)
    parts_by_task = in_parallel(divide, spans(len(text), _LABELS_PER_TASK))
    in_parallel(match_within, zip(*parts_by_task, strict=True))
    del parts_by_task  # so that Arrow can release their memory
    pa.default_memory_pool().release_unused()
    return first_row


def _first_rows_by_one_table(text: pa.ChunkedArray) -> np.ndarray:
    encoded = text.dictionary_encode().combine_chunks()
    codes = encoded.indices.to_numpy()
    are_all_distinct = len(encoded.dictionary) == len(codes)
    if are_all_distinct:
        return codes
    return first_places(codes).astype(np.int32)[codes]


def _bucket_count(text: pa.ChunkedArray) -> int:
    """One bucket is enough where labels repeat so often that even a small sample holds many of them twice."""
    bucket_count = min(1 + len(text) // _LABELS_PER_BUCKET, _MOST_BUCKETS)
    if bucket_count == 1:
        return 1
    run_starts = np.random.default_rng(0).integers(len(text), size=_SAMPLED_RUNS)
    run_length = len(text) // (_SAMPLING_RATIO * _SAMPLED_RUNS)
    sample = joined(*(text.slice(start, run_length) for start in run_starts))
    repeat_often = len(sample.unique()) < _MOSTLY_DISTINCT * len(sample)
    return 1 if repeat_often else bucket_count


def _divide_among_buckets(text: pa.ChunkedArray, bucket_count: int, rows: slice) -> list[_BucketPart]:
    """These rows' part of each bucket. A label's hash chooses its bucket, so equal labels meet in one."""
    labels = as_arrow(text[rows])
    bucket = (_one_byte_hashes(labels) * np.uint16(bucket_count) >> 8).astype(np.uint8)
    order = np.argsort(bucket, kind="stable")
    labels = labels.take(order)
    row_numbers = (rows.start + order).astype(np.int32)
    ends = np.cumsum(np.bincount(bucket, minlength=bucket_count))
    return [_BucketPart(row_numbers[start:end], labels[start:end]) for start, end in pairwise([0, *ends])]


def _one_byte_hashes(labels: pa.LargeStringArray) -> np.ndarray:
    """The sum of the cubes of each label's bytes, modulo 256. Sums of plain digits would bunch."""
    characters, bounds = utf8(labels)
    cubes = np.append(characters * characters * characters, np.uint8(0))
    sums = np.add.reduceat(cubes, bounds[:-1], dtype=np.uint8)
    has_text = np.diff(bounds) > 0  # reduceat gives an empty label the byte that follows it
    return sums * has_text
