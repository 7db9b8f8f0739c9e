"""PLINK 1 binary files: genotypes in a .bed, with its animals in a .fam and its markers in a .bim.

bed-reader checks and decodes the .bed. The two text files are read here, so that a fault is told with its line.
"""

from pathlib import Path

import numpy as np

from jaxgen.errors import InputError
from jaxgen.io.genotypes.formats.text import base_pairs, id_column, lines_of, numbered_lines, text_column, unreadable
from jaxgen.io.genotypes.genotypes import GenotypeBatch, marker_table
from jaxgen.io.genotypes.packing import CODE_OF_DOSAGE, ONE_COPY, PER_BYTE, UNCALLED, blocks, bytes_for, pack, unpack
from jaxgen.io.tables.faults import raise_any
from jaxgen.io.tables.table import TableOrigin

_FAM_COLUMNS = ("family", "id", "sire", "dam", "sex", "phenotype")
_BIM_COLUMNS = ("chromosome", "marker", "centimorgans", "position", "allele", "other allele")
_HEADER_BYTES = 3
_MARKER_BY_MARKER = 1  # the header's last byte, unless the file goes animal by animal


def read_plink(path: Path) -> GenotypeBatch:
    """The genotypes of a .bed. They count the first allele of the .bim, and belong to the second ID of the .fam."""
    try:
        path.stat()
    except OSError as error:
        raise unreadable(path, error) from None
    fam_lines, fam = _read_companion(path, ".fam", _FAM_COLUMNS)
    bim_lines, bim = _read_companion(path, ".bim", _BIM_COLUMNS)
    ids = id_column(fam_lines, fam["id"])
    positions = base_pairs(text_column("position", bim_lines, bim["position"]))
    markers = marker_table(bim["marker"], bim["chromosome"], positions, bim["allele"], bim["other allele"])
    try:
        packed = _read_bed(path, len(ids.codes), len(markers))
    except OSError as error:
        raise unreadable(path, error) from None
    return GenotypeBatch(str(path), ids, markers, packed)


def _read_companion(bed: Path, ending: str, columns: tuple[str, ...]) -> tuple[TableOrigin, dict[str, list[str]]]:
    """The lines and the columns of the .fam or the .bim."""
    path = bed.with_suffix(ending.upper() if bed.suffix.isupper() else ending)
    if not path.exists():
        raise InputError(f"{bed} needs {path.name} beside it. Copy the .bed, the .bim and the .fam together.")
    rows = {line_number: line.split() for line_number, line in numbered_lines(path)}
    if not rows:
        raise InputError(f"{path} is empty. Copy it again, together with {bed.name}.")
    origin = lines_of(path, list(rows))
    ragged = {index: fields for index, fields in enumerate(rows.values()) if len(fields) != len(columns)}
    excerpts = [f"{' '.join(fields):.80}" for fields in ragged.values()]
    messages = [
        f"'{excerpt}' has {len(fields)} fields. Give it the {len(columns)} of a {ending}: {', '.join(columns)}."
        for excerpt, fields in zip(excerpts, ragged.values(), strict=True)
    ]
    raise_any(origin.faults(np.array(list(ragged)), "", excerpts, messages))
    by_column = {name: [fields[place].strip('"') for fields in rows.values()] for place, name in enumerate(columns)}
    return origin, by_column


def _read_bed(path: Path, animal_count: int, marker_count: int) -> np.ndarray:
    from bed_reader import open_bed

    try:
        bed = open_bed(path, iid_count=animal_count, sid_count=marker_count)
    except ValueError:
        raise InputError(f"{path} does not begin like a PLINK .bed. Write it again with plink --make-bed.") from None

    if np.fromfile(path, np.uint8, _HEADER_BYTES)[-1] == _MARKER_BY_MARKER:
        _check_size(path, marker_count * bytes_for(animal_count), animal_count, marker_count)
        packed = np.fromfile(path, np.uint8, offset=_HEADER_BYTES).reshape(marker_count, -1)
        _clear_spare_places(path, packed, animal_count)
        return packed

    _check_size(path, animal_count * bytes_for(marker_count), animal_count, marker_count)
    packed = np.empty((marker_count, bytes_for(animal_count)), np.uint8)
    for markers in blocks(marker_count, animal_count):
        dosages = bed.read(np.s_[:, markers], dtype="int8").T
        packed[markers] = pack(np.where(dosages < 0, UNCALLED, CODE_OF_DOSAGE.take(dosages, mode="clip")))
    return packed


def _check_size(path: Path, genotype_bytes: int, animal_count: int, marker_count: int) -> None:
    size = path.stat().st_size
    expected_size = _HEADER_BYTES + genotype_bytes
    if size != expected_size:
        cause = "It is truncated, or they belong" if size < expected_size else "They have lost lines, or belong"
        raise InputError(
            f"{path} has {size:,} bytes, but the {animal_count:,} animals of its .fam and the {marker_count:,} markers "
            f"of its .bim take {expected_size:,}. {cause} to another .bed. Copy the three files again."
        )


def _clear_spare_places(path: Path, packed: np.ndarray, animal_count: int) -> None:
    """Make the places after the last animal uncalled.

    If they hold heterozygotes, the .fam has lost a line or two, which the file's size need not show.
    """
    last_bytes = packed[:, -1:]
    codes = unpack(last_bytes, PER_BYTE)
    used_places = animal_count - PER_BYTE * (packed.shape[1] - 1)
    if (codes[:, used_places:] == ONE_COPY).any():
        raise InputError(
            f"{path} has genotypes for more animals than the {animal_count:,} of its .fam, which has lost lines or "
            "belongs to another .bed. Copy the three files again, and remove animals with plink --remove."
        )
    last_bytes[:] = pack(codes[:, :used_places])
