"""Labels, such as animals' IDs, by the million. They stay in Arrow's buffers, and never become Python strings."""

import unicodedata
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_LAST_ASCII = 127
_TOO_LONG_FOR_A_FLOAT = 1e15


def as_labels(text: Any) -> pd.Index:
    """A pandas index that is backed by Arrow, from Arrow's text or from any strings."""
    return pd.Index(as_arrow(text).to_pandas())


def as_arrow(labels: Any) -> pa.LargeStringArray:
    """One Arrow array of any strings. It is not a copy if they are in one already."""
    text = labels if isinstance(labels, pa.Array | pa.ChunkedArray) else pa.array(labels, pa.large_string())
    if isinstance(text, pa.Array):
        return text
    if text.num_chunks == 1:
        return text.chunk(0)  # combine_chunks would copy even one
    return text.combine_chunks()


def joined(*parts: Any) -> pa.ChunkedArray:
    """Several sets of labels, one after another."""
    return pa.chunked_array(map(as_arrow, parts))


def as_text(value: Any) -> str:
    """A cell's value as text. A float that is too long to have kept all its digits shows that by an exponent."""
    if not isinstance(value, float | np.floating):
        return str(value)
    number = float(value)
    if abs(number) >= _TOO_LONG_FOR_A_FLOAT:
        return f"{number:.16e}"
    if number.is_integer():
        return str(int(number))
    return str(value)


def as_trimmed_text(values: Any) -> pa.ChunkedArray:
    """A data frame's column as text, without the space around each value and with '' for gaps."""
    if isinstance(values.dtype, pd.StringDtype):
        text = as_arrow(values)
    else:
        codes, distinct = pd.factorize(values)
        if distinct.dtype.kind in "iu":
            labels = pa.array(np.asarray(distinct)).cast(pa.large_string())
        else:
            labels = list(map(as_text, distinct))
        text = as_arrow(labels).take(pa.array(codes, mask=codes < 0))
    return joined(pc.utf8_trim_whitespace(text).fill_null(""))


def utf8(text: pa.LargeStringArray) -> tuple[np.ndarray, np.ndarray]:
    """The bytes of all labels end to end, and the bounds of each label among them."""
    _, offsets, data = text.buffers()
    bounds = np.frombuffer(offsets, np.int64)[text.offset :][: len(text) + 1]
    return np.frombuffer(data, np.uint8)[bounds[0] : bounds[-1]], bounds - bounds[0]


def are_ascii(characters: np.ndarray) -> bool:
    """Whether these bytes of UTF-8 are all ASCII characters."""
    return bool(characters.max(initial=0) <= _LAST_ASCII)


def holds_any(text: pa.LargeStringArray, characters: str) -> bool:
    """Whether any label has one of these ASCII characters."""
    all_bytes, _ = utf8(text)
    return any((all_bytes == ord(character)).any() for character in characters)


def matches(text: pa.LargeStringArray, pattern: str) -> np.ndarray:
    """Which labels match this regular expression from their start to their end."""
    return pc.match_substring_regex(text, f"^(?:{pattern})$").to_numpy(zero_copy_only=False, writable=True)


def folded(labels: pd.Index, fold: Callable[[str], str] = str.casefold) -> pa.LargeStringArray:
    """The labels without letter case. Arrow can fold that of ASCII only, so `fold` takes the other labels."""
    text = as_arrow(labels)
    is_converted, converted = _convert_non_ascii(text, fold)
    return pc.replace_with_mask(pc.ascii_lower(text), is_converted, converted)


def composed(labels: pd.Index) -> pd.Index:
    """The labels in Unicode's form NFC, where ü is one character however it was typed."""
    text = as_arrow(labels)
    if are_ascii(utf8(text)[0]):
        return labels
    is_converted, converted = _convert_non_ascii(text, partial(unicodedata.normalize, "NFC"))
    return as_labels(pc.replace_with_mask(text, is_converted, converted))


def _convert_non_ascii(
    text: pa.LargeStringArray, convert: Callable[[str], str]
) -> tuple[pa.BooleanArray, pa.LargeStringArray]:
    """Which labels go beyond ASCII, and what `convert` makes of those."""
    is_non_ascii = pc.invert(pc.string_is_ascii(text))
    converted = list(map(convert, text.filter(is_non_ascii).to_pylist()))
    return is_non_ascii, as_arrow(converted)
