"""What the readers share: the lines of a file that is too large to hold as text, and its IDs and positions."""

import gzip
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxgen.errors import InputError
from jaxgen.io.tables.faults import raise_any
from jaxgen.io.tables.table import Column, TableOrigin
from jaxgen.io.text.encodings import encoding_of
from jaxgen.io.text.labels import as_arrow, matches

_BYTES_THAT_TELL_THE_ENCODING = 2**22
_HIGHEST_POSITION = 2**53
_DECIMALS_OR_THOUSANDS = r"[1-9]\d{0,2}[.,]\d{3}"


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line that is not blank, with its number and without the space around it. The file may be gzipped."""
    opener: Any = gzip.open if path.suffix.lower() in (".gz", ".bgz") else open
    try:
        with opener(path, "rb") as stream:
            head = stream.read(_BYTES_THAT_TELL_THE_ENCODING)
        encoding = encoding_of(head)
        with opener(path, "rt", encoding=encoding or "utf-8") as file:
            for line_number, line in enumerate(file, 1):
                if not line.isspace():
                    yield line_number, line.strip()
    except UnicodeError:
        raise InputError(f"{path} is not text in UTF-8. Save it as that, or give it the ending of its kind.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise unreadable(path, error) from None


def unreadable(path: Path, error: Exception) -> InputError:
    reason = getattr(error, "strerror", None) or error
    return InputError(
        f"Cannot read {path}: {reason}. Check the path, and that the file is whole and what its ending says."
    )


def lines_of(path: Path, line_numbers: Sequence[int], unit: str = "line") -> TableOrigin:
    return TableOrigin(str(path), unit, np.array(line_numbers, int), key="genotypes")


def text_column(name: str, origin: TableOrigin, values: Sequence[str]) -> Column:
    return Column.from_values(name, origin, pd.Series(values, dtype="string"))


def id_column(origin: TableOrigin, labels: Sequence[str]) -> Column:
    """The samples' IDs, read as a pedigree's are. Every sample must have one."""
    ids = text_column("id", origin, labels).as_ids()
    nameless = np.flatnonzero(~ids.present)
    values = [labels[row] for row in nameless.tolist()]
    messages = [f"'{value}' stands for an unknown animal. Give the sample its ID, or remove it." for value in values]
    raise_any(origin.faults(nameless, "id", values, messages))
    return ids


def base_pairs(positions: Column) -> np.ndarray:
    """The markers' positions, with 0 for those that are missing."""
    is_ambiguous = matches(as_arrow(positions.labels), _DECIMALS_OR_THOUSANDS)
    positions.refuse(is_ambiguous, "could have decimals or a thousands separator. Give base pairs, in digits only.")
    values = positions.label_values
    is_whole = (values == np.round(values)) & (np.abs(values) < _HIGHEST_POSITION)
    positions.refuse(~is_whole, "is not a whole number. Give the position in base pairs, or 0 if it is unknown.")
    return np.append(values, 0).astype(np.int64)[positions.codes]
