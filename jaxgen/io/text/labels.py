"""Labels, such as animals' IDs, by the million. They stay in Arrow's buffers, and never become Python strings."""

import unicodedata
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc


def as_labels(text: Any) -> pd.Index:
    """From Arrow's text or from any strings."""
    return pd.Index(as_arrow(text).to_pandas())


def as_arrow(labels: Any) -> pa.LargeStringArray:
    text = labels if isinstance(labels, pa.Array | pa.ChunkedArray) else pa.array(labels, pa.large_string())
    if isinstance(text, pa.Array):
        return text
    return text.chunk(0) if text.num_chunks == 1 else text.combine_chunks()  # which would copy even one


def joined(*parts: Any) -> pa.ChunkedArray:
    """Several sets of labels, one after another."""
    return pa.chunked_array(map(as_arrow, parts))


def utf8(text: pa.LargeStringArray) -> tuple[np.ndarray, np.ndarray]:
    """The bytes of all labels end to end, and the bounds of each among them."""
    _, offsets, data = text.buffers()
    bounds = np.frombuffer(offsets, np.int64)[text.offset :][: len(text) + 1]
    return np.frombuffer(data, np.uint8)[bounds[0] : bounds[-1]], bounds - bounds[0]


def holds_any(text: pa.LargeStringArray, characters: str) -> bool:
    """Whether any label has one of these ASCII characters."""
    all_bytes = utf8(text)[0]
    return any((all_bytes == ord(character)).any() for character in characters)


def folded(labels: pd.Index, fold: Callable[[str], str] = str.casefold) -> pa.LargeStringArray:
    """Without letter case. Arrow knows how to fold that of ASCII only."""
    text = as_arrow(labels)
    is_other = pc.invert(pc.string_is_ascii(text))
    others = list(map(fold, text.filter(is_other).to_pylist()))
    return pc.replace_with_mask(pc.ascii_lower(text), is_other, as_arrow(others))


def matches(text: pa.LargeStringArray, pattern: str) -> np.ndarray:
    """Which labels are wholly of this pattern."""
    return pc.match_substring_regex(text, f"^(?:{pattern})$").to_numpy(False, writable=True)


def composed(labels: pd.Index) -> pd.Index:
    """In Unicode's form NFC, where ü is one character however it was typed."""
    text = as_arrow(labels)
    if utf8(text)[0].max(initial=0) < 128:
        return labels
    is_other = pc.invert(pc.string_is_ascii(text))
    others = [unicodedata.normalize("NFC", label) for label in text.filter(is_other).to_pylist()]
    return as_labels(pc.replace_with_mask(text, is_other, as_arrow(others)))
