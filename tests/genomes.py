"""Genotypes to test with: genes dropped through a pedigree, and files in each format.

Dosages are a data frame with a row for each marker and a column for each animal, and NaN where uncalled. They count
the first of a marker's `alleles`, which are one pair for all markers or a pair for each. A writer returns a source.
"""

import gzip
from itertools import pairwise

import numpy as np
import pandas as pd
from bed_reader import to_bed

from jaxgen.spec.genomic import GenotypeSource


def random_pedigree(rng, size=40, generations=4, sires=5, prefix="A"):
    """Discrete generations of `size` animals, of which the first few are the sires. An unknown parent is "0"."""
    ids = np.array([f"{prefix}{number + 1}" for number in range(size * generations)]).reshape(generations, size)
    cohorts = [pd.DataFrame({"id": ids[0], "sire": "0", "dam": "0"})]
    for parents, offspring in pairwise(ids):
        matings = {"sire": rng.choice(parents[:sires], size), "dam": rng.choice(parents[sires:], size)}
        cohorts.append(pd.DataFrame({"id": offspring, **matings}))
    return pd.concat(cohorts, ignore_index=True)


def drop_genes(rng, pedigree, markers=500, frequencies=None):
    """The dosages at unlinked markers of a pedigree's animals, which must follow their parents."""
    if frequencies is None:
        frequencies = rng.uniform(0.15, 0.85, markers)
    dosages = {}
    for animal, *parents in pedigree[["id", "sire", "dam"]].itertuples(index=False):
        chances = [dosages[parent] / 2 if parent in dosages else frequencies for parent in parents]
        dosages[animal] = (rng.random((2, len(frequencies))) < chances).sum(axis=0)
    return pd.DataFrame(dosages, index=[f"snp{number + 1}" for number in range(len(frequencies))], dtype=float)


def _allele_pairs(dosages, alleles):
    return np.broadcast_to(alleles, (len(dosages), 2))


def _positions(dosages):
    return 1000 * np.arange(1, len(dosages) + 1)


def write_plink(stem, dosages, alleles=("A", "G"), major="SNP"):
    counted, other = _allele_pairs(dosages, alleles).T
    properties = {
        "iid": list(dosages.columns),
        "sid": list(dosages.index),
        "chromosome": ["1"] * len(dosages),
        "bp_position": _positions(dosages),
        "allele_1": counted,
        "allele_2": other,
    }
    to_bed(stem.with_suffix(".bed"), dosages.to_numpy().T.copy(), properties, major=major, num_threads=1)
    return GenotypeSource(path=stem.with_suffix(".bed"))


def write_snp_file(stem, dosages, alleles=None, has_map=True):
    digits = dosages.fillna(5).to_numpy(int).astype(str).T
    lines = [f"{animal:>12} {''.join(row)}\n" for animal, row in zip(dosages.columns, digits, strict=True)]
    stem.with_suffix(".txt").write_text("".join(lines), "utf-8")
    if not has_map:
        return GenotypeSource(path=stem.with_suffix(".txt"))
    markers = pd.DataFrame({"SNP_ID": dosages.index, "CHR": 1, "POS": _positions(dosages)})
    if alleles is not None:
        markers[["COUNTED", "OTHER"]] = _allele_pairs(dosages, alleles)
    markers.to_csv(stem.with_suffix(".map"), sep=" ", index=False)
    return GenotypeSource(path=stem.with_suffix(".txt"), map=stem.with_suffix(".map"))


def write_vcf(stem, dosages, alleles=("A", "G"), ending=".vcf"):
    calls = np.array(["0/0", "1|0", "1/1", "./."])[dosages.fillna(3).to_numpy(int)]
    lines = [
        "##fileformat=VCFv4.2",
        "##contig=<ID=1>",
        '##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">',
        "\t".join(["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", *dosages.columns]),
    ]
    records = zip(dosages.index, _positions(dosages), _allele_pairs(dosages, alleles), calls, strict=True)
    for name, position, (counted, other), row in records:
        lines.append("\t".join(["1", str(position), name, other, counted, ".", ".", ".", "GT", *row]))
    content = "\n".join([*lines, ""]).encode()
    stem.with_suffix(ending).write_bytes(gzip.compress(content) if ending.endswith(".gz") else content)
    return GenotypeSource(path=stem.with_suffix(ending))
