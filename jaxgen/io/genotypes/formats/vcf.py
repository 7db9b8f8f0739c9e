"""VCF and BCF files, through cyvcf2.

Text goes to its parser line by line, so that a fault is told with its line, and a BOM or a blank line does no harm.
"""

import os
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from jaxgen.errors import InputError
from jaxgen.io.genotypes.findings import DROPPED, marker_findings
from jaxgen.io.genotypes.formats.text import id_column, lines_of, numbered_lines, unreadable
from jaxgen.io.genotypes.genotypes import UNNAMED_ALLELE, GenotypeBatch, marker_table
from jaxgen.io.genotypes.packing import CODE_OF_DOSAGE, UNCALLED, pack

_FIXED_COLUMNS = 9  # before the samples
_POSITION_COLUMN = 1
_NO_SECOND_ALLELE = -2  # in cyvcf2's array of a haploid call. An uncalled allele is −1.
_HTSLIB_SILENT = 0

_Records = Iterator[tuple[str, Any]]  # each of cyvcf2's variants, after its place in the file


def read_vcf(path: Path) -> GenotypeBatch:
    """The genotypes in the GT fields, as copies of the ALT allele. Markers with several such alleles are dropped."""
    try:
        from cyvcf2.cyvcf2 import set_htslib_log_level
    except ImportError:
        raise InputError(
            f"Reading {path} needs cyvcf2. Install it, or convert the file with plink --make-bed."
        ) from None
    set_htslib_log_level(_HTSLIB_SILENT)
    samples, records = _open_bcf(path) if path.suffix.lower() == ".bcf" else _open_text(path)
    if not samples:
        raise InputError(f"{path} has no samples. Export it with its genotypes, and with tabs between its columns.")
    ids = id_column(lines_of(path, range(1, len(samples) + 1), unit="sample"), samples)

    rows = []
    allele_counts = []
    packed_bytes = bytearray()
    for where, variant in records:
        alternative = variant.ALT[0] if variant.ALT else UNNAMED_ALLELE
        rows.append((variant.ID or ".", variant.CHROM, variant.POS, alternative, variant.REF))
        allele_counts.append(1 + len(variant.ALT))
        if len(variant.ALT) <= 1:
            packed_bytes += pack(_codes(variant, where, samples)[None]).tobytes()
    if not packed_bytes:
        raise InputError(f"{path} has no markers with two alleles. Check that it is the right file.")

    markers = marker_table(*map(list, zip(*rows, strict=True)))
    is_dropped = np.array(allele_counts) > 2
    dropped_counts = np.array(allele_counts)[is_dropped]
    findings = marker_findings(markers["marker"][is_dropped], "more than two alleles", dropped_counts, DROPPED)
    markers = markers[~is_dropped].reset_index(drop=True)
    packed = np.frombuffer(packed_bytes, np.uint8).reshape(len(markers), -1)
    return GenotypeBatch(str(path), ids, markers, packed, findings=findings)


def _codes(variant: Any, where: str, samples: list[str]) -> np.ndarray:
    """A marker's genotypes. A haploid call counts as a homozygote, and a call with an unknown allele as uncalled."""
    if "GT" not in variant.FORMAT:
        raise InputError(
            f"{where}: the FORMAT '{':'.join(variant.FORMAT):.80}' has no GT. Export called genotypes, since dosages "
            "and likelihoods cannot be held at two bits each."
        )
    alleles = variant.genotype.array()[:, :-1]  # the last column is the phase
    if alleles.shape[1] > 2:
        sample = samples[np.argmax(alleles[:, 2] != _NO_SECOND_ALLELE)]
        raise InputError(f"{where}: '{sample}' has more than two alleles in its genotype. Give diploid genotypes.")
    first = alleles[:, 0]
    second = np.where(alleles[:, -1] == _NO_SECOND_ALLELE, first, alleles[:, -1])
    highest = np.maximum(first, second)
    if highest.max() > len(variant.ALT):
        raise InputError(
            f"{where}: '{samples[highest.argmax()]}' has the allele {highest.max()}, which ALT does not list. "
            "Correct it, or write ./. for an uncalled genotype."
        )
    is_uncalled = np.minimum(first, second) < 0
    return np.where(is_uncalled, UNCALLED, CODE_OF_DOSAGE.take(first + second, mode="clip"))


def _open_bcf(path: Path) -> tuple[list[str], _Records]:
    from cyvcf2 import VCF

    try:
        file = VCF(str(path.resolve(strict=True)))  # htslib would take some relative paths for URLs
    except Exception as error:  # cyvcf2 raises plain Exceptions
        raise unreadable(path, error) from None

    def records() -> _Records:
        with closing(file):
            try:
                for number, variant in enumerate(file, 1):
                    yield f"{path}, record {number}", variant
            except Exception as error:
                raise unreadable(path, error) from None

    return list(file.samples), records()


def _open_text(path: Path) -> tuple[list[str], _Records]:
    lines = numbered_lines(path)
    for line_number, line in lines:
        if line.upper().startswith("#CHROM"):
            samples = line.split("\t")[_FIXED_COLUMNS:]
            return samples, _parse_lines(path, lines, samples)
        if not line.startswith("#"):
            raise InputError(
                f"{path}, line {line_number}: '{line:.40}' comes before the #CHROM line. Restore the header."
            )
    raise InputError(f"{path} has no #CHROM line. Check that it is a whole VCF file.")


def _parse_lines(path: Path, lines: Iterator[tuple[int, str]], samples: list[str]) -> _Records:
    from cyvcf2 import Writer

    with closing(Writer.from_string(os.devnull, _plain_header(len(samples)))) as parser:
        for line_number, line in lines:
            where = f"{path}, line {line_number}"
            _check_fields(where, line, len(samples))
            try:
                variant = parser.variant_from_string(line)
            except Exception:  # cyvcf2 raises plain Exceptions
                raise InputError(f"{where}: {_unreadable_field(line, samples)}") from None
            yield where, variant


def _plain_header(sample_count: int) -> str:
    """A header that declares only GT. Its samples are numbered, since htslib refuses a name that is repeated."""
    columns = ["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", *map(str, range(sample_count))]
    genotype_format = '##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">'
    return "\n".join(["##fileformat=VCFv4.2", genotype_format, "\t".join(columns), ""])


def _check_fields(where: str, line: str, sample_count: int) -> None:
    field_count = line.count("\t") + 1
    if field_count != _FIXED_COLUMNS + sample_count:
        raise InputError(
            f"{where}: there are {field_count:,} fields, but the header has {_FIXED_COLUMNS + sample_count:,}. Check "
            "that the file is whole and has tabs between its columns, and write ./. for an uncalled genotype."
        )
    position = line.split("\t", _POSITION_COLUMN + 1)[_POSITION_COLUMN]
    if not position.isdecimal():
        raise InputError(f"{where}: '{position:.80}' is not a position. Give it in base pairs, or 0 if it is unknown.")


def _unreadable_field(line: str, samples: list[str]) -> str:
    """The cause and the cure for a line that htslib has refused, which does not say why."""
    for sample, field in zip(samples, line.split("\t")[_FIXED_COLUMNS:], strict=True):
        genotype = field.partition(":")[0]
        alleles = genotype.replace("|", "/").split("/")
        if not all(allele == "." or allele.isdecimal() for allele in alleles):
            return f"'{sample}' has the genotype '{genotype:.80}'. Write 0/0, 0/1 or 1/1, or ./. if it is uncalled."
    return f"'{line:.80}' is not a valid record. Check that its samples have the fields that its FORMAT lists."
