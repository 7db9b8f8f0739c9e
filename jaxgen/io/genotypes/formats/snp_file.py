"""BLUPF90's SNP files, where a line has an ID and an unbroken string of genotypes, and their maps."""

import re
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from jaxgen.errors import InputError, listing
from jaxgen.io.genotypes.formats.text import base_pairs, id_column, lines_of, numbered_lines
from jaxgen.io.genotypes.genotypes import UNKNOWN_CHROMOSOME, UNNAMED_ALLELE, GenotypeBatch, marker_table
from jaxgen.io.genotypes.packing import NO_COPY, ONE_COPY, PER_BYTE, TWO_COPIES, UNCALLED, bytes_for, pack, transposed
from jaxgen.io.tables.faults import raise_any
from jaxgen.io.tables.reading import read_table
from jaxgen.io.tables.table import Column
from jaxgen.runtime.cores import spans
from jaxgen.spec.values import Source

_DIGITS = b"0125"
_CODE_OF_DIGIT = bytes.maketrans(_DIGITS, bytes([NO_COPY, ONE_COPY, TWO_COPIES, UNCALLED]))
_FRACTIONAL_DOSAGE = re.compile(r"[0-2]\.\d(?!\d*[eE])")  # but not 1.2E+99, which a spreadsheet makes
_BYTES_AT_ONCE = 64  # of each marker's row
_MAP_HEADINGS = {
    "SNP_ID": ("SNP_ID", "SNP", "SNP name", "marker", "name"),
    "CHR": ("CHR", "chrom", "chromosome"),
    "POS": ("POS", "position", "bp"),
    "COUNTED": ("COUNTED",),
    "OTHER": ("OTHER",),
}
_NEEDED_IN_A_MAP = ("SNP_ID", "CHR", "POS")


def read_snp_file(path: Path, map_path: str | None) -> GenotypeBatch:
    """The genotypes of a SNP file, which is read twice: to check and measure it, and then to pack it."""
    ids, marker_count = _check_lines(path)
    if map_path is None:
        numbers = np.arange(1, marker_count + 1)
        markers = marker_table(numbers, UNKNOWN_CHROMOSOME, 0, UNNAMED_ALLELE, UNNAMED_ALLELE)
    else:
        markers = _read_map(map_path)
    if len(markers) != marker_count:
        raise InputError(
            f"{map_path} lists {len(markers):,} markers, but the lines of {path} have {marker_count:,} genotypes. "
            "Give the map that was made with this file, with a row for each marker in the same order."
        )
    packed = _pack_lines(path, len(ids.codes), marker_count)
    return GenotypeBatch(str(path), ids, markers, packed, has_marker_names=map_path is not None)


def _id_and_genotypes(line: str) -> tuple[str, str]:
    label = line.split(maxsplit=1)[0]
    return label.strip('"'), line[len(label) :].lstrip().strip('"')


def _check_lines(path: Path) -> tuple[Column, int]:
    """The IDs, and the number of markers. Lines with a bad code, or of another length than most, are refused."""
    line_numbers = []
    labels = []
    lengths = []
    problems = {}
    for row, (line_number, line) in enumerate(numbered_lines(path)):
        label, genotypes = _id_and_genotypes(line)
        line_numbers.append(line_number)
        labels.append(label)
        lengths.append(len(genotypes))
        if not genotypes or genotypes.encode().translate(None, delete=_DIGITS):
            problems[row] = _bad_code(label, genotypes)
    if not labels:
        raise InputError(f"{path} is empty. Check that it is the right file.")

    usual_length, _ = Counter(lengths).most_common(1)[0]
    for row, length in enumerate(lengths):
        if length != usual_length and row not in problems:
            message = f"'{labels[row]:.80}' has {length:,} genotypes, but other lines have {usual_length:,}."
            problems[row] = (str(length), f"{message} Write 5 for each uncalled one, and give each chip its own file.")
    origin = lines_of(path, line_numbers)
    rows = sorted(problems)
    values = [problems[row][0] for row in rows]
    messages = [problems[row][1] for row in rows]
    raise_any(origin.faults(np.array(rows), "genotypes", values, messages))
    return id_column(origin, labels), usual_length


def _bad_code(label: str, genotypes: str) -> tuple[str, str]:
    """The value at fault in a line whose genotypes are not all 0, 1, 2 and 5, and the message for it."""
    if not genotypes:
        return label[:80], f"'{label:.40}' has no genotypes after it. Write an ID, a space, and then the genotypes."
    if _FRACTIONAL_DOSAGE.match(genotypes):
        return genotypes[:12], (
            "the genotypes are dosages with decimals, which cannot be held at two bits each. Round them to 0, 1 or 2, "
            "and write them as one digit each."
        )
    place = len(genotypes) - len(genotypes.lstrip(_DIGITS.decode()))
    code = genotypes[place]
    if code.isspace():
        return code, "there are spaces among the genotypes or in the ID. Remove them, so that the line has two fields."
    return code, (
        f"'{label:.80}' has the code {code!r} at marker {place + 1:,}. Write 0, 1 or 2 for the copies of an allele "
        "and 5 for an uncalled genotype, and remove any header."
    )


def _pack_lines(path: Path, animal_count: int, marker_count: int) -> np.ndarray:
    packed = np.empty((marker_count, bytes_for(animal_count)), np.uint8)
    lines = numbered_lines(path)
    for columns in spans(packed.shape[1], _BYTES_AT_ONCE):
        by_animal = [_pack_line(line) for _, line in islice(lines, PER_BYTE * _BYTES_AT_ONCE)]
        packed[:, columns] = transposed(np.concatenate(by_animal), marker_count)
    return packed


def _pack_line(line: str) -> np.ndarray:
    _, genotypes = _id_and_genotypes(line)
    return pack(np.frombuffer(genotypes.encode().translate(_CODE_OF_DIGIT), np.uint8)[None])


def _read_map(path: str) -> pd.DataFrame:
    """The markers of a map. Beside BLUPF90's three columns, it may name the COUNTED and the OTHER allele."""
    table = read_table(Source(path=path), "genotypes", _MAP_HEADINGS, optional=list(_MAP_HEADINGS))
    absent = [name for name in _NEEDED_IN_A_MAP if name not in table.columns]
    if absent:
        raise InputError(
            f"{path} has no column {listing(absent)}: it begins '{' '.join(table.header):.80}'. Begin it with a line "
            "that names its columns, like SNP_ID CHR POS."
        )
    nameless = np.flatnonzero(~table["SNP_ID"].present)
    raise_any(table.origin.empty_cell_faults(nameless, "SNP_ID", "the marker has no SNP_ID. Give it one."))

    def texts(name: str, if_missing: str) -> np.ndarray | str:
        return table[name].texts(if_missing) if name in table.columns else if_missing

    return marker_table(
        names=texts("SNP_ID", ""),
        chromosomes=texts("CHR", UNKNOWN_CHROMOSOME),
        positions=base_pairs(table["POS"]),
        alleles=texts("COUNTED", UNNAMED_ALLELE),
        other_alleles=texts("OTHER", UNNAMED_ALLELE),
    )
