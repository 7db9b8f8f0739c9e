"""Reading the columns that a model needs, from delimited text or a data frame."""

import csv
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxgen.data.table import Column, Origin, Table
from jaxgen.errors import InputError, listing, suggest
from jaxgen.spec.values import Source

SEPARATORS = (",", ";", "\t", "|", " ")
HEADER_WITHIN = 100  # lines
_TOTALS = ("total", "totals", "grand total", "sum", "mean", "average")

Wanted = Mapping[str, Sequence[str]]
"""For each column, the headings that it may have, best first."""


def read_table(source: Source, kind: str, wanted: Wanted, optional: Sequence[str] = ()) -> Table:
    """The wanted columns of a table. `kind` is the model's key for it."""
    if isinstance(source.columns, dict):
        for name in source.columns.keys() - {heading for headings in wanted.values() for heading in headings}:
            raise InputError(f"{kind}.columns: the model uses no column '{name}'. {suggest(name, wanted)}")
        renamed = source.columns
        wanted = {name: [renamed[h] for h in headings if h in renamed] or headings for name, headings in wanted.items()}
    finder = _ColumnFinder(wanted, optional, source.columns if isinstance(source.columns, list) else None)
    if isinstance(source.path, str):
        origin, header, values = _read_file(Path(source.path), finder)
    else:
        origin, header, values = _read_frame(source.path, f"the {kind} frame", finder)
    if not len(origin.numbers):
        raise InputError(f"{origin.name} has no rows. Check that it is the right table.")

    by_column = source.missing if isinstance(source.missing, dict) else dict.fromkeys(wanted, source.missing)
    known = {_fold(heading): heading for heading in (*header, *wanted)}
    for name in by_column:
        if _fold(name) not in known:
            raise InputError(f"{kind}.missing: {origin.name} has no column '{name}'. {suggest(name, known.values())}")
    columns = {}
    for name, cells in values.items():
        headings = {_fold(heading) for heading in (name, *wanted[name])}
        codes = [code for key, codes in by_column.items() if _fold(key) in headings for code in codes]
        column = Column.from_values(name, origin, cells)
        columns[name] = column.without_values(codes) if codes else column
    return Table(origin, columns)


def _fold(heading: str) -> str:
    return heading.strip().lstrip("#").strip().casefold()


class _ColumnFinder:
    """Matches wanted columns to headings, in any letter case. `given` stands in for a header."""

    def __init__(self, wanted: Wanted, optional: Sequence[str], given: list[str] | None) -> None:
        self.wanted, self.optional, self.given = wanted, optional, given

    def fit(self, fields: list[str]) -> int:
        """How well a line would serve as the table's first."""
        if self.given:
            return len(self.given) <= len(fields) and not any(fields[len(self.given) :])
        folded = set(map(_fold, fields))
        return sum(any(_fold(heading) in folded for heading in headings) for headings in self.wanted.values())

    def places(self, header: list[str], where: str) -> dict[str, int]:
        places = {}
        for name, headings in self.wanted.items():
            candidates = [[at for at, field in enumerate(header) if field.strip() == h] for h in headings[:1]]
            candidates += [[at for at, field in enumerate(header) if _fold(field) == _fold(h)] for h in headings]
            found = next(filter(None, candidates), [])
            if len(found) > 1:
                raise InputError(f"{where}: {len(found)} columns are called '{header[found[0]]}'. Rename all but one.")
            if found:
                places[name] = found[0]
            elif name not in self.optional:
                raise InputError(
                    f"{where}: there is no column '{headings[0]}' among {listing(header, most=30)}. Correct the name, "
                    "or use 'columns' to map it to a heading or to name the columns of a file without a header."
                )
        return places


def _read_frame(frame: Any, name: str, finder: _ColumnFinder) -> tuple[Origin, list[str], dict[str, Any]]:
    keys = list(frame if isinstance(frame, dict) else frame.columns)
    header = finder.given or list(map(str, keys))
    if len(header) != len(keys):
        raise InputError(f"'columns' lists {len(header)} names, but {name} has {len(keys)} columns. List each once.")
    values = {column: pd.Series(frame[keys[at]]) for column, at in finder.places(header, name).items()}
    if len(lengths := set(map(len, values.values()))) > 1:
        raise InputError(f"The columns of {name} differ in length ({listing(sorted(lengths))}). Make them equal.")
    return Origin(name, "row", np.arange(lengths.pop()) + 1), header, values


def _read_file(path: Path, finder: _ColumnFinder) -> tuple[Origin, list[str], dict[str, Any]]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            first, separator = _find_start(path, list(islice(file, HEADER_WITHIN)), finder)
            file.seek(0)
            rows = _rows(path, islice(file, first, None), separator, first)
            header = finder.given or next(rows)[1]
            places = finder.places(header, f"{path}, line {first + 1}")
            lines, cells = _collect(path, rows, header, list(places.values()))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    return Origin(str(path), "line", lines), header, dict(zip(places, cells.T, strict=False))


def _rows(path: Path, lines: Iterable[str], separator: str, skipped: int = 0) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number and fields."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True), skipped + 1
    try:
        for fields in reader:
            if skipped + reader.line_num > line and any(
                field.count(separator) > 1 for field in fields if "\n" in field
            ):
                raise csv.Error("a quoted field swallows the rows after it")
            yield line, fields
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}. Look for a quotation mark that is not closed.") from None


def _find_start(path: Path, top: list[str], finder: _ColumnFinder) -> tuple[int, str]:
    """The line and separator that show the most wanted columns, which passes over any title."""
    fits = {}
    for at, line in enumerate(top):
        for separator in SEPARATORS if line.strip() else ():
            fields = next(_rows(path, [line], separator, at))[1]
            fits[at, separator] = (finder.fit(fields), len(fields) if separator != " " else 1.5)
    if not fits:
        raise InputError(f"{path} is empty. Check that it is the right file.")
    best = max(fit for fit, _ in fits.values())
    first = min(at for (at, _), (fit, _) in fits.items() if fit == best)
    if finder.given and not best:
        raise InputError(
            f"{path}, line {first + 1}: 'columns' lists {len(finder.given)} names, but '{top[first].strip():.80}' "
            "has another number of fields. List every column of the file."
        )
    return max((key for key in fits if key[0] == first), key=fits.__getitem__)


def _collect(
    path: Path, rows: Iterator[tuple[int, list[str]]], header: list[str], places: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Line numbers and wanted cells, without empty rows and repeats of the header."""
    width = max(at + 1 for at, heading in enumerate(header) if heading.strip())
    pick, lines, cells, last = itemgetter(*places, 0), [], [], list[str]()
    for line, fields in rows:
        if not any(fields) or fields == header or not "".join(fields).strip():
            continue
        if len(fields) < width or "".join(fields[width:]).strip():
            raise InputError(
                f"{path}, line {line}: '{' | '.join(fields):.120}' has {len(fields)} fields, but the table has {width} "
                "columns. Write NA for a missing value, quote text that holds the separator, and remove notes."
            )
        lines.append(line)
        cells.extend(pick(last := fields))
    if last and last[0].strip(" :").casefold() in _TOTALS:
        raise InputError(f"{path}, line {lines[-1]}: '{last[0]}' looks like a summary of the rows above. Delete it.")
    return np.array(lines, np.int64), np.array(cells, object).reshape(-1, len(places) + 1)
